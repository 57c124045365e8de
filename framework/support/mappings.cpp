#include "support/mappings.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include <cinttypes>
#include <climits>
#include <filesystem>
#include <fstream>
#include <optional>

#include <ferry/kit/memcheck.hpp>
#include <ferry/kit/posix.hpp>

namespace ferry::support {
namespace {

constexpr const char* maps_file = "/proc/self/maps";

// struct procmap_query of Linux 6.11, whose headers the build may lack.
struct Query {
    static constexpr std::uint64_t writable = 2;
    static constexpr std::uint64_t shared = 8;
    static constexpr std::uint64_t covering_or_next = 0x10;

    std::uint64_t size = sizeof(Query);
    std::uint64_t query_flags = covering_or_next;
    std::uint64_t address = 0;
    AddressRange range{};
    std::uint64_t flags = 0;
    std::array<std::uint64_t, 2> page_size_and_offset{};
    std::uint64_t inode = 0;
    std::array<std::uint32_t, 2> device{};
    std::uint32_t name_size = 0;
    std::uint32_t build_id_size = 0;
    std::uint64_t name = 0;
    std::uint64_t build_id = 0;
};

// Uses PROCMAP_QUERY, whose cost does not grow with the number of mappings. Empty if the kernel lacks it.
std::optional<std::vector<MappingInfo>> query_kernel(AddressRange range) {
    const kit::Descriptor maps{open(maps_file, O_RDONLY | O_CLOEXEC)};
    std::vector<MappingInfo> found;
    while (range.start < range.end) {
        std::array<char, PATH_MAX> name{};
        Query query{
            .address = range.start, .name_size = name.size(), .name = reinterpret_cast<std::uintptr_t>(name.data())};
        if (ioctl(maps.get(), _IOWR('f', 17, Query), &query) != 0) {
            return errno == ENOENT ? std::optional{found} : std::nullopt;
        }
        if (query.range.overlaps(range)) {
            found.push_back({query.range, (query.flags & Query::writable) != 0, (query.flags & Query::shared) != 0,
                             query.inode, name.data()});
        }
        range.start = query.range.end;
    }
    return found;
}

std::vector<MappingInfo> read_list(AddressRange range) {
    std::ifstream maps{maps_file};
    std::vector<MappingInfo> found;
    MappingInfo each{};
    for (std::string line; each.range.end < range.end && std::getline(maps, line);) {
        std::array<char, 4> rights{};
        int name_at = 0;
        // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote these numbers
        if (std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4c %*x %*s %" SCNu64 " %n", &each.range.start,
                        &each.range.end, rights.data(), &each.inode, &name_at) == 4 &&
            each.range.overlaps(range)) {
            found.push_back({each.range, rights[1] == 'w', rights[3] == 's', each.inode,
                             line.substr(static_cast<std::size_t>(name_at))});
        }
    }
    return found;
}

std::uint32_t file_system_of(const std::string& file) {
    struct statfs system{};
    statfs(std::filesystem::path{file}.parent_path().c_str(), &system);
    return static_cast<std::uint32_t>(system.f_type);
}

}  // namespace

bool MappingInfo::is_private_memory() const {
    return !shared && (inode == 0 || name.starts_with("/anon_hugepage") ||
                       (name.ends_with(" (deleted)") && file_system_of(name) == HUGETLBFS_MAGIC));
}

bool MappingInfo::writes_to_file() const {
    // The kernel's names for shared memory that has no path.
    constexpr std::array unnamed{"/memfd:", "/SYSV", "/dev/", "/anon_hugepage", "["};
    if (!shared || std::ranges::any_of(unnamed, [&](const char* prefix) { return name.starts_with(prefix); })) {
        return false;
    }
    const std::uint32_t system = file_system_of(name);
    return system != TMPFS_MAGIC && system != HUGETLBFS_MAGIC;
}

std::vector<MappingInfo> mappings_in(AddressRange range) {
    std::optional<std::vector<MappingInfo>> found = query_kernel(range);
    return found ? std::move(*found) : read_list(range);
}

bool is_mapped(const void* memory, std::size_t size) {
    const auto start = reinterpret_cast<std::uintptr_t>(memory);
    const std::size_t slack = start % kit::page_size();
    const auto has_gap = [&] {
        return msync(reinterpret_cast<void*>(start - slack), size + slack, MS_ASYNC) != 0 && errno == ENOMEM;
    };
    return size == 0 || (memory != nullptr && size <= UINTPTR_MAX - start && !kit::unchecked(has_gap));
}

bool is_accessible(const void* memory, std::size_t size, bool for_writing) {
    constexpr int populate_read = 22;  // MADV_POPULATE_READ, which older headers lack
    constexpr int populate_write = 23;
    static const bool can_populate = madvise(nullptr, 0, populate_read) == 0;  // from Linux 5.14
    if (!can_populate || size == 0) {
        return is_mapped(memory, size) &&
               (!for_writing ||
                std::ranges::all_of(mappings_in(AddressRange::of(memory, size)), &MappingInfo::writable));
    }
    const auto start = reinterpret_cast<std::uintptr_t>(memory);
    const std::size_t slack = start % kit::page_size();
    return madvise(reinterpret_cast<void*>(start - slack), size + slack,
                   for_writing ? populate_write : populate_read) == 0;
}

bool is_readable(const void* address) {
    const auto place = reinterpret_cast<std::uintptr_t>(address);
    return madvise(reinterpret_cast<void*>(place - place % kit::page_size()), 1, MADV_POPULATE_READ) == 0;
}

// This futex operation reads the word, and with no waiter to wake or move does nothing else.
bool would_fault(const void* address) {
    const std::uintptr_t word = reinterpret_cast<std::uintptr_t>(address) / sizeof(int) * sizeof(int);
    return !is_readable(address) && syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, word, 0) < 0 &&
           errno == EFAULT;
}

}  // namespace ferry::support

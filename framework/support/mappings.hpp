// Queries this process's memory mappings, without accessing the memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace ferry::support {

struct AddressRange {
    static AddressRange of(const void* memory, std::size_t size) {
        const auto start = reinterpret_cast<std::uintptr_t>(memory);
        return {start, start + size};
    }

    [[nodiscard]] std::size_t size() const { return end - start; }
    [[nodiscard]] bool overlaps(AddressRange other) const { return start < other.end && other.start < end; }
    [[nodiscard]] bool contains(AddressRange other) const { return start <= other.start && other.end <= end; }

    std::uintptr_t start;
    std::uintptr_t end;
};

struct MappingInfo {
    /// Whether stores to it are written back to a file system.
    [[nodiscard]] bool writes_to_file() const;

    /// Whether only this process can replace its pages: it is private, and anonymous or on huge pages with no name.
    [[nodiscard]] bool is_private_memory() const;

    AddressRange range;
    bool writable;
    bool shared;
    std::uint64_t inode;  // 0 for anonymous memory
    std::string name;
};

/// The mappings that overlap a range, in order. Empty without /proc.
std::vector<MappingInfo> mappings_in(AddressRange range);

/// Whether the range has no gap. It costs a system call.
bool is_mapped(const void* memory, std::size_t size);

/// Whether the CPU can read all of the range, or write it. It costs a system call, which faults the pages in.
bool is_accessible(const void* memory, std::size_t size, bool for_writing);

/// Whether the CPU can read the address; false for device memory. It costs a system call.
bool is_readable(const void* address);
/// Whether a read there is sure to fault. is_readable() also denies some memory that can be read, such as a driver's.
bool would_fault(const void* address);

}  // namespace ferry::support

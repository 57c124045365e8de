#include "support/unmap_monitor.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <optional>

#include <ferry/kit/thread.hpp>

#include "support/error.hpp"

namespace ferry::support {
namespace {

kit::Descriptor open_userfaultfd() {
    // Without UFFD_USER_MODE_ONLY, this would need privileges.
    kit::Descriptor events{static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY))};
    uffdio_api wanted{UFFD_API, UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP, 0};
    if (!events || ioctl(events.get(), UFFDIO_API, &wanted) != 0) {
        throw error(FERRY_ERR_UNSUPPORTED, "userfaultfd is unavailable ({})", kit::errno_text(errno));
    }
    return events;
}

// The whole mappings that hold a range, if all are private memory. Watching only a part would split a
// mapping, and the program's mremap of it would then fail.
std::optional<AddressRange> private_mappings_around(AddressRange range) {
    AddressRange found{range.start, range.start};
    for (const MappingInfo& mapping : mappings_in(range)) {
        if (mapping.range.start > found.end || !mapping.is_private_memory()) {
            return std::nullopt;
        }
        found = {std::min(found.start, mapping.range.start), mapping.range.end};
    }
    return found.contains(range) ? std::optional{found} : std::nullopt;
}

}  // namespace

UnmapMonitor::UnmapMonitor() : events_{open_userfaultfd()}, sentinel_{-1, 0, kit::page_size()} {
    reader_ = kit::start_thread("ferry-unmaps", [this] { read_events(); });
    try {
        if (!subscribe(AddressRange::of(sentinel_.data(), sentinel_.size()))) {
            throw error(FERRY_ERR_UNSUPPORTED, "userfaultfd has no write-protect mode ({})", kit::errno_text(errno));
        }
        self_test();
    } catch (...) {
        stop();
        throw;
    }
}

UnmapMonitor::~UnmapMonitor() { stop(); }

void UnmapMonitor::stop() {
    stopping_ = true;
    stop_.ring();
    reader_.join();
}

// Write-protect mode, though no page is ever protected: in missing mode, system calls would fail on untouched pages.
bool UnmapMonitor::subscribe(AddressRange range) const {
    uffdio_register request{{range.start, range.size()}, UFFDIO_REGISTER_MODE_WP, 0};
    return ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0;
}

const char* UnmapMonitor::watch(AddressRange range) const {
    const std::optional<AddressRange> mappings = private_mappings_around(range);
    if (!mappings) {
        return "it is shared memory or part of a file";
    }
    if (subscribe(*mappings)) {
        return nullptr;
    }
    return errno == EBUSY ? "another userfaultfd watches it"
                          : "userfaultfd refuses it, as it does huge pages before Linux 5.19";
}

bool UnmapMonitor::is_up_to_date() const {
    // Another thread may map an address again before the event for its old pages has been read. The kernel fails this
    // no-op ioctl from the start of a change until its event has been read.
    uffdio_writeprotect nothing{{reinterpret_cast<std::uintptr_t>(sentinel_.data()), sentinel_.size()},
                                UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
    if (ioctl(events_.get(), UFFDIO_WRITEPROTECT, &nothing) != 0) {
        return false;
    }
    while (reading_.load()) {
        std::this_thread::yield();
    }
    return true;
}

void UnmapMonitor::read_log(std::uint64_t& seen, const std::function<void(AddressRange)>& changed) const {
    for (const std::uint64_t end = position(); seen < end; ++seen) {
        const Entry& entry = log_[seen % log_.size()];
        const AddressRange range{entry.start.load(), entry.end.load()};
        if (position() - seen >= log_.size()) {
            seen = end;
            changed({0, UINTPTR_MAX});
            return;
        }
        changed(range);
    }
}

void UnmapMonitor::read_events() {
    std::array<pollfd, 2> watched{{{events_.get(), POLLIN, 0}, {stop_.descriptor(), POLLIN, 0}}};
    while (!stopping_) {
        poll(watched.data(), watched.size(), -1);
        reading_ = true;  // set first: the read unblocks the unmapping thread
        if (uffd_msg event{}; read(events_.get(), &event, sizeof event) == sizeof event) {
            const bool moved = event.event == UFFD_EVENT_REMAP;
            Entry& entry = log_[logged_ % log_.size()];
            entry.start = moved ? event.arg.remap.from : event.arg.remove.start;
            entry.end = moved ? event.arg.remap.from + event.arg.remap.len : event.arg.remove.end;
            ++logged_;
        }
        reading_ = false;
    }
    events_ = {};  // closed here: this thread unmaps memory as it exits, and would block on its own event
}

void UnmapMonitor::self_test() const {
    const std::size_t page = kit::page_size();
    const auto expect = [&](const char* change, const auto& make) {
        const kit::Mapping memory{-1, 0, 2 * page};
        const AddressRange first = AddressRange::of(memory.data(), page);
        std::uint64_t seen = position();
        bool reported = false;
        if (watch(first) == nullptr) {
            make(memory);
            // Retry, because other threads may be unmapping memory too.
            for (int attempt = 0; attempt < 1000 && !is_up_to_date(); ++attempt) {
                std::this_thread::yield();
            }
            read_log(seen, [&](AddressRange range) { reported = reported || range.contains(first); });
        }
        if (!reported) {
            throw error(FERRY_ERR_UNSUPPORTED, "in a trial, userfaultfd did not report {}", change);
        }
    };
    expect("discarded pages", [&](const kit::Mapping& memory) { madvise(memory.data(), page, MADV_DONTNEED); });
    expect("unmapped pages", [](const kit::Mapping& memory) { memory.discard(); });
    expect("moved pages", [&](const kit::Mapping& memory) {
        // MREMAP_DONTUNMAP keeps the old range mapped, so that no other thread's mmap() can get it.
        mremap(memory.data(), page, page, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, memory.data() + page);
    });
}

}  // namespace ferry::support

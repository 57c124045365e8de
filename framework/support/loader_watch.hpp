#pragma once

#include <cstdint>
#include <utility>

struct link_map;

namespace ferry::support {

/// How many libraries the process has ever loaded.
std::uint64_t libraries_loaded();

/// Detects, with one memory load and no lock, that the process has loaded a library since arm().
///
/// Every send must recognise device memory, even if the program loads the CUDA driver late. No library call can do that
/// cheaply: dlopen(RTLD_NOLOAD) and dl_iterate_phdr() take the dynamic loader's locks, probing the buffer takes a
/// system call, and a polling thread would miss a send just after the load.
///
/// The loader appends to its link_map list, so this watches `l_next` of the last entry. That library must stay open, or
/// its link_map would be freed. To avoid pinning one of the program's, arm() first appends the empty marker.so.
class LoaderWatch {
public:
    LoaderWatch() = default;
    LoaderWatch(const LoaderWatch&) = delete;
    LoaderWatch& operator=(const LoaderWatch&) = delete;
    ~LoaderWatch() { disarm(); }

    [[nodiscard]] bool triggered() const { return __atomic_load_n(watched_, __ATOMIC_RELAXED) != nullptr; }

    void swap(LoaderWatch& other) noexcept {
        std::swap(watched_, other.watched_);
        std::swap(held_, other.held_);
    }

    // arm() takes the dynamic loader's lock; trigger() and disarm() do so only if the watch is armed. If the list
    // cannot be watched, arm() leaves the watch triggered.

    void arm();
    void trigger();
    /// From now on triggered() is false.
    void disarm();

private:
    static constexpr link_map* nothing = nullptr;

    link_map* const* watched_ = &nothing;
    void* held_ = nullptr;
};

}  // namespace ferry::support

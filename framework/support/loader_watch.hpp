#pragma once

#include <cstdint>
#include <utility>

struct link_map;

namespace ferry::support {

/// How many libraries the process has ever loaded.
std::uint64_t libraries_loaded();

/// Tells, for the price of one load, whether the process has loaded a library since rest().
///
/// The dynamic linker appends to its list, so this watches the last link, and must hold that library open. To keep
/// none of the program's from being unloaded, it appends an empty one of its own where it can.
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

    // These take the dynamic loader's lock, though the last two only after rest().

    /// It stays tripped if the list cannot be watched.
    void arm();
    void trigger();
    /// From now on it never trips.
    void disarm();

private:
    static constexpr link_map* nothing = nullptr;

    link_map* const* watched_ = &nothing;
    void* held_ = nullptr;
};

}  // namespace ferry::support

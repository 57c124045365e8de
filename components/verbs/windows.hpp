// Memory windows: rkeys for part of a registered region, which need no pinning and can be revoked at once.
#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "device.hpp"

namespace ferry::verbs {

/// Binds windows of type 1, through a queue pair that is connected to itself. Thread-safe.
///
/// A window has only 256 rkeys, and once it is destroyed a new one may get the same. So it stays with its parent, at
/// whose addresses a stale key points, for as long as that lives.
class Windows {
public:
    struct Window {
        Owned<ibv_mw> native;
        unsigned binds = 0;
        ibv_mr* parent = nullptr;
    };

    Windows(const Device& device, const Identity& own) : device_{device}, own_{own} {}

    /// Whether regions should be pinned with IBV_ACCESS_MW_BIND.
    [[nodiscard]] bool are_offered() const { return (device_.limits().device_cap_flags & IBV_DEVICE_MEM_WINDOW) != 0; }

    /// Returns nothing if the device cannot bind a window; the caller then registers the memory instead.
    std::optional<Window> bind(ibv_mr& pinned, std::uint64_t iova, std::uint64_t size, unsigned access);
    /// Returns when the device refuses the window's key.
    void unbind(Window window) noexcept;
    /// For a region that is about to end.
    void forget(ibv_mr& pinned) noexcept;

private:
    struct OfParent {
        std::vector<Window> usable;
        std::vector<Window> worn;
    };

    void connect();
    bool post(Window& window, const ibv_mw_bind_info& range) noexcept;

    const Device& device_;
    Identity own_;
    std::mutex mutex_;
    bool broken_ = false;
    Owned<ibv_cq> completions_;
    Owned<ibv_qp> qp_;
    std::unordered_map<const ibv_mr*, OfParent> unbound_;
    std::vector<Window> spare_;  // whose parents have ended
};

}  // namespace ferry::verbs

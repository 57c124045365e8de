#pragma once

#include <deque>

#include "imports.hpp"
#include "remote.hpp"

namespace ferry::smcuda {

/// One port's puts and gets from device to device.
class DeviceCopies {
public:
    DeviceCopies(kit::Scope scope, Imports& imports) : scope_{scope}, imports_{imports} {}
    DeviceCopies(const DeviceCopies&) = delete;
    DeviceCopies& operator=(const DeviceCopies&) = delete;
    ~DeviceCopies() { wait(); }

    /// `address` is in the owner, and has been checked. Answers as a put or get does.
    ferry_status start(Remote& remote, CrossMemory::Direction direction, std::uint64_t address,
                       const ferry_btl_access& access);

    [[nodiscard]] bool empty() const { return count_ == 0; }
    int poll(const ferry_btl_upcalls& upcalls) noexcept;
    /// Returns when none of them touches memory any more. They complete at the next poll.
    void wait() noexcept;
    /// For a neighbour that has ended: completes all that are under way, and closes its allocations.
    void let_go_of(const Remote& remote, const ferry_btl_upcalls& upcalls);

private:
    struct Copy {
        kit::DeviceCopy running;
        void* token;
        Imports::Use import;
        std::string reason{};
    };

    static constexpr std::size_t most = 400;

    std::size_t count_ = 0;
    kit::Scope scope_;
    Imports& imports_;
    std::deque<Copy> copies_;  // the oldest first
};

}  // namespace ferry::smcuda

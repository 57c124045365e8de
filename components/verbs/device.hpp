#pragma once

#include <infiniband/verbs.h>

#include <ferry/kit/plugin.hpp>

#include "path.hpp"

namespace ferry::verbs {

struct Destroy {
    void operator()(ibv_context* object) const {
        kit::set_own_descriptor(object->cmd_fd, false);
        kit::set_own_descriptor(object->async_fd, false);
        ibv_close_device(object);
    }
    void operator()(ibv_pd* object) const { ibv_dealloc_pd(object); }
    void operator()(ibv_mr* object) const { ibv_dereg_mr(object); }
    void operator()(ibv_mw* object) const { ibv_dealloc_mw(object); }
    void operator()(ibv_comp_channel* object) const {
        kit::set_own_descriptor(object->fd, false);
        ibv_destroy_comp_channel(object);
    }
    void operator()(ibv_cq* object) const { ibv_destroy_cq(object); }
    void operator()(ibv_srq* object) const { ibv_destroy_srq(object); }
    void operator()(ibv_qp* object) const { ibv_destroy_qp(object); }
    void operator()(ibv_ah* object) const { ibv_destroy_ah(object); }
};

template <class Object>
using Owned = std::unique_ptr<Object, Destroy>;

/// An active port of a device, opened. Thread-safe.
class Device {
public:
    /// Opens the ports that the parameters allow, the best first. Throws, with the reason, if there are none.
    static std::vector<Device> discover(const ferry_btl_setup& setup);

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] ibv_context* context() const { return context_.get(); }
    [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
    [[nodiscard]] std::uint8_t port() const { return port_; }
    [[nodiscard]] const ibv_device_attr& limits() const { return limits_; }
    [[nodiscard]] std::uint16_t pkey() const { return pkey_; }
    [[nodiscard]] std::uint16_t pkey_index() const { return pkey_index_; }
    [[nodiscard]] bool has_atomics() const { return limits_.atomic_cap != IBV_ATOMIC_NONE; }
    [[nodiscard]] bool is_soft_roce() const { return limits_.vendor_id == 0xffffff; }
    [[nodiscard]] const ibv_port_attr& link() const { return link_; }
    [[nodiscard]] std::uint32_t bandwidth() const;
    [[nodiscard]] GidTable gids() const;

    /// Owns the result of an ibv_create call, or throws if it is null. `size` estimates the memory that it pins.
    template <class Object>
    Owned<Object> own(Object* made, const char* what, std::size_t size) const {
        if (made == nullptr) {
            fail(what, size, errno);
        }
        return Owned<Object>{made};
    }
    /// The NIC knows the memory by addresses that begin at `iova`.
    [[nodiscard]] Owned<ibv_mr> pin(void* memory, std::size_t size, std::uint64_t iova, unsigned access) const;

    [[nodiscard]] ibv_ah_attr route(const Path& path, const Identity& peer) const;
    /// Moves a new RC queue pair through INIT and RTR to RTS, connected to the peer's `peer_qp`.
    void connect(ibv_qp& queue, const Path& path, const Identity& peer, std::uint32_t peer_qp) const;
    void modify(ibv_qp& queue, ibv_qp_attr changes, int mask) const;

private:
    Device(ibv_device& device, std::uint8_t port, const kit::Scope& scope);

    void choose_partition();
    [[noreturn]] void fail(const char* what, std::size_t size, int code) const;

    kit::Scope scope_;
    std::string name_;
    std::string pci_;
    std::uint8_t port_;
    std::uint16_t pkey_ = 0;
    std::uint16_t pkey_index_ = 0;
    Owned<ibv_context> context_;
    Owned<ibv_pd> domain_;
    ibv_device_attr limits_{};
    ibv_port_attr link_{};
};

/// A completion queue with its completion channel.
class CompletionQueue {
public:
    CompletionQueue(const Device& device, std::size_t size);

    [[nodiscard]] ibv_cq* native() const { return queue_.get(); }
    [[nodiscard]] int descriptor() const { return channel_->fd; }
    /// Requests a notification. It covers only later completions, so the caller must poll once more.
    void arm() const;
    [[nodiscard]] std::span<ibv_wc> poll(std::span<ibv_wc> room) const {
        const int count = ibv_poll_cq(native(), static_cast<int>(room.size()), room.data());
        return room.first(static_cast<std::size_t>(std::max(count, 0)));
    }

private:
    Owned<ibv_comp_channel> channel_;
    Owned<ibv_cq> queue_;
};

/// An array of equal-sized buffers in one registration.
class Buffers {
public:
    Buffers(const Device& device, std::size_t count, std::size_t size)
        : size_{size},
          memory_{-1, 0, count * size},
          pinned_{device.pin(memory_.data(), count * size, reinterpret_cast<std::uintptr_t>(memory_.data()),
                             IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING)} {}

    [[nodiscard]] std::byte* data(std::size_t index) const { return memory_.data() + index * size_; }
    [[nodiscard]] ibv_sge operator[](std::size_t index) const {
        return {reinterpret_cast<std::uintptr_t>(data(index)), static_cast<std::uint32_t>(size_), pinned_->lkey};
    }

private:
    std::size_t size_;
    kit::Mapping memory_;
    Owned<ibv_mr> pinned_;
};

}  // namespace ferry::verbs

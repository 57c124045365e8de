#include "queues.hpp"

namespace ferry::verbs {
namespace {

constexpr std::size_t buffers_per_slab = 16;

Queues::Sizes within_limits(Queues::Sizes sizes, const Device& device) {
    sizes.receives = std::min(sizes.receives, static_cast<std::uint32_t>(device.limits().max_srq_wr));
    return sizes;
}

}  // namespace

Queues::Queues(const Device& device, Sizes sizes)
    : device_{device},
      sizes_{within_limits(sizes, device)},
      completions_{device, capacity()},
      receive_buffers_{device, sizes_.receives, sizes_.buffer} {
    ibv_srq_init_attr wanted{nullptr, {sizes_.receives, 1, 0}};
    receives_ = device.own(ibv_create_srq(device.domain(), &wanted), "create a shared receive queue",
                           std::size_t{64} * sizes_.receives);
    for (std::uint64_t index = 0; index < sizes_.receives; ++index) {
        repost(std::array{receive_bit | index});
    }
    grow();
    // Find the inline limit by trial, since verbs has no query for it.
    while (inline_size_ != 0 && !Owned<ibv_qp>{try_to_make(1)}) {
        inline_size_ /= 2;
    }
    static_cast<void>(make_receiver());
}

ibv_qp* Queues::try_to_make(std::uint32_t depth) const {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.native();
    wanted.srq = receives_.get();
    wanted.cap = {depth, 0, 1, 0, inline_size_};
    wanted.qp_type = IBV_QPT_RC;
    return ibv_create_qp(device_.domain(), &wanted);
}

Owned<ibv_qp> Queues::make_sender(std::uint32_t depth) const {
    return device_.own(try_to_make(depth), "create a reliable queue pair", std::size_t{256} * depth);
}

void Queues::repost(std::span<const std::uint64_t> ids) const {
    std::array<ibv_sge, batch> buffers;       // NOLINT(*-member-init)
    std::array<ibv_recv_wr, batch> requests;  // NOLINT(*-member-init)
    for (std::size_t index = 0; index < ids.size(); ++index) {
        buffers.at(index) = receive_buffers_[ids[index] & ~receive_bit];
        requests.at(index) = {ids[index], index + 1 < ids.size() ? &requests.at(index + 1) : nullptr, &buffers[index],
                              1};
    }
    ibv_recv_wr* refused = nullptr;
    if (const int code = ids.empty() ? 0 : ibv_post_srq_recv(receives_.get(), requests.data(), &refused); code != 0) {
        kit::throw_errno(device_.name() + " refuses a receive", code);
    }
}

void Queues::grow() {
    free_.reserve((send_buffers_.size() + 1) * buffers_per_slab);  // so that giving one back cannot fail
    const Buffers& slab = send_buffers_.emplace_back(device_, buffers_per_slab, sizes_.buffer);
    for (std::size_t index = 0; index < buffers_per_slab; ++index) {
        free_.push_back(slab[index]);
    }
}

bool Queues::try_to_grow() {
    return kit::guard([&] { grow(); }) == FERRY_DONE;
}

}  // namespace ferry::verbs

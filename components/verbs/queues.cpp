#include "queues.hpp"

namespace ferry::verbs {
namespace {

constexpr std::uint32_t buffers_per_slab = 16;
// A failing queue pair flushes all its requests, unsignalled ones too, so each has a place in the completion queue.
// Beside its base window, a connection in each direction has the grants, and the write that drains it.
constexpr std::uint32_t completions_per_connection = base_window + unseen_grants + 1 + 1;

Queues::Sizes within_limits(Queues::Sizes sizes, const Device& device) {
    const auto completions = static_cast<std::uint32_t>(device.limits().max_cqe);
    const auto receives = static_cast<std::uint32_t>(device.limits().max_srq_wr);
    sizes.outstanding = std::min(sizes.outstanding, completions / 4 - Queues::spare_work);
    sizes.receives = std::min({sizes.receives, receives / 2, completions / 4});
    sizes.connections = std::min(
        {sizes.connections, (receives - sizes.receives) / base_window, completions / 2 / completions_per_connection});
    return sizes;
}

}  // namespace

Queues::Queues(const Device& device, Sizes sizes)
    : device_{device},
      sizes_{within_limits(sizes, device)},
      completions_{
          device, sizes_.receives + sizes_.outstanding + spare_work + completions_per_connection * sizes_.connections} {
    ibv_srq_init_attr wanted{nullptr, {most_receives(), 1, 0}};
    receive_queue_ = device.own(ibv_create_srq(device.domain(), &wanted), "create a shared receive queue",
                                std::size_t{64} * most_receives());
    post_new_receives(sizes_.receives);
    grow();
    // Find the inline limit by trial, since verbs has no query for it.
    while (inline_size_ != 0 && !Owned<ibv_qp>{try_to_make({1, 1, 1, 1, inline_size_}, nullptr)}) {
        inline_size_ /= 2;
    }
    static_cast<void>(make_receiver());
}

ibv_qp* Queues::try_to_make(ibv_qp_cap depths, ibv_srq* shared) const {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = completions_.native();
    wanted.srq = shared;
    wanted.cap = depths;
    wanted.qp_type = IBV_QPT_RC;
    return ibv_create_qp(device_.domain(), &wanted);
}

Owned<ibv_qp> Queues::make_sender() const {
    const std::uint32_t depth = sizes_.sends + spare_work + 1;
    return device_.own(try_to_make({depth, unseen_grants, 1, 1, inline_size_}, nullptr), "create a reliable queue pair",
                       std::size_t{256} * depth);
}

Owned<ibv_qp> Queues::make_receiver() const {
    return device_.own(try_to_make({1, 0, 1, 0, 0}, receive_queue_.get()), "create a reliable queue pair", 256);
}

void Queues::repost(std::span<const std::uint64_t> ids) const {
    std::array<ibv_sge, batch> buffers;       // NOLINT(*-member-init)
    std::array<ibv_recv_wr, batch> requests;  // NOLINT(*-member-init)
    for (std::size_t index = 0; index < ids.size(); ++index) {
        buffers.at(index) = receives_[static_cast<std::uint32_t>(ids[index])];
        requests.at(index) = {ids[index], index + 1 < ids.size() ? &requests.at(index + 1) : nullptr, &buffers[index],
                              1};
    }
    ibv_recv_wr* refused = nullptr;
    if (const int code = ids.empty() ? 0 : ibv_post_srq_recv(receive_queue_.get(), requests.data(), &refused);
        code != 0) {
        kit::throw_errno(device_.name() + " refuses a receive", code);
    }
}

void Queues::post_new_receives(std::uint32_t count) {
    const Buffers& slab = slabs_.emplace_back(device_, count, sizes_.buffer);
    for (std::size_t index = 0; index < count; ++index) {
        receives_.push_back(slab[index]);
        repost(std::array{work_id(Work::message_received, receives_.size() - 1)});
    }
}

std::uint32_t Queues::add_receives() noexcept {
    const auto before = static_cast<std::uint32_t>(receives_.size());
    if (before < most_receives()) {
        kit::guard([&] { post_new_receives(std::min(buffers_per_slab, most_receives() - before)); });
    }
    return static_cast<std::uint32_t>(receives_.size()) - before;
}

void Queues::grow() {
    free_.reserve((slabs_.size() + 1) * buffers_per_slab);  // so that giving one back cannot fail
    const Buffers& slab = slabs_.emplace_back(device_, buffers_per_slab, sizes_.buffer);
    for (std::size_t index = 0; index < buffers_per_slab; ++index) {
        free_.push_back(slab[index]);
    }
}

bool Queues::try_to_grow() {
    return kit::guard([&] { grow(); }) == FERRY_DONE;
}

}  // namespace ferry::verbs

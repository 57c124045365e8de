#pragma once

#include <deque>

#include "device.hpp"

namespace ferry::verbs {

/// A message of up to this size travels inside its work request, if the device takes as much.
inline constexpr std::uint32_t largest_inline = 128;
/// The credits that every connected sender has.
inline constexpr std::uint32_t base_window = 4;
/// A receiver's third grant needs messages that only its first pays for, so at most two are ever unseen.
inline constexpr std::uint32_t unseen_grants = 2;

/// What a work request is for: the top bits of its wr_id.
enum class Work : std::uint8_t { request, grant_received, message_received, grant };

constexpr std::uint64_t work_id(Work kind, std::uint64_t rest = 0) {
    return static_cast<std::uint64_t>(kind) << 62U | rest;
}
constexpr Work kind_in(std::uint64_t id) { return static_cast<Work>(id >> 62U); }

/// What all the queue pairs of one worker share: a completion queue, a receive queue, and buffers for sending.
class Queues {
public:
    struct Sizes {
        std::uint32_t buffer;
        std::uint32_t sends;               // for each peer
        std::uint32_t receives;            // beyond each sender's base window
        std::uint32_t connections;         // in each direction
        std::uint32_t outstanding = 2048;  // requests, to all peers together
    };

    /// Lowers the sizes to what the device's queues hold.
    Queues(const Device& device, Sizes sizes);

    [[nodiscard]] const Sizes& sizes() const { return sizes_; }
    [[nodiscard]] std::uint32_t inline_size() const { return inline_size_; }
    [[nodiscard]] const CompletionQueue& completions() const { return completions_; }

    [[nodiscard]] Owned<ibv_qp> make_sender() const;
    [[nodiscard]] Owned<ibv_qp> make_receiver() const;

    [[nodiscard]] const std::byte* received(std::uint64_t id) const {
        return reinterpret_cast<const std::byte*>(receives_[static_cast<std::uint32_t>(id)].addr);
    }
    static constexpr std::size_t batch = 16;
    /// Reposts up to `batch` receives with one call.
    void repost(std::span<const std::uint64_t> ids) const;
    /// Posts a few more receives, and returns their number: 0 at the limit, or without memory.
    std::uint32_t add_receives() noexcept;

    [[nodiscard]] bool has_buffer() { return !free_.empty() || try_to_grow(); }
    ibv_sge take_buffer() {
        const ibv_sge buffer = free_.back();
        free_.pop_back();
        return buffer;
    }
    void give_back(ibv_sge buffer) { free_.push_back(buffer); }

    /// Requests beyond `sends`: the introduction, and one that was reserved before the queue filled.
    static constexpr std::uint32_t spare_work = 2;

private:
    [[nodiscard]] std::uint32_t most_receives() const { return sizes_.receives + base_window * sizes_.connections; }
    [[nodiscard]] ibv_qp* try_to_make(ibv_qp_cap depths, ibv_srq* shared) const;
    void post_new_receives(std::uint32_t count);
    void grow();
    bool try_to_grow();

    const Device& device_;
    Sizes sizes_;
    std::uint32_t inline_size_ = largest_inline;
    CompletionQueue completions_;
    std::deque<Buffers> slabs_;
    std::vector<ibv_sge> receives_;  // by the index in their wr_id
    Owned<ibv_srq> receive_queue_;
    std::vector<ibv_sge> free_;
};

}  // namespace ferry::verbs

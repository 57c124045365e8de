#pragma once

#include <deque>

#include "device.hpp"

namespace ferry::verbs {

/// A message of up to this size travels inside its work request, if the device takes as much.
inline constexpr std::uint32_t largest_inline = 128;

/// What all the queue pairs of one worker share: a completion queue, a receive queue, and buffers for sending.
class Queues {
public:
    /// Marks the wr_id of a receive; the other bits are its buffer's index.
    static constexpr std::uint64_t receive_bit = std::uint64_t{1} << 63U;
    static constexpr std::size_t max_signalled = 2048;

    struct Sizes {
        std::uint32_t buffer;
        std::uint32_t sends;  // for each peer
        std::uint32_t receives;
    };

    Queues(const Device& device, Sizes sizes);

    [[nodiscard]] const Sizes& sizes() const { return sizes_; }
    /// The completion queue's size. It has a margin, because a failing queue pair also flushes its unsignalled
    /// requests.
    [[nodiscard]] std::uint32_t capacity() const { return sizes_.receives + 2 * max_signalled; }
    [[nodiscard]] std::uint32_t inline_size() const { return inline_size_; }
    [[nodiscard]] const CompletionQueue& completions() const { return completions_; }

    // Any thread may make a queue pair.
    [[nodiscard]] Owned<ibv_qp> make_sender(std::uint32_t depth) const;
    [[nodiscard]] Owned<ibv_qp> make_receiver() const { return make_sender(1); }

    [[nodiscard]] std::byte* received(std::uint64_t id) const { return receive_buffers_.data(id & ~receive_bit); }
    static constexpr std::size_t batch = 16;
    /// Reposts up to `batch` receives with one call.
    void repost(std::span<const std::uint64_t> ids) const;

    [[nodiscard]] bool has_buffer() { return !free_.empty() || try_to_grow(); }
    ibv_sge take_buffer() {
        const ibv_sge buffer = free_.back();
        free_.pop_back();
        return buffer;
    }
    void give_back(ibv_sge buffer) { free_.push_back(buffer); }

private:
    [[nodiscard]] ibv_qp* try_to_make(std::uint32_t depth) const;
    void grow();
    bool try_to_grow();

    const Device& device_;
    Sizes sizes_;
    std::uint32_t inline_size_ = largest_inline;
    CompletionQueue completions_;
    Buffers receive_buffers_;
    Owned<ibv_srq> receives_;
    std::deque<Buffers> send_buffers_;
    std::vector<ibv_sge> free_;
};

}  // namespace ferry::verbs

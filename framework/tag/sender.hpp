#pragma once

#include <list>

#include "tag/operation.hpp"

namespace ferry::tag {

class Sender;

/// A send that takes more than one packet. While its head or body lacks room, it is in the pending queue.
struct Send final : Operation, core::PendingOperation {
    enum class Stage : std::uint8_t { free, head, awaiting_answer, writing, body };

    /// A range of its device memory, on its way to the host.
    struct Download : core::Continuation {
        Send* send = nullptr;
        std::uint64_t from = 0;
        std::uint64_t to = 0;
        bool running = false;
        device::Chunk chunk;
    };

    /// Heads go before bodies, since a body can be very long.
    [[nodiscard]] core::Resource room() const {
        return stage == Stage::head ? core::Resource::packet_room : core::Resource::bulk_room;
    }

    std::optional<core::Resource> retry() noexcept override;
    void dequeued() noexcept override;

    Stage stage = Stage::free;
    bool pending = false;
    std::uint32_t receive_id = 0;  // the receiver's id for it
    std::uint64_t order = 0;
    Sender* owner = nullptr;
    support::ListHook<Send> hook;
    std::list<Download> downloads;
    support::Block copy;  // of the data, for FERRY_SEND_COPY
};

/// Tagged sends. sender.cpp chooses the protocol and sends the first packet, sender_rendezvous.cpp has all that
/// follows, and sender_data.cpp sends heads and bodies.
class Sender final : public core::Layer {
public:
    explicit Sender(const WorkerParts& parts);

    /// `flags` are the user's, and alone make a message untagged.
    [[gnu::always_inline]] ferry_status send(ferry_peer to, const Label& label, device::Segments segments,
                                             std::uint32_t flags, ferry_completion* completion) {
        Endpoint* const endpoint = parts_.worker.find_endpoint(to);
        ferry_device* device = nullptr;
        if (segments.size() == 1 &&
            can_send_at_once(endpoint, segments[0], flags & ~std::uint32_t{FERRY_SEND_UNTAGGED})) [[likely]] {
            device = parts_.finder.device_of(kit::bytes_at(segments[0].data, segments[0].size));
            if (device == nullptr) [[likely]] {
                return send_at_once(*endpoint, with_flags(label, flags), segments[0]);
            }
        }
        return send_slowly(to, with_flags(label, flags), segments, flags, completion, device);
    }

    /// The fast path: a tagged, eager message in one packet, from host memory. `endpoint` may be null.
    [[gnu::always_inline]] static bool can_send_at_once(const Endpoint* endpoint, ferry_segment payload,
                                                        std::uint32_t flags) {
        return endpoint != nullptr && payload.size < peer_of(*endpoint).one_packet_below &&
               cost_of(payload.size) <= peer_of(*endpoint).credits.left && endpoint->can_send() &&
               (flags & ~std::uint32_t{FERRY_SEND_COPY | FERRY_SEND_AT_ONCE}) == 0 &&
               (payload.data != nullptr || payload.size == 0);
    }

    [[gnu::always_inline]] static ferry_status send_at_once(Endpoint& endpoint, const Label& label,
                                                            ferry_segment payload) noexcept {
        const ferry_status status =
            endpoint.send_packet(label.eager_header(), label.prefix(), kit::bytes_at(payload.data, payload.size));
        if (status == FERRY_DONE) [[likely]] {
            count_eager(endpoint, payload.size);
        }
        return status;
    }

    [[gnu::always_inline]] static Label with_flags(Label label, std::uint32_t flags) {
        label.flags |= (flags & FERRY_SEND_UNTAGGED) != 0 ? Label::untagged : Label::Flag{};
        return label;
    }

    void purge(Endpoint& endpoint) override;
    void report(const Endpoint* endpoint, core::PendingReport& pending) override;
    void for_each_completion(const core::CompletionVisitor& visit) override;

private:
    friend struct Send;

    static void count_eager(const Endpoint& endpoint, std::uint64_t size) {
        peer_of(endpoint).credits.left -= cost_of(size);
        endpoint.lane.counters->tagged_sent.of(Protocol::eager).add(size);
    }

    // sender.cpp
    [[gnu::noinline]]  /// `device` is that of the only segment, if that is known.
    ferry_status
    send_slowly(ferry_peer to, const Label& label, device::Segments segments, std::uint32_t flags,
                ferry_completion* completion, ferry_device* device);
    void copy_data(Send& send);
    ferry_status start(Send& send, bool synchronous);
    [[nodiscard]] std::optional<Protocol> choose_protocol(Send& send) const;
    ferry_status send_in_one_packet(const Send& send);
    static std::uint64_t alignment_of(const Send& send);

    // sender_rendezvous.cpp
    void install_handlers();
    void serve_cts(Endpoint& endpoint, Header header, Bytes data);
    void serve_receiver_fin(Endpoint& endpoint, Header header, Bytes data);
    Send* answered(const Endpoint& endpoint, std::uint32_t id);
    static void step_finished(core::Continuation& self, ferry_status status) noexcept;
    ferry_status step(Send& send) noexcept;
    void resume(Send& send) noexcept;
    ferry_status conclude(Send& send) noexcept;
    void recycle(Send& send) noexcept;

    // sender_data.cpp
    void send_head(Send& send) noexcept;
    static void queue(Send& send) noexcept;
    bool send_data(Send& send) noexcept;
    Bytes downloaded(Send& send) noexcept;
    void download(Send& send, std::uint64_t from);

    WorkerParts parts_;
    support::Pool<Send> sends_;
    std::uint64_t last_order_ = 0;
    std::vector<std::byte> packet_;
};

/// For ferry_info: how Sender chooses the protocol for contiguous host memory, a clause for each range of sizes.
std::string describe_protocols(const wireup::Attachment& route, std::optional<Protocol> forced, bool to_own_rank);

}  // namespace ferry::tag

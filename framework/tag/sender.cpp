// The start of a tagged send: the choice of protocol, and the first packet.
#include "tag/sender.hpp"

#include "tag/runt.hpp"

namespace ferry::tag {
namespace {

// On a module whose gets need the sender's progress, a read saves only half a round trip and tends to be staged.
constexpr std::uint64_t software_writes_from = std::uint64_t{512} << 10U;

bool can_write(const Send& send) { return send.peer->endpoint.lane.config().put.memory != 0 && send.message.size != 0; }

bool expose_for_reading(Send& send) {
    return send.buffer.contiguous() &&
           send.exposed.open(send.peer->endpoint, send.buffer.whole(), send.buffer.device(), FERRY_ACCESS_READ);
}

// Whether a message above the eager limit should be eager all the same. It must all leave within the call, since a
// large receive must not need its sender's progress.
bool should_buffer(const Send& send) {
    // The receiver can compare streaming with a single copy only on messages that it reads.
    constexpr std::uint32_t period = 1024;
    constexpr std::uint32_t read_in_each_period = 16;
    Peer& peer = *send.peer;
    const Endpoint& endpoint = peer.endpoint;
    const std::uint64_t size = send.message.size;
    if (size > endpoint.lane.module().tuning.buffered_limit || cost_of(size) > peer.credits.left ||
        send.buffer.device() != nullptr || !endpoint.can_send() || endpoint.has_pending(core::Resource::packet_room) ||
        size > endpoint.lane.room()) {
        return false;
    }
    return send.buffer.mean_segment() < peer.smallest_direct() || endpoint.lane.operations->copies_at_once == 0 ||
           (!peer.prefers_single_copy && ++peer.bufferable_sends % period < period - read_in_each_period &&
            endpoint.worker.resources.heap.block_around(send.buffer.whole().data()).empty());
}

std::uint64_t runt_of(const Send& send, std::uint64_t alignment) {
    const Peer& peer = *send.peer;
    if (peer.endpoint.lane.capabilities().max_send_size < alignment ||
        (send.buffer.device() != nullptr && peer.endpoint.lane.config().shares_devices())) {
        return 0;
    }
    const std::uint64_t affordable = peer.credits.left - std::min(peer.credits.left, cost_of_record);
    return runt_size(std::min(peer.endpoint.lane.module().tuning.runt_size, peer.runts_in_flight + affordable),
                     peer.runts_in_flight, send.message.size, alignment);
}

// FERRY_POSTED if it has been accepted.
ferry_status send_rts(const Send& send) {
    Peer& peer = *send.peer;
    const Rts& rts = send.message;
    const Header header{Service::rts, Header::control};
    const ferry_status status =
        rts.reads() ? peer.endpoint.try_send(header, bytes_of(WithBuffer<Rts>{rts, send.remote_buffer()}))
                    : peer.endpoint.try_send(header, bytes_of(rts));
    if (status != FERRY_DONE) {
        return status;
    }
    peer.credits.left -= rts.cost();
    peer.runts_in_flight += rts.reads() ? rts.head : 0;
    return FERRY_POSTED;
}

}  // namespace

std::string describe_protocols(const wireup::Attachment& route, std::optional<Protocol> forced, bool to_own_rank) {
    const auto name = [](Protocol protocol) { return base::protocol_names.at(static_cast<std::size_t>(protocol)); };
    if (forced) {
        return fmt::format("{} wherever it can apply, as btl_base_protocol says", name(*forced));
    }
    const wireup::EndpointConfig& config = *route.config;
    const base::Tuning& tuning = route.module->tuning;
    const std::uint64_t eager_limit = config.capabilities.eager_limit;
    std::string text = fmt::format("eager up to {} bytes", eager_limit);
    if (tuning.rdma_from > eager_limit) {
        text += fmt::format("; streamed below {}", tuning.rdma_from);
    }
    const bool reads = config.get.reaches(FERRY_MEMORY_HOST);
    const bool writes = config.put.memory != 0;
    text += fmt::format("; then {}", name(!reads                  ? (writes ? Protocol::write : Protocol::streamed)
                                          : tuning.runt_size != 0 ? Protocol::runting_read
                                                                  : Protocol::read));
    if (reads && writes && config.capabilities.needs_target != 0) {
        text += fmt::format(", and {} from {}", name(Protocol::write), software_writes_from);
    }
    const bool may_stream = !to_own_rank && rma::GetStream::applies_to(route);
    if (tuning.buffered_limit > eager_limit) {
        text += fmt::format("; but eager up to {} if the connection has room", tuning.buffered_limit);
    }
    return text + (may_stream ? "; a read of malloc's memory is streamed instead while that measures faster" : "");
}

Sender::Sender(const WorkerParts& parts) : parts_{parts} {
    parts.worker.add_layer(*this);
    install_handlers();
}

std::uint64_t Sender::alignment_of(const Send& send) {
    return runt_alignment(send.buffer.device() != nullptr ? FERRY_MEMORY_DEVICE : FERRY_MEMORY_HOST,
                          send.peer->in_order_128);
}

ferry_status Sender::send_slowly(ferry_peer to, const Label& label, device::Segments segments, std::uint32_t flags,
                                 ferry_completion* completion, ferry_device* device) {
    if ((flags & ~std::uint32_t{FERRY_SEND_SYNCHRONOUS | FERRY_SEND_COPY | FERRY_SEND_UNTAGGED | FERRY_SEND_AT_ONCE}) !=
        0) {
        throw support::error(FERRY_ERR_ARGUMENT, "{:#x} is not a set of send flags", flags);
    }
    if (to.rank == FERRY_ANY_RANK) {
        throw support::error(FERRY_ERR_ARGUMENT, "a send needs a rank; FERRY_ANY_RANK is only for receives");
    }
    Peer& peer = peer_of(parts_.worker.endpoint(to).usable());
    if ((flags & FERRY_SEND_AT_ONCE) != 0) {
        return FERRY_RETRY;
    }
    Send& send = take_numbered(sends_);
    send.resume = step_finished;
    send.owner = this;
    send.peer = &peer;
    send.status = FERRY_DONE;
    send.data_path = {};
    ferry_status status = support::guard([&] {
        if (device != nullptr) {
            send.buffer = {{static_cast<std::byte*>(segments[0].data), segments[0].size}, device};
        } else {
            send.buffer.set(segments, parts_.finder);
        }
        send.message = Rts::eager(label, send.buffer.size(), send.id);
        if ((flags & FERRY_SEND_COPY) != 0) {
            copy_data(send);
        }
        return start(send, (flags & FERRY_SEND_SYNCHRONOUS) != 0);
    });
    if (status != FERRY_POSTED) {
        recycle(send);
        return status;
    }
    ++peer.rendezvous;
    send_head(send);
    if (status = step(send); status == FERRY_POSTED) {
        core::add_pending(send.completion = completion);
    }
    return status;
}

void Sender::copy_data(Send& send) {
    send.copy = parts_.worker.blocks.take(send.buffer.size());
    const std::span copy{send.copy.bytes.get(), send.buffer.size()};
    send.buffer.device() != nullptr ? parts_.staging.copy_now({copy, nullptr}, send.buffer) : send.buffer.read(0, copy);
    send.buffer.set_on_host({copy.data(), copy.size()});
}

// FERRY_POSTED if it has sent an RTS.
ferry_status Sender::start(Send& send, bool synchronous) {
    const Peer& peer = *send.peer;
    Rts& rts = send.message;
    const std::optional<Protocol> protocol = peer.endpoint.accepts(0) ? choose_protocol(send) : std::nullopt;
    if (!protocol) {
        return FERRY_RETRY;
    }
    if (protocol == Protocol::eager && !synchronous && rts.size < peer.one_packet_below &&
        send.buffer.device() == nullptr) {
        return send_in_one_packet(send);
    }
    send.order = ++last_order_;
    rts.head = protocol == Protocol::eager          ? rts.size
               : protocol == Protocol::runting_read ? runt_of(send, alignment_of(send))
                                                    : 0;
    rts.protocol = protocol == Protocol::runting_read && rts.head == 0 ? Protocol::read : *protocol;
    const auto set = [&](Rts::Flag flag, bool holds) {
        rts.flags = static_cast<std::uint16_t>(rts.flags | (holds ? flag : 0));
    };
    set(Rts::wants_answer, synchronous || protocol != Protocol::eager);
    set(Rts::may_write, protocol != Protocol::streamed && can_write(send));
    set(Rts::forced, protocol == parts_.worker.resources.settings.protocol);
    return send_rts(send);
}

// Returns nullopt while the receiver is being asked for more eager credits.
std::optional<Protocol> Sender::choose_protocol(Send& send) const {
    Peer& peer = *send.peer;
    const core::Lane& lane = peer.endpoint.lane;
    const std::uint64_t size = send.message.size;
    const std::optional<Protocol> forced = parts_.worker.resources.settings.protocol;
    const bool forced_read = forced == Protocol::read || forced == Protocol::runting_read;
    if (forced == Protocol::streamed || (forced == Protocol::write && can_write(send)) ||
        (forced_read && expose_for_reading(send))) {
        return forced;
    }
    const bool by_ipc = send.may_use_ipc();
    const bool is_short = size <= (by_ipc ? lane.module().tuning.device_eager_limit : lane.capabilities().eager_limit);
    if (is_short || forced == Protocol::eager) {
        if (cost_of(size) <= peer.credits.left) {
            return Protocol::eager;
        }
        if (!peer.credits.denied) {
            Peers::request_credits(peer, cost_of(size) - peer.credits.left);
            return std::nullopt;
        }
    }
    // A process outside the job starts with no credits, and its first short message should not have to wait for them.
    if (peer.credits.left == 0 && !peer.credits.denied) {
        Peers::request_credits(peer, cost_of(0));
    }
    if (!is_short && should_buffer(send)) {
        return Protocol::eager;
    }
    if (is_short || (!by_ipc && send.buffer.mean_segment() < peer.smallest_direct())) {
        return Protocol::streamed;
    }
    // A read uses cached registrations at both ends, and a GPU's memory is slow to register.
    const bool by_gpudirect = send.buffer.device() != nullptr && lane.config().has_gpudirect();
    const bool prefers_write =
        lane.capabilities().needs_target != 0 && size >= software_writes_from && can_write(send) && !by_gpudirect;
    if (!forced_read && !prefers_write && expose_for_reading(send)) {
        return Protocol::runting_read;
    }
    return can_write(send) ? Protocol::write : Protocol::streamed;
}

// For what the fast path leaves: segments, and an endpoint that is still connecting.
ferry_status Sender::send_in_one_packet(const Send& send) {
    const Label label = send.message.label();
    const Bytes prefix = label.prefix();
    packet_.resize(std::max(packet_.size(), prefix.size() + send.message.size));
    const std::span packet{packet_.data(), prefix.size() + send.message.size};
    std::ranges::copy(prefix, packet.begin());
    send.buffer.read(0, packet.subspan(prefix.size()));
    const ferry_status status = send.peer->endpoint.try_send(label.eager_header(), packet);
    if (status == FERRY_DONE) {
        count_eager(send.peer->endpoint, send.message.size);
    }
    return status;
}

}  // namespace ferry::tag

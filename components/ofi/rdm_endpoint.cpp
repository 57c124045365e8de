#include "rdm_endpoint.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include <algorithm>

#include <ferry/kit/devices.hpp>

namespace ferry::ofi {
namespace {

using Type = Request::Type;

constexpr std::size_t requests_per_slab = 16;
constexpr std::size_t packets_received_at_once = 64;
constexpr std::size_t shared_receive_buffers = 4;
constexpr std::size_t most_receive_bytes = 2U << 20U;

}  // namespace

RdmEndpoint::RdmEndpoint(Domain& domain, std::size_t largest_body, bool use_descriptor)
    : domain_{domain},
      packet_size_{kit::round_up(sizeof(Header) + largest_body, 8)},
      inject_size_{domain.device().info->tx_attr->inject_size},
      write_flags_{FI_COMPLETION | (domain.device().completes_on_delivery() ? FI_DELIVERY_COMPLETE : 0)},
      multi_receive_{(domain.device().info->caps & FI_MULTI_RECV) != 0} {
    const Library& library = domain.library();
    open_cq(use_descriptor);
    fi_av_attr table{};
    av_ = library.make<fid_av>("cannot open an address table",
                               [&](auto** made) { return fi_av_open(domain.native(), &table, made, nullptr); });
    // Only puts and atomics need to be delivered before they complete, and each asks for that.
    const Info info = library.copy(domain.device().info.get());
    info->tx_attr->op_flags = 0;
    endpoint_ = library.make<fid_ep>("cannot open an endpoint", [&](auto** made) {
        return fi_endpoint(domain.native(), info.get(), made, nullptr);
    });
    library.check(fi_ep_bind(native(), &cq_->fid, FI_TRANSMIT | FI_RECV), "cannot bind a completion queue");
    library.check(fi_ep_bind(native(), &av_->fid, 0), "cannot bind an address table");
    // efa aborts the process if it has such an error to report, and no queue for it.
    if (!domain.device().quirks.is_software) {
        fi_eq_attr events{};
        eq_ = library.make<fid_eq>("cannot open an event queue",
                                   [&](auto** made) { return fi_eq_open(domain.fabric(), &events, made, nullptr); });
        library.check(fi_ep_bind(native(), &eq_->fid, 0), "cannot bind an event queue");
    }
    multi_receive_ = multi_receive_ && fi_setopt(&native()->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &packet_size_,
                                                 sizeof packet_size_) == 0;
    const int enabled = fi_enable(native());
    if (enabled == -FI_ENOMEM && domain.has_mode(FI_MR_LOCAL)) {
        kit::throw_unpinnable("cannot enable an endpoint", 0, ENOMEM);
    }
    library.check(enabled, "cannot enable an endpoint");

    grow();
    const std::size_t packets = std::min(packets_received_at_once, most_receive_bytes / packet_size_);
    const std::size_t buffers = multi_receive_ ? shared_receive_buffers : std::min(packets, info->rx_attr->size);
    add_requests(buffers, packet_size_ * (multi_receive_ ? packets / buffers : 1), unposted_);
    post_receives();
}

void RdmEndpoint::open_cq(bool use_descriptor) {
    fi_cq_attr options{};
    options.format = FI_CQ_FORMAT_DATA;
    options.wait_obj = FI_WAIT_FD;
    fid_cq* made = nullptr;
    if (!use_descriptor || fi_cq_open(domain_.native(), &options, &made, nullptr) != 0) {
        options.wait_obj = FI_WAIT_NONE;
        domain_.library().check(fi_cq_open(domain_.native(), &options, &made, nullptr),
                                "cannot open a completion queue");
    }
    cq_.reset(made);
    if (options.wait_obj != FI_WAIT_FD || fi_control(&made->fid, FI_GETWAIT, &descriptor_) != 0) {
        descriptor_ = -1;
    }
}

std::string RdmEndpoint::name() const {
    std::string name(256, '\0');
    std::size_t size = name.size();
    domain_.library().check(fi_getname(&native()->fid, name.data(), &size), "cannot learn an endpoint's name");
    name.resize(size);
    return name;
}

fi_addr_t RdmEndpoint::add_peer(const std::string& name) {
    if (const auto known = peers_.find(name); known != peers_.end()) {
        ++known->second.users;
        return known->second.address;
    }
    // Pad the name: fi_av_insert takes no length, and reads as many bytes as the provider's names have.
    std::string padded = name;
    padded.resize(std::max<std::size_t>(name.size() + 1, 256));
    fi_addr_t peer = FI_ADDR_NOTAVAIL;
    const int count = fi_av_insert(av_.get(), padded.data(), 1, &peer, 0, nullptr);
    domain_.library().check(count == 0 ? -FI_EADDRNOTAVAIL : count, "the provider refuses the peer's address");
    peers_[name] = {peer, 1};
    return peer;
}

void RdmEndpoint::remove_peer(const std::string& name) noexcept {
    if (const auto known = peers_.find(name); --known->second.users == 0) {
        fi_av_remove(av_.get(), &known->second.address, 1, 0);
        peers_.erase(known);
    }
}

void RdmEndpoint::add_requests(std::size_t count, std::size_t size, std::vector<Request*>& to) {
    const std::size_t stride = kit::round_up(size, 64);
    Slab slab{kit::Mapping{-1, 0, count * stride}, nullptr};
    // Its own flags keep it from merging with a mapping that ferry's cache watches, where libfabric's then could not.
    madvise(slab.memory.data(), slab.memory.size(), MADV_DONTDUMP);
    void* descriptor = nullptr;
    if (domain_.has_mode(FI_MR_LOCAL)) {
        slab.pinned =
            domain_.pin({slab.memory.data(), slab.memory.size()}, FI_SEND | FI_RECV | FI_READ | FI_WRITE, native());
        descriptor = fi_mr_desc(slab.pinned.get());
    }
    if (domain_.has_mode(FI_MR_ENDPOINT)) {
        bound_.push_back(std::move(slab.pinned));
    }
    std::byte* const memory = slabs_.emplace_back(std::move(slab)).memory.data();
    to.reserve(requests_.size() + count);  // so that giving one back cannot fail
    for (std::size_t index = 0; index < count; ++index) {
        Request& request = requests_.emplace_back();
        request.buffer = memory + index * stride;
        request.buffer_descriptor = descriptor;
        request.size = size;
        to.push_back(&request);
    }
}

Request::Stage RdmEndpoint::take_stage() {
    constexpr std::size_t most_spares = 16;
    spare_stages_.reserve(most_spares);
    if (spare_stages_.empty()) {
        return Request::Stage{new std::byte[Domain::largest_stage]};
    }
    Request::Stage stage = std::move(spare_stages_.back());
    spare_stages_.pop_back();
    return stage;
}

void RdmEndpoint::grow() { add_requests(requests_per_slab, packet_size_, free_); }

bool RdmEndpoint::try_to_grow() {
    return kit::guard([&] { grow(); }) == FERRY_DONE;
}

ssize_t RdmEndpoint::post_with_completion(Request& request, fi_addr_t peer) const {
    domain_.poison_context(&request);
    if (request.type == Type::packet) {
        return fi_send(native(), request.buffer, request.size, request.buffer_descriptor, peer, &request);
    }
    if (request.type == Type::atomic) {
        return post_atomic(request, peer);
    }
    const iovec local{request.local, request.size};
    const fi_rma_iov remote{request.remote_address, request.size, request.remote_key};
    const fi_msg_rma access{&local, &request.local_descriptor, 1, peer, &remote, 1, &request, 0};
    return request.type == Type::put ? fi_writemsg(native(), &access, write_flags_)
                                     : fi_readmsg(native(), &access, FI_COMPLETION);
}

ssize_t RdmEndpoint::post_atomic(Request& request, fi_addr_t peer) const {
    auto& words = *reinterpret_cast<AtomicWords*>(request.buffer);
    void** const descriptor = &request.buffer_descriptor;
    const fi_ioc operand{&words.operand, 1};
    const fi_ioc compare{&words.compare, 1};
    fi_ioc result{&words.result, 1};
    const fi_rma_ioc word{request.remote_address, 1, request.remote_key};
    const fi_msg_atomic atomic{
        &operand, descriptor, 1, peer, &word, 1, datatype_of(request.atomic_type), op_of(request.atomic_op),
        &request, 0};
    if (request.atomic_op == FERRY_ATOMIC_CSWAP) {
        return fi_compare_atomicmsg(native(), &atomic, &compare, descriptor, 1, &result, descriptor, 1, FI_COMPLETION);
    }
    return request.copy_back_to != nullptr
               ? fi_fetch_atomicmsg(native(), &atomic, &result, descriptor, 1, FI_COMPLETION)
               : fi_atomicmsg(native(), &atomic, write_flags_);
}

// `count` is the result of fi_cq_read, or 0 when resuming the entries of an earlier poll.
bool RdmEndpoint::handle(Listener& listener, ssize_t count) {
    const bool any = next_entry_ != entry_count_;
    while (next_entry_ != entry_count_) {
        const fi_cq_data_entry entry = entries_[next_entry_++];
        auto* const request = static_cast<Request*>(entry.op_context);
        if (request == nullptr) [[unlikely]] {
            continue;
        }
        if (request->type != Type::receive) {
            complete(listener, *request, 0);
            continue;
        }
        // An entry with only FI_MULTI_RECV carries no packet; it just releases the buffer.
        if (entry.flags != FI_MULTI_RECV) [[likely]] {
            ++request->readers;
            listener.on_packet({multi_receive_ ? static_cast<std::byte*>(entry.buf) : request->buffer, entry.len});
            --request->readers;
        }
        if (!multi_receive_ || (entry.flags & FI_MULTI_RECV) != 0) {
            unposted_.push_back(request);
        }
    }
    if (count == -FI_EAVAIL) [[unlikely]] {
        handle_error(listener);
    }
    // After a single completion, repost at the next poll, so that the reply to its message is sent first.
    if (unposted_.size() > (count == 1 ? 1 : 0)) {
        post_receives();
    }
    return any || count == -FI_EAVAIL;
}

void RdmEndpoint::handle_error(Listener& listener) {
    fi_cq_err_entry problem{};
    if (fi_cq_readerr(cq_.get(), &problem, 0) <= 0) {
        return;
    }
    // Providers also report errors for injected and internal packets, whose contexts are not our requests.
    const auto found =
        std::ranges::find_if(requests_, [&](const Request& each) { return &each == problem.op_context; });
    if (found == requests_.end() || !found->posted) {
        return;
    }
    if (found->type != Type::receive) {
        complete(listener, *found, problem.err != 0 ? std::abs(problem.err) : FI_EOTHER);
    } else if (!multi_receive_ || (problem.flags & FI_MULTI_RECV) != 0) {
        unposted_.push_back(&*found);
    }
}

std::optional<std::string> RdmEndpoint::take_async_error() const {
    std::uint32_t kind = 0;
    fi_eq_err_entry entry{};
    ssize_t result = eq_ ? 1 : 0;
    while (result > 0) {
        result = fi_eq_read(eq_.get(), &kind, &entry, sizeof entry, 0);
    }
    entry = {};
    if (result != -FI_EAVAIL || fi_eq_readerr(eq_.get(), &entry, 0) <= 0) {
        return std::nullopt;
    }
    return domain_.library().describe(entry.err) + " (the provider's error " + std::to_string(entry.prov_errno) + ")";
}

void RdmEndpoint::complete(Listener& listener, Request& request, int error) {
    request.posted = false;
    if (request.owner != nullptr) {
        listener.on_completion(request, error);
    } else {
        give_back(request);
    }
}

void RdmEndpoint::post_receives() {
    std::erase_if(unposted_, [&](Request* request) {
        if (request->readers != 0) {
            return false;
        }
        domain_.poison_context(request);
        const iovec room{request->buffer, request->size};
        const fi_msg receive{&room, &request->buffer_descriptor, 1, FI_ADDR_UNSPEC, request, 0};
        const ssize_t result = fi_recvmsg(native(), &receive, FI_COMPLETION | (multi_receive_ ? FI_MULTI_RECV : 0));
        return request->posted = result == 0;
    });
}

bool RdmEndpoint::may_sleep() const {
    fid* watched = &cq_->fid;
    return unposted_.empty() && (descriptor_ < 0 || fi_trywait(domain_.fabric(), &watched, 1) != -FI_EAGAIN);
}

}  // namespace ferry::ofi

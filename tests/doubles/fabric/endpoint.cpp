#include <ferry/kit/thread.hpp>

#include "objects.hpp"

namespace ferry::fabric_double {
namespace {

using Kind = Command::Kind;

// cxi ignores a descriptor unless it has been told otherwise, and for a message always. Returns where the NIC finds
// the buffer.
void* use_buffer(Endpoint& endpoint, const void* buffer, std::size_t size, void* descriptor, bool is_message) {
    Domain& domain = endpoint.domain;
    const std::scoped_lock lock{domain.mutex};
    if (descriptor != nullptr && domain.takes_descriptors && (is_efa() || !is_message)) {
        const Memory& memory = domain.memory.at(as<Registration>(descriptor).handle.key);
        require(!memory.is_closed && memory.holds(reinterpret_cast<std::uintptr_t>(buffer), size),
                "a descriptor is not its buffer's");
        return memory.on_bus(reinterpret_cast<std::uintptr_t>(buffer));
    }
    require(!is_efa(), "a buffer has no descriptor, despite FI_MR_LOCAL");
    fabric_double_counters.pins += !has_cache() || domain.cached.insert(buffer).second ? 1 : 0;
    return const_cast<void*>(buffer);
}

// Without a context, it is an inject. Now and then the queue is full, as it is while a NIC handshakes.
ssize_t post(Endpoint& endpoint, fi_addr_t peer, const Command& command, const void* data, void* result,
             void* context) {
    std::unique_lock lock{endpoint.mutex};
    if (++endpoint.posts % 17 == 0 || endpoint.completions.size() >= transmit_depth) {
        return -FI_EAGAIN;
    }
    lock.unlock();
    const bool is_rma = command.kind == Kind::write || command.kind == Kind::read;
    fabric_double_counters.emulated_rma +=
        is_efa() && is_rma && endpoint.domain.api_version < FI_VERSION(1, 18) ? 1 : 0;
    const Verdict verdict = endpoint.transfer(peer, command, data, result);
    if (is_efa() && verdict == Verdict::gone && context == nullptr) {
        endpoint.raise(FI_EHOSTUNREACH);
    }
    // efa tells only the owner of a bad key.
    if (context != nullptr && (!is_efa() || verdict != Verdict::bad_key)) {
        lock.lock();
        fi_cq_err_entry& entry = endpoint.completions.emplace_back();
        entry.op_context = context;
        entry.flags = command.kind == Kind::send ? FI_SEND : FI_RMA;
        entry.err = verdict == Verdict::done      ? 0
                    : verdict == Verdict::bad_key ? FI_EIO
                    : is_efa()                    ? FI_EHOSTUNREACH
                                                  : FI_ENOTCONN;
        endpoint.cq->bell.ring();
    }
    return 0;
}

ssize_t send(fid_ep* handle, const void* data, std::size_t size, void* descriptor, fi_addr_t peer, void* context) {
    use_buffer(as<Endpoint>(handle), data, size, descriptor, true);
    return post(as<Endpoint>(handle), peer, {Kind::send, size}, data, nullptr, context);
}

ssize_t inject(fid_ep* handle, const void* data, std::size_t size, fi_addr_t peer) {
    require(size <= inject_size(), "an inject is too long");
    return post(as<Endpoint>(handle), peer, {Kind::send, size}, data, nullptr, nullptr);
}

ssize_t receive(fid_ep* handle, const fi_msg* message, std::uint64_t flags) {
    auto& endpoint = as<Endpoint>(handle);
    const iovec room = *message->msg_iov;
    use_buffer(endpoint, room.iov_base, room.iov_len, *message->desc, true);
    const std::scoped_lock lock{endpoint.mutex};
    endpoint.receives.push_back({message->context, flags & FI_MULTI_RECV, room.iov_len, room.iov_base, 0});
    return 0;
}

template <Kind Which>
ssize_t access(fid_ep* handle, const fi_msg_rma* message, std::uint64_t) {
    const iovec local = *message->msg_iov;
    void* const on_bus = use_buffer(as<Endpoint>(handle), local.iov_base, local.iov_len, *message->desc, false);
    return post(as<Endpoint>(handle), message->addr,
                {Which, local.iov_len, message->rma_iov->key, message->rma_iov->addr},
                Which == Kind::write ? on_bus : nullptr, on_bus, message->context);
}

ssize_t compare(fid_ep* handle, const fi_msg_atomic* message, const fi_ioc* expected, void**, std::size_t,
                fi_ioc* result, void**, std::size_t, std::uint64_t) {
    constexpr std::array ops{FI_SUM,  FI_BAND,         FI_BOR, FI_BXOR, FI_LAND, FI_LOR,
                             FI_LXOR, FI_ATOMIC_WRITE, FI_MIN, FI_MAX,  FI_CSWAP};
    constexpr std::array types{FI_INT32, FI_UINT32, FI_INT64, FI_UINT64, FI_FLOAT, FI_DOUBLE};
    ferry_atomic_args atomic{static_cast<std::uint32_t>(std::ranges::find(ops, message->op) - ops.begin()),
                             static_cast<std::uint32_t>(std::ranges::find(types, message->datatype) - types.begin())};
    const std::size_t width = kit::atomic_width(atomic.type);
    use_buffer(as<Endpoint>(handle), message->msg_iov->addr, width, *message->desc, false);
    std::memcpy(&atomic.operand, message->msg_iov->addr, width);
    std::memcpy(&atomic.compare, expected != nullptr ? expected->addr : &atomic.operand, width);
    std::uint64_t unwanted = 0;
    return post(as<Endpoint>(handle), message->addr,
                {Kind::atomic, width, message->rma_iov->key, message->rma_iov->addr, atomic}, nullptr,
                result != nullptr ? result->addr : &unwanted, message->context);
}

// Under the endpoint's lock.
fi_cq_data_entry match_arrival(Endpoint& endpoint) {
    fi_cq_data_entry& room = endpoint.receives.front();
    const std::vector<std::byte>& packet = endpoint.arrived.front();
    require(packet.size() <= room.len, "a packet is longer than its receive");
    fi_cq_data_entry entry{room.op_context, FI_RECV | FI_MSG, packet.size(), room.buf, 0};
    room.buf = std::ranges::copy(packet, static_cast<std::byte*>(room.buf)).out;
    room.len -= packet.size();
    if (room.flags == 0 || room.len < endpoint.min_multi_receive) {
        entry.flags |= room.flags;
        endpoint.receives.pop_front();
    }
    endpoint.arrived.pop_front();
    return entry;
}

ssize_t read_cq(fid_cq* handle, void* entries, std::size_t most) {
    Endpoint& endpoint = *as<CompletionQueue>(handle).endpoint;
    const std::scoped_lock lock{endpoint.mutex};
    auto* const found = static_cast<fi_cq_data_entry*>(entries);
    std::size_t count = 0;
    for (auto& done = endpoint.completions; count < most && !done.empty() && done.front().err == 0; done.pop_front()) {
        found[count++] = {done.front().op_context, done.front().flags, 0, nullptr, 0};
    }
    while (count < most && !endpoint.arrived.empty() && !endpoint.receives.empty()) {
        found[count++] = match_arrival(endpoint);
    }
    return count != 0 ? static_cast<ssize_t>(count) : endpoint.completions.empty() ? -FI_EAGAIN : -FI_EAVAIL;
}

ssize_t read_cq_error(fid_cq* handle, fi_cq_err_entry* entry, std::uint64_t) {
    Endpoint& endpoint = *as<CompletionQueue>(handle).endpoint;
    require(endpoint.domain.api_version < FI_VERSION(1, 20) ||
                FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 20),
            "the version that was asked for has a longer fi_cq_err_entry than these headers");
    const std::scoped_lock lock{endpoint.mutex};
    *entry = endpoint.completions.front();
    endpoint.completions.pop_front();
    return 1;
}

int bind(fid* handle, fid* other, std::uint64_t) {
    auto& endpoint = as<Endpoint>(handle);
    if (other->fclass == FI_CLASS_CQ) {
        endpoint.cq = &as<CompletionQueue>(other);
        endpoint.cq->endpoint = &endpoint;
    } else if (other->fclass == FI_CLASS_AV) {
        endpoint.av = &as<AddressVector>(other);
    } else {
        endpoint.eq = &as<EventQueue>(other);
    }
    return 0;
}

int enable(fid* handle, int, void*) {
    auto& endpoint = as<Endpoint>(handle);
    endpoint.nic = kit::start_thread("nic", [&] { endpoint.run_nic(); });
    return 0;
}

}  // namespace

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** made, void*) {
    static fi_ops base{.close = close<Endpoint>, .bind = bind, .control = enable};
    static fi_ops_ep options{.setopt = [](fid* handle, int, int, const void* value, std::size_t) {
        as<Endpoint>(handle).min_multi_receive = *static_cast<const std::size_t*>(value);
        return 0;
    }};
    static fi_ops_cm naming{.getname = [](fid* handle, void* name, std::size_t* size) {
        std::memcpy(name, &as<Endpoint>(handle).name, *size = sizeof(std::uint64_t));
        return 0;
    }};
    static fi_ops_msg messages{.recvmsg = receive, .send = send, .inject = inject};
    static fi_ops_rma rma{.readmsg = access<Kind::read>, .writemsg = access<Kind::write>};
    static fi_ops_atomic atomics{
        .writemsg = [](fid_ep* handle, const fi_msg_atomic* message,
                       std::uint64_t) { return compare(handle, message, nullptr, nullptr, 0, nullptr, nullptr, 0, 0); },
        .readwritemsg =
            [](fid_ep* handle, const fi_msg_atomic* message, fi_ioc* result, void**, std::size_t, std::uint64_t) {
                return compare(handle, message, nullptr, nullptr, 0, result, nullptr, 0, 0);
            },
        .compwritemsg = compare};
    *made = &(new Endpoint{as<Domain>(domain), *info})->handle;
    **made = {.fid = {FI_CLASS_EP, nullptr, &base},
              .ops = &options,
              .cm = &naming,
              .msg = &messages,
              .rma = &rma,
              .atomic = &atomics};
    return 0;
}

int open_cq(fid_domain*, fi_cq_attr* attributes, fid_cq** made, void*) {
    static fi_ops base{.close = close<CompletionQueue>, .control = [](fid* handle, int, void* descriptor) {
                           *static_cast<int*>(descriptor) = as<CompletionQueue>(handle).bell.descriptor();
                           return 0;
                       }};
    static fi_ops_cq reads{.read = read_cq, .readerr = read_cq_error};
    require(attributes->format == FI_CQ_FORMAT_DATA, "only FI_CQ_FORMAT_DATA is modelled");
    *made = &(new CompletionQueue)->handle;
    **made = {{FI_CLASS_CQ, nullptr, &base}, &reads};
    return 0;
}

int try_wait(fid_fabric*, fid** objects, int) {
    Endpoint& endpoint = *as<CompletionQueue>(*objects).endpoint;
    const std::scoped_lock lock{endpoint.mutex};
    endpoint.cq->bell.silence();
    return endpoint.arrived.empty() && endpoint.completions.empty() ? 0 : -FI_EAGAIN;
}

}  // namespace ferry::fabric_double

// Reads and writes, and what atomics share with them. The target's worker serves each, so all complete remotely.
#include <cstring>

#include "endpoint.hpp"

namespace ferry::fi {
namespace {

/// What follows the data of fi_writedata().
struct WriteNotice {
    std::uint64_t data;
    std::uint64_t size;
};

}  // namespace

// post(key, operation) makes the call of ferry's.
template <class Post>
ssize_t Endpoint::access(Target target, Report report, Post post) {
    const Turn turn{*this};
    check_permitted(report.flags);
    const ferry_peer peer = peers_->at(target.address).id();
    Operation& operation = begin(report, transmitted);
    ferry_key key;
    ferry_status status = ferry_named_key(worker(), peer, target.key, &key);
    try {
        status = status < 0 ? status : post(key, operation);
    } catch (const std::exception&) {
        operation.scatter_to.clear();
        end(operation);
        throw;
    }
    return conclude(operation, status);
}

void Endpoint::gather(Buffers buffers, std::vector<std::byte>& into) {
    into.resize(size_of(buffers));
    std::byte* next = into.data();
    for (const iovec& buffer : buffers) {
        check(ferry_copy(worker(), std::exchange(next, next + buffer.iov_len), buffer.iov_base, buffer.iov_len));
    }
}

// The memory that ferry may borrow in place of the buffers. With `on_host` it is never a device's.
std::span<std::byte> Endpoint::contiguous(Operation& operation, Buffers buffers, bool is_source, bool on_host) {
    if (buffers.size() == 1 && (!is_source || (operation.report.flags & FI_INJECT) == 0) &&
        !(on_host && expects_devices_)) {
        return {static_cast<std::byte*>(buffers[0].iov_base), buffers[0].iov_len};
    }
    if (operation.bounce.size() > inject_size) {
        operation.bounce = std::vector<std::byte>{};  // or a burst of large ones would leave its memory behind
    }
    if (is_source) {
        gather(buffers, operation.bounce);
    } else {
        operation.bounce.resize(size_of(buffers));
        operation.scatter_to.assign(buffers.begin(), buffers.end());
    }
    return operation.bounce;
}

ssize_t Endpoint::transfer(Buffers buffers, Target target, std::uint64_t data, Report report) {
    const bool writes = (report.flags & FI_WRITE) != 0;
    require(!writes || (report.flags & FI_INJECT) == 0 || size_of(buffers) <= inject_size, FI_EMSGSIZE,
            "the write is longer than inject_size");
    return access(target, report, [&](const ferry_key& key, Operation& operation) {
        const std::span<std::byte> local = contiguous(operation, buffers, writes);
        if ((report.flags & FI_REMOTE_CQ_DATA) != 0) {
            const WriteNotice contents{data, local.size()};
            const ferry_notice notice{write_notice, &contents, sizeof contents};
            return ferry_put_notify(worker(), &key, target.offset, local.data(), local.size(), &notice, &operation);
        }
        return writes ? ferry_put(worker(), &key, target.offset, local.data(), local.size(), FERRY_COMPLETE_REMOTE,
                                  &operation)
                      : ferry_get(worker(), &key, target.offset, local.data(), local.size(), 0, &operation);
    });
}

ssize_t Endpoint::accumulate(ferry_accumulate_args arguments, Buffers operands, Buffers compares, Buffers results,
                             Target target, Report report) {
    const auto on_host = [this](Buffers buffers, std::vector<std::byte>& room) -> const void* {
        if (buffers.size() == 1 && !expects_devices_) {
            return buffers[0].iov_base;
        }
        gather(buffers, room);
        return room.data();
    };
    return access(target, report, [&](const ferry_key& key, Operation& operation) {
        arguments.operands = on_host(operands, gathered_[0]);
        arguments.compares = on_host(compares, gathered_[1]);
        arguments.results = results.empty() ? nullptr : contiguous(operation, results, false, true).data();
        return ferry_accumulate(worker(), &key, target.offset, &arguments, &operation);
    });
}

void Endpoint::notified(void* self, const ferry_message* notice) noexcept {
    Endpoint& endpoint = *static_cast<Endpoint*>(self);
    if (WriteNotice contents{}; notice->size == sizeof contents && endpoint.receive_.queue) {
        std::memcpy(&contents, notice->data, sizeof contents);
        endpoint.receive_.queue->write(
            {{nullptr, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, contents.size, nullptr, contents.data, 0},
             endpoint.source_of(notice->source)});
    }
}

// ---- libfabric's forms of those ----

namespace {

constexpr std::uint64_t reads = FI_RMA | FI_READ;
constexpr std::uint64_t writes = FI_RMA | FI_WRITE;

template <std::uint64_t Kind>
ssize_t transfer_vector(Endpoint& endpoint, const iovec* buffers, void**, std::size_t count, fi_addr_t peer,
                        std::uint64_t offset, std::uint64_t key, void* context) {
    return endpoint.transfer(checked_list(buffers, count), {peer, offset, key}, 0,
                             {context, endpoint.usual_flags(Kind)});
}

template <std::uint64_t Kind>
ssize_t transfer(Endpoint& endpoint, const void* buffer, std::size_t size, void*, fi_addr_t peer, std::uint64_t offset,
                 std::uint64_t key, void* context) {
    const iovec whole{const_cast<void*>(buffer), size};
    return transfer_vector<Kind>(endpoint, &whole, nullptr, 1, peer, offset, key, context);
}

template <std::uint64_t Kind>
ssize_t transfer_message(Endpoint& endpoint, const fi_msg_rma* message, std::uint64_t flags) {
    allow_flags(flags, transmit_flags | FI_MORE | Kind | (Kind == writes ? FI_REMOTE_CQ_DATA : 0));
    const Buffers buffers = checked_list(message->msg_iov, message->iov_count);
    require(message->rma_iov_count == 1 && message->rma_iov != nullptr && message->rma_iov->len >= size_of(buffers),
            FI_EINVAL, "an access has one remote buffer, which is as long as the local ones");
    return endpoint.transfer(buffers, {message->addr, message->rma_iov->addr, message->rma_iov->key}, message->data,
                             {message->context, endpoint.given_flags(Kind, flags)});
}

ssize_t write_data(Endpoint& endpoint, const void* buffer, std::size_t size, void*, std::uint64_t data, fi_addr_t peer,
                   std::uint64_t offset, std::uint64_t key, void* context) {
    const iovec whole{const_cast<void*>(buffer), size};
    return endpoint.transfer({&whole, 1}, {peer, offset, key}, data,
                             {context, endpoint.usual_flags(writes) | FI_REMOTE_CQ_DATA});
}

ssize_t inject(Endpoint& endpoint, const void* buffer, std::size_t size, fi_addr_t peer, std::uint64_t offset,
               std::uint64_t key) {
    const iovec whole{const_cast<void*>(buffer), size};
    return endpoint.transfer({&whole, 1}, {peer, offset, key}, 0, {nullptr, writes | FI_INJECT});
}

ssize_t inject_data(Endpoint& endpoint, const void* buffer, std::size_t size, std::uint64_t data, fi_addr_t peer,
                    std::uint64_t offset, std::uint64_t key) {
    const iovec whole{const_cast<void*>(buffer), size};
    return endpoint.transfer({&whole, 1}, {peer, offset, key}, data, {nullptr, writes | FI_INJECT | FI_REMOTE_CQ_DATA});
}

}  // namespace

constinit fi_ops_rma rma_table{.size = sizeof(fi_ops_rma),
                               .read = entry<Endpoint, transfer<reads>>,
                               .readv = entry<Endpoint, transfer_vector<reads>>,
                               .readmsg = entry<Endpoint, transfer_message<reads>>,
                               .write = entry<Endpoint, transfer<writes>>,
                               .writev = entry<Endpoint, transfer_vector<writes>>,
                               .writemsg = entry<Endpoint, transfer_message<writes>>,
                               .inject = entry<Endpoint, inject>,
                               .writedata = entry<Endpoint, write_data>,
                               .injectdata = entry<Endpoint, inject_data>};

}  // namespace ferry::fi

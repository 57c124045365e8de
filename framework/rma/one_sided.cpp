#include "rma/one_sided.hpp"

#include <ferry/kit/memcheck.hpp>

#include "am/sender.hpp"

namespace ferry::base {
namespace {

using support::error;

constexpr std::array<std::uint32_t, 3> right_needed_by{FERRY_ACCESS_WRITE, FERRY_ACCESS_READ, FERRY_ACCESS_ATOMIC};

[[noreturn, gnu::cold]] void throw_bad_atomic(const ferry_btl_key& key, std::uint64_t offset,
                                              const ferry_atomic_args& atomic) {
    if (atomic.op >= FERRY_ATOMIC_OPS || atomic.type >= FERRY_ATOMIC_TYPES) {
        throw error(FERRY_ERR_ARGUMENT, "there is no atomic with op {} and type {}", atomic.op, atomic.type);
    }
    if (!has(valid_atomics, atomic)) {
        throw error(FERRY_ERR_ARGUMENT, "float and double take only the atomics add, min, max and swap");
    }
    if (const std::size_t width = kit::atomic_width(atomic.type); (key.address + offset) % width != 0) {
        throw error(FERRY_ERR_ARGUMENT, "the word at offset {} is not aligned to its {} bytes, as an atomic needs",
                    offset, width);
    }
    throw error(FERRY_ERR_ACCESS, "the region was not registered for atomics with op {} and type {}", atomic.op,
                atomic.type);
}

}  // namespace

[[gnu::always_inline]] inline Endpoint& OneSided::checked_endpoint(Kind kind, const ferry_btl_key& key,
                                                                   Transfer::Rest range, std::uint32_t flags) {
    if (flags > FERRY_COMPLETE_REMOTE) [[unlikely]] {
        throw error(FERRY_ERR_ARGUMENT, "the flags {:#x} are not a completion level", flags);
    }
    if (range.local == nullptr && range.size != 0) [[unlikely]] {
        throw error(FERRY_ERR_ARGUMENT, "the local buffer of {} bytes is NULL", range.size);
    }
    Endpoint& endpoint = endpoints_.get(key);
    const ferry_status status = endpoint.failure ? endpoint.refuse()
                                                 : kit::check_access(key.size, key.access, range.offset, range.size,
                                                                     right_needed_by[static_cast<std::size_t>(kind)]);
    if (status < 0) [[unlikely]] {
        support::check(explain(status, kind, endpoint, key, range.offset, range.size));
    }
    return endpoint;
}

[[gnu::always_inline]] inline Transfer& OneSided::create(Kind kind, Endpoint& endpoint, const ferry_btl_key& key,
                                                         Transfer::Rest range, std::uint32_t flags,
                                                         ferry_completion* completion) {
    Transfer& transfer = transfers_.create(kind, &endpoint, range);
    transfer.key = key;
    transfer.now.remote = flags == FERRY_COMPLETE_REMOTE;
    transfer.now.completion = completion;
    transfer.now.counters = endpoint.lane.counters;
    return transfer;
}

// A short emulated operation leaves first, and its record is filled in while it travels.
ferry_status OneSided::after_emulation(ferry_status status, Kind kind, Endpoint& endpoint,
                                       const ferry_btl_access& access, ferry_completion* completion) noexcept {
    if (status == FERRY_POSTED) [[likely]] {
        transfers_.adopt(kind, endpoint, access, completion, FERRY_PATH_EMULATED);
    }
    return status < 0 ? explain(status, kind, endpoint, *access.key, access.offset, access.size) : status;
}

ferry_status OneSided::move_slowly(Kind kind, const ferry_btl_key& key, Transfer::Rest range, std::uint32_t flags,
                                   ferry_completion* completion) noexcept {
    return support::guard([&] {
        Endpoint& endpoint = checked_endpoint(kind, key, range, flags);
        ferry_device* const device = finder_.device_of({range.local, range.size});
        Transfer& transfer = create(kind, endpoint, key, range, flags, completion);
        transfer.now.device = device;
        return transfers_.start(transfer);
    });
}

ferry_status OneSided::atomic_slowly(const ferry_btl_key& key, std::uint64_t offset, const ferry_atomic_args& atomic,
                                     std::uint32_t flags, ferry_completion* completion) noexcept {
    return support::guard([&] {
        static std::array<std::byte, 8> no_local_memory;
        const Transfer::Rest word{offset, no_local_memory.data(), kit::atomic_width(atomic.type)};
        if (!has(valid_atomics, atomic)) [[unlikely]] {
            throw_bad_atomic(key, offset, atomic);
        }
        Endpoint& endpoint = checked_endpoint(Kind::atomic, key, word, flags);
        if (!declares(key, atomic) || ((key.address + offset) & (word.size - 1)) != 0) [[unlikely]] {
            throw_bad_atomic(key, offset, atomic);
        }
        if (fetches_to_device(atomic)) {
            throw error(FERRY_ERR_UNSUPPORTED, "the result of an atomic lies on a device; fetch it into host memory");
        }
        Transfer& transfer = create(Kind::atomic, endpoint, key, word, flags, completion);
        transfer.atomic = atomic;
        return transfers_.start(transfer);
    });
}

ferry_status OneSided::after_native(ferry_status status, Kind kind, Endpoint& endpoint, const ferry_btl_access& access,
                                    const ferry_atomic_args* atomic, ferry_completion* completion) noexcept {
    if (status == FERRY_ERR_UNSUPPORTED) {
        return atomic != nullptr
                   ? atomic_slowly(*access.key, access.offset, *atomic, access.flags, completion)
                   : move_slowly(kind, *access.key, {access.offset, static_cast<std::byte*>(access.local), access.size},
                                 access.flags, completion);
    }
    if (status == FERRY_POSTED) {
        kit::mark_defined(access.local, kind == Kind::get ? access.size : 0);
        transfers_.adopt(kind, endpoint, access, completion, FERRY_PATH_NATIVE);
    }
    return status < 0 ? explain(status, kind, endpoint, *access.key, access.offset, access.size) : status;
}

ferry_status OneSided::move_strided(Kind kind, const ferry_btl_key& key, std::uint64_t offset, void* local,
                                    const ferry_shape& shape, std::uint32_t flags, ferry_completion* completion) {
    if (shape.dimensions > FERRY_MAX_DIMENSIONS || (shape.strides == nullptr && shape.dimensions != 0)) {
        throw error(FERRY_ERR_ARGUMENT, "a shape has 0 to {} strides, which must not be NULL; this one has {}",
                    int{FERRY_MAX_DIMENSIONS}, shape.dimensions);
    }
    const bool empty = shape.block_size == 0 ||
                       std::ranges::count(std::span{shape.strides, shape.dimensions}, 0U, &ferry_stride::count) != 0;
    const Transfer::Rest first{offset, static_cast<std::byte*>(local), empty ? 0 : shape.block_size};
    Endpoint& endpoint = checked_endpoint(kind, key, first, flags);
    if (empty) {
        return FERRY_DONE;
    }

    Transfer& transfer = create(kind, endpoint, key, first, flags, completion);
    try {
        transfer.blocks.set(shape);
        if (const auto [before, after] = transfer.blocks.remote_extent();
            before > offset || after > key.size - offset) {
            throw error(
                FERRY_ERR_OUT_OF_BOUNDS,
                "the blocks reach from {} bytes before offset {} to {} after it, outside rank {}'s region of {} bytes",
                before, offset, after, endpoint.peer.rank, key.size);
        }
        transfer.now.first.size = transfer.now.rest.size = transfer.blocks.block_size();
        transfer.now.device = finder_.device_of(transfer.local_memory());
        if (transfer.now.device != finder_.device_of({first.local, 1})) {
            throw error(FERRY_ERR_ARGUMENT, "the local blocks reach beyond their device allocation");
        }
    } catch (const std::exception&) {
        transfers_.discard(transfer);
        throw;
    }
    return transfers_.start(transfer);
}

ferry_status OneSided::put_notify(const ferry_btl_key& key, std::uint64_t offset, const void* source, std::size_t size,
                                  const ferry_notice& notice, ferry_completion* completion) {
    Messenger::check_message(notice.handler, notice.data, notice.size);
    if (finder_.finds(notice.data, notice.size)) {
        return refuse_device_memory();
    }
    const Transfer::Rest range{offset, static_cast<std::byte*>(const_cast<void*>(source)), size};
    Endpoint& endpoint = checked_endpoint(Kind::put, key, range, 0);
    if (!endpoint.backlog.empty()) {
        return FERRY_RETRY;
    }
    Transfer& transfer = create(
        Kind::put, endpoint, key, range,
        endpoint.lane.config().messages_follow_puts() ? FERRY_COMPLETE_LOCAL : FERRY_COMPLETE_REMOTE, completion);
    try {
        const auto* data = static_cast<const std::byte*>(notice.data);
        transfer.notice.assign(data, data + notice.size);
        transfer.now.device = finder_.device_of(transfer.local_memory());
    } catch (const std::exception&) {
        transfers_.discard(transfer);
        throw;
    }
    transfer.notice_handler = notice.handler;
    transfer.now.has_notice = true;
    return transfers_.start(transfer);
}

ferry_status OneSided::flush(std::optional<std::uint32_t> rank, ferry_completion* completion) {
    endpoints_.check_open();
    to_flush_.clear();
    const auto consider = [&](Endpoint& endpoint) {
        if (Transfers::needs_flush(endpoint)) {
            to_flush_.push_back(&endpoint);
        }
    };
    if (!rank) {
        std::ranges::for_each(endpoints_.all(), consider);
    } else if (Endpoint* endpoint = endpoints_.first_to(*rank)) {
        for (; endpoint != nullptr; endpoint = endpoint->sibling) {
            consider(*endpoint);
        }
    } else {
        static_cast<void>(endpoints_.directory().address_of(*rank));
    }
    return to_flush_.empty() ? FERRY_DONE : transfers_.flush(to_flush_, completion);
}

void* OneSided::direct_pointer(const ferry_btl_key& key) {
    const Endpoint& endpoint = endpoints_.get(key);
    support::check(endpoint.refuse());
    void* pointer = nullptr;
    const ferry_status status = endpoint.lane.operations->map != nullptr && key.memory_kind != FERRY_MEMORY_DEVICE
                                    ? endpoint.lane.operations->map(endpoint.lane.btl_endpoint, &key, &pointer)
                                    : FERRY_DONE;
    if (status == FERRY_ERR_BAD_KEY || status == FERRY_ERR_OUT_OF_BOUNDS) {
        throw error(status,
                    "the key names no live region of rank {}; the region was deregistered, or the key is damaged",
                    endpoint.peer.rank);
    }
    support::check(status);
    return pointer;
}

}  // namespace ferry::base

#include "rma/one_sided.hpp"

#include <ferry/kit/memcheck.hpp>

#include "rma/accumulate.hpp"

namespace ferry::rma {
namespace {

using support::error;
using wireup::has;
using wireup::valid_atomics;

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

[[gnu::always_inline]] inline Endpoint& OneSided::checked_endpoint(Kind kind, const ferry_btl_key& key, Range range,
                                                                   std::uint32_t flags) {
    if (flags > FERRY_COMPLETE_REMOTE) [[unlikely]] {
        throw error(FERRY_ERR_ARGUMENT, "the flags {:#x} are not a completion level", flags);
    }
    if (range.local == nullptr && range.size != 0) [[unlikely]] {
        throw error(FERRY_ERR_ARGUMENT, "the local buffer of {} bytes is NULL", range.size);
    }
    Endpoint& endpoint = worker_.endpoint(key);
    const ferry_status status = endpoint.has_failed()
                                    ? endpoint.status()
                                    : kit::check_access(key.size, key.access, range.offset, range.size,
                                                        right_needed_by[static_cast<std::size_t>(kind)]);
    if (status < 0) [[unlikely]] {
        support::check(explain(status, kind, endpoint, key, range.offset, range.size));
    }
    return endpoint;
}

[[gnu::always_inline]] inline Transfer& OneSided::create(Kind kind, Endpoint& endpoint, const ferry_btl_key& key,
                                                         Range range, ferry_device* device, std::uint32_t flags,
                                                         ferry_completion* completion) {
    Transfer& transfer = transfers_.create(kind, endpoint, key, range, device);
    transfer.state.wants_remote = flags == FERRY_COMPLETE_REMOTE;
    transfer.state.completion = completion;
    transfer.state.counters = endpoint.lane.counters;
    return transfer;
}

// The request has left already; its record is filled in while it travels.
ferry_status OneSided::after_emulation(ferry_status status, Kind kind, Endpoint& endpoint,
                                       const ferry_btl_access& access, ferry_completion* completion) noexcept {
    if (status == FERRY_POSTED) [[likely]] {
        transfers_.adopt(kind, endpoint, access, completion, FERRY_PATH_EMULATED);
    }
    return status < 0 ? explain(status, kind, endpoint, *access.key, access.offset, access.size) : status;
}

ferry_status OneSided::move_slowly(Kind kind, const ferry_btl_key& key, Range range, std::uint32_t flags,
                                   ferry_completion* completion) noexcept {
    return support::guard([&] {
        Endpoint& endpoint = checked_endpoint(kind, key, range, flags);
        ferry_device* const device = finder_.device_of({range.local, range.size});
        return transfers_.start(create(kind, endpoint, key, range, device, flags, completion));
    });
}

ferry_status OneSided::atomic_slowly(const ferry_btl_key& key, std::uint64_t offset, const ferry_atomic_args& atomic,
                                     std::uint32_t flags, ferry_completion* completion) noexcept {
    return support::guard([&] {
        static std::array<std::byte, 8> no_local_memory;
        const Range word{offset, no_local_memory.data(), kit::atomic_width(atomic.type)};
        if (!has(valid_atomics, atomic)) [[unlikely]] {
            throw_bad_atomic(key, offset, atomic);
        }
        Endpoint& endpoint = checked_endpoint(Kind::atomic, key, word, flags);
        if (!declares(key, atomic) || ((key.address + offset) & (word.size - 1)) != 0) [[unlikely]] {
            throw_bad_atomic(key, offset, atomic);
        }
        if (fetches_to_device(atomic)) {
            throw error(FERRY_ERR_UNSUPPORTED,
                        "the result buffer of an atomic is device memory; fetch it into host memory");
        }
        Transfer& transfer = create(Kind::atomic, endpoint, key, word, nullptr, flags, completion);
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

ferry_status OneSided::accumulate(const ferry_btl_key& key, std::uint64_t offset,
                                  const ferry_accumulate_args& accumulate, ferry_completion* completion) {
    const std::size_t width = element_size(accumulate.op, accumulate.type);
    if (width == 0) {
        throw error(FERRY_ERR_ARGUMENT, "there is no accumulate with op {} and type {}", accumulate.op,
                    accumulate.type);
    }
    if (accumulate.count > FERRY_MAX_ACCUMULATE || accumulate.count * width > FERRY_MAX_ACCUMULATE) {
        throw error(FERRY_ERR_ARGUMENT, "an accumulate takes at most {} of these elements, not {}",
                    FERRY_MAX_ACCUMULATE / width, accumulate.count);
    }
    const std::size_t size = accumulate.count * width;
    if (size != 0 && ((has_operands(accumulate.op) && accumulate.operands == nullptr) ||
                      (has_compares(accumulate.op) && accumulate.compares == nullptr))) {
        throw error(FERRY_ERR_ARGUMENT, "the operands or the compare values of an accumulate with op {} are NULL",
                    accumulate.op);
    }
    for (const void* array : {accumulate.operands, accumulate.compares, static_cast<const void*>(accumulate.results)}) {
        if (finder_.may_find() && array != nullptr && finder_.finds(array, 1)) {
            throw Error{FERRY_ERR_UNSUPPORTED,
                        "an array of an accumulate is device memory; an accumulate needs host memory"};
        }
    }
    if (key.atomic_domain != 0) {
        throw Error{FERRY_ERR_UNSUPPORTED, "a NIC performs the atomics of this region, and has no accumulate"};
    }
    Endpoint& endpoint = worker_.endpoint(key).usable();
    transfers_.make_spare();
    const ferry_btl_access access{&key, nullptr, offset, nullptr, size, 0, transfers_.spare_token(), nullptr, nullptr};
    return after_emulation(request_accumulate(endpoint, access, accumulate, accumulate_request_), Kind::atomic,
                           endpoint, access, completion);
}

ferry_status OneSided::move_strided(Kind kind, const ferry_btl_key& key, std::uint64_t offset, void* local,
                                    const ferry_shape& shape, std::uint32_t flags, ferry_completion* completion) {
    if (shape.dimensions > FERRY_MAX_DIMENSIONS || (shape.strides == nullptr && shape.dimensions != 0)) {
        throw error(FERRY_ERR_ARGUMENT, "a shape has 0 to {} strides, which must not be NULL; this one has {}",
                    int{FERRY_MAX_DIMENSIONS}, shape.dimensions);
    }
    const bool empty = shape.block_size == 0 ||
                       std::ranges::count(std::span{shape.strides, shape.dimensions}, 0U, &ferry_stride::count) != 0;
    const Range first{offset, static_cast<std::byte*>(local), empty ? 0 : shape.block_size};
    Endpoint& endpoint = checked_endpoint(kind, key, first, flags);
    if (empty) {
        return FERRY_DONE;
    }

    Transfer& transfer = create(kind, endpoint, key, first, nullptr, flags, completion);
    try {
        transfer.blocks.set(shape);
        if (const auto [before, after] = transfer.blocks.remote_extent();
            before > offset || after > key.size - offset) {
            throw error(
                FERRY_ERR_OUT_OF_BOUNDS,
                "the blocks reach from {} bytes before offset {} to {} after it, outside rank {}'s region of {} bytes",
                before, offset, after, endpoint.peer.rank, key.size);
        }
        transfer.state.first.size = transfer.state.rest.size = transfer.blocks.block_size();
        if (finder_.may_find()) {
            const ferry_device_allocation allocation = finder_.allocation_of({first.local, 1});
            transfer.state.device = allocation.device;
            if (const std::span all = transfer.local_memory();
                allocation.device != nullptr && !kit::covers(allocation, all.data(), all.size()) &&
                (allocation.range_size == 0 || finder_.device_of(all) == nullptr)) {
                throw error(FERRY_ERR_ARGUMENT, "the local blocks reach beyond their device allocation");
            }
        }
    } catch (const std::exception&) {
        transfers_.give_back(transfer);
        throw;
    }
    return transfers_.start(transfer);
}

ferry_status OneSided::put_notify(const ferry_btl_key& key, std::uint64_t offset, const void* source, std::size_t size,
                                  const Notice& notice, ferry_completion* completion) {
    const Range range{offset, static_cast<std::byte*>(const_cast<void*>(source)), size};
    Endpoint& endpoint = checked_endpoint(Kind::put, key, range, 0);
    // The notice cannot be refused later, so this is where it meets back-pressure.
    if (endpoint.queued_messages() != 0) {
        return FERRY_RETRY;
    }
    ferry_device* const device = finder_.device_of({range.local, size});
    return transfers_.put_notify(create(Kind::put, endpoint, key, range, device, 0, completion), notice);
}

void* OneSided::direct_pointer(const ferry_btl_key& key) {
    const Endpoint& endpoint = worker_.endpoint(key);
    support::check(endpoint.status());
    void* pointer = nullptr;
    const ferry_status status = endpoint.lane.operations->map != nullptr && key.memory_kind < FERRY_MEMORY_DEVICE
                                    ? endpoint.lane.operations->map(endpoint.lane.btl_endpoint, &key, &pointer)
                                    : FERRY_DONE;
    if (status == FERRY_ERR_BAD_KEY || status == FERRY_ERR_OUT_OF_BOUNDS) {
        throw error(status,
                    "the key names no live region of rank {}; the region was deregistered, or the key is damaged",
                    endpoint.peer.rank);
    }
    support::check(status);
    if (pointer != nullptr) {
        worker_.resources.directory.keep(endpoint.process);  // the mapping ends with it
    }
    return pointer;
}

}  // namespace ferry::rma

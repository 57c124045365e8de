#pragma once

#include "rma/emulation_initiator.hpp"
#include "rma/transfers.hpp"

namespace ferry::rma {

/// The user's one-sided operations: their checks, and the fast paths. All else becomes a Transfer.
class OneSided {
public:
    using Kind = Transfer::Kind;

    OneSided(core::Worker& worker, Transfers& transfers, memory::DeviceFinder& finder)
        : worker_{worker}, transfers_{transfers}, finder_{finder} {}

    /// A put or a get.
    template <Kind kind>
    [[gnu::always_inline]] ferry_status move(const ferry_btl_key& key, std::uint64_t offset, void* local,
                                             std::size_t size, std::uint32_t flags,
                                             ferry_completion* completion) noexcept {
        constexpr bool is_put = kind == Kind::put;
        Endpoint* const endpoint = worker_.find_endpoint(key);
        if (endpoint != nullptr && local != nullptr &&
            may_take_fast_path(*endpoint, key, offset, size, is_put ? FERRY_ACCESS_WRITE : FERRY_ACCESS_READ, flags) &&
            !finder_.finds(local, size)) [[likely]] {
            const core::Lane& lane = endpoint->lane;
            const wireup::FastPaths::Sizes& sizes =
                is_put ? endpoint->fast_paths->of(key).put : endpoint->fast_paths->of(key).get;
            const ferry_btl_access access{&key,  key.module_data + lane.key_offset, offset,  local,  size,
                                          flags, transfers_.spare_token(),          nullptr, nullptr};
            if (size - 1 < sizes.native_up_to) [[likely]] {
                const ferry_status status =
                    (is_put ? lane.operations->put : lane.operations->get)(lane.btl_endpoint, &access);
                if (status != FERRY_DONE) [[unlikely]] {
                    return after_native(status, kind, *endpoint, access, nullptr, completion);
                }
                (is_put ? lane.counters->puts : lane.counters->gets).native.add(size);
                if constexpr (is_put) {
                    endpoint->needs_flush = true;
                }
                return FERRY_DONE;
            }
            if (size - 1 < sizes.emulated_up_to) {
                return after_emulation((is_put ? emulate_put : emulate_get)(*endpoint, access), kind, *endpoint, access,
                                       completion);
            }
        }
        return move_slowly(kind, key, {offset, static_cast<std::byte*>(local), size}, flags, completion);
    }

    [[gnu::always_inline]] ferry_status atomic(const ferry_btl_key& key, std::uint64_t offset,
                                               const ferry_atomic_args& atomic, std::uint32_t flags,
                                               ferry_completion* completion) noexcept {
        Endpoint* const endpoint = worker_.find_endpoint(key);
        const std::size_t width = kit::atomic_width(atomic.type);
        if (endpoint != nullptr && atomic.op < FERRY_ATOMIC_OPS && atomic.type < FERRY_ATOMIC_TYPES &&
            key.atomic_domain == 0 && declares(key, atomic) && ((key.address + offset) & (width - 1)) == 0 &&
            may_take_fast_path(*endpoint, key, offset, width, FERRY_ACCESS_ATOMIC, flags) && !fetches_to_device(atomic))
            [[likely]] {
            const core::Lane& lane = endpoint->lane;
            const ferry_btl_access access{&key,  key.module_data + lane.key_offset, offset,  nullptr, width,
                                          flags, transfers_.spare_token(),          nullptr, nullptr};
            if (wireup::has(endpoint->fast_paths->of(key).native_atomics, atomic)) [[likely]] {
                const ferry_status status = lane.operations->atomic(lane.btl_endpoint, &access, &atomic);
                if (status != FERRY_DONE) [[unlikely]] {
                    return after_native(status, Kind::atomic, *endpoint, access, &atomic, completion);
                }
                lane.counters->atomics.native.add(width);
                endpoint->needs_flush = true;
                return FERRY_DONE;
            }
            if (endpoint->fast_paths->of(key).emulates_all_atomics && wireup::has(wireup::valid_atomics, atomic)) {
                return after_emulation(emulate_atomic(*endpoint, access, atomic), Kind::atomic, *endpoint, access,
                                       completion);
            }
        }
        return atomic_slowly(key, offset, atomic, flags, completion);
    }

    /// move() without its fast paths.
    ferry_status move_slowly(Kind kind, const ferry_btl_key& key, Range range, std::uint32_t flags,
                             ferry_completion* completion) noexcept;
    ferry_status accumulate(const ferry_btl_key& key, std::uint64_t offset, const ferry_accumulate_args& accumulate,
                            ferry_completion* completion);
    ferry_status move_strided(Kind kind, const ferry_btl_key& key, std::uint64_t offset, void* local,
                              const ferry_shape& shape, std::uint32_t flags, ferry_completion* completion);
    ferry_status put_notify(const ferry_btl_key& key, std::uint64_t offset, const void* source, std::size_t size,
                            const Notice& notice, ferry_completion* completion);
    void* direct_pointer(const ferry_btl_key& key);

private:
    static bool declares(const ferry_btl_key& key, const ferry_atomic_args& atomic) {
        return (key.atomic_ops >> atomic.op & key.atomic_types >> atomic.type & 1U) != 0;
    }

    [[nodiscard, gnu::always_inline]] bool fetches_to_device(const ferry_atomic_args& atomic) const {
        return finder_.may_find() && atomic.result != nullptr && finder_.finds(atomic.result, 1);
    }

    [[nodiscard, gnu::always_inline]] bool may_take_fast_path(const Endpoint& endpoint, const ferry_btl_key& key,
                                                              std::uint64_t offset, std::uint64_t size,
                                                              std::uint32_t right, std::uint32_t flags) const {
        return flags <= FERRY_COMPLETE_REMOTE && (key.access & endpoint.fast_paths->slow_keys) == 0 &&
               kit::check_access(key.size, key.access, offset, size, right) == FERRY_DONE && transfers_.has_spare();
    }

    ferry_status atomic_slowly(const ferry_btl_key& key, std::uint64_t offset, const ferry_atomic_args& atomic,
                               std::uint32_t flags, ferry_completion* completion) noexcept;
    ferry_status after_native(ferry_status status, Kind kind, Endpoint& endpoint, const ferry_btl_access& access,
                              const ferry_atomic_args* atomic, ferry_completion* completion) noexcept;
    ferry_status after_emulation(ferry_status status, Kind kind, Endpoint& endpoint, const ferry_btl_access& access,
                                 ferry_completion* completion) noexcept;
    Endpoint& checked_endpoint(Kind kind, const ferry_btl_key& key, Range range, std::uint32_t flags);
    Transfer& create(Kind kind, Endpoint& endpoint, const ferry_btl_key& key, Range range, ferry_device* device,
                     std::uint32_t flags, ferry_completion* completion);

    core::Worker& worker_;
    Transfers& transfers_;
    memory::DeviceFinder& finder_;
    std::vector<std::byte> accumulate_request_;
};

}  // namespace ferry::rma

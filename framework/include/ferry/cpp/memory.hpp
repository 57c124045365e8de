#pragma once

#include <ranges>
#include <utility>

#include <ferry/cpp/context.hpp>
#include <ferry/flags.hpp>

namespace ferry {

/// The address of a T in some rank's region: a key and an offset. A plain value: copy it, and send it as bytes.
template <Plain T = std::byte>
struct Remote {
    ferry_key key{};
    std::uint64_t offset = 0;  // in bytes

    /// The number of elements from here to the end of the region.
    [[nodiscard]] std::uint64_t size() const {
        const std::uint64_t length = ferry_key_length(&key);
        return offset < length ? (length - offset) / sizeof(T) : 0;
    }

    /// The same address, as that of a U.
    template <Plain U>
    [[nodiscard]] Remote<U> as() const {
        return {key, offset};
    }

    /// The address of a member of the T, as in `remote.member(&Node::count)`.
    template <Plain Member, class Class>
        requires std::derived_from<T, Class>
    [[nodiscard]] Remote<Member> member(Member Class::* which) const {
        alignas(T) static std::byte model[sizeof(T)];  // NOLINT(modernize-avoid-c-arrays)
        const void* const place = std::addressof(reinterpret_cast<const T*>(model)->*which);
        const std::uint64_t distance =
            reinterpret_cast<std::uintptr_t>(place) - reinterpret_cast<std::uintptr_t>(model);
        return (as<std::byte>() + distance).template as<Member>();
    }

    /// The address that many elements further on. Bounds are checked only when an operation uses it.
    friend Remote operator+(Remote remote, std::uint64_t elements) {
        // Saturates, so that a huge index is out of bounds rather than wrapping around.
        std::uint64_t bytes = 0;
        if (__builtin_mul_overflow(elements, sizeof(T), &bytes) ||
            __builtin_add_overflow(remote.offset, bytes, &remote.offset)) {
            remote.offset = UINT64_MAX;
        }
        return remote;
    }
};

/// Owns an array on the registered heap, which processes on the same node reach with plain loads and stores. Peers can
/// access it only through a Region or a Lease, which must be destroyed first. A Buffer can be moved, but not copied. It
/// keeps its context alive.
template <Plain T = std::byte>
class Buffer {
public:
    /// Allocates `count` elements, and value-initialises them. `alignment` is a power of two.
    Buffer(const Context& context, std::size_t count, std::size_t alignment = alignof(T))
        : data_{nullptr, Free{context}}, count_{count} {
        if (count > SIZE_MAX / sizeof(T)) {
            throw Error{FERRY_ERR_ARGUMENT, "a buffer of " + std::to_string(count) + " elements is too large"};
        }
        void* memory = nullptr;
        detail::check(ferry_allocate(context.native(), count * sizeof(T), alignment, &memory));
        data_.reset(static_cast<T*>(memory));
        std::uninitialized_value_construct_n(data(), count);
    }

    [[nodiscard]] T* data() const { return data_.get(); }
    [[nodiscard]] std::size_t size() const { return data_ ? count_ : 0; }
    [[nodiscard]] T* begin() const { return data(); }
    [[nodiscard]] T* end() const { return data() + size(); }
    T& operator[](std::size_t index) const { return data()[index]; }

private:
    struct Free {
        Context context;
        void operator()(T* memory) const {
            if (ferry_free(context.native(), memory) < 0) {
                detail::warn(context, {"a Buffer is being destroyed before a Region or Lease in it, so its memory "
                                       "stays allocated until the context ends. Destroy those first"});
            }
        }
    };

    std::unique_ptr<T, Free> data_;
    std::size_t count_;
};

/// What a Region allows, and which worker serves it.
struct RegionOptions {
    /// The rights of peers. It must not be empty.
    Flags<Access> access{Access::read, Access::write, Access::atomic};
    std::uint32_t worker = 0;                       ///< receives the region's notices and Longs
    std::vector<AtomicOp> atomic_ops{};             ///< the operations that will be used; empty means all
    std::vector<ferry_atomic_type> atomic_types{};  ///< the types that will be used; empty means all
};

/// Registers memory for access by peers, for the lifetime of this object. The memory must outlive it. The destructor
/// returns when no access touches the memory any more. A Region can be moved, but not copied. It keeps its context
/// alive.
template <Plain T = std::byte>
class Region {
public:
    /// Registers host or device memory. T is deduced from any contiguous range, as in `Region{context, vector}`.
    Region(const Context& context, std::span<T> memory, const RegionOptions& options = {})
        : handle_{nullptr, Deregister{context}} {
        if (options.access.empty()) {
            throw Error{FERRY_ERR_ARGUMENT, "a region must grant at least one kind of access"};
        }
        const ferry_region_options native{sizeof native, options.access.bits(), options.worker,
                                          mask(options.atomic_ops), mask(options.atomic_types)};
        ferry_region* region = nullptr;
        detail::check(ferry_register(context.native(), memory.data(), memory.size_bytes(), &native, &region));
        handle_.reset(region);
    }

    /// The address of the first element, to send to peers. Operations on it fail once the Region is destroyed.
    [[nodiscard]] Remote<T> remote() const {
        return handle_ ? Remote<T>{*ferry_region_key(handle_.get()), 0} : Remote<T>{};
    }

private:
    struct Deregister {
        Context context;
        void operator()(ferry_region* region) const { ferry_deregister(region); }
    };

    static std::uint32_t mask(const auto& members) {
        std::uint32_t bits = 0;
        for (const auto member : members) {
            bits |= 1U << static_cast<std::uint32_t>(member);
        }
        return bits;
    }

    std::unique_ptr<ferry_region, Deregister> handle_;
};

template <std::ranges::contiguous_range Range>
Region(const Context&, Range&&, const RegionOptions& = {}) -> Region<std::ranges::range_value_t<Range>>;

/// Registers a buffer for one transfer, more cheaply than a Region. The memory must outlive it. A Lease can be moved,
/// but not copied. It keeps its context alive.
template <Plain T = std::byte>
class Lease {
public:
    /// `rank` is the peer that will use the lease. `access` is Access::read or Access::write. `worker` serves the
    /// accesses that are emulated. T is deduced from any contiguous range.
    Lease(const Context& context, Rank rank, std::span<T> memory, Access access, std::uint32_t worker = 0)
        : context_{context} {
        const ferry_region_options native{sizeof native, static_cast<std::uint32_t>(access), worker, 0, 0};
        detail::check(ferry_lease_begin(context.native(), rank, memory.data(), memory.size_bytes(), &native, &lease_));
    }
    Lease(Lease&& other) noexcept : context_{other.context_}, lease_{std::exchange(other.lease_, {})} {}
    Lease& operator=(Lease&& other) noexcept {
        std::swap(context_, other.context_);
        std::swap(lease_, other.lease_);
        return *this;
    }
    /// Ends the lease, and returns when no access touches the memory through it any more.
    ~Lease() {
        if (lease_.id != 0) {
            ferry_lease_end(context_.native(), &lease_);
        }
    }

    /// The address of the first element, to send to the peer. Its offset need not be 0.
    [[nodiscard]] Remote<T> remote() const { return {lease_.key, lease_.offset}; }

private:
    Context context_;
    ferry_lease lease_{};
};

template <std::ranges::contiguous_range Range>
Lease(const Context&, Rank, Range&&, Access, std::uint32_t = 0) -> Lease<std::ranges::range_value_t<Range>>;

}  // namespace ferry

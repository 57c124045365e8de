// The RMA pool, for standard containers.
#pragma once

#include <memory_resource>

#include <ferry/rma/eligible.hpp>
#include <ferry/rma/pool.hpp>

namespace ferry {
namespace detail {

/// Set while this thread loads an archive, so that default-constructed containers get its pool.
[[gnu::visibility("default")]] inline thread_local const std::shared_ptr<rma::Pool>* pool_of_archive = nullptr;

/// A tag that constructs an element without touching the bytes already there.
struct InPlace {};

template <class T>
std::vector<T, rma::allocator<T>> adopt_vector(Block block, std::size_t count);

inline std::size_t bytes_for(std::size_t count, std::size_t element) {
    if (count > SIZE_MAX / element) {
        throw std::bad_array_new_length{};
    }
    return count * element;
}

}  // namespace detail

namespace rma {

/// A standard allocator on a context's Pool. It keeps the context alive. It propagates when containers are assigned or
/// swapped.
template <class T>
class allocator {
public:
    // Internal: the traits of a standard allocator.
    using value_type = T;
    using propagate_on_container_copy_assignment = std::true_type;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    /// Has no context and cannot allocate, unless it is constructed while an archive is being loaded.
    allocator() noexcept : pool_{detail::pool_of_archive != nullptr ? *detail::pool_of_archive : nullptr} {}

    /// Allocates from the context's pool, from the given pool, or from that of `other`. A Context converts to an
    /// allocator, so a container can be constructed from one.
    allocator(const Context& context) : pool_{Pool::of(context)} {}
    explicit allocator(std::shared_ptr<Pool> pool) noexcept : pool_{std::move(pool)} {}
    template <class U>
    allocator(const allocator<U>& other) noexcept : pool_{other.pool()} {}
    // Internal: no moves, so that a container that was moved from can be filled again.
    allocator(const allocator&) noexcept = default;
    allocator& operator=(const allocator&) noexcept = default;
    ~allocator() = default;

    /// Returns room for `count` elements. Throws FERRY_ERR_MISUSE if the allocator has no context.
    [[nodiscard]] T* allocate(std::size_t count) {
        if (preallocated_ != nullptr) {
            return static_cast<T*>(std::exchange(preallocated_, nullptr));
        }
        if (!pool_) {
            throw Error{FERRY_ERR_MISUSE,
                        "this container was made without a context, so it has no registered memory to grow in; "
                        "construct it from a ferry::Context, or assign it one that was"};
        }
        return static_cast<T*>(pool_->allocate(detail::bytes_for(count, sizeof(T)), alignof(T)));
    }

    /// Frees the room. If an archive has lent it to a peer, it is freed only once the archive has released it.
    void deallocate(T* memory, std::size_t) noexcept { pool_->release(memory); }

    // Internal: lets a vector adopt bytes that are in place.
    void construct(T*, detail::InPlace) noexcept {}

    /// Null if it has no context.
    [[nodiscard]] const std::shared_ptr<Pool>& pool() const noexcept { return pool_; }

    /// Allocators are equal if they use the same pool.
    template <class U>
    friend bool operator==(const allocator& a, const allocator<U>& b) noexcept {
        return a.pool() == b.pool();
    }

private:
    friend std::vector<T, allocator> detail::adopt_vector<T>(detail::Block, std::size_t);

    std::shared_ptr<Pool> pool_;
    void* preallocated_ = nullptr;  // what the next allocation gets
};

/// A context's Pool as a std::pmr resource. It keeps the context alive, and must outlive its containers.
class resource final : public std::pmr::memory_resource {
public:
    explicit resource(const Context& context) : pool_{Pool::of(context)} {}

private:
    void* do_allocate(std::size_t size, std::size_t alignment) override { return pool_->allocate(size, alignment); }
    void do_deallocate(void* memory, std::size_t, std::size_t) override { pool_->release(memory); }
    [[nodiscard]] bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
        const auto* const same_kind = dynamic_cast<const resource*>(&other);
        return same_kind != nullptr && same_kind->pool_ == pool_;
    }

    std::shared_ptr<Pool> pool_;
};

}  // namespace rma

namespace detail {

/// The part of a random-access iterator that a vector's range constructor uses.
struct InPlaceIterator {
    using iterator_category = std::random_access_iterator_tag;
    using value_type = InPlace;
    using difference_type = std::ptrdiff_t;
    using pointer = void;
    using reference = InPlace;

    InPlace operator*() const { return {}; }
    InPlaceIterator& operator++() { return ++index, *this; }
    difference_type operator-(InPlaceIterator other) const { return index - other.index; }
    auto operator<=>(const InPlaceIterator&) const = default;

    difference_type index;
};

/// A vector whose elements are the bytes of the block, untouched. `count` is not 0.
template <class T>
std::vector<T, rma::allocator<T>> adopt_vector(Block block, std::size_t count) {
    rma::allocator<T> adopting{block.get_deleter().pool};
    adopting.preallocated_ = block.release();
    return {InPlaceIterator{0}, InPlaceIterator{static_cast<std::ptrdiff_t>(count)}, adopting};
}

/// A type that opted in through is_rma_eligible is exposed to peers as bytes.
template <class T>
using RemoteOf = Remote<std::conditional_t<Plain<T>, std::remove_cv_t<T>, std::byte>>;

/// Registers the elements. If there are none, returns a handle that every operation refuses.
template <Bitwise T>
RemoteOf<T> expose(const std::shared_ptr<rma::Pool>& pool, const T* elements, std::size_t count, std::uint32_t worker) {
    return count != 0 ? RemoteOf<T>{pool->expose(std::as_bytes(std::span{elements, count}), worker).key, 0}
                      : RemoteOf<T>{};
}

}  // namespace detail
}  // namespace ferry

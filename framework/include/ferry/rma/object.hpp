#pragma once

#include <ferry/rma/allocator.hpp>

namespace ferry {
namespace detail {

/// What the handles of one rma_object share.
template <class Element>
struct RmaState {
    explicit RmaState(Block its_block, std::size_t constructed = 0) : block{std::move(its_block)}, count{constructed} {}
    RmaState(const RmaState&) = delete;
    RmaState& operator=(const RmaState&) = delete;
    ~RmaState() { std::destroy_n(data(), count); }

    [[nodiscard]] Element* data() const { return reinterpret_cast<Element*>(block.get()); }
    [[nodiscard]] const std::shared_ptr<rma::Pool>& pool() const { return block.get_deleter().pool; }

    Block block;
    std::size_t count;
};

template <class Element>
std::shared_ptr<RmaState<Element>> make_rma_state(const std::shared_ptr<rma::Pool>& pool, std::size_t count) {
    return std::make_shared<RmaState<Element>>(
        allocate_block(pool, bytes_for(count, sizeof(Element)), alignof(Element)));
}

struct RmaAccess {
    static auto& state_of(auto& object) { return object.state_; }
};

}  // namespace detail

/// Shared ownership of a T in registered memory, like a std::shared_ptr. make_rma_object() creates one, and a
/// default-constructed one is empty. T may be an array, with or without a bound. The last handle runs the destructor,
/// and until then the context stays alive.
template <class T>
class rma_object {
    static_assert(detail::require_eligible<T>());

public:
    using element_type = std::remove_extent_t<T>;

    rma_object() = default;

    explicit operator bool() const noexcept { return state_ != nullptr; }
    [[nodiscard]] element_type* get() const noexcept { return state_ ? state_->data() : nullptr; }
    [[nodiscard]] long use_count() const noexcept { return state_.use_count(); }
    void reset() noexcept { state_.reset(); }
    friend bool operator==(const rma_object&, const rma_object&) = default;

    element_type& operator*() const
        requires(!std::is_array_v<T>)
    {
        return *get();
    }
    element_type* operator->() const
        requires(!std::is_array_v<T>)
    {
        return get();
    }

    element_type& operator[](std::size_t index) const
        requires std::is_array_v<T>
    {
        return get()[index];
    }
    [[nodiscard]] std::size_t size() const
        requires std::is_array_v<T>
    {
        return state_ ? state_->count : 0;
    }
    [[nodiscard]] element_type* begin() const
        requires std::is_array_v<T>
    {
        return get();
    }
    [[nodiscard]] element_type* end() const
        requires std::is_array_v<T>
    {
        return get() + size();
    }

    /// The address with which peers put, get and apply atomics. For an array or a vector, it is that of the first
    /// element. It reaches only this object, and does not keep it alive. Operations on it fail once the memory is
    /// freed. `worker` serves emulated operations. The first call registers the memory. Throws FERRY_ERR_MISUSE if the
    /// handle is empty.
    [[nodiscard]] auto remote(std::uint32_t worker = 0) const {
        if (!state_) {
            throw Error{FERRY_ERR_MISUSE, "an empty rma_object has no remote handle"};
        }
        if constexpr (detail::is_rma_vector<Element>) {
            return detail::expose(get()->get_allocator().pool(), get()->data(), get()->size(), worker);
        } else if constexpr (std::ranges::contiguous_range<Element> && requires { std::tuple_size<T>::value; }) {
            return detail::expose(state_->pool(), get()->data(), get()->size(), worker);
        } else {
            return detail::expose(state_->pool(), get(), state_->count, worker);
        }
    }

private:
    friend struct detail::RmaAccess;
    using Element = std::remove_cv_t<element_type>;

    std::shared_ptr<detail::RmaState<Element>> state_;
};

/// Constructs a T from `arguments` in the context's pool. A vector gets the context's allocator as well.
template <class T, class... Arguments>
    requires(!std::is_array_v<T>)
rma_object<T> make_rma_object(const Context& context, Arguments&&... arguments) {
    using Element = std::remove_cv_t<T>;
    rma_object<T> object;
    const auto& state = detail::RmaAccess::state_of(object) =
        detail::make_rma_state<Element>(rma::Pool::of(context), 1);
    void* const place = state->data();
    if constexpr (detail::is_rma_vector<Element>) {
        using Allocator = typename Element::allocator_type;
        ::new (place) Element(std::vector<typename Element::value_type, Allocator>(
            std::forward<Arguments>(arguments)..., Allocator{context}));
    } else if constexpr (!std::is_constructible_v<Element, Arguments...>) {
        ::new (place) Element{std::forward<Arguments>(arguments)...};
    } else {
        ::new (place) Element(std::forward<Arguments>(arguments)...);
    }
    state->count = 1;
    return object;
}

namespace detail {

template <class T, class... Value>
rma_object<T> make_rma_array(const Context& context, std::size_t count, const Value&... value) {
    rma_object<T> object;
    const auto& state = RmaAccess::state_of(object) =
        make_rma_state<std::remove_cv_t<std::remove_extent_t<T>>>(rma::Pool::of(context), count);
    if constexpr (sizeof...(Value) == 0) {
        std::uninitialized_value_construct_n(state->data(), count);
    } else {
        std::uninitialized_fill_n(state->data(), count, value...);
    }
    state->count = count;
    return object;
}

}  // namespace detail

/// Creates an array T[] of `count` elements. They are value-initialised, or copies of `value` if that is given.
template <class T, std::convertible_to<std::remove_extent_t<T>>... Value>
    requires(std::is_unbounded_array_v<T> && sizeof...(Value) <= 1)
rma_object<T> make_rma_object(const Context& context, std::size_t count, const Value&... value) {
    return detail::make_rma_array<T>(context, count, value...);
}

/// The same for an array with a bound.
template <class T, std::convertible_to<std::remove_extent_t<T>>... Value>
    requires(std::is_bounded_array_v<T> && sizeof...(Value) <= 1)
rma_object<T> make_rma_object(const Context& context, const Value&... value) {
    return detail::make_rma_array<T>(context, std::extent_v<T>, value...);
}

}  // namespace ferry

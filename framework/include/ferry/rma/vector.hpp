#pragma once

#include <ferry/rma/allocator.hpp>

namespace ferry {

/// A std::vector in registered memory, which keeps its context alive. T must be RmaEligible, and cannot be bool.
///
/// A copy is deep, as with any vector. An archive to which the vector is lent with std::cref() shares its storage until
/// the peer has read it. If the vector is destroyed, assigned to or cleared meanwhile, the archive keeps the old
/// elements.
template <class T>
class rma_vector : public std::vector<T, rma::allocator<T>> {
    static_assert(detail::require_eligible<T>());
    static_assert(!std::same_as<T, bool>, "ferry: a vector of bool is not contiguous; use std::uint8_t");
    using Base = std::vector<T, rma::allocator<T>>;

public:
    /// The vector has no context, and can only be assigned to or loaded. Growing it throws FERRY_ERR_MISUSE.
    rma_vector() = default;
    /// These are std::vector's constructors, with the context first. Pass a Context or an allocator.
    explicit rma_vector(const rma::allocator<T>& context) : Base(context) {}
    rma_vector(const rma::allocator<T>& context, std::size_t count) : Base(count, context) {}
    rma_vector(const rma::allocator<T>& context, std::size_t count, const T& value) : Base(count, value, context) {}
    rma_vector(const rma::allocator<T>& context, std::initializer_list<T> values) : Base(values, context) {}
    template <std::input_iterator Iterator>
    rma_vector(const rma::allocator<T>& context, Iterator first, Iterator last) : Base(first, last, context) {}
    /// Takes over the storage of a std::vector<T, rma::allocator<T>>.
    rma_vector(Base values) noexcept : Base(std::move(values)) {}

    /// Returns a vector of `count` uninitialised elements.
    static rma_vector for_overwrite(const rma::allocator<T>& context, std::size_t count)
        requires Plain<T>
    {
        if (count == 0) {
            return rma_vector(context);
        }
        void* const memory = rma::allocator<T>{context}.allocate(count);
        return detail::adopt_vector<T>({static_cast<std::byte*>(memory), {context.pool()}}, count);
    }

    rma_vector(const rma_vector&) = default;
    rma_vector(rma_vector&&) noexcept = default;
    ~rma_vector() = default;
    rma_vector& operator=(rma_vector&&) noexcept = default;
    /// As in std::vector. If is_lent(), the vector takes new storage, and the archive keeps the old.
    rma_vector& operator=(const rma_vector& other) {
        if (this != &other) {
            const Base lent = detach_if_lent();
            Base::operator=(other);
        }
        return *this;
    }
    rma_vector& operator=(std::initializer_list<T> values) {
        assign(values);
        return *this;
    }

    /// As in std::vector. If is_lent(), the vector takes new storage, and the archive keeps the old.
    void assign(std::size_t count, const T& value) {
        const Base lent = detach_if_lent();
        Base::assign(count, value);
    }
    template <std::input_iterator Iterator>
    void assign(Iterator first, Iterator last) {
        const Base lent = detach_if_lent();
        Base::assign(first, last);
    }
    void assign(std::initializer_list<T> values) { assign(values.begin(), values.end()); }
    /// As in std::vector. If is_lent(), the vector gives up its storage, and the archive keeps it.
    void clear() {
        const Base lent = detach_if_lent();
        Base::clear();
    }

    /// Whether an archive still holds the vector's storage for a peer. The elements must not be changed meanwhile.
    [[nodiscard]] bool is_lent() const {
        return this->capacity() != 0 && this->get_allocator().pool()->holders(this->data()) > 1;
    }

    /// The address of the current elements, as rma_object::remote() gives it. Whatever invalidates data() invalidates
    /// it. Every operation refuses that of an empty vector.
    [[nodiscard]] detail::RemoteOf<T> remote(std::uint32_t worker = 0) const
        requires detail::Bitwise<T>
    {
        return detail::expose(this->get_allocator().pool(), this->data(), this->size(), worker);
    }

private:
    // Returns the old storage, which the caller keeps because its arguments may refer to the old elements.
    Base detach_if_lent() {
        Base old(this->get_allocator());
        if (is_lent()) {
            old.swap(*this);
        }
        return old;
    }
};

}  // namespace ferry

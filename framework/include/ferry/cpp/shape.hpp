#pragma once

#include <array>
#include <string>
#include <vector>

#include <ferry/cpp/call.hpp>

namespace ferry {

/// One dimension of a strided transfer. Its distances are in elements, and may be negative.
struct Stride {
    std::uint64_t count;  ///< the number of repetitions
    std::int64_t local;   ///< from one repetition to the next, in the local buffer
    std::int64_t remote;  ///< the same in the region
};

/// Blocks of `block` contiguous elements, repeated along each stride, the innermost first. It has at most
/// FERRY_MAX_DIMENSIONS strides.
struct Shape {
    std::size_t block;
    std::vector<Stride> strides;
};

namespace detail {

class ShapeInBytes {
public:
    ShapeInBytes(const Shape& shape, std::size_t element) : native_{scale(shape.block, element), strides_.data(), 0} {
        if (shape.strides.size() > strides_.size()) {
            throw Error{FERRY_ERR_ARGUMENT, "a shape has at most " + std::to_string(strides_.size()) + " strides"};
        }
        for (const Stride& stride : shape.strides) {
            strides_.at(native_.dimensions++) = {stride.count, scale(stride.local, element),
                                                 scale(stride.remote, element)};
        }
    }
    ShapeInBytes(const ShapeInBytes&) = delete;
    ShapeInBytes& operator=(const ShapeInBytes&) = delete;

    [[nodiscard]] const ferry_shape* native() const { return &native_; }

private:
    template <class Number>
    static Number scale(Number elements, std::size_t element) {
        if (__builtin_mul_overflow(elements, element, &elements)) {
            throw Error{FERRY_ERR_OUT_OF_BOUNDS, "the shape is larger than the address space"};
        }
        return elements;
    }

    std::array<ferry_stride, FERRY_MAX_DIMENSIONS> strides_{};
    ferry_shape native_;
};

}  // namespace detail
}  // namespace ferry

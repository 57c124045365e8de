#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <ferry/ferry.h>

namespace ferry::rma {

/// Walks the blocks of a strided transfer.
class BlockCursor {
public:
    /// How far the blocks reach before and after the start of the first.
    struct Extent {
        std::uint64_t before = 0;
        std::uint64_t after = 0;
    };

    void clear() { dimensions_.clear(); }
    /// Of a shape that has blocks. Throws if it reaches further than 63 bits can say.
    void set(const ferry_shape& shape);

    [[nodiscard]] bool strided() const { return !dimensions_.empty(); }
    [[nodiscard]] std::uint64_t block_size() const { return block_size_; }
    [[nodiscard]] Extent local_extent() const { return local_; }
    [[nodiscard]] Extent remote_extent() const { return remote_; }

    /// The blocks that are left along the innermost dimension, from the current one on.
    [[nodiscard]] ferry_stride rest_of_row() const {
        const auto& [stride, index] = dimensions_.front();
        return {stride.count - index, stride.local, stride.remote};
    }
    /// Goes on by so many blocks of that row, but not beyond its last.
    void skip(std::uint64_t count, std::uint64_t& offset, std::byte*& local);

    /// From the start of one block to that of the next; false after the last.
    bool advance(std::uint64_t& offset, std::byte*& local);
    void rewind();

private:
    struct Dimension {
        ferry_stride stride;
        std::uint64_t index;
    };

    std::vector<Dimension> dimensions_;
    std::uint64_t block_size_ = 0;
    Extent local_;
    Extent remote_;
};

}  // namespace ferry::rma

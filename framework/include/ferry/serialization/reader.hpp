#pragma once

#include <ferry/rma/pool.hpp>
#include <ferry/serialization/signature.hpp>

namespace ferry::detail {

struct ReceivedChunk {
    ChunkRecord record;
    Block block{};
};

/// Reads the stream of an archive whose chunks have all arrived. Every length is checked against what is left.
class Reader {
public:
    Reader(Bytes inline_bytes, std::span<ReceivedChunk> chunks, const std::shared_ptr<rma::Pool>& pool)
        : inline_{inline_bytes}, chunks_{chunks}, pool_{pool}, left_{inline_bytes.size()} {
        for (const ReceivedChunk& chunk : chunks) {
            left_ += chunk.record.size;
        }
        allocation_left_ = AllocationLimit::at_least + AllocationLimit::per_byte * left_;
    }

    [[nodiscard]] const std::shared_ptr<rma::Pool>& pool() const { return pool_; }
    SignatureBuilder& signature_builder() { return signature_builder_; }

    void read(void* destination, std::size_t size) {
        require(size, 1);
        left_ -= size;
        for (auto* to = static_cast<std::byte*>(destination); size != 0;) {
            if (run_.empty()) {
                run_ = next_run();
            }
            const std::size_t length = std::min(size, run_.size());
            std::memcpy(to, run_.data(), length);
            run_ = run_.subspan(length);
            to += length;
            size -= length;
        }
    }

    /// Reads a count of elements that take at least `element` bytes each.
    std::uint64_t read_count(std::size_t element = 1) {
        std::uint64_t count = 0;
        read(&count, sizeof count);
        require(count, element);
        signature_builder_.note_count();
        return count;
    }

    /// The next bytes, in a block of the pool. If they are exactly one chunk, its block is adopted without a copy.
    Block take(std::size_t size, std::size_t alignment) {
        require(size, 1);
        if (run_.empty() && at_chunk() && chunks_.front().record.size == size &&
            reinterpret_cast<std::uintptr_t>(chunks_.front().block.get()) % alignment == 0) {
            left_ -= size;
            return std::move(pass_chunk().block);
        }
        Block block = allocate_block(pool_, size, alignment);
        read(block.get(), size);
        return block;
    }

    /// Checks the AllocationLimit, before a container allocates for elements that have not been read yet.
    void charge_allocation(std::uint64_t count, std::size_t element) {
        if (element != 0 && count > allocation_left_ / element) [[unlikely]] {
            throw_bad_archive("it is too short for " + std::to_string(count) + " elements of " +
                              std::to_string(element) + " bytes");
        }
        allocation_left_ -= count * element;
    }

    void finish(const ArchiveHeader& header) const {
        const std::uint64_t padding = header.padding;
        if (left_ != padding) {
            throw_bad_archive(left_ > padding ? std::to_string(left_ - padding) + " bytes are left over"
                                              : "it ends " + std::to_string(padding - left_) + " bytes too soon");
        }
        if (!may_agree(header.types, header.untyped, signature_builder_.signature())) {
            throw_bad_archive("its size fits, but its numbers were saved as other types");
        }
    }

private:
    void require(std::uint64_t count, std::size_t element) const {
        if (count > left_ / element) [[unlikely]] {
            throw_bad_archive("it calls for " + std::to_string(count) + " times " + std::to_string(element) +
                              " bytes where " + std::to_string(left_) + " are left");
        }
    }

    [[nodiscard]] bool at_chunk() const { return !chunks_.empty() && chunks_.front().record.position == position_; }

    ReceivedChunk& pass_chunk() { return std::exchange(chunks_, chunks_.subspan(1)).front(); }

    Bytes next_run() {
        if (at_chunk()) {
            ReceivedChunk& chunk = pass_chunk();
            being_copied_ = std::move(chunk.block);
            return {being_copied_.get(), chunk.record.size};
        }
        const std::size_t start =
            std::exchange(position_, chunks_.empty() ? inline_.size() : chunks_.front().record.position);
        return inline_.subspan(start, position_ - start);
    }

    Bytes inline_;
    std::span<ReceivedChunk> chunks_;  // those after run_
    const std::shared_ptr<rma::Pool>& pool_;
    Bytes run_;                 // what is left of the present chunk, or of the inline bytes before the next
    std::size_t position_ = 0;  // how many inline bytes come before the run's end
    Block being_copied_;
    SignatureBuilder signature_builder_;
    std::uint64_t left_;
    std::uint64_t allocation_left_;
};

}  // namespace ferry::detail

#pragma once

#include <ferry/rma/pool.hpp>
#include <ferry/serialization/signature.hpp>

namespace ferry {

/// Where the receiver reads a chunk from.
enum class ChunkKind {
    rma,      ///< in the RMA pool
    pointer,  ///< in ordinary memory, which is registered for as long as the archive lives
    copied    ///< a copy in the pool, because the original might change or end too soon
};

/// One piece of the sender's memory that the receiver reads.
struct Chunk {
    ChunkKind kind;
    Bytes data;
};

namespace detail {

/// A message, and all that must live until its chunks have been read.
struct Serialized {
    Serialized() = default;
    Serialized(Serialized&&) noexcept = default;
    Serialized& operator=(Serialized&& other) noexcept {
        regions = std::move(other.regions);  // first: deregister before freeing
        blocks = std::move(other.blocks);
        objects = std::move(other.objects);
        size = other.size;
        chunks = std::move(other.chunks);
        message = std::move(other.message);
        return *this;
    }
    ~Serialized() = default;

    std::vector<std::byte> message;
    std::vector<Chunk> chunks;
    ArchiveSize size;
    std::vector<std::shared_ptr<const void>> objects;
    std::vector<Block> blocks;
    std::vector<Region<>> regions;  // last: deregistered before the memory is freed
};

/// Which keys name the chunks that lie in the pool.
enum class PoolKeys {
    own,   ///< registered per chunk, and refused once the archive is destroyed
    slabs  ///< the slabs' keys; for a protocol that keeps the archive until it has been read
};

/// Builds an archive. Without a context it only computes the size, by the same code.
class Writer {
public:
    Writer(const Context* context, std::uint32_t worker, const ArchiveOptions& options, PoolKeys keys)
        : context_{context},
          pool_{context != nullptr ? rma::Pool::of(*context) : nullptr},
          worker_{worker},
          keys_{keys},
          threshold_{std::max<std::size_t>(options.zero_copy_threshold, 1)} {
        begin_message();
    }

    void write_inline(Bytes bytes) {
        if (!counts_only()) {
            out_.message.insert(out_.message.end(), bytes.begin(), bytes.end());
        }
        inline_size_ += bytes.size();
    }

    /// The reader rejects a count that exceeds the bytes left, so elements that serialize to nothing need padding.
    void write_count(std::uint64_t count, std::size_t element_size = 0) {
        to_allocate_ += count * element_size;
        signature_builder_.note_count();
        write_inline(bytes_of(count));
        least_total_ = std::max(least_total_, total() + count);
    }

    /// Writes an array in any memory. `is_stable` says that it will outlive the archive.
    void write_array(Bytes bytes, std::size_t alignment, bool is_stable) {
        if (bytes.size() < threshold_) {
            write_inline(bytes);
        } else {
            write_chunk(bytes, alignment, is_stable ? hold_block(pool_, bytes.data()) : nullptr, is_stable);
        }
    }

    /// Writes an array in some context's pool, and holds a reference to its block.
    void write_pooled(Bytes bytes, std::size_t alignment, const std::shared_ptr<rma::Pool>& pool) {
        write_chunk(bytes, alignment, counts_only() ? nullptr : hold_block(pool, bytes.data()), true);
    }

    void write_copy(Bytes bytes, std::size_t alignment) { write_chunk(bytes, alignment, nullptr, false); }

    void keep(std::shared_ptr<const void> object) { out_.objects.push_back(std::move(object)); }

    SignatureBuilder& signature_builder() { return signature_builder_; }

    Serialized finish() && {
        const std::uint64_t above = to_allocate_ - std::min(to_allocate_, AllocationLimit::at_least);
        least_total_ = std::max(least_total_, (above + AllocationLimit::per_byte - 1) / AllocationLimit::per_byte);
        if (total() < least_total_) {
            padding_ = least_total_ - total();
            inline_size_ += padding_;
            out_.message.resize(counts_only() ? 0 : sizeof(ArchiveHeader) + inline_size_);
        }
        end_message(ArchiveHeader::plain);
        if (out_.size.message > max_archive_message) {
            const std::vector<std::byte> whole = std::exchange(out_.message, {});
            begin_message();
            add_chunk(out_.size.message, 8, [&] { return place_copy(whole, 8); });
            end_message(ArchiveHeader::folded);
        }
        return std::move(out_);
    }

private:
    [[nodiscard]] bool counts_only() const { return context_ == nullptr; }
    [[nodiscard]] std::uint64_t total() const { return inline_size_ + out_.size.chunk_bytes; }

    void begin_message() {
        constexpr std::size_t usual_size = 256;
        out_.message.reserve(counts_only() ? 0 : usual_size);
        out_.message.resize(counts_only() ? 0 : sizeof(ArchiveHeader));
        records_.clear();
        inline_size_ = padding_ = chunks_ = 0;
    }

    void end_message(std::uint32_t format) {
        out_.size.message = sizeof(ArchiveHeader) + inline_size_ + chunks_ * sizeof(ChunkRecord);
        if (!counts_only()) {
            const Signature& types = signature_builder_.signature();
            const ArchiveHeader header{0, format, chunks_, inline_size_, padding_, types.hash, types.untyped};
            const Bytes records = std::as_bytes(std::span{records_});
            out_.message.insert(out_.message.end(), records.begin(), records.end());
            std::memcpy(out_.message.data(), &header, sizeof header);
            seal(out_.message);
        }
    }

    void write_chunk(Bytes bytes, std::size_t alignment, Block held, bool is_stable) {
        add_chunk(bytes.size(), alignment, [&] {
            const bool in_own_pool = held && held.get_deleter().pool == pool_;
            if (held) {
                out_.blocks.push_back(std::move(held));
            }
            return in_own_pool ? place_pooled(ChunkKind::rma, bytes)
                   : is_stable ? place_pointer(bytes)
                               : place_copy(bytes, alignment);
        });
    }

    template <class Place>
    void add_chunk(std::size_t size, std::size_t alignment, Place place) {
        if (size == 0) {
            return;
        }
        if (!counts_only()) {
            records_.push_back(
                {inline_size_, size, std::min<std::uint64_t>(alignment, ChunkRecord::largest_alignment), place()});
        }
        ++chunks_;
        ++out_.size.chunks;
        out_.size.chunk_bytes += size;
    }

    Remote<> place_pooled(ChunkKind kind, Bytes bytes) {
        out_.chunks.push_back({kind, bytes});
        return keys_ == PoolKeys::slabs ? pool_->in_slab(bytes.data(), worker_) : open_to_reads(bytes);
    }

    Remote<> place_pointer(Bytes bytes) {
        out_.chunks.push_back({ChunkKind::pointer, bytes});
        return open_to_reads(bytes);
    }

    Remote<> open_to_reads(Bytes bytes) {
        const std::span<std::byte> memory{const_cast<std::byte*>(bytes.data()), bytes.size()};
        return out_.regions.emplace_back(*context_, memory, RegionOptions{Access::read, worker_}).remote();
    }

    Remote<> place_copy(Bytes bytes, std::size_t alignment) {
        std::byte* const copy = out_.blocks.emplace_back(allocate_block(pool_, bytes.size(), alignment)).get();
        std::memcpy(copy, bytes.data(), bytes.size());
        return place_pooled(ChunkKind::copied, {copy, bytes.size()});
    }

    const Context* context_;
    std::shared_ptr<rma::Pool> pool_;
    std::uint32_t worker_;
    PoolKeys keys_;
    std::size_t threshold_;
    Serialized out_;
    SignatureBuilder signature_builder_;
    std::vector<ChunkRecord> records_;
    std::uint32_t chunks_ = 0;  // of the present message
    std::uint64_t inline_size_ = 0;
    std::uint64_t padding_ = 0;
    std::uint64_t least_total_ = 0;
    std::uint64_t to_allocate_ = 0;  // bytes that the reader will allocate for elements
};

}  // namespace detail
}  // namespace ferry

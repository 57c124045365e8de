#pragma once

#include <ferry/cpp/worker.hpp>
#include <ferry/serialization/input.hpp>

namespace ferry {

namespace detail {
class Dispatcher;
}

/// The receiving end of an OutgoingArchive. Construct it from the message, fetch it, and then load it once. An archive
/// without chunks need not be fetched. One thread at a time may use it.
class IncomingArchive {
public:
    /// Copies and validates the message. Throws FERRY_ERR_PROTOCOL if it is damaged.
    IncomingArchive(const Context& context, Bytes message)
        : pool_{rma::Pool::of(context)}, copy_{message.begin(), message.end()} {
        parse(copy_, true);
    }
    IncomingArchive(const IncomingArchive&) = delete;
    IncomingArchive& operator=(const IncomingArchive&) = delete;
    ~IncomingArchive() = default;

    /// Reads each chunk into a block of the RMA pool, and waits until all have arrived. After that, the sender may
    /// destroy its archive. It throws the error of a read that fails, and may then be called again. See ferry_get(3).
    void fetch(Worker& worker) {
        // An earlier attempt may have left any chunk unread.
        fetched_ = complete_ ? fetched_ : 0;
        probed_ = false;
        Completion reads;
        while (true) {
            const Post state = try_fetch(worker, reads);
            if (state == Post::done) {
                return;
            }
            if (state == Post::retry) {
                detail::check_progress(ferry_wait_room(worker.native(), FERRY_FOREVER));
            } else {
                worker.wait(reads);
            }
        }
    }

    /// A non-blocking fetch(), for handlers. Call it again until it returns Post::done: after Post::retry when there is
    /// room, and after Post::posted when `reads` has completed with no error. Keep the archive while reads are pending.
    /// See ferry_get(3).
    Post try_fetch(Worker& worker, Completion& reads) {
        return fetch_some(worker.native(), *reads.native(worker.native()));
    }

    /// Views of the fetched chunks. They are valid between fetching and loading.
    [[nodiscard]] std::vector<Bytes> chunks() const {
        std::vector<Bytes> all;
        all.reserve(chunks_.size());
        for (const detail::ReceivedChunk& chunk : chunks_) {
            all.emplace_back(chunk.block.get(), chunk.block ? chunk.record.size : 0);
        }
        return all;
    }

    /// Returns the saved value. Load several values as one std::tuple. RMA containers adopt their chunks, and other
    /// containers copy them. Throws FERRY_ERR_PROTOCOL if T does not match what was saved. Throws FERRY_ERR_MISUSE
    /// before the chunks have been fetched, and at a second load.
    template <class T>
    [[nodiscard]] T load() {
        if (std::exchange(loaded_, true) || (!complete_ && !chunks_.empty())) {
            loaded_ = complete_;
            throw Error{FERRY_ERR_MISUSE, "an archive is loaded once, after it has been fetched"};
        }
        const Binding binding{pool_};
        detail::Reader reader{inline_, chunks_, pool_};
        InputArchive archive{reader};
        try {
            T value = blank<T>();
            archive(value);
            archive.serializeDeferments();
            reader.finish(header_);
            return value;
        } catch (const cereal::Exception& problem) {
            detail::throw_bad_archive(problem.what());
        }
    }

private:
    friend class detail::Dispatcher;

    // A record's size is untrusted until the target has accepted a read of it. At most this many bytes are allocated
    // for such records.
    static constexpr std::uint64_t max_unverified = std::uint64_t{4} << 20U;

    class Binding {
    public:
        explicit Binding(const std::shared_ptr<rma::Pool>& pool)
            : outer_{std::exchange(detail::pool_of_archive, &pool)} {}
        Binding(const Binding&) = delete;
        Binding& operator=(const Binding&) = delete;
        ~Binding() { detail::pool_of_archive = outer_; }

    private:
        const std::shared_ptr<rma::Pool>* outer_;
    };

    template <class T>
    static T blank() {
        if constexpr (std::is_default_constructible_v<T>) {
            return T{};
        } else {
            return std::move(*std::unique_ptr<T>{cereal::access::construct<T>()});
        }
    }

    void parse(Bytes message, bool may_fold) {
        using detail::ArchiveHeader;
        using detail::ChunkRecord;
        ArchiveHeader header{};
        if (message.size() < sizeof header) {
            detail::throw_bad_archive("it has only " + std::to_string(message.size()) + " bytes");
        }
        std::memcpy(&header, message.data(), sizeof header);
        const bool folded = may_fold && header.format == ArchiveHeader::folded;
        if (header.format != ArchiveHeader::plain && (!folded || header.chunks != 1)) {
            detail::throw_bad_archive("it is not in this release's format");
        }
        const Bytes body = message.subspan(sizeof header);
        if (header.inline_size > body.size() ||
            body.size() - header.inline_size != header.chunks * sizeof(ChunkRecord)) {
            detail::throw_bad_archive("its header does not fit its " + std::to_string(message.size()) + " bytes");
        }
        if (header.checksum != detail::checksum_of(message)) {
            detail::throw_bad_archive("its checksum is wrong");
        }
        std::vector<detail::ReceivedChunk> chunks(header.chunks);
        const std::byte* next = body.data() + header.inline_size;
        std::uint64_t position = 0;
        for (auto& [record, block] : chunks) {
            std::memcpy(&record, std::exchange(next, next + sizeof record), sizeof record);
            if (record.position < std::exchange(position, record.position) || position > header.inline_size ||
                record.size == 0 || record.size > record.source.size() || !std::has_single_bit(record.alignment) ||
                record.alignment > ChunkRecord::largest_alignment) {
                detail::throw_bad_archive("a chunk's record is invalid");
            }
        }
        inline_ = body.first(header.inline_size);
        chunks_ = std::move(chunks);
        header_ = header;
        folded_ = folded;
        fetched_ = 0;
    }

    Post fetch_some(ferry_worker* worker, ferry_completion& reads) {
        while (true) {
            if (__atomic_load_n(&reads.pending, __ATOMIC_ACQUIRE) == 0 && reads.status >= 0) {
                must_wait_ = false;
                unverified_ = 0;
            }
            if (must_wait_) {
                return Post::posted;
            }
            if (fetched_ < chunks_.size()) {
                if (read_next(worker, reads) == Post::retry) {
                    return Post::retry;
                }
            } else if (unverified_ != 0) {
                must_wait_ = true;
            } else if (folded_) {
                unfolded_ = std::move(chunks_.front().block);
                parse({unfolded_.get(), chunks_.front().record.size}, false);
            } else {
                complete_ = true;
                return Post::done;
            }
        }
    }

    Post read_next(ferry_worker* worker, ferry_completion& reads) {
        auto& [record, block] = chunks_[fetched_];
        const bool probes = record.size > max_unverified && !probed_;
        if (!probes && !block) {
            must_wait_ = unverified_ != 0 && unverified_ + record.size > max_unverified;
            if (must_wait_) {
                return Post::posted;
            }
            block = detail::allocate_block(pool_, record.size, record.alignment);
        }
        // For a large chunk, a read of its last byte verifies the size before the block is allocated.
        const Post result =
            detail::post(ferry_get(worker, &record.source.key, record.source.offset + (probes ? record.size - 1 : 0),
                                   probes ? &probe_ : block.get(), probes ? 1 : record.size, 0, &reads));
        if (result != Post::retry) {
            probed_ = probes;
            must_wait_ = probes && result == Post::posted;
            fetched_ += probes ? 0 : 1;
            unverified_ += result == Post::posted ? record.size : 0;
        }
        return result;
    }

    std::shared_ptr<rma::Pool> pool_;
    std::vector<std::byte> copy_;
    detail::Block unfolded_;
    Bytes inline_;
    detail::ArchiveHeader header_{};
    std::vector<detail::ReceivedChunk> chunks_;
    std::size_t fetched_ = 0;       // chunks whose reads have been posted
    std::uint64_t unverified_ = 0;  // bytes of the reads in flight
    std::byte probe_{};
    bool probed_ = false;
    bool must_wait_ = false;
    bool folded_ = false;
    bool complete_ = false;
    bool loaded_ = false;
};

}  // namespace ferry

// A single-producer, single-consumer message ring, which may be shared between processes.
//
// A record starts on a cache line with an 8-byte header that is stored last, so a payload of up to 56 bytes moves as
// one line. The header holds the lap, so the reader can tell it from the previous lap's without ever writing to the
// ring. If a line begins with old payload, the writer clears that word before the reader can reach it. The reader
// publishes its position four times per lap. The message path has no atomic read-modify-write.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <span>
#include <vector>

#include <ferry/kit/access.hpp>
#include <ferry/kit/posix.hpp>

namespace ferry::kit {

/// A ring's flow-control words. They must start zeroed, like the records.
struct alignas(128) RingControl {
    std::atomic<std::uint64_t> consumed;       // bytes, over all laps
    std::atomic<std::uint32_t> writer_sleeps;  // the writer wants a wake-up when `consumed` advances
};

namespace ring {

/// Bytes in a cache line. The names from here to size_for() are in namespace ferry::kit::ring.
inline constexpr std::size_t line = 64;
/// Bytes in a record before its payload.
inline constexpr std::size_t header_size = 8;
/// The largest payload of a record that takes one line.
inline constexpr std::size_t one_line_payload = line - header_size;
// Internal: how far the reader and the writer work ahead.
inline constexpr int burst = 8;
inline constexpr std::size_t most_lines_cleared = 64;
inline constexpr std::size_t lines_polled_ahead = 8;
inline constexpr std::size_t read_prefetch_ahead = 16 * line;
inline constexpr std::size_t write_prefetch_ahead = 32 * line;
/// The size of the smallest ring, in bytes.
inline constexpr std::size_t min_size = 1024;

// Internal: a header has the lap (2 bits; 1 and 2 in turn, 0 for a cleared line), the size (30) and the tag (32).
inline constexpr unsigned size_shift = 32;
inline constexpr unsigned lap_shift = 62;
inline constexpr std::uint64_t first_lap = std::uint64_t{1} << lap_shift;
inline constexpr std::uint64_t lap_mask = std::uint64_t{3} << lap_shift;
inline constexpr std::uint64_t skip_to_start = (1U << 30U) - 1;  // in place of a size

// Internal: the reader's prefetcher runs past the end of a long record, and takes the lines that the writer needs
// next. A gap keeps it from them, where the ring can spare one.
inline constexpr std::size_t gap = 2048;
inline constexpr std::size_t gap_from_payload = 256;
inline constexpr std::size_t gap_from_ring = std::size_t{512} << 10U;

/// The bytes that a record with that payload takes in a ring of `ring_size` bytes.
constexpr std::size_t record_size(std::size_t payload, std::size_t ring_size) {
    return round_up(header_size + payload, line) +
           (payload >= gap_from_payload && ring_size >= gap_from_ring ? gap : 0);
}

/// The largest payload that always fits eventually, although the reader's published position may lag by a quarter lap.
constexpr std::size_t max_payload(std::size_t ring_size) {
    return ring_size / 2 - header_size - (ring_size >= gap_from_ring ? gap : 0);
}

/// Whether prefetching lines for writing speeds up the writer. It does on a Xeon, and not on a Zen 4.
inline bool write_prefetch_helps() {
#if defined(__x86_64__)
    __builtin_cpu_init();
    return !__builtin_cpu_is("amd");
#else
    return true;
#endif
}

/// The largest useful ring on this processor, in bytes. Without write prefetch, a ring larger than two cores' private
/// caches is faster, because neither core then has to take lines from the other.
inline std::size_t largest_between_cores() { return std::size_t{write_prefetch_helps() ? 128U : 2048U} << 10U; }

/// The size in bytes for each ring into one reader. `writers` is the number of possible writers, or 0 if unknown. The
/// result is a power of two from 4096 to `largest`. It shrinks as the writers grow in number, since total memory is
/// quadratic. If `wanted` is not 0, the result is `wanted` rounded down to a power of two, and at least min_size.
constexpr std::size_t size_for(std::size_t writers, std::size_t wanted, std::size_t largest = 131072) {
    const std::size_t budget = std::size_t{writers > 128 ? 1U : (writers != 0 && writers <= 32 ? 4U : 2U)} << 20U;
    return std::bit_floor(wanted != 0 ? std::max(wanted, min_size)
                                      : std::clamp<std::size_t>(budget / (writers != 0 ? writers : 32), 4096, largest));
}

// Internal: the first word of a record.
inline std::atomic_ref<std::uint64_t> header_at(std::byte* record) {
    return std::atomic_ref{*reinterpret_cast<std::uint64_t*>(record)};
}

// Internal: prefetches a line in the exclusive state. The address need not be mapped.
inline void prefetch_for_write(const std::byte* base, std::size_t offset) {
    const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(base) + offset;
#if defined(__x86_64__)
    asm("prefetchw (%0)" : : "r"(address));  // the builtin gives it only with -march
#else
    __builtin_prefetch(reinterpret_cast<const void*>(address), 1);
#endif
}

}  // namespace ring

/// The writing end of a ring. It never blocks, and never wakes the reader. A default-constructed one has no ring, and
/// is false.
class RingWriter {
public:
    RingWriter() = default;
    /// Borrows `control` and `records`, which must start zeroed. `records` begins on a cache line. Its size is a power
    /// of two, and at least ring::min_size.
    RingWriter(RingControl& control, std::span<std::byte> records)
        : cursor_{records.data()},
          clear_until_{cursor_},
          prefetch_distance_{ring::write_prefetch_helps() ? std::min(ring::write_prefetch_ahead, records.size() / 8)
                                                          : 0},
          control_{&control},
          records_{records},
          stale_(records.size() / ring::line) {}

    explicit operator bool() const { return control_ != nullptr; }

    /// The fast path: copies `prefix` and `data` into a one-line record, and publishes it. Returns false if they exceed
    /// ring::one_line_payload, or if the line is not known to be free. Use reserve() then.
    [[gnu::always_inline]] bool try_write_line(std::uint32_t tag, std::span<const std::byte> prefix,
                                               std::span<const std::byte> data) {
        const std::size_t size = prefix.size() + data.size();
        std::byte* const record = cursor_;
        if (!is_clear_for(size)) [[unlikely]] {
            return false;
        }
        const std::uint64_t word = header(tag, size);
        cursor_ = record + ring::line;
        ring::prefetch_for_write(record, prefetch_distance_);
        copy_short(record + ring::header_size, prefix.data(), prefix.size());
        copy_short(record + ring::header_size + prefix.size(), data.data(), data.size());
        ring::header_at(record).store(word, std::memory_order_release);
        return true;
    }
    [[gnu::always_inline]] bool try_write_line(std::uint32_t tag, const void* data, std::size_t size) {
        return try_write_line(tag, {}, {static_cast<const std::byte*>(data), size});
    }

    /// Returns 8-byte aligned room for a payload, or null if the ring is full. `size` is at most ring::max_payload().
    /// The next reserve() or write cancels a reservation. Even a call that returns null may have written a wrap-around
    /// record, so notify the reader.
    std::byte* reserve(std::size_t size) {
        return is_clear_for(size) ? cursor_ + ring::header_size : reserve_with_checks(size);
    }

    /// Publishes the first `size` bytes of the reservation as a record.
    void commit(std::uint32_t tag, std::size_t size) {
        if (is_clear_for(size)) [[likely]] {
            const std::uint64_t word = header(tag, size);
            ring::prefetch_for_write(cursor_, prefetch_distance_);
            ring::header_at(std::exchange(cursor_, cursor_ + ring::line)).store(word, std::memory_order_release);
        } else {
            commit_with_checks(tag, size);
        }
    }

    /// Prefetches the next line for writing, to shorten the cache miss of a write that follows soon.
    void expect_write() const {
        if (const bool last_was_long = lines_to_clear_ == 1; last_was_long) {
            return;  // the reader would take the first line back while the others are being written
        }
        if (prefetch_distance_ != 0) {
            ring::prefetch_for_write(cursor_, 0);
        } else if (cursor_ != nullptr) {
            ring::header_at(cursor_).store(0, std::memory_order_relaxed);
        }
    }

    /// How many bytes of payload fit now, if each record has from `longest` / 2 to `longest` bytes.
    std::size_t room_for_records(std::size_t longest) {
        consumed_ = control_->consumed.load(std::memory_order_acquire);
        const std::size_t record = ring::record_size(longest, records_.size());
        const std::size_t overhead = record - longest + ring::line;
        // A record that does not fit before the end of the ring wastes what is left there.
        const std::size_t usable = room() - std::min(room(), 2 * record);
        return usable / (longest / 2 + overhead) * (longest / 2);
    }

    /// Where the next record will begin. Compare two results to learn whether anything was written between them.
    [[nodiscard]] const std::byte* position() const { return cursor_; }

    /// Whether the reader has advanced since reserve() last failed.
    [[nodiscard]] bool reader_moved() const {
        return control_->consumed.load(std::memory_order_acquire) != refused_at_;
    }

    /// After reserve() has failed, asks the reader for a wake-up when it advances. Returns false if it has advanced
    /// already, and the writer must not sleep.
    [[nodiscard]] bool prepare_to_sleep() const {
        control_->writer_sleeps.store(1);
        return control_->consumed.load() == refused_at_;
    }

private:
    [[nodiscard]] std::uint64_t header(std::uint32_t tag, std::uint64_t size) const {
        return lap_ | size << ring::size_shift | tag;
    }
    [[nodiscard]] std::size_t offset() const { return static_cast<std::size_t>(cursor_ - records_.data()); }

    [[nodiscard]] bool is_clear_for(std::size_t size) const {
        return size <= ring::one_line_payload && cursor_ < clear_until_;
    }

    [[gnu::noinline]] std::byte* reserve_with_checks(std::size_t size) {
        const std::size_t needed = ring::record_size(size, records_.size());
        if (const std::size_t left = records_.size() - offset(); needed > left) {
            if (!has_room(left)) {
                return nullptr;
            }
            mark_stale_after_cursor(left);
            publish(header(0, ring::skip_to_start), left);
        }
        if (!has_room(needed)) {
            return nullptr;
        }
        // Marked now, because the caller may fill all of it and commit less, or nothing.
        mark_stale_after_cursor(needed);
        return cursor_ + ring::header_size;
    }

    [[gnu::noinline]] void commit_with_checks(std::uint32_t tag, std::size_t size) {
        publish(header(tag, size), ring::record_size(size, records_.size()));
        // A long record would overwrite what has been cleared, so that grows only with a run of short ones.
        lines_to_clear_ = size > ring::one_line_payload ? 1 : std::min(2 * lines_to_clear_, ring::most_lines_cleared);
        clear_ahead();
        if (size > ring::one_line_payload && prefetch_distance_ != 0) {
            // Prefetch for a next record of the same length, but not its first line, which the reader is polling.
            const std::size_t length = std::min({ring::header_size + size, room(), records_.size() - offset()});
            for (std::size_t ahead = ring::line; ahead < length; ahead += ring::line) {
                ring::prefetch_for_write(cursor_, ahead);
            }
        }
    }

    // One line always stays free, so that the line after a record may be cleared.
    [[nodiscard]] std::size_t room() const {
        return records_.size() - ring::line - (lap_start_ + offset() - consumed_);
    }

    bool has_room(std::size_t needed) {
        if (room() < needed) {
            consumed_ = control_->consumed.load(std::memory_order_acquire);
            refused_at_ = room() < needed ? consumed_ : refused_at_;
        }
        return room() >= needed;
    }

    void mark_stale_after_cursor(std::size_t length) {
        if (length > ring::line) {
            std::memset(stale_.data() + offset() / ring::line + 1, 1, length / ring::line - 1);
            clear_until_ = records_.data();
        }
    }

    void publish(std::uint64_t word, std::size_t length) {
        std::byte* const record = cursor_;
        cursor_ += length;
        if (offset() == records_.size()) {
            cursor_ = clear_until_ = records_.data();
            lap_start_ += records_.size();
            lap_ ^= ring::lap_mask;
        }
        clear_line(offset() / ring::line);
        ring::header_at(record).store(word, std::memory_order_release);
    }

    void clear_line(std::size_t index) {
        if (std::exchange(stale_[index], 0) != 0) {
            ring::header_at(&records_[index * ring::line]).store(0, std::memory_order_relaxed);
        }
    }

    // Clears stale lines after a record has been published, so that no later record has to wait for a second line. Then
    // sets how far the fast path may go: each one-line record needs room, and a next line that is not stale.
    void clear_ahead() {
        const std::size_t next = offset() / ring::line + 1;
        const std::size_t lines = std::min({lines_to_clear_, room() / ring::line, stale_.size() - next});
        if (lines == 1) {
            clear_line(next);
        } else if (std::memchr(stale_.data() + next, 1, lines) != nullptr) {
            std::memset(stale_.data() + next, 0, lines);
            for (std::size_t index = next; index < next + lines; ++index) {
                ring::header_at(&records_[index * ring::line]).store(0, std::memory_order_relaxed);
            }
        }
        // The last is kept for the record that comes here again.
        clear_until_ = cursor_ + (std::max<std::size_t>(lines, 1) - 1) * ring::line;
    }

    std::byte* cursor_ = nullptr;
    std::byte* clear_until_ = nullptr;
    std::uint64_t lap_ = ring::first_lap;
    std::size_t prefetch_distance_ = 0;
    std::size_t lines_to_clear_ = 2;  // 1 after a long record
    RingControl* control_ = nullptr;
    std::span<std::byte> records_;
    std::uint64_t lap_start_ = 0;
    std::uint64_t consumed_ = 0;
    std::uint64_t refused_at_ = 0;     // `consumed` at the last refusal; a later write that fits must not change it
    std::vector<std::uint8_t> stale_;  // per line: its first word could pass for a header
};

/// The reading end of a ring. It never blocks.
class RingReader {
public:
    /// Borrows the same `control` and `records` as the writer.
    RingReader(RingControl& control, std::span<std::byte> records)
        : cursor_{records.data()}, publish_at_{cursor_ + records.size() / 4}, control_{&control}, records_{records} {}

    /// Whether a record is waiting. It is false while the reader is paused or corrupt.
    [[nodiscard]] bool ready() const {
        return (ring::header_at(cursor_).load(std::memory_order_acquire) & ring::lap_mask) == lap_;
    }

    /// The next header and its present value, for a port's idle_words(). Call ready() afterwards, and use the word only
    /// if that is false.
    [[nodiscard]] ferry_btl_idle_word idle_word() const {
        return {reinterpret_cast<const std::uint64_t*>(cursor_),
                ring::header_at(cursor_).load(std::memory_order_acquire)};
    }

    /// Prefetches the lines behind the next header, so that those of a short record arrive together with it. This slows
    /// a writer that sends a burst.
    [[gnu::always_inline]] void expect_read() const {  // as a call, g++ would drop it
#pragma GCC unroll 8
        for (std::size_t index = 1; index <= ring::lines_polled_ahead; ++index) {
            __builtin_prefetch(cursor_ + index * ring::line);
        }
    }

    /// Whether the reader has met an invalid header. It then reads nothing more.
    [[nodiscard]] bool corrupt() const { return lap_ == no_lap; }

    /// Pauses or resumes the reader. A paused reader finds no record, so the ring fills and its writer is refused.
    void pause(bool paused) { lap_ = paused && !corrupt() ? lap_ | pause_bit : lap_ & ~pause_bit; }

    /// Passes at most `limit` records to deliver(tag, data, size). `data` is valid until `deliver` returns. It calls
    /// wake_writer() if it has made room for a writer that sleeps. Returns the number of records consumed, including
    /// wrap-around records, which are not delivered.
    template <class Deliver, class WakeWriter>
    [[gnu::always_inline]] int drain(int limit, Deliver deliver, WakeWriter wake_writer) {
        int count = 0;
        for (; count < limit; ++count) {
            std::byte* const record = cursor_;
            const std::uint64_t word = ring::header_at(record).load(std::memory_order_acquire);
            if ((word & ring::lap_mask) != lap_) {
                break;
            }
            const std::size_t size = (word & ~ring::lap_mask) >> ring::size_shift;
            if (size <= ring::one_line_payload) [[likely]] {
                cursor_ = record + ring::line;
                // In a burst the writer is ahead, so fetching its next lines takes none that it still needs.
                // Otherwise fetch the line whose header will be tested right after the next record's delivery.
                __builtin_prefetch(record + (count >= ring::burst ? ring::burst : 2) * ring::line);
            } else if (!step_over_long(size)) {
                break;
            }
            if (size != ring::skip_to_start) [[likely]] {
                deliver(static_cast<std::uint32_t>(word), record + ring::header_size, size);
            }
            if (cursor_ >= publish_at_ && publish_position()) [[unlikely]] {
                wake_writer();
            }
        }
        return count;
    }

private:
    static constexpr std::uint64_t no_lap = 1;
    static constexpr std::uint64_t pause_bit = 2;

    bool step_over_long(std::size_t size) {
        const auto left = static_cast<std::size_t>(records_.data() + records_.size() - cursor_);
        const std::size_t length = size == ring::skip_to_start ? left : ring::record_size(size, records_.size());
        if (length > left) {
            lap_ = no_lap;
            return false;
        }
        // Asked for together, the lines arrive while the first is being read.
        if (size != ring::skip_to_start) {
            for (std::size_t ahead = ring::line; ahead < std::min(ring::header_size + size, ring::read_prefetch_ahead);
                 ahead += ring::line) {
                __builtin_prefetch(cursor_ + ahead);
            }
        }
        cursor_ += length;
        return true;
    }

    // Returns true if the writer sleeps and must be woken.
    [[gnu::noinline]] bool publish_position() {
        auto offset = static_cast<std::size_t>(cursor_ - records_.data());
        if (offset == records_.size()) {
            offset = 0;
            cursor_ = records_.data();
            lap_start_ += records_.size();
            lap_ ^= ring::lap_mask;
        }
        publish_at_ = records_.data() + round_up(offset + 1, records_.size() / 4);
        control_->consumed.store(lap_start_ + offset);
        return control_->writer_sleeps.load() != 0 && control_->writer_sleeps.exchange(0) != 0;
    }

    std::byte* cursor_;
    std::uint64_t lap_ = ring::first_lap;
    std::byte* publish_at_;
    RingControl* control_;
    std::span<std::byte> records_;
    std::uint64_t lap_start_ = 0;
};

/// The writers of one port that found their ring full. A port adds the result of poll() to its events, as ferry needs
/// after FERRY_RETRY.
class RefusedWriters {
public:
    [[nodiscard]] bool empty() const { return writers_.empty(); }

    /// Lists a writer whose reserve() has failed, unless it is listed already. The list keeps its address.
    void add(const RingWriter& writer) {
        if (std::ranges::find(writers_, &writer) == writers_.end()) {
            writers_.push_back(&writer);
        }
    }
    /// Removes a writer, if it is listed. Call it before the writer is destroyed or moved.
    void remove(const RingWriter& writer) { std::erase(writers_, &writer); }

    /// Removes the writers whose reader has advanced, and returns their number.
    int poll() {
        return static_cast<int>(
            std::erase_if(writers_, [](const RingWriter* writer) { return writer->reader_moved(); }));
    }

    /// Calls RingWriter::prepare_to_sleep() on each writer. Returns false if a reader has advanced, and the port must
    /// not sleep.
    [[nodiscard]] bool prepare_to_sleep() const { return std::ranges::all_of(writers_, &RingWriter::prepare_to_sleep); }

private:
    std::vector<const RingWriter*> writers_;
};

}  // namespace ferry::kit

// An archive is a stream of bytes. Its message holds the inline part, and a record for each chunk, which is a stretch
// of the stream that stays in the sender's memory until the receiver reads it:
//
//     header | inline bytes | records
//
// A message above the limit is folded: it becomes the only chunk of another. Both ends have one byte order and layout.
#pragma once

#include <cstring>
#include <string>

#include <ferry/cpp/memory.hpp>

namespace ferry {

/// The most bytes in an archive's message: 64 KiB.
inline constexpr std::size_t max_archive_message = std::size_t{64} << 10U;
/// The deepest nesting of objects; deeper recursion could exhaust a stack.
inline constexpr std::size_t max_archive_depth = 1024;

/// How values are serialized.
struct ArchiveOptions {
    /// The size in bytes from which an array in ordinary memory becomes a chunk. Smaller arrays travel inline.
    std::size_t zero_copy_threshold = 8192;
};

/// How much an archive transfers.
struct ArchiveSize {
    std::size_t message = 0;      ///< bytes in the message
    std::size_t chunks = 0;       ///< how many chunks the receiver then reads
    std::size_t chunk_bytes = 0;  ///< bytes in all chunks
    friend bool operator==(const ArchiveSize&, const ArchiveSize&) = default;
};

namespace detail {

struct ArchiveHeader {
    static constexpr std::uint32_t plain = 0x32'61'72'66;   // "fra2"
    static constexpr std::uint32_t folded = 0x32'66'72'66;  // "frf2"

    std::uint64_t checksum;  // of the rest of the message
    std::uint32_t format;
    std::uint32_t chunks;
    std::uint64_t inline_size;
    std::uint64_t padding;  // how many of the last inline bytes are padding
    std::uint64_t types;    // the hash of the stream's Signature
    std::uint64_t untyped;  // the Signature's count of untyped bytes
};

/// Bounds the memory that loading may allocate for elements, relative to the archive's size, so that a corrupt count
/// cannot exhaust memory. The writer pads an archive that would exceed the bound.
struct AllocationLimit {
    static constexpr std::uint64_t at_least = 65536;
    static constexpr std::uint64_t per_byte = 64;
};

struct ChunkRecord {
    static constexpr std::uint64_t largest_alignment = 4096;

    std::uint64_t position;  // how many inline bytes come before it
    std::uint64_t size;
    std::uint64_t alignment;
    Remote<> source;
};

/// Each step is invertible, so a change to any one word changes the sum.
inline std::uint64_t checksum_of(Bytes message) {
    std::uint64_t sum = message.size();
    const auto add = [&](const std::byte* bytes, std::size_t size) {
        std::uint64_t word = 0;
        std::memcpy(&word, bytes, size);
        sum = (sum ^ word) * 0x9e37'79b9'7f4a'7c15U;
        sum ^= sum >> 29U;
    };
    std::size_t at = sizeof ArchiveHeader::checksum;
    for (; at + 8 <= message.size(); at += 8) {
        add(message.data() + at, 8);
    }
    add(message.data() + at, message.size() - at);
    return sum;
}

inline void seal(std::span<std::byte> message) {
    const std::uint64_t sum = checksum_of(message);
    std::memcpy(message.data(), &sum, sizeof sum);
}

[[noreturn, gnu::cold]] inline void throw_bad_archive(const std::string& what) {
    throw Error{FERRY_ERR_PROTOCOL, "the archive is damaged, or holds other types than were asked for: " + what};
}

}  // namespace detail
}  // namespace ferry

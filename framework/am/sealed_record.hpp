// Self-validating records: a checksum shows that one has arrived whole, in whatever order a put's words land.
//
//   word 0: tag and size     word 1: checksum     then the payload, padded to the alignment
//
// Each word is masked with a number that depends on its position in the stream. So a word of an earlier lap
// never passes for one that is still on its way, even when the same payload is sent again.
#pragma once

#include <optional>
#include <vector>

#include <ferry/kit/plugin.hpp>
#include <ferry/kit/posix.hpp>

namespace ferry::am {

/// A stream of records that wraps around a buffer whose size is a power of two.
class SealedStream {
public:
    static constexpr std::size_t header_size = 16;

    struct Record {
        std::uint32_t tag;
        kit::Bytes payload;
    };

    /// `alignment` is a power of two, and at least 8.
    SealedStream(std::span<std::byte> buffer, std::size_t alignment)
        : words_{reinterpret_cast<std::uint64_t*>(buffer.data()), buffer.size() / 8}, alignment_{alignment} {}

    [[nodiscard]] std::size_t length_of(std::size_t payload) const {
        return kit::round_up(header_size + payload, alignment_);
    }

    void write(std::uint64_t position, std::uint32_t tag, kit::Bytes payload) const;
    /// Returns nullopt unless a whole record lies there. Its payload is a copy in `scratch`.
    std::optional<Record> read(std::uint64_t position, std::vector<std::uint64_t>& scratch) const;

private:
    [[nodiscard]] std::uint64_t load(std::uint64_t index) const;
    void store(std::uint64_t index, std::uint64_t word) const;

    std::span<std::uint64_t> words_;
    std::size_t alignment_ = 8;
};

}  // namespace ferry::am

#pragma once

#include <optional>

#include "base/base.hpp"

namespace ferry::wireup {

inline constexpr std::uint16_t wire_version = 2;

/// Throws unless a peer's version is ours.
void check_wire_version(std::uint32_t version);

/// All that is needed to reach a context. Encoded, it carries the wire's version and a checksum.
struct Address {
    struct Entry {
        std::string component;
        base::Capabilities capabilities;
        std::uint32_t key_offset;
        std::string bytes;
        bool in_order_128 = false;
        bool is_late = false;
    };

    std::uint64_t id = 0;
    std::uint64_t job = 0;
    std::uint64_t node = 0;
    std::uint32_t rank = 0;
    std::uint32_t workers = 0;
    std::string host{};
    std::string processors{};
    std::vector<Entry> modules{};
    /// A few bytes that any peer may get. Where gets are ordered behind puts, that get flushes the puts.
    std::optional<ferry_btl_key> flush_target{};
    /// The eager credits, in bytes, that each rank of its job has with each of its workers at the start.
    std::uint64_t unexpected_share = 0;
    bool checksums = false;
    std::uint32_t job_size = 0;
    std::uint32_t local_size = 0;  // 0 if unknown

    /// The size of the encoded address with which the bytes begin.
    static std::size_t size_in(std::string_view bytes);

    [[nodiscard]] std::string encode() const;
    /// Throws unless the bytes are a whole address of this wire version.
    static Address decode(std::string_view bytes);
};

/// An encoded address as one word of text.
std::string address_as_text(std::string_view address);
/// Decodes such a text, even if it was wrapped or has blanks around it. Any other bytes come back as they are.
std::string address_from_any(std::string_view given);

}  // namespace ferry::wireup

#pragma once

#include <cstdint>

#include <ferry/btl.h>
#include <ferry/ferry.h>

namespace ferry::core {

/// A service is a handler of ferry's own. The layers number theirs from here, after the user's handlers.
inline constexpr std::uint32_t first_service = FERRY_HANDLERS;
inline constexpr std::uint32_t most_services = 32;
/// core's own come last. They have no data.
inline constexpr std::uint32_t hello_service = first_service + most_services - 2;  // only makes the peer accept
inline constexpr std::uint32_t goodbye_service = hello_service + 1;                // see departures.hpp

/// The longest message that is reassembled from fragments: a user's payload, with room for a frame.
inline constexpr std::size_t largest_message = FERRY_MAX_MESSAGE + 128;

/// The 32 bits that travel with every packet, as the component ABI's `tag`. A plain one-way message has only its
/// handler id.
///
///   bits 0-8 handler   9-10 kind   11 fragment   12-23 request slot   24-31 negated status
///
/// With bit 31 there is no status: the data begins with a frame, and bits 24-30 belong to the handler.
class Header {
public:
    enum Kind : std::uint32_t {
        one_way = FERRY_ONE_WAY,
        request = FERRY_REQUEST,
        reply = FERRY_REPLY,
        answer,          // ends a request to a service, or a user's request that had no reply
        control = reply  // a protocol's message to a service, which takes no credit and gets no answer
    };

    static constexpr std::uint32_t slots = 4096;

    constexpr explicit Header(std::uint32_t bits) : bits_{bits} {}
    constexpr Header(std::uint32_t handler, Kind kind, std::uint32_t slot = 0, ferry_status status = FERRY_DONE)
        : bits_{handler | kind << 9U | slot << 12U | static_cast<std::uint32_t>(-status) << 24U} {}

    [[nodiscard]] constexpr std::uint32_t bits() const { return bits_; }
    [[nodiscard]] constexpr std::uint32_t handler() const { return bits_ % FERRY_BTL_HANDLERS; }
    [[nodiscard]] constexpr bool is_service() const { return handler() >= first_service; }
    [[nodiscard]] constexpr Kind kind() const { return Kind{(bits_ >> 9U) & 3U}; }
    [[nodiscard]] constexpr std::uint32_t slot() const { return (bits_ >> 12U) % slots; }

    [[nodiscard]] constexpr ferry_status status() const {
        const int status = is_framed() ? 0 : -static_cast<int>(bits_ >> 24U);
        return status < FERRY_ERR_TRUNCATED ? FERRY_ERR_PROTOCOL : static_cast<ferry_status>(status);
    }

    /// Each fragment of a message begins with the 64-bit size of the whole.
    [[nodiscard]] constexpr bool is_fragment() const { return (bits_ & fragment_bit) != 0; }
    [[nodiscard]] constexpr Header as_fragment() const { return Header{bits_ | fragment_bit}; }

    [[nodiscard]] constexpr bool is_framed() const { return (bits_ & framed_bit) != 0; }
    [[nodiscard]] constexpr std::uint32_t frame() const { return (bits_ & ~framed_bit) >> 24U; }
    [[nodiscard]] constexpr Header framed(std::uint32_t frame) const {
        return Header{bits_ | framed_bit | frame << 24U};
    }

    /// The header of the answer to this request.
    [[nodiscard]] constexpr Header answered(ferry_status status) const { return {handler(), answer, slot(), status}; }

private:
    static constexpr std::uint32_t fragment_bit = 1U << 11U;
    static constexpr std::uint32_t framed_bit = 1U << 31U;

    std::uint32_t bits_;
};

}  // namespace ferry::core

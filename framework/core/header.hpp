#pragma once

#include <ferry/ferry.h>

namespace ferry::base {

/// Handlers of ferry's own, numbered after the user's.
enum class Service : std::uint32_t {
    echo = FERRY_HANDLERS,
    put,
    get,
    atomic,
    fetch_from,
    push_to,
    forward_atomic,
    // Of tagged messages.
    eager,
    announce,
    head,
    invite,
    body,
    written,
    received,
    ask,
    allow,
    end
};

/// What the layer above may put before the payload of a user's message.
inline constexpr std::size_t largest_frame = 128;

/// The 32 bits that travel with every message. A user's one-way message has its handler id and nothing else.
///
///   bits 0-8 handler   9-10 kind   11 piece   12-23 the request's credit   24-31 the negated status
///
/// With bit 31, there is no status: the data begins with a frame of the layer above, which bits 24-30 describe.
class Header {
public:
    /// An answer closes a request that had no reply, or one to a service.
    enum Kind : std::uint32_t { one_way = FERRY_ONE_WAY, request = FERRY_REQUEST, reply = FERRY_REPLY, answer };

    static constexpr std::uint32_t handlers = 512;
    static constexpr std::uint32_t slots = 4096;

    constexpr explicit Header(std::uint32_t bits) : bits_{bits} {}
    constexpr Header(std::uint32_t handler, Kind kind, std::uint32_t slot = 0, ferry_status status = FERRY_DONE)
        : bits_{handler | kind << 9U | slot << 12U | static_cast<std::uint32_t>(-status) << 24U} {}

    /// Tells the sender of a one-way message that it was dropped.
    static constexpr Header refusal(std::uint32_t handler, ferry_status why) { return {handler, one_way, 0, why}; }

    /// For a service that needs no credit and gives no answer. If it is lost with its endpoint, some operation fails.
    static constexpr Header signal(Service service, ferry_status status = FERRY_DONE) {
        return {static_cast<std::uint32_t>(service), reply, 0, status};
    }

    [[nodiscard]] constexpr std::uint32_t bits() const { return bits_; }
    [[nodiscard]] constexpr std::uint32_t handler() const { return bits_ % handlers; }
    [[nodiscard]] constexpr bool is_service() const { return handler() >= FERRY_HANDLERS; }
    [[nodiscard]] constexpr Kind kind() const { return Kind{(bits_ >> 9U) & 3U}; }
    [[nodiscard]] constexpr std::uint32_t slot() const { return (bits_ >> 12U) % slots; }

    [[nodiscard]] constexpr ferry_status status() const {
        const int status = is_framed() ? 0 : -static_cast<int>(bits_ >> 24U);
        return status < FERRY_ERR_TRUNCATED ? FERRY_ERR_PROTOCOL : static_cast<ferry_status>(status);
    }

    /// A streamed message is a run of pieces, of which the first begins with the 64-bit size of the whole.
    [[nodiscard]] constexpr bool is_piece() const { return (bits_ & piece_bit) != 0; }
    [[nodiscard]] constexpr Header as_piece() const { return Header{bits_ | piece_bit}; }

    [[nodiscard]] constexpr bool is_framed() const { return (bits_ & framed_bit) != 0; }
    [[nodiscard]] constexpr std::uint32_t frame() const { return (bits_ & ~framed_bit) >> 24U; }
    [[nodiscard]] constexpr Header framed(std::uint32_t frame) const {
        return Header{bits_ | framed_bit | frame << 24U};
    }

    /// Of a request.
    [[nodiscard]] constexpr Header answered(ferry_status status) const { return {handler(), answer, slot(), status}; }

private:
    static constexpr std::uint32_t piece_bit = 1U << 11U;
    static constexpr std::uint32_t framed_bit = 1U << 31U;

    std::uint32_t bits_;
};

}  // namespace ferry::base

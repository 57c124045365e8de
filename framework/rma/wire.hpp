// What the two ends of an emulated operation say to each other. Each request gets one answer, whose tag has the status.
#pragma once

#include <ferry/btl.h>

namespace ferry::emulation {

/// A place in one of the target's regions.
struct RemoteAddress {
    std::uint64_t stamp;
    std::uint64_t offset;
    std::uint32_t slot;
    std::uint32_t size;  // counts for a get; a put's data follows, and has its own
};

/// The answer holds the old value, if `fetches`.
struct AtomicRequest {
    RemoteAddress place;
    std::uint16_t op;
    std::uint16_t type;
    std::uint32_t fetches;
    ferry_atomic_value operand;
    ferry_atomic_value compare;
};

/// Asks the target to move the data itself, with a native get (for a put) or a native put (for a get).
struct AssistRequest {
    RemoteAddress place;
    std::uint64_t size;
    ferry_btl_key loan;  // the initiator's buffer
    std::uint64_t loan_offset;
};

/// Asks the target to apply an atomic through the NIC that is the region's atomic domain.
struct ForwardRequest {
    AtomicRequest atomic;
    ferry_btl_key key;
};

static_assert(sizeof(AtomicRequest) <= FERRY_BTL_MIN_SEND_SIZE && sizeof(RemoteAddress) <= FERRY_BTL_MIN_SEND_SIZE / 2);

}  // namespace ferry::emulation

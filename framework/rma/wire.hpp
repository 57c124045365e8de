// The requests of emulated operations. Each gets one answer, whose header has the status.
#pragma once

#include <ferry/kit/blocks.hpp>

#include "core/core.hpp"

namespace ferry::rma {

struct Service {
    enum Id : std::uint32_t {
        echo = core::first_service,  // empty; its answer shows that the puts before it have landed
        put,                         // RemoteAddress, then the data
        get,                         // RemoteAddress; the answer holds the data
        put_blocks,                  // RemoteBlocks, then the packed data
        get_blocks,                  // RemoteBlocks; the answer holds the packed data
        atomic,                      // AtomicRequest
        assisted_put,                // AssistRequest; the target runs a native get
        assisted_get,                // AssistRequest; the target runs a native put
        forwarded_atomic,            // ForwardRequest
        accumulate,                  // AccumulateRequest, then the operands and the compares
        end
    };
};

/// A place in one of the target's regions. With the slot memory::by_name, `stamp` is the region's name.
struct RemoteAddress {
    std::uint64_t stamp;
    std::uint64_t offset;
    std::uint32_t slot;
    std::uint32_t size;  // used only by a get
};

struct RemoteBlocks {
    RemoteAddress first;  // its size is that of all the blocks
    kit::Blocks blocks;
};

/// The answer holds the old value, if `fetches`.
struct AtomicRequest {
    RemoteAddress address;
    std::uint16_t op;
    std::uint16_t type;
    std::uint32_t fetches;
    ferry_atomic_value operand;
    ferry_atomic_value compare;
};

/// The answer holds the old values, if `fetches`.
struct AccumulateRequest {
    RemoteAddress address;  // its size is that of the elements
    std::uint16_t op;
    std::uint16_t type;
    std::uint32_t fetches;
};

/// Asks the target to move the data itself, in the direction that its module has natively.
struct AssistRequest {
    RemoteAddress address;
    std::uint64_t size;
    ferry_btl_key initiator_key;  // of the initiator's buffer
    std::uint64_t initiator_offset;
};

/// Asks the target to apply an atomic through the NIC that is the region's atomic domain.
struct ForwardRequest {
    AtomicRequest atomic;
    ferry_btl_key key;
};

static_assert(sizeof(AtomicRequest) <= FERRY_BTL_MIN_SEND_SIZE && sizeof(RemoteAddress) <= FERRY_BTL_MIN_SEND_SIZE / 2);

}  // namespace ferry::rma

// This folder is a software model of a Cray Aries NIC. It knows nothing of ferry's workers, keys or links.
//
//   Nic         the target side: registered memory, mailboxes, remote completion queues
//   Domain      the initiator side of one thread: cuts transfers into packets and schedules them
//   Connection  carries a domain's packets to one NIC, and their responses back
//   Engine      the thread that executes packets from other processes, as the hardware would
#pragma once

#include <cstddef>
#include <vector>

#include <ferry/types.h>

namespace ferry::aries {

enum class Status : std::uint32_t {
    success,
    no_resource,
    invalid_parameter,
    bad_handle,
    out_of_range,
    denied,
    unreachable,
    refused_after_report
};

enum class NicId : std::uint64_t {};
enum class MemoryHandle : std::uint64_t {};
enum class MailboxId : std::uint64_t {};

enum Right : std::uint32_t { remote_read = 1, remote_write = 2, remote_atomic = 4, local_write = 8 };

/// Opcodes and types have the numbers of <ferry/types.h>.
struct Amo {
    std::uint32_t op;
    std::uint32_t type;
    ferry_atomic_value operand;
    ferry_atomic_value compare;
};

/// Aries compares integers only as signed, and has neither logical operations nor, as its driver offered it, a swap.
constexpr bool has_amo(std::uint32_t op, std::uint32_t type) {
    const bool integer = type < FERRY_FLOAT;
    switch (op) {
        case FERRY_ATOMIC_ADD: return type < FERRY_ATOMIC_TYPES;
        case FERRY_ATOMIC_MIN:
        case FERRY_ATOMIC_MAX: return type < FERRY_ATOMIC_TYPES && type != FERRY_UINT32 && type != FERRY_UINT64;
        case FERRY_ATOMIC_AND:
        case FERRY_ATOMIC_OR:
        case FERRY_ATOMIC_XOR:
        case FERRY_ATOMIC_CSWAP: return integer;
        default: return false;
    }
}

inline constexpr std::size_t largest_payload = 32768;

struct Packet {
    enum class Kind : std::uint32_t { put, get, amo, check_put, check_amo, message, credit, datagram, shutdown };

    /// A response is its request's header with a status.
    struct Header {
        Kind kind;
        Status status = Status::success;
        std::uint64_t operation = 0;
        // The whole transfer, so that no part of one that is refused takes effect.
        MemoryHandle memory{};
        std::uint64_t address = 0;
        std::uint64_t length = 0;
        // This packet's part of it.
        std::uint64_t offset = 0;
        std::uint64_t size = 0;
        Amo amo{};
        MailboxId mailbox{};
        std::uint64_t sequence = 0;  // of a message; for a credit, how many have been released
        std::uint32_t tag = 0;       // of a message; for a datagram, the domain
        std::uint32_t lingers = 0;   // not 0: an AMO yields between its read and its write
    };

    Header header;
    std::vector<std::byte> payload{};
};

}  // namespace ferry::aries

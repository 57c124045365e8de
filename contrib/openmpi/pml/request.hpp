#pragma once

#include <algorithm>
#include <memory>
#include <mutex>

#include <ferry/ferry.h>

#include "data.hpp"

namespace ferry::openmpi::pml {

struct Peer;

/// ferry's tag holds MPI's in its low half, then the communicator's id and the sender's rank in it, 16 bits each. A
/// higher rank travels as the immediate.
struct Label {
    static constexpr std::uint32_t most_communicators = 1U << 16U;
    static constexpr int ranks_in_tag = 1 << 16;

    [[nodiscard]] std::uint64_t bits() const {
        return static_cast<std::uint32_t>(tag) | std::uint64_t{communicator->c_contextid} << 32U |
               static_cast<std::uint64_t>(communicator->c_my_rank) << 48U;
    }
    /// MPI_ANY_TAG leaves out the negative tags of collectives.
    [[nodiscard]] ferry_filter filter(ferry_peer source) const {
        constexpr std::uint64_t any_tag = 0xffff'8000'0000;
        return tag == MPI_ANY_TAG ? ferry_filter{source, Label{communicator, rank, 0}.bits(), any_tag}
                                  : ferry_filter{source, bits(), any_tag | INT32_MAX};
    }

    ompi_communicator_t* communicator;
    int rank;  // of the other side
    int tag;
};

inline void describe(const ferry_envelope& envelope, ompi_status_public_t& status) {
    status.MPI_SOURCE = static_cast<int>(envelope.has_immediate != 0 ? envelope.immediate : envelope.tag >> 48U);
    status.MPI_TAG = static_cast<int>(static_cast<std::uint32_t>(envelope.tag));
    status._ucount = envelope.size;
    status._cancelled = 0;
}

/// Describes the end of a receive into `room` bytes.
inline void describe(ferry_status outcome, const ferry_envelope& envelope, std::size_t room,
                     ompi_status_public_t& status) {
    if (outcome >= 0 || outcome == FERRY_ERR_TRUNCATED) [[likely]] {
        describe(envelope, status);
        status._ucount = std::min<std::size_t>(envelope.size, room);
        status.MPI_ERROR = outcome >= 0 ? MPI_SUCCESS : MPI_ERR_TRUNCATE;
    } else if (outcome == FERRY_ERR_CANCELLED) {
        status = {MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_SUCCESS, 1, 0};
    } else {
        status = {MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_ERR_OTHER, 0, 0};
    }
}

/// Locks a mutex under MPI_THREAD_MULTIPLE.
[[nodiscard]] inline std::unique_lock<std::mutex> lock_if_threaded(std::mutex& mutex) {
    return opal_using_threads() ? std::unique_lock{mutex} : std::unique_lock<std::mutex>{};
}

/// A send or a receive. It goes back to a pool once neither Open MPI nor an operation under way holds it.
// NOLINTNEXTLINE(misc-multiple-inheritance): both are C structs
struct Request : ompi_request_t, ferry_completion {
    /// For Open MPI to hold.
    static Request& make(const Data& data, const Label& label, bool persistent);
    static void free_pool() noexcept;

    /// Each operation runs from begin() to finish(), which tells Open MPI.
    void begin() {
        req_state = OMPI_REQUEST_ACTIVE;
        req_complete = REQUEST_PENDING;
        status = FERRY_DONE;
        OPAL_THREAD_ADD_FETCH32(&holders, 1);
    }
    void finish() noexcept;
    void release() noexcept;

    /// Sets `memory` to the data itself, or else to a bounce buffer. Returns whether it is the latter.
    bool choose_memory();

    Data data{};
    Label label{};
    bool receives = false;
    mca_pml_base_send_mode_t mode = MCA_PML_BASE_SEND_STANDARD;
    Peer* peer = nullptr;  // null for any source
    ferry_segment memory{};
    ferry_envelope envelope{};
    std::uint64_t ticket = 0;             // of a matched probe
    std::unique_ptr<std::byte[]> bounce;  // NOLINT(*-avoid-c-arrays)
    bool is_in_attached_buffer = false;
    std::int32_t holders = 0;
    Request* next = nullptr;  // in the pool, or among those to finish
};

}  // namespace ferry::openmpi::pml

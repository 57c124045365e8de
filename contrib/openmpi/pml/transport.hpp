#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "context.hpp"
#include "request.hpp"

namespace ferry::openmpi::pml {

struct Peer {
    ferry_peer id;
    bool is_open = false;  // it has been reached, and has no backlog
    std::deque<Request*> backlog{};
};

}  // namespace ferry::openmpi::pml

/// A communicator's peers by rank, each null until its first use.
struct mca_pml_comm_t : std::vector<std::atomic<ferry::openmpi::pml::Peer*>> {
    using vector::vector;
};

namespace ferry::openmpi::pml {

/// The process's context and worker, shared by all of Open MPI's threads.
///
/// Open MPI posts while it holds locks that the callbacks of its requests take. So a request is finished only after the
/// worker's lock has been released.
class Transport {
public:
    /// Throws if ferry cannot start.
    explicit Transport(mca_base_component_t& component);

    /// Throws if the process does not use this PML. Null for MPI_ANY_SOURCE.
    Peer* peer_of(const Label& label) {
        if (label.rank == MPI_ANY_SOURCE) {
            return nullptr;
        }
        Peer* const known =
            (*label.communicator->c_pml_comm)[static_cast<std::size_t>(label.rank)].load(std::memory_order_acquire);
        return known != nullptr ? known : &add_peer(label.communicator, label.rank);
    }

    /// The fast path, which needs no request. False if the message cannot be copied and sent now.
    bool send_at_once(Peer& peer, const Label& label, const void* data, std::size_t size) {
        const auto lock = lock_if_threaded(mutex_);
        return peer.is_open && label.communicator->c_my_rank < Label::ranks_in_tag &&
               ferry_tag_send(worker(), peer.id, label.bits(), data, size, FERRY_SEND_AT_ONCE, nullptr) == FERRY_DONE;
    }

    /// The fast path of a blocking receive, which needs no request either. Not for a program with threads.
    ompi_status_public_t receive_and_wait(const Label& label, void* data, std::size_t size) {
        const ferry_filter filter = label.filter(source_of(peer_of(label)));
        ferry_envelope envelope;
        ferry_completion completion{
            [](ferry_completion* self, ferry_status status) { self->status = noted(status, true); }, 0, FERRY_DONE};
        const ferry_status posted =
            noted(ferry_tag_receive(worker(), &filter, data, size, &envelope, &completion), true);
        while (completion.pending != 0) {
            poll();
        }
        ompi_status_public_t status;
        describe(posted == FERRY_POSTED ? completion.status : posted, envelope, size, status);
        return status;
    }

    /// These three take a request that has begun. A send waits in its peer's backlog while ferry has no room.
    void send(Request& request);
    void receive(Request& request) {
        const ferry_filter filter = request.label.filter(source_of(request.peer));
        post(request, [&] {
            return ferry_tag_receive(worker(), &filter, request.memory.data, request.memory.size, &request.envelope,
                                     &request);
        });
    }
    void redeem(Request& request) {
        post(request, [&] { return ferry_tag_redeem(worker(), request.ticket, &request.memory, 1, &request); });
    }

    /// Returns whether it has found a message.
    bool probe(const Label& label, ferry_envelope& envelope, std::uint64_t* ticket);
    void cancel(Request& request);

    int progress() noexcept {
        Request* ended = nullptr;
        int events = 0;
        if (const bool threaded = opal_using_threads(); !threaded || mutex_.try_lock()) [[likely]] {
            events = ferry_progress(worker());
            events += backlogged_.empty() ? 0 : drain_backlogs();
            ended = std::exchange(first_ended_, nullptr);
            if (threaded) {
                mutex_.unlock();
            }
        }
        while (ended != nullptr) {
            std::exchange(ended, ended->next)->finish();
        }
        return events;
    }

    /// For a loop that waits. Open MPI's own progress, which serves windows and collectives too, is slower.
    void poll() noexcept {
        constexpr unsigned polls_per_opal_progress = 8;
        if (opal_using_threads() || ++polls_ % polls_per_opal_progress == 0) {
            opal_progress();
        } else {
            progress();
        }
    }

    /// The callback of every request's completion.
    static void completed(ferry_completion* completion, ferry_status status) noexcept;

private:
    static ferry_peer source_of(const Peer* peer) { return peer != nullptr ? peer->id : ferry_peer{FERRY_ANY_RANK, 0}; }
    /// Prints the reason of a failure, since the error handler of an MPI call shows only a code.
    static ferry_status noted(ferry_status status, bool receives) noexcept {
        if (status < 0 && status != FERRY_ERR_TRUNCATED && (!receives || status != FERRY_ERR_CANCELLED)) [[unlikely]] {
            report(ferry_last_error());
        }
        return status;
    }
    static void report(const char* reason) { opal_output(0, "pml ferry: %s", reason); }

    [[nodiscard]] ferry_worker* worker() const { return context_.worker(); }

    template <class Call>
    void post(Request& request, Call call) {
        const ferry_status status = [&] {
            const auto lock = lock_if_threaded(mutex_);
            return call();
        }();
        if (status != FERRY_POSTED) {
            request.status = noted(status, request.receives);
            request.finish();
        }
    }

    Peer& add_peer(ompi_communicator_t* communicator, int rank);
    ferry_status try_send(Request& request);
    int drain_backlogs() noexcept;

    std::mutex peers_mutex_;
    std::map<std::pair<opal_jobid_t, opal_vpid_t>, Peer> peers_;

    std::mutex mutex_;  // for the rest, and for the peers' backlogs
    std::vector<Peer*> backlogged_;
    Request* first_ended_ = nullptr;
    Request* last_ended_ = nullptr;
    unsigned polls_ = 0;
    Context context_;
};

/// Set from the component's initialisation to its end. Open MPI's calls have no argument for it.
inline Transport* transport = nullptr;

}  // namespace ferry::openmpi::pml

#include "transport.hpp"

#include <stdexcept>

namespace ferry::openmpi::pml {

// A program may probe, or cancel a receive, after the source has finalised.
Transport::Transport(mca_base_component_t& component) : context_{component, FERRY_WORKER_KEEPS_RECEIVES} {
    check(ferry_set_error_handler(
        worker(), [](void*, ferry_peer, ferry_status, const char* text) { report(text); }, nullptr));
}

Peer& Transport::add_peer(ompi_communicator_t* communicator, int rank) {
    const opal_proc_t& process = ompi_comm_peer_lookup(communicator, rank)->super;
    const std::pair name{process.proc_name.jobid, process.proc_name.vpid};
    const auto lock = lock_if_threaded(peers_mutex_);
    auto known = peers_.find(name);
    if (known == peers_.end()) {
        const std::optional<ferry_peer> id = context_.add_peer(process);
        if (!id) {
            throw std::runtime_error{"rank " + std::to_string(rank) + " does not use this PML"};
        }
        known = peers_.emplace(name, Peer{*id}).first;
    }
    (*communicator->c_pml_comm)[static_cast<std::size_t>(rank)].store(&known->second, std::memory_order_release);
    return known->second;
}

// It connects first, or the message would wait for this process's next MPI call.
ferry_status Transport::try_send(Request& request) {
    const ferry_peer to = request.peer->id;
    if (const ferry_status status = request.peer->is_open ? FERRY_DONE : ferry_connect(worker(), to);
        status != FERRY_DONE) {
        return status;
    }
    const std::uint32_t flags = request.mode == MCA_PML_BASE_SEND_SYNCHRONOUS ? unsigned{FERRY_SEND_SYNCHRONOUS} : 0U;
    const int own_rank = request.label.communicator->c_my_rank;
    return own_rank < Label::ranks_in_tag
               ? ferry_tag_send(worker(), to, request.label.bits(), request.memory.data, request.memory.size, flags,
                                &request)
               : ferry_tag_send_immediate(worker(), to, request.label.bits(), static_cast<std::uint64_t>(own_rank),
                                          &request.memory, 1, flags, &request);
}

void Transport::send(Request& request) {
    post(request, [&] {
        Peer& peer = *request.peer;
        const ferry_status status = peer.backlog.empty() ? try_send(request) : FERRY_RETRY;
        peer.is_open = status == FERRY_DONE || status == FERRY_POSTED;
        if (status != FERRY_RETRY) {
            return status;
        }
        backlogged_.reserve(backlogged_.size() + 1);
        peer.backlog.push_back(&request);
        if (peer.backlog.size() == 1) {
            backlogged_.push_back(&peer);
        }
        return FERRY_POSTED;
    });
}

int Transport::drain_backlogs() noexcept {
    int sent = 0;
    std::erase_if(backlogged_, [&](Peer* peer) {
        for (; !peer->backlog.empty(); peer->backlog.pop_front(), ++sent) {
            const ferry_status status = try_send(*peer->backlog.front());
            if (status == FERRY_RETRY) {
                return false;
            }
            if (status != FERRY_POSTED) {
                completed(peer->backlog.front(), status);
            }
        }
        return true;
    });
    return sent;
}

bool Transport::probe(const Label& label, ferry_envelope& envelope, std::uint64_t* ticket) {
    const ferry_filter filter = label.filter(source_of(peer_of(label)));
    const auto lock = lock_if_threaded(mutex_);
    const ferry_status status = ferry_tag_probe(worker(), &filter, &envelope, ticket);
    if (status < 0) [[unlikely]] {
        check(status);
    }
    return status == FERRY_DONE;
}

void Transport::cancel(Request& request) {
    const auto lock = lock_if_threaded(mutex_);
    ferry_tag_cancel(worker(), &request, nullptr);
}

void Transport::completed(ferry_completion* completion, ferry_status status) noexcept {
    auto& request = static_cast<Request&>(*completion);
    request.status = noted(status, request.receives);
    request.next = nullptr;
    (transport->first_ended_ != nullptr ? transport->last_ended_->next : transport->first_ended_) = &request;
    transport->last_ended_ = &request;
}

}  // namespace ferry::openmpi::pml

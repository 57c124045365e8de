// MPI's point-to-point calls, as ferry's tagged messages.
#include "calls.hpp"

#include <span>

#include "transport.hpp"

namespace ferry::openmpi::pml {
namespace {

using Communicator = ompi_communicator_t;
using Mode = mca_pml_base_send_mode_t;

struct NoBufferSpace : std::runtime_error {
    NoBufferSpace() : std::runtime_error{"the attached buffer has no room for a buffered send"} {}
};

/// The entry for Open MPI's table: it turns an exception into a code.
template <auto Function, class... Arguments>
[[gnu::flatten]] int entry(Arguments... arguments) noexcept {
    try {
        return Function(arguments...);
    } catch (const NoBufferSpace&) {
        return OMPI_ERR_BUFFER;
    } catch (const std::bad_alloc&) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    } catch (const std::exception& problem) {
        opal_output(0, "pml ferry: %s", problem.what());
        return OMPI_ERR_UNREACH;
    }
}

struct Release {
    void operator()(Request* request) const { request->release(); }
};
using Held = std::unique_ptr<Request, Release>;

Held make_request(const Data& data, const Label& label, bool persistent, bool receives,
                  Mode mode = MCA_PML_BASE_SEND_STANDARD) {
    Peer* const peer = transport->peer_of(label);
    Held request{&Request::make(data, label, persistent)};
    request->peer = peer;
    request->receives = receives;
    request->mode = mode;
    return request;
}

int hand_over(const ompi_status_public_t& outcome, ompi_status_public_t* status) {
    if (status != MPI_STATUS_IGNORE) {
        OMPI_COPY_STATUS(status, outcome, false);
    }
    return outcome.MPI_ERROR;
}

int wait(Held request, ompi_status_public_t* status) {
    if (opal_using_threads()) {
        ompi_request_wait_completion(request.get());
    }
    while (!REQUEST_COMPLETE(request)) {
        transport->poll();
    }
    return hand_over(request->req_status, status);
}

// ---- Sending ----

bool send_at_once(const Data& data, const Label& label, Mode mode) {
    return mode != MCA_PML_BASE_SEND_SYNCHRONOUS && data.is_contiguous() &&
           transport->send_at_once(*transport->peer_of(label), label, data.start(), data.size());
}

// A request of our own sends the copy in the attached buffer, and the program's is complete at once.
[[gnu::noinline]] void start_buffered(Request& request) {
    const Held copy = make_request(request.data, request.label, false, false);
    copy->memory = {nullptr, request.data.size()};
    if (copy->memory.size != 0) {
        copy->memory.data = mca_pml_base_bsend_request_alloc_buf(copy->memory.size);
        if (copy->memory.data == nullptr) {
            throw NoBufferSpace{};
        }
        copy->is_in_attached_buffer = true;
        request.data.pack(copy->memory.data);
    }
    copy->begin();
    transport->send(*copy);
    request.begin();
    request.finish();
}

void start_send(Request& request) {
    if (request.mode == MCA_PML_BASE_SEND_BUFFERED) {
        start_buffered(request);
        return;
    }
    if (request.choose_memory()) {
        request.data.pack(request.memory.data);
    }
    request.begin();
    transport->send(request);
}

[[gnu::noinline]] Held send_by_request(Data data, Label label, Mode mode) {
    Held request = make_request(data, label, false, false, mode);
    start_send(*request);
    return request;
}

int send(const void* buffer, std::size_t count, ompi_datatype_t* type, int rank, int tag, Mode mode,
         Communicator* communicator) {
    return send_at_once({buffer, count, type}, {communicator, rank, tag}, mode)
               ? OMPI_SUCCESS
               : wait(send_by_request({buffer, count, type}, {communicator, rank, tag}, mode), MPI_STATUS_IGNORE);
}

int post_send(const void* buffer, std::size_t count, ompi_datatype_t* type, int rank, int tag, Mode mode,
              Communicator* communicator, ompi_request_t** request) {
    *request = send_at_once({buffer, count, type}, {communicator, rank, tag}, mode)
                   ? &ompi_request_empty
                   : send_by_request({buffer, count, type}, {communicator, rank, tag}, mode).release();
    return OMPI_SUCCESS;
}

int prepare_send(const void* buffer, std::size_t count, ompi_datatype_t* type, int rank, int tag, Mode mode,
                 Communicator* communicator, ompi_request_t** request) {
    *request = make_request({buffer, count, type}, {communicator, rank, tag}, true, false, mode).release();
    return OMPI_SUCCESS;
}

// ---- Receiving ----

void start_receive(Request& request) {
    request.choose_memory();
    request.begin();
    transport->receive(request);
}

Held receive_by_request(const Data& data, const Label& label) {
    Held request = make_request(data, label, false, true);
    start_receive(*request);
    return request;
}

int receive(void* buffer, std::size_t count, ompi_datatype_t* type, int rank, int tag, Communicator* communicator,
            ompi_status_public_t* status) {
    const Data data{buffer, count, type};
    return !opal_using_threads() && data.is_contiguous()
               ? hand_over(transport->receive_and_wait({communicator, rank, tag}, data.start(), data.size()), status)
               : wait(receive_by_request(data, {communicator, rank, tag}), status);
}

int post_receive(void* buffer, std::size_t count, ompi_datatype_t* type, int rank, int tag, Communicator* communicator,
                 ompi_request_t** request) {
    *request = receive_by_request({buffer, count, type}, {communicator, rank, tag}).release();
    return OMPI_SUCCESS;
}

int prepare_receive(void* buffer, std::size_t count, ompi_datatype_t* type, int rank, int tag,
                    Communicator* communicator, ompi_request_t** request) {
    *request = make_request({buffer, count, type}, {communicator, rank, tag}, true, true).release();
    return OMPI_SUCCESS;
}

int start(std::size_t count, ompi_request_t** requests) {
    for (ompi_request_t* each : std::span{requests, count}) {
        if (each != nullptr && each->req_type == OMPI_REQUEST_PML) {
            auto& request = *static_cast<Request*>(each);
            (request.receives ? start_receive : start_send)(request);
        }
    }
    return OMPI_SUCCESS;
}

// ---- Probing ----

/// An MPI_Message. It is not from Open MPI's pool, whose inline code depends on the flags that Open MPI was built with.
struct Claim : ompi_message_t {
    Claim(Communicator* communicator, const ferry_envelope& its_envelope, std::uint64_t its_ticket)
        : ompi_message_t{}, envelope{its_envelope}, ticket{its_ticket} {
        m_f_to_c_index = MPI_UNDEFINED;
        comm = communicator;
        OBJ_RETAIN(comm);
    }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() {
        if (m_f_to_c_index != MPI_UNDEFINED) {
            opal_pointer_array_set_item(&ompi_message_f_to_c_table, m_f_to_c_index, nullptr);
        }
        OBJ_RELEASE(comm);
    }

    ferry_envelope envelope;
    std::uint64_t ticket;
};

// Given a `message`, it is a matched probe.
bool probe_once(const Label& label, ompi_message_t** message, ompi_status_public_t* status) {
    ferry_envelope envelope;
    std::uint64_t ticket = 0;
    if (transport->poll(); !transport->probe(label, envelope, message != nullptr ? &ticket : nullptr)) {
        return false;
    }
    if (status != MPI_STATUS_IGNORE) {
        describe(envelope, *status);
    }
    if (message != nullptr) {
        *message = new Claim{label.communicator, envelope, ticket};
    }
    return true;
}

int try_matched_probe(int rank, int tag, Communicator* communicator, int* matched, ompi_message_t** message,
                      ompi_status_public_t* status) {
    *matched = probe_once({communicator, rank, tag}, message, status) ? 1 : 0;
    if (*matched == 0 && message != nullptr) {
        *message = MPI_MESSAGE_NULL;
    }
    return OMPI_SUCCESS;
}

int matched_probe(int rank, int tag, Communicator* communicator, ompi_message_t** message,
                  ompi_status_public_t* status) {
    while (!probe_once({communicator, rank, tag}, message, status)) {
    }
    return OMPI_SUCCESS;
}

int try_probe(int rank, int tag, Communicator* communicator, int* matched, ompi_status_public_t* status) {
    return try_matched_probe(rank, tag, communicator, matched, nullptr, status);
}

int probe(int rank, int tag, Communicator* communicator, ompi_status_public_t* status) {
    return matched_probe(rank, tag, communicator, nullptr, status);
}

Held receive_claimed(const Data& data, ompi_message_t*& message) {
    Held request = make_request(data, {message->comm, MPI_ANY_SOURCE, MPI_ANY_TAG}, false, true);
    request->choose_memory();
    const std::unique_ptr<Claim> claim{static_cast<Claim*>(std::exchange(message, MPI_MESSAGE_NULL))};
    request->envelope = claim->envelope;
    request->ticket = claim->ticket;
    request->begin();
    transport->redeem(*request);
    return request;
}

int matched_receive(void* buffer, std::size_t count, ompi_datatype_t* type, ompi_message_t** message,
                    ompi_status_public_t* status) {
    return wait(receive_claimed({buffer, count, type}, *message), status);
}

int post_matched_receive(void* buffer, std::size_t count, ompi_datatype_t* type, ompi_message_t** message,
                         ompi_request_t** request) {
    *request = receive_claimed({buffer, count, type}, *message).release();
    return OMPI_SUCCESS;
}

// ---- Communicators ----

int add_communicator(Communicator* communicator) {
    communicator->c_pml_comm =
        new mca_pml_comm_t(static_cast<std::size_t>(communicator->c_remote_group->grp_proc_count));
    return OMPI_SUCCESS;
}

int remove_communicator(Communicator* communicator) {
    delete std::exchange(communicator->c_pml_comm, nullptr);
    return OMPI_SUCCESS;
}

}  // namespace

int start_requests(std::size_t count, ompi_request_t** requests) noexcept { return entry<start>(count, requests); }

void offer_calls(mca_pml_base_module_t& module) {
    module.pml_add_comm = entry<add_communicator>;
    module.pml_del_comm = entry<remove_communicator>;
    module.pml_send = entry<send>;
    module.pml_isend = entry<post_send>;
    module.pml_isend_init = entry<prepare_send>;
    module.pml_recv = entry<receive>;
    module.pml_irecv = entry<post_receive>;
    module.pml_irecv_init = entry<prepare_receive>;
    module.pml_start = start_requests;
    module.pml_probe = entry<probe>;
    module.pml_iprobe = entry<try_probe>;
    module.pml_mprobe = entry<matched_probe>;
    module.pml_improbe = entry<try_matched_probe>;
    module.pml_mrecv = entry<matched_receive>;
    module.pml_imrecv = entry<post_matched_receive>;
    module.pml_max_contextid = Label::most_communicators - 1;
    module.pml_max_tag = INT32_MAX;
}

}  // namespace ferry::openmpi::pml

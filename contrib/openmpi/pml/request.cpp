#include "request.hpp"

#include <utility>

#include "calls.hpp"
#include "transport.hpp"

namespace ferry::openmpi::pml {
namespace {

std::mutex pool_mutex;
Request* pool = nullptr;

int free_request(ompi_request_t** request) noexcept {
    static_cast<Request*>(std::exchange(*request, MPI_REQUEST_NULL))->release();
    return OMPI_SUCCESS;
}

// A send cannot be cancelled, as under ob1.
int cancel_request(ompi_request_t* request, int /*complete*/) noexcept {
    transport->cancel(*static_cast<Request*>(request));
    return OMPI_SUCCESS;
}

[[gnu::noinline]] Request* create() {
    auto* const request = new Request{};
    OBJ_CONSTRUCT(static_cast<ompi_request_t*>(request), ompi_request_t);
    request->req_type = OMPI_REQUEST_PML;
    request->req_start = start_requests;
    request->req_free = free_request;
    request->req_cancel = cancel_request;
    request->callback = Transport::completed;
    return request;
}

Request* take_spare() {
    const auto lock = lock_if_threaded(pool_mutex);
    return pool != nullptr ? std::exchange(pool, pool->next) : nullptr;
}

}  // namespace

Request& Request::make(const Data& data, const Label& label, bool persistent) {
    Request* const spare = take_spare();
    Request& request = *(spare != nullptr ? spare : create());
    OMPI_REQUEST_INIT(&request, persistent);
    request.req_mpi_object.comm = label.communicator;
    request.req_status = {MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_SUCCESS, 0, 0};
    request.data.buffer = data.buffer;
    request.data.count = data.count;
    request.data.type = data.type;
    request.label.communicator = label.communicator;
    request.label.rank = label.rank;
    request.label.tag = label.tag;
    request.holders = 1;
    OBJ_RETAIN(label.communicator);
    OMPI_DATATYPE_RETAIN(data.type);
    return request;
}

void Request::free_pool() noexcept {
    while (Request* const request = take_spare()) {
        OBJ_DESTRUCT(static_cast<ompi_request_t*>(request));
        delete request;
    }
}

bool Request::choose_memory() {
    memory.size = data.size();
    if (data.is_contiguous()) [[likely]] {
        memory.data = data.start();
        return false;
    }
    bounce = std::make_unique_for_overwrite<std::byte[]>(memory.size);  // NOLINT(*-avoid-c-arrays)
    memory.data = bounce.get();
    return true;
}

void Request::finish() noexcept {
    if (receives) {
        describe(status, envelope, memory.size, req_status);
    } else {
        req_status.MPI_ERROR = status >= 0 ? MPI_SUCCESS : MPI_ERR_OTHER;
    }
    if (bounce) [[unlikely]] {
        data.unpack(bounce.get(), req_status._ucount);  // which is 0 for a send
        bounce.reset();
    }
    if (std::exchange(is_in_attached_buffer, false)) [[unlikely]] {
        mca_pml_base_bsend_request_free(memory.data);
    }
    ompi_request_complete(this, true);
    release();
}

void Request::release() noexcept {
    if (OPAL_THREAD_ADD_FETCH32(&holders, -1) != 0) {
        return;
    }
    OMPI_REQUEST_FINI(this);
    OBJ_RELEASE(label.communicator);
    OMPI_DATATYPE_RELEASE(data.type);
    const auto lock = lock_if_threaded(pool_mutex);
    next = std::exchange(pool, this);
}

}  // namespace ferry::openmpi::pml

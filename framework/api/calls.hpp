// How an exported function enters a worker.
#pragma once

#include "api/arguments.hpp"
#include "api/forks.hpp"
#include "api/worker.hpp"

namespace ferry::api {

/// Whether a call may use the worker with no lock. The hottest calls test this and their fast path first, and jump to
/// a separate function otherwise, so that they save few registers.
[[gnu::always_inline]] inline bool is_unshared(const ferry_worker* worker) {
    return worker != nullptr && !worker->is_shared();
}

/// Null if the call needs a lock, a test for device memory or a first contact.
[[gnu::always_inline]] inline core::Endpoint* endpoint_for_fast_path(const ferry_worker* worker, ferry_peer peer) {
    return is_unshared(worker) && !worker->finder.may_find() ? worker->core.find_endpoint(peer) : nullptr;
}

template <class Call>
[[gnu::always_inline]] inline ferry_status call(ferry_worker* worker, Call body) {
    if (worker == nullptr) [[unlikely]] {
        return null_argument("worker");
    }
    if (worker->is_inherited()) [[unlikely]] {
        return refuse_inherited();
    }
    return worker->enter([=] { return guard(body); });
}

/// For an active message. Its data is copied at once, so it must not lie on a device.
template <class Call>
[[gnu::always_inline]] inline ferry_status call_with_data(ferry_worker* worker, const void* data, std::size_t size,
                                                          Call body) {
    return call(worker, [=] { return worker->finder.finds(data, size) ? am::refuse_device_memory() : body(); });
}

template <class Call>
[[gnu::always_inline]] inline ferry_status call_with_key(ferry_worker* worker, const ferry_key* key, Call body) {
    if (key == nullptr) [[unlikely]] {
        return null_argument("key");
    }
    return call(worker, [=] { return body(worker->one_sided, memory::btl_key_of(*key)); });
}

template <class Call>
[[gnu::always_inline]] inline ferry_status call_and_poll(ferry_worker* worker, Call body) {
    return call(worker, [=] {
        if (!worker->core.may_poll()) [[unlikely]] {
            return support::fail(FERRY_ERR_MISUSE, "{}",
                                 worker->core.reserved() != nullptr
                                     ? "a message is reserved; commit or abandon it before waiting"
                                     : "a handler or callback cannot wait; use a non-blocking call");
        }
        return body();
    });
}

template <class Call>
[[gnu::always_inline]] inline ferry_status call_with_reservation(ferry_worker* worker, Call body) {
    return call(worker, [=] {
        const ferry_status status = support::guard(body);
        worker->follow_reservation();
        return status;
    });
}

}  // namespace ferry::api

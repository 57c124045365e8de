// The exported functions of a worker.
#include "api/calls.hpp"

using namespace ferry;
using namespace ferry::api;
using Kind = base::Transfer::Kind;

ferry_status ferry_worker_destroy(ferry_worker* worker) {
    if (worker == nullptr) {
        return FERRY_DONE;
    }
    if (!worker->lent()) {
        return to_caller(support::fail(FERRY_ERR_MISUSE, "this worker has been destroyed already"));
    }
    ferry_abandon(worker);
    const ferry_status allowed = call_and_poll(worker, [] { return FERRY_DONE; });
    return allowed < 0 ? allowed : guard([&] { return worker->take_back(); });
}

uint32_t ferry_worker_index(const ferry_worker* worker) { return worker != nullptr ? worker->core.index : 0; }

namespace {

[[gnu::always_inline]] inline int poll(ferry_worker& worker) {
    return worker.core.may_poll() ? worker.waiter.poll() : 0;
}

[[gnu::noinline]] int poll_shared(ferry_worker* worker) {
    return worker == nullptr || worker->is_inherited() ? 0 : worker->enter([=] { return poll(*worker); });
}

}  // namespace

int ferry_progress(ferry_worker* worker) {
    return worker != nullptr && !worker->is_shared() ? poll(*worker) : poll_shared(worker);
}

[[gnu::flatten]] ferry_status ferry_wait(ferry_worker* worker, ferry_completion* completion, int64_t timeout_ns) {
    if (completion == nullptr) [[unlikely]] {
        return null_argument("completion");
    }
    return call_and_poll(worker, [=] {
        return completion->pending == 0 ? worker->core.completions.collect(*completion)
                                        : worker->waiter.wait(*completion, timeout_ns);
    });
}

ferry_status ferry_forget(ferry_worker* worker, ferry_completion* completion) {
    return call_with_reservation(worker, [=] {
        base::Worker& core = worker->core;
        worker->protocols.receiver.withdraw(required(completion, "completion"));
        core.watches.withdraw(*completion);
        if (completion->pending != 0 && !core.is_polling()) {
            core.messenger.abandon();
            worker->follow_reservation();
        }
        const ferry_status status = completion->pending != 0 && core.may_poll()
                                        ? worker->waiter.wait(*completion, FERRY_FOREVER)
                                        : core.completions.collect(*completion);
        const bool goes_on = std::exchange(completion->pending, 0) != 0;
        if (goes_on) {
            core.detach(*completion);
        }
        if (status < 0 && status != FERRY_ERR_CANCELLED && completion->callback == nullptr) {
            core.completions.postpone([&core, failure = Error{status, support::last_error()}] {
                core.completions.raise({UINT32_MAX, 0}, failure);
            });
        }
        return goes_on ? FERRY_POSTED : FERRY_DONE;
    });
}

ferry_status ferry_wait_room(ferry_worker* worker, int64_t timeout_ns) {
    return call_and_poll(worker, [=] { return worker->waiter.wait_room(timeout_ns); });
}

[[gnu::flatten]] ferry_status ferry_wait_any(ferry_worker* worker, int64_t timeout_ns) {
    return call_and_poll(worker, [=] { return worker->waiter.wait_any(timeout_ns); });
}

ferry_status ferry_watch_room(ferry_worker* worker, ferry_completion* completion) {
    return call(worker, [=] {
        worker->core.endpoints.check_open();
        return worker->core.watches.add(nullptr, required(completion, "completion"));
    });
}

ferry_status ferry_watch_peer(ferry_worker* worker, ferry_peer peer, ferry_completion* completion) {
    return call(worker, [=] {
        return worker->core.watches.add(&worker->core.endpoints.listen_to(peer), required(completion, "completion"));
    });
}

ferry_status ferry_run_as_handler(ferry_worker* worker, void (*function)(void* arg), void* arg) {
    return function != nullptr ? call(worker, [=] { worker->core.run_as_handler(function, arg); })
                               : null_argument("function");
}

int ferry_worker_descriptor(const ferry_worker* worker) { return worker != nullptr ? worker->waiter.descriptor() : -1; }

ferry_status ferry_worker_arm(ferry_worker* worker) {
    return call_and_poll(worker, [=] { return worker->waiter.arm() ? FERRY_DONE : FERRY_RETRY; });
}

void ferry_worker_wake(ferry_worker* worker) {
    if (worker != nullptr && !worker->is_inherited()) {
        worker->waiter.wake();
    }
}

ferry_status ferry_set_error_handler(ferry_worker* worker, ferry_error_handler handler, void* arg) {
    return call(worker, [=] { worker->core.completions.set_error_handler(handler, arg); });
}

ferry_status ferry_connect(ferry_worker* worker, ferry_peer peer) {
    return call(worker, [=] {
        const base::Endpoint& endpoint = worker->core.endpoints.get(peer);
        return endpoint.connecting && !endpoint.failure ? FERRY_RETRY : endpoint.refuse();
    });
}

ferry_status ferry_set_handler(ferry_worker* worker, uint32_t id, ferry_handler handler, void* arg) {
    return call(worker, [=] {
        base::Messenger::check_handler(id);
        worker->core.inbox.set_handler(id, handler, arg);
    });
}

ferry_status ferry_refuse_messages(ferry_worker* worker, uint32_t id) {
    return call(worker, [=] {
        base::Messenger::check_handler(id);
        worker->core.inbox.refuse(id);
    });
}

[[gnu::flatten]] ferry_status ferry_send(ferry_worker* worker, ferry_peer peer, uint32_t handler, const void* data,
                                         size_t size) {
    return call_with_data(worker, data, size, [=] { return worker->core.messenger.send(peer, handler, data, size); });
}

ferry_status ferry_request(ferry_worker* worker, ferry_peer peer, uint32_t handler, const void* data, size_t size,
                           ferry_completion* completion) {
    return call_with_data(worker, data, size,
                          [=] { return worker->core.messenger.request(peer, handler, data, size, completion); });
}

ferry_status ferry_reply(ferry_worker* worker, uint32_t handler, const void* data, size_t size,
                         ferry_completion* completion) {
    return call_with_data(worker, data, size,
                          [=] { return worker->core.messenger.reply(handler, data, size, completion); });
}

ferry_status ferry_reserve(ferry_worker* worker, ferry_peer peer, uint32_t kind, size_t size, void** buffer) {
    return call_with_reservation(
        worker, [=] { return worker->core.messenger.reserve(peer, kind, size, required(buffer, "buffer")); });
}

ferry_status ferry_commit(ferry_worker* worker, uint32_t handler, size_t size, ferry_completion* completion) {
    return call_with_reservation(worker, [=] { return worker->core.messenger.commit(handler, size, completion); });
}

void ferry_abandon(ferry_worker* worker) {
    call_with_reservation(worker, [=] { worker->core.messenger.abandon(); });
}

[[gnu::flatten]] ferry_status ferry_put(ferry_worker* worker, const ferry_key* key, uint64_t offset, const void* source,
                                        size_t size, uint32_t flags, ferry_completion* completion) {
    return call_with_key(worker, key, [=](base::OneSided& rma, const ferry_btl_key& to) {
        return rma.move<Kind::put>(to, offset, const_cast<void*>(source), size, flags, completion);
    });
}

[[gnu::flatten]] ferry_status ferry_get(ferry_worker* worker, const ferry_key* key, uint64_t offset, void* destination,
                                        size_t size, uint32_t flags, ferry_completion* completion) {
    return call_with_key(worker, key, [=](base::OneSided& rma, const ferry_btl_key& from) {
        return rma.move<Kind::get>(from, offset, destination, size, flags, completion);
    });
}

[[gnu::flatten]] ferry_status ferry_atomic(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                           const ferry_atomic_args* atomic, uint32_t flags,
                                           ferry_completion* completion) {
    if (atomic == nullptr) [[unlikely]] {
        return null_argument("atomic");
    }
    return call_with_key(worker, key, [=](base::OneSided& rma, const ferry_btl_key& at) {
        return rma.atomic(at, offset, *atomic, flags, completion);
    });
}

ferry_status ferry_put_strided(ferry_worker* worker, const ferry_key* key, uint64_t offset, const void* source,
                               const ferry_shape* shape, uint32_t flags, ferry_completion* completion) {
    return call_with_key(worker, key, [=](base::OneSided& rma, const ferry_btl_key& to) {
        return rma.move_strided(Kind::put, to, offset, const_cast<void*>(source), required(shape, "shape"), flags,
                                completion);
    });
}

ferry_status ferry_get_strided(ferry_worker* worker, const ferry_key* key, uint64_t offset, void* destination,
                               const ferry_shape* shape, uint32_t flags, ferry_completion* completion) {
    return call_with_key(worker, key, [=](base::OneSided& rma, const ferry_btl_key& from) {
        return rma.move_strided(Kind::get, from, offset, destination, required(shape, "shape"), flags, completion);
    });
}

ferry_status ferry_put_notify(ferry_worker* worker, const ferry_key* key, uint64_t offset, const void* source,
                              size_t size, const ferry_notice* notice, ferry_completion* completion) {
    return call_with_key(worker, key, [=](base::OneSided& rma, const ferry_btl_key& to) {
        return rma.put_notify(to, offset, source, size, required(notice, "notice"), completion);
    });
}

ferry_status ferry_flush(ferry_worker* worker, uint32_t rank, ferry_completion* completion) {
    return call(worker, [=] { return worker->core.one_sided.flush(rank, completion); });
}

ferry_status ferry_flush_all(ferry_worker* worker, ferry_completion* completion) {
    return call(worker, [=] { return worker->core.one_sided.flush(std::nullopt, completion); });
}

ferry_status ferry_direct_pointer(ferry_worker* worker, const ferry_key* key, void** pointer) {
    return call_with_key(worker, key, [=](base::OneSided& rma, const ferry_btl_key& of) {
        required(pointer, "pointer") = nullptr;
        *pointer = rma.direct_pointer(of);
    });
}

ferry_status ferry_worker_counters(const ferry_worker* worker, void (*visit)(void* arg, const ferry_counter* counter),
                                   void* arg) {
    if (visit == nullptr) {
        return null_argument("visit");
    }
    return call(const_cast<ferry_worker*>(worker),
                [=] { worker->core.visit_counters([=](const ferry_counter& counter) { visit(arg, &counter); }); });
}

ferry_status ferry_worker_report(ferry_worker* worker, void (*visit)(void* arg, const char* text), void* arg) {
    return visit != nullptr ? call(worker, [=] { visit(arg, base::report_state(worker->core).c_str()); })
                            : null_argument("visit");
}

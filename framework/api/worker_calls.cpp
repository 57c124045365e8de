// The exported functions for workers, progress and completion.
#include "api/calls.hpp"

using namespace ferry;
using namespace ferry::api;

namespace {

[[gnu::noinline, gnu::flatten]] int poll_shared(ferry_worker* worker) {
    return worker == nullptr || worker->is_inherited() ? 0 : worker->enter([=] {
        worker->waiter.set_user_thread();
        worker->waiter.note_activity();
        return !worker->core.skip_poll() && worker->core.may_poll() ? worker->waiter.poll() : 0;
    });
}

[[gnu::noinline]] int poll_unshared(ferry_worker& worker) { return worker.core.may_poll() ? worker.core.poll() : 0; }

support::Duration bounded(std::int64_t nanoseconds) {
    constexpr support::Duration as_good_as_forever = std::chrono::years{100};  // and the clock cannot overflow
    return std::clamp<support::Duration>(support::Duration{nanoseconds}, {}, as_good_as_forever);
}

}  // namespace

ferry_status ferry_worker_destroy(ferry_worker* worker) {
    return worker != nullptr ? ferry_worker_destroy_within(worker, worker->core.resources.settings.peer_timeout.count())
                             : FERRY_DONE;
}

ferry_status ferry_worker_destroy_within(ferry_worker* worker, int64_t timeout_ns) {
    if (worker == nullptr) {
        return FERRY_DONE;
    }
    if (!worker->has_owner()) {
        return to_caller(support::fail(FERRY_ERR_MISUSE, "this worker has been destroyed already"));
    }
    ferry_abandon(worker);
    const ferry_status allowed = call_and_poll(worker, [] { return FERRY_DONE; });
    return allowed < 0 ? allowed : guard([&] { return worker->release(bounded(timeout_ns)); });
}

uint32_t ferry_worker_index(const ferry_worker* worker) { return worker != nullptr ? worker->core.index : 0; }

int ferry_progress(ferry_worker* worker) {
    if (!is_unshared(worker)) [[unlikely]] {
        return poll_shared(worker);
    }
    worker->waiter.set_user_thread();
    return worker->core.skip_poll() ? 0 : poll_unshared(*worker);
}

[[gnu::flatten]] ferry_status ferry_wait(ferry_worker* worker, ferry_completion* completion, int64_t timeout_ns) {
    if (completion == nullptr) [[unlikely]] {
        return null_argument("completion");
    }
    return call_and_poll(worker, [=] {
        return completion->pending == 0 ? worker->core.take_status(*completion)
                                        : worker->waiter.wait(*completion, timeout_ns);
    });
}

ferry_status ferry_forget(ferry_worker* worker, ferry_completion* completion) {
    return call_with_reservation(worker, [=] {
        core::Worker& core = worker->core;
        worker->tag_receiver.withdraw(required(completion, "completion"));
        if (completion->pending != 0) {
            core.withdraw_watches(*completion);
            worker->stream_order.withdraw(*completion);
        }
        if (completion->pending != 0 && !core.is_polling()) {
            core.end_reservation();
            worker->follow_reservation();
        }
        const ferry_status status = completion->pending != 0 && core.may_poll()
                                        ? worker->waiter.wait(*completion, FERRY_FOREVER)
                                        : core.take_status(*completion);
        const bool goes_on = std::exchange(completion->pending, 0) != 0;
        if (goes_on) {
            core.detach(*completion);
        }
        if (status < 0 && status != FERRY_ERR_CANCELLED && completion->callback == nullptr) {
            core.raise_later({UINT32_MAX, 0}, {status, support::last_error()});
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

ferry_status ferry_wait_until(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                              const ferry_condition* condition, int64_t timeout_ns) {
    return call_and_poll(worker, [=] {
        progress::MemoryWatch word{worker->core, std::bit_cast<ferry_btl_key>(required(key, "key")), offset,
                                   required(condition, "condition")};
        return worker->waiter.wait_for(word, timeout_ns);
    });
}

ferry_status ferry_watch_room(ferry_worker* worker, ferry_completion* completion) {
    return call(worker, [=] { return worker->core.watch(nullptr, required(completion, "completion")); });
}

ferry_status ferry_watch_peer(ferry_worker* worker, ferry_peer peer, ferry_completion* completion) {
    return call(worker,
                [=] { return worker->core.watch(&worker->core.listen_to(peer), required(completion, "completion")); });
}

ferry_status ferry_watch_time(ferry_worker* worker, int64_t delay_ns, ferry_completion* completion) {
    return call(worker, [=] { return worker->core.watch_time(bounded(delay_ns), required(completion, "completion")); });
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
    return call(worker, [=] { worker->core.set_error_handler(handler, arg); });
}

ferry_status ferry_connect(ferry_worker* worker, ferry_peer peer) {
    return call(worker, [=] {
        core::Endpoint& endpoint = worker->core.endpoint(peer);
        endpoint.say_hello();
        return endpoint.is_connecting() && !endpoint.has_failed() ? FERRY_RETRY : endpoint.status();
    });
}

ferry_status ferry_remove_peer(ferry_worker* worker, uint32_t rank, uint32_t removal, ferry_completion* completion) {
    return call(worker, [=] {
        return removal <= FERRY_REMOVE_AT_ONCE
                   ? worker->core.remove_peer(rank, static_cast<ferry_removal>(removal), completion)
                   : support::fail(FERRY_ERR_ARGUMENT, "{} is not a ferry_removal", removal);
    });
}

ferry_status ferry_set_peer_handler(ferry_worker* worker, ferry_peer_handler handler, void* arg) {
    return call(worker, [=] { worker->core.set_peer_handler(handler, arg); });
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
    return visit != nullptr ? call(worker, [=] { visit(arg, worker->core.report().c_str()); }) : null_argument("visit");
}

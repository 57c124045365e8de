#include "api/worker.hpp"

using namespace ferry;

ferry_worker::ferry_worker(const core::ContextResources& resources, std::uint32_t index)
    : core{resources, index}, finder{resources.accelerators} {}

ferry_worker::~ferry_worker() {
    thread_.reset();
    core.close_interfaces();
}

bool ferry_worker::try_acquire(std::uint32_t flags) {
    if (has_owner_) {
        return false;
    }
    const bool has_thread = core.resources.settings.progress_thread && !core.is_internal();
    many_threads_ = (flags & FERRY_WORKER_LOCKED) != 0;
    shared_ = many_threads_ || has_thread;
    lock_.set_biased(!many_threads_);
    waiter.set_lock(shared_ ? &lock_ : nullptr, many_threads_);
    waiter.set_user_thread();
    tag_receiver.set_keeps_receives((flags & FERRY_WORKER_KEEPS_RECEIVES) != 0);
    if ((flags & FERRY_WORKER_HOST_ONLY) == 0) {
        finder.start();
    }
    if (has_thread) {
        thread_ = std::make_unique<progress::ProgressThread>(core, waiter, lock_);
    }
    has_owner_ = true;
    return true;
}

// It flushes in rounds, since a handler that runs meanwhile may reply or send.
ferry_status ferry_worker::finish_sending(ferry_completion& flushed, support::Duration timeout) {
    const support::Clock::time_point deadline = support::Clock::now() + timeout;
    const auto time_left = [&] { return std::max<std::int64_t>((deadline - support::Clock::now()).count(), 0); };
    std::optional<Error> failure;
    core.close();
    if (core.deferred_bytes() != 0) {
        waiter.poll();
    }
    while (true) {
        const std::uint64_t send_epoch = core.send_epoch;
        ferry_status status = transfers.flush(std::nullopt, &flushed);
        if (status == FERRY_POSTED) {
            status = waiter.wait(flushed, time_left());
        }
        const bool goes_on = core.is_sending() || core.send_epoch != send_epoch;
        // A flush does not wait for tagged messages.
        if (status == FERRY_DONE && core.is_sending()) {
            status = waiter.wait_room(time_left());
        }
        if (status < 0 && (!failure || status == FERRY_ERR_TIMEOUT)) {
            failure.emplace(status, support::last_error());
        }
        if (flushed.pending != 0 || !goes_on || support::Clock::now() > deadline) {
            break;
        }
    }
    return failure ? support::fail(failure->status(), "{}", failure->what()) : FERRY_DONE;
}

void ferry_worker::report_counters() const {
    core.visit_counters([&](const ferry_counter& counter) {
        core.resources.log.report(fmt::format(
            "stats: worker {} {} {} {}: count {}, bytes {}, staged {}", core.index,
            *counter.device != 0 ? fmt::format("{} ({})", counter.component, counter.device) : counter.component,
            counter.operation, counter.protocol, counter.count, counter.bytes, counter.staged_bytes));
    });
}

ferry_status ferry_worker::release(support::Duration timeout) {
    thread_.reset();
    const ferry_status status = enter([&] {
        ferry_completion flushed{};
        ferry_status result = support::guard([&] { return finish_sending(flushed, timeout); });
        if (result == FERRY_ERR_TIMEOUT && !core.is_internal()) {
            result = support::fail(
                result,
                "a worker is being destroyed with undelivered messages, because their receiver did not progress, post "
                "a receive or set a handler {}",
                timeout != core.resources.settings.peer_timeout ? "in time" : "within btl_base_peer_timeout");
            core.resources.log.warn(support::last_error());
        }
        const std::string reason = support::last_error();
        if (core.resources.settings.stats && !core.is_internal()) {
            report_counters();
        }
        core.reset();
        finder.stop();
        support::set_last_error(reason);
        return result;
    });
    has_owner_ = false;
    return status;
}

void ferry_worker::follow_reservation() {
    if (many_threads_.load(std::memory_order_relaxed) && holds_for_reservation_ != (core.reserved() != nullptr)) {
        holds_for_reservation_ = !holds_for_reservation_;
        if (holds_for_reservation_) {
            lock_.lock();
        } else {
            lock_.unlock();
        }
    }
}

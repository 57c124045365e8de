#include "api/worker.hpp"

using namespace ferry;

bool ferry_worker::try_lend(std::uint32_t flags) {
    if (lent_) {
        return false;
    }
    many_threads_ = (flags & FERRY_WORKER_LOCKED) != 0;
    shared_ = many_threads_ || commons_.settings.progress_thread;
    waiter.set_lock(shared_ ? &lock_ : nullptr, many_threads_);
    waiter.adopt();
    if ((flags & FERRY_WORKER_HOST_ONLY) == 0) {
        core.finder.start();
    }
    if (commons_.settings.progress_thread) {
        thread_ = std::make_unique<base::ProgressThread>(core, waiter, lock_);
    }
    lent_ = true;
    return true;
}

// In rounds, because a handler that runs meanwhile may reply or send.
ferry_status ferry_worker::finish_sending(ferry_completion& flushed) {
    const support::Clock::time_point deadline = support::Clock::now() + commons_.settings.peer_timeout;
    std::optional<Error> failure;
    const auto time_left = [&] { return std::max<std::int64_t>((deadline - support::Clock::now()).count(), 0); };
    protocols.receiver.close();
    core.inbox.close();
    if (core.completions.postponed_bytes() != 0 || core.inbox.has_early_due()) {
        waiter.poll();
    }
    while (true) {
        const std::uint64_t delivered = core.inbox.requests_handled();
        const std::uint64_t words = protocols.channels.words_sent;
        ferry_status status = core.one_sided.flush(std::nullopt, &flushed);
        if (status == FERRY_POSTED) {
            status = waiter.wait(flushed, time_left());
        }
        const bool goes_on =
            core.is_sending() || core.inbox.requests_handled() != delivered || protocols.channels.words_sent != words;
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

ferry_status ferry_worker::take_back() {
    thread_.reset();
    const ferry_status status = enter([&] {
        ferry_completion flushed{};
        ferry_status result = support::guard([&] { return finish_sending(flushed); });
        if (result == FERRY_ERR_TIMEOUT) {
            result = support::fail(result,
                                   "a worker ends though a peer has not taken all that it sent, because that peer did "
                                   "not progress, post a receive or set a handler within btl_base_peer_timeout");
            commons_.log.warn(support::last_error());
        }
        const std::string reason = support::last_error();
        if (commons_.settings.stats) {
            core.visit_counters([&](const ferry_counter& counter) {
                commons_.log.report(fmt::format(
                    "stats: worker {} {} {} {}: count {}, bytes {}, staged {}", core.index,
                    *counter.device != 0 ? fmt::format("{} ({})", counter.component, counter.device)
                                         : counter.component,
                    counter.operation, counter.protocol, counter.count, counter.bytes, counter.staged_bytes));
            });
        }
        core.release();
        protocols.receiver.reopen();
        core.finder.stop();
        support::set_last_error(reason);
        return result;
    });
    lent_ = false;
    return status;
}

void ferry_worker::lock() noexcept {
    lock_.lock();
    if (many_threads_) {
        waiter.rouse();
    }
}

void ferry_worker::unlock() noexcept {
    if (!inherited_) {
        lock_.unlock();
    }
}

void ferry_worker::follow_reservation() {
    if (many_threads_.load(std::memory_order_relaxed) && holds_for_reservation_ != core.messenger.reserved()) {
        holds_for_reservation_ = !holds_for_reservation_;
        if (holds_for_reservation_) {
            lock_.lock();
        } else {
            lock_.unlock();
        }
    }
}

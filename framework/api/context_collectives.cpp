// ferry_barrier() and ferry_allgather(). In a launched job they run on a worker of the context's own, since the
// program's may be in use by other threads. Worker 0 is progressed meanwhile, if it serves the calling thread.
#include <poll.h>

#include "api/context.hpp"
#include "support/scope_exit.hpp"

using namespace ferry;
using support::error;

// Blocks. A wait for the launcher polls no worker, so it reports a stall by itself.
bootstrap::Idle ferry_context::idle_without_worker() {
    const auto wait_for = [](void* arg, int descriptor) {
        const auto& self = *static_cast<const ferry_context*>(arg);
        if (self.own_worker_ == nullptr && self.plugins_ && self.plugins_->settings().stall_time.count() != 0) {
            const support::Duration stall_time = self.plugins_->settings().stall_time;
            pollfd watched{descriptor, POLLIN, 0};
            if (const timespec limit = support::to_timespec(stall_time); ppoll(&watched, 1, &limit, nullptr) != 0) {
                return;
            }
            self.log_.report(
                core::stall_heading(core::describe({self.job().rank, 0}), stall_time, self.collective_call_));
        }
        progress::sleep_on(descriptor, -1, support::Duration{-1});
    };
    return {[](void*) {}, wait_for, this};
}

template <class Collective>
void ferry_context::run_collective(const char* call, Collective collective) {
    if (in_collective_.exchange(true)) {
        throw error(FERRY_ERR_MISUSE, "another collective of this context is in progress");
    }
    const support::ScopeExit ends{[&] { in_collective_.store(false, std::memory_order_release); }};
    collective_call_ = call;
    ferry_worker& first = *workers_.front();
    const bool polls_first = first.serves_this_thread();
    if (own_worker_ != nullptr) {
        own_worker_->core.set_blocking_call(polls_first ? nullptr : call);
    }
    if (!polls_first) {
        collective(idle_without_worker());
        return;
    }
    const auto enters = [&] {
        const bool may_poll = first.core.may_poll();
        first.core.set_blocking_call(may_poll ? call : nullptr);
        return may_poll;
    };
    if (!first.enter(enters)) {
        throw error(FERRY_ERR_MISUSE, "a handler, a callback or the holder of a reservation cannot run a collective");
    }
    const support::ScopeExit leaves{[&] { first.enter([&] { first.core.set_blocking_call(nullptr); }); }};
    const auto poll = [](void* worker) { ferry_progress(static_cast<ferry_worker*>(worker)); };
    const auto wait_for = [](void* arg, int descriptor) {
        auto& worker = *static_cast<ferry_worker*>(arg);
        worker.enter([&] { worker.waiter.wait_readable(descriptor); });
    };
    collective(bootstrap::Idle{poll, wait_for, &first});
}

// Nobody polls the worker afterwards, so this also waits until its last messages no longer need that.
void ferry_context::wait_on_own_worker(ferry_status posted, ferry_completion& done, const bootstrap::Idle& idle) {
    ferry_worker& worker = *own_worker_;
    const auto wait_while = [&](auto goes_on) {
        constexpr unsigned polls_between_clock_readings = 64;
        support::Clock::time_point arms_at{};
        for (unsigned polls = 0; goes_on(); ++polls) {
            idle.poll(idle.arg);
            const bool is_idle = ferry_progress(&worker) == 0;
            if (is_idle && (polls >= polls_between_clock_readings || worker.waiter.spin_time().count() == 0)) {
                const support::Clock::time_point now = support::Clock::now();
                arms_at = arms_at == support::Clock::time_point{} ? now + worker.waiter.spin_time() : arms_at;
                if (now >= arms_at && goes_on() && worker.waiter.arm()) {
                    idle.wait_for(idle.arg, worker.waiter.descriptor());
                }
            }
        }
    };
    std::optional<Error> failure;
    if (posted < 0) {
        failure.emplace(posted, support::last_error());
    }
    try {
        wait_while([&] { return done.pending != 0 || worker.core.is_sending(); });
        if (const ferry_status status = worker.core.take_status(done); status < 0) {
            failure.emplace(status, support::last_error());
        }
        if (worker.core.interfaces().need_draining() && worker.transfers.flush(std::nullopt, &done) == FERRY_POSTED) {
            wait_while([&] { return done.pending != 0; });
        }
    } catch (const std::exception&) {
        // Worker 0 can no longer be progressed, but the buffers are still borrowed.
        worker.waiter.wait(done, FERRY_FOREVER);
        throw;
    }
    if (failure) {
        throw Error{*failure};
    }
}

void ferry_context::barrier() {
    run_collective("ferry_barrier()", [&](const bootstrap::Idle& idle) {
        if (ferry_completion done{}; own_worker_ != nullptr) {
            wait_on_own_worker(own_worker_->collectives.barrier(FERRY_ALL_RANKS, &done), done, idle);
        } else {
            const std::byte mine{};
            std::vector<std::byte> all(job().size);
            bootstrap_->allgather({&mine, 1}, all.data(), idle);
        }
    });
}

void ferry_context::allgather(std::span<const std::byte> mine, std::byte* all) {
    run_collective("ferry_allgather()", [&](const bootstrap::Idle& idle) {
        if (ferry_completion done{}; own_worker_ != nullptr) {
            wait_on_own_worker(
                own_worker_->collectives.allgather(FERRY_ALL_RANKS, mine.data(), all, mine.size(), &done), done, idle);
        } else {
            bootstrap_->allgather(mine, all, idle);
        }
    });
}

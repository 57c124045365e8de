// ferry_barrier() and ferry_allgather(). In a launched job they run on a worker of the context's own, since the
// program's may be in use by other threads. Worker 0 is progressed meanwhile, if it serves the calling thread.
#include "api/context.hpp"
#include "support/scope_exit.hpp"

using namespace ferry;
using support::error;

template <class Collective>
void ferry_context::run_collective(Collective collective) {
    if (in_collective_.exchange(true)) {
        throw error(FERRY_ERR_MISUSE, "another collective of this context is under way");
    }
    const support::ScopeExit ends{[&] { in_collective_.store(false, std::memory_order_release); }};
    ferry_worker& first = *workers_.front();
    if (!first.serves_this_thread()) {
        collective(bootstrap::blocking_idle());
        return;
    }
    if (!first.enter([&] { return first.core.in_collective = first.core.may_poll(); })) {
        throw error(FERRY_ERR_MISUSE, "a handler, a callback or the holder of a reservation cannot run a collective");
    }
    const support::ScopeExit leaves{[&] { first.enter([&] { first.core.in_collective = false; }); }};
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
    run_collective([&](const bootstrap::Idle& idle) {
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
    run_collective([&](const bootstrap::Idle& idle) {
        if (ferry_completion done{}; own_worker_ != nullptr) {
            wait_on_own_worker(
                own_worker_->collectives.allgather(FERRY_ALL_RANKS, mine.data(), all, mine.size(), &done), done, idle);
        } else {
            bootstrap_->allgather(mine, all, idle);
        }
    });
}

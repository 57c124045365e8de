#include "waitable.hpp"

#include <poll.h>
#include <sched.h>

#include "endpoint.hpp"

namespace ferry::fi {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto spin_time = 50us;
constexpr unsigned fewest_polls_between_yields = 8;
constexpr unsigned most_polls_between_yields = 8192;

// How often the calling thread has lost its core while it could run.
long preemptions() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

}  // namespace

bool can_wait_on(fi_wait_obj kind) {
    require(kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD || kind == FI_WAIT_YIELD, FI_ENOSYS,
            "ferry's wait objects are FI_WAIT_UNSPEC, FI_WAIT_FD and FI_WAIT_YIELD");
    return kind != FI_WAIT_NONE;
}

int give_descriptor(int descriptor, void* result) {
    require(descriptor >= 0, FI_ENODATA, "the object was not opened with FI_WAIT_FD");
    require(result != nullptr, FI_EINVAL, "the result of FI_GETWAIT is NULL");
    *static_cast<int*>(result) = descriptor;
    return 0;
}

Waitable::Waitable(const Domain& domain, fi_wait_obj kind)
    : mutex_{domain.shares_endpoints()},
      polls_between_yields_{most_polls_between_yields},
      sleeper_{domain.shares_endpoints()},
      kind_{kind} {
    if (can_wait_on(kind)) {
        descriptors_.emplace().poller.watch(descriptors_->bell.descriptor());
    }
}

void Waitable::add(Endpoint& endpoint) {
    const std::scoped_lock lock{mutex_};
    if (std::ranges::count(endpoints_, &endpoint) == 0) {
        endpoints_.push_back(&endpoint);
    }
    wake();
}

void Waitable::remove(Endpoint& endpoint) noexcept {
    const std::scoped_lock lock{mutex_};
    if (std::erase(endpoints_, &endpoint) != 0 && descriptors_) {
        descriptors_->poller.forget(endpoint.descriptor());
    }
}

int Waitable::control(int command, void* argument) const {
    if (command == FI_GETWAITOBJ && argument != nullptr) {
        *static_cast<fi_wait_obj*>(argument) = kind_ == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind_;
        return 0;
    }
    return command == FI_GETWAIT ? give_descriptor(descriptors_ ? descriptors_->poller.descriptor() : -1, argument)
                                 : -FI_ENOSYS;
}

// An MPI waits by polling, which starves the peer if they share a core. So an idle poll yields now and then, and soon
// again if another thread took the core.
void Waitable::give_way() {
    thread_local long earlier = 0;
    idle_polls_ = 0;
    sched_yield();
    const long now = preemptions();
    polls_between_yields_ = std::exchange(earlier, now) != now
                                ? std::max(polls_between_yields_ / 4, fewest_polls_between_yields)
                                : std::min(polls_between_yields_ * 2, most_polls_between_yields);
}

void Waitable::poll_while_waiting() {
    {
        const std::scoped_lock lock{mutex_};
        std::ranges::for_each(endpoints_, &Endpoint::poll_while_waiting);
    }
    count_poll(true);
}

// The endpoints are watched only from here on, since each packet on TCP costs more for every poller above it.
bool Waitable::arm_endpoints() {
    const std::scoped_lock lock{mutex_};
    return std::ranges::all_of(endpoints_, [&](Endpoint* endpoint) {
        descriptors_->poller.watch(endpoint->descriptor());
        return endpoint->arm();
    });
}

bool Waitable::arm() {
    descriptors_->bell.silence();
    armed_ = true;
    return arm_endpoints();
}

void Waitable::ring() {
    if (armed_.exchange(false)) {
        descriptors_->bell.ring();
    }
}

bool Waitable::prepare_to_block(const std::function<bool()>& done) {
    require(descriptors_.has_value(), FI_EINVAL, "the object was opened with FI_WAIT_NONE");
    poll_while_waiting();
    return arm() && !done();
}

// Only one thread may silence the bell, or it would take another's wake-up. The others look again every millisecond.
void Waitable::sleep(const std::function<bool()>& done, int timeout_ms) {
    if (const std::unique_lock lock{sleeper_, std::try_to_lock}; !lock) {
        poll(nullptr, 0, arm_endpoints() ? 1 : 0);
    } else if (arm() && !done()) {
        pollfd watched{descriptors_->poller.descriptor(), POLLIN, 0};
        poll(&watched, 1, timeout_ms);
    }
}

bool Waitable::wait_until(const std::function<bool()>& done, int timeout_ms) {
    require(descriptors_.has_value(), FI_ENOSYS, "the object was opened with FI_WAIT_NONE");
    const Clock::time_point start = Clock::now();
    bool is_done = false;
    while (poll_while_waiting(), !(is_done = done())) {
        const Clock::duration waited = Clock::now() - start;
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(timeout_ms * 1ms - waited);
        if (timeout_ms >= 0 && left <= 0ms) {
            break;
        }
        if (waited > spin_time) {
            sleep(done, timeout_ms >= 0 ? static_cast<int>(left.count()) : -1);
        }
    }
    const std::scoped_lock lock{mutex_};
    std::ranges::for_each(endpoints_, &Endpoint::end_waiting);
    return is_done;
}

}  // namespace ferry::fi

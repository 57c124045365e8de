#pragma once

#include <rdma/fi_eq.h>

#include <functional>
#include <optional>

#include <ferry/kit/posix.hpp>

#include "domain.hpp"

namespace ferry::fi {

class Endpoint;

/// False for FI_WAIT_NONE. Throws for a kind of wait object that the provider lacks.
bool can_wait_on(fi_wait_obj kind);
/// Answers FI_GETWAIT. `descriptor` is -1 if the object has none for the program.
int give_descriptor(int descriptor, void* result);

/// What completion queues and counters share: they progress the endpoints that are bound to them, and wait for those.
class Waitable {
public:
    Waitable(const Domain& domain, fi_wait_obj kind);

    void add(Endpoint& endpoint);
    void remove(Endpoint& endpoint) noexcept;

    /// For a call that does not wait; endpoint.hpp defines it.
    inline void progress();

    /// Spins, and then sleeps. Returns whether done() has come true in time; a negative time never ends.
    bool wait_until(const std::function<bool()>& done, int timeout_ms);
    /// Whether the program may now block on the descriptor, which it may not if done().
    bool prepare_to_block(const std::function<bool()>& done);
    int control(int command, void* argument) const;

    /// After a change that a sleeper may be waiting for.
    [[gnu::always_inline]] void wake() {
        if (armed_.load()) [[unlikely]] {
            ring();
        }
    }

private:
    struct Descriptors {
        kit::Poller poller;
        kit::Bell bell;
    };

    // Threads may lose each other's counts, which only shifts a yield.
    [[gnu::always_inline]] void count_poll(bool is_idle) {
        const unsigned count = is_idle ? idle_polls_.load(std::memory_order_relaxed) + 1 : 0;
        idle_polls_.store(count, std::memory_order_relaxed);
        if (count >= polls_between_yields_.load(std::memory_order_relaxed)) [[unlikely]] {
            give_way();
        }
    }
    void give_way();
    void poll_while_waiting();
    bool arm_endpoints();
    bool arm();
    void sleep(const std::function<bool()>& done, int timeout_ms);
    void ring();

    OptionalMutex mutex_;  // for the next one
    std::vector<Endpoint*> endpoints_;
    std::atomic<unsigned> idle_polls_{0};
    std::atomic<unsigned> polls_between_yields_;
    std::atomic<bool> armed_{false};
    OptionalMutex sleeper_;  // held by the one thread that sleeps on the descriptor
    fi_wait_obj kind_;
    std::optional<Descriptors> descriptors_;
};

}  // namespace ferry::fi

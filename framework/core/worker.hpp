#pragma once

#include "am/sender.hpp"
#include "core/stall_report.hpp"
#include "core/watches.hpp"
#include "rma/one_sided.hpp"
#include "support/at_exit.hpp"

namespace ferry::base {

/// The parts of one worker, and the progress that drives them. It takes no lock.
class Worker {
public:
    /// What the workers of a context share.
    struct ContextResources {
        const Modules& modules;
        Directory& directory;
        memory::Regions& regions;
        memory::RegistrationCache& cache;
        memory::Heap& heap;
        memory::Accelerators& accelerators;
        const Settings& settings;
        support::Log& log;
    };

    Worker(const ContextResources& commons, std::uint32_t its_index);

    void set_layer(Layer& layer) {
        layer_ = &layer;
        inbox.set_layer(layer);
    }

    [[nodiscard]] Layer& layer() const { return *layer_; }

    /// Handlers and callbacks may neither wait nor progress, and nor may one who holds a reservation.
    [[nodiscard]] bool is_polling() const { return polling_; }
    [[nodiscard]] bool may_poll() const { return !polling_ && !messenger.reserved(); }

    /// Runs the user's code under the rules of a handler.
    void run_as_handler(void (*function)(void*), void* arg) {
        const support::AtExit restore{[this, was = std::exchange(polling_, true)] { polling_ = was; }};
        function(arg);
    }

    /// Returns how many things happened.
    [[gnu::always_inline]] int poll() noexcept {
        polling_ = true;
        int events = completions.postponed_bytes() != 0 && !completions.postponing() ? completions.run_postponed() : 0;
        events += interfaces.progress(polls_until_check_ == 1);
        if (--polls_until_check_ == 0) [[unlikely]] {
            events += check();
        }
        if (scheduler.due) [[unlikely]] {
            events = attend_to_chores(events);
        }
        polling_ = false;
        events_ += static_cast<std::uint64_t>(events);
        return events;
    }

    [[nodiscard]] std::uint64_t events_so_far() const { return events_; }
    /// After a sleep, the cause of which may be one that only a port's check looks for.
    void check_at_next_poll() {
        polls_until_check_ = 1;
        next_check_ = {};
    }
    /// False if there is work now.
    bool arm() {
        return completions.postponed_bytes() == 0 && !endpoints.any_condemned() && !watches.room_is_due(events_) &&
               !inbox.has_early_due() && arm_sources();
    }
    /// How long a wait may sleep before a check is due; negative for ever.
    [[nodiscard]] support::Duration longest_sleep() const;
    /// Only for what wakes a sleeper. The end of a copy does not.
    bool arm_sources() { return !copier.busy() && !scheduler.room_after_reservation && interfaces.arm(); }

    /// Whether a backlog, a transfer or a protocol still needs its progress.
    [[nodiscard]] bool is_sending();
    /// Takes from all operations a completion that its owner is about to destroy.
    void detach(const ferry_completion& completion);
    /// Ends all that the user still waits for, and leaves the worker as new for its next owner.
    void release();
    void visit_counters(const std::function<void(const ferry_counter&)>& visit) const;

    Scheduler scheduler;
    memory::DeviceFinder finder;
    DeviceCopier copier;
    EndpointTable endpoints;
    Messenger messenger;
    OneSided one_sided;
    CompletionDispatcher completions;
    Outbox outbox;
    Transfers transfers;
    Inbox inbox;
    Watches watches{completions, scheduler};
    Interfaces interfaces;  // last, so that no module still uses what the others hold when they end
    const std::uint32_t index;
    bool layer_needs_room = false;
    bool in_collective = false;

private:
    static ferry_btl_upcalls upcalls(bool checksums);
    static void deliver_checked(void* endpoint, std::uint32_t tag, const void* data, std::size_t size) noexcept;
    int check() noexcept;
    int attend_to_chores(int events) noexcept;
    int do_chores(bool ports_quiet) noexcept;
    void bury_condemned() noexcept;
    void purge(Endpoint& endpoint);
    [[nodiscard]] bool is_busy_with(const Endpoint& endpoint) const;

    bool polling_ = false;
    std::uint32_t polls_until_check_ = 1;
    std::uint32_t burials_put_off_ = 0;
    std::uint64_t events_ = 0;
    support::Duration next_check_{};
    Layer* layer_ = nullptr;
    StallClock stall_clock_;
    support::Log& log_;
    memory::RegistrationCache& cache_;
};

}  // namespace ferry::base

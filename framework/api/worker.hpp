#pragma once

#include "am/am.hpp"
#include "collective/collective.hpp"
#include "progress/progress.hpp"
#include "tag/tag.hpp"

/// Assembles the layers of one worker index. It exists from the context's start, so that peers can reach it, and is
/// given to one owner after another.
struct ferry_worker {
    ferry_worker(const ferry::core::ContextResources& resources, std::uint32_t index);
    ferry_worker(const ferry_worker&) = delete;
    ferry_worker& operator=(const ferry_worker&) = delete;
    ~ferry_worker();

    /// False if it has an owner already.
    bool try_acquire(std::uint32_t flags);
    /// Flushes for at most that long, and cancels what is left. Returns how the flush ended.
    ferry_status release(ferry::support::Duration timeout);
    [[nodiscard]] bool has_owner() const { return has_owner_; }

    /// For a child of fork(). It counts as shared then, so that the usual call still tests only one flag.
    void disown() {
        shared_ = inherited_ = true;
        waiter.disown();
        am_receiver.remove_handlers();
    }

    [[nodiscard]] bool is_shared() const { return shared_; }
    [[nodiscard]] bool is_inherited() const { return __builtin_expect(shared_, 0) != 0 && inherited_; }

    /// Runs a call of the user's, under the lock if there is one.
    template <class Call>
    [[gnu::always_inline]] auto enter(Call call) {
        const Entry entry{*this};
        return call();
    }

    /// Whether a collective of the calling thread may progress it.
    [[nodiscard]] bool serves_this_thread() const {
        return has_owner_ && (many_threads_ || waiter.used_by_this_thread());
    }

    /// Holds the lock from a reservation until its end. Call it after each call that may begin or end one.
    void follow_reservation();

    // Each depends only on those before it, and the worker calls the layers in this order.
    ferry::core::Worker core;
    ferry::memory::DeviceFinder finder;
    ferry::device::Staging staging{core};
    ferry::device::StreamOrder stream_order{core};
    ferry::rma::Transfers transfers{core, staging};
    ferry::rma::OneSided one_sided{core, transfers, finder};
    ferry::rma::EmulationTarget emulation_target{core, transfers, staging};
    ferry::am::Receiver am_receiver{core};
    ferry::am::Sender am_sender{core, am_receiver};
    ferry::am::FramedSender framed_sender{core, am_sender, transfers, staging, finder};
    ferry::tag::Peers tag_peers{core};
    ferry::tag::Sender tag_sender{{core, tag_peers, transfers, staging, finder}};
    ferry::tag::Receiver tag_receiver{{core, tag_peers, transfers, staging, finder}};
    ferry::collective::Collectives collectives{{core, tag_sender, tag_receiver}, finder};
    ferry::progress::Waiter waiter{core, core.resources.settings};

private:
    class Entry {
    public:
        [[gnu::always_inline]] explicit Entry(ferry_worker& worker) : worker_{worker} {
            if (worker_.shared_) [[unlikely]] {
                worker_.lock();
            }
        }
        Entry(const Entry&) = delete;
        Entry& operator=(const Entry&) = delete;
        [[gnu::always_inline]] ~Entry() {
            if (worker_.shared_) [[unlikely]] {
                worker_.unlock();
            }
        }

    private:
        ferry_worker& worker_;
    };

    ferry_status finish_sending(ferry_completion& flushed, ferry::support::Duration timeout);
    void report_counters() const;

    void lock() noexcept {
        lock_.lock();
        if (many_threads_.load(std::memory_order_relaxed)) {
            waiter.wake_sleeper();
        }
    }

    void unlock() noexcept {
        if (!inherited_) {
            lock_.unlock();
        }
    }

    bool shared_ = false;  // with other threads of the user's, or with the progress thread
    bool inherited_ = false;
    std::atomic<bool> many_threads_{false};
    bool holds_for_reservation_ = false;
    std::atomic<bool> has_owner_{false};
    ferry::progress::WorkerLock lock_;
    std::unique_ptr<ferry::progress::ProgressThread> thread_;
};

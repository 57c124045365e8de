#pragma once

#include "progress/progress_thread.hpp"
#include "rma/emulation_initiator.hpp"
#include "rma/emulation_target.hpp"
#include "tag/tag.hpp"

/// One worker index of a context. It exists from the start, so that peers can reach it, and is lent to one
/// user after another.
struct ferry_worker {
    ferry_worker(const ferry::base::Worker::ContextResources& shared, std::uint32_t index,
                 const ferry::bootstrap::Job& job)
        : core{shared, index},
          waiter{core, shared.settings},
          protocols{core, shared, job},
          commons_{shared},
          initiator_{core},
          target_{core, shared.regions, job.rank} {}

    /// False if it is lent already.
    bool try_lend(std::uint32_t flags);
    /// Flushes, and ends what is left. Returns how the flush ended.
    ferry_status take_back();
    [[nodiscard]] bool lent() const { return lent_; }

    /// In a child of fork(). It passes for shared, so that the usual call still tests one flag.
    void disown() {
        shared_ = inherited_ = true;
        waiter.disown();
        core.inbox.remove_handlers();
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
    [[nodiscard]] bool serves_this_thread() const { return lent_ && (many_threads_ || waiter.used_by_this_thread()); }

    /// Keeps other threads out from a reservation until its end. Call it after each call that may begin or end one.
    void follow_reservation();

    ferry::base::Worker core;
    ferry::base::Waiter waiter;
    ferry::protocol::Protocols protocols;

private:
    class Entry {
    public:
        explicit Entry(ferry_worker& worker) : worker_{worker} {
            if (worker_.shared_) [[unlikely]] {
                worker_.lock();
            }
        }
        Entry(const Entry&) = delete;
        Entry& operator=(const Entry&) = delete;
        ~Entry() {
            if (worker_.shared_) [[unlikely]] {
                worker_.unlock();
            }
        }

    private:
        ferry_worker& worker_;
    };

    ferry_status finish_sending(ferry_completion& flushed);
    [[gnu::cold]] void lock() noexcept;
    [[gnu::cold]] void unlock() noexcept;

    bool shared_ = false;
    bool inherited_ = false;
    std::atomic<bool> many_threads_{false};
    bool holds_for_reservation_ = false;
    std::atomic<bool> lent_{false};
    ferry::base::WorkerLock lock_;
    ferry::base::Worker::ContextResources commons_;
    ferry::emulation::Initiator initiator_;
    ferry::emulation::Target target_;
    std::unique_ptr<ferry::base::ProgressThread> thread_;
};

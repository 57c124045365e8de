#pragma once

#include <atomic>
#include <optional>

#include <ferry/cpp/values.hpp>

namespace ferry::detail {

struct LiveWorkerSlot {
    std::atomic<const ferry_worker*> worker;
    std::atomic<Threads> threads;
    LiveWorkerSlot* next;
};

// Slots are reused and never freed, so the list needs no lock, which a forked child could inherit locked. Default
// visibility, so that all shared objects of a process use the same list.
[[gnu::visibility("default")]] inline std::atomic<LiveWorkerSlot*> live_workers = nullptr;

/// Registers a worker for its lifetime, so that a Completion can tell whether its worker still exists.
class LiveWorker {
public:
    LiveWorker() = default;
    LiveWorker(const LiveWorker&) = delete;
    LiveWorker& operator=(const LiveWorker&) = delete;
    ~LiveWorker() {
        if (slot_ != nullptr) {
            slot_->worker = nullptr;
        }
    }

    void list(const ferry_worker* worker, Threads threads) {
        for (slot_ = live_workers; slot_ != nullptr; slot_ = slot_->next) {
            if (const ferry_worker* vacant = nullptr; slot_->worker.compare_exchange_strong(vacant, worker)) {
                slot_->threads = threads;
                return;
            }
        }
        slot_ = new LiveWorkerSlot{worker, threads, live_workers};
        while (!live_workers.compare_exchange_weak(slot_->next, slot_)) {
        }
    }

    /// Empty unless the worker exists.
    static std::optional<Threads> threads_of(const ferry_worker* worker) {
        for (const LiveWorkerSlot* slot = live_workers; slot != nullptr && worker != nullptr; slot = slot->next) {
            if (slot->worker == worker) {
                return slot->threads.load();
            }
        }
        return std::nullopt;
    }

private:
    LiveWorkerSlot* slot_ = nullptr;
};

}  // namespace ferry::detail

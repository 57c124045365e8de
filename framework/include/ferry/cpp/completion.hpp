#pragma once

#include <algorithm>
#include <cstdio>
#include <functional>
#include <memory>

#include <ferry/cpp/call.hpp>
#include <ferry/cpp/live_workers.hpp>
#include <ferry/cpp/values.hpp>

namespace ferry {

/// Counts the posted operations of one worker, for Worker::wait(). It may be used again, and cannot be moved.
class Completion : private ferry_completion {
public:
    Completion() : ferry_completion{} {}
    /// `on_each` runs as a handler, with the status of each posted operation that ends. It does not run for a call that
    /// returned Post::done.
    explicit Completion(std::function<void(ferry_status)> on_each)
        : ferry_completion{notify, 0, FERRY_DONE}, on_each_{std::move(on_each)} {}
    Completion(const Completion&) = delete;
    Completion& operator=(const Completion&) = delete;
    /// Cancels the receives that have not matched, and waits for the other operations. In a handler it cannot wait, so
    /// they go on and still use their buffers. An error that neither Worker::wait() nor `on_each` has reported goes to
    /// the worker's error handler.
    ~Completion() {
        if (outstanding() != 0) {
            ferry_forget(worker_, this);
        } else if (callback != nullptr) {
            // On a locked worker, another thread may still be in the last callback.
            if (detail::LiveWorker::threads_of(worker_) == Threads::any) {
                ferry_forget(worker_, this);
            }
        } else if (status < 0) [[unlikely]] {
            report_error();
        }
    }

    /// The number of posted operations that have not ended. It does not progress, and any thread may call it.
    [[nodiscard]] std::uint32_t outstanding() const { return __atomic_load_n(&pending, __ATOMIC_ACQUIRE); }

    /// The C record, for an operation that `worker` is about to post through the C API.
    [[nodiscard]] ferry_completion* native(ferry_worker* worker) {
        __atomic_store_n(&worker_, worker, __ATOMIC_RELAXED);  // threads may share it, on a locked worker
        return this;
    }

private:
    static void notify(ferry_completion* completion, ferry_status result) {
        detail::call_from_c([&] { static_cast<Completion*>(completion)->on_each_(result); });
    }

    [[gnu::cold]] void report_error() {
        if (detail::LiveWorker::threads_of(worker_)) {
            ferry_forget(worker_, this);
        } else if (status != FERRY_ERR_CANCELLED && status != FERRY_ERR_PEER_FAILED) {
            // The two excluded statuses only say that the worker or a peer has shut down.
            std::fprintf(
                stderr,
                "ferry: warning: a Completion outlives its worker with an unreported error: %s. Wait for it first\n",
                ferry_status_name(status));
        }
    }

    ferry_worker* worker_ = nullptr;
    std::function<void(ferry_status)> on_each_;
};

namespace detail {

/// False for an error of the wait itself. FERRY_ERR_MISUSE can be either: a wait that was refused has not taken the
/// completion's status.
inline bool is_operation_error(ferry_status status, const ferry_completion& completion) {
    if (status == FERRY_ERR_MISUSE) {
        return __atomic_load_n(&completion.pending, __ATOMIC_ACQUIRE) == 0 && completion.status == FERRY_DONE;
    }
    return status < 0 && status != FERRY_ERR_TIMEOUT;
}

/// ferry_wait(), which rethrows a handler's exception. The operation's error is then left for the next wait.
inline ferry_status wait_for(ferry_worker* worker, ferry_completion& completion, Timeout timeout) {
    const ferry_status status = ferry_wait(worker, &completion, timeout.count());
    if (deferred_exception != nullptr) [[unlikely]] {
        if (is_operation_error(status, completion)) {
            run_as_handler(worker, [&] { completion.status = status; });
        }
        rethrow_deferred();
    }
    return status;
}

// Heap storage for a Pending's result, so that a handler, which cannot wait, can destroy the Pending while the
// operation goes on. Each thread caches one slot.
template <class Result>
class ResultSlot {
public:
    ResultSlot() : value_{spare != nullptr ? std::exchange(spare, nullptr) : fresh()} {}
    ResultSlot(const ResultSlot&) = delete;
    ResultSlot& operator=(const ResultSlot&) = delete;
    ~ResultSlot() { delete std::exchange(spare, value_); }

    [[nodiscard]] Result* place() const { return value_; }
    [[nodiscard]] Result value() const { return *value_; }
    void leak() { value_ = nullptr; }

private:
    static Result* fresh() {
        struct FreeSpare {
            ~FreeSpare() { delete std::exchange(spare, nullptr); }
        };
        thread_local const FreeSpare at_thread_exit;
        return new Result{};
    }

    // A plain pointer, because a static object's destructor may use it after thread-local destructors have run.
    static inline thread_local Result* spare = nullptr;
    Result* value_;
};

template <>
class ResultSlot<void> {
public:
    static void* place() { return nullptr; }
    static void value() {}
    static void leak() {}
};

}  // namespace detail

/// The handle of one operation, for Worker::wait(). It can be neither copied nor moved.
template <class Result = void>
class [[nodiscard]] Pending {
public:
    Pending(const Pending&) = delete;
    Pending& operator=(const Pending&) = delete;
    /// Cancels a receive that has not matched, and waits for any other operation. In a handler it cannot wait, so the
    /// operation goes on and still uses its buffers. An error that no wait has thrown goes to the worker's error
    /// handler. See ferry_forget(3).
    ~Pending() {
        if (!ready() || completion_.status < 0) [[unlikely]] {
            forget();
        }
    }

    /// Whether the operation has ended, with or without an error. It does not progress.
    [[nodiscard]] bool ready() const { return __atomic_load_n(&completion_.pending, __ATOMIC_ACQUIRE) == 0; }
    /// The result, without waiting. Throws FERRY_ERR_MISUSE unless ready(). If the operation has failed, a get, an
    /// atomic or a reduction that has a result throws its status. A Pending<> throws nothing then, and a receive still
    /// gives its envelope, as after truncation. Worker::wait() throws the error of any operation.
    [[nodiscard]] Result result() const {
        if (!ready()) [[unlikely]] {
            throw Error{FERRY_ERR_MISUSE, "this operation has no result yet; wait for it first"};
        }
        if constexpr (!std::is_void_v<Result> && !std::same_as<Result, ferry_envelope>) {
            if (const ferry_status failure = std::min(completion_.status, thrown_); failure < 0) [[unlikely]] {
                throw Error{failure, "this operation has failed, and so has no result"};
            }
        }
        return result_.value();
    }

private:
    friend class Worker;

    // `temporary` is a shared_ptr, or nullptr.
    template <class Attempt>
    [[gnu::always_inline]] Pending(ferry_worker* worker, const auto& temporary, Attempt attempt)
        : worker_{worker}, temporary_{temporary} {
        detail::post_with_retry(worker, [&] { return attempt(&completion_, result_.place()); });
    }

    // wait() and forget() are not inlined, so that the path of an operation that completes at once can be.
    [[gnu::noinline]] Result wait(ferry_worker* worker, Timeout timeout) {
        if (thrown_ < 0) [[unlikely]] {
            throw Error{thrown_, "this operation has failed; an earlier wait gave the reason"};
        }
        if (const ferry_status status = detail::wait_for(worker, completion_, timeout); status < 0) [[unlikely]] {
            thrown_ = detail::is_operation_error(status, completion_) ? status : thrown_;
            detail::throw_last_error(status);
        }
        return result();
    }

    [[gnu::noinline]] void forget() {
        // In a handler the operation may go on, so the memory that it borrows is leaked.
        if (ferry_forget(worker_, &completion_) == FERRY_POSTED) {
            result_.leak();
            if (temporary_) {
                [[maybe_unused]] const auto* const still_borrowed =
                    new (std::nothrow) std::shared_ptr<const void>{temporary_};
            }
        }
    }  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)

    ferry_worker* worker_;
    std::shared_ptr<const void> temporary_;  // the data, if the call was given a temporary
    ferry_completion completion_{};
    ferry_status thrown_ = FERRY_DONE;  // the error that a wait has thrown
    detail::ResultSlot<Result> result_;
};

}  // namespace ferry

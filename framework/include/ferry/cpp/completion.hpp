#pragma once

#include <functional>
#include <memory>

#include <ferry/cpp/call.hpp>
#include <ferry/cpp/values.hpp>

namespace ferry {

/// Follows one posted operation, or counts many of one worker. Its destructor waits for them; in a
/// handler, it lets them go on unfollowed. Only Worker::wait() and the callback tell of errors. With Threads::any, the
/// last callback may still run after outstanding() has reached 0, so wait() before destroying one that has a callback.
class Completion : private ferry_completion {
public:
    Completion() : ferry_completion{} {}
    /// `on_each` runs inside progress, once for every posted operation.
    explicit Completion(std::function<void(ferry_status)> on_each)
        : ferry_completion{notify, 0, FERRY_DONE}, on_each_{std::move(on_each)} {}
    Completion(const Completion&) = delete;
    Completion& operator=(const Completion&) = delete;
    ~Completion() {
        if (outstanding() != 0) {
            ferry_forget(worker_, this);
        }
    }

    [[nodiscard]] std::uint32_t outstanding() const { return __atomic_load_n(&pending, __ATOMIC_ACQUIRE); }

    /// The C record, for an operation that `worker` is about to post.
    [[nodiscard]] ferry_completion* native(ferry_worker* worker) {
        __atomic_store_n(&worker_, worker, __ATOMIC_RELAXED);  // threads may share it, on a locked worker
        return this;
    }

private:
    static void notify(ferry_completion* completion, ferry_status result) {
        detail::call_from_c([&] { static_cast<Completion*>(completion)->on_each_(result); });
    }

    ferry_worker* worker_ = nullptr;
    std::function<void(ferry_status)> on_each_;
};

namespace detail {

// It lies outside its Pending, which a handler may destroy without being able to wait. A thread keeps one spare.
template <class Result>
class ResultPlace {
public:
    ResultPlace() : value_{spare != nullptr ? std::exchange(spare, nullptr) : fresh()} {}
    ResultPlace(const ResultPlace&) = delete;
    ResultPlace& operator=(const ResultPlace&) = delete;
    ~ResultPlace() { delete std::exchange(spare, value_); }

    [[nodiscard]] Result* place() const { return value_; }
    [[nodiscard]] Result value() const { return *value_; }
    void leave_behind() { value_ = nullptr; }

private:
    static Result* fresh() {
        struct Sweeper {
            ~Sweeper() { delete std::exchange(spare, nullptr); }
        };
        thread_local const Sweeper at_the_end_of_the_thread;
        return new Result{};
    }

    // A plain pointer, since a static object's destructor may come here after the thread's own have run.
    static inline thread_local Result* spare = nullptr;
    Result* value_;
};

template <>
class ResultPlace<void> {
public:
    static void* place() { return nullptr; }
    static void value() {}
    static void leave_behind() {}
};

}  // namespace detail

/// One operation under way, for Worker::wait(). It cannot move, and its destructor waits; an
/// error that nobody has seen then goes to the error handler.
template <class Result = void>
class [[nodiscard]] Pending {
public:
    Pending(const Pending&) = delete;
    Pending& operator=(const Pending&) = delete;
    ~Pending() {
        if ((!ready() || completion_.status < 0) && ferry_forget(worker_, &completion_) == FERRY_POSTED) [[unlikely]] {
            result_.leave_behind();
        }
    }

    [[nodiscard]] bool ready() const { return __atomic_load_n(&completion_.pending, __ATOMIC_ACQUIRE) == 0; }
    /// Once it is ready, also after an error: a truncated receive has its envelope.
    [[nodiscard]] Result result() const { return result_.value(); }

private:
    friend class Worker;

    template <class Start>
    Pending(ferry_worker* worker, Start start) : worker_{worker} {
        start(&completion_, result_.place());
    }

    ferry_worker* worker_;
    ferry_completion completion_{};
    detail::ResultPlace<Result> result_;
};

}  // namespace ferry

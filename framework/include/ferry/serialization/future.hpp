#pragma once

#include <coroutine>

#include <ferry/serialization/outcome.hpp>

namespace ferry {

template <class Result>
class Future;
template <class Result>
class Promise;

namespace detail {

template <class Result>
class CoroutinePromise;

/// Awaits a future without consuming it.
template <class Result>
class Ready;

template <class T>
struct Unwrapped {
    using Type = T;
};
template <class T>
struct Unwrapped<Future<T>> {
    using Type = T;
};

template <class T>
concept IsFuture = !std::same_as<T, typename Unwrapped<T>::Type>;

}  // namespace detail

/// The result of a remote call, of a Promise, or of a coroutine that returns it. Dropping it does not wait; a failure
/// that get() has not thrown goes to Courier::on_error(), or else to Courier::flush(). For one thread at a time, which
/// must be one that may use the Courier's worker.
template <class Result>
class Future {
public:
    // Internal: lets a coroutine return a Future.
    using promise_type = detail::CoroutinePromise<Result>;

    Future() = default;
    // Internal: futures come from a Courier, a Promise or a coroutine.
    explicit Future(std::shared_ptr<detail::OutcomeOf<Result>> outcome) : outcome_{std::move(outcome)} {}
    Future(Future&&) noexcept = default;
    Future& operator=(Future&&) noexcept = default;
    ~Future() = default;

    /// False if the future was default-constructed, moved from or consumed. The other members then throw
    /// FERRY_ERR_MISUSE.
    [[nodiscard]] bool valid() const { return outcome_ != nullptr; }
    /// Whether the result or the error is there. It does not progress.
    [[nodiscard]] bool ready() const { return outcome().ready(); }

    /// Progresses the worker until the future is ready, and consumes it: returns the result, or throws the error. If
    /// the time-out passes first, it throws FERRY_ERR_TIMEOUT. After that, or after a handler's exception, the call
    /// goes on and the future stays valid. A handler may call it only on a future that is ready.
    Result get(Timeout timeout = forever) {
        if (!ready()) {
            detail::check_progress(ferry_wait(outcome_->executor->worker, &outcome_->done, timeout.count()));
        }
        const auto spent = std::move(outcome_);
        if (spent->failure) {
            spent->is_reported = true;
            std::rethrow_exception(spent->failure);
        }
        if constexpr (!std::is_void_v<Result>) {
            return std::move(*spent->value);
        }
    }

    /// Consumes this future, and passes it to `function` once it is ready: now, or later as a handler. Returns the
    /// future of what `function` returns or throws. If `function` returns a Future, the result is that future's.
    template <std::invocable<Future> Function>
    auto then(Function function) && {
        static_cast<void>(outcome());
        return chain(std::move(*this), std::move(function));
    }

    /// Consumes this future, and returns one with the same result, or with FERRY_ERR_TIMEOUT at the deadline. The call
    /// then goes on, and its result or error is dropped.
    [[nodiscard]] Future with_deadline(std::chrono::steady_clock::time_point deadline) && {
        if (ready()) {
            return std::move(*this);
        }
        const std::shared_ptr<detail::Executor> executor = outcome_->executor;
        const auto promise = std::make_shared<Promise<Result>>(executor, outcome_->callee);
        Future limited = promise->future();
        detail::Executor::Deadline timer;
        executor->as_handler([&] {
            timer = executor->run_at(deadline, [promise] {
                if (!promise->is_set()) {
                    promise->set_exception(
                        std::make_exception_ptr(Error{FERRY_ERR_TIMEOUT, "no result came before the deadline"}));
                }
            });
        });
        std::move(*this).then([executor, promise, timer](Future ended) {
            executor->as_handler([&] {
                executor->cancel(timer);
                detail::OutcomeOf<Result>& source = *ended.outcome_;
                source.is_reported = true;
                if (!promise->is_set() && source.failure) {
                    promise->set_exception(source.failure);
                } else if (!promise->is_set()) {
                    promise->set_value(std::move(*source.value));
                }
            });
        });
        return limited;
    }
    [[nodiscard]] Future with_deadline(Timeout from_now) && {
        const Timeout as_good_as_forever = std::chrono::years{100};
        return std::move(*this).with_deadline(std::chrono::steady_clock::now() +
                                              std::min(from_now, as_good_as_forever));
    }

    /// In a coroutine, this is get() without blocking. The coroutine goes on as a handler.
    auto operator co_await() {
        struct Awaiter : detail::Ready<Result> {
            using detail::Ready<Result>::Ready;
            Result await_resume() { return this->future.get(); }
        };
        return Awaiter{*this};
    }

private:
    friend class detail::Ready<Result>;

    [[nodiscard]] detail::Outcome& outcome() const {
        if (!outcome_) {
            throw Error{FERRY_ERR_MISUSE, "this future has no call, or has given its result already"};
        }
        return *outcome_;
    }

    template <class Function, class Returned = std::remove_cvref_t<std::invoke_result_t<Function&, Future>>>
    static Future<typename detail::Unwrapped<Returned>::Type> chain(Future source, Function function) {
        co_await detail::Ready<Result>{source};
        if constexpr (detail::IsFuture<Returned>) {
            Returned next = function(std::move(source));
            co_return co_await next;
        } else {
            co_return function(std::move(source));
        }
    }

    std::shared_ptr<detail::OutcomeOf<Result>> outcome_;
};

/// The source of a Future's result, from Courier::promise(). Any thread that may use the Courier's worker may use it,
/// and so may a handler. It can be moved, but not copied.
template <class Result>
class Promise {
public:
    // Internal: promises come from Courier::promise().
    explicit Promise(std::shared_ptr<detail::Executor> executor, Peer callee = 0)
        : outcome_{std::make_shared<detail::OutcomeOf<Result>>(std::move(executor), callee)}, future_{outcome_} {
        detail::Executor& owner = *outcome_->executor;
        owner.as_handler([&] {
            const auto fail = [outcome = outcome_] {
                outcome->abandon("its Courier was destroyed before the call completed");
            };
            owner.is_closed() ? fail() : static_cast<void>(owner.at_close.emplace(outcome_.get(), fail));
        });
    }
    Promise(Promise&&) noexcept = default;
    Promise& operator=(Promise&& other) noexcept {
        Promise replaced{std::move(other)};
        std::swap(outcome_, replaced.outcome_);
        std::swap(future_, replaced.future_);
        return *this;
    }
    /// If no result has been set, the future fails with FERRY_ERR_CANCELLED. It does so too if the Courier ends first.
    ~Promise() {
        if (outcome_) {
            detail::call_from_c([&] {
                settle([&](detail::Outcome& outcome) {
                    outcome.failure = std::make_exception_ptr(
                        Error{FERRY_ERR_CANCELLED, "a promise was destroyed before it had a result"});
                    outcome.is_reported = future_.valid();
                });
            });
        }
    }

    /// Returns the future. Only the first call gives a valid one.
    [[nodiscard]] Future<Result> future() { return std::move(future_); }

    /// Whether a value or an exception has been set, or the promise has been moved from.
    [[nodiscard]] bool is_set() const { return outcome_ == nullptr; }

    /// Makes the future ready with a value; a Promise<void> takes none. The future's continuation runs as a handler,
    /// usually within this call. Throws FERRY_ERR_MISUSE if is_set().
    void set_value(detail::ValueOf<Result> value = {}) {
        settle([&](detail::OutcomeOf<Result>& outcome) { outcome.value.emplace(std::move(value)); });
    }

    /// Like set_value(), but Future::get() throws `failure`.
    void set_exception(std::exception_ptr failure) {
        settle([&](detail::Outcome& outcome) { outcome.failure = std::move(failure); });
    }

private:
    // It does nothing if the Courier's end has failed the future.
    template <class Fill>
    void settle(Fill fill) {
        if (!outcome_) {
            throw Error{FERRY_ERR_MISUSE, "this promise has been given its result already"};
        }
        const auto outcome = std::move(outcome_);
        outcome->executor->as_handler([&] {
            if (!outcome->ready()) {
                fill(*outcome);
                outcome->executor->at_close.erase(outcome.get());
                outcome->finish();
            }
        });
    }

    std::shared_ptr<detail::OutcomeOf<Result>> outcome_;
    Future<Result> future_;
};

namespace detail {

/// The part of a coroutine's promise that its result type does not change.
class CoroutineBase {
public:
    explicit CoroutineBase(std::shared_ptr<Outcome> outcome) : outcome_{std::move(outcome)} {}
    CoroutineBase(const CoroutineBase&) = delete;
    CoroutineBase& operator=(const CoroutineBase&) = delete;

    /// The future becomes ready only now, when the coroutine's local objects have ended.
    ~CoroutineBase() {
        if (has_ended_) {
            call_from_c([&] { outcome_->finish(); });
        } else {
            outcome_->abandon("its Courier was destroyed before the call completed");
        }
    }

    // NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them on an object
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept {
        has_ended_ = true;
        return {};
    }
    // NOLINTEND(readability-convert-member-functions-to-static)
    void unhandled_exception() { outcome_->failure = std::current_exception(); }

    /// It awaits only futures, since only they tell it which worker to progress.
    template <class Result>
    auto await_transform(Future<Result>& future) {
        return adopt(future.operator co_await());
    }
    template <class Result>
    auto await_transform(Future<Result>&& future) {
        return await_transform(future);
    }
    template <class Result>
    Ready<Result> await_transform(Ready<Result> ready) {
        return adopt(std::move(ready));
    }

protected:
    std::shared_ptr<Outcome> outcome_;

private:
    template <class Awaiter>
    Awaiter adopt(Awaiter awaiter) {
        const Outcome& awaited = awaiter.outcome();
        if (!outcome_->executor) {
            outcome_->executor = awaited.executor;
        } else if (!awaited.ready() && awaited.executor->worker != outcome_->executor->worker) {
            throw Error{FERRY_ERR_MISUSE, "the futures of one coroutine or chain must belong to one worker"};
        }
        outcome_->callee = awaited.callee;
        return awaiter;
    }

    bool has_ended_ = false;
};

template <class Result>
class CoroutineOf : public CoroutineBase {
public:
    CoroutineOf() : CoroutineBase{std::make_shared<OutcomeOf<Result>>()} {}

    Future<Result> get_return_object() { return Future{std::static_pointer_cast<OutcomeOf<Result>>(outcome_)}; }
};

template <class Result>
class CoroutinePromise : public CoroutineOf<Result> {
public:
    CoroutinePromise() = default;

    void return_value(Result value) {
        static_cast<OutcomeOf<Result>&>(*this->outcome_).value.emplace(std::move(value));
    }
};

template <>
class CoroutinePromise<void> : public CoroutineOf<void> {
public:
    void return_void() { static_cast<OutcomeOf<void>&>(*outcome_).value.emplace(); }
};

template <class Result>
class Ready {
public:
    explicit Ready(Future<Result>& its_future) : future{its_future} {}
    Ready(Ready&& other) noexcept : future{other.future} {}
    Ready& operator=(Ready&&) = delete;

    /// A coroutine of another library may be destroyed while it waits.
    ~Ready() {
        if (awaited_ && !awaited_->ready()) {
            call_from_c([&] { awaited_->executor->as_handler([&] { awaited_->continuation = nullptr; }); });
        }
    }

    [[nodiscard]] const Outcome& outcome() const { return future.outcome(); }

    [[nodiscard]] bool await_ready() const { return future.ready(); }

    template <class CoroutineType>
    bool await_suspend(std::coroutine_handle<CoroutineType> coroutine) {
        // A copy, since another thread may resume the coroutine, and so destroy this, at any time.
        const std::shared_ptr<Outcome> awaited = awaited_ = future.outcome_;
        const auto frame = std::make_shared<Frame>(coroutine, std::derived_from<CoroutineType, CoroutineBase>);
        Executor::Task resume = [frame] { std::exchange(frame->suspended, nullptr).resume(); };
        bool waits = false;
        try {
            waits = awaited->continue_with(resume);
        } catch (...) {
            frame->suspended = nullptr;
            throw;
        }
        if (!waits) {
            frame->suspended = nullptr;
        }
        return waits;
    }

    void await_resume() const {}

protected:
    Future<Result>& future;

private:
    /// Destroys a coroutine that returns a Future, if it will never be resumed.
    struct Frame {
        Frame(std::coroutine_handle<> coroutine, bool owns) : suspended{coroutine}, is_owned{owns} {}
        Frame(const Frame&) = delete;
        Frame& operator=(const Frame&) = delete;
        ~Frame() {
            if (suspended && is_owned) {
                suspended.destroy();
            }
        }

        std::coroutine_handle<> suspended;
        bool is_owned;
    };

    std::shared_ptr<Outcome> awaited_;
};

}  // namespace detail
}  // namespace ferry

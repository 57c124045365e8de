#pragma once

#include <variant>

#include <ferry/serialization/failures.hpp>
#include <ferry/serialization/incoming.hpp>

namespace ferry {
namespace detail {

/// Adds one to a completion's `pending` for its lifetime. Only for code that runs as a handler.
class PendingGuard {
public:
    explicit PendingGuard(ferry_completion& count) : count_{&count} { add(1); }
    PendingGuard(PendingGuard&& other) noexcept : count_{std::exchange(other.count_, nullptr)} {}
    PendingGuard& operator=(PendingGuard&&) = delete;
    ~PendingGuard() { add(UINT32_MAX); }

private:
    void add(std::uint32_t amount) {
        if (count_ != nullptr) {
            __atomic_store_n(&count_->pending, count_->pending + amount, __ATOMIC_RELEASE);
        }
    }

    ferry_completion* count_;
};

/// The shared state of a call, between its Future and the dispatcher.
struct Outcome {
    Outcome(ferry_worker* its_worker, std::uint64_t its_type) : worker{its_worker}, type{its_type} {}
    Outcome(const Outcome&) = delete;
    Outcome& operator=(const Outcome&) = delete;
    virtual ~Outcome() {
        if (unreported) {
            call_from_c([&] { unreported->add(callee, *error); });
        }
    }

    virtual void load(IncomingArchive& archive) = 0;
    [[nodiscard]] bool ready() const { return __atomic_load_n(&done.pending, __ATOMIC_ACQUIRE) == 0; }

    ferry_worker* worker;
    std::uint64_t type;  // a ResultType
    ferry_completion done{nullptr, 1, FERRY_DONE};
    std::optional<Error> error;
    std::shared_ptr<Failures> unreported;  // gets the error, unless get() has thrown it
    Peer callee{0};
    std::function<void(std::shared_ptr<Outcome>)> continuation;
};

template <class Result>
struct OutcomeOf final : Outcome {
    explicit OutcomeOf(ferry_worker* its_worker) : Outcome{its_worker, ResultType::of<Result>} {}
    using Value = std::conditional_t<std::is_void_v<Result>, std::tuple<>, Result>;

    void load(IncomingArchive& archive) override { value.emplace(archive.load<Value>()); }

    std::optional<Value> value;
};

}  // namespace detail

/// The result of a remote call. Dropping it does not wait; a failure that get() has not thrown goes to
/// Courier::on_error(), or else to Courier::flush(). For one thread at a time, which must be one that may use the
/// Courier's worker.
template <class Result>
class [[nodiscard]] Future {
public:
    Future() = default;
    explicit Future(std::shared_ptr<detail::OutcomeOf<Result>> outcome) : outcome_{std::move(outcome)} {}
    Future(Future&&) noexcept = default;
    Future& operator=(Future&&) noexcept = default;
    ~Future() = default;

    /// False once get() or then() has consumed it.
    [[nodiscard]] bool valid() const { return outcome_ != nullptr; }
    [[nodiscard]] bool ready() const { return outcome().ready(); }

    /// Progresses the worker until the result is there, and throws the call's error. After FERRY_ERR_TIMEOUT or a
    /// handler's exception, the call goes on, and the future stays valid.
    Result get(Timeout timeout = forever) {
        if (!ready()) {
            detail::check_progress(ferry_wait(outcome_->worker, &outcome_->done, timeout.count()));
        }
        const auto spent = std::move(outcome_);
        if (spent->error) {
            spent->unreported.reset();
            throw Error{*spent->error};
        }
        if constexpr (!std::is_void_v<Result>) {
            return std::move(*spent->value);
        }
    }

    /// Passes this future to `function` once it is ready: now, or later as a handler. An Error that `function` throws
    /// later is reported like a failure that no Future has thrown.
    template <std::invocable<Future> Function>
    void then(Function function) && {
        bool now = ready();
        if (!now) {
            detail::run_as_handler(outcome_->worker, [&] {
                now = ready();
                if (!now) {
                    std::exchange(outcome_, nullptr)->continuation =
                        [kept = std::make_shared<Function>(std::move(function))](std::shared_ptr<detail::Outcome> it) {
                            (*kept)(Future{std::static_pointer_cast<detail::OutcomeOf<Result>>(std::move(it))});
                        };
                }
            });
        }
        if (now) {
            function(std::move(*this));
        }
    }

private:
    [[nodiscard]] detail::Outcome& outcome() const {
        if (!outcome_) {
            throw Error{FERRY_ERR_MISUSE, "this future has no call, or has given its result already"};
        }
        return *outcome_;
    }

    std::shared_ptr<detail::OutcomeOf<Result>> outcome_;
};

}  // namespace ferry

// What a Future shares with the call, the Promise or the coroutine that gives it its result.
#pragma once

#include <optional>
#include <tuple>

#include <ferry/serialization/executor.hpp>

namespace ferry::detail {

/// Stands in for void, where a value is needed.
template <class Result>
using ValueOf = std::conditional_t<std::is_void_v<Result>, std::tuple<>, Result>;

struct Outcome {
    explicit Outcome(std::shared_ptr<Executor> its_executor = nullptr, Peer its_callee = 0)
        : executor{std::move(its_executor)}, callee{its_callee} {}
    Outcome(const Outcome&) = delete;
    Outcome& operator=(const Outcome&) = delete;

    /// Reports a failure that nobody has seen. Any other exception than an Error counts as a handler's.
    ~Outcome() {
        if (failure && !is_reported) {
            call_from_c([&] {
                try {
                    std::rethrow_exception(failure);
                } catch (const Error& problem) {
                    if (!executor) {
                        throw;
                    }
                    executor->failures.add(callee, problem);
                }
            });
        }
    }

    [[nodiscard]] bool ready() const { return __atomic_load_n(&done.pending, __ATOMIC_ACQUIRE) == 0; }

    /// Makes it ready, once it has its value or its failure.
    void finish() {
        const std::shared_ptr<Executor> runner = executor;
        const auto step = [&] {
            Executor::Task next = std::exchange(continuation, nullptr);
            __atomic_store_n(&done.pending, 0, __ATOMIC_RELEASE);
            if (next) {
                runner->run(std::move(next));
            }
        };
        runner ? runner->as_handler(step) : step();
    }

    /// For one whose result will never come.
    void abandon(const char* reason) noexcept {
        call_from_c([&] {
            failure = std::make_exception_ptr(Error{FERRY_ERR_CANCELLED, reason});
            is_reported = !executor || executor->is_closed();  // the call that it waited for is reported
            finish();
        });
    }

    /// False if it is ready already; `task` is then left as it is.
    bool continue_with(Executor::Task& task) {
        bool waits = !ready();
        if (waits) {
            executor->as_handler([&] {
                if (waits = !ready(); waits) {
                    continuation = std::exchange(task, nullptr);
                }
            });
        }
        return waits;
    }

    std::shared_ptr<Executor> executor;  // null for a coroutine that has awaited nothing
    Peer callee;
    ferry_completion done{nullptr, 1, FERRY_DONE};
    std::exception_ptr failure;
    bool is_reported = false;
    Executor::Task continuation;
};

template <class Result>
struct OutcomeOf final : Outcome {
    using Outcome::Outcome;

    std::optional<ValueOf<Result>> value;
};

}  // namespace ferry::detail

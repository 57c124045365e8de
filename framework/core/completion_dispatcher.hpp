#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <utility>

#include <ferry/ferry.h>

#include "support/error.hpp"
#include "support/log.hpp"

namespace ferry::base {

/// Tells the user how things ended, and keeps the words of an error until they are asked for.
class CompletionDispatcher {
public:
    explicit CompletionDispatcher(support::Log& log) : log_{log} {}

    void set_error_handler(ferry_error_handler handler, void* arg) { handler_ = {handler, arg}; }

    static void begin(ferry_completion* completion) {
        if (completion != nullptr) {
            set_pending(*completion, completion->pending + 1);
        }
    }

    /// With an error, the thread's last error explains it.
    void finish(ferry_completion* completion, ferry_peer peer, ferry_status status) noexcept {
        if (status < 0 || postponing_) [[unlikely]] {
            finish_slowly(completion, peer, status);
        } else if (completion != nullptr) {
            complete(*completion, status);
        }
    }

    /// The same from outside progress, which is where it will be told.
    void finish_later(ferry_completion* completion, ferry_peer peer, ferry_status status) noexcept {
        const bool was_postponing = std::exchange(postponing_, true);
        finish(completion, peer, status);
        postponing_ = was_postponing;
    }

    /// Takes back a begin().
    static void withdraw(ferry_completion& completion) { set_pending(completion, completion.pending - 1); }

    /// For an error that belongs to no completion.
    void raise(ferry_peer peer, const Error& error);

    /// Returns the completion's status and clears it, with its words as the last error.
    ferry_status collect(ferry_completion& completion) {
        return completion.status < 0 ? collect_error(completion) : FERRY_DONE;
    }

    [[nodiscard]] bool has_unclaimed() const { return !unclaimed_.empty(); }
    ferry_status claim();
    /// For the end of a worker: warns of the errors that nobody asked about.
    void reset();

    // The progress thread must not run the user's code, so what it meets waits here for the user's progress.
    static constexpr std::size_t most_postponed_bytes = std::size_t{16} << 20U;
    void set_postponing(bool postponing) { postponing_ = postponing; }
    [[nodiscard]] bool postponing() const { return postponing_; }
    void postpone(std::function<void()> work, std::size_t bytes = 0);
    [[nodiscard]] std::size_t postponed_bytes() const { return postponed_bytes_; }
    int run_postponed();
    void for_each_completion(const std::function<void(ferry_completion*&)>& visit) {
        std::ranges::for_each(postponed_completions_, visit);
    }

private:
    // On a locked worker, another thread may be watching.
    static void set_pending(ferry_completion& completion, std::uint32_t count) {
        __atomic_store_n(&completion.pending, count, __ATOMIC_RELEASE);
    }

    static void complete(ferry_completion& completion, ferry_status status) {
        const auto callback = completion.callback;
        set_pending(completion, completion.pending - 1);
        if (callback != nullptr) {
            callback(&completion, status);
        }
    }

    void finish_slowly(ferry_completion* completion, ferry_peer peer, ferry_status status) noexcept;
    ferry_status collect_error(ferry_completion& completion);

    bool postponing_ = false;
    std::size_t postponed_bytes_ = 0;
    std::deque<std::function<void()>> postponed_;
    std::deque<ferry_completion*> postponed_completions_;
    std::pair<ferry_error_handler, void*> handler_{};
    std::deque<Error> unclaimed_;
    std::deque<std::pair<const ferry_completion*, std::string>> explanations_;
    support::Log& log_;
};

}  // namespace ferry::base

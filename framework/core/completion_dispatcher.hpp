#pragma once

#include <algorithm>
#include <deque>
#include <utility>

#include <ferry/ferry.h>

#include "core/layer.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace ferry::core {

// The stores are atomic, since on a locked worker another thread may be reading the count.
/// Counts an operation that has been posted. `completion` may be null.
inline void add_pending(ferry_completion* completion) {
    if (completion != nullptr) {
        __atomic_store_n(&completion->pending, completion->pending + 1, __ATOMIC_RELEASE);
    }
}

inline void remove_pending(ferry_completion& completion) {
    __atomic_store_n(&completion.pending, completion.pending - 1, __ATOMIC_RELEASE);
}

/// Runs the user's callbacks and error handler, and keeps an error's text until the user asks for it. While it is
/// deferring, as it does under the progress thread, all that would run the user's code waits for the user's next poll.
class CompletionDispatcher {
public:
    explicit CompletionDispatcher(support::Log& log) : log_{log} {}

    void set_error_handler(ferry_error_handler handler, void* arg) { handler_ = {handler, arg}; }

    void set_peer_handler(ferry_peer_handler handler, void* arg) { peer_handler_ = {handler, arg}; }
    /// Tells the peer handler. False if there is none.
    bool announce(ferry_peer peer, ferry_peer_event event, const char* text);

    /// With an error, the thread's last error explains it. With no completion, that goes to the error handler.
    void complete(ferry_completion* completion, ferry_peer peer, ferry_status status) noexcept {
        if (status < 0 || deferring_) [[unlikely]] {
            complete_slowly(completion, peer, status);
        } else if (completion != nullptr) {
            call_back(*completion, status);
        }
    }

    /// The same from outside a poll, where no callback may run.
    void complete_later(ferry_completion* completion, ferry_peer peer, ferry_status status) noexcept {
        const bool was_deferring = std::exchange(deferring_, true);
        complete(completion, peer, status);
        deferring_ = was_deferring;
    }

    /// For an error that belongs to no completion.
    void raise(ferry_peer peer, const Error& error);

    /// Returns the completion's status and clears it. An error's text becomes the thread's last error.
    ferry_status take_status(ferry_completion& completion) {
        return completion.status < 0 ? take_error(completion) : FERRY_DONE;
    }

    /// The oldest error that was raised while there was no error handler; FERRY_DONE if there is none.
    ferry_status take_unhandled_error() { return unhandled_.empty() ? FERRY_DONE : pop_unhandled_error(); }

    [[nodiscard]] bool has_unhandled_error() const { return !unhandled_.empty(); }

    /// For the end of a worker. It warns of an error that the user never saw.
    void reset();

    void set_deferring(bool deferring) { deferring_ = deferring; }
    [[nodiscard]] bool is_deferring() const { return deferring_; }
    /// `bytes` is the memory that the work holds.
    void defer(std::function<void()> work, std::size_t bytes);
    [[nodiscard]] std::size_t deferred_bytes() const { return deferred_bytes_; }
    int run_deferred();

    void for_each_completion(const CompletionVisitor& visit) { std::ranges::for_each(deferred_completions_, visit); }

private:
    static void call_back(ferry_completion& completion, ferry_status status) {
        const auto callback = completion.callback;
        remove_pending(completion);
        if (callback != nullptr) {
            callback(&completion, status);
        }
    }

    void complete_slowly(ferry_completion* completion, ferry_peer peer, ferry_status status) noexcept;
    ferry_status take_error(ferry_completion& completion);
    ferry_status pop_unhandled_error();

    bool deferring_ = false;
    std::size_t deferred_bytes_ = 0;
    std::deque<std::function<void()>> deferred_;
    std::deque<ferry_completion*> deferred_completions_;
    std::pair<ferry_error_handler, void*> handler_{};
    std::pair<ferry_peer_handler, void*> peer_handler_{};
    std::deque<Error> unhandled_;
    std::deque<std::pair<const ferry_completion*, std::string>> error_texts_;
    support::Log& log_;
};

}  // namespace ferry::core

#pragma once

#include <atomic>

#include <ferry/cpp/context.hpp>

namespace ferry::detail {

/// Reports the failures of a Courier that no Future has thrown: to its error handler, else by its next flush, else as a
/// warning. They are not thrown from progress, where they would look like errors of an unrelated call.
class Failures {
public:
    using Handler = std::function<void(Peer, const Error&)>;

    Failures(Context context, ferry_worker* worker) : context_{std::move(context)}, worker_{worker} {}
    Failures(const Failures&) = delete;
    Failures& operator=(const Failures&) = delete;
    ~Failures() {
        call_from_c([&] {
            if (const std::optional<Error> error = take()) {
                warn(context_, {"a Courier is being destroyed with an unreported error: ", error->what(),
                                ". Use its flush() or on_error() to receive such errors"});
            }
        });
    }

    /// Only for code that runs as a handler, as is close().
    void set_handler(Handler handler) { handler_ = std::move(handler); }

    /// Detaches from the worker and the handler, because a Future may outlive both.
    void close() {
        worker_ = nullptr;
        handler_ = nullptr;
    }

    void add(Peer peer, const Error& error) {
        Handler handler;  // a copy, since it may replace itself
        if (ferry_worker* const worker = worker_) {
            run_as_handler(worker, [&] {
                handler = handler_;
                if (handler) {
                    handler(peer, error);
                }
            });
        }
        if (!handler) {
            const std::scoped_lock lock{mutex_};
            if (count_++ == 0) {
                first_ = error;
            }
        }
    }

    /// The first failure since the last call; its text counts the others.
    std::optional<Error> take() {
        const std::scoped_lock lock{mutex_};
        if (const std::size_t count = std::exchange(count_, 0); count > 1) {
            first_ = Error{first_->status(), first_->what() + (" (and " + std::to_string(count - 1) + " more failed)")};
        }
        return std::exchange(first_, std::nullopt);
    }

private:
    Context context_;
    std::atomic<ferry_worker*> worker_;
    Handler handler_;
    std::mutex mutex_;
    std::optional<Error> first_;
    std::size_t count_ = 0;
};

}  // namespace ferry::detail

#include "core/completion_dispatcher.hpp"

#include <algorithm>
#include <optional>

namespace ferry::core {
namespace {

// Bounds the errors and texts of a program that never asks for them.
constexpr std::size_t most_kept = 256;

}  // namespace

void CompletionDispatcher::complete_slowly(ferry_completion* completion, ferry_peer peer,
                                           ferry_status status) noexcept {
    bool deferred = false;
    std::optional<support::CallbackErrorScope> for_callback;
    if (status < 0) {
        for_callback.emplace(support::last_error());
    }
    support::guard([&] {
        const std::string text = status < 0 ? support::last_error() : "";
        if (deferring_) {
            deferred_completions_.push_back(completion);
            const auto later = [=, this] {
                ferry_completion* const unless_forgotten = deferred_completions_.front();
                deferred_completions_.pop_front();
                support::set_last_error(text);
                complete(unless_forgotten, peer, status);
            };
            defer(later, 0);
            deferred = true;
        } else if (completion == nullptr) {
            raise(peer, {status, text});
        } else if (completion->status >= 0) {
            std::erase_if(error_texts_, [&](const auto& entry) { return entry.first == completion; });
            if (error_texts_.size() == most_kept) {
                error_texts_.pop_front();
            }
            error_texts_.emplace_back(completion, text);
        }
    });
    if (completion != nullptr && !deferred) {
        if (completion->status >= 0) {
            completion->status = status;
        }
        call_back(*completion, status);
    }
}

void CompletionDispatcher::raise(ferry_peer peer, const Error& error) {
    if (deferring_) {
        defer([=, this] { raise(peer, error); }, 0);
    } else if (handler_.first != nullptr) {
        const support::CallbackErrorScope for_handler{error.what()};
        handler_.first(handler_.second, peer, error.status(), error.what());
    } else if (unhandled_.size() < most_kept) {
        unhandled_.push_back(error);
    }
}

bool CompletionDispatcher::announce(ferry_peer peer, ferry_peer_event event, const char* text) {
    const auto [handler, arg] = peer_handler_;
    if (handler != nullptr) {
        handler(arg, peer, event, text);
    }
    return handler != nullptr;
}

ferry_status CompletionDispatcher::take_error(ferry_completion& completion) {
    const ferry_status status = std::exchange(completion.status, FERRY_DONE);
    const auto entry = std::ranges::find_if(error_texts_, [&](const auto& each) { return each.first == &completion; });
    support::set_last_error(entry != error_texts_.end() ? entry->second.c_str() : support::status_name(status));
    if (entry != error_texts_.end()) {
        error_texts_.erase(entry);
    }
    return status;
}

ferry_status CompletionDispatcher::pop_unhandled_error() {
    const ferry_status status = unhandled_.front().status();
    support::set_last_error(unhandled_.front().what());
    unhandled_.pop_front();
    return status;
}

void CompletionDispatcher::reset() {
    // The end of a peer or of the worker itself is no sign of a mistake in the program.
    const auto unseen = std::ranges::find_if(unhandled_, [](const Error& error) {
        return error.status() != FERRY_ERR_CANCELLED && error.status() != FERRY_ERR_PEER_FAILED;
    });
    if (unseen != unhandled_.end()) {
        log_.warn(fmt::format(
            "a worker is being destroyed with an unreported error: {}. Set an error handler to receive such errors",
            unseen->what()));
    }
    unhandled_.clear();
    error_texts_.clear();
    handler_ = {};
    peer_handler_ = {};
}

void CompletionDispatcher::defer(std::function<void()> work, std::size_t bytes) {
    constexpr std::size_t overhead = 128;
    deferred_.push_back(std::move(work));
    deferred_bytes_ += bytes + overhead;
}

int CompletionDispatcher::run_deferred() {
    int count = 0;
    for (; !deferred_.empty(); ++count) {
        const std::function<void()> work = std::move(deferred_.front());
        deferred_.pop_front();
        work();
    }
    deferred_bytes_ = 0;
    return count;
}

}  // namespace ferry::core

#include "core/completion_dispatcher.hpp"

#include <algorithm>
#include <optional>
#include <utility>

namespace ferry::base {
namespace {

// A program that never asks must not grow without end.
constexpr std::size_t most_kept = 256;

}  // namespace

void CompletionDispatcher::finish_slowly(ferry_completion* completion, ferry_peer peer, ferry_status status) noexcept {
    bool later = false;
    std::optional<support::LentError> for_callback;
    if (status < 0) {
        for_callback.emplace(support::last_error());
    }
    support::guard([&] {
        const std::string text = status < 0 ? support::last_error() : "";
        if (postponing_) {
            postponed_completions_.push_back(completion);
            postpone([=, this] {
                ferry_completion* const still_wanted = postponed_completions_.front();
                postponed_completions_.pop_front();
                support::set_last_error(text);
                finish(still_wanted, peer, status);
            });
            later = true;
        } else if (completion == nullptr) {
            raise(peer, {status, text});
        } else if (completion->status >= 0) {
            std::erase_if(explanations_, [&](const auto& entry) { return entry.first == completion; });
            if (explanations_.size() == most_kept) {
                explanations_.pop_front();
            }
            explanations_.emplace_back(completion, text);
        }
    });
    if (completion != nullptr && !later) {
        if (completion->status >= 0) {
            completion->status = status;
        }
        complete(*completion, status);
    }
}

void CompletionDispatcher::raise(ferry_peer peer, const Error& error) {
    if (postponing_) {
        postpone([=, this] { raise(peer, error); });
    } else if (handler_.first != nullptr) {
        const support::LentError for_handler{error.what()};
        handler_.first(handler_.second, peer, error.status(), error.what());
    } else if (unclaimed_.size() < most_kept) {
        unclaimed_.push_back(error);
    }
}

ferry_status CompletionDispatcher::collect_error(ferry_completion& completion) {
    const ferry_status status = std::exchange(completion.status, FERRY_DONE);
    const auto entry = std::ranges::find_if(explanations_, [&](const auto& each) { return each.first == &completion; });
    support::set_last_error(entry != explanations_.end() ? entry->second.c_str() : support::status_name(status));
    if (entry != explanations_.end()) {
        explanations_.erase(entry);
    }
    return status;
}

ferry_status CompletionDispatcher::claim() {
    const ferry_status status = unclaimed_.front().status();
    support::set_last_error(unclaimed_.front().what());
    unclaimed_.pop_front();
    return status;
}

void CompletionDispatcher::reset() {
    // The end of a peer or of the worker itself is no sign of a mistake in the program.
    const auto telling = std::ranges::find_if(unclaimed_, [](const Error& error) {
        return error.status() != FERRY_ERR_CANCELLED && error.status() != FERRY_ERR_PEER_FAILED;
    });
    if (telling != unclaimed_.end()) {
        log_.warn(fmt::format(
            "a worker ends with an error that the program never saw: {}. Set an error handler to hear of these",
            telling->what()));
    }
    unclaimed_.clear();
    explanations_.clear();
    handler_ = {};
}

void CompletionDispatcher::postpone(std::function<void()> work, std::size_t bytes) {
    constexpr std::size_t overhead = 128;
    postponed_.push_back(std::move(work));
    postponed_bytes_ += bytes + overhead;
}

int CompletionDispatcher::run_postponed() {
    int count = 0;
    for (; !postponed_.empty(); ++count) {
        const std::function<void()> work = std::move(postponed_.front());
        postponed_.pop_front();
        work();
    }
    postponed_bytes_ = 0;
    return count;
}

}  // namespace ferry::base

#include "tools/run/group.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace ferry::run {
namespace {

// A failing rank closes its socket before it can be reaped. If its peers were told at once, they might exit first, and
// the job would end with their status rather than that of the cause.
constexpr std::chrono::milliseconds close_grace{500};

Answer gather(const std::vector<std::string_view>& contributions) {
    const std::size_t size = contributions.front().size();
    const auto odd = std::ranges::find_if(contributions, [&](std::string_view bytes) { return bytes.size() != size; });
    if (odd == contributions.end()) {
        return make_answer(FERRY_DONE, contributions);
    }
    return make_answer(FERRY_ERR_ARGUMENT,
                       {fmt::format("an all-gather needs one size, but rank 0 gave {} bytes and rank {} gave {}", size,
                                    odd - contributions.begin(), odd->size())});
}

}  // namespace

void Group::join(std::uint32_t rank, Connection connection) { members_[rank].emplace(std::move(connection)); }

void Group::fail(const std::string& reason) {
    if (!failure_) {
        failure_ = make_answer(FERRY_ERR_PEER_FAILED, {"a collective cannot finish, because ", reason});
    }
}

void Group::progress() {
    std::vector<Connection*> waiting;
    std::vector<std::string_view> contributions;
    for (std::optional<Connection>& member : members_) {
        if (const auto bytes = member && !member->closed() ? member->contribution() : std::nullopt; member && bytes) {
            waiting.push_back(&*member);
            contributions.push_back(*bytes);
        }
    }
    if (first_closed_ && support::Clock::now() >= grace_ends_) {
        fail(fmt::format("rank {} has closed its context", *first_closed_));
    }
    if (failure_ || waiting.size() == members_.size()) {
        const Answer answer = failure_ ? failure_ : gather(contributions);
        for (Connection* connection : waiting) {
            connection->answer(answer);
        }
    }
    detect_closed();
}

void Group::detect_closed() {
    for (std::uint32_t rank = 0; rank < members_.size() && !first_closed_; ++rank) {
        if (const auto& member = members_[rank]; member && member->closed()) {
            first_closed_ = rank;
            grace_ends_ = support::Clock::now() + close_grace;
        }
    }
}

void Group::list_connections(std::vector<Connection*>& open) {
    for (std::optional<Connection>& member : members_) {
        if (member && !member->closed()) {
            open.push_back(&*member);
        }
    }
}

bool Group::finished() const {
    return std::ranges::all_of(members_, [](const auto& member) { return member && member->closed(); });
}

}  // namespace ferry::run

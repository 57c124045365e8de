#pragma once

#include <deque>

#include "collective/members.hpp"
#include "collective/wire.hpp"

namespace ferry::collective {

/// The parts of a worker that a group uses.
struct WorkerParts {
    core::Worker& worker;
    tag::Sender& sender;
    tag::Receiver& receiver;
};

/// Why a group's collectives fail, and from which one on.
struct Failure {
    Position from;
    Error reason;
};

/// Runs one group's collectives in order. It is the completion of its own messages.
class Group : private ferry_completion {
public:
    Group(const WorkerParts& parts, std::uint32_t id, Members members);
    Group(const Group&) = delete;
    Group& operator=(const Group&) = delete;
    ~Group() = default;

    /// For a call whose arguments have been checked. Returns as a post does.
    ferry_status post(const Call& call);
    /// For a neighbour's abort.
    void on_abort(const Failure& failure) noexcept;
    /// Why the prober cannot be in the same collective; nothing if it may be.
    [[nodiscard]] std::optional<Error> disagreement_with(ferry_peer prober, const Probe& probe) const;
    void check(support::Duration now);
    void report(const core::Endpoint* endpoint, core::PendingReport& into);
    /// Fails the collectives that have been posted.
    void cancel() noexcept;
    void for_each_completion(const core::CompletionVisitor& visit);

    [[nodiscard]] std::uint32_t size() const { return members_.size; }
    [[nodiscard]] bool is_busy() const { return running_ || !waiting_.empty() || in_callback_; }
    [[nodiscard]] const std::optional<Failure>& failure() const { return failure_; }

private:
    [[nodiscard]] ferry_peer neighbour() { return members_.at(order_->place_at(schedule_.steps[step_].neighbour)); }
    [[nodiscard]] bool has_failed() const { return failure_ && position_.follows_or_is(failure_->from); }

    ferry_status start(const Call& call) noexcept;
    void plan();
    std::byte* scratch(std::size_t size);
    ferry_status advance() noexcept;
    void run_step();
    void end_step();
    void finish();
    static void message_ended(ferry_completion* self, ferry_status result) noexcept;
    void resume() noexcept;
    void note_error(ferry_status result) noexcept;
    void fail(const Error& reason) noexcept;

    WorkerParts parts_;
    Members members_;
    Position position_;  // of the collective that is running, or else of the next
    std::deque<Call> waiting_;
    std::optional<Failure> failure_;
    bool aborted_ = false;  // the neighbours have been told
    bool in_callback_ = false;

    // The collective that is running.
    bool running_ = false;
    Call call_;
    const Members::Order* order_ = nullptr;
    std::uint64_t signature_ = 0;
    Reduction reduction_ = nullptr;
    Schedule schedule_;
    support::Block scratch_;
    std::size_t step_ = 0;
    bool receive_posted_ = false;
    bool send_posted_ = false;
    ferry_envelope envelope_{};

    struct RoomWatch : ferry_completion {
        Group* group;
    } room_;
    std::pair<std::uint32_t, std::size_t> checked_step_{UINT32_MAX, 0};
    support::Duration probe_at_{};
};

/// Tells a peer that a collective has failed. A peer that cannot be told has failed itself.
void send_abort(core::Worker& worker, ferry_peer peer, const Failure& failure) noexcept;

}  // namespace ferry::collective

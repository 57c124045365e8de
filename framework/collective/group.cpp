#include "collective/group.hpp"

#include "support/copy.hpp"

namespace ferry::collective {
namespace {

using Kind = Call::Kind;
using support::error;

constexpr std::chrono::seconds probe_interval{1};
constexpr std::size_t longest_reason = 1024;
constexpr std::size_t largest_kept_scratch = 4096;

std::uint64_t signature_of(std::uint64_t members, const Call::Terms& terms) {
    std::uint64_t mixed = members;
    for (const std::uint64_t word : std::bit_cast<std::array<std::uint64_t, 2>>(terms)) {
        mixed = (mixed ^ word) * 0x9e3779b97f4a7c15;
        mixed ^= mixed >> 32U;
    }
    return mixed;
}

}  // namespace

void send_abort(core::Worker& worker, ferry_peer peer, const Failure& failure) noexcept {
    support::guard([&] {
        const std::string packet = std::string{reinterpret_cast<const char*>(&failure.from), sizeof failure.from} +
                                   std::string{failure.reason.what()}.substr(0, longest_reason);
        ++worker.send_epoch;
        worker.endpoint(peer).send_control({Service::abort, core::Header::control, 0, failure.reason.status()},
                                           std::as_bytes(std::span{packet}));
    });
}

Group::Group(const WorkerParts& parts, std::uint32_t id, Members members)
    : ferry_completion{message_ended, 0, FERRY_DONE},
      parts_{parts},
      members_{std::move(members)},
      position_{id, 0},
      room_{{[](ferry_completion* self, ferry_status result) {
                 message_ended(static_cast<RoomWatch*>(self)->group, result);
             },
             0, FERRY_DONE},
            this} {}

// ---- Starting ----

ferry_status Group::post(const Call& call) {
    if (running_ || !waiting_.empty()) {
        waiting_.push_back(call);
    } else if (const ferry_status result = start(call); result != FERRY_POSTED) {
        return result;
    }
    core::add_pending(call.completion);
    return FERRY_POSTED;
}

ferry_status Group::start(const Call& call) noexcept {
    call_ = call;
    running_ = true;
    step_ = 0;
    receive_posted_ = send_posted_ = false;
    envelope_.has_immediate = 0;
    if (has_failed()) [[unlikely]] {
        fail(failure_->reason);
    } else if (const ferry_status planned = support::guard([&] { plan(); }); planned < 0) {
        note_error(planned);
    }
    return advance();
}

std::byte* Group::scratch(std::size_t size) {
    if (scratch_.size < size) {
        scratch_ = parts_.worker.blocks.take(size);
    }
    return scratch_.bytes.get();
}

void Group::plan() {
    const Call::Terms& terms = call_.terms;
    // The order of a floating-point reduction must not depend on where the members run, and a swap gives the last's.
    const bool keeps_order =
        terms.kind == Kind::allreduce && (terms.type >= FERRY_FLOAT || terms.op == FERRY_ATOMIC_SWAP);
    order_ = keeps_order ? &members_.as_listed : &members_.by_node;
    signature_ = signature_of(members_.digest, terms);
    const Topology& topology = order_->topology;
    if (terms.kind == Kind::barrier) {
        schedule_.plan_barrier(topology);
    } else if (terms.kind == Kind::broadcast) {
        schedule_.plan_broadcast(topology, order_->position_of(terms.root), {call_.result, terms.size});
    } else if (terms.kind == Kind::allgather) {
        const std::span all{order_->places.empty() ? call_.result : scratch(size() * terms.size), size() * terms.size};
        if (terms.size != 0) {
            std::memmove(&all[topology.subtree.begin * terms.size], call_.mine, terms.size);
        }
        schedule_.plan_allgather(topology, all, terms.size);
    } else {
        reduction_ = reduction_for(terms.op, terms.type);
        const bool is_reduced_once = call_.mine != call_.result && size() == 2;
        schedule_.plan_allreduce(topology, call_, is_reduced_once ? nullptr : scratch(terms.size));
        if (size() == 1) {
            const bool is_logical = terms.op >= FERRY_ATOMIC_LAND && terms.op <= FERRY_ATOMIC_LXOR;
            reduction_for(is_logical ? FERRY_ATOMIC_LOR : FERRY_ATOMIC_SWAP, terms.type)(call_.result, call_.mine,
                                                                                         call_.mine, terms.size);
        }
    }
}

// ---- Running ----

// FERRY_POSTED while it goes on; otherwise how it has ended.
ferry_status Group::advance() noexcept {
    while (!has_failed() && step_ < schedule_.steps.size()) {
        if (const ferry_status result = support::guard([&] { run_step(); }); result < 0) [[unlikely]] {
            note_error(result);
        } else if (pending != 0 || room_.pending != 0) {
            return FERRY_POSTED;
        }
    }
    if (has_failed() && pending != 0) [[unlikely]] {
        return FERRY_POSTED;
    }
    running_ = false;
    if (has_failed()) [[unlikely]] {
        return support::fail(failure_->reason.status(), "{}", failure_->reason.what());
    }
    finish();
    ++position_.sequence;
    return FERRY_DONE;
}

// The send goes first, since the neighbour waits for it.
void Group::run_step() {
    const Step& step = schedule_.steps[step_];
    if (step.send && !send_posted_ && room_.pending == 0) {
        const ferry_segment data{const_cast<std::byte*>(step.send->data()), step.send->size()};
        const tag::Label label{position_.tag(), signature_, tag::Label::has_immediate | tag::Label::collective};
        const ferry_status sent = parts_.sender.send(neighbour(), label, {&data, 1}, 0, this);
        support::check(sent);
        if (send_posted_ = sent != FERRY_RETRY; !send_posted_) {
            parts_.worker.watch(nullptr, room_);
        }
    }
    if (step.receive && !std::exchange(receive_posted_, true)) {
        parts_.receiver.receive_collective({neighbour(), position_.tag(), UINT64_MAX},
                                           {step.receive->data(), step.receive->size()}, envelope_, *this);
    }
    if (envelope_.has_immediate != 0 && envelope_.immediate != signature_ && step.receive) [[unlikely]] {
        note_error(FERRY_ERR_MISUSE);
    } else if (pending == 0 && room_.pending == 0) {
        end_step();
    }
}

void Group::end_step() {
    if (const Step& step = schedule_.steps[step_]; step.result != nullptr) {
        const std::byte* const arrival = step.receive->data();
        reduction_(step.result, step.arrival_is_first ? arrival : step.operand,
                   step.arrival_is_first ? step.operand : arrival, step.receive->size());
    }
    ++step_;
    receive_posted_ = send_posted_ = false;
    envelope_.has_immediate = 0;
}

void Group::finish() {
    if (const std::size_t part = call_.terms.size; call_.terms.kind == Kind::allgather && part != 0) {
        for (std::size_t position = 0; position < order_->places.size(); ++position) {
            support::copy(call_.result + order_->places[position] * part, scratch_.bytes.get() + position * part, part);
        }
    }
    if (scratch_.size > largest_kept_scratch) {
        parts_.worker.blocks.give_back(std::exchange(scratch_, {}));
    }
}

void Group::message_ended(ferry_completion* self, ferry_status result) noexcept {
    auto& group = static_cast<Group&>(*self);
    if (result < 0) [[unlikely]] {
        group.note_error(result);
    }
    group.resume();
}

void Group::resume() noexcept {
    for (ferry_status result = running_ ? advance() : FERRY_POSTED; result != FERRY_POSTED;) {
        in_callback_ = true;
        parts_.worker.complete(std::exchange(call_.completion, nullptr), result);
        in_callback_ = false;
        if (running_ || waiting_.empty()) {
            return;
        }
        const Call next = waiting_.front();
        waiting_.pop_front();
        result = start(next);
    }
}

// ---- Failing ----

// For an error of this member's, which the thread's last error explains.
void Group::note_error(ferry_status result) noexcept {
    if (has_failed()) {
        return;
    }
    const std::string self = parts_.worker.name_in_report({parts_.worker.resources.job.rank, parts_.worker.index});
    const bool disagrees = envelope_.has_immediate != 0 && envelope_.immediate != signature_;
    fail(disagrees ? error(FERRY_ERR_MISUSE,
                           "{} is in {}, and rank {} is in another collective or has another list of members; all "
                           "ranks must make the same collective calls",
                           self, call_.terms.describe(), envelope_.source.rank)
                   : error(result, "{} failed at {}: {}", call_.terms.describe(), self, support::last_error()));
}

// For the collective that is running. It ends once its messages have.
void Group::fail(const Error& reason) noexcept {
    if (!has_failed()) {
        failure_ = {position_, reason};
    }
    parts_.receiver.withdraw(*this);
    parts_.worker.withdraw_watches(room_);
    if (std::exchange(aborted_, true)) {
        return;
    }
    support::guard([&] {
        std::vector<std::uint32_t> places;
        for (const Members::Order* order : {&members_.as_listed, &members_.by_node}) {
            for (const std::uint32_t position : order->topology.neighbours()) {
                if (const std::uint32_t place = order->place_at(position); std::ranges::count(places, place) == 0) {
                    places.push_back(place);
                    support::guard([&] { send_abort(parts_.worker, members_.at(place), *failure_); });
                }
            }
        }
        parts_.receiver.discard_collective(
            [&](const ferry_envelope& message) { return Position::in(message.tag).follows_or_is(position_); });
    });
}

void Group::on_abort(const Failure& failure) noexcept {
    if (!failure_ || !failure.from.follows_or_is(failure_->from)) {
        failure_ = failure;
    }
    if (running_ && has_failed()) {
        fail(failure_->reason);
        resume();
    }
}

void Group::cancel() noexcept {
    if (running_) {
        note_error(support::fail(FERRY_ERR_CANCELLED, "the worker was destroyed"));
        resume();
    }
}

void Group::check(support::Duration now) {
    if (!running_ || has_failed()) {
        return;
    }
    if (const std::pair here{position_.sequence, step_}; std::exchange(checked_step_, here) != here) {
        probe_at_ = now + probe_interval;
    } else if (now >= probe_at_) {
        probe_at_ = now + probe_interval;
        if (core::Endpoint* const awaited = parts_.worker.find_endpoint(neighbour());
            awaited != nullptr && awaited->can_send()) {
            const Probe probe{position_, members_.digest, call_.terms};
            awaited->send_packet({Service::probe, core::Header::control}, kit::bytes_of(probe));
            parts_.worker.note_keep_alive();
        }
    }
}

void Group::report(const core::Endpoint* endpoint, core::PendingReport& into) {
    if (running_ && !has_failed() && endpoint != nullptr && tag::same_peer(endpoint->peer, neighbour())) {
        into.add(
            fmt::format("waits for the peer's part in {} of {}", call_.terms.describe(),
                        position_.group == FERRY_ALL_RANKS ? "all ranks" : fmt::format("group {}", position_.group)),
            1 + waiting_.size());
    }
}

std::optional<Error> Group::disagreement_with(ferry_peer prober, const Probe& probe) const {
    const std::uint32_t own_rank = parts_.worker.resources.job.rank;
    if (probe.members != members_.digest) {
        return error(FERRY_ERR_MISUSE, "ranks {} and {} have different lists of members for group {}", prober.rank,
                     own_rank, position_.group);
    }
    if (running_ && probe.position.sequence == position_.sequence && probe.terms != call_.terms) {
        return error(FERRY_ERR_MISUSE,
                     "rank {} is in {}, and rank {} in {}; all ranks must make the same collective calls", prober.rank,
                     probe.terms.describe(), own_rank, call_.terms.describe());
    }
    return std::nullopt;
}

void Group::for_each_completion(const core::CompletionVisitor& visit) {
    visit(call_.completion);
    for (Call& call : waiting_) {
        visit(call.completion);
    }
}

}  // namespace ferry::collective

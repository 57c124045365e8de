// An endpoint's lanes, from connecting to failure.
#include "core/checksum.hpp"
#include "core/worker.hpp"

namespace ferry::core {
namespace {

using support::error;

constexpr wireup::FastPaths no_fast_paths{};

}  // namespace

std::string describe(ferry_peer peer) {
    return peer.worker == 0 ? fmt::format("rank {}", peer.rank)
                            : fmt::format("worker {} of rank {}", peer.worker, peer.rank);
}

Endpoint::Endpoint(Worker& its_worker, std::shared_ptr<wireup::Process> its_process, std::uint32_t peer_worker,
                   ferry_btl_connection connection)
    : peer{its_process->rank, peer_worker},
      context_id{its_process->id},
      worker{its_worker},
      fast_paths{&no_fast_paths},
      credits{worker.resources.settings.credits},
      process{std::move(its_process)},
      completions_{worker.completions_},
      scheduler_{worker.scheduler_},
      connection_{connection} {}

// ---- Connecting ----

void Endpoint::connect(const wireup::Route& its_route) {
    lane = open_lane(its_route.main);
    lane.is_rail = true;
    for (const wireup::Attachment* rail : its_route.rails) {
        support::guard([&] { add_lane(*rail).is_rail = true; });
    }
    connecting_ = true;
}

void Endpoint::link_to(Interface& interface) {
    if (std::ranges::count(linked_, &interface) == 0) {
        linked_.push_back(&interface);
    }
}

Lane Endpoint::open_lane(const wireup::Attachment& attachment) {
    const base::Module& module = *attachment.module;
    worker.interfaces_.adopt();
    Interface& interface = worker.interfaces_.all()[module.index];
    interface.has_been_used = true;
    link_to(interface);
    Lane opened{nullptr, &module.operations, &interface.counters, attachment.key_offset, &attachment, &interface};
    const ferry_status status =
        module.operations.connect(interface.port, attachment.remote, peer.worker, this, &opened.btl_endpoint);
    if (status < 0) {
        throw error(status, "cannot connect to {} through {}: {}", describe(peer), module.name(),
                    support::last_error());
    }
    opened.state = status == FERRY_POSTED ? Lane::State::connecting : Lane::State::ready;
    return opened;
}

Lane& Endpoint::add_lane(const wireup::Attachment& attachment) {
    // Allocated first, since a module's connect cannot be undone.
    std::list<Lane> added(1);
    added.front() = open_lane(attachment);
    other_lanes_.splice(other_lanes_.end(), added);
    return other_lanes_.back();
}

// For a peer that has chosen another module than our route to it did.
void Endpoint::add_lane_through(const Interface& interface) {
    if (lane.interface != &interface && std::ranges::count(other_lanes_, &interface, &Lane::interface) == 0) {
        add_lane(worker.resources.directory.attachment_through(*process, *interface.module));
    }
}

Lane* Endpoint::atomic_lane(const ferry_btl_key& key) {
    const auto leads_there = [&](const Lane& each) { return each.attachment->peer_module + 1 == key.atomic_domain; };
    if (leads_there(lane)) {
        return &lane;
    }
    if (const auto known = std::ranges::find_if(other_lanes_, leads_there); known != other_lanes_.end()) {
        return known->state == Lane::State::ready || known->state == Lane::State::connecting ? &*known : nullptr;
    }
    const wireup::Attachment* const attachment = worker.resources.directory.atomic_attachment(*process, key);
    return attachment != nullptr ? &add_lane(*attachment) : nullptr;
}

void Endpoint::lane_connected(const void* btl_endpoint, ferry_status status) {
    const auto other = std::ranges::find(other_lanes_, btl_endpoint, &Lane::btl_endpoint);
    Lane& concerned = other != other_lanes_.end() ? *other : lane;
    if (failure_ || concerned.btl_endpoint != btl_endpoint) {
        return;
    }
    concerned.state = status == FERRY_DONE ? Lane::State::ready : status < 0 ? Lane::State::lost : Lane::State::late;
    if (status < 0) {
        lost_lanes_ += fmt::format("\n  {}: {}", concerned.module().name(), support::last_error());
    }
    choose_main_lane();
    wake_for_room();
}

// The main lane is the first rail that has connected, once all before it are late or lost.
void Endpoint::choose_main_lane() {
    std::vector<Lane*> rails{&lane};
    for (Lane& other : other_lanes_) {
        if (other.is_rail) {
            rails.push_back(&other);
        }
    }
    if (connecting_) {
        const auto first = std::ranges::find_if(rails, [](const Lane* rail) {
            return rail->state == Lane::State::ready || rail->state == Lane::State::connecting;
        });
        if (first != rails.end() && (*first)->state == Lane::State::ready) {
            std::swap(lane, **first);
            connecting_ = false;
            const ferry_btl_operations& module = *lane.operations;
            functions = worker.resources.settings.checksum ? Checksums::functions_for(*this)
                                                           : SendFunctions{lane.btl_endpoint, module.send, module.sendv,
                                                                           module.reserve, module.commit};
            fast_paths = &lane.config().fast_paths;
        } else if (std::ranges::count(rails, Lane::State::lost, &Lane::state) == std::ssize(rails)) {
            set_failed(error(FERRY_ERR_PEER_FAILED, "{} on {} cannot be reached:{}", describe(peer),
                             route->address.host, lost_lanes_),
                       true);
        }
        update_send_limit();
    }
    // Stripes are only appended, since a transfer under way knows them by index.
    for (const Lane* rail : std::span{rails}.subspan(connecting_ ? rails.size() : 1)) {
        if (rail->state == Lane::State::ready && std::ranges::count(stripes, rail) == 0 &&
            rail->capabilities().latency <= lane.capabilities().latency) {
            stripes.push_back(rail);
        }
    }
}

bool Endpoint::modules_had_events() const {
    const auto had_events = [](const Lane& each) { return each.interface != nullptr && each.interface->had_events; };
    return had_events(lane) || std::ranges::any_of(other_lanes_, had_events);
}

void Endpoint::say_hello() {
    if (peer.rank >= worker.resources.job.size && packets_sent == 0 && connection_.peer == 0 && can_send()) {
        said_hello_ = true;
        send_control({hello_service, Header::control}, {});
    }
}

// A pause is repeated, since the peer may have begun to use another lane.
void Endpoint::pause(bool paused) {
    const auto pause_lane = [&](const Lane& each) {
        if (each.state != Lane::State::lost && each.operations->pause != nullptr) {
            each.operations->pause(each.btl_endpoint, paused ? 1 : 0);
        }
    };
    if (std::exchange(paused_, paused) || paused) {
        pause_lane(lane);
        std::ranges::for_each(other_lanes_, pause_lane);
    }
}

// ---- Failure ----

ferry_status Endpoint::publish_failure() const {
    support::set_last_error(failure_->what());
    return failure_->status();
}

void Endpoint::set_failed(Error failure, bool raise) noexcept {
    if (!failure_) {
        failure_ = std::move(failure);
        additions_at_failure_ = process->additions();
    }
    fast_paths = &no_fast_paths;
    update_send_limit();
    pause(false);
    scheduler_.purge_later(*this);
    raise_due_ = raise_due_ || (raise && !failure_raised_);
    failure_raised_ = failure_raised_ || raise;
}

void Endpoint::set_failed(ferry_status status) noexcept {
    const bool was_alive = !failure_;
    Error failure = worker.out_of_memory_;
    support::guard(
        [&] { failure = error(status, "the connection to {} is broken: {}", describe(peer), support::last_error()); });
    set_failed(failure, true);
    if (was_alive) {
        disconnect();
    }
}

void Endpoint::peer_ended(bool finished, const char* reason) noexcept {
    all_received_ = true;
    if (muted_ || (failure_ && !other_lanes_.empty())) {
        return;
    }
    peer_finished_ = finished || heard_goodbye_;
    const ferry_status status = support::guard([&] {
        set_failed({FERRY_ERR_PEER_FAILED,
                    heard_goodbye_ ? fmt::format("rank {} has left: it removed this process", peer.rank)
                    : finished     ? fmt::format("rank {} has finished: it destroyed its context", peer.rank)
                                   : fmt::format("rank {} has failed: {}", peer.rank, reason)},
                   !peer_finished_);
    });
    if (status < 0) {
        set_failed(FERRY_ERR_PEER_FAILED);
    }
}

bool Endpoint::is_replaceable() const {
    return std::ranges::all_of(linked_,
                               [](const Interface* each) { return each->module->operations.release != nullptr; });
}

bool Endpoint::is_added_again() const {
    return process->additions() != additions_at_failure_ && (!peer_finished_ || heard_goodbye_) && is_replaceable();
}

// Tells a peer that is still alive that this side has given up, so that it does not wait for ever.
void Endpoint::disconnect() {
    const auto disconnect_lane = [](Lane& each) {
        if (std::exchange(each.state, Lane::State::lost) != Lane::State::lost && each.operations != nullptr &&
            each.operations->disconnect != nullptr) {
            each.operations->disconnect(each.btl_endpoint);
        }
    };
    disconnect_lane(lane);
    std::ranges::for_each(other_lanes_, disconnect_lane);
}

void Endpoint::set_undelivered(bool any) noexcept {
    has_undelivered_ = any;
    if (!any && failure_) {
        scheduler_.purge_later(*this);
    }
}

// Ends the pending operations and the open requests.
void Endpoint::purge() {
    purged_ = true;
    if (!other_lanes_.empty()) {
        disconnect();
    }
    const std::ptrdiff_t lost = queued_one_way_messages();
    pending_.wake(Resource::message_room, Resource::peer_staging_buffer);
    pending_.run();
    for (std::uint32_t index = 0; index < credits.slots().size(); ++index) {
        if (const RequestSlot& slot = credits.slots()[index]; slot.open && !slot.replied) {
            close_request(index, status());
        }
    }
    if (lost != 0 && !failure_raised_) {
        completions_.raise(peer, error(failure_->status(), "{} of the messages to {} could not be delivered: {}", lost,
                                       describe(peer), failure_->what()));
    }
}

// Ends the user's requests. Their credits come back when the peer answers.
void Endpoint::cancel_requests() {
    // By index, since a callback may add a slot.
    for (std::size_t index = 0; index < credits.slots().size(); ++index) {
        if (const RequestSlot slot = credits.slots()[index]; slot.open && slot.continuation == nullptr) {
            credits.slots()[index] = {.continuation = &no_op};
            complete(slot.completion, support::fail(FERRY_ERR_CANCELLED,
                                                    "the worker was destroyed before {} had answered", describe(peer)));
        }
    }
}

}  // namespace ferry::core

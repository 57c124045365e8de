// Puts, gets and atomics.
//
// Some providers cannot survive a bad key, or continue an access after its region has been closed. With those, the
// initiator first sends a key query to the owner. A positive reply gives it a hold on the region until it sends a
// release. Deregistration recalls all holds and waits for them.
#include "port.hpp"

namespace ferry::ofi {
namespace {

using Type = Request::Type;

// Bounds the data ahead of a ping, so that a busy connection does not time out.
constexpr std::uint64_t max_bytes_in_flight = 32U << 20U;

// A target gets through so much well within awake_after_access.
constexpr std::uint64_t bytes_per_access_notice = 1U << 20U;

std::uint32_t access_for(Type type) {
    return type == Type::put ? FERRY_ACCESS_WRITE : type == Type::get ? FERRY_ACCESS_READ : FERRY_ACCESS_ATOMIC;
}

}  // namespace

ferry_status Endpoint::room_for_access() {
    if (state_ != State::open) {
        return status_when_not_open();
    }
    const bool full = accesses_ >= port_.shared.own.identity.window || access_bytes_ >= max_bytes_in_flight ||
                      !pending_.empty() || !port_.has_requests();
    return full ? port_.refuse_for_now() : FERRY_DONE;
}

ferry_status Endpoint::transfer(Type type, const ferry_btl_access& access) {
    const std::scoped_lock lock{port_.mutex};
    if (const ferry_status status = room_for_access(); status != FERRY_DONE) {
        return status;
    }
    Domain& domain = port_.shared.domain;
    const bool staged = type == Type::get && domain.stages_gets();
    const bool copies = staged || (domain.has_mode(FI_MR_LOCAL) && access.local_key == nullptr);
    const bool needs_descriptor = domain.has_mode(FI_MR_LOCAL) || access.key->memory_kind == FERRY_MEMORY_DEVICE;
    void* const descriptor = needs_descriptor && !copies ? domain.descriptor_of(*access.local_key) : nullptr;
    Request::Stage stage = staged && access.size > port_.rdm.buffer_size() ? port_.rdm.take_stage() : nullptr;
    Request& request = port_.rdm.take(*this, type);
    request.stage = std::move(stage);
    request.local = request.stage ? request.stage.get() : copies ? request.buffer : access.local;
    request.local_descriptor = copies ? request.buffer_descriptor : descriptor;
    request.copy_back_to = copies && type == Type::get ? access.local : nullptr;
    if (copies && type == Type::put) {
        kit::copy(request.buffer, access.local, access.size);
    }
    return start(request, access);
}

ferry_status Endpoint::atomic(const ferry_btl_access& access, const ferry_atomic_args& atomic) {
    const std::scoped_lock lock{port_.mutex};
    if (const ferry_status status = room_for_access(); status != FERRY_DONE) {
        return status;
    }
    Request& request = port_.rdm.take(*this, Type::atomic);
    auto* const words = new (request.buffer) AtomicWords{atomic.operand, atomic.compare, {}};
    request.local = &words->result;
    request.copy_back_to = atomic.result;
    request.atomic_op = atomic.op;
    request.atomic_type = atomic.type;
    return start(request, access);
}

ferry_status Endpoint::start(Request& request, const ferry_btl_access& access) {
    const ferry_btl_key& key = *access.key;
    request.token = access.token;
    request.size = access.size;
    request.key = {key.stamp, key.slot};
    request.offset = access.offset;
    request.under_hold = false;
    ++accesses_;
    access_bytes_ += request.size;

    // The access is now accepted: any error from here on is reported through its completion.
    attempt([&] {
        send_access_notice();
        if (state_ != State::open) {
            return;  // the failure has completed the access
        }
        unnoticed_bytes_ += request.size;
        RegionInfo region{request.key, key.address, key.size, 0, FERRY_ACCESS_ALL, 0};
        std::memcpy(&region.remote_key, access.key_data, sizeof region.remote_key);
        if (port_.shared.checks_keys && (key.access & FERRY_BTL_ACCESS_INTERNAL) == 0) {
            Hold& hold = holds_[request.key];
            if (!hold.region) {
                hold.waiting.push_back(&request);
                if (hold.waiting.size() == 1) {
                    send_control(Kind::key_query, kit::bytes_of(request.key));
                }
                return;
            }
            region = *hold.region;
            region.access = hold.recalled ? 0 : region.access;
            request.under_hold = true;
            ++hold.in_flight;
        }
        post_access(request, region);
    });
    return FERRY_POSTED;
}

void Endpoint::post_access(Request& request, const RegionInfo& region) {
    const ferry_status status = region.access == 0 ? FERRY_ERR_BAD_KEY
                                                   : kit::check_access(region.size, region.access, request.offset,
                                                                       request.size, access_for(request.type));
    if (status != FERRY_DONE) {
        finish_access(request, status);
        return;
    }
    port_.note_access();
    request.remote_key = region.remote_key;
    request.remote_address = request.offset + (port_.shared.domain.has_mode(FI_MR_VIRT_ADDR) ? region.address : 0);
    submit(request);
}

// A software provider's target sees nothing of RMA, and would go back to sleep between its polls.
void Endpoint::send_access_notice() {
    if (const Clock::time_point now = Clock::now();
        port_.shared.domain.device().quirks.is_software &&
        (now > noticed_at_ + awake_after_access / 4 || unnoticed_bytes_ >= bytes_per_access_notice)) {
        noticed_at_ = now;
        unnoticed_bytes_ = 0;
        send_control(Kind::access_notice);
    }
}

// ---- The initiator's holds ----

void Endpoint::on_key_reply(const RegionInfo& region) {
    const auto found = holds_.find(region.key);
    if (found == holds_.end() || found->second.region) {
        throw Error{FERRY_ERR_PROTOCOL, "a key reply matches no key query"};
    }
    Hold& hold = found->second;
    const std::vector<Request*> waiting = std::move(hold.waiting);
    hold.region = region;
    hold.kept_until = Clock::now() + std::chrono::nanoseconds{region.keep_ns};
    hold.in_flight = waiting.size();
    for (Request* request : waiting) {
        if (state_ == State::open) {
            request->under_hold = true;
            post_access(*request, region);
        }
    }
}

// A recall may overtake the key reply, or arrive after our release.
void Endpoint::on_recall(RegionId key) {
    if (const auto found = holds_.find(key); found != holds_.end()) {
        found->second.recalled = true;
        release_if_idle(key);
    }
}

void Endpoint::release_if_idle(RegionId key) {
    const auto found = holds_.find(key);
    if (found == holds_.end()) {
        return;
    }
    if (const Hold& hold = found->second;
        hold.region && hold.in_flight == 0 && (hold.recalled || Clock::now() >= hold.kept_until)) {
        const bool granted = hold.region->access != 0;
        holds_.erase(found);
        if (granted) {
            send_control(Kind::release, kit::bytes_of(key));
        }
    }
}

// Iterates by key, since a release that cannot be sent fails the endpoint and clears holds_.
void Endpoint::release_idle_holds() {
    for (auto next = holds_.begin(); next != holds_.end();) {
        const RegionId key = next->first;
        release_if_idle(key);
        next = holds_.upper_bound(key);
    }
}

// ---- The owner's grants ----

void Endpoint::on_key_query(RegionId key) {
    Grant& grant = grants_[key];
    const RegionInfo region = port_.shared.domain.query_region(key);
    grant.count += region.access != 0 ? 1 : 0;
    if (grant.count == 0) {
        grants_.erase(key);
    }
    send_control(Kind::key_reply, kit::bytes_of(region));
}

void Endpoint::on_release(RegionId key) {
    if (const auto found = grants_.find(key); found != grants_.end()) {
        port_.shared.domain.release(key, 1);
        if (--found->second.count == 0) {
            grants_.erase(found);
        }
    }
}

void Endpoint::recall_holds() {
    for (auto& [key, grant] : grants_) {
        if (state_ == State::open && !grant.recalled && port_.shared.domain.is_recalled(key)) {
            grant.recalled = true;
            send_control(Kind::recall, kit::bytes_of(key));
        }
    }
}

void Endpoint::drop_grants() noexcept {
    for (const auto& [key, grant] : std::exchange(grants_, {})) {
        port_.shared.domain.release(key, grant.count);
    }
}

// ---- Completion ----

void Endpoint::finish_access(Request& request, ferry_status status) {
    const std::optional<RegionId> held = request.under_hold ? std::optional{request.key} : std::nullopt;
    port_.complete(request.token, status, *this);
    --accesses_;
    access_bytes_ -= request.size;
    if (status == FERRY_DONE && request.copy_back_to != nullptr) {
        kit::copy(request.copy_back_to, request.local, request.size);
    }
    if (request.posted) {
        request.owner = nullptr;
    } else {
        port_.rdm.give_back(request);
    }
    if (state_ == State::ended) {
        schedule_failure_report();
    } else if (held) {
        --holds_.at(*held).in_flight;
        release_if_idle(*held);
    }
}

void Endpoint::purge_requests(bool posted_too) {
    pending_.clear();
    holds_.clear();
    connect_request_ = batch_ = nullptr;
    packets_posted_ = 0;
    for (Request& request : port_.rdm.all_requests()) {
        if (request.owner != this || &request == reserved_) {
            continue;
        }
        has_abandoned_posts_ = has_abandoned_posts_ || request.posted;
        if (request.type != Type::packet) {
            if (posted_too || !request.posted) {
                finish_access(request, FERRY_ERR_PEER_FAILED);
            }
        } else if (request.posted) {
            request.owner = nullptr;
        } else {
            port_.rdm.give_back(request);
        }
    }
}

}  // namespace ferry::ofi

// Puts, gets and atomics. Where a provider cannot survive a bad key, the owner vouches for the key first.
#include "port.hpp"

namespace ferry::ofi {
namespace {

using Type = Request::Type;

// So that a ping never waits long behind data.
constexpr std::uint64_t most_bytes_under_way = 32U << 20U;

std::uint32_t access_for(Type type) {
    return type == Type::put ? FERRY_ACCESS_WRITE : type == Type::get ? FERRY_ACCESS_READ : FERRY_ACCESS_ATOMIC;
}

}  // namespace

ferry_status Endpoint::room_for_access() {
    if (state_ != State::open) {
        return refusal();
    }
    const bool full = accesses_ >= port_.commons.own.identity.window || access_bytes_ >= most_bytes_under_way ||
                      !stalled_.empty() || !port_.channel.has_requests();
    return full ? port_.refuse_for_now() : FERRY_DONE;
}

ferry_status Endpoint::transfer(Type type, const ferry_btl_access& access) {
    const std::scoped_lock lock{port_.door};
    if (const ferry_status status = room_for_access(); status != FERRY_DONE) {
        return status;
    }
    Domain& domain = port_.commons.domain;
    const bool staged = type == Type::get && domain.stages_gets();
    const bool copies = staged || (domain.has_mode(FI_MR_LOCAL) && access.local_key == nullptr);
    void* const descriptor =
        domain.has_mode(FI_MR_LOCAL) && !copies ? domain.descriptor_of(*access.local_key) : nullptr;
    decltype(Request::stage) stage{staged && access.size > port_.channel.buffer_size() ? new std::byte[access.size]
                                                                                       : nullptr};
    Request& request = port_.channel.take(*this, type);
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
    const std::scoped_lock lock{port_.door};
    if (const ferry_status status = room_for_access(); status != FERRY_DONE) {
        return status;
    }
    Request& request = port_.channel.take(*this, Type::atomic);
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
    ++accesses_;
    access_bytes_ += request.size;

    // From here on it has been accepted, and ends in a completion whatever happens.
    attempt([&] {
        Verdict verdict{request.key, key.address, key.size, 0, FERRY_ACCESS_ALL, 0};
        std::memcpy(&verdict.remote_key, access.key_data, sizeof verdict.remote_key);
        if (port_.commons.checks_keys && (key.access & FERRY_BTL_ACCESS_INTERNAL) == 0) {
            Inquiry& inquiry = inquiries_[request.key];
            request.started = Clock::now();
            if (request.started >= inquiry.valid_until) {
                inquiry.waiting.push_back(&request);
                if (inquiry.waiting.size() == 1) {
                    inquire(request.key, inquiry);
                }
                return;
            }
            verdict = inquiry.verdict;
        }
        launch(request, verdict);
    });
    return FERRY_POSTED;
}

void Endpoint::launch(Request& request, const Verdict& verdict) {
    const ferry_status status = verdict.access == 0 ? FERRY_ERR_BAD_KEY
                                                    : kit::check_access(verdict.size, verdict.access, request.offset,
                                                                        request.size, access_for(request.type));
    if (status != FERRY_DONE) {
        finish_access(request, status);
        return;
    }
    port_.note_access();
    request.remote_key = verdict.remote_key;
    request.remote_address = request.offset + (port_.commons.domain.has_mode(FI_MR_VIRT_ADDR) ? verdict.address : 0);
    submit(request);
}

void Endpoint::inquire(KeyName key, Inquiry& inquiry) {
    inquiry.asked = Clock::now();
    say(Kind::inquiry, kit::bytes_of(key));
}

// The owner keeps the region until the lease is over. So an access that began before then did not begin after the
// region's end, however late the verdict has come.
void Endpoint::take_verdict(const Verdict& verdict) {
    const auto found = inquiries_.find(verdict.key);
    if (found == inquiries_.end()) {
        return;
    }
    Inquiry& inquiry = found->second;
    inquiry.verdict = verdict;
    inquiry.valid_until = inquiry.asked + std::chrono::nanoseconds{verdict.lease_ns};
    for (Request* request : std::exchange(inquiry.waiting, {})) {
        if (state_ != State::open) {
            return;
        }
        if (request->started <= inquiry.valid_until || verdict.access == 0) {
            launch(*request, verdict);
        } else {
            inquiry.waiting.push_back(request);
        }
    }
    if (state_ == State::open && !inquiry.waiting.empty()) {
        inquire(verdict.key, inquiry);
    }
}

void Endpoint::finish_access(Request& request, ferry_status status) {
    port_.complete(request.token, status, *this);
    --accesses_;
    access_bytes_ -= request.size;
    if (status == FERRY_DONE && request.copy_back_to != nullptr) {
        kit::copy(request.copy_back_to, request.local, request.size);
    }
    if (request.posted) {
        request.owner = nullptr;
    } else {
        port_.channel.give_back(request);
    }
}

// A provider may never complete what is aimed at a dead peer, so it is not waited for.
void Endpoint::abandon_requests() {
    stalled_.clear();
    inquiries_.clear();
    packets_posted_ = 0;
    for (Request& request : port_.channel.all_requests()) {
        if (request.owner != this || &request == reserved_) {
            continue;
        }
        if (request.type != Type::packet) {
            finish_access(request, FERRY_ERR_PEER_FAILED);
        } else if (request.posted) {
            request.owner = nullptr;
        } else {
            port_.channel.give_back(request);
        }
    }
}

}  // namespace ferry::ofi

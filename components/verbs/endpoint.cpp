// An endpoint's work requests, from their post to their completion.
#include "port.hpp"

namespace ferry::verbs {
namespace {

std::byte* memory_of(const ibv_sge& buffer) { return reinterpret_cast<std::byte*>(buffer.addr); }

}  // namespace

// ---- Posting ----

// A failure is returned only after the upcall has reported it, since the upcall gives the better error text.
ferry_status Endpoint::room(bool needs_buffer) {
    if (state_ == State::purged) [[unlikely]] {
        return explain(FERRY_ERR_PEER_FAILED);
    }
    const Queues::Sizes& sizes = port_.queues.sizes();
    if (state_ == State::failed || queued_ - retired_ >= sizes.sends || port_.outstanding >= sizes.outstanding) {
        return FERRY_RETRY;
    }
    if (needs_buffer && !port_.queues.has_buffer()) [[unlikely]] {
        // With nothing in flight, no completion will announce room.
        if (port_.signalled == 0) {
            port_.count_event();
        }
        return FERRY_RETRY;
    }
    if (ring_.empty()) [[unlikely]] {
        ring_.resize(std::bit_ceil(sizes.sends + Queues::spare_work));
    }
    return FERRY_DONE;
}

// Without a queue pair it takes as many as the next will have credits for, so that none holds up an access.
ferry_status Endpoint::room_for_message(bool needs_buffer) {
    const std::uint32_t credits = state_ == State::open ? granted_ - sent_ : base_window;
    return (paused_by_peer_ || unposted_messages_ >= credits) && state_ != State::purged ? FERRY_RETRY
                                                                                         : room(needs_buffer);
}

Endpoint::WorkRequest& Endpoint::next_work(ibv_wr_opcode opcode, void* token) {
    WorkRequest& work = at(queued_);
    work.opcode = opcode;
    work.local = {};
    work.is_inline = work.has_buffer = false;
    work.token = token;
    work.copy_back_to = nullptr;
    work.remote_address = work.remote_key = 0;
    return work;
}

void Endpoint::use_buffer(WorkRequest& work, ibv_sge buffer, std::size_t size) {
    work.local = {buffer.addr, static_cast<std::uint32_t>(size), buffer.lkey};
    work.has_buffer = true;
}

// Completions are ordered, so one also retires all earlier requests. Only those without a token or buffer go
// unsignalled. Such a request may stay outstanding for good, so together they get only half of the port's room.
void Endpoint::enqueue(WorkRequest& work) noexcept {
    const Queues::Sizes& sizes = port_.queues.sizes();
    work.signalled = work.token != nullptr || work.has_buffer || 4 * ++unsignalled_ >= sizes.sends ||
                     2 * port_.outstanding >= sizes.outstanding;
    if (work.signalled) {
        unsignalled_ = 0;
        ++port_.signalled;
    }
    ++port_.outstanding;
    unposted_messages_ += work.is_message() ? 1 : 0;
    ++queued_;
    last_use_ = ++port_.uses;
    if (state_ == State::idle) [[unlikely]] {
        attempt([&] {
            request_qp();
            port_.cache.open_waiting(Clock::now());
        });
    }
    post_queued();
}

void Endpoint::post_queued() noexcept {
    for (; posted_ != queued_ && state_ == State::open; ++posted_) {
        WorkRequest& work = at(posted_);
        if (work.is_message() && sent_ == granted_) [[unlikely]] {
            port_.manage_soon();
            return;
        }
        ibv_send_wr request{};
        request.sg_list = &work.local;
        request.num_sge = work.local.length != 0 ? 1 : 0;
        request.opcode = work.opcode;
        request.send_flags =
            (work.signalled ? unsigned{IBV_SEND_SIGNALED} : 0U) | (work.is_inline ? unsigned{IBV_SEND_INLINE} : 0U);
        request.imm_data = work.tag;
        if (work.is_atomic()) {
            request.wr.atomic = {work.remote_address, work.compare_or_add, work.swap, work.remote_key};
        } else {
            request.wr.rdma = {work.remote_address, work.remote_key};
        }
        if (!post(request, posted_)) [[unlikely]] {
            return;
        }
        if (work.is_message()) {
            ++sent_;
            --unposted_messages_;
        }
    }
}

// A queue pair in the error state may refuse posts. Its error completion will decide whether this is replayed.
bool Endpoint::post(ibv_send_wr& request, std::uint32_t position) noexcept {
    request.wr_id = id_for(Work::request, position);
    ibv_send_wr* refused = nullptr;
    const int code = ibv_post_send(qp_.get(), &request, &refused);
    if (code != 0) [[unlikely]] {
        ibv_qp_attr now{};
        ibv_qp_init_attr made{};
        if (posted_ == retired_ || ibv_query_qp(qp_.get(), &now, IBV_QP_STATE, &made) != 0 ||
            now.qp_state != IBV_QPS_ERR) {
            set_failed(port_.device.name() + " refuses to send: " + kit::errno_text(code), true);
        }
    }
    return code == 0;
}

// Deferred until the first message, so that the peer keeps no link for an endpoint that only does RMA or probes a rail.
void Endpoint::send_introduction() {
    WorkRequest& work = next_work(IBV_WR_SEND, nullptr);
    const ibv_sge buffer = port_.queues.take_buffer();
    use_buffer(work, buffer, port_.upcalls.introduce(link_, memory_of(buffer)));
    introduced_ = true;
    enqueue(work);
}

ferry_status Endpoint::reserve(std::size_t size, void*& buffer) {
    const std::scoped_lock lock{port_.mutex};
    if (!introduced_) [[unlikely]] {
        if (const ferry_status status = room_for_message(true); status != FERRY_DONE) {
            return status;
        }
        send_introduction();
    }
    reserved_inline_ = size <= port_.queues.inline_size();
    const bool needs_buffer = !reserved_inline_ && !reserved_buffer_;
    if (const ferry_status status = room_for_message(needs_buffer); status != FERRY_DONE) [[unlikely]] {
        return status;
    }
    if (needs_buffer) {
        reserved_buffer_ = port_.queues.take_buffer();
    }
    has_reservation_ = true;
    buffer = reserved_inline_ ? reserved_data_.data() : memory_of(*reserved_buffer_);
    return FERRY_DONE;
}

void Endpoint::commit(std::uint32_t tag, std::size_t size) noexcept {
    const std::scoped_lock lock{port_.mutex};
    has_reservation_ = false;
    if (state_ == State::purged) [[unlikely]] {
        return;
    }
    WorkRequest& work = next_work(IBV_WR_SEND_WITH_IMM, nullptr);
    work.tag = tag;
    if (reserved_inline_) [[likely]] {
        use_inline(work, reserved_data_.data(), size);
    } else {
        use_buffer(work, *std::exchange(reserved_buffer_, std::nullopt), size);
    }
    enqueue(work);
}

void Endpoint::use_inline(WorkRequest& work, const void* data, std::size_t size) {
    kit::copy(work.data.data(), data, size);
    work.local = {reinterpret_cast<std::uintptr_t>(work.data.data()), static_cast<std::uint32_t>(size), 0};
    work.is_inline = size != 0;
}

// A zero-length write needs no key, and completes once the peer's NIC has received all earlier requests.
ferry_status Endpoint::drain(void* token) {
    const std::scoped_lock lock{port_.mutex};
    if (retired_ == queued_) {
        return FERRY_DONE;
    }
    const ferry_status status = room(false);
    if (status == FERRY_DONE) {
        enqueue(next_work(IBV_WR_RDMA_WRITE, token));
    }
    return status == FERRY_DONE ? FERRY_POSTED : status;
}

ferry_status Endpoint::prepare_access(ibv_wr_opcode opcode, const ferry_btl_access& access, WorkRequest*& work) {
    const KeyData key = KeyData::in(access.key_data);
    if (!key.is_intact(*access.key)) [[unlikely]] {
        return FERRY_ERR_UNSUPPORTED;
    }
    if (access.size > port_.device.link().max_msg_sz) [[unlikely]] {
        return kit::fail(FERRY_ERR_ARGUMENT, "an access exceeds the port's limit");
    }
    const bool is_transfer = opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_READ;
    const bool is_inline = opcode == IBV_WR_RDMA_WRITE && access.size <= port_.queues.inline_size() &&
                           access.key->memory_kind != FERRY_MEMORY_DEVICE;
    const bool is_registered = is_transfer && access.local_key != nullptr;
    if (const ferry_status status = room(!is_inline && !is_registered); status != FERRY_DONE) {
        return status;
    }
    work = &next_work(opcode, access.token);
    work->remote_address = key.iova_of(*access.key) + access.offset;
    work->remote_key = key.rkey;
    if (is_inline) {
        use_inline(*work, access.local, access.size);
    } else if (is_registered) {
        work->local = port_.regions.local_side_of(access);
    } else {
        use_buffer(*work, port_.queues.take_buffer(), access.size);
    }
    return FERRY_POSTED;
}

ferry_status Endpoint::put(const ferry_btl_access& access) {
    const std::scoped_lock lock{port_.mutex};
    WorkRequest* work = nullptr;
    const ferry_status status = prepare_access(IBV_WR_RDMA_WRITE, access, work);
    if (status == FERRY_POSTED) {
        if (work->has_buffer) {
            kit::copy(memory_of(work->local), access.local, access.size);
        }
        enqueue(*work);
    }
    return status;
}

ferry_status Endpoint::get(const ferry_btl_access& access) {
    const std::scoped_lock lock{port_.mutex};
    WorkRequest* work = nullptr;
    const ferry_status status = prepare_access(IBV_WR_RDMA_READ, access, work);
    if (status == FERRY_POSTED) {
        work->copy_back_to = work->has_buffer ? access.local : nullptr;
        enqueue(*work);
    }
    return status;
}

ferry_status Endpoint::atomic(const ferry_btl_access& access, const ferry_atomic_args& atomic) {
    const std::scoped_lock lock{port_.mutex};
    const bool adds = atomic.op == FERRY_ATOMIC_ADD;
    WorkRequest* work = nullptr;
    const ferry_status status =
        prepare_access(adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP, access, work);
    if (status == FERRY_POSTED) {
        work->compare_or_add = adds ? atomic.operand.u64 : atomic.compare.u64;
        work->swap = adds ? 0 : atomic.operand.u64;
        work->copy_back_to = atomic.result;
        enqueue(*work);
    }
    return status;
}

// ---- Completing ----

void Endpoint::retire(ferry_status status) {
    const WorkRequest& work = at(retired_++);
    retired_psn_ += packets_of(work);
    port_.signalled -= work.signalled ? 1 : 0;
    --port_.outstanding;
    if (status == FERRY_DONE && work.copy_back_to != nullptr && wanted_) {
        kit::copy(work.copy_back_to, memory_of(work.local), work.local.length);
    }
    if (work.has_buffer) {
        port_.queues.give_back({work.local.addr, port_.queues.sizes().buffer, work.local.lkey});
    }
    if (work.token != nullptr) {
        // A drain succeeds if the peer has shut down in order: nothing is left to wait for.
        const bool moot = finished_ && work.opcode == IBV_WR_RDMA_WRITE && work.local.length == 0;
        port_.complete(*this, work.token, moot ? FERRY_DONE : status);
    }
}

bool Endpoint::is_current(const ibv_wc& done) const {
    return (state_ == State::open || state_ == State::closing) &&
           static_cast<std::uint8_t>(done.wr_id >> 32U) == generation_ && done.qp_num == qp_->qp_num;
}

void Endpoint::on_completion(const ibv_wc& done) {
    const auto position = static_cast<std::uint32_t>(done.wr_id);
    if (!is_current(done) || position - retired_ >= posted_ - retired_) {
        return;
    }
    while (retired_ != position) {
        retire(FERRY_DONE);
    }
    if (done.status == IBV_WC_SUCCESS) [[likely]] {
        retire(FERRY_DONE);
        if (state_ == State::closing && retired_ == posted_) [[unlikely]] {
            drop_qp();
        }
    } else if (done.status == IBV_WC_REM_ACCESS_ERR && at(position).token != nullptr) {
        retire(FERRY_ERR_BAD_KEY);
        drop_qp();
    } else if (port_.cm.has_finished(peer_.session)) {
        set_failed("it has destroyed its context", false, true);
    } else {
        set_failed(port_.device.name() + " cannot reach it at " + describe(route_.path.to) + ": " +
                       ibv_wc_status_str(done.status),
                   true);
    }
}

}  // namespace ferry::verbs

#include "key.hpp"
#include "port.hpp"

namespace ferry::verbs {
namespace {

// Slots beyond btl_verbs_send_queue: for the introduction, and for one that was reserved before the queue filled.
constexpr std::uint32_t spare_work = 2;

std::byte* memory_of(const ibv_sge& buffer) { return reinterpret_cast<std::byte*>(buffer.addr); }

}  // namespace

Endpoint::Endpoint(Port& port, std::uint32_t number, const Route& route, std::uint32_t peer_worker, void* link)
    : port_{port},
      number_{number},
      route_{route},
      peer_{port.cm.session_with(route.peer, route.path), peer_worker},
      link_{link},
      ring_(std::bit_ceil(port.queues.sizes().sends + spare_work)) {
    connect();
}

Endpoint::~Endpoint() {
    if (reserved_buffer_) {
        port_.queues.give_back(*reserved_buffer_);
    }
}

// ---- Connecting ----

ferry_btl_connection Endpoint::connection() const { return kit::connection_of(port_.upcalls, link_); }

void Endpoint::connect() {
    state_ = State::connecting;
    ++generation_;
    posted_ = retired_;
    retired_psn_ = 0;
    qp_.reset();
    qp_ = port_.queues.make_sender(port_.queues.sizes().sends + spare_work);
    request_ = port_.cm.connect(port_.worker, peer_, connection(), route_.path, qp_->qp_num);
}

void Endpoint::on_cm_event(const CmEvent& event) {
    using Kind = CmEvent::Kind;
    const bool is_awaited = state_ == State::connecting && event.request == request_;
    if (event.kind == Kind::established && is_awaited) {
        on_established(event.qp);
    } else if (event.kind == Kind::late && is_awaited && !reached_) {
        port_.upcalls.reached(link_, this, FERRY_RETRY);
    } else if (event.kind == Kind::rejected && is_awaited) {
        set_failed("it has given up the connection, or cannot make a queue pair and has printed why", false);
    } else if (event.kind == Kind::broken) {
        on_broken(event.qp, event.next_psn);
    } else if (event.kind == Kind::paused || event.kind == Kind::resumed) {
        paused_by_peer_ = event.kind == Kind::paused;
    } else if (event.kind >= Kind::finished) {
        set_failed(event.reason, event.kind == Kind::finished);
    }
}

void Endpoint::on_established(std::uint32_t peer_qp) {
    port_.device.connect(*qp_, route_.path, route_.peer, peer_qp);
    state_ = State::open;
    post_queued();
    if (!std::exchange(reached_, true)) {
        port_.upcalls.reached(link_, this, FERRY_DONE);
    }
}

// Reconnects and replays. Reads are repeated, so the one whose region was deregistered gets its usual error. Other
// requests that the peer has executed must not repeat, and become empty writes.
void Endpoint::on_broken(std::uint32_t qp, std::uint32_t next_psn) {
    if (state_ != State::open || qp_->qp_num != qp) {
        return;
    }
    constexpr std::uint32_t psn_mask = (1U << 24U) - 1;
    std::uint32_t done = (next_psn - retired_psn_) & psn_mask;
    done = done > psn_mask / 2 ? 0 : done;
    for (std::uint32_t position = retired_; position != posted_ && packets_of(at(position)) <= done; ++position) {
        WorkRequest& work = at(position);
        done -= packets_of(work);
        if (work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || work.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
            port_.cm.disconnect(port_.worker, peer_, connection());
            throw Error{FERRY_ERR_PEER_FAILED, "its queue pair has broken, and the result of an atomic is lost"};
        }
        if (work.opcode != IBV_WR_RDMA_READ) {
            work.opcode = IBV_WR_RDMA_WRITE;
            work.local.length = 0;
            work.is_inline = false;
        }
    }
    connect();
}

std::uint32_t Endpoint::packets_of(const WorkRequest& work) const {
    const std::uint32_t mtu_bits = 7 + std::min<std::uint32_t>(port_.device.link().active_mtu, route_.peer.mtu);
    return work.local.length == 0 ? 1 : ((work.local.length - 1) >> mtu_bits) + 1;
}

// ---- Posting ----

// A failure is returned only after the upcall has reported it, since the upcall gives the better error text.
ferry_status Endpoint::room(bool needs_buffer) {
    if (state_ == State::purged) [[unlikely]] {
        return kit::fail(FERRY_ERR_PEER_FAILED, reason_.c_str());
    }
    const bool full = state_ != State::open || queued_ - retired_ >= port_.queues.sizes().sends ||
                      port_.signalled >= Queues::max_signalled || (needs_buffer && !port_.queues.has_buffer());
    // Out of buffers with nothing in flight: no completion will announce room, so progress must count an event.
    if (full && state_ == State::open && port_.signalled == 0) [[unlikely]] {
        port_.has_deferred_work = true;
    }
    return full ? FERRY_RETRY : FERRY_DONE;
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
// unsignalled.
void Endpoint::enqueue(WorkRequest& work) noexcept {
    work.signalled = work.token != nullptr || work.has_buffer || 4 * ++unsignalled_ >= port_.queues.sizes().sends;
    if (work.signalled) {
        unsignalled_ = 0;
        ++port_.signalled;
    }
    ++queued_;
    post_queued();
}

void Endpoint::post_queued() noexcept {
    for (; posted_ != queued_ && state_ == State::open; ++posted_) {
        WorkRequest& work = at(posted_);
        ibv_send_wr request{};
        request.wr_id = std::uint64_t{number_} << 40U | std::uint64_t{generation_} << 32U | posted_;
        request.sg_list = &work.local;
        request.num_sge = work.local.length != 0 ? 1 : 0;
        request.opcode = work.opcode;
        request.send_flags =
            (work.signalled ? unsigned{IBV_SEND_SIGNALED} : 0U) | (work.is_inline ? unsigned{IBV_SEND_INLINE} : 0U);
        request.imm_data = work.tag;
        if (work.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || work.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
            request.wr.atomic = {work.remote_address, work.compare_or_add, work.swap, work.remote_key};
        } else {
            request.wr.rdma = {work.remote_address, work.remote_key};
        }
        ibv_send_wr* refused = nullptr;
        // A queue pair in the error state may refuse posts. Its error completion will decide whether this is replayed.
        if (const int code = ibv_post_send(qp_.get(), &request, &refused); code != 0) [[unlikely]] {
            if (!is_broken()) {
                set_failed(port_.device.name() + " refuses to send: " + kit::errno_text(code), false);
            }
            return;
        }
    }
}

bool Endpoint::is_broken() const {
    ibv_qp_attr now{};
    ibv_qp_init_attr made{};
    return posted_ != retired_ && ibv_query_qp(qp_.get(), &now, IBV_QP_STATE, &made) == 0 &&
           now.qp_state == IBV_QPS_ERR;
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
    if (paused_by_peer_ && state_ != State::purged) [[unlikely]] {
        return FERRY_RETRY;
    }
    if (!introduced_) [[unlikely]] {
        if (const ferry_status status = room(true); status != FERRY_DONE) {
            return status;
        }
        send_introduction();
    }
    reserved_inline_ = size <= port_.queues.inline_size();
    const bool needs_buffer = !reserved_inline_ && !reserved_buffer_;
    if (const ferry_status status = room(needs_buffer); status != FERRY_DONE) [[unlikely]] {
        return status;
    }
    if (needs_buffer) {
        reserved_buffer_ = port_.queues.take_buffer();
    }
    buffer = reserved_inline_ ? reserved_data_.data() : memory_of(*reserved_buffer_);
    return FERRY_DONE;
}

void Endpoint::commit(std::uint32_t tag, std::size_t size) noexcept {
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
    if (key.checksum != key.checksum_for(*access.key)) [[unlikely]] {
        return FERRY_ERR_UNSUPPORTED;
    }
    if (access.size > port_.device.link().max_msg_sz) [[unlikely]] {
        return kit::fail(FERRY_ERR_ARGUMENT, "an access exceeds the port's limit");
    }
    const bool is_transfer = opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_READ;
    const bool is_inline = opcode == IBV_WR_RDMA_WRITE && access.size <= port_.queues.inline_size();
    const bool is_registered = is_transfer && access.local_key != nullptr;
    if (const ferry_status status = room(!is_inline && !is_registered); status != FERRY_DONE) {
        return status;
    }
    work = &next_work(opcode, access.token);
    work->remote_address = access.key->address + access.offset;
    work->remote_key = key.remote;
    if (is_inline) {
        use_inline(*work, access.local, access.size);
    } else if (is_registered) {
        work->local = {reinterpret_cast<std::uintptr_t>(access.local), static_cast<std::uint32_t>(access.size),
                       KeyData::in(access.local_key_data).local};
    } else {
        use_buffer(*work, port_.queues.take_buffer(), access.size);
    }
    return FERRY_POSTED;
}

ferry_status Endpoint::put(const ferry_btl_access& access) {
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
    WorkRequest* work = nullptr;
    const ferry_status status = prepare_access(IBV_WR_RDMA_READ, access, work);
    if (status == FERRY_POSTED) {
        work->copy_back_to = work->has_buffer ? access.local : nullptr;
        enqueue(*work);
    }
    return status;
}

ferry_status Endpoint::atomic(const ferry_btl_access& access, const ferry_atomic_args& atomic) {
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
    if (status == FERRY_DONE && work.copy_back_to != nullptr && wanted_) {
        kit::copy(work.copy_back_to, memory_of(work.local), work.local.length);
    }
    if (work.has_buffer) {
        port_.queues.give_back({work.local.addr, port_.queues.sizes().buffer, work.local.lkey});
    }
    if (work.token != nullptr) {
        // A drain succeeds if the peer has shut down in order: nothing is left to wait for.
        const bool moot = finished_ && work.opcode == IBV_WR_RDMA_WRITE && work.local.length == 0;
        port_.upcalls.completed(work.token, status != FERRY_ERR_PEER_FAILED ? status
                                            : moot                          ? FERRY_DONE
                                                                            : kit::fail(status, reason_.c_str()));
    }
}

void Endpoint::on_completion(const ibv_wc& done) {
    const auto position = static_cast<std::uint32_t>(done.wr_id);
    if (static_cast<std::uint8_t>(done.wr_id >> 32U) != generation_ || state_ != State::open ||
        done.qp_num != qp_->qp_num || position - retired_ >= posted_ - retired_) {
        return;
    }
    while (retired_ != position) {
        retire(FERRY_DONE);
    }
    if (done.status == IBV_WC_SUCCESS) [[likely]] {
        retire(FERRY_DONE);
    } else if (done.status == IBV_WC_REM_ACCESS_ERR && at(position).token != nullptr && state_ == State::open) {
        state_ = State::connecting;
        retire(FERRY_ERR_BAD_KEY);
        if (state_ == State::connecting) {
            connect();
        }
    } else if (port_.cm.has_finished(peer_.session)) {
        set_failed("it has destroyed its context", true);
    } else {
        set_failed(port_.device.name() + " cannot reach it at " + describe(route_.path.to) + ": " +
                       ibv_wc_status_str(done.status),
                   false);
        port_.cm.disconnect(port_.worker, peer_, connection());
    }
}

void Endpoint::disconnect() {
    wanted_ = false;
    if (state_ < State::failed) {
        set_failed("this process has given up the connection", false);
        port_.cm.disconnect(port_.worker, peer_, connection());
    }
}

void Endpoint::pause(bool paused) {
    if (std::exchange(pauses_peer_, paused) != paused) {
        port_.cm.pause(port_.worker, peer_, connection(), paused);
    }
}

void Endpoint::set_failed(std::string reason, bool finished) noexcept {
    if (state_ < State::failed) {
        state_ = State::failed;
        finished_ = finished;
        reason_ = std::move(reason);
        qp_.reset();
        port_.has_deferred_work = true;
    }
}

void Endpoint::purge() {
    if (state_ != State::failed) {
        return;
    }
    while (retired_ != queued_) {
        retire(FERRY_ERR_PEER_FAILED);
    }
    state_ = State::purged;
    ring_ = std::vector<WorkRequest>{};
    if (wanted_ && !reached_ && !finished_) {
        port_.upcalls.reached(link_, this, kit::fail(FERRY_ERR_PEER_FAILED, reason_.c_str()));
    } else if (wanted_) {
        port_.upcalls.failed(link_, finished_ ? 1 : 0, reason_.c_str());
    }
}

}  // namespace ferry::verbs

#include "am/mailbox.hpp"

#include "support/random.hpp"

namespace ferry::am {
namespace {

// The layout of a block. Each part is a multiple of the largest alignment, and the rings follow.
constexpr std::size_t credit_slots = 8;
constexpr std::size_t reply_size = 256;
constexpr std::size_t request_out = 0;
constexpr std::size_t reply_out = request_out + ConnectTable::slot_size;
constexpr std::size_t reply_in = reply_out + reply_size;
constexpr std::size_t disconnect_out = reply_in + reply_size;
constexpr std::size_t disconnect_in = disconnect_out + 64;
constexpr std::size_t credits_out = disconnect_in + 64;
constexpr std::size_t credits_in = credits_out + credit_slots * 64;
constexpr std::size_t ring_in = credits_in + credit_slots * 64;

constexpr int most_per_poll = 64;
constexpr kit::Handshake::Backoff connect_backoff{.longest = std::chrono::milliseconds{160}};

}  // namespace

Mailbox::Mailbox(const MailboxRemote& remote, const ferry_btl_upcalls& upcalls, std::uint32_t own_worker,
                 std::uint32_t peer_worker, void* link)
    : Continuation{[](Continuation& self, ferry_status status) noexcept {
          auto& mailbox = static_cast<Mailbox&>(self);
          --mailbox.puts_in_flight_;
          if (status < 0) {
              mailbox.note_error(status);
          }
      }},
      remote_{remote},
      upcalls_{upcalls},
      own_worker_{own_worker},
      peer_worker_{peer_worker},
      link_{link},
      ring_size_{std::min(remote.table.ring_size, remote.wrapper->table.ring_size)},
      alignment_{remote.wrapper->table.alignment} {}

Mailbox::~Mailbox() { close(); }

void Mailbox::close() noexcept {
    region_.reset();
    if (block_ != nullptr) {
        support::guard([&] { remote_.wrapper->resources.heap.free(std::exchange(block_, nullptr)); });
    }
}

void Mailbox::open() {
    const MailboxResources& resources = remote_.wrapper->resources;
    const std::size_t size = ring_in + 2 * ring_size_;
    if (block_ == nullptr) {
        block_ = static_cast<std::byte*>(std::memset(resources.heap.allocate(size, 0), 0, size));
    }
    if (!region_) {
        region_.reset(&resources.regions.add_internal(block_, size, FERRY_ACCESS_WRITE, own_worker_));
    }
}

ferry_status Mailbox::find_room(std::size_t size) {
    if (!region_) [[unlikely]] {
        open();
    }
    if (!peer_block_ && !handshake_) [[unlikely]] {
        start_connecting();
    }
    const auto fits = [&] {
        return written_ + stream_at(0, 0).length_of(size) <= credits_taken_ * (ring_size_ / 4) + ring_size_;
    };
    refused_ = refused_ || !fits();
    return fits() ? FERRY_DONE : FERRY_RETRY;
}

ferry_status Mailbox::reserve(std::size_t size, void*& buffer) {
    outgoing_.resize(std::max(outgoing_.size(), size / 8 + 1));
    buffer = outgoing_.data();
    return find_room(size);
}

ferry_status Mailbox::send(std::uint32_t tag, kit::Bytes header, kit::Bytes data) {
    void* buffer = nullptr;
    const ferry_status status = reserve(header.size() + data.size(), buffer);
    if (status == FERRY_DONE) {
        std::ranges::copy(data, std::ranges::copy(header, static_cast<std::byte*>(buffer)).out);
        commit(tag, header.size() + data.size());
    }
    return status;
}

void Mailbox::write(std::uint32_t tag, kit::Bytes payload) {
    const SealedStream stream = stream_at(ring_in + ring_size_, ring_size_);
    stream.write(written_, tag, payload);
    written_ += stream.length_of(payload.size());
    issue_all();
}

void Mailbox::start_connecting() {
    const MailboxResources& resources = remote_.wrapper->resources;
    const SealedStream stream = stream_at(request_out, ConnectTable::slot_size);
    std::vector<std::byte> payload = kit::introduce(upcalls_, link_);
    const kit::Bytes key = kit::bytes_of(region_->key);
    payload.insert(payload.begin(), key.begin(), key.end());
    stream.write(0, own_worker_, payload);
    request_size_ = stream.length_of(payload.size());
    handshake_.emplace(connect_backoff, clock_.now()).send_due(clock_.last());
    // Two requests in one slot spoil each other, so the first try is in a slot that few others of the job would choose.
    send_connect_request(resources.job.rank * resources.workers + own_worker_);
}

void Mailbox::send_connect_request(std::uint64_t slot) {
    request_ = {request_out, remote_.table.offset_of(peer_worker_, slot), request_size_};
}

void Mailbox::check() {
    if (error_) {
        error_since_ = error_since_.value_or(clock_.now());
        error_is_final_ = clock_.now() - *error_since_ > kit::Handshake::late_after;
    }
    const bool unanswered = !failed_ && handshake_ && !peer_block_ && request_.size == 0 && puts_in_flight_ == 0;
    if (unanswered && handshake_->send_due(clock_.now())) {
        send_connect_request(support::random_id());
    }
}

void Mailbox::accept(const ferry_btl_key& peer_block) {
    if (accepted_ || failed_) {
        return;
    }
    open();
    peer_block_ = peer_block;
    const SealedStream stream = stream_at(reply_out, reply_size);
    stream.write(0, 0, kit::bytes_of(region_->key));
    reply_ = {reply_out, reply_in, stream.length_of(sizeof(ferry_btl_key))};
    accepted_ = true;
}

void Mailbox::disconnect() {
    if (!failed_) {
        open();
        block_[disconnect_out] = std::byte{1};
        disconnect_ = {disconnect_out, disconnect_in, alignment_};
        issue_all();
    }
    if (inner_operations().disconnect != nullptr) {
        inner_operations().disconnect(inner);
    }
}

// True once all of it has been issued.
bool Mailbox::issue(PendingPut& put, const ferry_btl_key& target) {
    const ferry_btl_key& own = region_->key;
    while (put.size != 0 && !error_) {
        const std::size_t size = std::min(put.size, remote_.put_limit);
        const ferry_btl_access access{&target,
                                      target.module_data + remote_.table.key_offset,
                                      put.to,
                                      block_ + put.from,
                                      size,
                                      FERRY_COMPLETE_LOCAL,
                                      static_cast<Continuation*>(this),
                                      &own,
                                      own.module_data + remote_.wrapper->table.key_offset};
        const ferry_status status = inner_operations().put(inner, &access);
        if (status < 0) {
            note_error(status);
        }
        if (status < 0 || status == FERRY_RETRY) {
            break;
        }
        puts_in_flight_ += status == FERRY_POSTED ? 1 : 0;
        put = {put.from + size, put.to + size, put.size - size};
    }
    return put.size == 0;
}

std::size_t Mailbox::credit_offset(std::size_t area, std::uint64_t number) const {
    return area + number % credit_slots * alignment_;
}

void Mailbox::issue_all() {
    if (!peer_block_) {
        issue(request_, remote_.table.key);
        return;
    }
    issue(reply_, *peer_block_);
    issue(disconnect_, *peer_block_);
    while (issue(credit_, *peer_block_) && credits_given_ < read_ / (ring_size_ / 4)) {
        ++credits_given_;
        credit_ = {credit_offset(credits_out, credits_given_), credit_offset(credits_in, credits_given_), alignment_};
        std::memcpy(block_ + credit_.from, &credits_given_, sizeof credits_given_);
    }
    while (issue(records_, *peer_block_) && issued_ < written_) {
        const std::size_t offset = issued_ & (ring_size_ - 1);
        records_ = {ring_in + ring_size_ + offset, ring_in + offset, std::min(written_ - issued_, ring_size_ - offset)};
        issued_ += records_.size;
    }
}

int Mailbox::receive() {
    const SealedStream stream = stream_at(ring_in, ring_size_);
    int count = 0;
    for (; count < most_per_poll && (!paused_ || failed_); ++count) {
        const auto record = stream.read(read_, incoming_);
        if (!record || link_ == nullptr) {
            break;
        }
        read_ += stream.length_of(record->payload.size());
        upcalls_.deliver(link_, record->tag, record->payload.data(), record->payload.size());
    }
    return count;
}

int Mailbox::take_credits() {
    const std::uint64_t before = credits_taken_;
    const auto next = [&] {
        return std::atomic_ref{
            *reinterpret_cast<std::uint64_t*>(block_ + credit_offset(credits_in, credits_taken_ + 1))}
            .load(std::memory_order_acquire);
    };
    while (next() == credits_taken_ + 1) {
        ++credits_taken_;
    }
    return credits_taken_ != before && std::exchange(refused_, false) ? 1 : 0;
}

int Mailbox::progress() {
    if (!region_ || failed_) {
        if (failed_ && puts_in_flight_ == 0) {
            close();
        }
        return 0;
    }
    if (!peer_block_) [[unlikely]] {
        if (const auto reply = stream_at(reply_in, reply_size).read(0, incoming_);
            reply && reply->payload.size() == sizeof(ferry_btl_key)) {
            std::memcpy(&peer_block_.emplace(), reply->payload.data(), sizeof(ferry_btl_key));
        }
    }
    if (std::atomic_ref{block_[disconnect_in]}.load(std::memory_order_acquire) != std::byte{}) [[unlikely]] {
        fail(0, "it refuses messages from this process; its own log or errors give the reason");
        return 1;
    }
    const int events = receive() + take_credits();
    issue_all();
    // These two errors mostly mean that the peer is ending. The module soon reports that itself, with the true reason.
    if (error_ &&
        (error_is_final_ || (error_->status() != FERRY_ERR_PEER_FAILED && error_->status() != FERRY_ERR_BAD_KEY)) &&
        puts_in_flight_ == 0) [[unlikely]] {
        fail(0, error_->what());
        // The peer is alive, and must not put into the block once that is freed.
        if (inner_operations().disconnect != nullptr) {
            inner_operations().disconnect(inner);
        }
        return events + 1;
    }
    return drains_.empty() ? events : events + finish_drains();
}

ferry_status Mailbox::drain(void* token) {
    if (failed_ || (issued_ == written_ && records_.size == 0 && puts_in_flight_ == 0)) {
        return failed_ ? FERRY_DONE : drain_inner(token);
    }
    drains_.emplace_back(token, written_);
    return FERRY_POSTED;
}

ferry_status Mailbox::drain_inner(void* token) const {
    return inner_operations().drain != nullptr ? inner_operations().drain(inner, token) : FERRY_DONE;
}

int Mailbox::finish_drains() {
    int events = 0;
    while (!drains_.empty() && issued_ - records_.size >= drains_.front().second &&
           (puts_in_flight_ == 0 || inner_operations().drain != nullptr)) {
        void* const token = drains_.front().first;
        const ferry_status status = drain_inner(token);
        if (status == FERRY_RETRY) {
            break;
        }
        drains_.erase(drains_.begin());
        if (status != FERRY_POSTED) {
            upcalls_.completed(token, status);
        }
        ++events;
    }
    return events;
}

void Mailbox::note_error(ferry_status status) noexcept {
    if (!error_) {
        support::guard(
            [&] { error_ = support::error(status, "a put into its mailbox failed: {}", support::last_error()); });
    }
}

void Mailbox::fail(int finished, const char* reason) {
    if (std::exchange(failed_, true) || link_ == nullptr) {
        return;
    }
    while (region_ && receive() != 0) {
    }
    for (const auto& [token, position] : std::exchange(drains_, {})) {
        const bool all_left = issued_ - records_.size >= position;
        upcalls_.completed(
            token, all_left ? FERRY_DONE
                            : support::fail(FERRY_ERR_PEER_FAILED, "it ended before it had received all messages"));
    }
    upcalls_.failed(link_, finished, reason);
}

}  // namespace ferry::am

#include "endpoint.hpp"

namespace ferry::ugni {
namespace {

using Type = aries::Post::Type;

aries::Post post_for(Type type, const ferry_btl_access& access) {
    return {type,
            access.token,
            (access.flags & FERRY_COMPLETE_REMOTE) != 0,
            access.local,
            handle_in(access.local_key_data),
            access.key->address + access.offset,
            handle_in(access.key_data),
            access.size};
}

std::vector<std::byte> datagram_of(const ConnectRequest& request, kit::Bytes rest) {
    std::vector<std::byte> datagram(sizeof request + rest.size());
    std::memcpy(datagram.data(), &request, sizeof request);
    std::ranges::copy(rest, datagram.data() + sizeof request);
    return datagram;
}

}  // namespace

aries::MemoryHandle handle_in(const void* key_data) {
    aries::MemoryHandle handle{};
    if (key_data != nullptr) {
        std::memcpy(&handle, key_data, sizeof handle);
    }
    return handle;
}

void abort_connection(Device& device, aries::Endpoint& wire, std::uint32_t peer_worker,
                      ferry_btl_connection connection) {
    device.domain.unbind(wire, peer_worker,
                         datagram_of({device.nic.id(), {}, device.worker, 0}, kit::bytes_of(connection)));
}

ferry_status translate(aries::Status status) {
    switch (status) {
        case aries::Status::success: return FERRY_DONE;
        case aries::Status::no_resource: return FERRY_RETRY;
        case aries::Status::bad_handle: return FERRY_ERR_BAD_KEY;
        case aries::Status::out_of_range: return FERRY_ERR_OUT_OF_BOUNDS;
        case aries::Status::denied: return FERRY_ERR_ACCESS;
        case aries::Status::refused_after_report:
            return kit::fail(FERRY_ERR_MISUSE,
                             "an earlier put or atomic, which was only locally complete, found its region deregistered "
                             "when it landed");
        case aries::Status::unreachable: return kit::fail(FERRY_ERR_PEER_FAILED, "it has finished or failed");
        default:
            return kit::fail(FERRY_ERR_PROTOCOL,
                             "the NIC refuses a transfer of this size or alignment, or with unregistered local memory");
    }
}

void Endpoint::send_connect_request() {
    if (!mailbox_) {
        mailbox_ = device_.nic.create_mailbox(device_.worker, device_.tuning.credits);
        device_.domain.send_datagram(wire_, peer_worker_,
                                     datagram_of({device_.nic.id(), *mailbox_, device_.worker, device_.tuning.credits},
                                                 kit::introduce(device_.upcalls, link)));
    }
}

void Endpoint::on_connect_request(const ConnectRequest& request) {
    send_connect_request();
    peer_ = request;
    if (released_ != 0) {
        device_.domain.return_credits(wire_, request.mailbox, released_);
    }
    send_pending();
    device_.retry_event_due = device_.retry_event_due || std::exchange(refused_, false);
}

void Endpoint::send_pending() {
    if (!peer_ || !mailbox_) {
        return;
    }
    for (const std::uint64_t limit = device_.nic.released_by_peer(*mailbox_) + peer_->credits;
         !pending_.empty() && sent_ < limit; pending_.pop_front()) {
        device_.domain.send(wire_, peer_->mailbox, sent_++, std::move(pending_.front()));
        ++device_.statistics.messages;
    }
}

ferry_status Endpoint::reserve(std::size_t size, void*& buffer) {
    send_connect_request();
    const std::uint64_t in_use =
        pending_.size() + sent_ - device_.nic.released_by_peer(mailbox_.value_or(aries::MailboxId{}));
    const bool has_credit = in_use < (peer_ ? peer_->credits : device_.tuning.credits);
    if (!has_credit || device_.domain.is_short_of_resources()) {
        (has_credit ? device_.retry_event_due : refused_) = true;
        ++device_.statistics.refusals;
        return FERRY_RETRY;
    }
    // Poison the buffer, so that a caller who commits unwritten bytes is noticed.
    reserved_.assign(size + 1, std::byte{0xdb});
    buffer = reserved_.data();
    return FERRY_DONE;
}

void Endpoint::commit(std::uint32_t tag, std::size_t size) noexcept {
    reserved_.resize(size);
    pending_.push_back({tag, std::move(reserved_)});
    send_pending();
}

int Endpoint::receive(bool last) {
    if (!mailbox_ || failed_) {
        return 0;
    }
    int count = 0;
    while (const auto message = last || !paused_ ? device_.nic.next_message(*mailbox_) : std::nullopt) {
        alignas(8) static constexpr std::byte nothing{};
        kit::deliver(device_.upcalls, link, message->tag, message->data.empty() ? &nothing : message->data.data(),
                     message->data.size());
        ++count;
    }
    released_ += static_cast<std::uint64_t>(count);
    if (count != 0 && peer_) {
        device_.domain.return_credits(wire_, peer_->mailbox, released_);
    }
    send_pending();
    return count + (std::exchange(refused_, false) ? 1 : 0);
}

ferry_status Endpoint::drain(void* token) {
    if (pending_.empty() || failed_) {
        return wire_.lost() ? FERRY_DONE : flush(token);
    }
    drains_.push_back(token);
    return FERRY_POSTED;
}

int Endpoint::resume_drains() {
    int events = 0;
    while (!drains_.empty() && pending_.empty() && flush(drains_.back()) == FERRY_POSTED) {
        drains_.pop_back();
        ++events;
    }
    return events;
}

void Endpoint::fail(const char* reason) {
    receive(true);
    if (std::exchange(failed_, true)) {
        return;
    }
    for (void* token : std::exchange(drains_, {})) {
        device_.upcalls.completed(token,
                                  kit::fail(FERRY_ERR_PEER_FAILED, "it ended before it had received all messages"));
    }
    device_.upcalls.failed(link, wire_.closed_in_order() ? 1 : 0, reason);
}

bool Endpoint::try_to_close() {
    if (lost_) {
        device_.domain.destroy(wire_);
        device_.nic.destroy_mailbox(mailbox_.value_or(aries::MailboxId{}));
    }
    return lost_;
}

ferry_status Endpoint::post(const aries::Post& post) {
    const aries::Status status = device_.domain.post(wire_, post);
    if (status == aries::Status::no_resource) {
        device_.retry_event_due = true;
        ++device_.statistics.refusals;
    }
    return status == aries::Status::success ? FERRY_POSTED : translate(status);
}

ferry_status Endpoint::transfer(Type type, const ferry_btl_access& access) {
    aries::Post transfer = post_for(type, access);
    transfer.global = transfer.global || type == Type::fma_get || type == Type::bte_get;
    const ferry_status status = post(transfer);
    (type == Type::fma_put || type == Type::fma_get ? device_.statistics.fma : device_.statistics.bte) +=
        status == FERRY_POSTED ? 1 : 0;
    return status;
}

ferry_status Endpoint::put(const ferry_btl_access& access) {
    return transfer(access.size <= device_.tuning.fma_put_limit ? Type::fma_put : Type::bte_put, access);
}

ferry_status Endpoint::get(const ferry_btl_access& access) {
    return transfer(access.size <= device_.tuning.fma_get_limit ? Type::fma_get : Type::bte_get, access);
}

ferry_status Endpoint::atomic(const ferry_btl_access& access, const ferry_atomic_args& atomic) {
    aries::Post amo = post_for(Type::amo, access);
    amo.local = atomic.result;
    amo.global = amo.global || atomic.result != nullptr;
    amo.amo = {atomic.op, atomic.type, atomic.operand, atomic.compare};
    const ferry_status status = post(amo);
    device_.statistics.amos += status == FERRY_POSTED ? 1 : 0;
    return status;
}

}  // namespace ferry::ugni

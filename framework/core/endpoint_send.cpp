// An endpoint's sends that do not go in one packet at once.
#include "core/worker.hpp"
#include "support/copy.hpp"

namespace ferry::core {
namespace {

// Up to this size a message is copied even if it could be borrowed.
constexpr std::size_t always_copied = 256;

}  // namespace

ferry_status PendingSend::send() {
    if (!header.is_fragment()) {
        return endpoint->send_packet(header, rest);
    }
    std::uint64_t sent = 0;
    const ferry_status status = endpoint->send_fragments(header, kit::bytes_of(size), sent, rest.size(), 8,
                                                         [&](std::uint64_t offset, std::span<std::byte> room) {
                                                             support::copy(room.data(), &rest[offset], room.size());
                                                         });
    rest = rest.subspan(sent);
    return status;
}

std::optional<Resource> PendingSend::retry() noexcept {
    // On a failed endpoint it stays until the purge, which counts it as lost.
    if (endpoint->failure_ || endpoint->connecting_ || endpoint->reserved_) {
        return endpoint->purged_ ? std::nullopt : std::optional{Resource::message_room};
    }
    const ferry_status status = next != nullptr ? FERRY_DONE : send();
    if (status < 0) {
        endpoint->set_failed(status);
    }
    return status == FERRY_DONE ? std::nullopt : std::optional{Resource::message_room};
}

void PendingSend::dequeued() noexcept {
    Endpoint& to = *endpoint;
    Continuation* const waiter = std::exchange(next, nullptr);
    ferry_completion* const completion = std::exchange(on_release, nullptr);
    to.worker.blocks.give_back(std::exchange(copy, {}));
    to.worker.pending_sends_.give_back(*this);
    --to.queued_messages_;
    to.update_send_limit();
    if (waiter != nullptr) {
        waiter->resume(*waiter, to.status());
    } else if (completion != nullptr) {
        to.complete(completion, to.status());
    }
}

bool Endpoint::may_queue_while_connecting(std::size_t size) const {
    return connecting_ && !failure_ &&
           queued_messages_ < (size <= lane.capabilities().eager_limit ? credits.limit() : 1);
}

bool Endpoint::fits_one_packet(Header header, std::size_t size) const {
    return size <= (header.is_service() ? lane.capabilities().max_send_size : lane.capabilities().eager_limit);
}

ferry_status Endpoint::refuse_send() {
    refused_while_reserved_ = refused_while_reserved_ || reserved_;
    return failure_ ? status() : FERRY_RETRY;
}

void Endpoint::throw_unusable() const {
    support::check(status());
    throw support::error(FERRY_ERR_MISUSE,
                         "a message to {} is reserved or prepared; commit or abandon it before sending another",
                         describe(peer));
}

// A module's error text cannot name the peer.
ferry_status Endpoint::name_peer(ferry_status status) const noexcept {
    support::guard(
        [&] { support::fail(status, "cannot send to {}: {}", describe(peer), std::string{support::last_error()}); });
    return status;
}

ferry_status Endpoint::try_send_slowly(Header header, Bytes data) {
    if (may_queue_while_connecting(data.size())) {
        return queue_message(header, data, nullptr, false);
    }
    if (!can_send()) {
        return refuse_send();
    }
    return fits_one_packet(header, data.size()) ? send_packet(header, data)
                                                : queue_message(header, data, nullptr, true);
}

void Endpoint::send_control_slowly(Header header, Bytes data) noexcept {
    const ferry_status status = support::guard([&] { return queue_message(header, data, nullptr, false); });
    if (status < 0 && !failure_) {
        set_failed(status);
    }
}

// Sends what fits, and queues the rest. With `may_refuse`, a message of which nothing fits is not queued.
ferry_status Endpoint::queue_message(Header header, Bytes data, ferry_completion* on_release, bool may_refuse) {
    if (failure_) {
        return status();
    }
    // All allocation comes first, since half a message cannot be taken back.
    const bool borrows = on_release != nullptr && data.size() > always_copied;
    support::Block copy = borrows ? support::Block{} : worker.blocks.take(data.size());
    PendingSend& message = worker.pending_sends_.take();
    message.endpoint = this;
    message.header = fits_one_packet(header, data.size()) ? header : header.as_fragment();
    message.size = data.size();
    message.rest = data;

    const ferry_status sent = can_send() ? message.send() : FERRY_RETRY;
    const bool refused = may_refuse && message.rest.size() == data.size();
    if (sent != FERRY_RETRY || refused) {
        worker.blocks.give_back(std::move(copy));
        worker.pending_sends_.give_back(message);
        if (sent < 0 && !refused) {
            set_failed(sent);
            return status();
        }
        return sent;
    }
    if (borrows) {
        add_pending(message.on_release = on_release);
    } else {
        support::copy(copy.bytes.get(), message.rest.data(), message.rest.size());
        message.rest = {copy.bytes.get(), message.rest.size()};
        message.copy = std::move(copy);
    }
    ++queued_messages_;
    update_send_limit();
    wait_for(Resource::message_room, message);
    return borrows ? FERRY_POSTED : FERRY_DONE;
}

ferry_status Endpoint::after_queued_messages(Continuation& next) {
    if (queued_messages_ == 0) {
        return FERRY_DONE;
    }
    PendingSend& place = worker.pending_sends_.take();
    place.endpoint = this;
    place.next = &next;
    ++queued_messages_;
    wait_for(Resource::message_room, place);
    return FERRY_POSTED;
}

// Nothing else would report the loss of these: all other messages belong to an operation that fails with them.
std::ptrdiff_t Endpoint::queued_one_way_messages() const {
    std::ptrdiff_t count = 0;
    for (const PendingOperation* each = pending_.first(Resource::message_room); each != nullptr;
         each = each->hook.next) {
        const auto& message = static_cast<const PendingSend&>(*each);
        const bool counts = message.next == nullptr && message.header.kind() == Header::one_way &&
                            message.header.status() == FERRY_DONE;
        count += counts ? 1 : 0;
    }
    return count;
}

std::uint32_t Endpoint::abandon_requests(const Continuation& from, Continuation& to) noexcept {
    std::uint32_t count = 0;
    for (RequestSlot& slot : credits.slots()) {
        if (slot.open && slot.continuation == &from) {
            slot.continuation = &to;
            slot.abandoned = true;
            ++count;
        }
    }
    return count;
}

void Endpoint::wait_for(Resource resource, PendingOperation& operation) noexcept {
    pending_.push(resource, operation);
    if (!std::exchange(blocked_, true)) {
        scheduler_.blocked.push_back(this);
    }
    scheduler_.due = true;
    if (purged_ || said_goodbye_) {  // the module has not refused it, so none of its events need follow
        wake(resource, resource);
    }
}

void Endpoint::wake(Resource from, Resource to) noexcept {
    if (!pending_.empty()) {
        pending_.wake(from, to);
        scheduler_.woken = scheduler_.due = true;
    }
}

}  // namespace ferry::core

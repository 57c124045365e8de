// The fragments of a send's head and body. Device memory is downloaded ahead of them, a chunk at a time.
#include "tag/sender.hpp"

namespace ferry::tag {
namespace {

constexpr std::uint64_t download_size = 256U << 10U;
constexpr std::size_t most_downloads = 2;

// Tells the receiver that the rest will not come.
void abort_data(Send& send) noexcept {
    if (send.stage == Send::Stage::head) {
        send.peer->send(Service::head, {}, send.status);
    } else {
        send.peer->send(Service::sender_fin, bytes_of(SenderFin{send.receive_id, 0, send.next}), send.status);
    }
    send.next = send.end;
}

}  // namespace

void Sender::send_head(Send& send) noexcept {
    send.stage = Send::Stage::head;
    send.next = 0;
    send.end = send.staged_bytes = send.message.head;
    // It must not overtake an earlier head.
    if (send.end != 0 && (send.peer->endpoint.has_pending(send.room()) || !send_data(send))) {
        queue(send);
    }
}

void Sender::queue(Send& send) noexcept {
    send.pending = true;
    send.peer->endpoint.wait_for(send.room(), send);
}

std::optional<core::Resource> Send::retry() noexcept {
    if (peer->endpoint.is_purged()) {
        fail(peer->endpoint.status());
        return std::nullopt;
    }
    return owner->send_data(*this) ? std::nullopt : std::optional{room()};
}

void Send::dequeued() noexcept {
    pending = false;
    owner->resume(*this);
}

// True once all has gone.
bool Sender::send_data(Send& send) noexcept {
    Endpoint& endpoint = send.peer->endpoint;
    const bool is_body = send.stage == Send::Stage::body;
    const Header header{is_body ? Service::body : Service::head, Header::control};
    const BodyPrefix prefix = send.receive_id;
    const bool on_device = send.buffer.device() != nullptr;
    for (ferry_status status = FERRY_DONE; status == FERRY_DONE && send.next < send.end && endpoint.can_send();) {
        const Bytes staged = on_device ? downloaded(send) : Bytes{};
        if (on_device && staged.empty()) {
            // The receiver may answer an abort at once, and a send takes no answer while a download runs.
            if (send.status < 0 && send.steps == 0) {
                abort_data(send);
            }
            break;
        }
        const std::uint64_t from = send.next;
        const auto fill = [&](std::uint64_t offset, std::span<std::byte> room) {
            on_device ? support::copy(room.data(), &staged[offset - from], room.size())
                      : send.buffer.read(offset, room);
            ++endpoint.worker.send_epoch;
        };
        status = endpoint.send_fragments(header, is_body ? bytes_of(prefix) : Bytes{}, send.next,
                                         on_device ? from + staged.size() : send.end, alignment_of(send), fill);
        if (status < 0) {
            endpoint.set_failed(status);
        }
    }
    return send.next == send.end;
}

// The send's next bytes, as far as they are on the host; none while they are on their way.
Bytes Sender::downloaded(Send& send) noexcept {
    std::list<Send::Download>& downloads = send.downloads;
    while (!downloads.empty() && downloads.front().to <= send.next) {
        downloads.pop_front();
    }
    const auto reached = [&] { return downloads.empty() ? send.next : downloads.back().to; };
    while (send.status >= 0 && downloads.size() < most_downloads && reached() < send.end) {
        if (const ferry_status status = support::guard([&] { download(send, reached()); }); status < 0) {
            send.fail(status);
        }
    }
    if (send.status < 0 || downloads.front().running) {
        return {};
    }
    const Send::Download& first = downloads.front();
    return Bytes{first.chunk.get(), first.to - first.from}.subspan(send.next - first.from);
}

void Sender::download(Send& send, std::uint64_t from) {
    device::Staging& staging = parts_.staging;
    send.data_path.device_path = DevicePath::staged;
    staging.log_why_staged(send.peer->endpoint);
    Send::Download& next = send.downloads.emplace_back();
    next.resume = [](core::Continuation& self, ferry_status status) noexcept {
        auto& done = static_cast<Send::Download&>(self);
        done.running = false;
        done.send->peer->endpoint.wake(done.send->room());
        step_finished(*done.send, status);
    };
    next.send = &send;
    next.from = from;
    next.to = std::min(send.end, from + download_size);
    next.chunk = staging.take_chunk(send.buffer.device(), next.to - from);
    const ferry_status status = staging.download(send.buffer, from, {next.chunk.get(), next.to - from}, next);
    next.running = status == FERRY_POSTED;
    send.add_step(status);
}

}  // namespace ferry::tag

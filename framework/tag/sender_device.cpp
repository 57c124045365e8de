// Heads and bodies that lie on a device. They are downloaded ahead of their packets, a window at a time.
#include "tag/sender.hpp"

namespace ferry::protocol {
namespace {

constexpr std::uint64_t window_size = 256U << 10U;
constexpr std::size_t most_windows = 2;

}  // namespace

// What is here of the send's next bytes; nothing while they are on their way.
Bytes Sender::downloaded(Send& send) noexcept {
    std::list<Download>& windows = send.downloads;
    while (!windows.empty() && windows.front().to <= send.next) {
        windows.pop_front();
    }
    const auto reached = [&] { return windows.empty() ? send.next : windows.back().to; };
    while (send.status >= 0 && windows.size() < most_windows && reached() < send.end) {
        if (const ferry_status status = support::guard([&] { download(send, reached()); }); status < 0) {
            send.fail(status);
        }
    }
    if (send.status < 0 || windows.front().copies != 0) {
        return {};
    }
    const Download& first = windows.front();
    return Bytes{first.pinned.get(), first.to - first.from}.subspan(send.next - first.from);
}

void Sender::download(Send& send, std::uint64_t from) {
    send.device_path = base::DevicePath::staged;
    worker_.copier.explain_staging(send.channel->endpoint);
    Download& window = send.downloads.emplace_back();
    window.resume = [](base::Continuation& self, ferry_status status) noexcept {
        auto& done = static_cast<Download&>(self);
        --done.copies;
        transfer_finished(*done.send, status);
    };
    window.send = &send;
    window.from = from;
    window.to = std::min(send.end, from + window_size);
    window.pinned = worker_.copier.take(send.buffer.device(), window.to - from);

    std::byte* place = window.pinned.get();
    send.buffer.for_each(from, window.to, [&](std::span<std::byte> stretch) {
        if (ferry_device* const device = worker_.finder.device_of(stretch)) {
            worker_.copier.start(device, FERRY_COPY_FROM_DEVICE, place, stretch.data(), stretch.size(), window);
            ++window.copies;
            ++send.transfers;
        } else {
            support::copy(place, stretch.data(), stretch.size());
        }
        place += stretch.size();
        return true;
    });
}

// The receiver waits for the rest, which will not come.
void Sender::break_off(Send& send) noexcept {
    if (send.stage == Send::Stage::head) {
        channels_.signal(*send.channel, Service::head, {}, send.status);
    } else {
        channels_.signal(*send.channel, Service::written, bytes_of(Written{send.receive, 0, send.next}), send.status);
    }
    send.next = send.end;
}

}  // namespace ferry::protocol

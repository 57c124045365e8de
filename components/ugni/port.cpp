#include "port.hpp"

#include <algorithm>

namespace ferry::ugni {
namespace {

constexpr int completions_per_pass = 32;

}  // namespace

Port::~Port() {
    kit::guard([&] {
        const Statistics& counts = device_.statistics;
        device_.scope.note("worker " + std::to_string(device_.worker) + " used SMSG " +
                           std::to_string(counts.messages) + ", FMA " + std::to_string(counts.fma) + ", BTE " +
                           std::to_string(counts.bte) + ", AMO " + std::to_string(counts.amos) + "; refusals " +
                           std::to_string(counts.refusals) + ", overruns " + std::to_string(counts.overruns));
    });
}

int Port::progress() noexcept {
    int events = std::exchange(device_.retry_event_due, false) ? 1 : 0;
    kit::guard([&] {
        device_.domain.tick();
        events += take_arrivals();
        events += take_completions();
        for (Endpoint& endpoint : endpoints_) {
            events += endpoint.resume_drains();
        }
    });
    return events;
}

int Port::check() noexcept {
    kit::guard([&] { device_.domain.check_connections(); });
    return 0;
}

bool Port::arm() noexcept { return !device_.retry_event_due && !device_.must_scan && device_.domain.arm(); }

int Port::take_arrivals() {
    const aries::Nic::Arrivals arrivals = device_.domain.take_arrivals();
    for (const std::vector<std::byte>& datagram : arrivals.datagrams) {
        on_datagram(datagram);
    }
    // After a completion queue overrun, events are missing, so scan all mailboxes.
    device_.statistics.overruns += arrivals.overrun ? 1 : 0;
    const bool scans = std::exchange(device_.must_scan, false) || arrivals.overrun;
    int events = 0;
    // By index, because a handler may connect.
    for (std::size_t index = 0; index < endpoints_.size(); ++index) {
        Endpoint& endpoint = endpoints_[index];
        if (scans ||
            std::ranges::any_of(arrivals.events, [&](aries::MailboxId mailbox) { return endpoint.owns(mailbox); })) {
            events += endpoint.receive();
        }
    }
    return events;
}

void Port::on_datagram(kit::Bytes datagram) {
    ConnectRequest request{};
    if (datagram.size() < sizeof request) {
        return;
    }
    std::memcpy(&request, datagram.data(), sizeof request);
    const kit::Bytes address = datagram.subspan(sizeof request);
    void* link = nullptr;
    if (request.credits != 0) {
        device_.upcalls.accept(device_.upcalls.port, address.data(), address.size(), request.worker, &link);
    }

    const auto endpoint =
        std::ranges::find_if(endpoints_, [&](const Endpoint& each) { return each.leads_to(request); });
    if (request.credits == 0) {
        if (endpoint != endpoints_.end()) {
            endpoint->fail("it takes no messages from this process; its own log says why");
            device_.retry_event_due = true;
        }
    } else if (link == nullptr) {
        kit::guard([&] {
            device_.domain.unbind(device_.domain.bind(request.nic, nullptr), request.worker,
                                  datagram_of({device_.nic.id(), {}, device_.worker, 0}, {}));
        });
    } else if (endpoint != endpoints_.end()) {
        endpoint->on_connect_request(request);
    }
}

int Port::take_completions() {
    int count = 0;
    for (; count < completions_per_pass; ++count) {
        const std::optional<aries::Domain::Event> event = device_.domain.next_event();
        if (!event) {
            break;
        }
        if (event->cookie != nullptr) {
            device_.upcalls.completed(event->cookie, translate(event->status));
        } else if (auto* endpoint = static_cast<Endpoint*>(event->endpoint->cookie)) {
            endpoint->fail("its process has ended");
        }
    }
    return count;
}

}  // namespace ferry::ugni

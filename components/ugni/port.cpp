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

bool Port::release(void* link) {
    const auto endpoint = std::ranges::find(endpoints_, link, &Endpoint::link);
    if (endpoint == endpoints_.end()) {
        return true;
    }
    const bool closed = endpoint->try_to_close();
    if (closed) {
        endpoints_.erase(endpoint);
    }
    return closed;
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
    for (Endpoint& endpoint : endpoints_) {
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
    const kit::Bytes introduction = datagram.subspan(sizeof request);
    const ferry_btl_connection theirs = kit::connection_in(introduction);
    if (request.credits == 0) {
        // Not those that a handler adds meanwhile.
        auto endpoint = endpoints_.begin();
        for (std::size_t left = endpoints_.size(); left != 0; --left, ++endpoint) {
            if (endpoint->is_aborted_by(request, theirs)) {
                endpoint->fail(theirs.own != 0
                                   ? "it has closed the connection: it removed this process, or had an error of its own"
                                   : "it refuses messages from this process; its own log gives the reason");
                device_.retry_event_due = true;
            }
        }
        return;
    }

    void* link = nullptr;
    device_.upcalls.accept(device_.upcalls.port, introduction.data(), introduction.size(), request.worker, &link);
    if (link == nullptr) {
        kit::guard([&] {
            aries::Endpoint& wire = device_.domain.bind(request.nic, nullptr);
            abort_connection(device_, wire, request.worker, {0, theirs.own});
            device_.domain.destroy(wire);
        });
    } else if (const auto endpoint = std::ranges::find(endpoints_, link, &Endpoint::link);
               endpoint != endpoints_.end()) {
        endpoint->on_connect_request(request);
    } else {
        device_.upcalls.failed(link, 0, "its process has ended");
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
        } else {
            static_cast<Endpoint*>(event->endpoint->cookie)->on_lost();
        }
    }
    return count;
}

}  // namespace ferry::ugni

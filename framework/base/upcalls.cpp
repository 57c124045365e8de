// What a module calls in its worker.
#include "base/checksum.hpp"
#include "base/worker.hpp"

namespace ferry::base {

ferry_btl_upcalls Worker::upcalls(bool checksums) {
    ferry_btl_upcalls table{};
    table.struct_size = sizeof table;
    table.accept = [](void* arg, const void* address, std::size_t size, std::uint32_t sender, void** link) {
        Port& port = *static_cast<Port*>(arg);
        const ferry_status status = support::guard([&] {
            Link& accepted = port.worker->links.accept({static_cast<const char*>(address), size}, sender, port);
            *link = &accepted;
            return accepted.failure ? FERRY_ERR_PEER_FAILED : FERRY_DONE;
        });
        if (status < 0 && status != FERRY_ERR_PEER_FAILED) {
            support::guard([&] {
                port.worker->log_.warn(fmt::format("turning away a peer that made contact through {}: {}",
                                                   port.module->name(), support::last_error()));
            });
        }
        return status;
    };
    table.deliver = [](void* arg, std::uint32_t tag, const void* data, std::size_t size) {
        Link& link = *static_cast<Link*>(arg);
        ++link.packets_received;
        link.worker->inbox.deliver(link, tag, {static_cast<const std::byte*>(data), size});
    };
    if (checksums) {
        table.deliver = deliver_checked;
    }
    static std::array<std::array<ferry_btl_handler, FERRY_BTL_HANDLERS>, 2> handlers;
    handlers.at(checksums ? 1 : 0).fill(table.deliver);
    table.handlers = handlers.at(checksums ? 1 : 0).data();
    table.completed = [](void* token, ferry_status status) {
        auto& next = *static_cast<Continuation*>(token);
        next.resume(next, status);
    };
    table.failed = [](void* arg, int finished, const char* reason) {
        Link& link = *static_cast<Link*>(arg);
        link.heard_out = true;
        if (link.failure && !link.other_lanes.empty()) {
            return;
        }
        link.finished = finished != 0;
        const ferry_status status = support::guard([&] {
            const std::string text = link.finished
                                         ? fmt::format("rank {} has finished: it destroyed its context", link.peer.rank)
                                         : fmt::format("rank {} has failed: {}", link.peer.rank, reason);
            link.worker->links.condemn(link, {FERRY_ERR_PEER_FAILED, text}, !link.finished);
        });
        if (status < 0) {
            link.worker->links.condemn(link, FERRY_ERR_PEER_FAILED);
        }
    };
    table.reached = [](void* arg, void* endpoint, ferry_status status) {
        Link& link = *static_cast<Link*>(arg);
        support::guard([&] { link.worker->links.reached(link, endpoint, status); });
    };
    return table;
}

void Worker::deliver_checked(void* link, std::uint32_t tag, const void* data, std::size_t size) noexcept {
    Link& from = *static_cast<Link*>(link);
    Bytes packet{static_cast<const std::byte*>(data), size};
    if (const ferry_status status = support::guard([&] { packet = verify(from, Tag{tag}, packet); }); status < 0) {
        from.worker->links.condemn(from, status);
        return;
    }
    ++from.packets_received;
    from.worker->inbox.deliver(from, tag, packet);
}

}  // namespace ferry::base

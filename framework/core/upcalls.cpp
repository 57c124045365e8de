// What a module calls in its worker.
#include "core/checksum.hpp"
#include "core/worker.hpp"

namespace ferry::base {

ferry_btl_upcalls Worker::upcalls(bool checksums) {
    ferry_btl_upcalls table{};
    table.struct_size = sizeof table;
    table.accept = [](void* arg, const void* address, std::size_t size, std::uint32_t sender, void** endpoint) {
        Interface& port = *static_cast<Interface*>(arg);
        const ferry_status status = support::guard([&] {
            Endpoint& accepted = port.worker->endpoints.accept({static_cast<const char*>(address), size}, sender, port);
            *endpoint = &accepted;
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
        Endpoint& endpoint = *static_cast<Endpoint*>(arg);
        ++endpoint.packets_received;
        endpoint.worker->inbox.deliver(endpoint, tag, {static_cast<const std::byte*>(data), size});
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
        Endpoint& endpoint = *static_cast<Endpoint*>(arg);
        endpoint.heard_out = true;
        if (endpoint.failure && !endpoint.other_lanes.empty()) {
            return;
        }
        endpoint.finished = finished != 0;
        const ferry_status status = support::guard([&] {
            const std::string text =
                endpoint.finished ? fmt::format("rank {} has finished: it destroyed its context", endpoint.peer.rank)
                                  : fmt::format("rank {} has failed: {}", endpoint.peer.rank, reason);
            endpoint.worker->endpoints.set_failed(endpoint, {FERRY_ERR_PEER_FAILED, text}, !endpoint.finished);
        });
        if (status < 0) {
            endpoint.worker->endpoints.set_failed(endpoint, FERRY_ERR_PEER_FAILED);
        }
    };
    table.reached = [](void* arg, void* btl_endpoint, ferry_status status) {
        Endpoint& endpoint = *static_cast<Endpoint*>(arg);
        support::guard([&] { endpoint.worker->endpoints.reached(endpoint, btl_endpoint, status); });
    };
    return table;
}

void Worker::deliver_checked(void* endpoint, std::uint32_t tag, const void* data, std::size_t size) noexcept {
    Endpoint& from = *static_cast<Endpoint*>(endpoint);
    Bytes packet{static_cast<const std::byte*>(data), size};
    if (const ferry_status status = support::guard([&] { packet = verify(from, Header{tag}, packet); }); status < 0) {
        from.worker->endpoints.set_failed(from, status);
        return;
    }
    ++from.packets_received;
    from.worker->inbox.deliver(from, tag, packet);
}

}  // namespace ferry::base

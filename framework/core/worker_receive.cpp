// What a module calls in its worker, and the way of a packet to its handler.
#include "core/checksum.hpp"
#include "core/worker.hpp"
#include "support/copy.hpp"

namespace ferry::core {

void Worker::set_checked_delivery(bool checked) noexcept {
    if (checked) {
        btl_handlers_.fill(deliver);
    } else {
        btl_handlers_ = direct_handlers_;
    }
}

ferry_btl_upcalls Worker::upcalls() {
    btl_handlers_.fill(deliver);
    direct_handlers_.fill(deliver);
    ferry_btl_upcalls table{};
    table.struct_size = sizeof table;
    table.accept = [](void* arg, const void* address, std::size_t size, std::uint32_t sender, void** link) {
        Interface& interface = *static_cast<Interface*>(arg);
        Worker& worker = *interface.worker;
        const ferry_status status = support::guard([&] {
            Endpoint* const accepted =
                worker.endpoints_.accept({static_cast<const char*>(address), size}, sender, interface);
            if (accepted == nullptr) {
                return support::fail(FERRY_ERR_CANCELLED, "that connection has ended");
            }
            *link = accepted;
            return accepted->has_failed() ? FERRY_ERR_PEER_FAILED : FERRY_DONE;
        });
        if (status < 0 && status != FERRY_ERR_PEER_FAILED && status != FERRY_ERR_CANCELLED) {
            support::guard([&] {
                worker.resources.log.warn(fmt::format("refusing a peer's connection through {}: {}",
                                                      interface.module->name(), support::last_error()));
            });
        }
        return status;
    };
    table.handlers = btl_handlers_.data();
    table.deliver = [](void* link, std::uint32_t tag, const void* data, std::size_t size) {
        static_cast<Endpoint*>(link)->worker.btl_handlers_[tag % FERRY_BTL_HANDLERS](link, tag, data, size);
    };
    table.completed = [](void* token, ferry_status status) {
        auto& next = *static_cast<Continuation*>(token);
        next.resume(next, status);
    };
    table.failed = [](void* link, int finished, const char* reason) {
        static_cast<Endpoint*>(link)->peer_ended(finished != 0, reason);
    };
    table.reached = [](void* link, void* btl_endpoint, ferry_status status) {
        support::guard([&] { static_cast<Endpoint*>(link)->lane_connected(btl_endpoint, status); });
    };
    table.introduce = [](void* link, void* introduction) {
        const Endpoint& endpoint = *static_cast<Endpoint*>(link);
        const std::string& address = endpoint.worker.resources.address.get();
        char* const start = static_cast<char*>(introduction);
        std::memcpy(start + address.copy(start, address.size()), &endpoint.connection_, sizeof endpoint.connection_);
        return address.size() + sizeof endpoint.connection_;
    };
    return table;
}

void Worker::deliver(void* link, std::uint32_t tag, const void* data, std::size_t size) noexcept {
    Endpoint& endpoint = *static_cast<Endpoint*>(link);
    Worker& worker = endpoint.worker;
    if (endpoint.muted_) {
        return;
    }
    const Header header{tag};
    const ferry_status status = support::guard([&] {
        const std::size_t position = handler_index(header.handler());
        const Handler handler = position < worker.handlers_.size() ? worker.handlers_[position] : Handler{};
        Bytes packet = kit::bytes_at(data, size);
        if (worker.resources.settings.checksum) {
            packet = Checksums::verify(endpoint, header, packet, handler.operation);
        }
        ++endpoint.packets_received;
        if (handler.dispatch == nullptr) {
            throw_malformed("a message for a service that does not exist");
        }
        if (header.is_fragment()) {
            worker.reassemble(endpoint, header, packet, handler);
        } else {
            handler.dispatch(handler.owner, endpoint, header, packet);
        }
    });
    if (status < 0) {
        endpoint.set_failed(status);
    }
}

void Worker::reassemble(Endpoint& endpoint, Header header, Bytes fragment, const Handler& handler) {
    const auto size = take<std::uint64_t>(fragment);
    std::span<std::byte>& rest = endpoint.reassembly_rest_;
    if (!endpoint.reassembly_.bytes) {
        if (size - 1 >= largest_message) {
            throw_malformed("a first fragment with an invalid message size");
        }
        endpoint.reassembly_ = blocks.take(size);
        rest = {endpoint.reassembly_.bytes.get(), size};
    }
    if (fragment.size() > rest.size()) {
        throw_malformed("a fragment beyond the announced size of its message");
    }
    support::copy(rest.data(), fragment.data(), fragment.size());
    rest = rest.subspan(fragment.size());
    if (rest.empty()) {
        support::Block whole = std::move(endpoint.reassembly_);
        handler.dispatch(handler.owner, endpoint, header, {whole.bytes.get(), rest.data()});
        blocks.give_back(std::move(whole));
    }
}

// Ends our request to a service.
void Worker::take_answer(Endpoint& endpoint, Header header, Bytes data) {
    if (header.kind() != Header::answer) [[unlikely]] {
        throw_malformed("a message of a kind that is invalid for its service");
    }
    const RequestSlot* const slot = endpoint.slot_for(header);
    if (slot == nullptr) [[unlikely]] {
        return;
    }
    const ferry_status status = header.status();
    if (slot->abandoned) [[unlikely]] {
        endpoint.close_request(header.slot(), FERRY_DONE);
        return;
    }
    if (status < 0) [[unlikely]] {
        support::fail(status, "the target reports: {}", support::status_name(status));
    } else if (slot->answer.size() == data.size()) {
        support::copy(slot->answer.data(), data.data(), data.size());
    } else {
        throw_malformed("an answer of the wrong size");
    }
    endpoint.close_request(header.slot(), status);
}

}  // namespace ferry::core

#pragma once

#include "core/interfaces.hpp"
#include "wireup/wireup.hpp"

namespace ferry::core {

/// An endpoint's connection through one module.
struct Lane {
    /// A late lane has been connecting for so long that a later rail may take its place.
    enum class State : std::uint8_t { ready, connecting, late, lost };

    [[nodiscard]] const wireup::EndpointConfig& config() const { return *attachment->config; }
    [[nodiscard]] const base::Capabilities& capabilities() const { return config().capabilities; }
    [[nodiscard]] const base::Module& module() const { return *attachment->module; }

    /// See ferry_btl_operations::room.
    [[nodiscard]] std::uint64_t room() const {
        return operations->room != nullptr ? operations->room(btl_endpoint) : 0;
    }

    void* btl_endpoint = nullptr;
    const ferry_btl_operations* operations = nullptr;
    Counters* counters = nullptr;
    std::uint32_t key_offset = 0;  // of the module's data in the peer's keys
    const wireup::Attachment* attachment = nullptr;
    const Interface* interface = nullptr;
    State state = State::ready;
    bool is_rail = false;  // it is one of the route's, and so may become the main lane
};

/// The functions that send an endpoint's packets: those of the main lane's module, or those that add a checksum.
struct SendFunctions {
    void* target = nullptr;
    decltype(ferry_btl_operations::send) send = nullptr;
    decltype(ferry_btl_operations::sendv) sendv = nullptr;
    decltype(ferry_btl_operations::reserve) reserve = nullptr;
    decltype(ferry_btl_operations::commit) commit = nullptr;
};

}  // namespace ferry::core

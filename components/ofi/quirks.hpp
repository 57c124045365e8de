// Where providers differ from what they advertise. tests/programs/bare_fabric.cpp shows each without ferry.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace ferry::ofi {

struct Quirks {
    std::string_view core;
    /// A bad key drops the connection and the messages in it, hangs, or goes unnoticed.
    bool mishandles_bad_keys = false;
    /// Removing a peer's address closes the connection to it, and so ends what is under way.
    bool has_connections = false;
    /// Why its atomics are not used.
    const char* broken_atomics = nullptr;
};

/// The provider beneath a name such as "tcp;ofi_rxm".
inline std::string_view core_of(std::string_view provider) { return provider.substr(0, provider.find(';')); }

inline Quirks quirks_of(std::string_view provider) {
    constexpr auto known = std::to_array<Quirks>({
        {.core = "tcp", .mishandles_bad_keys = true, .has_connections = true},
        {.core = "verbs", .mishandles_bad_keys = true, .has_connections = true},
        {.core = "net", .mishandles_bad_keys = true},
        {.core = "udp", .mishandles_bad_keys = true},
        {.core = "shm", .mishandles_bad_keys = true},
        {.core = "sockets", .mishandles_bad_keys = true},
    });
    const auto* found = std::ranges::find(known, core_of(provider), &Quirks::core);
    Quirks quirks = found != known.end() ? *found : Quirks{};
    if (provider == "net") {
        quirks.broken_atomics = "it offers FI_ATOMIC, and answers each atomic with FI_ENOSYS";
    }
    return quirks;
}

}  // namespace ferry::ofi

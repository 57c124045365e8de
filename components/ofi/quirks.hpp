// Where providers differ from what they advertise. tests/programs/bare_fabric.cpp shows each fault of the software
// providers without ferry, and tests/doubles/fabric models efa and cxi.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace ferry::ofi {

struct Quirks {
    bool is_software = false;
    bool runs_on_tcp = false;
    bool is_node_local = false;
    /// It drives a NIC that verbs cannot, and that is as good as those that verbs can.
    bool rivals_verbs = false;
    /// It declares manual progress, but its NIC serves RMA alone. It reports a refused key as FI_EIO.
    bool is_cxi = false;
    /// FI_WAIT_FD adds a third to the latency.
    bool slow_with_descriptor = false;
    // For each feature that must not be used, the reason; otherwise null.
    const char* broken_rma = nullptr;
    const char* broken_atomics = nullptr;
    const char* broken_multi_receive = nullptr;
    const char* broken_descriptor = nullptr;
};

/// The provider beneath a name such as "tcp;ofi_rxm".
inline std::string_view core_of(std::string_view provider) { return provider.substr(0, provider.find(';')); }

inline Quirks quirks_of(std::string_view provider, unsigned major_version) {
    constexpr auto software = std::to_array<std::string_view>({"tcp", "net", "udp", "shm", "sockets"});
    const bool is_software = std::ranges::count(software, core_of(provider)) != 0;
    Quirks quirks{.is_software = is_software,
                  .runs_on_tcp = core_of(provider) == "tcp" || core_of(provider) == "net",
                  .is_node_local = provider == "shm" || provider == "sm2",
                  .rivals_verbs = provider == "efa" || provider == "cxi",
                  .is_cxi = provider == "cxi",
                  .slow_with_descriptor = provider == "tcp;ofi_rxm"};
    if (provider == "net") {
        quirks.broken_atomics = "it answers each atomic with FI_ENOSYS";
        quirks.broken_descriptor = "a completion queue's descriptor stays readable";
    }
    if (core_of(provider) == "udp" || provider == "sockets") {
        quirks.broken_rma = "a transfer with a peer that has failed cannot be stopped";
    }
    if (provider.ends_with(";ofi_rxd") && major_version < 2) {
        quirks.broken_atomics = "it crashes on a burst of fetching atomics";
    }
    if (provider == "shm" && major_version < 2) {
        quirks.broken_multi_receive = "it crashes on FI_OPT_MIN_MULTI_RECV";
    }
    return quirks;
}

}  // namespace ferry::ofi

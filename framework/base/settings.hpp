#pragma once

#include <ferry/kit/btl.hpp>

#include "base/protocol.hpp"
#include "mca/registry.hpp"
#include "memory/registration_cache.hpp"
#include "support/clock.hpp"

namespace ferry::base {

inline constexpr std::uint32_t most_credits = 2048;
inline constexpr std::uint32_t default_exchange_limit = 1024;

/// The values of the btl_base parameters.
struct Settings {
    bool verbose;
    bool stats;
    bool checksum;
    support::Duration stall_time;
    bool progress_thread;
    std::uint32_t credits;
    std::uint64_t unexpected_limit;
    std::optional<Protocol> protocol;
    kit::BtlFlags required;
    support::Duration peer_timeout;
    support::Duration spin_time;
    support::Duration yield_time;
    std::uint32_t exchange_limit;
    std::uint32_t rails;
    std::uint64_t stripe_from;
    memory::CacheLimits cache;
};

Settings declare_settings(mca::Registry& registry);

}  // namespace ferry::base

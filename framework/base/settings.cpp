#include "base/settings.hpp"

#include <array>

#include "base/capabilities.hpp"

namespace ferry::base {

Settings declare_settings(mca::Registry& registry) {
    using kit::Parameter;
    // Open MPI's files give a verbosity by these names; ferry has only off and on.
    static constexpr auto levels = std::to_array<ferry_enumerator>({{"none", 0},
                                                                    {"error", 0},
                                                                    {"component", 10},
                                                                    {"warn", 20},
                                                                    {"info", 40},
                                                                    {"trace", 60},
                                                                    {"debug", 80},
                                                                    {"max", 100}});
    static constexpr auto protocols = [] {
        std::array<ferry_enumerator, 1 + protocol_names.size()> all{{{"auto", 0}}};
        for (std::size_t index = 1; index < all.size(); ++index) {
            all.at(index) = {protocol_names.at(index - 1), static_cast<std::int64_t>(index)};
        }
        return all;
    }();
    const auto table = std::to_array<ferry_parameter>({
        Parameter{
            .name = "verbose",
            .type = FERRY_PARAMETER_BOOL,
            .level = 2,
            .default_value = "false",
            .enumerators = levels,
            .help = "Log which components are loaded, and each route with the reason why the others were not chosen"},
        Parameter{.name = "stats",
                  .type = FERRY_PARAMETER_BOOL,
                  .level = 2,
                  .default_value = "false",
                  .help = "Print each worker's counters, per component and protocol, when it ends"},
        Parameter{
            .name = "checksum",
            .type = FERRY_PARAMETER_BOOL,
            .level = 2,
            .default_value = "false",
            .help = "Carry all data in messages with a checksum, to find what damages it. Slow; set it on all ranks"},
        Parameter{
            .name = "stall_time",
            .type = FERRY_PARAMETER_DOUBLE,
            .level = 2,
            .default_value = "0",
            .maximum = 1000000,
            .help = "Seconds of waiting without progress after which a worker prints what it waits for; 0 means never"},
        Parameter{.name = "require",
                  .type = FERRY_PARAMETER_FLAGS,
                  .level = 3,
                  .default_value = "none",
                  .enumerators = flag_names(),
                  .help = "Capabilities that must be native to every peer; otherwise connecting fails with the reason"},
        Parameter{.name = "progress_thread",
                  .type = FERRY_PARAMETER_BOOL,
                  .level = 3,
                  .default_value = "false",
                  .help = "Give each worker a thread that serves emulated operations while the program computes. "
                          "Handlers and callbacks never run in it"},
        Parameter{.name = "credits",
                  .type = FERRY_PARAMETER_INT,
                  .level = 4,
                  .default_value = "32",
                  .minimum = 1,
                  .maximum = most_credits,
                  .help = "The most requests in flight per peer. Fragments of emulated operations and Longs have a "
                          "separate limit of the same size"},
        Parameter{.name = "unexpected_limit",
                  .type = FERRY_PARAMETER_SIZE,
                  .level = 4,
                  .default_value = "64M",
                  .maximum = std::int64_t{1} << 48U,
                  .help = "Bytes of tagged messages that a worker keeps until their receives are posted. Past it, "
                          "senders only announce their messages"},
        Parameter{.name = "protocol",
                  .type = FERRY_PARAMETER_ENUM,
                  .level = 5,
                  .default_value = "auto",
                  .enumerators = protocols,
                  .help = "Send tagged messages by this protocol wherever it can apply"},
        Parameter{.name = "peer_timeout",
                  .type = FERRY_PARAMETER_DOUBLE,
                  .level = 3,
                  .default_value = "30",
                  .maximum = 1000000,
                  .help = "Seconds of silence after which a network peer counts as failed. Also the longest that "
                          "destroying a worker waits for its peers"},
        Parameter{.name = "exchange_limit",
                  .type = FERRY_PARAMETER_INT,
                  .level = 5,
                  .default_value = "1024",
                  .maximum = INT32_MAX,
                  .help = "In a multi-node job with more ranks than this, each address is fetched from the launcher at "
                          "first contact, not exchanged at the start; set it to the same value on all ranks"},
        Parameter{
            .name = "rails",
            .type = FERRY_PARAMETER_INT,
            .level = 3,
            .default_value = "2",
            .minimum = 1,
            .maximum = 16,
            .help = "The most devices of one component that a process uses: the fastest, and of those the nearest"},
        Parameter{.name = "stripe_from",
                  .type = FERRY_PARAMETER_SIZE,
                  .level = 5,
                  .default_value = "128k",
                  .help = "A put or get of this size or more is shared among the rails to its peer; 0 means never"},
        Parameter{.name = "rcache_entries",
                  .type = FERRY_PARAMETER_INT,
                  .level = 5,
                  .default_value = "1024",
                  .maximum = 65536,
                  .help = "Registrations of local buffers that are kept for another use; 0 turns the cache off"},
        Parameter{.name = "rcache_size",
                  .type = FERRY_PARAMETER_SIZE,
                  .level = 5,
                  .default_value = "1G",
                  .help = "Bytes that the cached registrations may cover"},
        Parameter{
            .name = "spin_usec",
            .type = FERRY_PARAMETER_INT,
            .level = 5,
            .default_value = "200",
            .maximum = INT32_MAX,
            .help = "Microseconds for which a wait spins, unless this node has more workers than usable processors"},
        Parameter{.name = "yield_usec",
                  .type = FERRY_PARAMETER_INT,
                  .level = 5,
                  .default_value = "800",
                  .maximum = INT32_MAX,
                  .help = "Microseconds for which a wait then yields the processor, before it sleeps"},
    });
    const mca::Owner owner{"btl"};
    registry.declare(owner, table);
    const auto value = [&](const char* name) { return registry.at(owner.full_name(name)).value; };
    const auto seconds = [&](const char* name) {
        return std::chrono::duration_cast<support::Duration>(std::chrono::duration<double>{value(name).real});
    };
    const std::int64_t protocol = value("protocol").integer;
    return {
        .verbose = value("verbose").integer != 0,
        .stats = value("stats").integer != 0,
        .checksum = value("checksum").integer != 0,
        .stall_time = seconds("stall_time"),
        .progress_thread = value("progress_thread").integer != 0,
        .credits = static_cast<std::uint32_t>(value("credits").integer),
        .unexpected_limit = static_cast<std::uint64_t>(value("unexpected_limit").integer),
        .protocol = protocol != 0 ? std::optional{static_cast<Protocol>(protocol - 1)} : std::nullopt,
        .required = kit::BtlFlags::from_bits(static_cast<std::uint32_t>(value("require").integer)),
        .peer_timeout = seconds("peer_timeout"),
        .spin_time = std::chrono::microseconds{value("spin_usec").integer},
        .yield_time = std::chrono::microseconds{value("yield_usec").integer},
        .exchange_limit = static_cast<std::uint32_t>(value("exchange_limit").integer),
        .rails = static_cast<std::uint32_t>(value("rails").integer),
        .stripe_from = static_cast<std::uint64_t>(value("stripe_from").integer),
        .cache = {static_cast<std::size_t>(value("rcache_entries").integer),
                  static_cast<std::size_t>(value("rcache_size").integer)},
    };
}

}  // namespace ferry::base

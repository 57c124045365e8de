#pragma once

#include <array>

#include <ferry/kit/plugin.hpp>

namespace ferry::verbs::parameters {

inline constexpr ferry_parameter if_include =
    kit::Parameter{.name = "if_include", .level = 1, .help = "The devices or ports to use, such as 'mlx5_0,mlx5_2:1'"};
inline constexpr ferry_parameter if_exclude =
    kit::Parameter{.name = "if_exclude", .level = 1, .help = "Devices or ports to exclude, unless if_include is set"};
inline constexpr ferry_parameter send_queue = kit::Parameter{.name = "send_queue",
                                                             .type = FERRY_PARAMETER_INT,
                                                             .level = 5,
                                                             .default_value = "64",
                                                             .minimum = 1,
                                                             .maximum = 1024,
                                                             .help = "The most operations in flight to one peer"};
inline constexpr ferry_parameter receive_queue =
    kit::Parameter{.name = "receive_queue",
                   .type = FERRY_PARAMETER_INT,
                   .level = 5,
                   .default_value = "128",
                   .minimum = 1,
                   .maximum = 16384,
                   .help = "Receive buffers that a worker shares among its peers, in addition to four for each peer"};
inline constexpr ferry_parameter queue_pairs =
    kit::Parameter{.name = "queue_pairs",
                   .type = FERRY_PARAMETER_INT,
                   .level = 4,
                   .default_value = "0",
                   .maximum = 1 << 24,
                   .help =
                       "The limit on a context's open RC queue pairs per device, at least two per worker; 0 means the "
                       "context's share of the device's limit"};
inline constexpr ferry_parameter pkey =
    kit::Parameter{.name = "pkey",
                   .type = FERRY_PARAMETER_INT,
                   .level = 4,
                   .default_value = "0",
                   .maximum = 0xffff,
                   .help = "The partition key to use; 0 means the first of which the port is a full member"};
inline constexpr ferry_parameter ack_timeout = kit::Parameter{
    .name = "ack_timeout",
    .type = FERRY_PARAMETER_INT,
    .level = 6,
    .default_value = "18",
    .minimum = 1,
    .maximum = 31,
    .help =
        "A packet is retransmitted after 4.096 microseconds times 2 to this power; after 7 times, the peer "
        "has failed"};
inline constexpr ferry_parameter service_level = kit::Parameter{.name = "service_level",
                                                                .type = FERRY_PARAMETER_INT,
                                                                .level = 4,
                                                                .default_value = "0",
                                                                .maximum = 15,
                                                                .help = "InfiniBand's service level"};
inline constexpr ferry_parameter traffic_class =
    kit::Parameter{.name = "traffic_class",
                   .type = FERRY_PARAMETER_INT,
                   .level = 4,
                   .default_value = "0",
                   .maximum = 255,
                   .help = "RoCE's traffic class: four times the DSCP, plus the ECN bits"};

inline constexpr ferry_parameter gpudirect =
    kit::Parameter{.name = "gpudirect",
                   .type = FERRY_PARAMETER_BOOL,
                   .level = 4,
                   .default_value = "true",
                   .help =
                       "Let the NIC access device memory directly, where the kernel allows it. Otherwise device memory "
                       "is staged through the host"};

inline constexpr std::array all{if_include, if_exclude,  send_queue,    receive_queue, queue_pairs,
                                pkey,       ack_timeout, service_level, traffic_class, gpudirect};

}  // namespace ferry::verbs::parameters

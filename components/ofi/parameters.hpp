#pragma once

#include <array>

#include <ferry/kit/plugin.hpp>

namespace ferry::ofi::parameters {

inline constexpr ferry_parameter provider_include =
    kit::Parameter{.name = "provider_include",
                   .level = 1,
                   .help =
                       "The providers to try, in order, such as 'cxi,tcp' or 'verbs;ofi_rxm'; by default, "
                       "libfabric's order, but net before tcp;ofi_rxm"};
inline constexpr ferry_parameter provider_exclude =
    kit::Parameter{.name = "provider_exclude",
                   .level = 2,
                   .default_value = "shm,sm2,lnx,sockets,udp,ofi_rxd,verbs",
                   .help = "Providers to exclude, unless provider_include is set"};
inline constexpr ferry_parameter if_include =
    kit::Parameter{.name = "if_include",
                   .level = 1,
                   .help = "The interfaces or devices to use, by name or subnet, such as 'eth0,10.1.0.0/16'"};
inline constexpr ferry_parameter if_exclude =
    kit::Parameter{.name = "if_exclude",
                   .level = 1,
                   .default_value = "docker*,br-*,virbr*,veth*,cni*,podman*,lxcbr*,lxdbr*",
                   .help = "Interfaces, devices or subnets to exclude, unless if_include is set"};
inline constexpr ferry_parameter library = kit::Parameter{
    .name = "library", .level = 3, .help = "The path of the libfabric library to load instead of the default one"};
inline constexpr ferry_parameter window =
    kit::Parameter{.name = "window",
                   .type = FERRY_PARAMETER_INT,
                   .level = 5,
                   .default_value = "64",
                   .minimum = 1,
                   .maximum = 16384,
                   .help = "The most messages in flight between two workers, and also the most one-sided operations"};

inline constexpr auto choices = std::to_array<ferry_enumerator>({{"never", 0}, {"always", 1}, {"auto", 2}});

/// The value of a parameter that has those choices.
inline bool is_on(const kit::Scope& scope, const ferry_parameter& parameter, bool by_default) {
    const int choice = scope.get<int>(parameter);
    return choice == 2 ? by_default : choice == 1;
}

inline constexpr ferry_parameter use_descriptor =
    kit::Parameter{.name = "use_descriptor",
                   .type = FERRY_PARAMETER_ENUM,
                   .level = 4,
                   .default_value = "auto",
                   .enumerators = choices,
                   .help =
                       "Whether a worker sleeps on the provider's descriptor instead of a timer. With auto it does, "
                       "unless the descriptor slows every message"};
inline constexpr ferry_parameter gpudirect =
    kit::Parameter{.name = "gpudirect",
                   .type = FERRY_PARAMETER_ENUM,
                   .level = 4,
                   .default_value = "auto",
                   .enumerators = choices,
                   .help =
                       "Whether the NIC accesses device memory directly (FI_HMEM), which makes libfabric initialize "
                       "CUDA. With auto it does if the program initializes CUDA before it creates its context"};
inline constexpr ferry_parameter check_keys =
    kit::Parameter{.name = "check_keys",
                   .type = FERRY_PARAMETER_ENUM,
                   .level = 5,
                   .default_value = "auto",
                   .enumerators = choices,
                   .help =
                       "Whether the target validates a key before its use. With auto it does, unless the provider is "
                       "known to refuse a stale key"};

enum Mode {
    local = 1,
    virt_addr = 2,
    allocated = 4,
    prov_key = 8,
    endpoint = 16,
    rma_event = 32,
    hmem = 64,
    context = 128,
    context2 = 256,
    single_receives = 512
};
inline constexpr auto modes = std::to_array<ferry_enumerator>({{"local", local},
                                                               {"virt-addr", virt_addr},
                                                               {"allocated", allocated},
                                                               {"prov-key", prov_key},
                                                               {"endpoint", endpoint},
                                                               {"rma-event", rma_event},
                                                               {"hmem", hmem},
                                                               {"context", context},
                                                               {"context2", context2},
                                                               {"single-receives", single_receives}});
inline constexpr ferry_parameter force_modes =
    kit::Parameter{.name = "force_modes",
                   .type = FERRY_PARAMETER_FLAGS,
                   .level = 9,
                   .default_value = "none",
                   .enumerators = modes,
                   .help = "Act as if the provider had asked for these mode bits, or lacked FI_MULTI_RECV"};

inline constexpr std::array all{provider_include, provider_exclude, if_include, if_exclude, library,
                                window,           use_descriptor,   check_keys, gpudirect,  force_modes};

}  // namespace ferry::ofi::parameters

#include "discovery.hpp"

#include <fnmatch.h>

#include <cstring>
#include <set>

#include <ferry/kit/devices.hpp>

#include "parameters.hpp"

namespace ferry::ofi {
namespace {

struct Features {
    std::uint64_t caps = 0;
    bool delivery_complete = false;
};

Info hints_for(const Library& library, const std::string& provider, Features features) {
    Info hints = library.copy(nullptr);
    // Unless it is told that only other nodes matter, efa also opens shm, and then has no descriptor. The software
    // providers would hide loopback.
    const Quirks quirks = quirks_of(provider, library.major_version());
    const bool is_remote = !provider.empty() && !quirks.is_node_local && !quirks.is_software;
    hints->caps = FI_MSG | features.caps | (is_remote ? FI_REMOTE_COMM : 0);
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = features.delivery_complete ? FI_DELIVERY_COMPLETE : 0;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    // FI_MR_RMA_EVENT constrains only users of counters, which ferry is not.
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT |
                                  FI_MR_RMA_EVENT | FI_MR_HMEM;
    hints->fabric_attr->prov_name = provider.empty() ? nullptr : strdup(provider.c_str());
    return hints;
}

Device describe(const Library& library, const fi_info& info, const std::vector<Ip>& own) {
    Device device{library.copy(&info), quirks_of(info.fabric_attr->prov_name, library.major_version())};
    if (info.addr_format == FI_SOCKADDR || info.addr_format == FI_SOCKADDR_IN || info.addr_format == FI_SOCKADDR_IN6) {
        device.ip = Ip::from_socket_address(info.src_addr).as_in(own);
    }
    const fid_nic* const nic = info.nic;
    if (nic != nullptr && nic->bus_attr != nullptr && nic->bus_attr->bus_type == FI_BUS_PCI) {
        const fi_pci_attr& pci = nic->bus_attr->attr.pci;
        std::array<char, 32> text{};
        std::snprintf(text.data(), text.size(), "%04x:%02x:%02x.%x", pci.domain_id, pci.bus_id, pci.device_id,
                      pci.function_id);
        device.pci = text.data();
    }
    long speed = nic != nullptr && nic->link_attr != nullptr ? static_cast<long>(nic->link_attr->speed / 1000000) : 0;
    if (speed == 0) {
        std::ifstream{std::string{"/sys/class/net/"} + device.name() + "/speed"} >> speed;
    }
    device.bandwidth = speed > 0 ? static_cast<std::uint32_t>(speed) : 1000;
    return device;
}

bool matches(const Device& device, const std::string& name) {
    const std::optional<Ip> subnet = Ip::parse_subnet(name);
    if (!subnet && name.find('/') != std::string::npos) {
        throw Error{FERRY_ERR_CONFIGURATION, "'" + name + "' is no subnet; write one as 10.1.0.0/16"};
    }
    return subnet ? subnet->subnet_holds(device.ip) : fnmatch(name.c_str(), device.name(), 0) == 0;
}

bool has_layer(std::string_view provider, std::string_view name) {
    return provider == name || core_of(provider) == name || provider.substr(provider.find(';') + 1) == name;
}

bool is_usable(std::string_view provider) {
    return provider != own_provider && (provider == core_of(provider) || !hides_other_providers());
}

std::string listed(const std::set<std::string>& names) {
    std::string text;
    for (const std::string& name : names) {
        text += (text.empty() ? "" : ", ") + name;
    }
    return text.empty() ? "none" : text;
}

class Search {
public:
    Search(const Library& library, const kit::Scope& scope)
        : library_{library},
          providers_{scope, parameters::provider_include, parameters::provider_exclude},
          interfaces_{scope, parameters::if_include, parameters::if_exclude},
          needs_descriptor_{parameters::is_on(scope, parameters::use_descriptor, false)} {}

    // Uses minimal hints, since asking for more features can silently select another provider.
    [[nodiscard]] std::string choose_provider() const {
        for (const std::string& name : providers_.includes() ? providers_.names() : std::vector<std::string>(1)) {
            const Info found = library_.find(*hints_for(library_, name, {}));
            if (!devices_in(found, name).empty()) {
                return name;
            }
            for (const fi_info* info = found.get(); info != nullptr; info = info->next) {
                if (admits(info->fabric_attr->prov_name) && !devices_in(found, info->fabric_attr->prov_name).empty()) {
                    return faster_twin_of(info->fabric_attr->prov_name);
                }
            }
        }
        throw explain_absence();
    }

    [[nodiscard]] std::vector<Device> devices(const std::string& provider, Features features) const {
        return devices_in(library_.find(*hints_for(library_, provider, features)), provider);
    }

private:
    [[nodiscard]] bool admits(std::string_view provider) const {
        return is_usable(provider) &&
               providers_.admits([&](const std::string& name) { return has_layer(provider, name); });
    }

    // libfabric 1.17 has, as "net", what later releases call "tcp". It needs no ofi_rxm, and so is a fifth faster.
    // But its descriptor is broken.
    [[nodiscard]] std::string faster_twin_of(const std::string& provider) const {
        return provider == "tcp;ofi_rxm" && !needs_descriptor_ && admits("net") && !devices("net", {}).empty()
                   ? "net"
                   : provider;
    }

    // Returns one device per interface, with its IPv4 address if it has one.
    [[nodiscard]] std::vector<Device> devices_in(const Info& list, const std::string& provider) const {
        std::vector<Device> found;
        for (const fi_info* info = list.get(); info != nullptr; info = info->next) {
            // That fabric leaves ordering, flow control and the peers' addresses to its user.
            const bool is_raw =
                info->fabric_attr->name != nullptr && info->fabric_attr->name == std::string_view{"efa-direct"};
            if (is_raw || info->fabric_attr->prov_name != provider || !is_usable(provider) ||
                info->domain_attr->mr_key_size > sizeof(std::uint64_t)) {
                continue;
            }
            Device device = describe(library_, *info, own_);
            if (device.ip.is_link_local() ||
                !interfaces_.admits([&](const std::string& name) { return matches(device, name); })) {
                continue;
            }
            const auto same = std::ranges::find(found, std::string_view{device.name()}, &Device::name);
            if (same == found.end()) {
                found.push_back(std::move(device));
            } else if (device.ip.version == 4 && same->ip.version != 4) {
                *same = std::move(device);
            }
        }
        const auto is_loopback = [](const Device& device) { return device.ip.is_loopback(); };
        if (!interfaces_.includes() && !std::ranges::all_of(found, is_loopback)) {
            std::erase_if(found, is_loopback);
        }
        return found;
    }

    [[nodiscard]] Error explain_absence() const {
        std::set<std::string> providers;
        std::set<std::string> interfaces;
        const Info found = library_.find(*hints_for(library_, "", {}));
        for (const fi_info* info = found.get(); info != nullptr; info = info->next) {
            if (is_usable(info->fabric_attr->prov_name)) {
                providers.insert(info->fabric_attr->prov_name);
            }
            if (admits(info->fabric_attr->prov_name)) {
                interfaces.insert(info->domain_attr->name);
            }
        }
        return {FERRY_ERR_UNSUPPORTED,
                interfaces.empty()
                    ? "btl_ofi_" + providers_.setting() + " leaves no provider; libfabric " + library_.version() +
                          " offers " + listed(providers) +
                          (hides_other_providers() ? ", and no layered one under FI_PROVIDER=ferry" : "")
                    : "btl_ofi_" + interfaces_.setting() + " leaves no interface; there are " + listed(interfaces)};
    }

    const Library& library_;
    kit::NameFilter providers_;
    kit::NameFilter interfaces_;
    bool needs_descriptor_;
    std::vector<Ip> own_ = Ip::of_this_host();
};

std::string interface_of_default_route() {
    std::ifstream routes{"/proc/net/route"};
    std::string name;
    for (std::string destination, rest; routes >> name >> destination && std::getline(routes, rest);) {
        if (destination == "00000000") {
            return name;
        }
    }
    return {};
}

// Always keep the default route's interface: the fastest ones may reach no peer, and it most likely reaches all.
std::vector<Device> choose_rails(const ferry_btl_setup& setup, std::vector<Device> devices) {
    const std::string uplink = interface_of_default_route();
    return kit::choose_devices(setup, std::move(devices), [&](const Device& device) {
        return ferry_btl_device{device.name(), device.pci.c_str(), device.bandwidth, device.name() == uplink ? 1U : 0U};
    });
}

// The bits are those of the mask in discover().
void report_lacking(const kit::Scope& scope, const std::string& provider, unsigned lacking) {
    constexpr std::array features{"FI_MULTI_RECV", "atomics", "FI_DELIVERY_COMPLETE", "RMA"};
    for (std::size_t bit = 0; bit < features.size(); ++bit) {
        if ((lacking >> bit & 1U) != 0) {
            scope.note("ofi uses provider " + provider + " without " + features.at(bit) + ", because it offers none");
        }
    }
}

// A software provider would only stage, and without a pipeline.
bool may_reach_devices(const Quirks& quirks, const Features& features) {
    return (features.caps & FI_RMA) != 0 && !quirks.is_software && !quirks.is_node_local;
}

// Asks again with FI_HMEM, and keeps the answer unless it has fewer devices.
void add_hmem(const Search& search, const std::string& provider, Features& features, std::vector<Device>& devices) {
    const Features more{features.caps | FI_HMEM, features.delivery_complete};
    if (std::vector<Device> better = search.devices(provider, more); better.size() == devices.size()) {
        devices = std::move(better);
        features = more;
    }
}

void report_quirks(const Library& library, kit::Scope scope, const std::string& provider, const Quirks& quirks) {
    for (const auto& [feature, fault] : {std::pair{"RMA", quirks.broken_rma},
                                         {"atomics", quirks.broken_atomics},
                                         {"FI_MULTI_RECV", quirks.broken_multi_receive},
                                         {"FI_WAIT_FD", quirks.broken_descriptor}}) {
        if (fault != nullptr) {
            scope.note("ofi uses provider " + provider + " without " + feature + ", because " + fault);
        }
    }
    if (provider == "efa" && library.api_version() < api_with_efa_rdma &&
        std::getenv("FI_EFA_USE_DEVICE_RDMA") == nullptr) {
        scope.warn("with libfabric " + library.version() +
                   ", efa emulates RDMA on its first two generations of device; "
                   "use libfabric 1.18 or later or, if the instance has RDMA, set FI_EFA_USE_DEVICE_RDMA=1");
    }
}

}  // namespace

std::vector<Device> discover(const Library& library, const ferry_btl_setup& setup, bool with_hmem) {
    const kit::Scope scope{setup.scope};
    const Search search{library, scope};
    const std::string provider = search.choose_provider();

    const kit::BtlFlags wanted = kit::flags_of(*setup.capabilities);
    const Quirks quirks = quirks_of(provider, library.major_version());
    report_quirks(library, scope, provider, quirks);
    const bool single = quirks.broken_multi_receive != nullptr ||
                        (scope.get<int>(parameters::force_modes) & parameters::single_receives) != 0;
    const bool rma = quirks.broken_rma == nullptr && (wanted.has(FERRY_BTL_PUT) || wanted.has(FERRY_BTL_GET));
    const bool atomics =
        quirks.broken_atomics == nullptr && (wanted.has(FERRY_BTL_ATOMICS) || wanted.has(FERRY_BTL_FETCHING_ATOMICS));

    // Try subsets of the features in descending order of this mask, which drops the least valuable first.
    const unsigned all = (rma ? 8U : 0U) | 4U | (atomics ? 2U : 0U) | (single ? 0U : 1U);
    for (unsigned kept = all; kept <= all; --kept) {
        const auto keeps = [&](unsigned bit, std::uint64_t cap) { return (kept & bit) != 0 ? cap : 0; };
        if ((kept & ~all) == 0) {
            Features features{keeps(8, FI_RMA) | keeps(2, FI_ATOMIC) | keeps(1, FI_MULTI_RECV), (kept & 4U) != 0};
            if (std::vector<Device> devices = search.devices(provider, features); !devices.empty()) {
                if (with_hmem && may_reach_devices(quirks, features)) {
                    add_hmem(search, provider, features, devices);
                }
                for (const Device& device : devices) {
                    device.info->caps &= features.caps | ~(FI_RMA | FI_ATOMIC | FI_MULTI_RECV | FI_HMEM);
                }
                report_lacking(scope, provider, all & ~kept);
                return choose_rails(setup, std::move(devices));
            }
        }
    }
    throw Error{FERRY_ERR_UNSUPPORTED, "provider " + provider + " no longer lists any device"};
}

}  // namespace ferry::ofi

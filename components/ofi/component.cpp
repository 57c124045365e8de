// ofi: the transport over libfabric's reliable datagram (RDM) endpoints.
//
// A Module owns one Domain (a device and its registrations), and per worker an RdmEndpoint with its completion queue
// and buffers. A Port drives one RdmEndpoint, and has an Endpoint for each peer worker. A send copies the message
// behind a Header (wire.hpp) and posts it as one packet. The receiving Port polls its completion queue and passes the
// packet to the Endpoint that the header names, which restores the order, returns credits and calls the handler. While
// a worker does not poll, the module's service thread polls for it, and leaves the upcalls to the worker.
#include <ferry/kit/btl.hpp>
#include <ferry/kit/devices.hpp>
#include <ferry/kit/foreign.hpp>
#include <ferry/kit/hazard.hpp>

#include "parameters.hpp"
#include "port.hpp"

namespace ferry::ofi {
namespace {

// A connect request must fit in a packet, however small max_send_size is.
constexpr std::size_t smallest_body = 4096;
static_assert(sizeof(Identity) + 256 + FERRY_BTL_MAX_ADDRESS <= smallest_body);

constexpr std::uint32_t exclusivity_of_verbs = 1024;
constexpr std::uint32_t latency_of_verbs = 2;

// libfabric reads its variables once, before a provider can be chosen.
bool may_use_cxi(const kit::Scope& scope) {
    const kit::NameFilter providers{scope, parameters::provider_include, parameters::provider_exclude};
    return providers.admits([](const std::string& name) { return name == "cxi"; }) &&
           (providers.includes() || access("/dev/cxi0", F_OK) == 0);
}

// ferry has its own registration cache, and libfabric's would patch the C library. But cxi takes no descriptor for a
// send, so there libfabric's must keep the packets pinned.
std::pair<const char*, const char*> cache_variable(const kit::Scope& scope) {
    if (!may_use_cxi(scope)) {
        return {"FI_MR_CACHE_MAX_COUNT", "0"};
    }
    return {"FI_MR_CACHE_MONITOR", access("/dev/kdreg2", F_OK) == 0 ? "kdreg2" : "userfaultfd"};
}

bool wants_hmem(const kit::Scope& scope) {
    bool has_started_cuda = false;
    kit::guard([&] { has_started_cuda = scope.accelerator().locate().has_value(); });
    return parameters::is_on(scope, parameters::gpudirect, has_started_cuda);
}

class Module {
public:
    using Remote = ofi::Remote;
    using Port = ofi::Port;
    using Endpoint = ofi::Endpoint;

    static constexpr kit::About about{"ofi", "0.1.0", "Networks through libfabric: TCP, EFA, Slingshot and others",
                                      parameters::all};
    static constexpr ferry_btl_reach reach = FERRY_BTL_NETWORK;
    static constexpr ferry_btl_capabilities capabilities = kit::Capabilities{
        .flags = {FERRY_BTL_SEND, FERRY_BTL_PUT, FERRY_BTL_GET, FERRY_BTL_ATOMICS, FERRY_BTL_FETCHING_ATOMICS,
                  FERRY_BTL_RDMA_REMOTE_COMPLETION},
        .atomic_flags = kit::AtomicFlags::from_bits(FERRY_BTL_ATOMIC_ALL).without(FERRY_BTL_ATOMIC_GLOBAL),
        .put_memory = kit::any_memory,
        .get_memory = kit::any_memory,
        .key_size = sizeof(std::uint64_t),
        .eager_limit = longest_message,
        .max_send_size = longest_message,
        .put_limit = 16U << 20U,
        .get_limit = 16U << 20U,
        .exclusivity = 512,
        .latency = 10,
        .needs_target = true,
    };

    Module(const ferry_btl_setup& setup, const Library& library, Device device)
        : scope_{setup.scope},
          peer_timeout_{std::chrono::nanoseconds{setup.peer_timeout_ns}},
          domain_{library, std::move(device), scope_.get<int>(parameters::force_modes), setup.context_id},
          capabilities_{*setup.capabilities} {
        domain_.limit_capabilities(capabilities_);
        const Quirks& quirks = domain_.device().quirks;
        checks_keys_ = parameters::is_on(scope_, parameters::check_keys, !domain_.refuses_stale_keys());
        // So that bandwidth decides, where a node has both kinds of NIC. Other values than the defaults are the user's.
        if (quirks.rivals_verbs && capabilities_.exclusivity == capabilities.exclusivity &&
            capabilities_.latency == capabilities.latency) {
            capabilities_.exclusivity = exclusivity_of_verbs;
            capabilities_.latency = latency_of_verbs;
        }
        const bool use_descriptor = quirks.broken_descriptor == nullptr &&
                                    parameters::is_on(scope_, parameters::use_descriptor, !quirks.slow_with_descriptor);
        capabilities_.needs_target |= checks_keys_ ? 1 : 0;
        const std::size_t largest_body = std::max<std::size_t>(capabilities_.max_send_size, smallest_body);
        if (domain_.has_mode(FI_MR_LOCAL)) {
            capabilities_.put_registers_from = capabilities_.get_registers_from = largest_body + 1;
        }
        if (setup.survey != 0) {
            return;
        }
        for (std::uint32_t worker = 0; worker < setup.workers; ++worker) {
            own_.names.push_back(rdm_endpoints_.emplace_back(domain_, largest_body, use_descriptor).name());
            if (quirks.runs_on_tcp) {
                TcpConnection::find_listener(own_.names.back());
            }
        }
        describe_self(setup);
    }

    static void open(const ferry_btl_setup& setup) {
        const kit::Scope scope{setup.scope};
        const bool with_hmem = wants_hmem(scope);
        // Held until the last endpoint is open: providers read variables late, and shm installs signal handlers then.
        const kit::ForeignCall unchanged{
            {"IPATH_NO_BACKTRACE", "1"},  // Debian's build brings in a library that would catch crashes
            cache_variable(scope),
            {"FI_HMEM", with_hmem ? "system,cuda" : "system"},  // or a libfabric with CUDA starts the driver
            {"FI_OFI_RXM_MSG_RX_SIZE", "128"},    // or ofi_rxm posts thousands of receives on each interface
            {"FI_OFI_RXM_BUFFER_SIZE", "4096"},   // or each of its endpoints takes 35 MiB
            {"FI_OFI_RXM_EAGER_LIMIT", "66000"},  // or tcp;ofi_rxm sends our longer packets by rendezvous
            {"FI_OFI_RXM_USE_SRX", "1"},  // or verbs;ofi_rxm crashes when a packet arrives while an endpoint closes
        };
        const Library library{scope.value(parameters::library).text};
        std::vector<Device> devices = discover(library, setup, with_hmem);
        std::size_t failures = 0;
        for (Device& device : devices) {
            const std::string name = std::string{device.provider()} + "/" + device.name();
            try {
                auto module = std::make_unique<Module>(setup, library, std::move(device));
                const ferry_btl_capabilities own = module->capabilities_;
                kit::add_module(setup, std::move(module), name.c_str(), own);
            } catch (const Error& problem) {
                if (++failures == devices.size()) {
                    throw Error{problem.status(), name + ": " + problem.what()};
                }
                scope.warn("ofi cannot use " + name + " (btl_ofi_if_exclude silences this warning): " + problem.what());
            }
        }
    }

    [[nodiscard]] kit::Bytes address() const { return std::as_bytes(std::span{address_}); }

    [[nodiscard]] std::unique_ptr<Remote> attach(kit::Bytes bytes, ferry_btl_capabilities& shared) const {
        auto remote = std::make_unique<Remote>(Remote::decode(bytes));
        const Identity& own = own_.identity;
        check_reach(domain_.device(), own, own_ips_, remote->identity);
        shared.latency += own.ip.subnet_holds(remote->identity.ip) ? 0 : 1;  // for a router
        return remote;
    }

    [[nodiscard]] std::unique_ptr<Port> open_port(std::uint32_t worker, const ferry_btl_upcalls& upcalls) {
        return std::make_unique<Port>(ModuleState{scope_, domain_, progress_thread_, batch_timers_, own_, peer_timeout_,
                                                  checks_keys_, ports_, shutdown_deadline_},
                                      rdm_endpoints_.at(worker), worker, upcalls);
    }

    [[nodiscard]] const char* why_staged() const {
        const Device& device = domain_.device();
        if (device.has_hmem()) {
            return nullptr;
        }
        if (device.quirks.is_software || device.quirks.is_node_local) {
            return "its provider copies data with the CPU";
        }
        if (wants_hmem(scope_)) {
            return "its provider offers no FI_HMEM";
        }
        return parameters::is_on(scope_, parameters::gpudirect, true)
                   ? "ofi requests FI_HMEM only if CUDA is initialized before the context is created, or with "
                     "btl_ofi_gpudirect = always"
                   : "btl_ofi_gpudirect is never";
    }

    void register_memory(const ferry_btl_region& region, void* key_data) {
        const void* const memory = reinterpret_cast<void*>(region.key->address);
        const std::optional<int> gpu =
            region.key->memory_kind == FERRY_MEMORY_DEVICE
                ? std::optional{kit::pinnable_allocation(scope_.accelerator(), memory).ordinal}
                : std::nullopt;
        const std::uint64_t key = domain_.add_region(*region.key, rdm_endpoints_.at(region.key->worker).native(), gpu);
        std::memcpy(key_data, &key, sizeof key);
    }

    // Waits until peers have released the region. It polls the ports itself, since the caller may be their worker.
    void deregister_memory(const ferry_btl_key& key, const void*) {
        if (!domain_.try_remove_region(key)) {
            kit::wait_while([&] {
                std::ranges::for_each(ports_, &Port::progress_async);
                return !domain_.try_remove_region(key);
            });
        }
    }

private:
    [[nodiscard]] std::string_view provider() const { return domain_.device().provider(); }

    void describe_self(const ferry_btl_setup& setup) {
        const std::size_t name_size = std::ranges::max(own_.names, {}, &std::string::size).size();
        for (std::string& name : own_.names) {
            name.resize(name_size);
        }
        own_.identity = {.version = wire_version,
                         .protocol = domain_.device().info->ep_attr->protocol,
                         .window = scope_.get<std::uint32_t>(parameters::window),
                         .worker = 0,
                         .name_size = static_cast<std::uint16_t>(name_size),
                         .max_send_size = capabilities_.max_send_size,
                         .context = setup.context_id,
                         .node = setup.node_id,
                         .process = kit::ProcessName::own(),
                         .ip = domain_.device().ip,
                         .provider = {},
                         .tcp_port = 0};
        provider().copy(own_.identity.provider.data(), own_.identity.provider.size());
        address_ = own_.encode();
    }

    kit::Scope scope_;
    Clock::duration peer_timeout_;
    Domain domain_;
    ferry_btl_capabilities capabilities_;
    bool checks_keys_;
    std::deque<RdmEndpoint> rdm_endpoints_;  // one for each worker
    Remote own_{};
    std::string address_;
    std::vector<Ip> own_ips_ = Ip::of_this_host();
    std::optional<Clock::time_point> shutdown_deadline_;
    std::vector<Port*> ports_;
    kit::Poller batch_timers_;
    kit::ServiceThread progress_thread_{"ferry-ofi", batch_timers_.descriptor()};
};

}  // namespace
}  // namespace ferry::ofi

extern "C" FERRY_EXPORT const ferry_plugin* mca_btl_ofi_component(std::uint32_t, std::uint32_t,
                                                                  const ferry_host* host) {
    return ferry::kit::export_btl<ferry::ofi::Module>(host);
}

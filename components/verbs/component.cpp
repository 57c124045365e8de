// verbs: the transport over InfiniBand and RoCE, on reliable connected (RC) queue pairs.
//
// A Module owns one Device, its Regions, a ConnectionManager, and per worker the Queues: a completion queue, a shared
// receive queue and buffers. An Endpoint sends to one peer worker, on a queue pair that its Port's ConnectionCache
// lends it; the Receiver of that worker's Port makes the other end. A message is one SEND with its tag as immediate
// data, and spends a credit. It lands in the shared receive queue, and the Port finds the link by queue pair number and
// calls the handler. Puts, gets and atomics are RDMA operations on the same queue pair.
#include <charconv>

#include <ferry/kit/btl.hpp>

#include "parameters.hpp"
#include "port.hpp"

namespace ferry::verbs {
namespace {

// The context's address is sent first on a connection, and must fit however small max_send_size is.
constexpr std::uint64_t smallest_buffer = FERRY_BTL_MAX_ADDRESS;
constexpr std::uint64_t largest_buffer = 65536;

// Beyond this many in each direction, a NIC's cache of queue pairs gains nothing, and a worker's queues grow large.
constexpr std::uint32_t most_connections_by_default = 2048;
// A context's own worker talks to its neighbours in a tree.
constexpr std::uint32_t connections_of_own_worker = 64;

std::string describe_pkey(std::uint32_t key) {
    std::array<char, 8> digits{};
    return "0x" + std::string{digits.data(), std::to_chars(digits.begin(), digits.end(), key, 16).ptr};
}

class Module {
public:
    using Remote = Route;
    using Port = verbs::Port;
    using Endpoint = verbs::Endpoint;

    static constexpr kit::About about{"verbs", "0.1.0", "InfiniBand and RoCE through libibverbs", parameters::all};
    static constexpr ferry_btl_reach reach = FERRY_BTL_NETWORK;
    static constexpr bool binds_windows = true;
    // A write completes when the peer's NIC has it, which is before it is in memory.
    static constexpr ferry_btl_capabilities capabilities = kit::Capabilities{
        .flags = {FERRY_BTL_SEND, FERRY_BTL_PUT, FERRY_BTL_GET, FERRY_BTL_ATOMICS, FERRY_BTL_FETCHING_ATOMICS},
        .atomic_flags = {FERRY_BTL_ATOMIC_ADD, FERRY_BTL_ATOMIC_CSWAP},
        .orderings = {FERRY_BTL_PUT_AFTER_PUT, FERRY_BTL_GET_AFTER_PUT, FERRY_BTL_SEND_AFTER_PUT},
        .put_memory = kit::any_memory,
        .get_memory = kit::any_memory,
        .key_size = sizeof(KeyData),
        .eager_limit = 8192,
        .max_send_size = 8192,
        .exclusivity = 1024,
        .latency = 2,
    };

    Module(const ferry_btl_setup& setup, Device device)
        : scope_{setup.scope},
          device_{std::move(device)},
          capabilities_{limit_capabilities(*setup.capabilities)},
          queues_{make_queues(setup)},
          cm_{setup, device_},
          regions_{device_, gpudirect_, cm_.identity(), (capabilities_.orderings & FERRY_BTL_PUT_AFTER_PUT) == 0},
          address_{wire_version, device_.pkey(), cm_.identity(), std::hash<std::string>{}(device_.name()),
                   device_.gids()} {}

    static void open(const ferry_btl_setup& setup) {
        std::vector<Device> devices = Device::discover(setup);
        std::vector<std::string> problems;
        for (Device& device : devices) {
            try {
                auto module = std::make_unique<Module>(setup, std::move(device));
                const Module& made = *module;
                kit::add_module(setup, std::move(module), made.device_.name().c_str(), made.capabilities_);
            } catch (const Error& problem) {
                problems.emplace_back(problem.what());
            }
        }
        // Warn about a device that exists but is unusable, since the job would silently fall back to TCP.
        for (const std::string& problem : problems) {
            if (setup.survey == 0) {
                kit::Scope{setup.scope}.warn("verbs cannot use a device: " + problem);
            }
        }
        if (problems.size() == devices.size()) {
            throw Error{FERRY_ERR_RESOURCE, problems.front()};
        }
    }

    [[nodiscard]] kit::Bytes address() const { return address_.encoded(); }

    [[nodiscard]] std::unique_ptr<Route> attach(kit::Bytes bytes, ferry_btl_capabilities& shared) const {
        const Address peer = Address::decode(bytes);
        if (((peer.pkey ^ address_.pkey) & ~full_member) != 0 || ((peer.pkey | address_.pkey) & full_member) == 0) {
            throw Error{FERRY_ERR_UNREACHABLE, "this port's partition key " + describe_pkey(address_.pkey) +
                                                   " does not match the peer's " + describe_pkey(peer.pkey) +
                                                   "; set btl_verbs_pkey"};
        }
        const Path path = choose_path(address_.gids, peer.gids);
        // Separate fabrics often share the default subnet prefix; then only equal device names suggest the same fabric.
        const bool doubtful = path.from.type == Gid::infiniband && peer.device != address_.device;
        shared.latency += path.is_routed() || doubtful ? 1 : 0;
        return std::make_unique<Route>(Route{peer.identity, path});
    }

    [[nodiscard]] std::unique_ptr<Port> open_port(std::uint32_t worker, const ferry_btl_upcalls& upcalls) {
        return std::make_unique<Port>(scope_, device_, regions_, queues_.at(worker), cm_, worker, upcalls);
    }

    [[nodiscard]] const char* why_staged() const { return gpudirect_.why_unavailable(); }

    void register_memory(const ferry_btl_region& region, void* key_data) {
        const KeyData data = regions_.add(region);
        std::memcpy(key_data, &data, sizeof data);
    }

    void deregister_memory(const ferry_btl_key& key, const void*) { regions_.remove(key); }

private:
    static std::uint32_t buffer_size(std::uint64_t max_send_size) {
        return static_cast<std::uint32_t>(kit::round_up(std::max(max_send_size, smallest_buffer), 64));
    }

    [[nodiscard]] ferry_btl_capabilities limit_capabilities(ferry_btl_capabilities own) const {
        const std::uint64_t largest = device_.link().max_msg_sz;
        own.put_limit = own.put_limit != 0 ? std::min(own.put_limit, largest) : largest;
        own.get_limit = own.get_limit != 0 ? std::min(own.get_limit, largest) : largest;
        own.max_send_size = std::min(own.max_send_size, largest_buffer);
        own.put_registers_from = own.get_registers_from = buffer_size(own.max_send_size) + 1;
        own.bandwidth = own.bandwidth != 0 ? own.bandwidth : device_.bandwidth();
        // Relaxed ordering gives that up for bandwidth. Only messages over put need it.
        own.orderings &= (own.flags & FERRY_BTL_SEND) != 0 ? ~unsigned{FERRY_BTL_PUT_AFTER_PUT} : ~0U;
        if (why_staged() != nullptr) {
            kit::remove_memory_kind(own, FERRY_MEMORY_DEVICE);
        }
        if (!device_.has_atomics()) {
            own.flags = kit::flags_of(own).without({FERRY_BTL_ATOMICS, FERRY_BTL_FETCHING_ATOMICS}).bits();
            own.atomic_flags = 0;
        }
        return own;
    }

    // By default the node's processes share half of the device's queue pairs, and leave the rest to other libraries.
    [[nodiscard]] std::deque<Queues> make_queues(const ferry_btl_setup& setup) const {
        const auto given = scope_.get<std::uint32_t>(parameters::queue_pairs);
        const std::uint32_t sharers =
            std::max(setup.local_processes != 0 ? setup.local_processes : std::thread::hardware_concurrency(), 1U);
        const std::uint32_t each_way =
            (given != 0 ? given : static_cast<std::uint32_t>(device_.limits().max_qp) / 2 / sharers) / 2;
        const std::uint32_t of_own = std::min(each_way / setup.workers, connections_of_own_worker);
        const std::uint32_t of_user =
            std::min((each_way - of_own * (setup.workers - setup.user_workers)) / setup.user_workers,
                     given != 0 ? given : most_connections_by_default);
        std::deque<Queues> queues;
        while (queues.size() < setup.workers) {
            queues.emplace_back(device_,
                                Queues::Sizes{buffer_size(capabilities_.max_send_size),
                                              scope_.get<std::uint32_t>(parameters::send_queue),
                                              scope_.get<std::uint32_t>(parameters::receive_queue),
                                              std::max(queues.size() < setup.user_workers ? of_user : of_own, 1U)});
        }
        return queues;
    }

    kit::Scope scope_;
    Device device_;
    GpuDirect gpudirect_{scope_, device_};
    ferry_btl_capabilities capabilities_;
    std::deque<Queues> queues_;  // one for each worker
    ConnectionManager cm_;
    Regions regions_;
    Address address_;
};

}  // namespace
}  // namespace ferry::verbs

extern "C" FERRY_EXPORT const ferry_plugin* mca_btl_verbs_component(std::uint32_t, std::uint32_t,
                                                                    const ferry_host* host) {
    return ferry::kit::export_btl<ferry::verbs::Module>(host);
}

// verbs: the transport over InfiniBand and RoCE, on reliable connected (RC) queue pairs.
//
// A Module owns one Device, its registrations, a ConnectionManager, and per worker the Queues: a completion queue, a
// shared receive queue and send buffers. An Endpoint owns the queue pair that sends to one peer worker; the connection
// manager has the peer create the receiving one. A message is one SEND with its tag as immediate data. It lands in the
// peer worker's shared receive queue, and that worker's Port finds the link by queue pair number and calls the handler.
// Puts, gets and atomics are RDMA operations on the same queue pair.
#include <variant>

#include <ferry/kit/btl.hpp>

#include "key.hpp"
#include "parameters.hpp"
#include "port.hpp"
#include "windows.hpp"

namespace ferry::verbs {
namespace {

// The context's address is sent first on a connection, and must fit however small max_send_size is.
constexpr std::uint64_t smallest_buffer = FERRY_BTL_MAX_ADDRESS;
constexpr std::uint64_t largest_buffer = 65536;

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
          queues_{make_queues(setup.workers)},
          cm_{setup, device_, queues_},
          windows_{device_, cm_.identity()},
          address_{wire_version, cm_.identity(), std::hash<std::string>{}(device_.name()), device_.gids()} {}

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
                kit::Scope{setup.scope}.warn("verbs leaves a device unused: " + problem);
            }
        }
        if (problems.size() == devices.size()) {
            throw Error{FERRY_ERR_RESOURCE, problems.front()};
        }
    }

    [[nodiscard]] kit::Bytes address() const { return kit::bytes_of(address_); }

    [[nodiscard]] std::unique_ptr<Route> attach(kit::Bytes bytes, ferry_btl_capabilities& shared) const {
        const auto peer = kit::read_address<Address>(bytes, wire_version);
        const Path path = choose_path(address_.gids, peer.gids);
        // Separate fabrics often share the default subnet prefix; then only equal device names suggest the same fabric.
        const bool doubtful = path.from.type == Gid::infiniband && peer.device != address_.device;
        shared.latency += path.is_routed() || doubtful ? 1 : 0;
        return std::make_unique<Route>(Route{peer.identity, path});
    }

    [[nodiscard]] std::unique_ptr<Port> open_port(std::uint32_t worker, const ferry_btl_upcalls& upcalls) {
        return std::make_unique<Port>(scope_, device_, queues_.at(worker), cm_, worker, upcalls);
    }

    void register_memory(const ferry_btl_region& region, void* key_data) {
        const ferry_btl_key& key = *region.key;
        KeyData data{};
        if (key.size != 0) {
            Region made = open_region(region, data);
            const std::scoped_lock lock{mutex_};
            regions_.emplace(key.stamp, std::move(made));
        }
        data.checksum = data.checksum_for(key);
        std::memcpy(key_data, &data, sizeof data);
    }

    void deregister_memory(const ferry_btl_key& key, const void*) {
        std::unique_lock lock{mutex_};
        const auto ending = regions_.extract(key.stamp);
        lock.unlock();
        if (auto* const window = ending ? std::get_if<Windows::Window>(&ending.mapped()) : nullptr) {
            windows_.unbind(std::move(*window));
        }
    }

private:
    using Region = std::variant<Owned<ibv_mr>, Windows::Window>;

    Region open_region(const ferry_btl_region& region, KeyData& data) {
        const ferry_btl_key& key = *region.key;
        const unsigned access = access_of(key);
        if (region.parent != nullptr) {
            std::unique_lock lock{mutex_};
            ibv_mr& parent = *std::get<Owned<ibv_mr>>(regions_.at(region.parent->stamp));
            lock.unlock();
            if (auto window =
                    windows_.bind(parent, key.address, key.size, access & ~unsigned{IBV_ACCESS_LOCAL_WRITE})) {
                data = {window->native->rkey, parent.lkey, 0};
                return std::move(*window);
            }
        }
        const bool may_be_parent = windows_.are_offered() && (key.access & FERRY_ACCESS_ALL) == 0;
        Owned<ibv_mr> pinned = device_.pin(reinterpret_cast<void*>(key.address), key.size,
                                           access | (may_be_parent ? unsigned{IBV_ACCESS_MW_BIND} : 0U));
        data = {pinned->rkey, pinned->lkey, 0};
        return pinned;
    }
    [[nodiscard]] bool has_atomics() const { return device_.limits().atomic_cap != IBV_ATOMIC_NONE; }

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
        if (!has_atomics()) {
            own.flags = kit::flags_of(own).without({FERRY_BTL_ATOMICS, FERRY_BTL_FETCHING_ATOMICS}).bits();
            own.atomic_flags = 0;
        }
        return own;
    }

    [[nodiscard]] std::deque<Queues> make_queues(std::uint32_t workers) const {
        const Queues::Sizes sizes{buffer_size(capabilities_.max_send_size),
                                  scope_.get<std::uint32_t>(parameters::send_queue),
                                  scope_.get<std::uint32_t>(parameters::receive_queue)};
        std::deque<Queues> queues;
        while (queues.size() < workers) {
            queues.emplace_back(device_, sizes);
        }
        return queues;
    }

    [[nodiscard]] unsigned access_of(const ferry_btl_key& key) const {
        const auto grant = [&](unsigned bit, unsigned access) { return (key.access & bit) != 0 ? access : 0; };
        return grant(FERRY_ACCESS_READ, IBV_ACCESS_REMOTE_READ) |
               grant(FERRY_ACCESS_WRITE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE) |
               grant(FERRY_ACCESS_ATOMIC, has_atomics() ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC : 0) |
               grant(FERRY_BTL_ACCESS_LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE);
    }

    kit::Scope scope_;
    Device device_;
    ferry_btl_capabilities capabilities_;
    std::deque<Queues> queues_;  // one for each worker
    ConnectionManager cm_;
    Windows windows_;
    Address address_;
    std::mutex mutex_;
    std::unordered_map<std::uint64_t, Region> regions_;  // by stamp
};

}  // namespace
}  // namespace ferry::verbs

extern "C" FERRY_EXPORT const ferry_plugin* mca_btl_verbs_component(std::uint32_t, std::uint32_t,
                                                                    const ferry_host* host) {
    return ferry::kit::export_btl<ferry::verbs::Module>(host);
}

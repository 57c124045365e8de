// smcuda: the transport between the processes of one node, through shared memory and CUDA IPC.
//
// Each context owns one shared Segment (layout.hpp), which its neighbours map through a Remote. At its first send, an
// Endpoint adds a ring to the receiver's segment. It writes each message into that ring, and rings the receiver's
// doorbell unless the ring is being polled. The receiver's Port reads its rings (receiver.hpp) and calls the handlers.
//
// A put, get or atomic checks its key against the table of regions in the owner's segment. It then accesses the mapped
// heap directly, other host memory by CMA (cross_memory.hpp), and device memory by CUDA IPC (device_copies.hpp).
#include <sys/prctl.h>

#include "ipc_exports.hpp"
#include "port.hpp"

namespace ferry::smcuda {
namespace {

enum SingleCopy : std::int64_t { none, cma };
constexpr auto mechanisms = std::to_array<ferry_enumerator>({{"none", none}, {"cma", cma}});

constexpr ferry_parameter single_copy_mechanism = kit::Parameter{
    .name = "single_copy_mechanism",
    .type = FERRY_PARAMETER_ENUM,
    .level = 3,
    .default_value = "cma",
    .enumerators = mechanisms,
    .help =
        "How puts and gets access memory outside ferry's heap: by the kernel's cross-memory attach, or by emulation"};
constexpr ferry_parameter allow_ptrace = kit::Parameter{
    .name = "allow_ptrace",
    .type = FERRY_PARAMETER_BOOL,
    .level = 3,
    .default_value = "false",
    .help =
        "Let any process of this user trace this one, so that Yama permits CMA under a launcher other than ferry_run"};
constexpr ferry_parameter ring_size =
    kit::Parameter{.name = "ring_size",
                   .type = FERRY_PARAMETER_SIZE,
                   .level = 5,
                   .default_value = "0",
                   .maximum = 1 << 28,
                   .help =
                       "Bytes in each ring into this process, rounded down to a power of two and at least 1k; 0 "
                       "chooses by the number of workers on the node"};

// Below the default, a second system call costs more than half of the copy.
constexpr ferry_parameter shared_copy_from =
    kit::Parameter{.name = "shared_copy_from",
                   .type = FERRY_PARAMETER_SIZE,
                   .level = 5,
                   .default_value = "32k",
                   .help =
                       "The size from which a polling target does part of a CMA copy. Between two heaps, the size is "
                       "twice this; 0 means never"};

constexpr ferry_parameter expect_answers = kit::Parameter{
    .name = "expect_answers",
    .type = FERRY_PARAMETER_BOOL,
    .level = 6,
    .default_value = "true",
    .help =
        "Prefetch the cache line for a reply when a message arrives. This helps if replies follow within about 50 ns"};

constexpr ferry_parameter use_cuda_ipc = kit::Parameter{
    .name = "use_cuda_ipc",
    .type = FERRY_PARAMETER_BOOL,
    .level = 3,
    .default_value = "true",
    .help = "Copy from device to device by CUDA IPC; otherwise device memory is staged through the host"};
constexpr ferry_parameter use_cuda_ipc_same_gpu =
    kit::Parameter{.name = "use_cuda_ipc_same_gpu",
                   .type = FERRY_PARAMETER_BOOL,
                   .level = 4,
                   .default_value = "true",
                   .help = "Use CUDA IPC between processes that share a GPU too"};
constexpr ferry_parameter cuda_ipc_cache_handles =
    kit::Parameter{.name = "cuda_ipc_cache_handles",
                   .type = FERRY_PARAMETER_INT,
                   .level = 5,
                   .default_value = "256",
                   .maximum = 65536,
                   .help = "How many of the neighbours' device allocations stay open after use"};
constexpr ferry_parameter cuda_ipc_cache_bytes = kit::Parameter{
    .name = "cuda_ipc_cache_bytes",
    .type = FERRY_PARAMETER_SIZE,
    .level = 5,
    .default_value = "4G",
    .help = "The total size of the open allocations, unless there is only one. Each closes after a second without use"};

constexpr std::array parameters{single_copy_mechanism, allow_ptrace,           ring_size,
                                shared_copy_from,      expect_answers,         use_cuda_ipc,
                                use_cuda_ipc_same_gpu, cuda_ipc_cache_handles, cuda_ipc_cache_bytes};

// Just below btl_smcuda_rdma_from, from which a receive must not need its sender's progress.
constexpr std::uint64_t longest_message = (64U << 10U) - kit::ring::line;

class Module {
public:
    using Remote = smcuda::Remote;
    using Port = smcuda::Port;
    using Endpoint = smcuda::Endpoint;

    static constexpr kit::About about{"smcuda", "0.1.0", "Shared memory between the processes of this node",
                                      parameters};
    static constexpr ferry_btl_reach reach = FERRY_BTL_NODE;
    static constexpr bool copies_at_once = true;
    static constexpr ferry_btl_capabilities capabilities = kit::Capabilities{
        .flags = {FERRY_BTL_SEND, FERRY_BTL_PUT, FERRY_BTL_GET, FERRY_BTL_ATOMICS, FERRY_BTL_FETCHING_ATOMICS,
                  FERRY_BTL_RDMA_REMOTE_COMPLETION},
        .atomic_flags = FERRY_BTL_ATOMIC_ALL,
        .orderings = {FERRY_BTL_PUT_AFTER_PUT, FERRY_BTL_GET_AFTER_PUT, FERRY_BTL_SEND_AFTER_PUT,
                      FERRY_BTL_FLUSH_AFTER_PUT},
        .put_memory = kit::any_memory,
        .get_memory = kit::any_memory,
        .atomic_memory = kit::memory_bit(FERRY_MEMORY_HEAP),
        .eager_limit = longest_message,
        .max_send_size = longest_message,
        .exclusivity = 65535,
        .latency = 1,
        .bandwidth = 100000,
    };

    Module(const ferry_btl_setup& setup, std::size_t own_ring_size, bool uses_cma)
        : segment_{setup, own_ring_size, uses_cma},
          ipc_cache_{segment_.scope(),
                     {segment_.scope().get<std::size_t>(cuda_ipc_cache_handles),
                      segment_.scope().get<std::uint64_t>(cuda_ipc_cache_bytes),
                      segment_.scope().get<bool>(use_cuda_ipc_same_gpu)}} {}

    static void open(const ferry_btl_setup& setup) {
        const kit::Scope scope{setup.scope};
        const bool uses_cma = scope.get<SingleCopy>(single_copy_mechanism) == cma;
        // A process that is alone may be a server, whose clients would each fill a ring of the largest size.
        const std::size_t processes = setup.local_processes == 1 ? 8 : setup.local_processes;
        const std::size_t size = kit::ring::size_for(processes * setup.user_workers, scope.get<std::size_t>(ring_size),
                                                     kit::ring::largest_between_cores());
        if (scope.get<bool>(allow_ptrace)) {
            prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
        }
        ferry_btl_capabilities own = *setup.capabilities;
        own.max_send_size = size / 4;
        if (!uses_cma) {
            kit::remove_memory_kind(own, FERRY_MEMORY_HOST);
        }
        if (!scope.get<bool>(use_cuda_ipc)) {
            kit::remove_memory_kind(own, FERRY_MEMORY_DEVICE);
        }
        kit::add_module(setup, std::make_unique<Module>(setup, size, uses_cma), "", own);
    }

    [[nodiscard]] kit::Bytes address() const { return kit::bytes_of(segment_.address()); }

    [[nodiscard]] std::unique_ptr<Remote> attach(kit::Bytes bytes, ferry_btl_capabilities& shared) const {
        const auto peer = kit::read_address<Address>(bytes, layout_version);
        if (!std::has_single_bit(peer.ring_size) ||
            peer.ring_size < std::max(kit::ring::min_size, 4 * shared.max_send_size)) {
            throw Error{FERRY_ERR_UNREACHABLE, "the peer's rings have an invalid size"};
        }
        auto remote = std::make_unique<Remote>(segment_, peer);
        if (segment_.address().header_address == 0 || peer.header_address == 0 ||
            !remote->cross_memory().probe(peer.header_address, peer.id)) {
            kit::remove_memory_kind(shared, FERRY_MEMORY_HOST);
        }
        return remote;
    }

    [[nodiscard]] std::unique_ptr<Port> open_port(std::uint32_t worker, const ferry_btl_upcalls& upcalls) {
        return std::make_unique<Port>(segment_, worker, upcalls,
                                      Port::Tuning{segment_.scope().get<std::uint64_t>(shared_copy_from),
                                                   segment_.scope().get<bool>(expect_answers)},
                                      ipc_cache_, service_thread_);
    }

    [[nodiscard]] const char* why_staged() const {
        return segment_.scope().get<bool>(use_cuda_ipc) ? nullptr : "btl_smcuda_use_cuda_ipc is off";
    }

    void register_memory(const ferry_btl_region& region, void*) {
        if (region.key->memory_kind != FERRY_MEMORY_DEVICE) {
            segment_.publish(region);
            return;
        }
        try {
            const DeviceEntry allocation = ipc_exports_.add(*region.key);
            segment_.publish(region, &allocation);
        } catch (const std::exception&) {
            ipc_exports_.remove(*region.key);
            throw;
        }
    }

    void deregister_memory(const ferry_btl_key& key, const void*) {
        segment_.withdraw(key);
        if (key.memory_kind == FERRY_MEMORY_DEVICE) {
            ipc_exports_.remove(key);
        }
    }

private:
    Segment segment_;
    IpcCache ipc_cache_;
    kit::ServiceThread service_thread_{"ferry-ipc"};
    IpcExports ipc_exports_{segment_.scope(), service_thread_};
};

}  // namespace
}  // namespace ferry::smcuda

extern "C" FERRY_EXPORT const ferry_plugin* mca_btl_smcuda_component(std::uint32_t, std::uint32_t,
                                                                     const ferry_host* host) {
    return ferry::kit::export_btl<ferry::smcuda::Module>(host);
}

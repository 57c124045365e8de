#include "one_sided.hpp"

#include <algorithm>
#include <cstring>
#include <list>

#include "transport.hpp"

/// Open MPI copies these bytes to peers, at any alignment.
struct mca_btl_base_registration_handle_t {
    ferry_key key;
    std::uint64_t start;  // the address at offset 0
};

namespace ferry::openmpi {
namespace {

using Handle = mca_btl_base_registration_handle_t;
static_assert(sizeof(Handle) <= MCA_BTL_REG_HANDLE_MAX_SIZE);

struct Registration : Handle {
    ferry_region* region = nullptr;
    ferry_lease lease{};
};

// ferry needs no registration of the local side of a transfer.
Handle local_only{};

std::uint32_t access_of(const mca_btl_base_module_t& module, std::uint32_t flags) {
    const auto grant = [&](std::uint32_t flag, ferry_access access) {
        return (flags & flag) != 0 ? std::uint32_t{access} : 0;
    };
    // Without gets, ob1 writes to buffers that it has registered for reading.
    const std::uint32_t writing = (module.btl_flags & MCA_BTL_FLAGS_GET) != 0 ? 0 : MCA_BTL_REG_FLAG_REMOTE_READ;
    return grant(MCA_BTL_REG_FLAG_REMOTE_READ, FERRY_ACCESS_READ) |
           grant(MCA_BTL_REG_FLAG_REMOTE_WRITE | writing, FERRY_ACCESS_WRITE) |
           grant(MCA_BTL_REG_FLAG_REMOTE_ATOMIC, FERRY_ACCESS_ATOMIC);
}

ferry_status open_window(Registration& made, void* memory, std::size_t size, ferry_region_options options) {
    // osc/rdma reads whole words around a shorter operand.
    constexpr std::uintptr_t word = 8;
    const auto first = reinterpret_cast<std::uintptr_t>(memory);
    made.start = first - first % word;
    const std::size_t length = size != 0 ? (first % word + size + word - 1) / word * word : 0;
    const auto attempt = [&] {
        return ferry_register(transport->context(), reinterpret_cast<void*>(made.start), length, &options,
                              &made.region);
    };
    ferry_status status = attempt();
    if (status == FERRY_ERR_ACCESS) {  // it asks for every right, even to constants
        options.access = FERRY_ACCESS_READ;
        status = attempt();
    }
    if (status == FERRY_DONE) {
        made.key = *ferry_region_key(made.region);
    }
    return status;
}

ferry_status open_buffer(Registration& made, const Endpoint& to, void* memory, std::size_t size,
                         const ferry_region_options& options) {
    const ferry_status status =
        ferry_lease_begin(transport->context(), to.peer.rank, memory, size, &options, &made.lease);
    made.key = made.lease.key;
    made.start = reinterpret_cast<std::uintptr_t>(memory) - made.lease.offset;
    return status;
}

// A window is registered for any endpoint, and a message's buffer for one.
Handle* register_memory(mca_btl_base_module_t* module, Endpoint* endpoint, void* memory, std::size_t size,
                        std::uint32_t flags) noexcept {
    const bool for_anyone = endpoint == MCA_BTL_ENDPOINT_ANY || endpoint == nullptr;
    ferry_region_options options{};
    options.struct_size = sizeof options;
    options.access = access_of(*module, flags);
    // ob1 also asks that a get's destination be writable by the peer, in case the get is refused; none is.
    if (options.access == 0 || (!for_anyone && (flags & MCA_BTL_REG_FLAG_LOCAL_WRITE) != 0)) {
        return &local_only;
    }
    // Where software moves the data, a get's round trips cost more than it saves. Without a handle, ob1 sends the
    // message.
    constexpr std::size_t shortest_software_get = std::size_t{1} << 20U;
    if (!for_anyone && endpoint->gets_need_target && options.access == FERRY_ACCESS_READ &&
        size < shortest_software_get) {
        return nullptr;
    }
    auto made = std::make_unique<Registration>();
    const ferry_status status =
        for_anyone ? open_window(*made, memory, size, options) : open_buffer(*made, *endpoint, memory, size, options);
    if (status < 0) {
        opal_output(0, "btl ferry: %s", ferry_last_error());
        return nullptr;
    }
    return made.release();
}

int deregister_memory(mca_btl_base_module_t* /*module*/, Handle* handle) noexcept {
    if (handle == &local_only) {
        return OPAL_SUCCESS;
    }
    const std::unique_ptr<Registration> ending{static_cast<Registration*>(handle)};
    const ferry_status status = ending->region != nullptr ? ferry_deregister(ending->region)
                                                          : ferry_lease_end(transport->context(), &ending->lease);
    return status < 0 ? OPAL_ERROR : OPAL_SUCCESS;
}

struct Target {
    Target(const Handle* handle, std::uint64_t address) {
        Handle aligned{};
        std::memcpy(&aligned, static_cast<const void*>(handle), sizeof aligned);
        key = aligned.key;
        offset = address - aligned.start;
    }

    ferry_key key{};
    std::uint64_t offset = 0;
};

struct Caller {
    void* memory;
    Handle* handle;
    mca_btl_base_rdma_completion_fn_t callback;
    void* context;
    void* data;
};

struct Request {
    ferry_operation kind;
    Target target;
    Caller caller;
    std::size_t size = 0;
    ferry_atomic_args atomic{};
};

/// A request from its start until its callback has returned.
class Access final : public Operation {
public:
    explicit Access(const Request& request) : Operation{nullptr}, request_{request} {}

    static int start(Endpoint* to, const Request& request) {
        const auto place = locked([&] {
            if (spare.empty()) {
                spare.emplace_back(request);
            }
            const auto taken = spare.begin();
            under_way.splice(under_way.end(), spare, taken);
            taken->endpoint = to;
            taken->request_ = request;
            taken->serial_ = ++started;
            return taken->place_ = taken;
        });
        if (transport->submit(*place)) {
            place->finish();
        }
        return OPAL_SUCCESS;
    }

    /// Later accesses, as of other threads, are not waited for.
    static void await_earlier(const Endpoint* to) {
        const std::uint64_t last = locked([] { return started; });
        const auto is_awaited = [&](const Access& access) { return to == nullptr || access.endpoint == to; };
        const auto any_left = [&] {
            const auto oldest = std::ranges::find_if(under_way, is_awaited);
            return oldest != under_way.end() && oldest->serial_ <= last;
        };
        do {
            opal_progress();  // at least once, since osc/rdma spins on flushes alone
        } while (locked(any_left));
    }

    // Open MPI takes a callback to mean that the target has the data.
    ferry_status post(ferry_worker* worker) override {
        const auto& [kind, target, caller, size, atomic] = request_;
        switch (kind) {
            case FERRY_OP_PUT:
                return ferry_put(worker, &target.key, target.offset, caller.memory, size, FERRY_COMPLETE_REMOTE,
                                 completion());
            case FERRY_OP_GET:
                return ferry_get(worker, &target.key, target.offset, caller.memory, size, 0, completion());
            default:
                return ferry_atomic(worker, &target.key, target.offset, &atomic, FERRY_COMPLETE_REMOTE, completion());
        }
    }

    void finish() override {
        if (const Caller& caller = request_.caller; caller.callback != nullptr) {
            caller.callback(transport->module(), endpoint, caller.memory, caller.handle, caller.context, caller.data,
                            OPAL_SUCCESS);
        }
        locked([&] { spare.splice(spare.begin(), under_way, place_); });
    }

private:
    template <class Action>
    static std::invoke_result_t<Action> locked(Action action) {
        const auto lock = opal_using_threads() ? std::unique_lock{mutex} : std::unique_lock<std::mutex>{};
        return action();
    }
    static inline std::mutex mutex;
    static inline std::list<Access> under_way;  // the oldest first
    static inline std::list<Access> spare;
    static inline std::uint64_t started = 0;

    Request request_;
    std::uint64_t serial_ = 0;
    std::list<Access>::iterator place_;
};

template <ferry_operation Kind>
int copy(mca_btl_base_module_t* /*module*/, Endpoint* endpoint, void* memory, std::uint64_t address, Handle* local,
         Handle* remote, std::size_t size, int /*flags*/, int /*order*/, mca_btl_base_rdma_completion_fn_t callback,
         void* context, void* data) noexcept {
    return Access::start(endpoint, {Kind, {remote, address}, {memory, local, callback, context, data}, size});
}

ferry_atomic_op op_of(mca_btl_base_atomic_op_t op) {
    switch (op) {
        case MCA_BTL_ATOMIC_ADD: return FERRY_ATOMIC_ADD;
        case MCA_BTL_ATOMIC_AND: return FERRY_ATOMIC_AND;
        case MCA_BTL_ATOMIC_OR: return FERRY_ATOMIC_OR;
        case MCA_BTL_ATOMIC_XOR: return FERRY_ATOMIC_XOR;
        case MCA_BTL_ATOMIC_LAND: return FERRY_ATOMIC_LAND;
        case MCA_BTL_ATOMIC_LOR: return FERRY_ATOMIC_LOR;
        case MCA_BTL_ATOMIC_LXOR: return FERRY_ATOMIC_LXOR;
        case MCA_BTL_ATOMIC_SWAP: return FERRY_ATOMIC_SWAP;
        default: return FERRY_ATOMIC_OPS;
    }
}

// osc/rdma does what is refused with a lock, a get and a put.
bool is_aligned(std::uint64_t address, int flags) {
    return address % ((flags & MCA_BTL_ATOMIC_FLAG_32BIT) != 0 ? 4 : 8) == 0;
}

ferry_atomic_args arguments_of(ferry_atomic_op op, int flags, std::uint64_t operand, std::uint64_t compare,
                               void* result) {
    const bool narrow = (flags & MCA_BTL_ATOMIC_FLAG_32BIT) != 0;
    const auto value = [&](std::uint64_t bits) {
        return narrow ? ferry_atomic_value{.u32 = static_cast<std::uint32_t>(bits)} : ferry_atomic_value{.u64 = bits};
    };
    return {op, narrow ? FERRY_UINT32 : FERRY_UINT64, value(operand), value(compare), result};
}

int fetch_and_update(mca_btl_base_module_t* /*module*/, Endpoint* endpoint, void* result, std::uint64_t address,
                     Handle* local, Handle* remote, mca_btl_base_atomic_op_t op, std::uint64_t operand, int flags,
                     int /*order*/, mca_btl_base_rdma_completion_fn_t callback, void* context, void* data) noexcept {
    if (op_of(op) == FERRY_ATOMIC_OPS || (flags & MCA_BTL_ATOMIC_FLAG_FLOAT) != 0 || !is_aligned(address, flags)) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    return Access::start(endpoint, {FERRY_OP_ATOMIC,
                                    {remote, address},
                                    {result, local, callback, context, data},
                                    0,
                                    arguments_of(op_of(op), flags, operand, 0, result)});
}

int update(mca_btl_base_module_t* module, Endpoint* endpoint, std::uint64_t address, Handle* remote,
           mca_btl_base_atomic_op_t op, std::uint64_t operand, int flags, int order,
           mca_btl_base_rdma_completion_fn_t callback, void* context, void* data) noexcept {
    return fetch_and_update(module, endpoint, nullptr, address, nullptr, remote, op, operand, flags, order, callback,
                            context, data);
}

template <class Word>
void swap_here(std::uint64_t address, std::uint64_t compare, std::uint64_t value, void* result) {
    auto seen = static_cast<Word>(compare);
    std::atomic_ref{*reinterpret_cast<Word*>(address)}.compare_exchange_strong(seen, static_cast<Word>(value));
    std::memcpy(result, &seen, sizeof seen);
}

int compare_and_swap(mca_btl_base_module_t* module, Endpoint* endpoint, void* result, std::uint64_t address,
                     Handle* local, Handle* remote, std::uint64_t compare, std::uint64_t value, int flags,
                     int /*order*/, mca_btl_base_rdma_completion_fn_t callback, void* context, void* data) noexcept {
    if (!is_aligned(address, flags)) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    // osc/rdma 4.1 asks this of memory that it has mapped here too, and then has no endpoint or no handle for it.
    if (endpoint == nullptr || remote == nullptr) {
        if ((flags & MCA_BTL_ATOMIC_FLAG_32BIT) != 0) {
            swap_here<std::uint32_t>(address, compare, value, result);
        } else {
            swap_here<std::uint64_t>(address, compare, value, result);
        }
        callback(module, endpoint, result, local, context, data, OPAL_SUCCESS);
        return OPAL_SUCCESS;
    }
    return Access::start(endpoint, {FERRY_OP_ATOMIC,
                                    {remote, address},
                                    {result, local, callback, context, data},
                                    0,
                                    arguments_of(FERRY_ATOMIC_CSWAP, flags, value, compare, result)});
}

int flush(mca_btl_base_module_t* /*module*/, Endpoint* endpoint) noexcept {
    Access::await_earlier(endpoint);
    return OPAL_SUCCESS;
}

}  // namespace

void offer_one_sided(mca_btl_base_module_t& module) {
    module.btl_flags |=
        MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_OPS | MCA_BTL_FLAGS_ATOMIC_FOPS | MCA_BTL_FLAGS_RDMA_FLUSH;
    // Minimum and maximum are left to osc/rdma, which does not tell a BTL whether its integers have a sign.
    module.btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND | MCA_BTL_ATOMIC_SUPPORTS_OR |
                              MCA_BTL_ATOMIC_SUPPORTS_XOR | MCA_BTL_ATOMIC_SUPPORTS_LAND | MCA_BTL_ATOMIC_SUPPORTS_LOR |
                              MCA_BTL_ATOMIC_SUPPORTS_LXOR | MCA_BTL_ATOMIC_SUPPORTS_SWAP |
                              MCA_BTL_ATOMIC_SUPPORTS_CSWAP | MCA_BTL_ATOMIC_SUPPORTS_32BIT;
    module.btl_registration_handle_size = sizeof(Handle);
    // ferry cuts and paces transfers itself, so ob1 should ask for each in one piece.
    module.btl_get_limit = module.btl_put_limit = SIZE_MAX;
    module.btl_min_rdma_pipeline_size = module.btl_rdma_pipeline_frag_size = INT64_MAX;
    module.btl_get_local_registration_threshold = module.btl_put_local_registration_threshold = SIZE_MAX;
    module.btl_register_mem = register_memory;
    module.btl_deregister_mem = deregister_memory;
    module.btl_put = copy<FERRY_OP_PUT>;
    module.btl_get = copy<FERRY_OP_GET>;
    module.btl_atomic_op = update;
    module.btl_atomic_fop = fetch_and_update;
    module.btl_atomic_cswap = compare_and_swap;
    module.btl_flush = flush;
}

}  // namespace ferry::openmpi

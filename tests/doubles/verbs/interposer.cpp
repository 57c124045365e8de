// Preloaded, this makes Soft-RoCE behave as a ConnectX on an older kernel does, in a partitioned fabric:
//
//   - A closed region's or window's rkey goes to the next one.
//   - Only the table's third partition key carries traffic between nodes.
//   - A process that pins memory without ibv_fork_init() is aborted.
//   - A message that finds no receive is an error, not a wait.
//   - A process is aborted once its queue pairs, if all failed, would overrun their completion queue. That is short.
//   - With $FERRY_TEST_QUEUE_PAIRS, an ibv_context gets only so many reliable queue pairs, whatever the device says.
//   - It reaches the memory of the CUDA double in the ways that $FERRY_TEST_GPUDIRECT names: dmabuf, peermem or both.
#include <dlfcn.h>
#include <endian.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "../cuda/bus.hpp"
#include "adapter.hpp"

#undef ibv_query_port

namespace {

using ferry::verbs_double::Adapter;

constexpr int most_completions = 512;
constexpr std::array<std::uint16_t, 4> partitions{0x7fff, 0, 0x8012, 0x8013};
constexpr std::uint16_t usable_partition = 2;
constexpr std::uint64_t in_use = std::uint64_t{1} << 63U;

struct QueuePair {
    ibv_cq* cq;
    bool is_reliable;
    std::deque<bool> unreaped{};  // whether each send request is signalled
};

struct Process {
    std::mutex mutex;
    std::map<std::pair<ibv_context*, std::uint32_t>, QueuePair> queue_pairs;
    std::map<ibv_cq*, std::size_t> unreaped;
    std::map<ibv_mw*, std::uint32_t> real_window_keys;
    std::map<ibv_mr*, ferry::kit::Mapping> dmabufs;
    std::size_t reliable = 0;
    ibv_context_ops ops{};
    bool is_fork_safe = false;
};

Process* process = new Process;

void require(bool holds, const char* rule) {
    if (!holds) {
        std::fprintf(stderr, "the verbs double aborts: %s\n", rule);
        std::abort();
    }
}

template <class Function>
Function* real(Function*, const char* name) {
    static void* const library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
    return reinterpret_cast<Function*>(dlsym(library, name));
}

bool has_gpudirect(const char* way) {
    const char* const ways = std::getenv("FERRY_TEST_GPUDIRECT");
    return ways != nullptr && std::strstr(ways, way) != nullptr;
}

// ---- Keys ----

void set_key(std::uint32_t key, std::uint32_t real_key) {
    Adapter::shared().keys.at(key >> 8U) = in_use | std::uint64_t{key & 0xffU} << 32U | real_key;
}

std::uint32_t take_key(std::uint32_t real_key) {
    for (std::uint32_t index = 1;; ++index) {
        if (std::uint64_t unused = 0;
            Adapter::shared().keys.at(index).compare_exchange_strong(unused, in_use | real_key)) {
            return index << 8U;
        }
    }
}

void free_key(std::uint32_t key) { Adapter::shared().keys.at(key >> 8U) = 0; }

std::uint32_t translate(std::uint32_t key) {
    const auto& keys = Adapter::shared().keys;
    const std::uint64_t entry = key >> 8U < keys.size() ? keys[key >> 8U].load() : 0;
    return entry != 0 && (entry >> 32U & 0xffU) == (key & 0xffU) ? static_cast<std::uint32_t>(entry) : 0xffffff00;
}

ibv_mw* allocate_window(ibv_pd* domain, ibv_mw_type type) {
    ibv_mw* const window = process->ops.alloc_mw(domain, type);
    if (window != nullptr) {
        const std::scoped_lock lock{process->mutex};
        process->real_window_keys[window] = std::exchange(window->rkey, take_key(window->rkey));
    }
    return window;
}

int bind_window(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* request) {
    const std::scoped_lock lock{process->mutex};
    std::uint32_t& real_key = process->real_window_keys.at(window);
    const std::uint32_t next = ibv_inc_rkey(std::exchange(window->rkey, real_key));
    const int result = process->ops.bind_mw(qp, window, request);
    real_key = std::exchange(window->rkey, next);
    set_key(next, real_key);
    return result;
}

int free_window(ibv_mw* window) {
    free_key(window->rkey);
    return process->ops.dealloc_mw(window);
}

// ---- Work requests ----

int post_send(ibv_qp* qp, ibv_send_wr* given, ibv_send_wr** refused) {
    ibv_send_wr request = *given;
    if (qp->qp_type == IBV_QPT_RC && request.opcode != IBV_WR_BIND_MW) {
        std::uint32_t& key =
            request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP
                ? request.wr.atomic.rkey
                : request.wr.rdma.rkey;
        key = translate(key);
        const std::scoped_lock lock{process->mutex};
        process->queue_pairs.at({qp->context, qp->qp_num})
            .unreaped.push_back((request.send_flags & IBV_SEND_SIGNALED) != 0);
        require(std::cmp_less_equal(++process->unreaped[qp->send_cq], std::min(qp->send_cq->cqe, most_completions)),
                "the requests that are outstanding could overrun their completion queue");
    }
    return process->ops.post_send(qp, &request, refused);
}

int poll_cq(ibv_cq* cq, int most, ibv_wc* found) {
    const int count = process->ops.poll_cq(cq, most, found);
    for (const ibv_wc& done : std::span{found, static_cast<std::size_t>(std::max(count, 0))}) {
        require(done.status != IBV_WC_RNR_RETRY_EXC_ERR, "a message has found no receive");
        const std::scoped_lock lock{process->mutex};
        const auto known = process->queue_pairs.find({cq->context, done.qp_num});
        if (done.status == IBV_WC_SUCCESS && (done.opcode & IBV_WC_RECV) == 0 && known != process->queue_pairs.end()) {
            for (bool signalled = false; !signalled && !known->second.unreaped.empty(); --process->unreaped[cq]) {
                signalled = known->second.unreaped.front();
                known->second.unreaped.pop_front();
            }
        }
    }
    return count;
}

}  // namespace

extern "C" {

FERRY_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
    [[maybe_unused]] static const int installed = pthread_atfork(
        nullptr, nullptr, [] { process = new Process{.ops = process->ops, .is_fork_safe = process->is_fork_safe}; });
    ibv_context* const context = real(ibv_open_device, "ibv_open_device")(device);
    if (context != nullptr) {
        process->ops = context->ops;
        context->ops.post_send = post_send;
        context->ops.poll_cq = poll_cq;
        context->ops.alloc_mw = allocate_window;
        context->ops.bind_mw = bind_window;
        context->ops.dealloc_mw = free_window;
        // ibv_query_port() is inline, and goes through this table.
        static const auto query_port = verbs_get_ctx(context)->query_port;
        verbs_get_ctx(context)->query_port = [](ibv_context* opened, std::uint8_t port, ibv_port_attr* link,
                                                std::size_t size) {
            const int result = query_port(opened, port, link, size);
            link->pkey_tbl_len = partitions.size();
            return result;
        };
    }
    return context;
}

FERRY_EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* limits) {
    const int result = real(ibv_query_device, "ibv_query_device")(context, limits);
    limits->max_cqe = most_completions;
    return result;
}

FERRY_EXPORT int ibv_query_pkey(ibv_context*, std::uint8_t, int index, __be16* key) {
    *key = htobe16(partitions.at(index));
    return 0;
}

FERRY_EXPORT ibv_fork_status ibv_is_fork_initialized() {
    return process->is_fork_safe ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

FERRY_EXPORT int ibv_fork_init() {
    process->is_fork_safe = true;
    return 0;
}

FERRY_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* start, std::size_t size, std::uint64_t iova,
                                      unsigned access) {
    require(process->is_fork_safe, "memory is pinned that a fork() could take away");
    void* const on_bus = has_gpudirect("peermem") ? cuda_double::bus_address_of(start) : nullptr;
    ibv_mr* const region =
        real(ibv_reg_mr_iova2, "ibv_reg_mr_iova2")(domain, on_bus != nullptr ? on_bus : start, size, iova, access);
    if (region != nullptr) {
        region->rkey = take_key(region->rkey);
        Adapter::shared().relaxed_bytes += (access & IBV_ACCESS_RELAXED_ORDERING) != 0 ? size : 0;
    }
    return region;
}

FERRY_EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, std::uint64_t offset, std::size_t size, std::uint64_t iova,
                                       int file, int access) {
    if (!has_gpudirect("dmabuf") || file < 0) {
        errno = has_gpudirect("dmabuf") ? EBADF : EOPNOTSUPP;
        return nullptr;
    }
    require((access & IBV_ACCESS_MW_BIND) == 0 && (iova - offset) % ferry::kit::page_size() == 0,
            "a dma-buf takes no windows, and an iova with its own offset in a page");
    ferry::kit::Mapping pages{file, static_cast<std::uint64_t>(lseek(file, 0, SEEK_CUR)), offset + size};
    ibv_mr* const region = ibv_reg_mr_iova2(domain, pages.data() + offset, size, iova, access);
    const std::scoped_lock lock{process->mutex};
    process->dmabufs[region] = std::move(pages);
    return region;
}

FERRY_EXPORT int ibv_dereg_mr(ibv_mr* region) {
    free_key(region->rkey);
    std::unique_lock lock{process->mutex};
    const auto dmabuf = process->dmabufs.extract(region);
    lock.unlock();
    return real(ibv_dereg_mr, "ibv_dereg_mr")(region);
}

FERRY_EXPORT int access(const char* name, int type) noexcept {
    return std::strstr(name, "nvidia_peermem") != nullptr && has_gpudirect("peermem")
               ? 0
               : faccessat(AT_FDCWD, name, type, 0);
}

FERRY_EXPORT ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
    const bool is_reliable = wanted->qp_type == IBV_QPT_RC;
    const auto is_sibling = [&](const auto& qp) { return qp.first.first == domain->context && qp.second.is_reliable; };
    const std::scoped_lock lock{process->mutex};
    if (const char* const most = std::getenv("FERRY_TEST_QUEUE_PAIRS");
        is_reliable && most != nullptr && std::ranges::count_if(process->queue_pairs, is_sibling) >= std::stol(most)) {
        errno = ENOMEM;
        return nullptr;
    }
    ibv_qp* const qp = real(ibv_create_qp, "ibv_create_qp")(domain, wanted);
    if (qp != nullptr) {
        process->queue_pairs.insert({{qp->context, qp->qp_num}, {qp->send_cq, is_reliable}});
        process->reliable += is_reliable ? 1 : 0;
        std::atomic<std::uint64_t>& most = Adapter::shared().most_open;
        for (std::uint64_t seen = most;
             seen < process->reliable && !most.compare_exchange_weak(seen, process->reliable);) {
        }
    }
    return qp;
}

FERRY_EXPORT int ibv_destroy_qp(ibv_qp* qp) {
    const std::scoped_lock lock{process->mutex};
    const QueuePair ending = process->queue_pairs.extract({qp->context, qp->qp_num}).mapped();
    process->unreaped[ending.cq] -= ending.unreaped.size();
    process->reliable -= ending.is_reliable ? 1 : 0;
    return real(ibv_destroy_qp, "ibv_destroy_qp")(qp);
}

FERRY_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* given, int mask) {
    ibv_qp_attr changes = *given;
    require((mask & IBV_QP_PKEY_INDEX) == 0 || changes.pkey_index >= usable_partition,
            "a limited member cannot reach another");
    changes.pkey_index = 0;
    changes.rnr_retry = 0;
    Adapter::shared().connections += (mask & IBV_QP_DEST_QPN) != 0 ? 1 : 0;
    return real(ibv_modify_qp, "ibv_modify_qp")(qp, &changes, mask);
}
}

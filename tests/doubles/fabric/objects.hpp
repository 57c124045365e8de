// A stand-in for libfabric with one NIC, which $FERRY_TEST_NIC names: efa or cxi. Give it to btl_ofi_library. It has
// the modes, limits, events and errors of those providers, as fi_efa(7), fi_cxi(7) and their source give them, and
// aborts on a call that they would not survive.
//
// library.cpp has discovery and registration, endpoint.cpp the transfers, and nic.cpp the thread that serves them at
// the target. They travel over Unix sockets.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include <ferry/kit/access.hpp>
#include <ferry/kit/posix.hpp>

#include "counters.hpp"

extern "C" FERRY_EXPORT ferry::fabric_double::Counters fabric_double_counters;

namespace ferry::fabric_double {

bool is_efa();
/// Whether libfabric's own registration cache was on when it started.
bool has_cache();
void require(bool holds, const char* rule);

/// The object behind a handle. Its first member is `handle`.
template <class Object, class Handle>
Object& as(Handle* handle) {
    return *reinterpret_cast<Object*>(handle);
}

template <class Object>
int close(fid* handle) {
    delete &as<Object>(handle);
    return 0;
}

struct Endpoint;

struct Memory {
    [[nodiscard]] bool holds(std::uintptr_t address, std::size_t length) const {
        return address >= start && address - start <= size && length <= size - (address - start);
    }

    [[nodiscard]] std::byte* on_bus(std::uintptr_t address) const { return bus_start + (address - start); }

    std::uintptr_t start;
    std::size_t size;
    std::uint64_t access;
    std::byte* bus_start;  // differs for device memory
    const Endpoint* bound_to = nullptr;
    bool is_enabled = false;
    bool is_closed = false;
};

struct Domain {
    fid_domain handle{};
    std::uint32_t api_version = 0;
    bool has_hmem = false;
    bool takes_descriptors = is_efa();
    bool match_events = is_efa();
    bool reuses_keys = true;
    std::mutex mutex;
    std::map<std::uint64_t, Memory> memory;  // by key
    std::uint64_t last_key = 0;
    std::set<const void*> cached;
};

struct Registration {
    fid_mr handle;
    Domain* domain;
};

struct EventQueue {
    fid_eq handle{};
    std::mutex mutex;
    std::deque<int> errors;
};

struct CompletionQueue {
    fid_cq handle{};
    Endpoint* endpoint = nullptr;
    kit::Bell bell;
};

struct AddressVector {
    fid_av handle{};
    std::vector<std::uint64_t> names;
};

/// What an initiator sends to the target's NIC. A send's or a write's data follows it, and a read's the answer.
struct Command {
    enum class Kind : std::uint32_t { send, write, read, atomic };

    Kind kind;
    std::uint64_t size;
    std::uint64_t key = 0;
    std::uint64_t address = 0;
    ferry_atomic_args atomic{};
};

enum class Verdict : std::uint32_t { done, bad_key, gone };

struct Endpoint {
    Endpoint(Domain& its_domain, const fi_info& info);
    ~Endpoint();

    // nic.cpp
    void run_nic();
    bool serve(int socket);
    Verdict transfer(fi_addr_t peer, const Command& command, const void* data, void* result);
    /// For an error that belongs to no operation.
    void raise(int error) const;

    fid_ep handle{};
    Domain& domain;
    bool has_shm;
    std::uint64_t name;
    CompletionQueue* cq = nullptr;
    AddressVector* av = nullptr;
    std::atomic<EventQueue*> eq{nullptr};
    std::size_t min_multi_receive = 0;

    std::mutex mutex;  // for the next four
    std::deque<std::vector<std::byte>> arrived;
    std::deque<fi_cq_data_entry> receives;
    std::deque<fi_cq_err_entry> completions;
    std::uint64_t posts = 0;

    std::map<fi_addr_t, kit::Descriptor> connections;
    kit::Descriptor listener;
    kit::Bell stop;
    std::thread nic;
};

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** made, void*);
int open_cq(fid_domain*, fi_cq_attr* attributes, fid_cq** made, void*);
int try_wait(fid_fabric*, fid** objects, int);

inline constexpr std::size_t transmit_depth = 32;
inline std::size_t inject_size() { return is_efa() ? 4096 : 192; }

}  // namespace ferry::fabric_double

#include <cstdio>
#include <cstdlib>

#include "../cuda/bus.hpp"
#include "objects.hpp"

ferry::fabric_double::Counters fabric_double_counters;

namespace ferry::fabric_double {
namespace {

std::string variable(const char* name) {
    const char* const value = std::getenv(name);
    return value != nullptr ? value : "";
}

// libfabric starts the driver of each interface that FI_HMEM does not leave out, and reads that once.
bool has_cuda() {
    static const bool cuda = variable("FI_HMEM").empty() || variable("FI_HMEM").find("cuda") != std::string::npos;
    return cuda;
}

struct Info {
    fi_info handle{};
    fi_tx_attr transmit{};
    fi_rx_attr receive{};
    fi_ep_attr endpoint{};
    fi_domain_attr domain{};
    fi_fabric_attr fabric{};
};

struct Fabric {
    fid_fabric handle;
};

fi_info* describe(std::uint32_t version, const fi_info& hints, const char* fabric) {
    fi_info* const info = fi_dupinfo(nullptr);
    const bool is_remote_only = (hints.caps & (FI_REMOTE_COMM | FI_LOCAL_COMM)) == FI_REMOTE_COMM;
    info->caps = hints.caps | FI_REMOTE_COMM | (is_remote_only ? 0 : FI_LOCAL_COMM);
    *info->tx_attr = {.op_flags = hints.tx_attr->op_flags, .inject_size = inject_size(), .size = transmit_depth};
    info->rx_attr->size = 1024;
    *info->ep_attr = {.type = FI_EP_RDM, .max_msg_size = is_efa() ? SIZE_MAX : UINT32_MAX};
    *info->domain_attr = {
        .name = const_cast<char*>(is_efa() ? "rdmap0-rdm" : "cxi0"),
        .data_progress = FI_PROGRESS_MANUAL,
        .mr_mode = FI_MR_ALLOCATED | FI_MR_PROV_KEY | (is_efa() ? FI_MR_LOCAL | FI_MR_VIRT_ADDR : FI_MR_ENDPOINT),
        .mr_key_size = is_efa() ? 4U : 8U};
    *info->fabric_attr = {
        .name = const_cast<char*>(fabric), .prov_name = strdup(is_efa() ? "efa" : "cxi"), .api_version = version};
    return info;
}

// ---- Registration ----

Memory& memory_of(fid* handle) {
    return as<Registration>(handle).domain->memory.at(as<Registration>(handle).handle.key);
}

// Unless it counts match events, cxi leaves a region open for as long as its pages are cached.
int close_registration(fid* handle) {
    Domain& domain = *as<Registration>(handle).domain;
    const std::scoped_lock lock{domain.mutex};
    memory_of(handle).is_closed = true;
    if (domain.match_events) {
        domain.memory.erase(as<Registration>(handle).handle.key);
    }
    return close<Registration>(handle);
}

int add_registration(fid* handle, const void* start, std::size_t size, std::uint64_t access, void* on_bus,
                     fid_mr** made) {
    static fi_ops base{.close = close_registration,
                       .bind =
                           [](fid* registration, fid* endpoint, std::uint64_t) {
                               const std::scoped_lock lock{as<Registration>(registration).domain->mutex};
                               memory_of(registration).bound_to = &as<Endpoint>(endpoint);
                               return 0;
                           },
                       .control =
                           [](fid* registration, int, void*) {
                               const std::scoped_lock lock{as<Registration>(registration).domain->mutex};
                               memory_of(registration).is_enabled = true;
                               return 0;
                           }};
    auto& domain = as<Domain>(handle);
    const std::scoped_lock lock{domain.mutex};
    std::uint64_t key = domain.reuses_keys ? 1 : ++domain.last_key;
    while (domain.memory.contains(key)) {
        ++key;
    }
    domain.memory.emplace(
        key, Memory{reinterpret_cast<std::uintptr_t>(start), size, access, static_cast<std::byte*>(on_bus)});
    auto* const registration = new Registration{{{FI_CLASS_MR, nullptr, &base}, nullptr, key}, &domain};
    registration->handle.mem_desc = *made = &registration->handle;
    return 0;
}

int register_memory(fid* handle, const void* start, std::size_t size, std::uint64_t access, std::uint64_t,
                    std::uint64_t, std::uint64_t, fid_mr** made, void*) {
    return add_registration(handle, start, size, access, const_cast<void*>(start), made);
}

int register_on_device(fid* handle, const fi_mr_attr* attributes, std::uint64_t, fid_mr** made) {
    const iovec whole = *attributes->mr_iov;
    void* const on_bus = cuda_double::bus_address_of(whole.iov_base);
    require(as<Domain>(handle).has_hmem && attributes->iface == FI_HMEM_CUDA && on_bus != nullptr,
            "device memory needs FI_HMEM, and its own interface");
    return add_registration(handle, whole.iov_base, whole.iov_len, attributes->access, on_bus, made);
}

// ---- cxi's extensions ----

int control_domain(fid* handle, int command, void* value) {
    constexpr int first = -(0xccc << 16);
    auto& domain = as<Domain>(handle);
    if (is_efa() || !variable("FERRY_TEST_OLD_CXI").empty() || (command != first + 3 && command != first + 5)) {
        return -FI_EINVAL;
    }
    (command == first + 3 ? domain.match_events : domain.reuses_keys) = *static_cast<bool*>(value);
    return 0;
}

int open_extension(fid*, const char* name, std::uint64_t, void** found, void*) {
    static std::array<int (*)(fid*, bool), 3> operations{nullptr, nullptr, [](fid* handle, bool on) {
                                                             as<Domain>(handle).takes_descriptors = on;
                                                             return 0;
                                                         }};
    *found = operations.data();
    return !is_efa() && name == std::string_view{"dom_ops_v3"} ? 0 : -FI_EINVAL;
}

// ---- The other objects ----

int open_av(fid_domain*, fi_av_attr*, fid_av** made, void*) {
    static fi_ops base{.close = close<AddressVector>};
    static fi_ops_av table{
        .insert =
            [](fid_av* handle, const void* name, std::size_t, fi_addr_t* address, std::uint64_t, void*) {
                std::vector<std::uint64_t>& names = as<AddressVector>(handle).names;
                *address = names.size();
                std::memcpy(&names.emplace_back(), name, sizeof(std::uint64_t));
                return 1;
            },
        .remove = [](fid_av*, fi_addr_t*, std::size_t, std::uint64_t) { return 0; }};
    *made = &(new AddressVector)->handle;
    **made = {{FI_CLASS_AV, nullptr, &base}, &table};
    return 0;
}

int open_eq(fid_fabric*, fi_eq_attr*, fid_eq** made, void*) {
    static fi_ops base{.close = close<EventQueue>};
    static fi_ops_eq reads{.read = [](fid_eq* handle, std::uint32_t*, void*, std::size_t, std::uint64_t) -> ssize_t {
                               const std::scoped_lock lock{as<EventQueue>(handle).mutex};
                               return as<EventQueue>(handle).errors.empty() ? -FI_EAGAIN : -FI_EAVAIL;
                           },
                           .readerr = [](fid_eq* handle, fi_eq_err_entry* entry, std::uint64_t) -> ssize_t {
                               auto& queue = as<EventQueue>(handle);
                               const std::scoped_lock lock{queue.mutex};
                               entry->err = queue.errors.front();
                               queue.errors.pop_front();
                               --fabric_double_counters.unread_errors;
                               return sizeof *entry;
                           }};
    *made = &(new EventQueue)->handle;
    **made = {{FI_CLASS_EQ, nullptr, &base}, &reads};
    return 0;
}

int open_domain(fid_fabric* fabric, fi_info* info, fid_domain** made, void*) {
    static fi_ops base{.close = close<Domain>, .control = control_domain, .ops_open = open_extension};
    static fi_ops_domain objects{
        .size = sizeof objects,
        .av_open = open_av,
        .cq_open = open_cq,
        .endpoint = open_endpoint,
        .query_atomic = [](fid_domain*, fi_datatype, fi_op, fi_atomic_attr*, std::uint64_t) { return 0; }};
    static fi_ops_mr registration{.size = sizeof registration, .reg = register_memory, .regattr = register_on_device};
    auto* const domain = new Domain;
    domain->api_version = fabric->api_version;
    domain->has_hmem = (info->caps & FI_HMEM) != 0;
    domain->handle = {{FI_CLASS_DOMAIN, nullptr, &base}, &objects, &registration};
    *made = &domain->handle;
    return 0;
}

}  // namespace

bool is_efa() {
    static const bool efa = variable("FERRY_TEST_NIC") == "efa";
    return efa;
}

bool has_cache() {
    static const bool is_on = [] {
        const bool on = variable("FI_MR_CACHE_MAX_COUNT") != "0";
        require(!on || !variable("FI_MR_CACHE_MONITOR").empty(), "the default monitor would patch the C library");
        return on;
    }();
    return is_on;
}

void require(bool holds, const char* rule) {
    if (!holds) {
        std::fprintf(stderr, "the libfabric double aborts: %s\n", rule);
        std::abort();
    }
}

}  // namespace ferry::fabric_double

using namespace ferry::fabric_double;

#pragma GCC visibility push(default)
extern "C" {

FERRY_EXPORT std::uint32_t fi_version() {
    return variable("FERRY_TEST_OLD_LIBFABRIC").empty() ? FI_VERSION(2, 3) : FI_VERSION(1, 17);
}

FERRY_EXPORT const char* fi_strerror(int) { return "an error of libfabric's"; }

FERRY_EXPORT fi_info* fi_dupinfo(const fi_info* info) {
    Info& copy = info != nullptr ? *new Info{as<const Info>(info)} : *new Info;
    copy.handle.next = nullptr;
    copy.handle.tx_attr = &copy.transmit;
    copy.handle.rx_attr = &copy.receive;
    copy.handle.ep_attr = &copy.endpoint;
    copy.handle.domain_attr = &copy.domain;
    copy.handle.fabric_attr = &copy.fabric;
    copy.fabric.prov_name = copy.fabric.prov_name != nullptr ? strdup(copy.fabric.prov_name) : nullptr;
    return &copy.handle;
}

FERRY_EXPORT void fi_freeinfo(fi_info* info) {
    while (info != nullptr) {
        std::free(info->fabric_attr->prov_name);  // NOLINT(*-no-malloc)
        delete &as<Info>(std::exchange(info, info->next));
    }
}

// efa lists its direct fabric first, where that meets the hints.
FERRY_EXPORT int fi_getinfo(std::uint32_t version, const char*, const char*, std::uint64_t, const fi_info* hints,
                            fi_info** found) {
    static_cast<void>(has_cache());
    fabric_double_counters.has_started_cuda = has_cuda();
    const char* const name = is_efa() ? "efa" : "cxi";
    const int needed = FI_MR_ALLOCATED | FI_MR_PROV_KEY | (is_efa() ? FI_MR_VIRT_ADDR : FI_MR_ENDPOINT);
    if (const char* const wanted = hints->fabric_attr->prov_name;
        (wanted != nullptr && wanted != std::string_view{name}) || (hints->domain_attr->mr_mode & needed) != needed ||
        ((hints->caps & FI_HMEM) != 0 && !has_cuda())) {
        return -FI_ENODATA;
    }
    *found = describe(version, *hints, name);
    if (is_efa() && (hints->caps & (FI_ATOMIC | FI_MULTI_RECV)) == 0) {
        fi_info* const direct = describe(version, *hints, "efa-direct");
        direct->next = std::exchange(*found, direct);
    }
    return 0;
}

FERRY_EXPORT int fi_fabric(fi_fabric_attr* attributes, fid_fabric** made, void*) {
    static fi_ops base{.close = close<Fabric>};
    static fi_ops_fabric objects{.domain = open_domain, .eq_open = open_eq, .trywait = try_wait};
    require(attributes->name != std::string_view{"efa-direct"},
            "efa-direct leaves ordering and flow control to its user");
    *made = &(new Fabric{{{FI_CLASS_FABRIC, nullptr, &base}, &objects, attributes->api_version}})->handle;
    return 0;
}
}
#pragma GCC visibility pop

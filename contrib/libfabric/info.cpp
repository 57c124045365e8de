#include "info.hpp"

#include <strings.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

namespace ferry::fi {
namespace {

constexpr std::uint64_t message_kinds = FI_MSG | FI_TAGGED;
constexpr std::uint64_t access_kinds = FI_RMA | FI_ATOMIC;
constexpr std::uint64_t message_directions = FI_SEND | FI_RECV;
constexpr std::uint64_t access_directions = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr std::uint64_t reach = FI_LOCAL_COMM | FI_REMOTE_COMM;

#ifdef FERRY_HAVE_CUDA
constexpr std::uint64_t device_memory = FI_HMEM;
#else
constexpr std::uint64_t device_memory = 0;
#endif

constexpr std::uint64_t transmit_capabilities =
    message_kinds | access_kinds | FI_SEND | FI_READ | FI_WRITE | device_memory;
constexpr std::uint64_t receive_capabilities = device_memory | message_kinds | access_kinds | FI_RECV | FI_REMOTE_READ |
                                               FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
constexpr std::uint64_t all_capabilities = transmit_capabilities | receive_capabilities | reach;

constexpr std::uint64_t orderings =
    FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;

constexpr std::size_t usual_queue_size = 65536;  // queues grow as needed, so any size can be granted
constexpr std::size_t most_endpoints = 256;
constexpr std::uint64_t any_tag_format = 0xaaaaaaaaaaaaaaaa;

/// A number of which the provider has a fixed amount, and a hint may ask for that much at most.
template <class Attributes>
struct Limit {
    const char* name;
    std::size_t Attributes::* field;
    std::size_t value;
};

template <class Attributes>
using Limits = std::initializer_list<Limit<Attributes>>;

constexpr Limits<fi_tx_attr> transmit_limits{{"inject_size", &fi_tx_attr::inject_size, inject_size},
                                             {"tx_attr->iov_limit", &fi_tx_attr::iov_limit, iov_limit},
                                             {"rma_iov_limit", &fi_tx_attr::rma_iov_limit, 1}};
constexpr Limits<fi_rx_attr> receive_limits{{"rx_attr->iov_limit", &fi_rx_attr::iov_limit, iov_limit}};
constexpr Limits<fi_ep_attr> endpoint_limits{
    {"max_msg_size", &fi_ep_attr::max_msg_size, SSIZE_MAX},
    {"max_order_raw_size", &fi_ep_attr::max_order_raw_size, FERRY_MAX_ACCUMULATE},
    {"max_order_war_size", &fi_ep_attr::max_order_war_size, FERRY_MAX_ACCUMULATE},
    {"max_order_waw_size", &fi_ep_attr::max_order_waw_size, FERRY_MAX_ACCUMULATE},
    {"ep_attr->tx_ctx_cnt", &fi_ep_attr::tx_ctx_cnt, 1},
    {"ep_attr->rx_ctx_cnt", &fi_ep_attr::rx_ctx_cnt, 1},
    {"ep_attr->auth_key_size", &fi_ep_attr::auth_key_size, 0}};
constexpr Limits<fi_domain_attr> domain_limits{{"mr_key_size", &fi_domain_attr::mr_key_size, sizeof(std::uint64_t)},
                                               {"cq_data_size", &fi_domain_attr::cq_data_size, sizeof(std::uint64_t)},
                                               {"cq_cnt", &fi_domain_attr::cq_cnt, 2 * most_endpoints},
                                               {"cntr_cnt", &fi_domain_attr::cntr_cnt, 4 * most_endpoints},
                                               {"ep_cnt", &fi_domain_attr::ep_cnt, most_endpoints},
                                               {"tx_ctx_cnt", &fi_domain_attr::tx_ctx_cnt, most_endpoints},
                                               {"rx_ctx_cnt", &fi_domain_attr::rx_ctx_cnt, most_endpoints},
                                               {"max_ep_tx_ctx", &fi_domain_attr::max_ep_tx_ctx, 1},
                                               {"max_ep_rx_ctx", &fi_domain_attr::max_ep_rx_ctx, 1},
                                               {"max_ep_stx_ctx", &fi_domain_attr::max_ep_stx_ctx, 0},
                                               {"max_ep_srx_ctx", &fi_domain_attr::max_ep_srx_ctx, 0},
                                               {"mr_iov_limit", &fi_domain_attr::mr_iov_limit, 1},
                                               {"mr_cnt", &fi_domain_attr::mr_cnt, most_regions},
                                               {"auth_key_size", &fi_domain_attr::auth_key_size, 0}};

/// Collects the reasons for a refusal.
class Objections {
public:
    [[gnu::noinline]] void unless(bool holds, std::string_view reason) {
        if (!holds) {
            text_.append(text_.empty() ? "ferry cannot meet the hints: " : "; ").append(reason);
        }
    }

    void beyond(std::uint64_t wanted, std::uint64_t supported, fi_type type, const char* field) {
        if (const std::uint64_t lacking = wanted & ~supported; lacking != 0) {
            std::array<char, 1024> names{};
            unless(false, std::string{field} + " has " + fi_tostr_r(names.data(), names.size(), &lacking, type) +
                              ", which ferry lacks");
        }
    }

    [[gnu::noinline]] void unless_within(const char* field, std::size_t wanted, std::size_t limit) {
        if (wanted > limit) {
            unless(false, field + (" is " + std::to_string(wanted)) + ", and ferry's is " + std::to_string(limit));
        }
    }

    template <class Attributes>
    void beyond(const Attributes& wanted, Limits<Attributes> limits) {
        for (const auto& [name, field, value] : limits) {
            unless_within(name, wanted.*field, value);
        }
    }

    void unless_named_ferry(const char* name, const char* field) {
        unless(name == nullptr || strcasecmp(name, provider_name) == 0, std::string{field} + " is not \"ferry\"");
    }

    [[nodiscard]] const std::string& text() const { return text_; }

private:
    std::string text_;
};

template <class Attributes>
void object_to_queue(Objections& objections, const Attributes& wanted, std::uint64_t flags) {
    objections.beyond(wanted.caps, all_capabilities, FI_TYPE_CAPS, "the caps of a context");
    objections.beyond(wanted.op_flags, flags, FI_TYPE_OP_FLAGS, "op_flags");
    objections.beyond(wanted.msg_order, orderings, FI_TYPE_MSG_ORDER, "msg_order");
    objections.unless(wanted.comp_order == 0, "comp_order is set, and ferry completes in any order");
}

void object_to_domain(Objections& objections, const fi_domain_attr& wanted) {
    objections.unless_named_ferry(wanted.name, "the domain's name");
    objections.unless(wanted.mr_mode != FI_MR_BASIC, "mr_mode is FI_MR_BASIC, and ferry addresses regions by offset");
    objections.beyond(wanted.caps, reach, FI_TYPE_CAPS, "the domain's caps");
    objections.beyond(wanted, domain_limits);
}

template <class Attributes>
Attributes hinted(const fi_info* hints, Attributes* fi_info::* part) {
    return hints != nullptr && hints->*part != nullptr ? *(hints->*part) : Attributes{};
}

template <class Attributes>
void set_limits(Attributes& attributes, Limits<Attributes> limits) {
    for (const Limit<Attributes>& limit : limits) {
        attributes.*limit.field = limit.value;
    }
}

template <class Attributes>
void grant_queue(Attributes& granted, const Attributes& wanted, std::uint64_t capabilities) {
    granted.caps = capabilities;
    granted.op_flags = wanted.op_flags;
    granted.msg_order = orderings;
    granted.size = std::max(wanted.size, usual_queue_size);
}

template <class T>
T* allocated(T* memory) {
    return memory != nullptr ? memory : throw std::bad_alloc{};
}

template <class Choice>
Choice wanted_or(Choice wanted, Choice usual) {
    return wanted != Choice{} ? wanted : usual;
}

void grant_domain(fi_domain_attr& granted, const fi_domain_attr& wanted, std::uint32_t version) {
    set_limits(granted, domain_limits);
    granted.domain = wanted.domain;
    granted.name = allocated(strdup(provider_name));
    granted.threading = wanted_or(wanted.threading, FI_THREAD_SAFE);
    granted.control_progress = wanted_or(wanted.control_progress, FI_PROGRESS_AUTO);
    granted.data_progress = wanted_or(wanted.data_progress, FI_PROGRESS_MANUAL);
    granted.resource_mgmt = FI_RM_ENABLED;
    granted.av_type = wanted.av_type;
    granted.mr_mode = version < FI_VERSION(1, 5) || wanted.mr_mode == FI_MR_SCALABLE ? FI_MR_SCALABLE : 0;
    granted.caps = reach;
    granted.max_err_data = longest_error_text;
}

}  // namespace

std::string why_not(const fi_info& hints) {
    Objections objections;
    objections.beyond(hints.caps, all_capabilities, FI_TYPE_CAPS, "caps");
    objections.unless(hints.addr_format == FI_FORMAT_UNSPEC, "addr_format is set, and ferry's names have their own");
    objections.unless(hints.src_addr == nullptr, "src_addr is set, and ferry names each endpoint itself");
    objections.unless(hints.dest_addr == nullptr || (hints.dest_addrlen == FERRY_SHORT_ADDRESS &&
                                                     ferry_check_address(hints.dest_addr, hints.dest_addrlen) >= 0),
                      "dest_addr is not a ferry endpoint name");
    object_to_queue(objections, hinted(&hints, &fi_info::tx_attr), transmit_flags);
    object_to_queue(objections, hinted(&hints, &fi_info::rx_attr), receive_flags);
    objections.beyond(hinted(&hints, &fi_info::tx_attr), transmit_limits);
    objections.beyond(hinted(&hints, &fi_info::rx_attr), receive_limits);

    const fi_ep_attr endpoint = hinted(&hints, &fi_info::ep_attr);
    objections.unless(endpoint.type == FI_EP_UNSPEC || endpoint.type == FI_EP_RDM, "the type is not FI_EP_RDM");
    objections.unless(endpoint.protocol == FI_PROTO_UNSPEC, "protocol is set, and ferry has its own");
    objections.beyond(endpoint, endpoint_limits);
    object_to_domain(objections, hinted(&hints, &fi_info::domain_attr));
    objections.unless_named_ferry(hinted(&hints, &fi_info::fabric_attr).name, "the fabric's name");
    return objections.text();
}

std::uint64_t granted_capabilities(std::uint64_t requested) {
    std::uint64_t granted = requested | reach;
    granted |= (granted & (message_kinds | access_kinds)) == 0 ? message_kinds | access_kinds : 0;
    // With no direction, a kind of operation has all of them.
    if ((granted & message_kinds) != 0 && (granted & message_directions) == 0) {
        granted |= message_directions;
    }
    if ((granted & access_kinds) != 0 && (granted & access_directions) == 0) {
        granted |= access_directions;
    }
    return granted | ((granted & FI_MSG) != 0 && (granted & FI_RECV) != 0 ? FI_MULTI_RECV : 0);
}

Info grant(std::uint32_t version, const fi_info* hints) {
    Info info{allocated(fi_allocinfo()), fi_freeinfo};
    const fi_tx_attr transmit = hinted(hints, &fi_info::tx_attr);
    const fi_rx_attr receive = hinted(hints, &fi_info::rx_attr);
    info->caps = hints != nullptr && hints->caps != 0
                     ? granted_capabilities(hints->caps) | transmit.caps | receive.caps
                     : all_capabilities & ~(hints != nullptr ? (FI_DIRECTED_RECV | FI_HMEM) & ~receive.caps : 0);
    if (hints != nullptr && hints->dest_addr != nullptr) {
        info->dest_addr =
            std::memcpy(allocated(std::malloc(FERRY_SHORT_ADDRESS)), hints->dest_addr, FERRY_SHORT_ADDRESS);
        info->dest_addrlen = FERRY_SHORT_ADDRESS;
    }
    grant_queue(*info->tx_attr, transmit, info->caps & transmit_capabilities);
    grant_queue(*info->rx_attr, receive, info->caps & receive_capabilities);
    if ((transmit.op_flags & (completion_levels | FI_MATCH_COMPLETE)) == 0) {
        info->tx_attr->op_flags |= FI_INJECT_COMPLETE;
    }
    set_limits(*info->tx_attr, transmit_limits);
    set_limits(*info->rx_attr, receive_limits);
    set_limits(*info->ep_attr, endpoint_limits);
    info->ep_attr->type = FI_EP_RDM;
    info->ep_attr->mem_tag_format = wanted_or(hinted(hints, &fi_info::ep_attr).mem_tag_format, any_tag_format);
    grant_domain(*info->domain_attr, hinted(hints, &fi_info::domain_attr), version);
    // A program that registers its device buffers spares all others the question of where they lie.
    if ((info->caps & FI_HMEM) != 0) {
        info->domain_attr->mr_mode |= hinted(hints, &fi_info::domain_attr).mr_mode & FI_MR_HMEM;
    }
    info->fabric_attr->fabric = hinted(hints, &fi_info::fabric_attr).fabric;
    info->fabric_attr->name = allocated(strdup(provider_name));
    return info;
}

bool names_ferry(const fi_info* hints) {
    const auto is_ferry = [](const char* name) { return name != nullptr && strcasecmp(name, provider_name) == 0; };
    return is_ferry(hinted(hints, &fi_info::fabric_attr).prov_name) || is_ferry(std::getenv("FI_PROVIDER"));
}

}  // namespace ferry::fi

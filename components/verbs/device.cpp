#include "device.hpp"

#include <endian.h>

#include <filesystem>
#include <fstream>

#include <ferry/kit/devices.hpp>

#include "parameters.hpp"

namespace ferry::verbs {
namespace {

constexpr std::array<std::uint8_t, 12> mapped_ipv4{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr std::uint8_t forever = 7;  // as rnr_retry. Credits leave it only the receive that a dying sender takes along.

kit::Ip address_of(const ibv_gid& gid) {
    const std::span<const std::uint8_t> raw{gid.raw};
    const bool is_ipv4 = std::ranges::equal(raw.first(mapped_ipv4.size()), mapped_ipv4);
    kit::Ip address = is_ipv4 ? kit::Ip{4, 32} : kit::Ip{6, 64};
    std::ranges::copy(raw.subspan(is_ipv4 ? mapped_ipv4.size() : 0), address.bytes.begin());
    return address;
}

ibv_gid gid_of(const kit::Ip& address) {
    ibv_gid gid{};
    std::uint8_t* const rest = address.version == 4 ? std::ranges::copy(mapped_ipv4, gid.raw).out : gid.raw;
    std::copy_n(address.bytes.begin(), std::end(gid.raw) - rest, rest);
    return gid;
}

void set_nonblocking(int descriptor) { fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK); }

// Providers map their queues from the device file, so a child of fork() would keep them alive after its parent's death.
// They are replaced by zero pages, not unmapped, since the child may return into a poll.
void replace_queues_in_child() {
    std::ifstream maps{"/proc/self/maps"};
    for (std::string line; std::getline(maps, line);) {
        if (line.find(" /dev/infiniband/uverbs") != std::string::npos) {
            const std::uintptr_t start = std::stoull(line, nullptr, 16);
            const std::uintptr_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
            std::ignore = mmap(reinterpret_cast<void*>(start), end - start, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        }
    }
}

// Before Linux 5.12, a write after fork() would move a pinned page away from under the NIC.
void protect_pinned_pages_from_fork(const kit::Scope& scope) {
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() != 0) {
        scope.warn(
            "this kernel does not protect pinned memory from fork(), and another library has pinned some already; "
            "set RDMAV_FORK_SAFE=1 if the program forks");
    }
}

}  // namespace

std::vector<Device> Device::discover(const ferry_btl_setup& setup) {
    const kit::Scope scope{setup.scope};
    const kit::NameFilter filter{scope, parameters::if_include, parameters::if_exclude};
    kit::occupy_standard_streams();
    int count = 0;
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list{ibv_get_device_list(&count), ibv_free_device_list};
    std::vector<Device> found;
    std::string reasons;
    for (ibv_device* device : std::span{list.get(), list ? static_cast<std::size_t>(count) : 0}) {
        const std::string name = ibv_get_device_name(device);
        for (std::uint8_t port = 1, ports = 1; port <= ports; ++port) {
            try {
                Device opened{*device, port, scope};
                ports = opened.limits_.phys_port_cnt;
                const std::string full_name = name + ":" + std::to_string(port);
                if (!filter.admits([&](const std::string& each) { return each == name || each == full_name; })) {
                    throw Error{FERRY_ERR_UNSUPPORTED, "btl_verbs_" + filter.setting() + " leaves out " + opened.name_};
                }
                if (opened.link_.state != IBV_PORT_ACTIVE) {
                    throw Error{FERRY_ERR_UNSUPPORTED, opened.name_ + " is not active; its state is " +
                                                           ibv_port_state_str(opened.link_.state)};
                }
                opened.choose_partition();
                found.push_back(std::move(opened));
            } catch (const Error& problem) {
                reasons += (reasons.empty() ? "" : "; ") + std::string{problem.what()};
            }
        }
    }
    if (found.empty()) {
        throw Error{FERRY_ERR_UNSUPPORTED, reasons.empty() ? "this host has no RDMA device" : reasons};
    }
    protect_pinned_pages_from_fork(scope);
    return kit::choose_devices(setup, std::move(found), [](const Device& device) {
        return ferry_btl_device{device.name_.c_str(), device.pci_.c_str(), device.bandwidth(), 0};
    });
}

Device::Device(ibv_device& device, std::uint8_t port, const kit::Scope& scope)
    : scope_{scope}, name_{ibv_get_device_name(&device)}, port_{port} {
    if (device.transport_type != IBV_TRANSPORT_IB) {
        throw Error{FERRY_ERR_UNSUPPORTED, name_ + " is neither InfiniBand nor RoCE; ofi may drive it"};
    }
    context_.reset(ibv_open_device(&device));
    if (!context_) {
        kit::throw_errno("cannot open " + name_);
    }
    [[maybe_unused]] static const int installed = pthread_atfork(nullptr, nullptr, replace_queues_in_child);
    kit::set_own_descriptor(context_->cmd_fd, true);
    kit::set_own_descriptor(context_->async_fd, true);
    if (const int code = ibv_query_device(context(), &limits_); code != 0) {
        kit::throw_errno("cannot examine " + name_, code);
    }
    if (const int code = ibv_query_port(context(), port, &link_); code != 0) {
        kit::throw_errno("cannot examine " + name_, code);
    }
    name_ += limits_.phys_port_cnt > 1 ? ":" + std::to_string(port) : "";
    std::error_code absent;
    pci_ = std::filesystem::read_symlink(std::filesystem::path{device.ibdev_path} / "device", absent).filename();
    set_nonblocking(context_->async_fd);
    domain_ = own(ibv_alloc_pd(context()), "create a protection domain", 0);
}

// The table's first entry is often the default partition, in which a cluster's nodes are only limited members.
void Device::choose_partition() {
    const std::uint32_t wanted = scope_.get<std::uint32_t>(parameters::pkey) & ~full_member;
    for (std::uint16_t index = 0; index < link_.pkey_tbl_len && (pkey_ & full_member) == 0; ++index) {
        __be16 entry = 0;
        const std::uint16_t key = ibv_query_pkey(context(), port_, index, &entry) == 0 ? be16toh(entry) : 0;
        const std::uint32_t partition = key & ~full_member;
        if (partition != 0 && (wanted == 0 || partition == wanted) && (pkey_ == 0 || (key & full_member) != 0)) {
            pkey_ = key;
            pkey_index_ = index;
        }
    }
    if (pkey_ == 0) {
        throw Error{FERRY_ERR_UNSUPPORTED,
                    name_ + " is in no partition" + (wanted != 0 ? " that btl_verbs_pkey names" : "")};
    }
}

std::uint32_t Device::bandwidth() const {
    // Both tables are indexed by the position of the bit that is set in the port attribute.
    constexpr std::array<std::uint32_t, 5> lanes{1, 4, 8, 12, 2};
    constexpr std::array<std::uint32_t, 8> lane_speeds{2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
    const auto pick = [](const auto& table, std::uint8_t field) {
        return table.at(std::min(static_cast<std::size_t>(std::countr_zero(field)), table.size() - 1));
    };
    return pick(lanes, link_.active_width) * pick(lane_speeds, link_.active_speed);
}

GidTable Device::gids() const {
    std::vector<ibv_gid_entry> entries(static_cast<std::size_t>(link_.gid_tbl_len) * limits_.phys_port_cnt);
    const ssize_t count = ibv_query_gid_table(context(), entries.data(), entries.size(), 0);
    if (count < 0) {
        kit::throw_errno("cannot read the GIDs of " + name_, static_cast<int>(-count));
    }
    const std::vector<kit::Ip> subnets = kit::Ip::of_this_host();
    std::vector<Gid> all;
    for (const ibv_gid_entry& entry : std::span{entries}.first(static_cast<std::size_t>(count))) {
        const Gid::Type type = entry.gid_type == IBV_GID_TYPE_ROCE_V2        ? Gid::roce_v2
                               : link_.link_layer == IBV_LINK_LAYER_ETHERNET ? Gid::roce_v1
                                                                             : Gid::infiniband;
        if (entry.port_num == port_) {
            all.push_back({address_of(entry.gid).as_in(subnets), static_cast<std::uint16_t>(entry.gid_index), type});
        }
    }
    // An address holds only a few GIDs, so sort the most useful to the front.
    std::ranges::sort(all, {}, [](const Gid& gid) {
        return std::tuple{gid.type != Gid::roce_v2, gid.address.is_link_local(), gid.address.version, gid.index};
    });
    GidTable table{};
    std::copy_n(all.begin(), std::min(all.size(), table.size()), table.begin());
    return table;
}

void Device::fail(const char* what, std::size_t size, int code) const {
    kit::throw_unpinnable(name_ + " cannot " + what, size, code);
}

Owned<ibv_mr> Device::pin(void* memory, std::size_t size, std::uint64_t iova, unsigned access) const {
    return own(ibv_reg_mr_iova2(domain(), memory, size, iova, access), "pin memory", size);
}

ibv_ah_attr Device::route(const Path& path, const Identity& peer) const {
    ibv_ah_attr route{};
    route.dlid = peer.lid;
    route.sl = scope_.get<std::uint8_t>(parameters::service_level);
    route.port_num = port_;
    route.is_global = path.from.type != Gid::infiniband || (link_.flags & IBV_QPF_GRH_REQUIRED) != 0 ? 1 : 0;
    route.grh.dgid = gid_of(path.to.address);
    route.grh.sgid_index = static_cast<std::uint8_t>(path.from.index);
    route.grh.hop_limit = 64;
    route.grh.traffic_class = scope_.get<std::uint8_t>(parameters::traffic_class);
    return route;
}

void Device::modify(ibv_qp& queue, ibv_qp_attr changes, int mask) const {
    if (const int code = ibv_modify_qp(&queue, &changes, mask | IBV_QP_STATE); code != 0) {
        kit::throw_errno(name_ + " cannot set up a queue pair", code);
    }
}

void Device::connect(ibv_qp& queue, const Path& path, const Identity& peer, std::uint32_t peer_qp) const {
    ibv_qp_attr to{};
    to.qp_state = IBV_QPS_INIT;
    to.port_num = port_;
    to.pkey_index = pkey_index_;
    to.qp_access_flags =
        IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | (has_atomics() ? unsigned{IBV_ACCESS_REMOTE_ATOMIC} : 0U);
    modify(queue, to, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

    to.qp_state = IBV_QPS_RTR;
    to.ah_attr = route(path, peer);
    to.path_mtu = std::min(link_.active_mtu, static_cast<ibv_mtu>(peer.mtu));
    to.dest_qp_num = peer_qp;
    to.max_dest_rd_atomic = std::min(peer.reads, static_cast<std::uint8_t>(std::min(limits_.max_qp_rd_atom, 255)));
    to.min_rnr_timer = 12;  // 0.64 ms
    modify(queue, to,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
               IBV_QP_MIN_RNR_TIMER);

    to.qp_state = IBV_QPS_RTS;
    to.timeout = scope_.get<std::uint8_t>(parameters::ack_timeout);
    to.retry_cnt = 7;
    to.rnr_retry = forever;
    to.max_rd_atomic =
        std::min(to.max_dest_rd_atomic, static_cast<std::uint8_t>(std::min(limits_.max_qp_init_rd_atom, 16)));
    modify(queue, to, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

CompletionQueue::CompletionQueue(const Device& device, std::size_t size)
    : channel_{device.own(ibv_create_comp_channel(device.context()), "create a completion channel", 0)},
      queue_{device.own(ibv_create_cq(device.context(), std::min(static_cast<int>(size), device.limits().max_cqe),
                                      nullptr, channel_.get(), 0),
                        "create a completion queue", 64 * size)} {
    kit::set_own_descriptor(channel_->fd, true);
    set_nonblocking(channel_->fd);
}

void CompletionQueue::arm() const {
    ibv_cq* queue = nullptr;
    for (void* cookie = nullptr; ibv_get_cq_event(channel_.get(), &queue, &cookie) == 0;) {
        ibv_ack_cq_events(queue, 1);
    }
    ibv_req_notify_cq(native(), 0);
}

}  // namespace ferry::verbs

#include "domain.hpp"

#include <ferry/kit/btl.hpp>
#include <ferry/kit/devices.hpp>
#include <ferry/kit/hazard.hpp>

#include "cxi.hpp"
#include "parameters.hpp"

namespace ferry::ofi {
namespace {

using namespace std::chrono_literals;

// A peer may cache its hold on a region to save a key query per access, but deregistration must then recall the hold.
// So the time is short: an eighth of the region's age, since young regions tend to die soon, and at most 10 ms.
constexpr std::chrono::nanoseconds longest_keep = 10ms;
constexpr int age_per_keep = 8;

int mr_mode_of(int forced) {
    const auto bit = [&](parameters::Mode mode, int mr_mode) { return (forced & mode) != 0 ? mr_mode : 0; };
    return bit(parameters::local, FI_MR_LOCAL) | bit(parameters::virt_addr, FI_MR_VIRT_ADDR) |
           bit(parameters::allocated, FI_MR_ALLOCATED) | bit(parameters::prov_key, FI_MR_PROV_KEY) |
           bit(parameters::endpoint, FI_MR_ENDPOINT) | bit(parameters::rma_event, FI_MR_RMA_EVENT) |
           bit(parameters::hmem, FI_MR_HMEM);
}

std::size_t context_size_of(int forced) {
    return (forced & parameters::context2) != 0  ? sizeof(fi_context2)
           : (forced & parameters::context) != 0 ? sizeof(fi_context)
                                                 : 0;
}

std::uint64_t access_of(const ferry_btl_key& key) {
    const auto grant = [&](unsigned any_of, std::uint64_t access) { return (key.access & any_of) != 0 ? access : 0; };
    return FI_WRITE | grant(FERRY_BTL_ACCESS_LOCAL_WRITE | unsigned{FERRY_ACCESS_WRITE}, FI_READ) |
           grant(FERRY_ACCESS_READ | FERRY_ACCESS_ATOMIC, FI_REMOTE_READ) |
           grant(FERRY_ACCESS_WRITE | FERRY_ACCESS_ATOMIC, FI_REMOTE_WRITE);
}

}  // namespace

fi_op op_of(std::uint32_t ferry_op) {
    constexpr std::array<fi_op, FERRY_ATOMIC_OPS> ops{FI_SUM,  FI_BAND,         FI_BOR, FI_BXOR, FI_LAND, FI_LOR,
                                                      FI_LXOR, FI_ATOMIC_WRITE, FI_MIN, FI_MAX,  FI_CSWAP};
    return ops.at(ferry_op);
}

fi_datatype datatype_of(std::uint32_t ferry_type) {
    constexpr std::array<fi_datatype, FERRY_ATOMIC_TYPES> types{FI_INT32,  FI_UINT32, FI_INT64,
                                                                FI_UINT64, FI_FLOAT,  FI_DOUBLE};
    return types.at(ferry_type);
}

Domain::Domain(const Library& library, Device device, int forced, std::uint64_t seed)
    : library_{library},
      device_{std::move(device)},
      mr_mode_{device_.info->domain_attr->mr_mode | mr_mode_of(forced)},
      endpoint_mode_forced_{(mr_mode_ & ~device_.info->domain_attr->mr_mode & FI_MR_ENDPOINT) != 0},
      forced_context_size_{context_size_of(forced)},
      fabric_{library.open_fabric(*device_.info)},
      next_key_{seed} {
    device_.info->domain_attr->mr_mode = mr_mode_;
    device_.info->mode |= ((forced & parameters::context) != 0 ? FI_CONTEXT : 0) |
                          ((forced & parameters::context2) != 0 ? FI_CONTEXT2 : 0);
    domain_ = library.make<fid_domain>("cannot open the domain", [&](auto** made) {
        return fi_domain(fabric_.get(), device_.info.get(), made, nullptr);
    });
    if (device_.quirks.is_cxi) {
        mr_mode_ |= cxi::take_descriptors(*domain_) ? FI_MR_LOCAL : 0;
        refuses_stale_keys_ = cxi::refuse_stale_keys(*domain_);
    }
}

bool Domain::has_atomic(std::uint32_t op, std::uint32_t type) const {
    const auto has = [&](std::uint64_t flags) {
        fi_atomic_attr limits{};
        return fi_query_atomic(native(), datatype_of(type), op_of(op), &limits, flags) == 0;
    };
    return op == FERRY_ATOMIC_CSWAP ? has(FI_COMPARE_ATOMIC) : has(0) && has(FI_FETCH_ATOMIC);
}

void Domain::limit_capabilities(ferry_btl_capabilities& capabilities) const {
    const fi_info& info = *device_.info;
    bool any_atomic = false;
    for (std::uint32_t type = 0; type < FERRY_ATOMIC_TYPES && (info.caps & FI_ATOMIC) != 0; ++type) {
        for (std::uint32_t op = 0; op < FERRY_ATOMIC_OPS; ++op) {
            const bool has = has_atomic(op, type);
            capabilities.atomic_gaps[type] |= static_cast<std::uint16_t>(has ? 0 : 1U << op);
            any_atomic = any_atomic || has;
        }
    }
    const auto keep_if = [&](bool has, std::uint32_t flags) { capabilities.flags &= has ? ~0U : ~flags; };
    keep_if((info.caps & FI_RMA) != 0, FERRY_BTL_PUT | FERRY_BTL_GET);
    keep_if(any_atomic, FERRY_BTL_ATOMICS | FERRY_BTL_FETCHING_ATOMICS);
    keep_if(device_.completes_on_delivery(), FERRY_BTL_RDMA_REMOTE_COMPLETION);
    capabilities.atomic_flags = any_atomic ? capabilities.atomic_flags : 0;
    if (!device_.has_hmem()) {
        kit::remove_memory_kind(capabilities, FERRY_MEMORY_DEVICE);
    }

    const std::uint64_t largest = info.ep_attr->max_msg_size;
    // On TCP a large put is a quarter faster in pieces, which stay in the caches on their way through the kernel.
    capabilities.put_limit =
        std::min({capabilities.put_limit, largest, device_.quirks.runs_on_tcp ? largest_stage : largest});
    capabilities.get_limit = std::min({capabilities.get_limit, largest, stages_gets() ? largest_stage : largest});
    // The default is for TCP; any other value is the user's.
    const bool is_on_nic = capabilities.max_send_size == longest_message && !device_.quirks.runs_on_tcp;
    capabilities.max_send_size = std::min(
        {capabilities.max_send_size, largest - 2 * sizeof(Header), is_on_nic ? usual_message_on_nic : longest_message});
    capabilities.bandwidth = capabilities.bandwidth != 0 ? capabilities.bandwidth : device_.bandwidth;
    capabilities.needs_target = info.domain_attr->data_progress != FI_PROGRESS_AUTO && !device_.quirks.is_cxi ? 1 : 0;
}

Owned<fid_mr> Domain::pin(std::span<std::byte> memory, std::uint64_t access, fid_ep* endpoint, std::optional<int> gpu) {
    const std::size_t key_size = device_.info->domain_attr->mr_key_size;
    const std::uint64_t key_mask = key_size % 8 == 0 ? UINT64_MAX >> 1U : (std::uint64_t{1} << 8 * key_size) - 1;
    const iovec whole{memory.data(), memory.size()};
    fi_mr_attr attributes{};
    attributes.mr_iov = &whole;
    attributes.iov_count = 1;
    attributes.access = access;
    attributes.iface = gpu ? FI_HMEM_CUDA : FI_HMEM_SYSTEM;
    attributes.device.cuda = gpu.value_or(0);
    fid_mr* made = nullptr;
    int result = -FI_ENOKEY;
    // A short key may have wrapped round to one that is in use.
    for (int attempt = 0; result == -FI_ENOKEY && attempt < 1000; ++attempt) {
        attributes.requested_key = next_key_++ & key_mask;
        result = gpu ? fi_mr_regattr(native(), &attributes, 0, &made)
                     : fi_mr_reg(native(), memory.data(), memory.size(), access, 0, attributes.requested_key, 0, &made,
                                 nullptr);
    }
    if (result < 0 && result > -FI_ERRNO_OFFSET) {
        kit::throw_unpinnable(std::string{device_.name()} + " cannot pin memory", memory.size(), -result);
    }
    library_.check(result, "cannot register memory");
    Owned<fid_mr> pinned{made};
    if (has_mode(FI_MR_ENDPOINT)) {
        const auto tolerated = [&](int status) { return endpoint_mode_forced_ && status == -FI_ENOSYS ? 0 : status; };
        library_.check(tolerated(fi_mr_bind(made, &endpoint->fid, 0)), "cannot bind memory to its endpoint");
        library_.check(tolerated(fi_mr_enable(made)), "cannot enable registered memory");
    }
    return pinned;
}

std::uint64_t Domain::add_region(const ferry_btl_key& key, fid_ep* endpoint, std::optional<int> gpu) {
    const std::uint32_t granted = key.access & unsigned{FERRY_ACCESS_ALL};
    const bool one_sided = (device_.info->caps & (FI_RMA | FI_ATOMIC)) != 0;
    Region region{
        nullptr, {{key.stamp, key.slot}, key.address, key.size, 0, granted, 0}, Clock::now(), kit::is_brief(key)};
    if (one_sided && key.size != 0 && (granted != 0 || has_mode(FI_MR_LOCAL) || gpu)) {
        region.pinned = pin({reinterpret_cast<std::byte*>(key.address), key.size}, access_of(key), endpoint, gpu);
        region.info.remote_key = fi_mr_key(region.pinned.get());
    }
    const std::scoped_lock lock{mutex_};
    return regions_.emplace(key.stamp, std::move(region)).first->second.info.remote_key;
}

bool Domain::try_remove_region(const ferry_btl_key& key) {
    std::unique_lock lock{mutex_};
    const auto found = regions_.find(key.stamp);
    if (found->second.holders != 0) {
        recalls_ += std::exchange(found->second.recalled, true) ? 0 : 1;
        return false;
    }
    const auto ending = regions_.extract(found);
    lock.unlock();
    return true;
}

void Domain::release(RegionId key, std::uint32_t holds) noexcept {
    const std::scoped_lock lock{mutex_};
    regions_.find(key.stamp)->second.holders -= holds;
}

bool Domain::is_recalled(RegionId key) {
    const std::scoped_lock lock{mutex_};
    return regions_.at(key.stamp).recalled;
}

void* Domain::descriptor_of(const ferry_btl_key& key) {
    const std::scoped_lock lock{mutex_};
    return fi_mr_desc(regions_.at(key.stamp).pinned.get());
}

RegionInfo Domain::query_region(RegionId key) {
    const std::scoped_lock lock{mutex_};
    const auto found = regions_.find(key.stamp);
    if (found == regions_.end() || found->second.info.key != key || found->second.recalled) {
        return {key, 0, 0, 0, 0, 0};
    }
    Region& region = found->second;
    const auto keep = std::min<std::chrono::nanoseconds>((Clock::now() - region.since) / age_per_keep, longest_keep);
    region.info.keep_ns = region.is_brief ? 0 : static_cast<std::uint32_t>(keep.count());
    region.holders += region.info.access != 0 ? 1 : 0;
    return region.info;
}

}  // namespace ferry::ofi

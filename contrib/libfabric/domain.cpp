#include "domain.hpp"

#include "endpoint.hpp"
#include "info.hpp"

namespace ferry::fi {
namespace {

void register_by_attributes(Domain& domain, const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** region) {
    require(attributes != nullptr && region != nullptr, FI_EINVAL, "the attributes or the result are NULL");
    allow_flags(flags, domain.has_hmem() ? FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC : 0);
    require(attributes->iov_count == 1 && attributes->mr_iov != nullptr, FI_EINVAL, "a region has one buffer");
    require(attributes->offset == 0, FI_EINVAL, "the offset of a region must be 0");
    // Without FI_HMEM the field is ignored, and an old program's struct lacks it.
    if (domain.has_hmem() && attributes->iface != FI_HMEM_SYSTEM) {
        domain.expect_devices(attributes->iface);
    }
    *region = new MemoryRegion{domain, *attributes};
}

void register_vector(Domain& domain, const iovec* buffers, std::size_t count, std::uint64_t access,
                     std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** region, void* context) {
    fi_mr_attr attributes{};
    attributes.mr_iov = buffers;
    attributes.iov_count = count;
    attributes.access = access;
    attributes.offset = offset;
    attributes.requested_key = key;
    attributes.context = context;
    register_by_attributes(domain, &attributes, flags, region);
}

void register_buffer(Domain& domain, const void* memory, std::size_t size, std::uint64_t access, std::uint64_t offset,
                     std::uint64_t key, std::uint64_t flags, fid_mr** region, void* context) {
    const iovec whole{const_cast<void*>(memory), size};
    register_vector(domain, &whole, 1, access, offset, key, flags, region, context);
}

constinit fi_ops_mr region_table{.size = sizeof(fi_ops_mr),
                                 .reg = entry<Domain, register_buffer>,
                                 .regv = entry<Domain, register_vector>,
                                 .regattr = entry<Domain, register_by_attributes>};

constinit fi_ops_domain table{.size = sizeof(fi_ops_domain),
                              .av_open = entry<Domain, open<AddressVector, Domain, fi_av_attr, fid_av>>,
                              .cq_open = entry<Domain, open<CompletionQueue, Domain, fi_cq_attr, fid_cq>>,
                              .endpoint = entry<Domain, open<Endpoint, Domain, fi_info, fid_ep>>,
                              .scalable_ep = absent,
                              .cntr_open = entry<Domain, open<Counter, Domain, fi_cntr_attr, fid_cntr>>,
                              .poll_open = absent,
                              .stx_ctx = absent,
                              .srx_ctx = absent,
                              .query_atomic = query_atomic,
                              .query_collective = absent,
                              .endpoint2 = absent};

const fi_domain_attr& attributes_of(const fi_info& info) {
    if (const std::string reason = why_not(info); !reason.empty()) {
        throw Failure{FI_EINVAL, reason};
    }
    require(info.domain_attr != nullptr, FI_EINVAL, "the fi_info has no domain_attr");
    return *info.domain_attr;
}

}  // namespace

Domain::Domain(Fabric& fabric, const fi_info& info, void* context)
    : Object{FI_CLASS_DOMAIN, context, operations_of<Domain>},
      fabric_{use(fabric)},
      threading_{attributes_of(info).threading},
      av_type_{info.domain_attr->av_type},
      progresses_itself_{info.domain_attr->data_progress == FI_PROGRESS_AUTO},
      has_hmem_{(info.caps & FI_HMEM) != 0},
      registers_devices_{has_hmem_ && (info.domain_attr->mr_mode & FI_MR_HMEM) != 0},
      mutex_{shares_objects()} {
    ops = &table;
    mr = &region_table;
}

int Domain::bind(struct fid* other, std::uint64_t flags) {
    require(other->fclass == FI_CLASS_EQ, FI_EINVAL, "only an event queue binds to a domain");
    allow_flags(flags, 0);
    return 0;
}

void Domain::add(Endpoint& endpoint) {
    const std::scoped_lock lock{mutex_};
    endpoints_.push_back(&endpoint);
    if (expects_devices_) {
        endpoint.expect_devices();
    }
    for (const auto& [key, region] : regions_) {
        region->register_with(endpoint.context());
    }
}

void Domain::remove(Endpoint& endpoint) noexcept {
    const std::scoped_lock lock{mutex_};
    std::erase(endpoints_, &endpoint);
    for (const auto& [key, region] : regions_) {
        region->registrations_.erase(&endpoint.context());
    }
}

void Domain::expect_devices(fi_hmem_iface interface) {
    require(interface == FI_HMEM_CUDA, FI_ENOSYS, "the only device memory that ferry takes is FI_HMEM_CUDA");
    const std::scoped_lock lock{mutex_};
    if (announces_devices() && !std::exchange(expects_devices_, true)) {
        std::ranges::for_each(endpoints_, &Endpoint::expect_devices);
    }
}

void Domain::add(MemoryRegion& region) {
    const std::scoped_lock lock{mutex_};
    require(region.key != FI_KEY_NOTAVAIL, FI_EKEYREJECTED, "FI_KEY_NOTAVAIL cannot be a region's key");
    require(!regions_.contains(region.key), FI_ENOKEY, "another region of this domain has the requested key");
    require(regions_.size() < most_regions, FI_ENOMEM, "the domain has mr_cnt regions already");
    for (const Endpoint* endpoint : endpoints_) {
        region.register_with(endpoint->context());
    }
    regions_.emplace(region.key, &region);
}

void Domain::remove(MemoryRegion& region) noexcept {
    const std::scoped_lock lock{mutex_};
    region.registrations_.clear();
    regions_.erase(region.key);
}

MemoryRegion::MemoryRegion(Domain& domain, const fi_mr_attr& attributes)
    : Object{FI_CLASS_MR, attributes.context, operations_of<MemoryRegion>},
      domain_{use(domain)},
      memory_{*attributes.mr_iov},
      access_{((attributes.access & FI_REMOTE_READ) != 0 ? unsigned{FERRY_ACCESS_READ} : 0U) |
              ((attributes.access & FI_REMOTE_WRITE) != 0 ? FERRY_ACCESS_WRITE | FERRY_ACCESS_ATOMIC : 0U)} {
    require(memory_.iov_len <= UINTPTR_MAX - reinterpret_cast<std::uintptr_t>(memory_.iov_base), FI_EINVAL,
            "the region reaches beyond the last address");
    mem_desc = this;
    key = attributes.requested_key;
    if (access_ != 0) {
        domain.add(*this);
    }
}

MemoryRegion::~MemoryRegion() {
    if (access_ != 0) {
        domain_->remove(*this);
    }
}

void MemoryRegion::register_with(ferry_context& context) {
    const ferry_region_options options{sizeof options, access_, 0, 0, 0};
    auto& registration = registrations_.try_emplace(&context, nullptr, ferry_deregister).first->second;
    ferry_region* region = nullptr;
    check(ferry_register_named(&context, memory_.iov_base, memory_.iov_len, key, &options, &region));
    registration.reset(region);
}

}  // namespace ferry::fi

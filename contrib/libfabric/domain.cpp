#include "domain.hpp"

#include "endpoint.hpp"
#include "info.hpp"

namespace ferry::fi {
namespace {

void register_by_attributes(Domain& domain, const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** region) {
    require(attributes != nullptr && region != nullptr, FI_EINVAL, "the attributes or the result are NULL");
    allow_flags(flags, 0);
    require(attributes->iov_count == 1 && attributes->mr_iov != nullptr, FI_EINVAL, "a region has one buffer");
    require(attributes->offset == 0, FI_EINVAL, "the offset of a region must be 0");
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
      mutex_{shares_objects()} {
    ops = &table;
    mr = &region_table;
}

int Domain::bind(struct fid* other, std::uint64_t flags) {
    require(other->fclass == FI_CLASS_EQ, FI_EINVAL, "only an event queue binds to a domain");
    allow_flags(flags, 0);
    return 0;
}

void Domain::add(ferry_context& context) {
    const std::scoped_lock lock{mutex_};
    contexts_.push_back(&context);
    for (const auto& [key, region] : regions_) {
        region->register_with(context);
    }
}

void Domain::remove(ferry_context& context) noexcept {
    const std::scoped_lock lock{mutex_};
    std::erase(contexts_, &context);
    for (const auto& [key, region] : regions_) {
        region->registrations_.erase(&context);
    }
}

void Domain::add(MemoryRegion& region) {
    const std::scoped_lock lock{mutex_};
    require(region.key != FI_KEY_NOTAVAIL, FI_EKEYREJECTED, "FI_KEY_NOTAVAIL cannot be a region's key");
    require(!regions_.contains(region.key), FI_ENOKEY, "another region of this domain has the requested key");
    require(regions_.size() < most_regions, FI_ENOMEM, "the domain has mr_cnt regions already");
    for (ferry_context* context : contexts_) {
        region.register_with(*context);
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

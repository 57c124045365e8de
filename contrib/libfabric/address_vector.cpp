#include "address_vector.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <span>

namespace ferry::fi {
namespace {

const char* to_text(fid_av*, const void* name, char* text, std::size_t* size) noexcept {
    constexpr std::string_view scheme = "ferry://";
    std::array<char, scheme.size() + 2 * sizeof(Name) + 1> whole{};
    char* next = whole.data() + scheme.copy(whole.data(), scheme.size());
    for (const unsigned char byte : *static_cast<const Name*>(name)) {
        next += std::snprintf(next, 3, "%02x", byte);
    }
    std::snprintf(text, *size, "%s", whole.data());
    *size = whole.size();
    return text;
}

constinit fi_ops_av table{.size = sizeof(fi_ops_av),
                          .insert = entry<AddressVector, &AddressVector::insert>,
                          .insertsvc = absent,
                          .insertsym = absent,
                          .remove = entry<AddressVector, &AddressVector::remove>,
                          .lookup = entry<AddressVector, &AddressVector::look_up>,
                          .straddr = to_text,
                          .av_set = absent};

}  // namespace

AddressVector::AddressVector(Domain& domain, fi_av_attr& attributes, void* context)
    : Object{FI_CLASS_AV, context, operations_of<AddressVector>},
      domain_{use(domain)},
      mutex_{domain.shares_objects()} {
    require(attributes.name == nullptr, FI_ENOSYS, "ferry's address vectors are not shared between processes");
    require((attributes.flags & ~FI_SYMMETRIC) == 0, FI_ENOSYS, "an address vector has no flag but FI_SYMMETRIC");
    if (attributes.type == FI_AV_UNSPEC) {
        attributes.type = domain.av_type() != FI_AV_UNSPEC ? domain.av_type() : FI_AV_TABLE;
    }
    ops = &table;
}

int AddressVector::insert(const void* names, std::size_t count, fi_addr_t* addresses, std::uint64_t flags,
                          void* context) {
    allow_flags(flags, FI_MORE | FI_SYNC_ERR);
    require(names != nullptr || count == 0, FI_EINVAL, "the names to insert are NULL");
    int* const errors = (flags & FI_SYNC_ERR) != 0 ? static_cast<int*>(context) : nullptr;
    const std::scoped_lock lock{mutex_};
    int inserted = 0;
    for (std::size_t index = 0; index < count; ++index) {
        const Name& name = static_cast<const Name*>(names)[index];
        const bool is_valid = ferry_check_address(name.data(), name.size()) == FERRY_DONE;
        if (!is_valid) {
            alert(("cannot insert a name into an address vector: " + std::string{ferry_last_error()}).c_str());
        }
        const fi_addr_t address = is_valid ? add(name) : FI_ADDR_NOTAVAIL;
        inserted += is_valid ? 1 : 0;
        if (addresses != nullptr) {
            addresses[index] = address;
        }
        if (errors != nullptr) {
            errors[index] = is_valid ? 0 : FI_EINVAL;
        }
    }
    return inserted;
}

// It takes the lowest free index.
fi_addr_t AddressVector::add(const Name& name) {
    ++version_;
    if (free_.empty()) {
        names_.emplace_back(name);
        return names_.size() - 1;
    }
    const fi_addr_t address = free_.extract(free_.begin()).value();
    names_[address] = name;
    rewritten_at_ = version_;
    return address;
}

void AddressVector::remove(const fi_addr_t* addresses, std::size_t count, std::uint64_t flags) {
    allow_flags(flags, 0);
    const std::scoped_lock lock{mutex_};
    const std::span removed{addresses, count};
    require(std::ranges::all_of(removed, [&](fi_addr_t address) { return address < names_.size() && names_[address]; }),
            FI_EINVAL, "an address to remove is not in the address vector");
    for (const fi_addr_t address : removed) {
        free_.insert(address);
        names_[address].reset();
        rewritten_at_ = ++version_;
    }
}

void AddressVector::look_up(fi_addr_t address, void* name, std::size_t* size) {
    const std::scoped_lock lock{mutex_};
    require(address < names_.size() && names_[address], FI_EINVAL, "the address is not in the address vector");
    std::copy_n(names_[address]->begin(), std::min(*size, sizeof(Name)), static_cast<unsigned char*>(name));
    *size = sizeof(Name);
}

void Peers::update() {
    const std::scoped_lock lock{vector_->mutex_};
    if (vector_->rewritten_at_ > version_) {
        peers_.clear();
        addresses_.clear();
    }
    for (fi_addr_t address = peers_.size(); address < vector_->names_.size(); ++address) {
        std::uint32_t rank = no_rank;
        if (const std::optional<Name>& name = vector_->names_[address]) {
            check(ferry_add_peer(&context_, name->data(), name->size(), &rank));
            addresses_.resize(std::max<std::size_t>(addresses_.size(), rank + 1), FI_ADDR_NOTAVAIL);
            addresses_[rank] = std::min(addresses_[rank], address);
        }
        peers_.push_back({rank});
    }
    version_ = vector_->version_;
}

}  // namespace ferry::fi

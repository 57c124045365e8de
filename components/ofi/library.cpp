#include "library.hpp"

#include <strings.h>

#include <algorithm>

#include <ferry/kit/foreign.hpp>
#include <ferry/kit/posix.hpp>

#ifndef FERRY_OFI_LIBDIR
#define FERRY_OFI_LIBDIR "."
#endif

namespace ferry::ofi {
namespace {

// OFI_GETINFO_HIDDEN, by which libfabric's own providers find those that FI_PROVIDER leaves out.
constexpr std::uint64_t include_hidden = std::uint64_t{1} << 60U;

}  // namespace

bool hides_other_providers() {
    const char* const filter = std::getenv("FI_PROVIDER");
    return filter != nullptr && strcasecmp(filter, own_provider) == 0;
}

Library::Library(const std::string& file) {
    const kit::ForeignLibrary library = file.empty()
                                            ? kit::ForeignLibrary{"libfabric.so.1", FERRY_OFI_LIBDIR "/libfabric.so.1"}
                                            : kit::ForeignLibrary{file.c_str()};
    version_ = library.find<decltype(fi_version)>("fi_version")();
    getinfo_ = library.find<decltype(fi_getinfo)>("fi_getinfo");
    dupinfo_ = library.find<decltype(fi_dupinfo)>("fi_dupinfo");
    freeinfo_ = library.find<decltype(fi_freeinfo)>("fi_freeinfo");
    fabric_ = library.find<decltype(fi_fabric)>("fi_fabric");
    strerror_ = library.find<decltype(fi_strerror)>("fi_strerror");
}

std::string Library::version() const {
    return std::to_string(FI_MAJOR(version_)) + "." + std::to_string(FI_MINOR(version_));
}

Info Library::copy(const fi_info* info) const {
    Info made{dupinfo_(info), freeinfo_};
    if (!made) {
        throw std::bad_alloc{};
    }
    return made;
}

// A version promises the sizes of the structs that ferry passes. Those are the same in 1.18 as in earlier headers, but
// not in all later ones.
std::uint32_t Library::api_version() const {
    return std::min(version_,
                    std::max<std::uint32_t>(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), api_with_efa_rdma));
}

Info Library::find(const fi_info& hints) const {
    fi_info* found = nullptr;
    const int result =
        getinfo_(api_version(), nullptr, nullptr, hides_other_providers() ? include_hidden : 0, &hints, &found);
    check(result == -FI_ENODATA ? 0 : result, "cannot list libfabric's providers");
    return {found, freeinfo_};
}

Owned<fid_fabric> Library::open_fabric(const fi_info& info) const {
    return make<fid_fabric>("cannot open the fabric",
                            [&](auto** made) { return fabric_(info.fabric_attr, made, nullptr); });
}

std::string Library::describe(long result) const {
    const int code = static_cast<int>(std::abs(result));
    return code < FI_ERRNO_OFFSET ? kit::explain_errno(code) : strerror_(code);
}

void Library::check(long result, const char* what) const {
    if (result <= -FI_ERRNO_OFFSET) {
        throw Error{FERRY_ERR_SYSTEM, what + (": " + describe(result))};
    }
    if (result < 0) {
        kit::throw_errno(what, static_cast<int>(-result));
    }
}

}  // namespace ferry::ofi

// libfabric, loaded on demand. All but these few of its functions are inline calls through its objects.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <memory>
#include <string>

namespace ferry::ofi {

/// The provider that runs on ferry, and that this component must never use.
inline constexpr const char* own_provider = "ferry";

/// Whether FI_PROVIDER names that one alone. A layered provider then cannot open its core.
bool hides_other_providers();

/// From this version of the API on, efa uses its device's RDMA on every kind of instance.
inline constexpr std::uint32_t api_with_efa_rdma = FI_VERSION(1, 18);

using Info = std::unique_ptr<fi_info, void (*)(fi_info*)>;

struct Close {
    template <class Object>
    void operator()(Object* object) const {
        fi_close(&object->fid);
    }
};

template <class Object>
using Owned = std::unique_ptr<Object, Close>;

class Library {
public:
    /// An empty `file` means the usual one.
    explicit Library(const std::string& file);

    /// Such as "1.17".
    [[nodiscard]] std::string version() const;
    /// The version of the API that ferry asks for.
    [[nodiscard]] std::uint32_t api_version() const;
    [[nodiscard]] unsigned major_version() const { return FI_MAJOR(version_); }
    /// Duplicates `info`; null gives an empty one. The library must allocate it, since its size varies with the
    /// version.
    [[nodiscard]] Info copy(const fi_info* info) const;
    /// Calls fi_getinfo. The result is null if nothing matches. FI_PROVIDER=ferry is ignored, since it would hide
    /// the providers that ferry's own runs on.
    [[nodiscard]] Info find(const fi_info& hints) const;
    [[nodiscard]] Owned<fid_fabric> open_fabric(const fi_info& info) const;

    [[nodiscard]] std::string describe(long result) const;
    /// Throws if a result is negative.
    void check(long result, const char* what) const;

    /// Calls open(&object), checks the result, and returns the object with an owner.
    template <class Object, class Open>
    [[nodiscard]] Owned<Object> make(const char* what, Open open) const {
        Object* object = nullptr;
        check(open(&object), what);
        return Owned<Object>{object};
    }

private:
    std::uint32_t version_;
    decltype(&fi_getinfo) getinfo_;
    decltype(&fi_dupinfo) dupinfo_;
    decltype(&fi_freeinfo) freeinfo_;
    decltype(&fi_fabric) fabric_;
    decltype(&fi_strerror) strerror_;
};

}  // namespace ferry::ofi

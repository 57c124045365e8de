#pragma once

#include <rdma/fi_domain.h>

#include <map>
#include <unordered_map>
#include <vector>

#include "fabric.hpp"

namespace ferry::fi {

class Endpoint;
class MemoryRegion;

/// It opens no device. Each of its endpoints has a context, and it keeps its memory regions registered with them all.
class Domain final : public Object<fid_domain> {
public:
    Domain(Fabric& fabric, const fi_info& info, void* context);

    [[nodiscard]] std::uint32_t api_version() const { return fabric_->api_version; }
    [[nodiscard]] bool has_hmem() const { return has_hmem_; }
    [[nodiscard]] fi_av_type av_type() const { return av_type_; }
    [[nodiscard]] bool progresses_itself() const { return progresses_itself_; }
    /// Whether the program may use an endpoint, or what it completes to, from several threads at once.
    [[nodiscard]] bool shares_endpoints() const { return shares_objects() && threading_ != FI_THREAD_COMPLETION; }
    /// Whether it may use different objects at once.
    [[nodiscard]] bool shares_objects() const { return threading_ != FI_THREAD_DOMAIN; }

    static int bind(struct fid* other, std::uint64_t flags);

    /// Whether an endpoint with FI_HMEM can take all buffers for the host's, until one on a device is registered.
    [[nodiscard]] bool announces_devices() const { return registers_devices_ && threading_ != FI_THREAD_COMPLETION; }

    // These take the endpoints' locks.
    void add(Endpoint& endpoint);
    void remove(Endpoint& endpoint) noexcept;
    /// For the registration of a buffer on a device.
    void expect_devices(fi_hmem_iface interface);
    /// For a region that peers may access.
    void add(MemoryRegion& region);
    void remove(MemoryRegion& region) noexcept;

private:
    Use<Fabric> fabric_;
    fi_threading threading_;
    fi_av_type av_type_;
    bool progresses_itself_;
    bool has_hmem_;
    bool registers_devices_;
    bool expects_devices_ = false;
    OptionalMutex mutex_;
    std::vector<Endpoint*> endpoints_;
    std::unordered_map<std::uint64_t, MemoryRegion*> regions_;  // by key
};

/// A named region in each endpoint's context; the name is its key.
class MemoryRegion final : public Object<fid_mr> {
public:
    MemoryRegion(Domain& domain, const fi_mr_attr& attributes);
    MemoryRegion(const MemoryRegion&) = delete;
    MemoryRegion& operator=(const MemoryRegion&) = delete;
    ~MemoryRegion();

    /// Binding to an endpoint, enabling and refreshing all have nothing to do.
    static int bind(struct fid* other, std::uint64_t) { return other->fclass == FI_CLASS_EP ? 0 : -FI_ENOSYS; }
    static int control(int command, void*) { return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS; }

private:
    friend class Domain;

    void register_with(ferry_context& context);

    Use<Domain> domain_;
    iovec memory_;
    std::uint32_t access_;  // ferry_access bits
    std::map<ferry_context*, std::unique_ptr<ferry_region, decltype(&ferry_deregister)>> registrations_;
};

}  // namespace ferry::fi

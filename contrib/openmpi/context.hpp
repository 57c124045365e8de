// What the BTL and the PML each start with: a context with one worker, whose address travels by Open MPI's modex.
#pragma once

#include <memory>
#include <optional>

#include <ferry/ferry.h>

#include "opal.hpp"

namespace ferry::openmpi {

/// Throws ferry's last error.
void check(ferry_status status);

class Context {
public:
    /// Throws if ferry cannot start. The component names the address in the modex.
    Context(mca_base_component_t& component, std::uint32_t worker_flags);

    [[nodiscard]] ferry_context* native() const { return context_.get(); }
    /// Null once it has ended.
    [[nodiscard]] ferry_worker* worker() const { return worker_.get(); }
    void end_worker() { worker_.reset(); }

    /// Nothing if the process does not use this component.
    [[nodiscard]] std::optional<ferry_peer> add_peer(const opal_proc_t& process) const;

private:
    mca_base_component_t& component_;
    std::unique_ptr<ferry_context, decltype(&ferry_context_destroy)> context_{nullptr, &ferry_context_destroy};
    std::unique_ptr<ferry_worker, decltype(&ferry_worker_destroy)> worker_{nullptr, &ferry_worker_destroy};
};

}  // namespace ferry::openmpi

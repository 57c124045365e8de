// The extensions of Slingshot's provider, as fi_cxi(7) gives them. Only its own builds install their header.
#pragma once

#include <rdma/fi_domain.h>

namespace ferry::ofi::cxi {

inline constexpr int first_command = -(0xccc << 16);
inline constexpr int set_mr_match_events = first_command + 3;
inline constexpr int set_optimized_mrs = first_command + 5;

inline constexpr const char* domain_operations_name = "dom_ops_v3";

struct DomainOperations {
    void* read_counter;
    void* topology;
    int (*enable_hybrid_mr_desc)(fid* domain, bool enable);
};

/// By default the provider ignores descriptors, and pins a buffer for each operation. Returns whether it now takes
/// them.
inline bool take_descriptors(fid_domain& domain) {
    void* found = nullptr;
    return fi_open_ops(&domain.fid, domain_operations_name, 0, &found, nullptr) == 0 &&
           static_cast<DomainOperations*>(found)->enable_hybrid_mr_desc(&domain.fid, true) == 0;
}

/// By default a closed region stays accessible while its pages are cached, and its key is given to the next. Returns
/// whether a stale key is now refused.
inline bool refuse_stale_keys(fid_domain& domain) {
    bool on = true;
    bool off = false;
    return fi_control(&domain.fid, set_mr_match_events, &on) == 0 &&
           fi_control(&domain.fid, set_optimized_mrs, &off) == 0;
}

}  // namespace ferry::ofi::cxi

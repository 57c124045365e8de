// The BTL that Open MPI loads: the component, and its one module.
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "messages.hpp"
#include "one_sided.hpp"
#include "transport.hpp"

extern "C" FERRY_EXPORT mca_btl_base_component_t mca_btl_ferry_component;

namespace ferry::openmpi {
namespace {

mca_btl_base_module_t the_module{};

// A process reaches itself too, which osc/rdma requires. Another BTL may take those that ferry cannot reach.
int add_processes(mca_btl_base_module_t* /*module*/, std::size_t count, opal_proc_t** processes, Endpoint** endpoints,
                  opal_bitmap_t* reachable) noexcept {
    for (std::size_t index = 0; index < count; ++index) {
        endpoints[index] = nullptr;
        try {
            endpoints[index] = transport->add_peer(*processes[index]);
        } catch (const std::exception& problem) {
            opal_output(0, "btl ferry: %s", problem.what());
        }
        if (endpoints[index] != nullptr && reachable != nullptr) {
            opal_bitmap_set_bit(reachable, static_cast<int>(index));
        }
    }
    return OPAL_SUCCESS;
}

int finalize(mca_btl_base_module_t* /*module*/) noexcept {
    if (transport != nullptr) {
        transport->close();
        delete std::exchange(transport, nullptr);
    }
    return OPAL_SUCCESS;
}

int register_parameters() noexcept {
    the_module = {};
    the_module.btl_component = &mca_btl_ferry_component;
    the_module.btl_exclusivity = MCA_BTL_EXCLUSIVITY_HIGH + 1;  // above vader's
    the_module.btl_latency = 1;
    the_module.btl_bandwidth = 100'000;
    // ferry chooses who performs a window's atomics by the peers that it knows when the window is made.
    the_module.btl_flags = MCA_BTL_FLAGS_SINGLE_ADD_PROCS;
    the_module.btl_add_procs = add_processes;
    the_module.btl_del_procs = [](mca_btl_base_module_t*, std::size_t, opal_proc_t**, Endpoint**) -> int {
        return OPAL_SUCCESS;
    };
    the_module.btl_register_error = [](mca_btl_base_module_t*, mca_btl_base_module_error_cb_fn_t listener) -> int {
        transport->report_errors_to(listener);
        return OPAL_SUCCESS;
    };
    the_module.btl_finalize = finalize;
    offer_messages(the_module);
    offer_one_sided(the_module);
    return mca_btl_base_param_register(&mca_btl_ferry_component.btl_version, &the_module);
}

void check_limits() {
    for (const auto& [name, size] : {std::pair{"eager_limit", the_module.btl_eager_limit},
                                     std::pair{"rndv_eager_limit", the_module.btl_rndv_eager_limit},
                                     std::pair{"max_send_size", the_module.btl_max_send_size}}) {
        if (size > FERRY_MAX_MESSAGE) {
            throw std::runtime_error{std::string{"btl_ferry_"} + name + " is " + std::to_string(size) +
                                     ", but may be at most " + std::to_string(FERRY_MAX_MESSAGE)};
        }
    }
}

mca_btl_base_module_t** initialize(int* count, bool /*progress_threads*/, bool /*mpi_threads*/) noexcept {
    *count = 0;
    try {
        check_limits();
        transport = new Transport{the_module};
        receive_messages();
        auto** const modules = static_cast<mca_btl_base_module_t**>(std::malloc(sizeof(void*)));  // Open MPI frees it
        if (modules == nullptr) {
            throw std::bad_alloc{};
        }
        modules[0] = &the_module;
        *count = 1;
        return modules;
    } catch (const std::exception& problem) {
        opal_output(0, "btl ferry cannot start: %s", problem.what());
        finalize(&the_module);
        return nullptr;
    }
}

int progress() noexcept { return transport != nullptr ? transport->progress() : 0; }

}  // namespace
}  // namespace ferry::openmpi

mca_btl_base_component_t mca_btl_ferry_component = []() noexcept {
    mca_btl_base_component_t component{};
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
    component.btl_version = {MCA_BTL_DEFAULT_VERSION("ferry")};
#pragma GCC diagnostic pop
    component.btl_version.mca_register_component_params = ferry::openmpi::register_parameters;
    component.btl_init = ferry::openmpi::initialize;
    component.btl_progress = ferry::openmpi::progress;
    return component;
}();

// The PML that Open MPI loads. It leaves matching and protocols to ferry's tagged messages, where ob1 over the BTL has
// its own. Windows stay with the BTL, which has a context of its own.
//
//   calls.cpp       the calls of Open MPI's table
//   request.cpp     requests, and how MPI's envelope fits ferry's tag
//   transport.cpp   the worker, its lock, and the sends that wait for room
//   data.cpp        packing of datatypes
#include "calls.hpp"
#include "transport.hpp"

extern "C" FERRY_EXPORT mca_pml_base_component_t mca_pml_ferry_component;

namespace ferry::openmpi::pml {
namespace {

mca_pml_base_module_t the_module{};

// Open MPI tries a PML that it does not know only when its pml parameter names that.
mca_pml_base_module_t* initialize(int* priority, bool /*progress_threads*/, bool /*mpi_threads*/) noexcept {
    try {
        if (opal_cuda_support) {
            throw std::runtime_error{
                "this Open MPI may pass GPU buffers, which pml ferry does not support; use pml ob1 with btl ferry, or "
                "set opal_cuda_support to 0"};
        }
        transport = new Transport{mca_pml_ferry_component.pmlm_version};
    } catch (const std::exception& problem) {
        opal_output(0, "pml ferry cannot start: %s", problem.what());
        return nullptr;
    }
    offer_calls(the_module);
    the_module.pml_add_procs = [](ompi_proc_t** processes, std::size_t count) {
        return mca_pml_base_pml_check_selected("ferry", processes, count);
    };
    the_module.pml_del_procs = [](ompi_proc_t**, std::size_t) -> int { return OMPI_SUCCESS; };
    the_module.pml_enable = [](bool) -> int { return OMPI_SUCCESS; };
    the_module.pml_dump = [](ompi_communicator_t*, int) -> int { return OMPI_ERR_NOT_IMPLEMENTED; };
    the_module.pml_progress = [] { return transport != nullptr ? transport->progress() : 0; };
    *priority = 100;
    return &the_module;
}

int finalize() noexcept {
    delete transport;  // its last callbacks still use the variable
    transport = nullptr;
    Request::free_pool();
    return OMPI_SUCCESS;
}

}  // namespace
}  // namespace ferry::openmpi::pml

mca_pml_base_component_t mca_pml_ferry_component = []() noexcept {
    mca_pml_base_component_t component{};
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
    component.pmlm_version = {MCA_PML_BASE_VERSION_2_0_0, .mca_component_name = "ferry",
                              .mca_component_minor_version = 1};
#pragma GCC diagnostic pop
    component.pmlm_init = ferry::openmpi::pml::initialize;
    component.pmlm_finalize = ferry::openmpi::pml::finalize;
    return component;
}();

#include "context.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <stdexcept>

namespace ferry::openmpi {
namespace {

ferry_bootstrap describe_job() {
    const opal_process_name_t me = opal_proc_local_get()->proc_name;
    opal_process_name_t anyone{me.jobid, OPAL_VPID_WILDCARD};
    ferry_bootstrap job{};
    std::uint32_t* size = &job.size;
    int status = OPAL_SUCCESS;
    OPAL_MODEX_RECV_VALUE(status, OPAL_PMIX_JOB_SIZE, &anyone, &size, OPAL_UINT32);
    if (status != OPAL_SUCCESS) {
        throw std::runtime_error{"the launcher does not say how large the job is"};
    }
    job.struct_size = sizeof job;
    job.rank = me.vpid;
    job.job = me.jobid;
    job.local_size = static_cast<std::uint32_t>(opal_process_info.num_local_peers + 1);
    job.local_rank = static_cast<std::uint32_t>(std::max(opal_process_info.my_local_rank, 0));
    job.may_grow = 1;  // by MPI_Comm_spawn or MPI_Comm_connect
    return job;
}

}  // namespace

void check(ferry_status status) {
    if (status < 0) {
        throw std::runtime_error{ferry_last_error()};
    }
}

Context::Context(mca_base_component_t& component, std::uint32_t worker_flags) : component_{component} {
    if (opal_built_with_cuda_support != (OPAL_CUDA_SUPPORT != 0)) {
        throw std::runtime_error{std::string{"this Open MPI was built "} +
                                 (opal_built_with_cuda_support ? "with" : "without") +
                                 " CUDA, unlike the one that ferry was built against, so their structures differ; "
                                 "build ferry against this one"};
    }
    const ferry_bootstrap job = describe_job();
    ferry_context_options options{};
    options.struct_size = sizeof options;
    options.bootstrap = &job;
    const std::array settings{
        // An answer has to pass through Open MPI twice, and by then the peer has taken the line back.
        ferry_setting{"btl_smcuda_expect_answers", "false"},
        // Buffers are the host's, so no lease need be examined.
        ferry_setting{"accelerator", "^cuda"}};
    options.settings = settings.data();
    options.setting_count = settings.size();
    ferry_context* context = nullptr;
    check(ferry_context_create(&options, &context));
    context_.reset(context);
    ferry_worker* worker = nullptr;
    check(ferry_worker_create(context, FERRY_WORKER_HOST_ONLY | worker_flags, &worker));
    worker_.reset(worker);

    const void* address = nullptr;
    std::size_t size = 0;
    check(ferry_address(context, &address, &size));
    int status = OPAL_SUCCESS;
    OPAL_MODEX_SEND(status, OPAL_PMIX_GLOBAL, &component_, address, static_cast<std::int32_t>(size));
    if (status != OPAL_SUCCESS) {
        throw std::runtime_error{"cannot publish this rank's address through the launcher"};
    }
}

std::optional<ferry_peer> Context::add_peer(const opal_proc_t& process) const {
    ferry_peer peer{ferry_rank(native()), 0};
    if (&process == opal_proc_local_get()) {
        return peer;
    }
    opal_process_name_t name = process.proc_name;
    std::uint8_t* address = nullptr;
    std::int32_t size = 0;
    int status = OPAL_SUCCESS;
    OPAL_MODEX_RECV(status, &component_, &name, &address, &size);
    const std::unique_ptr<void, decltype(&std::free)> owner{address, &std::free};
    if (status != OPAL_SUCCESS) {
        return std::nullopt;
    }
    check(ferry_add_peer(native(), address, static_cast<std::size_t>(size), &peer.rank));
    return peer;
}

}  // namespace ferry::openmpi

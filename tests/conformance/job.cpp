#include "conformance/job.hpp"

#include <cstdlib>

namespace ferry::test {

std::string component_under_test() {
    const char* name = std::getenv("FERRY_TEST_COMPONENT");
    return name != nullptr ? name : "smcuda";
}

namespace {

bool checks_payloads() {
    static const bool checks = Context{{.bootstrap = Bootstrap{}}}.parameter("btl_base_checksum").value == "true";
    return checks;
}

Parameters with_component(Parameters parameters) {
    parameters.insert(parameters.begin(), {{"btl", component_under_test()}, {"mca_base_strict", "true"}});
    return parameters;
}

}  // namespace

Job::Job(Parameters parameters, std::uint32_t workers, Threads threads)
    : component{component_under_test()},
      context{{.settings = with_component(std::move(parameters)),
               .workers = workers,
               .log =
                   [this](LogLevel level, std::string_view text) {
                       if (level == LogLevel::warning) {
                           warnings.emplace_back(text);
                       }
                   }}},
      worker{context, threads},
      rank{context.rank()},
      next{(rank + 1) % context.size()},
      previous{(rank + context.size() - 1) % context.size()} {}

void Job::settle() {
    worker.wait(worker.flush());
    context.barrier();
}

bool Job::has(const std::string& flag, const std::string& parameter) const {
    if (parameter == "flags" && flag != "send" && checks_payloads()) {
        return false;
    }
    return ("," + std::string{context.parameter("btl_" + component + "_" + parameter).value} + ",")
               .find("," + flag + ",") != std::string::npos;
}

std::uint64_t Job::number(const std::string& parameter) const {
    return std::stoull(std::string{context.parameter("btl_" + component + "_" + parameter).value});
}

bool Job::can_complete_remotely() const {
    return has("rdma-remote-completion") || has("flush-after-put", "orderings") ||
           (has("get") && has("get-after-put", "orderings")) ||
           has(has("send") ? "send-after-put" : "put-after-put", "orderings");
}

bool Job::is_on_any_device() { return std::getenv("FERRY_TEST_ANY_DEVICE") != nullptr; }

bool Job::is_native(Operation operation, Memory kind) const {
    if (is_on_any_device()) {
        return context.route(next, operation, kind).path == Path::native;
    }
    const bool unmapped = component == "smcuda" && kind == Memory::host;
    const bool reaches = !unmapped || context.parameter("btl_smcuda_single_copy_mechanism").value == "cma";
    const bool cpu_atomics = !unmapped && has("global", "atomic_flags");
    switch (operation) {
        case Operation::send: return has("send");
        case Operation::put: return has("put") && reaches && can_complete_remotely();
        case Operation::get: return has("get") && reaches;
        case Operation::atomic:
            return cpu_atomics && (has("fetching-atomics") || (has("atomics") && can_complete_remotely()));
        default: return cpu_atomics && has("fetching-atomics");
    }
}

Parameters with_buffered_limit(Parameters parameters, const std::string& limit) {
    static const bool has_ofi =
        outcome_of([] {
            return Context{{.bootstrap = Bootstrap{}}}.parameter("btl_ofi_buffered_limit").value.size();
        }).status == FERRY_DONE;
    parameters.emplace_back("btl_smcuda_buffered_limit", limit);
    if (has_ofi) {
        parameters.emplace_back("btl_ofi_buffered_limit", limit);
    }
    return parameters;
}

Parameters smallest_queues() {
    Parameters parameters{{"btl_base_credits", "1"}};
    const std::string prefix = "btl_" + component_under_test() + "_";
    parameters.emplace_back(prefix + "max_send_size", checks_payloads() ? "72" : "64");
    if (component_under_test() == "ugni") {
        for (const char* queue : {"smsg_max_credits", "local_cq_size", "remote_cq_size"}) {
            parameters.emplace_back(prefix + queue, "1");
        }
    } else if (component_under_test() == "ofi") {
        parameters.emplace_back(prefix + "window", "1");
    } else if (component_under_test() == "verbs") {
        parameters.emplace_back(prefix + "send_queue", "4");
        parameters.emplace_back(prefix + "receive_queue", "4");
    } else if (component_under_test() == "self" || component_under_test() == "smcuda") {
        parameters.emplace_back(prefix + "ring_size", "1k");
    }
    return parameters;
}

}  // namespace ferry::test

// What all calls have in common: errors, counts and injected failures.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "state.hpp"

namespace cuda_double {

State& state() {
    static auto* const forever = new State;  // programs call the driver from their exit handlers
    return *forever;
}

void misuse(const char* what) {
    std::fprintf(stderr, "CUDA double: undefined behaviour: %s\n", what);
    std::abort();
}

void fail_if_asked(const std::string& function) {
    const char* const always = std::getenv("CUDA_DOUBLE_FAIL");
    require(always == nullptr || function != always, CUDA_ERROR_UNKNOWN);
    if (const auto asked = state().failures.find(function);
        asked != state().failures.end() && asked->second.after-- == 0) {
        ++state().counts["injected failures"];
        throw Refusal{state().failures.extract(asked).mapped().result};
    }
}

void count_open_handles(int change) {
    auto& counts = state().counts;
    counts["open handles"] += change;
    counts["most open handles"] = std::max(counts["most open handles"], counts["open handles"]);
}

CUresult call(const char* function, const std::function<void()>& body) {
    const std::string_view versioned = function;
    const std::string name{versioned.substr(0, versioned.find('_'))};
    const std::scoped_lock lock{state().mutex};
    try {
        require(state().initialised_by == (name == "cuInit" && state().gpus.empty() ? 0 : getpid()),
                CUDA_ERROR_NOT_INITIALIZED);
        require(state().sticky_error == CUDA_SUCCESS, state().sticky_error);
        refuse_during_capture(name);
        if (name != "cuEventQuery") {
            fail_if_asked(name);
        }
        body();
    } catch (const Refusal& refusal) {
        return refusal.result;
    }
    ++state().counts[name];
    return CUDA_SUCCESS;
}

}  // namespace cuda_double

using namespace cuda_double;

void cudaDoubleFail(const char* function, int after, CUresult result) {
    const std::scoped_lock lock{state().mutex};
    state().failures[function] = {after, result};
}

void cudaDoubleBreak(CUresult result) {
    const std::scoped_lock lock{state().mutex};
    state().sticky_error = result;
}

long long cudaDoubleCount(const char* what) {
    const std::scoped_lock lock{state().mutex};
    auto& counts = state().counts;
    counts["held bytes"] = held_bytes();
    return std::string_view{what} == "most open handles" ? std::exchange(counts[what], counts["open handles"])
                                                         : counts[what];
}

CUresult cuGetErrorName(CUresult error, const char** pStr) {
    static const std::map<CUresult, const char*> names{
        {CUDA_SUCCESS, "CUDA_SUCCESS"},
        {CUDA_ERROR_INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"},
        {CUDA_ERROR_OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY"},
        {CUDA_ERROR_NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED"},
        {CUDA_ERROR_NO_DEVICE, "CUDA_ERROR_NO_DEVICE"},
        {CUDA_ERROR_INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE"},
        {CUDA_ERROR_INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT"},
        {CUDA_ERROR_ALREADY_MAPPED, "CUDA_ERROR_ALREADY_MAPPED"},
        {CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED"},
        {CUDA_ERROR_INVALID_HANDLE, "CUDA_ERROR_INVALID_HANDLE"},
        {CUDA_ERROR_ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS"},
        {CUDA_ERROR_CONTEXT_IS_DESTROYED, "CUDA_ERROR_CONTEXT_IS_DESTROYED"},
        {CUDA_ERROR_NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED"},
        {CUDA_ERROR_UNKNOWN, "CUDA_ERROR_UNKNOWN"}};
    *pStr = names.contains(error) ? names.at(error) : nullptr;
    return *pStr != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

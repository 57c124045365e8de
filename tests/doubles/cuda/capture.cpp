// Of capturing a graph, only what it forbids meanwhile.
#include <algorithm>
#include <array>
#include <utility>

#include "state.hpp"

namespace cuda_double {
namespace {

enum class Capture { none, active, broken };

Capture capture = Capture::none;
CUstream captured = nullptr;
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

}  // namespace

void refuse_during_capture(std::string_view function) {
    constexpr std::array unsafe{"cuEventQuery",        "cuStreamSynchronize", "cuMemHostRegister",
                                "cuMemHostUnregister", "cuIpcOpenMemHandle",  "cuIpcCloseMemHandle",
                                "cuMemAlloc",          "cuMemFree",           "cuPointerSetAttribute"};
    if (capture != Capture::none && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        std::ranges::count(unsafe, function) != 0) {
        capture = Capture::broken;
        throw Refusal{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED};
    }
}

void refuse_legacy_stream_during_capture() {
    if (capture != Capture::none && (captured == CU_STREAM_PER_THREAD || captured->blocking)) {
        capture = Capture::broken;
        throw Refusal{CUDA_ERROR_STREAM_CAPTURE_IMPLICIT};
    }
}

bool is_captured(CUstream stream) { return capture != Capture::none && stream == captured; }

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    return call(__func__, [&] { std::swap(*mode, thread_mode); });
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
    return call(__func__, [&] {
        require(hStream != nullptr && mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture == Capture::none);
        capture = Capture::active;
        captured = hStream;
    });
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus* captureStatus) {
    return call(__func__, [&] {
        *captureStatus = is_captured(hStream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    });
}

CUresult cuStreamEndCapture(CUstream, CUgraph* phGraph) {
    return call(__func__, [&] {
        *phGraph = nullptr;
        require(std::exchange(capture, Capture::none) == Capture::active, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    });
}

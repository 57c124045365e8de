#include "support/error.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace ferry::support {
namespace {
// With no destructor, since a static worker ends after its thread's variables; and it needs no memory.
thread_local std::array<char, 8192> latest;
}  // namespace

void set_last_error(std::string_view text) noexcept {
    const std::size_t size = std::min(text.size(), latest.size() - 1);
    if (size != 0) {
        std::memmove(latest.data(), text.data(), size);
    }
    latest[size] = 0;
}

const char* last_error() noexcept { return latest.data(); }

const char* status_name(ferry_status status) noexcept {
    switch (status) {
        case FERRY_DONE: return "done";
        case FERRY_POSTED: return "posted";
        case FERRY_RETRY: return "retry";
        case FERRY_ERR_ARGUMENT: return "invalid argument";
        case FERRY_ERR_MISUSE: return "misuse";
        case FERRY_ERR_CONFIGURATION: return "bad configuration";
        case FERRY_ERR_RESOURCE: return "out of resources";
        case FERRY_ERR_SYSTEM: return "system error";
        case FERRY_ERR_UNSUPPORTED: return "unsupported";
        case FERRY_ERR_UNREACHABLE: return "unreachable";
        case FERRY_ERR_PEER_FAILED: return "peer failed";
        case FERRY_ERR_TIMEOUT: return "timed out";
        case FERRY_ERR_CANCELLED: return "cancelled";
        case FERRY_ERR_NO_HANDLER: return "no such handler";
        case FERRY_ERR_BAD_KEY: return "bad key";
        case FERRY_ERR_OUT_OF_BOUNDS: return "out of bounds";
        case FERRY_ERR_ACCESS: return "access denied";
        case FERRY_ERR_PROTOCOL: return "protocol error";
        case FERRY_ERR_TRUNCATED: return "truncated";
        case FERRY_ERR_REMOTE: return "remote procedure failed";
    }
    return "unknown status";
}

ferry_status status_of_exception() noexcept {
    try {
        throw;
    } catch (const Error& error) {
        set_last_error(error.what());
        return error.status();
    } catch (const std::bad_alloc&) {
        set_last_error("out of memory");
        return FERRY_ERR_RESOURCE;
    } catch (const std::exception& error) {
        set_last_error(error.what());
        return FERRY_ERR_SYSTEM;
    }
}

}  // namespace ferry::support

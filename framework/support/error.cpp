#include "support/error.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace ferry::support {
namespace {
// Plain arrays: a static worker is destroyed after its thread's variables, and reporting an error must not allocate.
thread_local ErrorText latest;
thread_local ErrorText published;
thread_local const char* lent = nullptr;

void assign(ErrorText& to, std::string_view text) {
    const std::size_t size = std::min(text.size(), to.size() - 1);
    if (size != 0) {
        std::memmove(to.data(), text.data(), size);
    }
    to[size] = 0;
}

}  // namespace

void set_last_error(std::string_view text) noexcept { assign(latest, text); }

const char* last_error() noexcept { return latest.data(); }

const char* published_error() noexcept { return lent != nullptr ? lent : published.data(); }

ferry_status publish_error(ferry_status status) noexcept {
    assign(published, latest.data());
    lent = nullptr;
    return status;
}

// NOLINTNEXTLINE(*-member-init): assign() fills as much as is read
CallbackErrorScope::CallbackErrorScope(std::string_view text) noexcept : outer_{std::exchange(lent, text_.data())} {
    assign(text_, text);
}

CallbackErrorScope::~CallbackErrorScope() {
    if (lent == text_.data()) {
        lent = outer_;
    }
}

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

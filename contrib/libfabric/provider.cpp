// ferry as a libfabric provider, over ferry's public API. fi_ferry(7) is its manual.
//
//   info.cpp              what fi_getinfo() grants
//   fabric.cpp            the fabric, and event queues
//   domain.cpp            the domain, and memory regions, which are ferry's named regions
//   address_vector.cpp    names, which are ferry's short addresses
//   endpoint.cpp          an endpoint, which is a context of ferry's with one worker
//   messages.cpp, rma.cpp, atomics.cpp   its operations, each one call of ferry's
//   completion_queue.cpp, counter.cpp    where they complete; waitable.cpp has the progress and the waits of both
//
// fi_tsend() calls ferry_tag_send(). If that is done at once, the endpoint writes the completion. Otherwise an
// Operation stands for the send, and its callback does so within the ferry_progress() of a later fi_cq_read().
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include <cstdio>

#include "fabric.hpp"
#include "info.hpp"

namespace ferry::fi {
namespace {

constexpr int usual_linger_ms = 250;

int open_fabric(fi_fabric_attr*, fid_fabric** fabric, void* context) noexcept {
    try {
        *fabric = new Fabric{context};
        return 0;
    } catch (const std::exception&) {
        return result_of_exception();
    }
}

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags, const fi_info* hints,
             fi_info** info) noexcept;

constinit fi_provider provider{.version = FI_VERSION(0, 1),
                               .fi_version = 0,
                               .context = {},
                               .name = provider_name,
                               .getinfo = get_info,
                               .fabric = open_fabric,
                               .cleanup = nullptr};

void log(fi_log_level level, const char* text) noexcept {
    if (fi_log_enabled(&provider, level, FI_LOG_CORE) != 0) {
        fi_log(&provider, level, FI_LOG_CORE, provider_name, 0, "%s\n", text);
    }
}

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t, const fi_info* hints,
             fi_info** info) noexcept {
    try {
        const std::string reason = node != nullptr || service != nullptr
                                       ? "ferry resolves no node or service; exchange the names from fi_getname()"
                                   : hints != nullptr ? why_not(*hints)
                                                      : "";
        if (!reason.empty()) {
            // Every provider is asked, so a refusal is worth a warning only to one who asks for this one.
            log(names_ferry(hints) ? FI_LOG_WARN : FI_LOG_INFO, reason.c_str());
            return -FI_ENODATA;
        }
        *info = grant(version, hints).release();
        return 0;
    } catch (const std::exception&) {
        return result_of_exception();
    }
}

}  // namespace

int linger_ms() noexcept {
    int value = usual_linger_ms;
    fi_param_get_int(&provider, "linger", &value);
    return value;
}

void warn(const char* text) noexcept { log(FI_LOG_WARN, text); }

void alert(const char* text) noexcept {
    warn(text);
    std::fprintf(stderr, "ferry: %s\n", text);
}

int code_of(ferry_status status) {
    switch (status) {
        case FERRY_ERR_ARGUMENT:
        case FERRY_ERR_CONFIGURATION: return FI_EINVAL;
        case FERRY_ERR_MISUSE: return FI_EOPBADSTATE;
        case FERRY_ERR_RESOURCE: return FI_ENOMEM;
        case FERRY_ERR_UNSUPPORTED: return FI_EOPNOTSUPP;
        case FERRY_ERR_UNREACHABLE: return FI_EHOSTUNREACH;
        case FERRY_ERR_PEER_FAILED: return FI_ECONNRESET;
        case FERRY_ERR_TIMEOUT: return FI_ETIMEDOUT;
        case FERRY_ERR_CANCELLED: return FI_ECANCELED;
        case FERRY_ERR_BAD_KEY: return FI_EKEYREJECTED;
        case FERRY_ERR_OUT_OF_BOUNDS:
        case FERRY_ERR_ACCESS: return FI_EACCES;
        case FERRY_ERR_TRUNCATED: return FI_ETRUNC;
        default: return FI_EIO;
    }
}

int result_of_exception() noexcept {
    try {
        throw;
    } catch (const Failure& failure) {
        warn(failure.what());
        return -failure.code();
    } catch (const Error& error) {
        warn(error.what());
        return -code_of(error.status());
    } catch (const std::exception& problem) {
        warn(problem.what());
        return -FI_ENOMEM;
    }
}

}  // namespace ferry::fi

// It uses nothing that libfabric has changed since, so it claims the version of the library that loads it.
extern "C" FERRY_EXPORT fi_provider* fi_prov_ini() {
    ferry::fi::provider.fi_version = fi_version();
    fi_param_define(
        &ferry::fi::provider, "linger", FI_PARAM_INT,
        "The milliseconds for which closing an endpoint waits for its sends and accesses; -1 waits until they "
        "end (default: %d)",
        ferry::fi::usual_linger_ms);
    return &ferry::fi::provider;
}

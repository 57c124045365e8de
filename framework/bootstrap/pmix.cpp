#include "bootstrap/pmix.hpp"

#include <cstdlib>

#include "support/error.hpp"

#ifdef FERRY_HAVE_PMIX
#include <pmix.h>

#include <atomic>
#include <cstring>
#include <optional>

#include <ferry/kit/foreign.hpp>
#include <ferry/kit/posix.hpp>

#include "configured.h"
#include "support/process_wide.hpp"
#include "support/text.hpp"
#endif

namespace ferry::bootstrap {
namespace {

using support::error;

#ifdef FERRY_HAVE_PMIX

// Filled by hand: in some versions PMIx's macros call into libpmix, which ferry does not link.
pmix_info_t directive(std::string_view key) {
    pmix_info_t info{};
    key.copy(info.key, PMIX_MAX_KEYLEN);
    info.value.type = PMIX_BOOL;
    info.value.data.flag = true;
    return info;
}

struct FreeValue {
    void operator()(pmix_value_t* value) const {
        // NOLINTBEGIN(*-no-malloc)
        std::free(value->type == PMIX_BYTE_OBJECT ? value->data.bo.bytes
                  : value->type == PMIX_STRING    ? value->data.string
                                                  : nullptr);
        std::free(value);
        // NOLINTEND(*-no-malloc)
    }
};
using Value = std::unique_ptr<pmix_value_t, FreeValue>;

// One PMIx_Init/PMIx_Finalize pair. PMIx counts them, so an MPI in the same process may have its own.
class Client {
public:
    Client() {
        const kit::ForeignCall unchanged;
        check(library_.find<decltype(PMIx_Init)>("PMIx_Init")(&self_, nullptr, 0),
              "cannot join the launcher's job; to run alone, unset PMIX_NAMESPACE");
    }
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;
    ~Client() {
        if (getpid() == process_) {
            finalize_(nullptr, 0);
        }
    }

    /// Whether nothing else in the process, such as an MPI, was using the library.
    [[nodiscard]] bool is_first() const { return is_first_; }
    [[nodiscard]] const pmix_proc_t& self() const { return self_; }

    // Null if the key is absent. Without PMIX_OPTIONAL, that answer takes seconds.
    [[nodiscard]] Value get(pmix_rank_t rank, const char* key, bool may_ask_server = false) const {
        pmix_proc_t owner = self_;
        owner.rank = rank;
        const pmix_info_t optional = directive(PMIX_OPTIONAL);
        pmix_value_t* value = nullptr;
        const pmix_status_t status =
            get_(&owner, key, may_ask_server ? nullptr : &optional, may_ask_server ? 0 : 1, &value);
        return Value{status == PMIX_SUCCESS ? value : nullptr};
    }

    // From the rank's own node. This node may hold what the rank had published before this key, so a miss is repeated.
    [[nodiscard]] Value fetch(pmix_rank_t rank, const char* key, support::Duration timeout) const {
        pmix_proc_t owner = self_;
        owner.rank = rank;
        std::array directives{directive(PMIX_TIMEOUT), directive("pmix.get.refresh")};
        directives[0].value.type = PMIX_INT;
        directives[0].value.data.integer = static_cast<int>(std::chrono::ceil<std::chrono::seconds>(timeout).count());
        pmix_value_t* value = nullptr;
        pmix_status_t status = get_(&owner, key, directives.data(), 1, &value);
        status = status == PMIX_ERR_NOT_FOUND ? get_(&owner, key, directives.data(), 2, &value) : status;
        check(status, fmt::format("the launcher cannot give the address of rank {}", rank).c_str(),
              FERRY_ERR_PEER_FAILED);
        return Value{value};
    }

    void publish(const char* key, std::span<const std::byte> bytes) const {
        pmix_value_t value{};
        value.type = PMIX_BYTE_OBJECT;
        value.data.bo = {const_cast<char*>(reinterpret_cast<const char*>(bytes.data())), bytes.size()};
        check(put_(PMIX_GLOBAL, key, &value), "cannot give data to the launcher");
        check(commit_(), "cannot give data to the launcher");
    }

    void fence(bool collects, const Idle& idle) const {
        struct Fence {
            pmix_proc_t everyone;
            pmix_info_t collect = directive(PMIX_COLLECT_DATA);
            kit::Bell bell{};
            std::atomic<bool> ended{false};
            pmix_status_t status = PMIX_SUCCESS;
        };
        // Shared with PMIx's thread, because an exception may end the wait before the callback runs.
        using Share = std::shared_ptr<Fence>;
        const auto fence = std::make_shared<Fence>(self_);
        fence->everyone.rank = PMIX_RANK_WILDCARD;
        const pmix_op_cbfunc_t end = [](pmix_status_t status, void* arg) {
            const std::unique_ptr<Share> share{static_cast<Share*>(arg)};
            (*share)->status = status;
            (*share)->ended = true;
            (*share)->bell.ring();
        };
        auto* const share = new Share{fence};
        const pmix_status_t started =
            fence_(&fence->everyone, 1, collects ? &fence->collect : nullptr, collects ? 1 : 0, end, share);
        if (started != PMIX_SUCCESS) {
            end(started == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : started, share);
        }
        while (!fence->ended) {
            idle.wait_for(idle.arg, fence->bell.descriptor());
        }
        check(fence->status, "a collective has failed, so a rank or the launcher has probably ended",
              FERRY_ERR_PEER_FAILED);
    }

private:
    void check(pmix_status_t status, const char* what, ferry_status as = FERRY_ERR_UNREACHABLE) const {
        if (status != PMIX_SUCCESS) {
            throw error(as, "{} (PMIx says {})", what, describe_(status));
        }
    }

    // The bare name comes first, to find the copy that an MPI has already loaded.
    kit::ForeignLibrary library_{{"libpmix.so.2", FERRY_PMIX_LIBDIR "/libpmix.so.2"}};
    decltype(PMIx_Finalize)* finalize_ = library_.find<decltype(PMIx_Finalize)>("PMIx_Finalize");
    decltype(PMIx_Get)* get_ = library_.find<decltype(PMIx_Get)>("PMIx_Get");
    decltype(PMIx_Put)* put_ = library_.find<decltype(PMIx_Put)>("PMIx_Put");
    decltype(PMIx_Commit)* commit_ = library_.find<decltype(PMIx_Commit)>("PMIx_Commit");
    decltype(PMIx_Fence_nb)* fence_ = library_.find<decltype(PMIx_Fence_nb)>("PMIx_Fence_nb");
    decltype(PMIx_Error_string)* describe_ = library_.find<decltype(PMIx_Error_string)>("PMIx_Error_string");
    bool is_first_ = library_.find<decltype(PMIx_Initialized)>("PMIx_Initialized")() == 0;
    pid_t process_ = getpid();
    pmix_proc_t self_{};
};

Job job_of(const Client& client) {
    const Value size = client.get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE, true);
    if (!size || size->type != PMIX_UINT32 || client.self().rank >= size->data.uint32) {
        throw error(FERRY_ERR_PROTOCOL, "the launcher does not say how many ranks the job has");
    }
    const std::uint32_t rank = client.self().rank;
    Job job{rank, size->data.uint32, 0, support::digest(client.self().nspace), rank};
    if (const Value peers = client.get(PMIX_RANK_WILDCARD, PMIX_LOCAL_PEERS); peers && peers->type == PMIX_STRING) {
        for (const auto& peer : support::split(peers->data.string, ",")) {
            job.local_rank = peer == std::to_string(rank) ? job.local_size : job.local_rank;
            ++job.local_size;
        }
    }
    return job;
}

class PmixBootstrap final : public Bootstrap {
public:
    explicit PmixBootstrap(std::unique_ptr<Client> client) : Bootstrap{job_of(*client)}, client_{std::move(client)} {}

    void allgather(std::span<const std::byte> mine, std::byte* all, const Idle& idle) override {
        if (mine.empty()) {
            client_->fence(false, idle);
            return;
        }
        const std::string key = new_key();
        client_->publish(key.c_str(), mine);
        client_->fence(true, idle);
        for (std::uint32_t rank = 0; rank < job().size; ++rank) {
            const Value value = client_->get(rank, key.c_str(), true);
            if (!value || value->type != PMIX_BYTE_OBJECT || value->data.bo.size != mine.size()) {
                throw error(FERRY_ERR_MISUSE,
                            "rank {} has not given {} bytes to this all-gather; all ranks must make the same "
                            "collective calls in the same order",
                            rank, mine.size());
            }
            std::memcpy(all + rank * mine.size(), value->data.bo.bytes, mine.size());
        }
    }

    [[nodiscard]] bool has_lookup() const override { return true; }

    void publish(const std::string& text, const Idle& idle) override {
        published_as_ = new_key();
        client_->publish(published_as_.c_str(), std::as_bytes(std::span{text}));
        client_->fence(false, idle);
    }

    [[nodiscard]] std::string look_up(std::uint32_t rank, support::Duration timeout) const override {
        const Value value = client_->fetch(rank, published_as_.c_str(), timeout);
        if (value->type != PMIX_BYTE_OBJECT) {
            throw error(FERRY_ERR_PROTOCOL, "the launcher gives no bytes for the address of rank {}", rank);
        }
        return {value->data.bo.bytes, value->data.bo.size};
    }

private:
    // PMIx keeps published values for the whole job, so each needs a new key.
    static std::string new_key() { return fmt::format("ferry.{}", support::next_serial_number()); }

    std::unique_ptr<Client> client_;
    std::string published_as_;
};

std::unique_ptr<Bootstrap> join() {
    auto client = std::make_unique<Client>();
    // The launcher treats the last PMIx_Finalize as the rank's exit, and then fails the fences of ranks that have
    // already started their next context. So one reference is held until exit.
    if (client->is_first()) {
        static const Client until_exit;
    }
    return std::make_unique<PmixBootstrap>(std::move(client));
}

#else

std::unique_ptr<Bootstrap> join() {
    throw error(FERRY_ERR_CONFIGURATION,
                "a PMIx launcher has started this process, but ferry was built without PMIx; build it again with "
                "PMIx's headers installed, or start the job with ferry_run");
}

#endif

}  // namespace

std::unique_ptr<Bootstrap> join_pmix() {
    return secure_getenv("PMIX_NAMESPACE") != nullptr && secure_getenv("PMIX_RANK") != nullptr ? join() : nullptr;
}

}  // namespace ferry::bootstrap

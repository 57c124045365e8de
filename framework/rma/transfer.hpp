#pragma once

#include "core/endpoint.hpp"
#include "memory/registration_cache.hpp"
#include "rma/block_cursor.hpp"

namespace ferry::base {

class Transfers;

/// A one-sided operation or a flush that takes more than one call of a module. Its pieces resume it.
struct Transfer : Continuation {
    enum class Kind : std::uint8_t { put, get, atomic, flush, flush_group };
    static constexpr std::array access_names{"put", "get", "atomic"};  // of the first kinds
    enum class Stage : std::uint8_t { queued, moving, settling, notifying, emptying_backlog, draining, finished };

    /// The part of the current block that has not been issued.
    struct Rest {
        std::uint64_t offset;
        std::byte* local;
        std::uint64_t size;
    };

    /// What begins afresh with each use of the record.
    struct State {
        Kind kind = Kind::put;
        Stage stage = Stage::moving;
        bool remote = false;         // it is to be remotely complete
        bool native_only = false;    // it serves a peer, and so must not wait for that peer's credits
        bool unassisted = false;     // the target could not move the data for it
        bool unregistrable = false;  // its local memory
        bool doubted = false;        // a flush has met a peer that may merely have finished
        bool must_restart = false;
        bool has_notice = false;
        bool touched = false;  // something has been issued
        bool posted = false;   // its caller has been told so
        bool parked = false;
        bool unsettled = false;
        DevicePath device_path = DevicePath::none;
        std::uint16_t unsettled_stripes = 0;  // 1 << index for each
        std::uint32_t pieces = 0;             // in flight
        // Where it serves a peer: the region in which its local memory lies, and which may end at any time.
        std::uint32_t region_slot = 0;
        std::uint64_t region_stamp = 0;
        ferry_status status = FERRY_DONE;
        ferry_status status_at_end = FERRY_DONE;  // of a flush that does its work, but must report an earlier failure
        Endpoint* endpoint = nullptr;
        ferry_completion* completion = nullptr;
        Continuation* parent = nullptr;       // in place of a completion
        ferry_device* device = nullptr;       // that has the local memory
        DevicePath* device_report = nullptr;  // the parent's
        Rest first{};
        Rest rest{};
        Counters* counters = nullptr;
        std::uint64_t native_bytes = 0;
        std::uint64_t emulated_bytes = 0;
        std::uint64_t staged_bytes = 0;
    };

    /// All of the local memory that the transfer touches.
    [[nodiscard]] std::span<std::byte> local_memory() const {
        const BlockCursor::Extent extent =
            blocks.strided() ? blocks.local_extent() : BlockCursor::Extent{0, now.first.size};
        return {now.first.local - extent.before, extent.before + extent.after};
    }

    [[nodiscard]] bool involves_device() const {
        return now.device != nullptr || key.memory_kind == FERRY_MEMORY_DEVICE;
    }

    State now;
    support::ListHook<Transfer> hook;
    Transfers* owner = nullptr;
    ferry_btl_key key{};
    ferry_atomic_args atomic{};
    ferry_atomic_value discarded{};
    BlockCursor blocks;
    memory::Registration registration;  // of the local memory, for the module
    memory::OwnedRegion loan;           // of the same, for the target
    std::uint32_t notice_handler = 0;
    std::vector<std::byte> notice;
    std::string reason;  // for `status`
};

/// Moves what no module can. The layer above provides it.
class Fallback {
public:
    /// Issues one piece from the start of the transfer's rest, and lowers `length` to its size. Answers
    /// FERRY_POSTED, FERRY_RETRY or an error.
    virtual ferry_status issue(Transfer& transfer, std::uint64_t& length) = 0;

    /// These issue a whole operation, that fits in one piece, for `access.token` to resume.
    virtual ferry_status put(Endpoint& endpoint, const ferry_btl_access& access) noexcept = 0;
    virtual ferry_status get(Endpoint& endpoint, const ferry_btl_access& access) noexcept = 0;
    virtual ferry_status atomic(Endpoint& endpoint, const ferry_btl_access& access,
                                const ferry_atomic_args& atomic) noexcept = 0;

protected:
    ~Fallback() = default;
};

/// Says what was refused and why, as the thread's last error, and returns the status.
[[gnu::cold]] ferry_status explain(ferry_status status, Transfer::Kind kind, const Endpoint& endpoint,
                                   const ferry_btl_key& key, std::uint64_t offset, std::uint64_t size) noexcept;

}  // namespace ferry::base

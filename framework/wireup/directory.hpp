#pragma once

#include <deque>
#include <list>
#include <mutex>
#include <unordered_map>

#include "base/base.hpp"
#include "wireup/endpoint_config.hpp"
#include "wireup/peer_kinds.hpp"
#include "wireup/short_address.hpp"

namespace ferry::wireup {

using base::Module;

/// With btl_base_checksum, each packet ends in a digest of this size.
inline constexpr std::size_t checksum_size = sizeof(std::uint64_t);

/// One of our modules, attached to one of a peer's.
struct Attachment {
    const Module* module;
    void* remote;
    const EndpointConfig* config;  // shared among peers with equal capabilities
    std::uint32_t peer_module;
    std::uint32_t key_offset;  // in the peer's keys
};

/// The way to one process.
struct Route {
    std::uint32_t rank;
    Address address;
    Attachment main;
    /// Other pairs of the same component's modules. They share large transfers, and one replaces `main` if that does
    /// not connect.
    std::vector<const Attachment*> rails;
    const std::string* explanation;
};

class Directory;

/// Why a rank takes no new connection.
struct Departure {
    Error reason;
    bool in_order;
};

/// What a context knows of another. Its endpoints share it, and it ends with the last of them unless it is kept.
class Process {
public:
    Process(Directory& directory, std::uint32_t its_rank, std::uint64_t its_id, std::string_view address)
        : rank{its_rank}, id{its_id}, directory_{directory}, address_{address} {}
    Process(const Process&) = delete;
    Process& operator=(const Process&) = delete;
    ~Process();

    /// How often the program has added it.
    [[nodiscard]] std::uint64_t additions() const { return additions_; }

    const std::uint32_t rank;
    const std::uint64_t id;
    std::atomic<std::uint32_t> connections{0};  // the endpoints that stand for it, over all workers

private:
    friend class Directory;

    [[nodiscard]] Address decoded() const;

    Directory& directory_;
    std::atomic<std::uint64_t> additions_{0};
    std::string address_;  // encoded, since most are never contacted; empty once the route has it
    std::unique_ptr<Route> route_;
    std::list<Attachment> attachments_;
    std::optional<Departure> departure_;
};

/// The processes that a context knows, and the way to each. Thread-safe. A route or an attachment lives as long as its
/// Process.
///
/// It keeps the job's ranks, and those that the program has added until it removes them. A process that has only made
/// contact is forgotten with its last endpoint. No rank is given to a second process.
class Directory {
public:
    Directory(base::Modules& modules, const base::Settings& settings, support::Log& log, const bootstrap::Job& job);
    Directory(const Directory&) = delete;
    Directory& operator=(const Directory&) = delete;
    ~Directory();

    /// For the program. Returns the rank under which the process is known. The context's own address comes first.
    std::uint32_t add(std::string_view address);
    /// For a process that makes contact. It is not kept, and may still count as departed.
    std::shared_ptr<Process> meet(std::string_view address);
    /// Ends its departure, since it has opened a new connection.
    void readmit(Process& process);
    /// Keeps it until it is removed.
    void keep(const std::shared_ptr<Process>& process);
    [[nodiscard]] bool keeps(const Process& process) const;
    /// Makes it depart, unless it is kept or has a connection.
    void let_go(Process& process, const Departure& departure);
    /// Makes it depart, kept or not. Throws if no process ever had that rank.
    void remove(std::uint32_t rank, const Departure& departure);
    /// Replaces the context's own address, and offers `networks` to the routes that are derived from now on.
    void add_networks(base::Modules& networks, const Address& own);

    /// From now on, the address of a rank of the job is fetched when it is first needed. Call it before any thread
    /// runs.
    void fetch_with(std::function<std::string(std::uint32_t rank)> look_up);
    [[nodiscard]] bool fetches_addresses() const { return static_cast<bool>(look_up_); }

    /// Throws if it is unknown, or has departed. A rank of the job may be asked for `even_if_departed`.
    [[nodiscard]] std::shared_ptr<Process> process(std::uint32_t rank, bool even_if_departed = false);
    [[nodiscard]] bool has_left_in_order(std::uint32_t rank) const;
    /// Of a process that has only a short address so far, these know only the id and the rank.
    [[nodiscard]] Address address_of(const Process& process) const;
    [[nodiscard]] Address address_of(std::uint32_t rank) { return address_of(*process(rank, true)); }
    [[nodiscard]] std::vector<Address> addresses() const;
    /// Fetches it if need be.
    [[nodiscard]] Address whole_address_of(Process& process);
    /// Throws unless the key's owner is known.
    [[nodiscard]] std::uint32_t rank_of(const ferry_btl_key& key);

    /// Derived at first use. Throws, with every candidate and why it lost, if nothing reaches the process.
    const Route& route(Process& process);
    /// Tries whether any module with the `required` flags and at `least` that reach gets to the process, and keeps
    /// nothing of the attempt. A process that has ended gives FERRY_ERR_PEER_FAILED.
    [[nodiscard]] ferry_status try_to_reach(std::uint32_t rank, kit::BtlFlags required = {},
                                            ferry_btl_reach least = FERRY_BTL_PROCESS);
    /// For a process that chose another module than its route here did.
    const Attachment& attachment_through(Process& process, const Module& module);
    /// The way to the NIC that is the key's atomic domain; null if there is none from here.
    const Attachment* atomic_attachment(Process& process, const ferry_btl_key& key);
    /// The atomic domain for a new region of ours.
    [[nodiscard]] std::uint8_t choose_atomic_domain(const ferry_btl_key& draft) const;

private:
    friend class Process;

    struct Entry {
        std::weak_ptr<Process> process;
        std::shared_ptr<Process> kept;
    };

    /// A process that has ended here lately. It gets its rank back if it returns.
    struct Forgotten {
        std::uint64_t id;
        std::uint32_t rank;
        Departure departure;
    };

    // directory.cpp. The last reference to a Process must not be dropped under the lock.
    void enter(std::string_view address, std::shared_ptr<Process>& process);
    void note_kind_of(std::string_view address);
    void fetch_if_unknown(std::uint32_t rank);
    [[nodiscard]] std::shared_ptr<Process> find(std::uint32_t rank) const;
    [[nodiscard]] const Departure* departure_of(std::uint32_t rank, const Process* process) const;
    void check_rank(std::uint32_t rank) const;
    void forget(Process& process) noexcept;

    // routes.cpp
    void resolve(Process& process, std::unique_lock<std::mutex>& lock);
    struct Detach {
        const Module* module;
        void operator()(void* remote) const { module->operations.detach(remote); }
    };
    /// An attachment that is detached again unless it is kept.
    struct Candidate {
        Attachment attachment;
        std::unique_ptr<void, Detach> owned;
    };

    Candidate attach(const Address& peer, const Module& module, std::uint32_t peer_module, kit::BtlFlags required);
    static const Attachment& keep(Process& process, Candidate candidate);
    std::vector<const Attachment*> pair_up(Process& process, const Address& peer,
                                           std::span<const Module* const> modules, kit::BtlFlags required);
    void check_reach(const Module& module, const Address& peer) const;
    const EndpointConfig& intern(const EndpointConfig& config);

    base::Modules& modules_;
    const base::Settings& settings_;
    support::Log& log_;
    bootstrap::Job job_;
    mutable std::mutex mutex_;
    Address own_;
    std::function<std::string(std::uint32_t)> look_up_;
    PeerKinds kinds_;
    std::unordered_map<std::uint32_t, Entry> entries_;  // by rank
    std::deque<Forgotten> forgotten_;                   // the oldest first
    std::uint32_t next_rank_;
    std::unordered_map<std::uint64_t, std::uint32_t> ranks_by_id_;
    std::list<EndpointConfig> configs_;
    std::list<std::string> explanations_;
};

}  // namespace ferry::wireup

#pragma once

#include <list>
#include <mutex>
#include <unordered_map>

#include "base/base.hpp"
#include "wireup/endpoint_config.hpp"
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

/// The processes that a context knows, and the way to each. Thread-safe; what it gives out lives as long as it.
class Directory {
public:
    Directory(const base::Modules& modules, const base::Settings& settings, support::Log& log,
              const bootstrap::Job& job);
    Directory(const Directory&) = delete;
    Directory& operator=(const Directory&) = delete;
    ~Directory();

    /// Returns the rank under which the process is known. The context's own address comes first.
    std::uint32_t add(std::string_view address);
    /// Of a process that has only a short address so far, these know only the id and the rank.
    [[nodiscard]] Address address_of(std::uint32_t rank) const;
    [[nodiscard]] std::vector<Address> addresses() const;
    /// Throws FERRY_ERR_BAD_KEY unless the key's owner is known.
    [[nodiscard]] std::uint32_t rank_of(const ferry_btl_key& key) const;

    /// Derived at first use. Throws, with every candidate and why it lost, if nothing reaches the process.
    const Route& route(std::uint32_t rank);
    /// Tries whether any module reaches the process, and keeps nothing of the attempt.
    [[nodiscard]] bool reaches(std::uint32_t rank);
    /// For a process that chose another module than its route here did.
    const Attachment& attachment_through(std::uint32_t rank, const Module& module);
    /// The way to the NIC that is the key's atomic domain; null if there is none from here.
    const Attachment* atomic_attachment(std::uint32_t rank, const ferry_btl_key& key);
    /// The atomic domain for a new region of ours.
    [[nodiscard]] std::uint8_t choose_atomic_domain(const ferry_btl_key& draft) const;

private:
    struct Process {
        [[nodiscard]] Address decoded() const;

        std::string address;  // encoded, since most are never contacted; empty once the route has it
        std::unique_ptr<Route> route{};
        std::list<Attachment> attachments{};
    };

    [[nodiscard]] Process& process(std::uint32_t rank) const;
    void resolve(std::uint32_t rank, std::unique_lock<std::mutex>& lock);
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

    const base::Modules& modules_;
    const base::Settings& settings_;
    support::Log& log_;
    bootstrap::Job job_;
    mutable std::mutex mutex_;
    Address own_;
    std::vector<std::unique_ptr<Process>> processes_;  // by rank; null until its address is known
    std::unordered_map<std::uint64_t, std::uint32_t> ranks_by_id_;
    std::list<EndpointConfig> configs_;
    std::list<std::string> explanations_;
};

}  // namespace ferry::wireup

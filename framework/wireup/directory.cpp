// Which processes the directory knows, and under which ranks.
#include "wireup/directory.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace ferry::wireup {
namespace {

using support::error;

// Bounds the memory of a server whose clients come and go.
constexpr std::size_t most_forgotten = 1024;

}  // namespace

Process::~Process() {
    for (const Attachment& attachment : attachments_) {
        attachment.module->operations.detach(attachment.remote);
    }
    directory_.forget(*this);
}

Address Process::decoded() const {
    if (ShortAddress::is_one(address_)) {
        return {.id = id, .rank = identify(address_).rank};
    }
    return route_ ? route_->address : Address::decode(address_);
}

Directory::Directory(base::Modules& modules, const base::Settings& settings, support::Log& log,
                     const bootstrap::Job& job)
    : modules_{modules}, settings_{settings}, log_{log}, job_{job}, next_rank_{job.size} {}

// The processes end first, since each calls forget().
Directory::~Directory() { std::exchange(entries_, {}); }

// ---- Coming ----

void Directory::enter(std::string_view address, std::shared_ptr<Process>& process) {
    const Identity peer = identify(address);
    if (entries_.empty()) {
        own_ = Address::decode(address);
    }
    note_kind_of(address);
    const auto known = ranks_by_id_.find(peer.id);
    process = known != ranks_by_id_.end() ? find(known->second) : nullptr;
    if (process) {
        if (ShortAddress::is_one(process->address_)) {
            process->address_ = address;
        }
        return;
    }
    const auto returning = std::ranges::find(forgotten_, peer.id, &Forgotten::id);
    const bool is_member =
        peer.job == Identity::digest_of(job_.id) && peer.rank < job_.size && !entries_.contains(peer.rank);
    if (next_rank_ == FERRY_ANY_RANK) {
        throw error(FERRY_ERR_RESOURCE, "this context has added {} processes, and has no rank number left", next_rank_);
    }
    const std::uint32_t rank = known != ranks_by_id_.end()     ? known->second
                               : returning != forgotten_.end() ? returning->rank
                               : is_member                     ? peer.rank
                                                               : next_rank_++;
    process = std::make_shared<Process>(*this, rank, peer.id, address);
    process->additions_ = look_up_ && is_member ? 1 : 0;  // as if it had come by an exchange
    ranks_by_id_[peer.id] = rank;
    entries_[rank] = {process, rank < job_.size ? process : nullptr};
    if (returning != forgotten_.end()) {
        process->departure_ = returning->departure;
        forgotten_.erase(returning);
    }
}

void Directory::note_kind_of(std::string_view address) {
    if (!ShortAddress::is_one(address)) {
        const Address peer = Address::decode(address);
        kinds_.add(peer, peer.id == own_.id       ? FERRY_BTL_PROCESS
                         : peer.node == own_.node ? FERRY_BTL_NODE
                                                  : FERRY_BTL_NETWORK);
    }
}

// The ranks that have not been fetched are taken to be like this one.
void Directory::fetch_with(std::function<std::string(std::uint32_t)> look_up) {
    look_up_ = std::move(look_up);
    kinds_.add(own_, job_.local_size == job_.size ? FERRY_BTL_NODE : FERRY_BTL_NETWORK);
}

// The lock is free during the lookup, so that other workers can go on.
void Directory::fetch_if_unknown(std::uint32_t rank) {
    if (const std::scoped_lock lock{mutex_}; !look_up_ || rank >= job_.size || entries_.contains(rank)) {
        return;
    }
    const std::string address = look_up_(rank);
    if (const Identity peer = identify(address); peer.job != Identity::digest_of(job_.id) || peer.rank != rank) {
        throw error(FERRY_ERR_ARGUMENT, "the address that was looked up for rank {} is that of rank {} of {} job", rank,
                    peer.rank, peer.job == Identity::digest_of(job_.id) ? "this" : "another");
    }
    meet(address);
}

std::uint32_t Directory::add(std::string_view address) {
    std::shared_ptr<Process> process;
    const std::scoped_lock lock{mutex_};
    enter(address, process);
    entries_.at(process->rank).kept = process;
    process->departure_.reset();
    ++process->additions_;
    return process->rank;
}

std::shared_ptr<Process> Directory::meet(std::string_view address) {
    std::shared_ptr<Process> process;
    const std::scoped_lock lock{mutex_};
    enter(address, process);
    return process;
}

void Directory::readmit(Process& process) {
    const std::scoped_lock lock{mutex_};
    process.departure_.reset();
}

void Directory::keep(const std::shared_ptr<Process>& process) {
    const std::scoped_lock lock{mutex_};
    entries_.at(process->rank).kept = process;
}

void Directory::add_networks(base::Modules& networks, const Address& own) {
    const std::scoped_lock lock{mutex_};
    own_ = own;
    kinds_.add(own, FERRY_BTL_PROCESS);
    modules_.append(networks);
}

// ---- Going ----

bool Directory::keeps(const Process& process) const {
    const std::scoped_lock lock{mutex_};
    return entries_.at(process.rank).kept != nullptr;
}

void Directory::let_go(Process& process, const Departure& departure) {
    const std::scoped_lock lock{mutex_};
    if (!entries_.at(process.rank).kept && process.connections == 0 && !process.departure_) {
        process.departure_ = departure;
    }
}

void Directory::remove(std::uint32_t rank, const Departure& departure) {
    fetch_if_unknown(rank);
    std::shared_ptr<Process> process;
    const std::scoped_lock lock{mutex_};
    if (process = find(rank); !process) {
        check_rank(rank);
        return;
    }
    process->departure_ = departure;
    if (rank >= job_.size) {
        entries_.at(rank).kept.reset();
    }
}

void Directory::forget(Process& process) noexcept {
    const std::scoped_lock lock{mutex_};
    // Another thread may have met it again meanwhile.
    if (const auto entry = entries_.find(process.rank); entry != entries_.end() && entry->second.process.expired()) {
        entries_.erase(entry);
        ranks_by_id_.erase(process.id);
        if (process.departure_) {
            support::guard([&] { forgotten_.push_back({process.id, process.rank, *process.departure_}); });
        }
        if (forgotten_.size() > most_forgotten) {
            forgotten_.pop_front();
        }
    }
}

// ---- Looking up ----

std::shared_ptr<Process> Directory::find(std::uint32_t rank) const {
    const auto entry = entries_.find(rank);
    return entry != entries_.end() ? entry->second.process.lock() : nullptr;
}

const Departure* Directory::departure_of(std::uint32_t rank, const Process* process) const {
    if (process != nullptr) {
        return process->departure_ ? &*process->departure_ : nullptr;
    }
    const auto found = std::ranges::find(forgotten_, rank, &Forgotten::rank);
    return found != forgotten_.end() ? &found->departure : nullptr;
}

// For a rank that has no Process: throws unless it has had one.
void Directory::check_rank(std::uint32_t rank) const {
    if (rank >= next_rank_) {
        throw error(FERRY_ERR_ARGUMENT, "there is no rank {}: ranks run from 0 to {}", rank, next_rank_ - 1);
    }
    if (rank < job_.size) {
        throw error(FERRY_ERR_UNREACHABLE, "the address of rank {} is not known; pass it to ferry_add_peer() first",
                    rank);
    }
}

std::shared_ptr<Process> Directory::process(std::uint32_t rank, bool even_if_departed) {
    fetch_if_unknown(rank);
    std::shared_ptr<Process> process;
    const std::scoped_lock lock{mutex_};
    process = find(rank);
    if (const Departure* const departure = departure_of(rank, process.get());
        departure != nullptr && !(process && even_if_departed)) {
        throw Error{departure->reason};
    }
    if (!process) {
        check_rank(rank);
        throw error(FERRY_ERR_PEER_FAILED, "rank {} left, failed or was removed earlier", rank);
    }
    return process;
}

bool Directory::has_left_in_order(std::uint32_t rank) const {
    std::shared_ptr<Process> process;
    const std::scoped_lock lock{mutex_};
    process = find(rank);
    const Departure* const departure = departure_of(rank, process.get());
    return departure != nullptr && departure->in_order;
}

Address Directory::address_of(const Process& process) const {
    const std::scoped_lock lock{mutex_};
    return process.id == own_.id ? own_ : process.decoded();
}

std::vector<Address> Directory::addresses() const {
    std::vector<std::shared_ptr<Process>> processes;
    std::vector<Address> all;
    const std::scoped_lock lock{mutex_};
    processes.reserve(entries_.size());
    for (const auto& [rank, entry] : entries_) {
        if (const std::shared_ptr<Process>& process = processes.emplace_back(entry.process.lock())) {
            all.push_back(process->id == own_.id ? own_ : process->decoded());
        }
    }
    return all;
}

std::uint32_t Directory::rank_of(const ferry_btl_key& key) {
    std::unique_lock lock{mutex_};
    if (key.owner != 0 && !ranks_by_id_.contains(key.owner)) {
        lock.unlock();
        fetch_if_unknown(key.rank);
        lock.lock();
    }
    if (const auto known = ranks_by_id_.find(key.owner); known != ranks_by_id_.end()) {
        return known->second;
    }
    if (const auto gone = std::ranges::find(forgotten_, key.owner, &Forgotten::id); gone != forgotten_.end()) {
        throw error(gone->departure.reason.status(), "the key's owner is gone: {}", gone->departure.reason.what());
    }
    throw Error{FERRY_ERR_BAD_KEY, key.owner == 0
                                       ? "the key is empty"
                                       : "the key belongs to no process that this context knows: it is damaged, from "
                                         "another context, or of a peer that has left or was removed"};
}

}  // namespace ferry::wireup

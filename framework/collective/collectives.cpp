#include "collective/collectives.hpp"

namespace ferry::collective {
namespace {

using Kind = Call::Kind;
using support::error;

constexpr std::size_t most_remembered = 1024;

std::size_t product(std::size_t count, std::size_t size) {
    if (size != 0 && count > PTRDIFF_MAX / size) {
        throw error(FERRY_ERR_ARGUMENT, "{} times {} bytes exceed the address space", count, size);
    }
    return count * size;
}

}  // namespace

Collectives::Collectives(const WorkerParts& parts, memory::DeviceFinder& finder) : parts_{parts}, finder_{finder} {
    parts.worker.add_layer(*this);
    parts.worker.set_handler<Service::probe, &Collectives::serve_probe, core::Header::control>(*this, "a collective");
    parts.worker.set_handler<Service::abort, &Collectives::serve_abort, core::Header::control>(*this, "a collective");
}

// ---- Groups ----

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved, through try_emplace
Group& Collectives::add(std::uint32_t id, Members members) {
    Group& added = groups_.try_emplace(id, parts_, id, std::move(members)).first->second;
    for (const Failure& failure : failures_) {
        if (failure.from.group == id) {
            added.on_abort({{id, 0}, failure.reason});
        }
    }
    return added;
}

void Collectives::create(std::uint32_t id, std::span<const ferry_peer> members) {
    if (id == FERRY_ALL_RANKS || groups_.contains(id)) {
        throw error(FERRY_ERR_MISUSE, "this worker has a group {} already", id);
    }
    add(id, {parts_.worker, {members.begin(), members.end()}});
}

Group& Collectives::create_all_ranks(std::uint32_t id) {
    if (id != FERRY_ALL_RANKS) {
        throw error(FERRY_ERR_ARGUMENT, "this worker has no group {}; make it with ferry_group_create()", id);
    }
    return add(id, Members::all_ranks(parts_.worker));
}

void Collectives::destroy(std::uint32_t id) {
    if (id == FERRY_ALL_RANKS) {
        throw error(FERRY_ERR_ARGUMENT, "the group of all ranks cannot be destroyed");
    }
    const Group& ending = group(id);
    if (ending.is_busy()) {
        throw error(FERRY_ERR_MISUSE, "a collective of group {} is in progress, or is in its callback", id);
    }
    if (ending.failure()) {
        remember(*ending.failure());
    }
    groups_.erase(id);
}

// Messages and aborts of a failed group may still arrive, so a new one with its number fails too.
void Collectives::remember(const Failure& failure) {
    if (std::ranges::count(failures_, failure.from.group, [](const Failure& each) { return each.from.group; }) == 0) {
        failures_.push_back(failure);
    }
    if (failures_.size() > most_remembered) {
        failures_.pop_front();
    }
}

// ---- The program's collectives ----

void Collectives::check_buffer(const void* buffer, std::size_t size, const char* name) const {
    if (buffer == nullptr && size != 0) {
        throw error(FERRY_ERR_ARGUMENT, "the argument '{}' is NULL", name);
    }
    if (finder_.finds(buffer, size)) {
        throw error(FERRY_ERR_UNSUPPORTED,
                    "a buffer of this collective is device memory; collectives need host memory");
    }
}

ferry_status Collectives::barrier(std::uint32_t id, ferry_completion* completion) {
    return group(id).post({.completion = completion});
}

ferry_status Collectives::broadcast(std::uint32_t id, std::uint32_t root, void* data, std::size_t size,
                                    ferry_completion* completion) {
    Group& members = group(id);
    if (root >= members.size()) {
        throw error(FERRY_ERR_ARGUMENT, "there is no root {}: the members of group {} are numbered from 0 to {}", root,
                    id, members.size() - 1);
    }
    check_buffer(data, product(1, size), "data");
    return members.post({{size, root, Kind::broadcast}, nullptr, static_cast<std::byte*>(data), completion});
}

ferry_status Collectives::allgather(std::uint32_t id, const void* mine, void* all, std::size_t size,
                                    ferry_completion* completion) {
    Group& members = group(id);
    check_buffer(all, product(members.size(), size), "all");
    check_buffer(mine, size, "mine");
    return members.post(
        {{size, 0, Kind::allgather}, static_cast<const std::byte*>(mine), static_cast<std::byte*>(all), completion});
}

ferry_status Collectives::allreduce(std::uint32_t id, std::uint32_t op, std::uint32_t type, const void* mine,
                                    void* result, std::size_t count, ferry_completion* completion) {
    if (reduction_for(op, type) == nullptr) {
        throw error(FERRY_ERR_ARGUMENT, "there is no allreduce with op {} and type {}", op, type);
    }
    const std::size_t size = product(count, kit::atomic_width(type));
    check_buffer(mine, size, "mine");
    check_buffer(result, size, "result");
    const auto [low, high] =
        std::minmax({reinterpret_cast<std::uintptr_t>(mine), reinterpret_cast<std::uintptr_t>(result)});
    if (low != high && high - low < size) {
        throw error(FERRY_ERR_ARGUMENT, "the result of an allreduce overlaps its input, but is not the same buffer");
    }
    return group(id).post({{size, 0, Kind::allreduce, static_cast<std::uint8_t>(op), static_cast<std::uint8_t>(type)},
                           static_cast<const std::byte*>(mine),
                           static_cast<std::byte*>(result),
                           completion});
}

// ---- The peers' packets ----

void Collectives::serve_probe(core::Endpoint& endpoint, core::Header, core::Bytes data) {
    const auto probe = core::take<Probe>(data);
    parts_.worker.note_keep_alive();
    if (const auto known = groups_.find(probe.position.group); known != groups_.end()) {
        if (const std::optional<Error> reason = known->second.disagreement_with(endpoint.peer, probe)) {
            send_abort(parts_.worker, endpoint.peer, {probe.position, *reason});
        } else if (const std::optional<Failure>& failure = known->second.failure();
                   failure && probe.position.follows_or_is(failure->from)) {
            send_abort(parts_.worker, endpoint.peer, *failure);
        }
    } else {
        for (const Failure& failure : failures_) {
            if (probe.position.follows_or_is(failure.from)) {
                send_abort(parts_.worker, endpoint.peer, failure);
            }
        }
    }
}

void Collectives::serve_abort(core::Endpoint& endpoint, core::Header header, core::Bytes data) {
    const auto from = core::take<Position>(data);
    core::require(header.status() < 0);
    const Failure failure{from,
                          {header.status(), std::string{reinterpret_cast<const char*>(data.data()), data.size()}}};
    // The sender's messages come before its abort, and it may be waiting for them to be taken.
    parts_.receiver.discard_collective([&](const ferry_envelope& message) {
        return tag::same_peer(message.source, endpoint.peer) && Position::in(message.tag).follows_or_is(from);
    });
    if (const auto known = groups_.find(from.group); known != groups_.end()) {
        known->second.on_abort(failure);
    } else {
        remember(failure);
    }
    // A context's own worker is not polled once its collective has failed, and so would never take our last message.
    if (parts_.worker.is_internal()) {
        endpoint.set_failed(support::fail(failure.reason.status(), "{}", failure.reason.what()));
    }
}

// ---- For the worker ----

void Collectives::check(support::Duration now) {
    for (auto& [id, each] : groups_) {
        each.check(now);
    }
}

bool Collectives::needs_check() const {
    return std::ranges::any_of(groups_, [](const auto& entry) { return entry.second.is_busy(); });
}

void Collectives::report(const core::Endpoint* endpoint, core::PendingReport& pending) {
    for (auto& [id, each] : groups_) {
        each.report(endpoint, pending);
    }
}

void Collectives::for_each_completion(const core::CompletionVisitor& visit) {
    for (auto& [id, each] : groups_) {
        each.for_each_completion(visit);
    }
}

// In a poll, since it runs callbacks. By number, since those may destroy groups.
void Collectives::close() {
    if (!needs_check()) {
        return;
    }
    parts_.worker.defer([this] {
        for (auto next = groups_.begin(); next != groups_.end();) {
            const std::uint32_t id = next->first;
            next->second.cancel();
            next = groups_.upper_bound(id);
        }
    });
}

// The group of all ranks goes on counting, since the other members do.
void Collectives::reset() {
    std::erase_if(groups_, [](const auto& entry) { return entry.first != FERRY_ALL_RANKS && !entry.second.is_busy(); });
}

}  // namespace ferry::collective

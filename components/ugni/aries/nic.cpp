#include "nic.hpp"

#include <pthread.h>

#include <thread>

#include <ferry/kit/access.hpp>

namespace ferry::aries {
namespace {

using Kind = Packet::Kind;

// The NICs of this process. The map is freed with the last one, so that unloading the plugin leaks nothing.
std::mutex directory_mutex;
std::map<NicId, std::weak_ptr<Nic>>* directory = nullptr;

// Deliberately not atomic for the CPU: a store between the read and the write is lost, as it would be behind PCIe.
template <class Word>
void apply_amo(std::byte* place, Packet& packet) {
    const Amo& amo = packet.header.amo;
    const std::atomic_ref<Word> word{*reinterpret_cast<Word*>(place)};
    Word value = word.load();
    packet.payload.resize(sizeof value);
    kit::apply_atomic(&value, {amo.op, amo.type, amo.operand, amo.compare, packet.payload.data()});
    if (packet.header.lingers != 0) {
        std::this_thread::yield();
    }
    word.store(value);
}

std::uint32_t right_for(Kind kind) {
    if (kind == Kind::get) {
        return remote_read;
    }
    return kind == Kind::put || kind == Kind::check_put ? remote_write : remote_atomic;
}

}  // namespace

std::shared_ptr<Nic> Nic::create(NicId id, std::uint32_t domains, std::size_t remote_queue_size) {
    // A child of fork() must reach its parent's NICs by socket, and not use its own copies of them.
    [[maybe_unused]] static const int installed = pthread_atfork(nullptr, nullptr, [] {
        directory = nullptr;
        std::construct_at(&directory_mutex);
    });
    auto nic = std::make_shared<Nic>(id, domains, remote_queue_size);
    const std::scoped_lock lock{directory_mutex};
    directory = directory != nullptr ? directory : new std::map<NicId, std::weak_ptr<Nic>>;
    (*directory)[id] = nic;
    return nic;
}

std::shared_ptr<Nic> Nic::find(NicId id) {
    const std::scoped_lock lock{directory_mutex};
    return directory != nullptr && directory->contains(id) ? directory->at(id).lock() : nullptr;
}

void Nic::shut_down() {
    {
        const std::scoped_lock lock{mutex_};
        up_ = false;
    }
    const std::scoped_lock lock{directory_mutex};
    directory->erase(id_);
    for (const auto& [id, known] : *directory) {
        if (const std::shared_ptr<Nic> other = known.lock()) {
            for (const Queue& queue : other->queues_) {
                queue.bell.ring();
            }
        }
    }
    if (directory->empty()) {
        delete std::exchange(directory, nullptr);
    }
}

bool Nic::is_up() const {
    const std::scoped_lock lock{mutex_};
    return up_;
}

MemoryHandle Nic::register_memory(std::uint64_t address, std::uint64_t length, std::uint32_t rights) {
    const std::scoped_lock lock{mutex_};
    const MemoryHandle handle{static_cast<std::uint64_t>(id_) / 2 + ++handles_};
    memory_[handle] = {address, length, rights};
    return handle;
}

void Nic::deregister_memory(MemoryHandle handle) {
    const std::scoped_lock lock{mutex_};
    memory_.erase(handle);
}

Status Nic::check(MemoryHandle handle, std::uint64_t address, std::uint64_t length, std::uint32_t rights) const {
    const std::scoped_lock lock{mutex_};
    return check_locked(handle, address, length, rights);
}

Status Nic::check_locked(MemoryHandle handle, std::uint64_t address, std::uint64_t length, std::uint32_t rights) const {
    const auto found = memory_.find(handle);
    if (found == memory_.end()) {
        return Status::bad_handle;
    }
    const Memory& memory = found->second;
    const ferry_status status =
        kit::check_access(memory.length, memory.rights, address - memory.address, length, rights);
    if (status == FERRY_ERR_OUT_OF_BOUNDS) {
        return Status::out_of_range;
    }
    return status == FERRY_DONE ? Status::success : Status::denied;
}

MailboxId Nic::create_mailbox(std::uint32_t domain, std::uint32_t credits) {
    const std::scoped_lock lock{mutex_};
    return mailboxes_.emplace(MailboxId{++handles_}, Mailbox{domain, credits}).first->first;
}

void Nic::destroy_mailbox(MailboxId id) {
    const std::scoped_lock lock{mutex_};
    mailboxes_.erase(id);
}

std::optional<Nic::Message> Nic::next_message(MailboxId id) {
    const std::scoped_lock lock{mutex_};
    Mailbox& mailbox = mailboxes_.at(id);
    auto node = mailbox.messages.extract(mailbox.next);
    if (!node) {
        return std::nullopt;
    }
    ++mailbox.next;
    return std::move(node.mapped());
}

std::uint64_t Nic::released_by_peer(MailboxId id) const {
    const std::scoped_lock lock{mutex_};
    return mailboxes_.at(id).released_by_peer;
}

Nic::Arrivals Nic::take_arrivals(std::uint32_t domain) {
    const std::scoped_lock lock{mutex_};
    return std::exchange(queues_.at(domain).arrivals, {});
}

bool Nic::arm(std::uint32_t domain) {
    const std::scoped_lock lock{mutex_};
    Queue& queue = queues_.at(domain);
    queue.armed = true;
    return queue.arrivals.datagrams.empty() && queue.arrivals.events.empty();
}

void Nic::watch_memory(std::uint32_t domain, bool watches) {
    const std::scoped_lock lock{mutex_};
    queues_.at(domain).memory_watches += watches ? 1 : -1;
}

void Nic::signal(Queue& queue) {
    if (std::exchange(queue.armed, false)) {
        queue.bell.ring();
    }
}

Packet Nic::execute(Packet request) {
    const std::scoped_lock lock{mutex_};
    const Kind kind = request.header.kind;
    if (!up_) {
        return {{Kind::shutdown}};
    }
    if (kind == Kind::datagram) {
        request.header.status = enter_datagram(request);
    } else if (kind == Kind::message || kind == Kind::credit) {
        request.header.status = enter_mailbox(request);
    } else {
        request.header.status = access_memory(request);
        for (Queue& queue : queues_) {
            if (queue.memory_watches != 0 && (kind == Kind::put || kind == Kind::amo)) {
                signal(queue);
            }
        }
    }
    if (kind != Kind::get && kind != Kind::amo) {
        request.payload.clear();
    }
    return request;
}

Status Nic::access_memory(Packet& packet) {
    const Packet::Header& header = packet.header;
    if (const Status status = check_locked(header.memory, header.address, header.length, right_for(header.kind));
        status != Status::success) {
        return status;
    }
    if (header.size > largest_payload || header.offset > header.length || header.size > header.length - header.offset) {
        return Status::invalid_parameter;
    }
    auto* const place = reinterpret_cast<std::byte*>(header.address + header.offset);
    if (header.kind == Kind::put && packet.payload.size() == header.size) {
        std::memcpy(place, packet.payload.data(), header.size);
    } else if (header.kind == Kind::get) {
        packet.payload.assign(place, place + header.size);
    } else if (header.kind == Kind::amo && has_amo(header.amo.op, header.amo.type) &&
               header.size == kit::atomic_width(header.amo.type) &&
               (header.address + header.offset) % header.size == 0) {
        (header.size == 4 ? apply_amo<std::uint32_t> : apply_amo<std::uint64_t>)(place, packet);
    } else if (header.kind != Kind::check_put && header.kind != Kind::check_amo) {
        return Status::invalid_parameter;
    }
    return Status::success;
}

Status Nic::enter_mailbox(Packet& packet) {
    const Packet::Header& header = packet.header;
    const auto found = mailboxes_.find(header.mailbox);
    if (found == mailboxes_.end()) {
        return Status::unreachable;
    }
    Mailbox& mailbox = found->second;
    if (header.kind == Kind::credit) {
        mailbox.released_by_peer = std::max(mailbox.released_by_peer, header.sequence);
    } else if (header.sequence - mailbox.next < mailbox.credits) {
        mailbox.messages[header.sequence] = {header.tag, std::move(packet.payload)};
    } else {
        return Status::invalid_parameter;
    }

    Queue& queue = queues_.at(mailbox.domain);
    if (queue.arrivals.events.size() < remote_queue_size_) {
        queue.arrivals.events.push_back(header.mailbox);
    } else {
        queue.arrivals.overrun = true;
    }
    signal(queue);
    return Status::success;
}

Status Nic::enter_datagram(Packet& packet) {
    if (packet.header.tag >= queues_.size()) {
        return Status::invalid_parameter;
    }
    queues_[packet.header.tag].arrivals.datagrams.push_back(std::move(packet.payload));
    signal(queues_[packet.header.tag]);
    return Status::success;
}

}  // namespace ferry::aries

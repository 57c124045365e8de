#include "domain.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace ferry::aries {
namespace {

using Kind = Packet::Kind;
using Type = Post::Type;

Kind kind_of(Type type) {
    if (type == Type::fma_put || type == Type::bte_put) {
        return Kind::put;
    }
    return type == Type::amo ? Kind::amo : Kind::get;
}

std::vector<std::byte> copy_of(const void* data, std::uint64_t offset, std::uint64_t size) {
    const auto* const start = static_cast<const std::byte*>(data) + offset;
    return {start, start + size};
}

}  // namespace

Domain::Domain(Nic& nic, std::uint32_t index, std::size_t local_queue_size, Schedule schedule)
    : nic_{nic}, index_{index}, local_queue_size_{local_queue_size}, schedule_{schedule} {
    poller_.watch(nic.bell(index).descriptor());
}

Endpoint& Domain::bind(NicId target, void* cookie) {
    Endpoint& endpoint = endpoints_.emplace_back(target, cookie);
    if (endpoint.connection_.descriptor() >= 0) {
        poller_.watch(endpoint.connection_.descriptor(), &endpoint);
    }
    return endpoint;
}

Status Domain::validate(const Post& post) const {
    const auto local = reinterpret_cast<std::uintptr_t>(post.local);
    const bool is_get = post.type == Type::fma_get || post.type == Type::bte_get;
    if ((post.type == Type::fma_put || post.type == Type::fma_get) && post.length > largest_fma) {
        return Status::invalid_parameter;
    }
    if (is_get && ((local | post.remote | post.length) % get_alignment != 0 || post.length > largest_get)) {
        return Status::invalid_parameter;
    }
    if (post.type == Type::amo && !has_amo(post.amo.op, post.amo.type)) {
        return Status::invalid_parameter;
    }
    const bool unregistered =
        (is_get || post.type == Type::bte_put) &&
        nic_.check(post.local_memory, local, post.length, is_get ? local_write : Right{}) != Status::success;
    return unregistered ? Status::invalid_parameter : Status::success;
}

Domain::Operation& Domain::add(Endpoint& endpoint, Operation operation) {
    operation.header.operation = ++serial_;
    return endpoint.operations_.emplace(serial_, std::move(operation)).first->second;
}

Status Domain::post(Endpoint& endpoint, const Post& post) {
    if (const Status status = endpoint.lost_ ? Status::unreachable : validate(post); status != Status::success) {
        return status;
    }
    if (posts_ == local_queue_size_ || is_short_of_resources()) {
        return Status::no_resource;
    }
    Operation& operation =
        add(endpoint, {{.kind = kind_of(post.type),
                        .memory = post.remote_memory,
                        .address = post.remote,
                        .length = post.length,
                        .amo = post.amo,
                        .lingers = schedule_.one_in(2) ? 1U : 0U},
                       post,
                       post.type == Type::fma_put ? copy_of(post.local, 0, post.length) : std::vector<std::byte>{}});
    ++posts_;
    if (post.type == Type::fence) {
        release_fences(endpoint);
    } else if (!post.global && schedule_.hostile()) {
        // This post will complete locally before it takes effect. Probe the target first, so that a bad key still fails
        // this post and not a later fence.
        Packet::Header probe = operation.header;
        probe.kind = post.type == Type::amo ? Kind::check_amo : Kind::check_put;
        queue_packet(endpoint, operation, probe, schedule_.delay());
    } else {
        launch(endpoint, operation);
    }
    return Status::success;
}

void Domain::launch(Endpoint& endpoint, Operation& operation) {
    Packet::Header header = operation.header;
    do {
        header.size = std::min(header.length - header.offset,
                               schedule_.packet_size(header.length) - (header.address + header.offset) % 8);
        queue_packet(endpoint, operation, header, operation.reported ? schedule_.long_delay() : schedule_.delay());
        header.offset += header.size;
    } while (header.offset < header.length);
}

void Domain::queue_packet(Endpoint& endpoint, Operation& operation, const Packet::Header& header, std::uint64_t delay) {
    ++operation.packets;
    after(delay, [&endpoint, header] {
        if (!endpoint.lost_) {
            endpoint.due_.push_back(header);
        }
    });
}

void Domain::send(Endpoint& endpoint, MailboxId mailbox, std::uint64_t sequence, Nic::Message message) {
    if (endpoint.lost_) {
        return;
    }
    Operation& operation = add(endpoint, {{.kind = Kind::message,
                                           .size = message.data.size(),
                                           .mailbox = mailbox,
                                           .sequence = sequence,
                                           .tag = message.tag},
                                          {},
                                          std::move(message.data)});
    queue_packet(endpoint, operation, operation.header, schedule_.delay());
}

void Domain::return_credits(Endpoint& endpoint, MailboxId mailbox, std::uint64_t released) {
    if (endpoint.lost_) {
        return;
    }
    Operation& operation = add(endpoint, {{.kind = Kind::credit, .mailbox = mailbox, .sequence = released}});
    queue_packet(endpoint, operation, operation.header, schedule_.delay());
}

void Domain::send_datagram(Endpoint& endpoint, std::uint32_t domain, std::vector<std::byte> data) {
    if (endpoint.lost_) {
        return;
    }
    Operation& operation =
        add(endpoint, {{.kind = Kind::datagram, .size = data.size(), .tag = domain}, {}, std::move(data)});
    queue_packet(endpoint, operation, operation.header, schedule_.delay());
}

void Domain::unbind(Endpoint& endpoint, std::uint32_t domain, std::vector<std::byte> data) {
    if (!endpoint.lost_) {
        endpoint.connection_.transmit({{.kind = Kind::datagram, .size = data.size(), .tag = domain}, std::move(data)});
        endpoint.responses_.clear();
        set_failed(endpoint);
    }
}

// Steps that are scheduled may still refer to it.
void Domain::destroy(Endpoint& endpoint) {
    std::erase_if(events_, [&](const Event& event) { return event.endpoint == &endpoint; });
    after(schedule_.hostile() ? Schedule::longest_delay : 0,
          [this, ending = &endpoint] { endpoints_.remove_if([&](const Endpoint& each) { return &each == ending; }); });
}

void Domain::tick() {
    ++now_;
    while (!scheduled_.empty() && scheduled_.begin()->first <= now_) {
        scheduled_.extract(scheduled_.begin()).mapped()();
    }
    for (Endpoint& endpoint : endpoints_) {
        transmit_due(endpoint);
        if (endpoint.connection_.awaits_responses() || endpoint.connection_.has_lost_neighbour()) {
            receive_responses(endpoint);
        }
    }
}

void Domain::check_connections() {
    std::array<epoll_event, 64> room{};
    for (const epoll_event& event : poller_.ready(room)) {
        if (event.data.ptr != nullptr) {
            receive_responses(*static_cast<Endpoint*>(event.data.ptr));
        } else {
            nic_.bell(index_).silence();
        }
    }
}

void Domain::transmit_due(Endpoint& endpoint) {
    for (; !endpoint.due_.empty() && endpoint.connection_.has_room(); endpoint.due_.pop_front()) {
        Packet packet{endpoint.due_.front()};
        Operation& operation = endpoint.operations_.at(packet.header.operation);
        if (!operation.post) {
            packet.payload = std::move(operation.copy);
        } else if (packet.header.kind == Kind::put) {
            packet.payload = copy_of(operation.copy.empty() ? operation.post->local : operation.copy.data(),
                                     packet.header.offset, packet.header.size);
        }
        endpoint.connection_.transmit(std::move(packet));
    }
}

void Domain::receive_responses(Endpoint& endpoint) {
    while (std::optional<Packet> response = endpoint.connection_.receive()) {
        endpoint.responses_.emplace(++serial_, std::move(*response));
        after(schedule_.delay(), [this, &endpoint, serial = serial_] { on_response(endpoint, serial); });
    }
    if (endpoint.connection_.state() != Connection::State::up && !endpoint.lost_) {
        set_failed(endpoint);
    }
}

void Domain::on_response(Endpoint& endpoint, std::uint64_t response) {
    const auto node = endpoint.responses_.extract(response);
    const auto found = node ? endpoint.operations_.find(node.mapped().header.operation) : endpoint.operations_.end();
    if (found == endpoint.operations_.end()) {
        return;
    }
    const auto& [header, payload] = node.mapped();
    Operation& operation = found->second;
    operation.status = operation.status == Status::success ? header.status : operation.status;
    --operation.packets;

    if (Post* post = operation.post ? &*operation.post : nullptr; post != nullptr && header.status == Status::success) {
        if (header.kind == Kind::check_put || header.kind == Kind::check_amo) {
            if (post->type == Type::bte_put) {
                operation.copy = copy_of(post->local, 0, post->length);
            }
            report(endpoint, operation);
            launch(endpoint, operation);
        } else if (!payload.empty() && post->local != nullptr && operation.header.kind != Kind::put &&
                   header.offset <= post->length && payload.size() <= post->length - header.offset) {
            std::memcpy(static_cast<std::byte*>(post->local) + header.offset, payload.data(), payload.size());
        }
    }
    if (operation.packets == 0) {
        if (operation.status != Status::success && (operation.reported || !operation.post)) {
            endpoint.late_error_ = operation.post ? Status::refused_after_report : operation.status;
        }
        report(endpoint, operation);
        endpoint.operations_.erase(found);
        release_fences(endpoint);
    }
}

void Domain::report(Endpoint& endpoint, Operation& operation) {
    if (operation.post && !std::exchange(operation.reported, true)) {
        events_.push_back({&endpoint, operation.post->cookie, operation.status});
    }
}

void Domain::release_fences(Endpoint& endpoint) {
    while (!endpoint.operations_.empty()) {
        Operation& oldest = endpoint.operations_.begin()->second;
        if (!oldest.post || oldest.post->type != Type::fence) {
            return;
        }
        oldest.status = std::exchange(endpoint.late_error_, Status::success);
        report(endpoint, oldest);
        endpoint.operations_.erase(endpoint.operations_.begin());
    }
}

void Domain::set_failed(Endpoint& endpoint) {
    while (!endpoint.responses_.empty()) {
        on_response(endpoint, endpoint.responses_.begin()->first);
    }
    endpoint.lost_ = true;
    endpoint.due_.clear();
    for (auto& [serial, operation] : std::exchange(endpoint.operations_, {})) {
        // A fence succeeds if the NIC has shut down in order: it no longer needs the data.
        const bool moot = operation.post && operation.post->type == Type::fence && endpoint.closed_in_order();
        operation.status = moot ? Status::success : Status::unreachable;
        report(endpoint, operation);
    }
    events_.push_back({&endpoint, nullptr, Status::unreachable});
    poller_.forget(endpoint.connection_.descriptor());
    endpoint.connection_.close();
}

std::optional<Domain::Event> Domain::next_event() {
    if (events_.empty()) {
        return std::nullopt;
    }
    const Event event = events_.front();
    events_.pop_front();
    posts_ -= event.cookie != nullptr ? 1 : 0;
    return event;
}

Nic::Arrivals Domain::take_arrivals() {
    Nic::Arrivals arrivals = nic_.take_arrivals(index_);
    if (!arrivals.events.empty() && schedule_.one_in(32)) {
        arrivals.events.clear();
        arrivals.overrun = true;
    }
    return arrivals;
}

bool Domain::arm() {
    const auto has_work = [](const Endpoint& endpoint) {
        return (!endpoint.due_.empty() && endpoint.connection_.has_room()) || endpoint.connection_.has_lost_neighbour();
    };
    return scheduled_.empty() && events_.empty() && nic_.arm(index_) && std::ranges::none_of(endpoints_, has_work);
}

}  // namespace ferry::aries

#include "endpoint.hpp"

#include <ferry/kit/string_copy.hpp>

#include "receiver.hpp"

namespace ferry::smcuda {

namespace {

void copy_to_ring(std::byte* destination, kit::Bytes source) {
    if (source.size() < 6 * kit::ring::line || !kit::try_string_copy(destination, source.data(), source.size())) {
        kit::copy(destination, source.data(), source.size());
    }
}

}  // namespace

Endpoint::~Endpoint() {
    stop_helper();
    if (ring_ != nullptr) {
        ring_->sender_closed = 1;
    }
}

void Endpoint::close() {
    port_.accessors -= accessor_.get() != nullptr ? 1U : 0U;
    port_.refused.remove(writer_);
    closed_ = true;
    ring_ = nullptr;
    writer_ = {};
    claimed_ = {};
    unfenced_below_ = 0;
    accessor_ = {};
}

void Endpoint::pause(bool paused) { receiver_.pause(link_, paused); }

void Endpoint::disconnect() {
    if (closed_) {
        return;
    }
    stop_helper();
    port_.device_copies.wait();
    if (!writer_) {
        if (receiver_.disconnect(link_)) {
            return;
        }
        open_ring();
    }
    ring_->sender_disconnected = 1;
    ring_doorbell();
}

void Endpoint::open_ring() {
    if (closed_) {
        throw Error{FERRY_ERR_PEER_FAILED, "the connection has ended"};
    }
    claimed_ = remote_.claim_ring();
    RingHeader& ring = *claimed_.slot.at<RingHeader>();
    ring.sender_id = port_.segment.address().id;
    ring.sender_worker = port_.worker;
    ring.sender_obeys_barriers = port_.segment.has_barriers() ? 1 : 0;
    ring.introduction_size = static_cast<std::uint32_t>(port_.upcalls.introduce(link_, ring.introduction.data()));
    ring.published = 1;
    writer_ = {ring.control, remote_.layout().records(claimed_.slot)};
    ring_ = &ring;

    std::atomic<std::uint64_t>& newest = remote_.control_block(worker_).newest_ring;
    std::uint64_t older = newest;
    do {
        ring.older_ring = older;
    } while (!newest.compare_exchange_weak(older, claimed_.number + 1));
}

ferry_status Endpoint::ring_doorbell() noexcept {
    remote_.control_block(worker_).doorbell |= doorbell_bit(claimed_.number);
    wake(worker_);
    return FERRY_DONE;
}

void Endpoint::wake(std::uint32_t worker) noexcept {
    ControlBlock& control_block = remote_.control_block(worker);
    if (std::uint64_t sleep_id = control_block.sleep_id; sleep_id != 0) {
        // Wake first and clear afterwards: if this process is killed in between, other senders still wake the peer.
        port_.socket.wake(remote_.address().id, worker);
        control_block.sleep_id.compare_exchange_strong(sleep_id, 0);
    }
}

ferry_status Endpoint::send_slow_path(std::uint32_t tag, kit::Bytes header, kit::Bytes data) noexcept {
    void* buffer = nullptr;
    const ferry_status status = reserve(header.size() + data.size(), buffer);
    if (status == FERRY_DONE) {
        // Write the line that the receiver polls last, so that it moves between the caches only once.
        auto* const payload = static_cast<std::byte*>(buffer) + header.size();
        const std::size_t in_first_line =
            std::min(data.size(), kit::ring::one_line_payload - std::min(header.size(), kit::ring::one_line_payload));
        copy_to_ring(payload + in_first_line, data.subspan(in_first_line));
        kit::copy(buffer, header.data(), header.size());
        kit::copy_short(payload, data.data(), in_first_line);
        commit(tag, header.size() + data.size());
    }
    return status;
}

ferry_status Endpoint::reserve_slow_path(std::size_t size, void*& buffer) noexcept {
    return kit::guard([&] {
        if (!writer_) {
            open_ring();
            buffer = writer_.reserve(size);
            return FERRY_DONE;
        }
        port_.refused.add(writer_);
        port_.note_own_work();
        notify();
        return FERRY_RETRY;
    });
}

// Validates an access, and calls action(entry, place) while deregistration is held off.
template <class Action>
ferry_status Endpoint::counted(const ferry_btl_key& key, std::uint64_t offset, std::uint64_t size, std::uint32_t right,
                               Action action, bool only_copies) noexcept {
    return kit::guard([&] {
        RegionEntry* entry = nullptr;
        if (const ferry_status status =
                closed_ ? kit::fail(FERRY_ERR_PEER_FAILED, "the connection has ended") : remote_.find_entry(key, entry);
            status < 0) {
            return status;
        }
        if (accessor_.get() == nullptr) [[unlikely]] {
            port_.being_helped.reserve(port_.accessors + 1);  // so that a published copy cannot fail to be posted
            accessor_ = remote_.claim_accessor(port_.segment.address().process);
            ++port_.accessors;
            unfenced_below_ = port_.segment.has_barriers() ? shared_copy_.smallest_between_heaps() : 0;
        }
        permit_ = {&accessor_.get()->copy, &entry->stamp, key.stamp};
        const ferry_status status = [&] {
            const CountedAccess access{*accessor_.get(), *entry, key.stamp, only_copies};
            Remote::Place place{};
            const ferry_status located = remote_.locate(*entry, key, offset, size, right, place);
            return located < 0 ? located : action(*entry, place);
        }();
        // The end of the access is a fence, so a watcher either sees the data or is seen to sleep.
        if (right != FERRY_ACCESS_READ && entry->is_watched()) [[unlikely]] {
            for (std::uint32_t worker = 0; worker < remote_.address().workers; ++worker) {
                wake(worker);
            }
        }
        return status;
    });
}

ferry_status Endpoint::map(const ferry_btl_key& key, void*& pointer) noexcept {
    return counted(key, 0, key.size, 0, [&](RegionEntry&, Remote::Place place) {
        remote_.keep_heap_addresses();
        pointer = place.mapped;
        return FERRY_DONE;
    });
}

ferry_status Endpoint::atomic_counted(const ferry_btl_access& access, const ferry_atomic_args& atomic) noexcept {
    return counted(*access.key, access.offset, access.size, FERRY_ACCESS_ATOMIC,
                   [&](RegionEntry&, Remote::Place place) {
                       return place.mapped != nullptr ? kit::apply_atomic(place.mapped, atomic) : FERRY_ERR_UNSUPPORTED;
                   });
}

ferry_status Endpoint::copy_across(CrossMemory::Direction direction, const ferry_btl_access& access) noexcept {
    const std::uint32_t right = direction == CrossMemory::Direction::to_peer ? FERRY_ACCESS_WRITE : FERRY_ACCESS_READ;
    const ferry_status status = counted(
        *access.key, access.offset, access.size, right,
        [&](RegionEntry& entry, Remote::Place place) {
            if (place.mapped == nullptr && access.key->memory_kind == FERRY_MEMORY_DEVICE) {
                port_.note_own_work();
                return port_.device_copies.start(remote_, direction, place.address, access, {1, 0, 0}, *accessor_.get(),
                                                 entry);
            }
            // Share a mapped copy only if the target can map our buffer too; by CMA it would slow the copy down.
            const bool can_help =
                can_be_helped(access) &&
                (place.mapped != nullptr ? access.size >= shared_copy_.smallest_between_heaps() &&
                                               port_.segment.is_in_shared_heap(access.local, access.size)
                                         : remote_.cross_memory().allowed());
            if (can_help && shared_copy_.is_worthwhile(access.size)) {
                shared_copy_.publish(ring_->copy, direction,
                                     place.mapped != nullptr ? remote_.address_of(place) : place.address, place.mapped,
                                     access);
                return share_copy(place.mapped == nullptr, access);
            }
            if (place.mapped == nullptr) {
                return remote_.cross_memory().copy(permit_, direction, place.address, access.local, access.size);
            }
            return copy_mapped(permit_, direction, place.mapped, access.local, access.size);
        },
        true);
    kit::complete_stores(access.flags);
    return status;
}

ferry_status Endpoint::copy_rows(const ferry_btl_access& access, const ferry_btl_rows& rows, bool is_put) noexcept {
    const auto copy = [&](RegionEntry& entry, Remote::Place place) {
        port_.note_own_work();
        return port_.device_copies.start(remote_,
                                         is_put ? CrossMemory::Direction::to_peer : CrossMemory::Direction::from_peer,
                                         place.address, access, rows, *accessor_.get(), entry);
    };
    return counted(*access.key, access.offset, kit::Blocks{access.size, rows.stride}.extent(rows.count * access.size),
                   is_put ? FERRY_ACCESS_WRITE : FERRY_ACCESS_READ, copy);
}

ferry_status Endpoint::copy_blocks(CrossMemory::Direction direction, const ferry_btl_access& access,
                                   kit::Blocks blocks) noexcept {
    // Fewer blocks take the kernel less time than asking the target does.
    constexpr std::uint64_t fewest_for_helper = 64;
    const bool is_put = direction == CrossMemory::Direction::to_peer;
    const auto copy = [&](RegionEntry&, Remote::Place place) {
        if (place.mapped != nullptr) {
            is_put ? kit::unpack(place.mapped, blocks, access.local, access.size)
                   : kit::pack(access.local, place.mapped, blocks, access.size);
            return FERRY_DONE;
        }
        if (!writer_) {
            open_ring();
        }
        if (access.size / blocks.size >= fewest_for_helper && port_.share_from != 0 && can_be_helped(access) &&
            remote_.cross_memory().allowed()) {
            shared_copy_.publish_blocks(ring_->copy, direction, place.address, blocks, access);
            return share_copy(true, access);
        }
        return remote_.cross_memory().copy_blocks(permit_, direction, place.address, blocks,
                                                  static_cast<std::byte*>(access.local), access.size);
    };
    const ferry_status status = counted(*access.key, access.offset, blocks.extent(access.size),
                                        is_put ? FERRY_ACCESS_WRITE : FERRY_ACCESS_READ, copy);
    kit::complete_stores(access.flags);
    return status;
}

bool Endpoint::can_be_helped(const ferry_btl_access& access) const {
    return writer_ && access.token != nullptr && !remote_.process().is_self() && !shared_copy_.under_way();
}

// For a copy that has been published.
ferry_status Endpoint::share_copy(bool by_cma, const ferry_btl_access& access) {
    remote_.control_block(worker_).doorbell |= doorbell_bit(claimed_.number);
    shared_copy_.work();
    // If CMA was denied, finish now: ferry emulates only when the call itself returns FERRY_ERR_UNSUPPORTED.
    const bool denied = by_cma && !remote_.cross_memory().allowed();
    if (denied) {
        kit::wait_while([&] { return helper_is_running(); });
    }
    if (denied || !shared_copy_.awaits_helper()) {
        return shared_copy_.finish();
    }
    shared_copy_key_ = *access.key;
    shared_copy_token_ = access.token;
    port_.being_helped.push_back(this);
    port_.note_own_work();
    return FERRY_POSTED;
}

bool Endpoint::help(CopyOffer& offer) {
    const bool helped = !closed_ && smcuda::help(offer, port_.segment, port_.worker, remote_);
    if (helped) {
        wake(worker_);
    }
    return helped;
}

void Endpoint::finish_shared_copy(const ferry_btl_upcalls& upcalls) {
    std::erase(port_.being_helped, this);
    // Copy what the helper has left, if the region is still registered.
    const ferry_status status =
        shared_copy_.is_complete()
            ? shared_copy_.finish()
            : counted(
                  shared_copy_key_, 0, 0, 0, [&](RegionEntry&, Remote::Place) { return shared_copy_.finish(); }, true);
    shared_copy_.cancel();
    upcalls.completed(shared_copy_token_, status);
}

bool Endpoint::helper_is_running() const { return shared_copy_.awaits_helper() && !remote_.process().ended(); }

void Endpoint::stop_helper() {
    if (shared_copy_.under_way()) {
        kit::wait_while([&] { return helper_is_running() && !shared_copy_.cut_off_helper(remote_.process().pid()); });
        shared_copy_.give_up();
    }
}

}  // namespace ferry::smcuda

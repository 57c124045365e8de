#pragma once

#include <map>
#include <optional>

#include <ferry/kit/btl.hpp>

#include "file_server.hpp"
#include "ring_collector.hpp"

namespace ferry::smcuda {

/// This context's own segment.
class Segment {
public:
    Segment(const ferry_btl_setup& setup, std::size_t ring_size, bool offers_cma);

    [[nodiscard]] const Address& address() const { return address_; }
    [[nodiscard]] const Layout& layout() const { return layout_; }
    [[nodiscard]] Header& header() const { return *front_.at<Header>(); }
    [[nodiscard]] ControlBlock& control_block(std::uint32_t worker) const {
        return Layout::control_block(front_, worker);
    }
    [[nodiscard]] kit::Scope scope() const { return scope_; }
    [[nodiscard]] std::chrono::nanoseconds peer_timeout() const { return peer_timeout_; }
    /// Whether this process is registered for expedited membarriers, and may issue them.
    [[nodiscard]] bool has_barriers() const { return has_barriers_; }

    /// Throws unless a sender has made that ring.
    [[nodiscard]] kit::Mapping map_ring(std::uint64_t ring) const { return map_slot(ring, layout_.slot_size); }
    [[nodiscard]] kit::Mapping map_ring_header(std::uint64_t ring) const { return map_slot(ring, sizeof(RingHeader)); }

    /// Frees its pages, as soon as its sender has let go of it.
    void retire_ring(std::uint64_t ring) const { collector_.retire(ring); }
    void collect_rings() const { collector_.collect(header().rings); }

    /// Whether the memory lies in an arena of the heap that neighbours can map.
    [[nodiscard]] bool is_in_shared_heap(const void* memory, std::uint64_t size) const;

    /// Null if no region has had that slot.
    [[nodiscard]] RegionEntry* entry(std::uint32_t slot) const {
        return slot < slots_.load(std::memory_order_acquire) ? table_.at<RegionEntry>() + slot : nullptr;
    }

    /// Enters a region in the table. ferry serializes calls of publish() and withdraw().
    void publish(const ferry_btl_region& region, const DeviceEntry* allocation = nullptr);
    /// Returns when no neighbour is touching the region.
    void withdraw(const ferry_btl_key& key) const;
    /// See ferry_btl_operations::watch. Thread-safe.
    void watch(const ferry_btl_key& key, bool watches) const;

private:
    [[nodiscard]] kit::Mapping map_slot(std::uint64_t ring, std::size_t size) const;
    void publish_allocation(const ferry_btl_key& key, const DeviceEntry& entry);

    kit::Scope scope_;
    std::chrono::nanoseconds peer_timeout_;
    kit::Descriptor file_;
    Address address_;
    Layout layout_;
    mutable RingCollector collector_{file_.get(), layout_};
    mutable std::mutex watch_mutex_;
    mutable std::map<std::uint64_t, int> watches_;  // by stamp
    kit::Mapping front_;
    kit::Mapping table_;
    std::atomic<std::uint32_t> slots_{0};  // the number of usable slots in table_
    kit::Mapping accessors_;
    kit::Mapping device_table_;
    std::vector<bool> device_pages_;  // which of its pages are reserved
    bool has_barriers_;
    std::optional<FileServer> server_;
};

}  // namespace ferry::smcuda

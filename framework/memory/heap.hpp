#pragma once

#include <map>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include <ferry/btl.h>
#include <ferry/kit/posix.hpp>

namespace ferry::memory {

/// Memory in one anonymous shared file, which neighbours can map. Thread-safe.
///
/// The file is divided into arenas of doubling size, so that there are few and a peer maps each once.
/// Only allocated blocks have pages. The books are kept outside, where no peer can damage them.
class Heap {
public:
    void* allocate(std::size_t size, std::size_t alignment);
    void free(void* memory);
    /// 0 unless a block begins there.
    [[nodiscard]] std::size_t size_of(const void* memory) const;

    /// The block that holds the address, or nothing.
    [[nodiscard]] std::span<std::byte> block_around(const void* memory) const;

    /// Fills in where memory lies, if all of it is in one block; otherwise sets `file` to -1. Throws if
    /// it begins in the heap but not within a block.
    void locate(const void* memory, std::size_t size, ferry_btl_region& region) const;

private:
    struct Arena {
        kit::Mapping mapping;
        std::uint64_t file_offset;
    };

    using Address = std::uintptr_t;

    void add_arena(std::size_t at_least);
    [[nodiscard]] const Arena* arena_of(Address address) const;
    [[nodiscard]] std::uint64_t file_offset_of(Address address) const;
    void add_gap(Address start, std::size_t size);
    void remove_gap(Address start);

    mutable std::mutex mutex_;
    kit::Descriptor file_;
    std::uint64_t file_end_ = 0;
    std::vector<Arena> arenas_;
    std::map<Address, std::size_t> blocks_;
    std::map<Address, std::size_t> gaps_;
    std::set<std::pair<std::size_t, Address>> gaps_by_size_;
};

}  // namespace ferry::memory

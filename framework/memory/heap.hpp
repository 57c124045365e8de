#pragma once

#include <array>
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
/// Only allocated blocks, and a bounded amount of freed ones, have pages. The books are kept outside, where no peer can
/// damage them.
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

    /// These give a child of fork() a private copy of the blocks, at their addresses. The child makes it, in the place
    /// of the arenas, while the parent waits: that may change them as soon as fork() returns.
    void before_fork() noexcept;
    void after_fork_in_parent() noexcept;
    void after_fork_in_child() noexcept;

private:
    struct Arena {
        kit::Mapping mapping;
        std::uint64_t file_offset;
    };

    using Address = std::uintptr_t;

    void add_arena(std::size_t at_least);
    [[nodiscard]] const Arena* arena_of(Address address) const;
    [[nodiscard]] std::uint64_t file_offset_of(Address address) const;
    void add_gap(Address start, std::size_t size, bool has_pages);
    void remove_gap(Address start);
    void release_gaps();

    mutable std::mutex mutex_;
    kit::Descriptor file_;
    std::array<int, 2> fork_pipe_{};  // the child closes it when it has its copy
    std::uint64_t file_end_ = 0;
    std::vector<Arena> arenas_;
    std::map<Address, std::size_t> blocks_;
    std::map<Address, std::size_t> gaps_;
    std::set<std::pair<std::size_t, Address>> gaps_by_size_;
    std::set<Address> gaps_with_pages_;
    std::size_t kept_bytes_ = 0;  // freed into those gaps, and not allocated from them since
};

}  // namespace ferry::memory

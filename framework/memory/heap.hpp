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

/// The registered heap: memory in one memfd, which processes on the same node can map. Thread-safe.
///
/// The file is divided into arenas of doubling size, so that there are few and a peer maps each once. Only allocated
/// blocks, and a bounded amount of freed ones, have pages. The metadata is kept outside the file, where no peer can
/// corrupt it.
class Heap {
public:
    void* allocate(std::size_t size, std::size_t alignment);
    void free(void* memory);
    /// The size of the block that begins at `memory`; 0 if none does.
    [[nodiscard]] std::size_t size_of(const void* memory) const;

    /// The block that contains the address; empty if there is none.
    [[nodiscard]] std::span<std::byte> block_around(const void* memory) const;

    /// Fills in the file, arena and offset of memory in one block; for memory outside the heap, sets `file` to -1.
    /// Throws if it begins in the heap but does not lie within one block.
    void locate(const void* memory, std::size_t size, ferry_btl_region& region) const;

    /// Fork handlers that give the child a private copy of the blocks, at the same addresses. The parent waits while
    /// the child copies, because it may change the blocks as soon as fork() returns.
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

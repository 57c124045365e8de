#include "memory/heap.hpp"

#include <algorithm>
#include <bit>

#include <ferry/kit/shared_file.hpp>

#include "support/error.hpp"

namespace ferry::memory {
namespace {

using support::error;

// Blocks share no cache line.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): std::max of two numbers cannot throw
const auto granule = static_cast<std::size_t>(std::max(sysconf(_SC_LEVEL1_DCACHE_LINESIZE), 64L));
constexpr std::size_t first_arena = std::size_t{16} << 20U;
constexpr std::size_t largest_block = std::size_t{1} << 46U;
// Smaller blocks keep their pages when freed, since they are likely to be wanted again.
constexpr std::size_t released_from = std::size_t{1} << 20U;
constexpr std::size_t most_kept_bytes = std::size_t{16} << 20U;

}  // namespace

void* Heap::allocate(std::size_t size, std::size_t alignment) {
    if (alignment != 0 && !std::has_single_bit(alignment)) {
        throw error(FERRY_ERR_ARGUMENT, "an alignment of {} is not a power of two", alignment);
    }
    if (size > largest_block || alignment > largest_block) {
        throw error(FERRY_ERR_RESOURCE, "cannot allocate {} bytes aligned to {}: the limit is {}", size, alignment,
                    largest_block);
    }
    size = kit::round_up(std::max(size, granule), granule);
    alignment = std::max(alignment, size >= released_from ? kit::page_size() : granule);
    const std::size_t padded = size + alignment - granule;

    const std::scoped_lock lock{mutex_};
    const bool grows = gaps_by_size_.lower_bound({padded, 0}) == gaps_by_size_.end();
    if (grows) {
        add_arena(padded);
    }
    const auto [gap_size, gap] = *gaps_by_size_.lower_bound({padded, 0});
    const Address start = kit::round_up(gap, alignment);
    try {
        kit::reserve_shared(file_.get(), file_offset_of(start), size);
    } catch (const Error&) {
        if (size >= released_from) {
            kit::release_shared(file_.get(), file_offset_of(start), size);
        }
        // Remove the arena that was added for the failed request, or every peer would have to map it.
        if (grows) {
            remove_gap(gap);
            file_end_ = arenas_.back().file_offset;
            arenas_.pop_back();
        }
        throw;
    }
    blocks_[start] = size;
    const bool has_pages = gaps_with_pages_.contains(gap);
    kept_bytes_ -= has_pages && size < released_from ? std::min(kept_bytes_, size) : 0;
    remove_gap(gap);
    add_gap(gap, start - gap, has_pages);
    add_gap(start + size, gap + gap_size - start - size, has_pages);
    return reinterpret_cast<void*>(start);
}

void Heap::free(void* memory) {
    const std::scoped_lock lock{mutex_};
    const auto block = blocks_.find(reinterpret_cast<Address>(memory));
    if (block == blocks_.end()) {
        throw error(FERRY_ERR_ARGUMENT, "{} is not a block of this context's heap, or was freed before", memory);
    }
    auto [start, size] = std::pair<Address, std::size_t>{*block};
    blocks_.erase(block);
    if (size >= released_from) {
        kit::release_shared(file_.get(), file_offset_of(start), size);
    } else {
        kept_bytes_ += size;
    }
    const Arena* arena = arena_of(start);
    if (const auto after = gaps_.find(start + size); after != gaps_.end() && arena_of(after->first) == arena) {
        size += after->second;
        remove_gap(after->first);
    }
    if (auto before = gaps_.lower_bound(start); before != gaps_.begin()) {
        --before;
        if (before->first + before->second == start && arena_of(before->first) == arena) {
            start = before->first;
            size += before->second;
            remove_gap(start);
        }
    }
    add_gap(start, size, true);
    if (kept_bytes_ > most_kept_bytes) {
        release_gaps();
    }
}

void Heap::release_gaps() {
    const std::size_t page = kit::page_size();
    for (const Address gap : std::exchange(gaps_with_pages_, {})) {
        const Address first = kit::round_up(gap, page);
        if (const Address end = (gap + gaps_.at(gap)) / page * page; first < end) {
            kit::release_shared(file_.get(), file_offset_of(first), end - first);
        }
    }
    kept_bytes_ = 0;
}

void Heap::before_fork() noexcept {
    mutex_.lock();
    if (blocks_.empty() || pipe2(fork_pipe_.data(), O_CLOEXEC) != 0) {
        fork_pipe_ = {-1, -1};
    }
    std::ranges::transform(fork_pipe_, fork_pipe_.begin(), kit::above_standard_streams);
}

void Heap::after_fork_in_parent() noexcept {
    const int of_fork = errno;
    if (const auto [from_child, to_parent] = fork_pipe_; from_child >= 0) {
        close(to_parent);
        for (char nothing = 0; read(from_child, &nothing, 1) < 0 && errno == EINTR;) {
        }
        close(from_child);
    }
    errno = of_fork;
    mutex_.unlock();
}

// Without the pipe the parent does not wait, so the child's heap is made inaccessible: a fault is better than a copy of
// data that the parent is changing.
void Heap::after_fork_in_child() noexcept {
    const bool copies = fork_pipe_[0] >= 0;
    for (const Arena& arena : arenas_) {
        std::byte* const start = arena.mapping.data();
        if (mmap(start, arena.mapping.size(), copies ? PROT_READ | PROT_WRITE : PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED ||
            !copies) {
            continue;
        }
        const auto base = reinterpret_cast<Address>(start);
        for (auto block = blocks_.lower_bound(base);
             block != blocks_.end() && block->first - base < arena.mapping.size(); ++block) {
            for (std::size_t done = block->first - base, end = done + block->second; done < end;) {
                const ssize_t count =
                    pread(file_.get(), start + done, end - done, static_cast<off_t>(arena.file_offset + done));
                done = count > 0 ? done + static_cast<std::size_t>(count) : end;
            }
        }
    }
    if (copies) {
        std::ranges::for_each(fork_pipe_, close);
    }
    mutex_.unlock();
}

std::size_t Heap::size_of(const void* memory) const {
    const std::scoped_lock lock{mutex_};
    const auto block = blocks_.find(reinterpret_cast<Address>(memory));
    return block != blocks_.end() ? block->second : 0;
}

std::span<std::byte> Heap::block_around(const void* memory) const {
    const auto address = reinterpret_cast<Address>(memory);
    const std::scoped_lock lock{mutex_};
    const auto next = blocks_.upper_bound(address);
    if (next == blocks_.begin() || address - std::prev(next)->first >= std::prev(next)->second) {
        return {};
    }
    return {reinterpret_cast<std::byte*>(std::prev(next)->first), std::prev(next)->second};
}

void Heap::locate(const void* memory, std::size_t size, ferry_btl_region& region) const {
    const auto start = reinterpret_cast<Address>(memory);
    const std::scoped_lock lock{mutex_};
    const Arena* arena = arena_of(start);
    region.file = -1;
    if (arena == nullptr) {
        return;
    }
    const auto next = blocks_.upper_bound(start);
    const Address end = next == blocks_.begin() ? 0 : std::prev(next)->first + std::prev(next)->second;
    if (start > end || size > end - start) {
        throw error(FERRY_ERR_OUT_OF_BOUNDS, "{} bytes at {} lie in ferry's heap, but not within one allocated block",
                    size, memory);
    }
    region.file = file_.get();
    region.arena = static_cast<std::uint32_t>(arena - arenas_.data());
    region.arena_offset = arena->file_offset;
    region.arena_size = arena->mapping.size();
    region.offset = file_offset_of(start) - arena->file_offset;
}

void Heap::add_arena(std::size_t at_least) {
    if (!file_) {
        file_ = kit::create_shared_file("ferry-heap");
    }
    const std::size_t size = std::max(first_arena << arenas_.size(), std::bit_ceil(at_least));
    const Arena& arena =
        arenas_.emplace_back(Arena{kit::Mapping{file_.get(), file_end_, size, MAP_NORESERVE}, file_end_});
    file_end_ += size;
    add_gap(reinterpret_cast<Address>(arena.mapping.data()), size, false);
}

const Heap::Arena* Heap::arena_of(Address address) const {
    const auto found = std::ranges::find_if(arenas_, [&](const Arena& arena) {
        return address - reinterpret_cast<Address>(arena.mapping.data()) < arena.mapping.size();
    });
    return found != arenas_.end() ? &*found : nullptr;
}

std::uint64_t Heap::file_offset_of(Address address) const {
    const Arena& arena = *arena_of(address);
    return arena.file_offset + (address - reinterpret_cast<Address>(arena.mapping.data()));
}

void Heap::add_gap(Address start, std::size_t size, bool has_pages) {
    if (size != 0) {
        gaps_[start] = size;
        gaps_by_size_.emplace(size, start);
        if (has_pages) {
            gaps_with_pages_.insert(start);
        }
    }
}

void Heap::remove_gap(Address start) {
    gaps_by_size_.erase({gaps_.extract(start).mapped(), start});
    gaps_with_pages_.erase(start);
}

}  // namespace ferry::memory

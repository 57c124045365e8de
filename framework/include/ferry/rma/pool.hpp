#pragma once

#include <algorithm>
#include <bit>
#include <list>
#include <map>
#include <new>

#include <ferry/cpp/memory.hpp>

namespace ferry::detail {
class Writer;
}

namespace ferry::rma {

/// What an allocation throws when the registered heap has no room. what() gives the reason.
class OutOfMemory : public std::bad_alloc {
public:
    explicit OutOfMemory(const std::string& reason) : reason_{reason} {}
    [[nodiscard]] const char* what() const noexcept override { return reason_.what(); }

private:
    std::runtime_error reason_;  // not a string, whose copy can throw
};

/// What Pool::usage() returns.
struct Usage {
    std::size_t blocks = 0;          ///< allocated, or still lent to a peer
    std::size_t bytes = 0;           ///< in those blocks
    std::size_t reserved_bytes = 0;  ///< taken from the registered heap
    std::size_t idle_bytes = 0;      ///< the part of reserved_bytes that trim() would return
    std::size_t regions = 0;         ///< registered now
};

/// A slab allocator of reference-counted blocks, on a context's registered heap. Thread-safe.
///
/// Blocks of one size class share slabs. The metadata is kept outside the heap, where no peer can corrupt it.
class Pool {
public:
    /// The limit until set_idle_limit() is called: 128 MiB.
    static constexpr std::size_t default_idle_limit = std::size_t{128} << 20U;

    /// Returns the context's only pool. The handle keeps the pool and the context alive.
    static std::shared_ptr<Pool> of(const Context& context) {
        Context::State& state = *context.state_;
        std::call_once(state.pool_made, [&] { state.pool.reset(new Pool{state.handle}); });
        return {context.state_, state.pool.get()};
    }

    Pool(const Pool&) = delete;
    Pool& operator=(const Pool&) = delete;
    ~Pool() = default;

    /// Returns an uninitialised block with one reference, which release() drops. Throws FERRY_ERR_ARGUMENT unless
    /// `alignment` is a power of two.
    [[nodiscard]] void* allocate(std::size_t size, std::size_t alignment) {
        if (!std::has_single_bit(alignment)) {
            throw Error{FERRY_ERR_ARGUMENT, "an alignment of " + std::to_string(alignment) + " is not a power of two"};
        }
        if (size > SIZE_MAX / 4 || alignment > SIZE_MAX / 4) {
            throw OutOfMemory{"cannot allocate " + std::to_string(size) + " bytes: the size exceeds the address space"};
        }
        const std::unique_lock lock = require_lock();
        const Class wanted = class_of(size, alignment);
        const auto known = classes_.find(wanted);
        Slab& slab =
            known != classes_.end() && !known->second.open.empty() ? *known->second.open.front() : grow(wanted);
        if (slab.is_idle()) {
            busy_.splice(busy_.end(), idle_, slab.in_pool);
            usage_.idle_bytes -= slab.size();
        }
        const std::uint32_t index = slab.free.back();
        slab.free.pop_back();
        slab.holders[index] = 1;
        if (slab.free.empty()) {
            slab.siblings().full.splice(slab.siblings().full.end(), slab.siblings().open, slab.in_class);
        }
        ++usage_.blocks;
        usage_.bytes += slab.block_size();
        return slab.start.get() + index * slab.block_size();
    }

    /// Adds a reference to the block that contains `memory`. Returns false if no block of this pool does.
    bool retain(const void* memory) {
        const std::unique_lock lock = require_lock();
        const auto [slab, index] = find(memory);
        return slab != nullptr && ++slab->holders[index] != 0;
    }

    /// Drops a reference to the block that contains `memory`. The last one frees the block, after waiting for peers'
    /// accesses through its keys. Memory outside the pool is ignored.
    void release(const void* memory) noexcept {
        std::unique_lock lock = lock_unless_forked();
        if (!lock) {
            return;
        }
        const auto [slab, index] = find(memory);
        if (slab == nullptr || --slab->holders[index] != 0) {
            return;
        }
        deregister_own_keys(*slab, index, lock);
        // To the front, so that the next allocation reuses the block that is still in the CPU cache.
        Slabs& siblings = slab->siblings();
        siblings.open.splice(siblings.open.begin(), slab->free.empty() ? siblings.full : siblings.open, slab->in_class);
        slab->free.push_back(index);
        --usage_.blocks;
        usage_.bytes -= slab->block_size();
        if (slab->is_idle()) {
            idle_.splice(idle_.end(), busy_, slab->in_pool);
            usage_.idle_bytes += slab->size();
            if (slab->size() > idle_limit_) {
                release_slab(*slab);
            }
            trim_to(idle_limit_);
        }
    }

    /// The reference count of the block that contains `memory`; 0 if there is none.
    [[nodiscard]] std::size_t holders(const void* memory) {
        const std::unique_lock lock = lock_unless_forked();
        if (!lock) {
            return 0;
        }
        const auto [slab, index] = find(memory);
        return slab != nullptr ? slab->holders[index] : 0;
    }

    /// The address of `memory` for peers. `worker` serves emulated operations. The key reaches only the containing
    /// block, and is refused once that is freed. The first call for a block and a worker registers the block. Throws
    /// FERRY_ERR_ARGUMENT if the memory is not from this pool.
    template <Plain T>
    [[nodiscard]] Remote<T> remote(const T* memory, std::uint32_t worker = 0) {
        const std::unique_lock lock = require_lock();
        const auto [slab, index] = require(memory);
        const std::size_t start = index * slab->block_size();
        return {own_key(*slab, index, start, slab->block_size(), worker), slab->offset_of(memory) - start};
    }

    /// Like remote(), but the key reaches only these bytes. Throws FERRY_ERR_OUT_OF_BOUNDS unless they lie in one
    /// block.
    [[nodiscard]] Remote<> expose(Bytes memory, std::uint32_t worker = 0) {
        const std::unique_lock lock = require_lock();
        const auto [slab, index] = require(memory.data());
        const std::size_t offset = slab->offset_of(memory.data());
        if (memory.size() > (index + 1) * slab->block_size() - offset) {
            throw Error{FERRY_ERR_OUT_OF_BOUNDS, "the memory does not lie within one block of the RMA pool"};
        }
        return {own_key(*slab, index, offset, memory.size(), worker), 0};
    }

    /// Sets how many bytes of unused slabs the pool keeps. The excess goes back to the heap, the longest idle first.
    void set_idle_limit(std::size_t bytes) {
        const std::unique_lock lock = require_lock();
        trim_to(idle_limit_ = bytes);
    }

    /// Returns all unused slabs to the heap now.
    void trim() {
        const std::unique_lock lock = require_lock();
        trim_to(0);
    }

    /// A snapshot of the pool's memory use.
    [[nodiscard]] Usage usage() {
        const std::unique_lock lock = require_lock();
        return usage_;
    }

private:
    friend class detail::Writer;

    struct Slab;
    struct Class {
        std::size_t block_size;
        std::size_t alignment;  // of its slabs
        auto operator<=>(const Class&) const = default;
    };
    // Lists, because moving a slab between them cannot fail.
    struct Slabs {
        std::list<Slab*> open;
        std::list<Slab*> full;
        std::size_t bytes = 0;
    };
    struct Free {
        ferry_context* context;
        void operator()(std::byte* memory) const { ferry_free(context, memory); }
    };
    struct Deregister {
        void operator()(ferry_region* region) const { ferry_deregister(region); }
    };
    template <class Name>
    using Keys = std::map<Name, std::unique_ptr<ferry_region, Deregister>>;

    struct Slab {
        [[nodiscard]] Slabs& siblings() const { return of_class->second; }
        [[nodiscard]] std::size_t block_size() const { return of_class->first.block_size; }
        [[nodiscard]] std::size_t size() const { return holders.size() * block_size(); }
        [[nodiscard]] bool is_idle() const { return free.size() == holders.size(); }
        [[nodiscard]] std::size_t offset_of(const void* memory) const {
            return reinterpret_cast<std::uintptr_t>(memory) - reinterpret_cast<std::uintptr_t>(start.get());
        }

        std::unique_ptr<std::byte, Free> start;
        std::vector<std::uint32_t> holders{};
        std::vector<std::uint32_t> free{};
        Keys<std::uint32_t> keys{};                   // by worker
        Keys<std::array<std::size_t, 4>> own_keys{};  // by block, offset, size and worker
        std::map<Class, Slabs>::iterator of_class{};
        std::list<Slab*>::iterator in_class{};
        std::list<Slab*>::iterator in_pool{};
    };

    static constexpr std::size_t smallest_block = 16;
    static constexpr std::size_t page = 4096;
    static constexpr std::size_t smallest_slab = std::size_t{64} << 10U;
    static constexpr std::size_t largest_slab = std::size_t{2} << 20U;  // or one larger block

    explicit Pool(ferry_context* context) : context_{context} {}

    // In a child of fork(), the thread that held the lock does not exist, so waiting for it would hang.
    std::unique_lock<std::mutex> lock_unless_forked() noexcept {
        std::unique_lock lock{mutex_, std::try_to_lock};
        if (!lock && getpid() == process_) {
            lock.lock();
        }
        return lock;
    }

    std::unique_lock<std::mutex> require_lock() {
        std::unique_lock lock = lock_unless_forked();
        if (!lock) {
            throw Error{FERRY_ERR_MISUSE, "this pool was inherited through fork(), and belongs to the parent"};
        }
        return lock;
    }

    // Drops the lock, because deregistration may wait for a peer. Meanwhile the block is neither referenced nor free.
    void deregister_own_keys(Slab& slab, std::uint32_t index, std::unique_lock<std::mutex>& lock) noexcept {
        for (auto next = slab.own_keys.lower_bound({index, 0, 0, 0});
             next != slab.own_keys.end() && next->first[0] == index;
             next = slab.own_keys.lower_bound({index, 0, 0, 0})) {
            auto ending = slab.own_keys.extract(next);
            --usage_.regions;
            lock.unlock();
            ending = {};
            lock.lock();
        }
    }

    // Four size classes per power of two, so that at most a fifth is wasted, and never more than 2 MiB.
    static Class class_of(std::size_t size, std::size_t alignment) {
        const std::size_t step =
            std::max(std::clamp(std::bit_floor(size) / 4, smallest_block, largest_slab), alignment);
        return {std::max((size + step - 1) / step, std::size_t{1}) * step, std::max(alignment, page)};
    }

    // Each new slab doubles the memory of its class, up to largest_slab.
    Slab& grow(const Class& wanted) {
        const auto known = classes_.find(wanted);
        const std::size_t goal =
            std::clamp(known != classes_.end() ? known->second.bytes : 0, smallest_slab, largest_slab);
        const auto count = static_cast<std::uint32_t>((goal + wanted.block_size - 1) / wanted.block_size);
        Slab made{{take_from_heap(count * wanted.block_size, wanted.alignment), Free{context_}}};
        made.holders.resize(count);
        made.free.reserve(count);
        for (std::uint32_t index = count; index != 0; --index) {
            made.free.push_back(index - 1);
        }
        std::list<Slab*> places(2);
        made.of_class = classes_.try_emplace(wanted).first;
        const void* const start = made.start.get();
        Slab& slab = slabs_.emplace(start, std::move(made)).first->second;

        std::ranges::fill(places, &slab);
        slab.siblings().open.splice(slab.siblings().open.begin(), places, slab.in_class = places.begin());
        idle_.splice(idle_.end(), places, slab.in_pool = places.begin());
        slab.siblings().bytes += slab.size();
        usage_.reserved_bytes += slab.size();
        usage_.idle_bytes += slab.size();
        return slab;
    }

    std::byte* take_from_heap(std::size_t size, std::size_t alignment) {
        void* memory = nullptr;
        if (ferry_allocate(context_, size, alignment, &memory) < 0) {
            trim_to(0);
            if (ferry_allocate(context_, size, alignment, &memory) < 0) {
                throw OutOfMemory{ferry_last_error()};
            }
        }
        return static_cast<std::byte*>(memory);
    }

    void trim_to(std::size_t bytes) noexcept {
        while (usage_.idle_bytes > bytes) {
            release_slab(*idle_.front());
        }
    }

    void release_slab(Slab& slab) noexcept {
        const auto of_class = slab.of_class;
        usage_.reserved_bytes -= slab.size();
        usage_.idle_bytes -= slab.size();
        usage_.regions -= slab.keys.size();
        slab.siblings().bytes -= slab.size();
        slab.siblings().open.erase(slab.in_class);
        idle_.erase(slab.in_pool);
        slabs_.erase(slab.start.get());
        if (of_class->second.bytes == 0) {
            classes_.erase(of_class);
        }
    }

    std::pair<Slab*, std::uint32_t> find(const void* memory) noexcept {
        const auto next = slabs_.upper_bound(memory);
        if (next == slabs_.begin()) {
            return {};
        }
        Slab& slab = std::prev(next)->second;
        const std::size_t index = slab.offset_of(memory) / slab.block_size();
        if (index >= slab.holders.size() || slab.holders[index] == 0) {
            return {};
        }
        return {&slab, static_cast<std::uint32_t>(index)};
    }

    std::pair<Slab*, std::uint32_t> require(const void* memory) {
        const auto found = find(memory);
        if (found.first == nullptr) {
            throw Error{FERRY_ERR_ARGUMENT, "the memory was not allocated from this context's RMA pool"};
        }
        return found;
    }

    // The slab's key is registered once, and can read all its blocks, even freed ones. So only a Courier uses it, which
    // holds a block until the peer has read it.
    Remote<> in_slab(const std::byte* memory, std::uint32_t worker) {
        const std::unique_lock lock = require_lock();
        Slab& slab = *require(memory).first;
        return {key_of(slab.keys, worker, slab.start.get(), slab.size(), FERRY_ACCESS_READ, worker),
                slab.offset_of(memory)};
    }

    const ferry_key& own_key(Slab& slab, std::uint32_t index, std::size_t offset, std::size_t size,
                             std::uint32_t worker) {
        return key_of(slab.own_keys, {index, offset, size, worker}, slab.start.get() + offset, size, FERRY_ACCESS_ALL,
                      worker);
    }

    template <class Name>
    const ferry_key& key_of(Keys<Name>& keys, const Name& name, std::byte* memory, std::size_t size,
                            std::uint32_t access, std::uint32_t worker) {
        auto known = keys.find(name);
        if (known == keys.end()) {
            const ferry_region_options options{sizeof options, access, worker, 0, 0};
            ferry_region* region = nullptr;
            detail::check(ferry_register(context_, memory, size, &options, &region));
            known = keys.emplace(name, typename Keys<Name>::mapped_type{region}).first;
            ++usage_.regions;
        }
        return *ferry_region_key(known->second.get());
    }

    ferry_context* context_;
    pid_t process_ = getpid();
    std::mutex mutex_;
    std::map<Class, Slabs> classes_;
    std::map<const void*, Slab> slabs_;
    std::list<Slab*> busy_;
    std::list<Slab*> idle_;  // the longest idle first
    std::size_t idle_limit_ = default_idle_limit;
    Usage usage_;
};

}  // namespace ferry::rma

namespace ferry::detail {

struct Release {
    std::shared_ptr<rma::Pool> pool;
    void operator()(const std::byte* memory) const { pool->release(memory); }
};

/// One reference to a block of a pool.
using Block = std::unique_ptr<std::byte, Release>;

inline Block allocate_block(const std::shared_ptr<rma::Pool>& pool, std::size_t size, std::size_t alignment) {
    return {static_cast<std::byte*>(pool->allocate(size, alignment)), Release{pool}};
}

/// Null if the memory is not the pool's.
inline Block hold_block(const std::shared_ptr<rma::Pool>& pool, const void* memory) {
    return pool && pool->retain(memory) ? Block{static_cast<std::byte*>(const_cast<void*>(memory)), Release{pool}}
                                        : nullptr;
}

}  // namespace ferry::detail

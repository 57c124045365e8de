// A double of the CUDA driver, after the driver API's documentation. It takes the least convenient behaviour that the
// documentation allows, and aborts where that says "undefined". But like the real one, it lets memory be freed while
// another process has it open. It has only primary contexts. Small allocations share blocks of 2 MiB, and a handle
// opens the whole block. Pooled and mapped memory belongs to no context, and refuses CU_POINTER_ATTRIBUTE_SYNC_MEMOPS.
// A child of fork() finds the driver unusable.
//
//   CUDA_DOUBLE_DEVICES=N          how many GPUs the node has; CUDA_VISIBLE_DEVICES hides and renumbers them
//   CUDA_DOUBLE_NO_PEER_ACCESS=1   they cannot reach each other
//   CUDA_DOUBLE_FAIL=FUNCTION      it always fails
//   CUDA_DOUBLE_12_0=1             dlsym finds no cuCtxSetFlags, as in the driver of CUDA 12.0
//
// Programs may also call the functions of control.h.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>

#include "control.h"
#pragma GCC visibility pop

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace cuda_double {

/// Nothing happens on the device until somebody asks whether it has, and never at the first time of asking.
struct Work {
    std::vector<std::shared_ptr<Work>> after;
    std::function<bool()> run;  // false if it goes on
    std::chrono::steady_clock::time_point due;
    bool asked = false;
    bool done = false;
};

struct Block;

}  // namespace cuda_double

struct CUmemPoolHandle_st {
    CUdevice device = 0;
    std::shared_ptr<cuda_double::Block> block{};  // null if it cannot be exported
    bool is_imported = false;
    bool is_accessible = true;
};

struct CUstream_st {
    CUcontext context = nullptr;
    bool blocking = true;  // it takes turns with the default stream
    bool destroyed = false;
    std::shared_ptr<cuda_double::Work> last{};
};

struct CUevent_st {
    CUcontext context = nullptr;
    bool destroyed = false;
    std::shared_ptr<cuda_double::Work> work{};
};

struct CUctx_st {
    CUdevice device = 0;
    unsigned long long id = 0;  // 0 while it is not alive
    int retained = 0;
    unsigned flags = 0;
    CUstream_st default_stream{};
};

namespace cuda_double {

inline constexpr std::size_t granule = std::size_t{2} << 20U;

/// Physical memory: a file, and addresses at which the processor faults. Whoever else has the file holds a lock on it.
struct Block {
    /// `gpu` is the node's number for it, or -1 for the host.
    static std::shared_ptr<Block> create(std::size_t size, int gpu);
    /// Throws unless the file is a block's.
    static std::shared_ptr<Block> import(int file);

    Block(int its_file, std::size_t its_size, int its_gpu, bool is_own);
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block();

    /// A descriptor for another holder, positioned at that offset.
    [[nodiscard]] int share(std::size_t offset = 0) const;
    /// The first free place; `size` if there is none.
    [[nodiscard]] std::size_t find_room(std::size_t bytes) const;

    int file;
    std::size_t size;
    int gpu;
    bool own;
    std::byte* contents = nullptr;
    CUdeviceptr address = 0;
    bool has_descriptor = false;              // it was made to be exported
    std::map<std::size_t, std::size_t> used;  // the size at each offset
};

/// What the bytes of an IPC handle mean.
struct Handle {
    std::uint64_t magic;
    std::uint64_t serial;  // so that two handles of one allocation differ
    std::int32_t process;
    std::int32_t file;
    std::uint64_t inode;
    std::uint64_t address;  // this and the size are the block's
    std::uint64_t size;
    std::uint64_t offset;
};

struct Allocation {
    enum class Kind { plain, pooled, managed, imported, pinned, mapped };

    Kind kind;
    CUcontext context;    // null if it is pooled or mapped
    CUdeviceptr address;  // where the processor faults, unless it is managed or pinned
    std::size_t size;
    std::byte* contents;
    std::shared_ptr<Block> block{};
    CUdevice device = 0;
    CUmemoryPool pool = nullptr;
    bool is_accessible = true;
    bool is_open_to_host = false;
    unsigned long long id = 0;
    Handle origin{};
    int opened = 0;
    bool gone = false;
    bool sync_memops = false;
    std::shared_ptr<Work> last_memop{};  // the latest synchronous copy or memset that uses it
};

/// Addresses of the virtual-memory API. The contents of their mappings lie side by side too.
struct Reservation {
    std::size_t size;
    std::byte* contents;
};

struct Failure {
    int after;
    CUresult result;
};

struct State {
    std::recursive_mutex mutex;
    int initialised_by = 0;  // a process
    CUresult sticky_error = CUDA_SUCCESS;
    long long memory_limit = -1;
    long long own_bytes = 0;                  // of the live blocks
    std::map<int, std::size_t> freed_blocks;  // the size of each file that others may hold
    std::map<CUdeviceptr, Reservation> reservations;
    std::vector<int> gpus;  // of the node, by ordinal
    unsigned long long last_id = 0;
    std::deque<CUctx_st> contexts;  // first the primary ones
    std::deque<CUstream_st> streams;
    std::deque<CUevent_st> events;
    std::map<CUdeviceptr, std::shared_ptr<Allocation>> allocations;
    std::multimap<std::size_t, CUdeviceptr> freed_addresses;  // by size
    std::map<std::string, long long> counts;
    std::map<std::string, Failure> failures;
};

State& state();
[[noreturn]] void misuse(const char* what);

/// Thrown within a call.
struct Refusal {
    CUresult result;
};

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
    if (!condition) {
        throw Refusal{otherwise};
    }
}

/// Throws if a test has asked the function to fail.
void fail_if_asked(const std::string& function);
/// Throws if the function is not safe while a graph is captured, and one is.
void refuse_during_capture(std::string_view function);
/// Throws if a blocking stream is captured, since the legacy stream is unusable meanwhile.
void refuse_legacy_stream_during_capture();
bool is_captured(CUstream stream);
/// Runs the body of a function, once the driver is initialised, and counts it if it succeeds.
CUresult call(const char* function, const std::function<void()>& body);

CUcontext current_context();
void check_device(CUdevice device);
/// Throws unless a device of this process can reach that GPU of the node, be it visible or not.
void check_peer_access(CUdevice device, int gpu);

/// Null for ordinary memory. Throws if the range runs out of its allocation.
std::shared_ptr<Allocation> allocation_at(CUdeviceptr address, std::size_t size = 1);
CUdeviceptr reserve_addresses(std::size_t size);
/// What this process keeps the GPUs from using for anything else.
long long held_bytes();
Allocation& add_allocation(const Allocation& allocation);
/// Places an allocation in a block.
Allocation& add_allocation(Allocation::Kind kind, CUcontext context, const std::shared_ptr<Block>& block,
                           std::size_t offset, std::size_t size);
void count_open_handles(int change);
void remove_allocation(Allocation& allocation);

void await(const std::shared_ptr<Work>& work);
/// Waits for all the work of every context.
void synchronise();

}  // namespace cuda_double

// Physical memory, and its limit.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "state.hpp"

namespace cuda_double {
namespace {

std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

std::string path_of(int file) { return "/proc/self/fd/" + std::to_string(file); }

// A lock belongs to one opening of the file, and lasts as long as any descriptor or mapping of that.
int hold(int file) {
    const int held = open(path_of(file).c_str(), O_RDWR | O_CLOEXEC);
    require(held >= 0 && flock(held, LOCK_SH) == 0);
    return held;
}

}  // namespace

// The address that was freed last is the first to be used again.
CUdeviceptr reserve_addresses(std::size_t size) {
    size = round_up(size, granule);
    if (const auto [first, end] = state().freed_addresses.equal_range(size); first != end) {
        return state().freed_addresses.extract(std::prev(end)).mapped();
    }
    void* const fresh = mmap(nullptr, size + granule, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(fresh != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    return round_up(reinterpret_cast<CUdeviceptr>(fresh), granule);
}

long long held_bytes() {
    std::erase_if(state().freed_blocks, [](const auto& freed) {
        return flock(freed.first, LOCK_EX | LOCK_NB) == 0 && close(freed.first) == 0;
    });
    long long bytes = state().own_bytes;
    for (const auto& [file, size] : state().freed_blocks) {
        bytes += static_cast<long long>(size);
    }
    return bytes;
}

std::shared_ptr<Block> Block::create(std::size_t size, int gpu) {
    size = round_up(size, granule);
    const long long total = held_bytes() + static_cast<long long>(size);
    require(state().memory_limit < 0 || total <= state().memory_limit, CUDA_ERROR_OUT_OF_MEMORY);
    const int file = memfd_create(("cuda-double " + std::to_string(gpu)).c_str(), MFD_CLOEXEC);
    require(file >= 0 && ftruncate(file, static_cast<off_t>(size)) == 0, CUDA_ERROR_OUT_OF_MEMORY);
    return std::make_shared<Block>(file, size, gpu, true);
}

std::shared_ptr<Block> Block::import(int file) {
    std::array<char, 64> name{};
    int gpu = 0;
    require(readlink(path_of(file).c_str(), name.data(), name.size() - 1) > 0 &&
            std::sscanf(name.data(), "/memfd:cuda-double %d", &gpu) == 1);  // NOLINT(*-err34-c,*-number-conversion)
    const int held = hold(file);
    return std::make_shared<Block>(held, lseek(held, 0, SEEK_END), gpu, false);
}

Block::Block(int its_file, std::size_t its_size, int its_gpu, bool is_own)
    : file{its_file},
      size{its_size},
      gpu{its_gpu},
      own{is_own},
      contents{static_cast<std::byte*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0))},
      address{reserve_addresses(size)} {
    state().own_bytes += own ? static_cast<long long>(size) : 0;
}

Block::~Block() {
    munmap(contents, size);
    state().freed_addresses.emplace(size, address);
    if (own) {
        state().own_bytes -= static_cast<long long>(size);
        state().freed_blocks.emplace(file, size);
    } else {
        close(file);
    }
}

int Block::share(std::size_t offset) const {
    const int held = hold(file);
    lseek(held, static_cast<off_t>(offset), SEEK_SET);
    return held;
}

std::size_t Block::find_room(std::size_t bytes) const {
    std::size_t place = 0;
    for (const auto& [offset, length] : used) {
        if (place + bytes <= offset) {
            break;
        }
        place = round_up(offset + length, 512);
    }
    return place + bytes <= size ? place : size;
}

}  // namespace cuda_double

void cudaDoubleLimitMemory(long long bytes) {
    const std::scoped_lock lock{cuda_double::state().mutex};
    cuda_double::state().memory_limit = bytes < 0 ? -1 : cuda_double::held_bytes() + bytes;
}

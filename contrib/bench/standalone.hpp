// What the programs share that run ferry_perf's traffic on another API.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <tools/perf/traffic.hpp>

namespace ferry::perf {

using Bytes = std::span<std::byte>;

inline Bytes allocate(std::size_t size) {
    constexpr std::size_t page = 4096;
    return {static_cast<std::byte*>(std::memset(std::aligned_alloc(page, (size / page + 1) * page), 0, size)), size};
}

/// Those on the command line, or else the usual ones.
inline std::vector<std::size_t> sizes_in(std::span<char*> words) {
    std::vector<std::size_t> sizes;
    for (const char* word : words) {
        sizes.push_back(std::stoul(word));
    }
    return sizes.empty() ? traffic_sizes() : sizes;
}

/// A process and its descriptor.
using FileName = std::array<int, 2>;

inline FileName create_floor_lines() { return {getpid(), memfd_create("floor", 0)}; }

inline std::byte* map_floor_lines(FileName name) {
    const int file = open(("/proc/" + std::to_string(name[0]) + "/fd/" + std::to_string(name[1])).c_str(), O_RDWR);
    void* const memory = file >= 0 && ftruncate(file, FloorLines::size) == 0
                             ? mmap(nullptr, FloorLines::size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                             : MAP_FAILED;
    if (memory == MAP_FAILED) {
        throw std::system_error{errno, std::generic_category(), "cannot share memory; both ranks must be on one node"};
    }
    return static_cast<std::byte*>(memory);
}

inline void print(const Work& work) {
    std::string times;
    std::string floors;
    for (const auto [nanoseconds, floor] : work.samples) {
        times += "," + std::to_string(nanoseconds);
        floors += "," + std::to_string(floor);
    }
    std::printf("{\"work\":\"%s\",\"size\":%zu,\"times_ns\":[%s],\"floors_ns\":[%s]}\n", work.name.c_str(), work.size,
                &times[1], &floors[1]);
}

}  // namespace ferry::perf

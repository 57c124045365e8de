#include "tools/perf/payload.hpp"

#include <fmt/core.h>

#include "tools/perf/gpu.hpp"

namespace ferry::perf {
namespace {

constexpr std::size_t page = 4096;

std::uint64_t word_at(std::size_t offset, std::uint64_t serial) {
    const std::uint64_t word = (offset + (serial + 1) * 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9;
    return word ^ word >> 32U;
}

}  // namespace

Payload::Payload(const Context& context, const std::string& memory, std::size_t size) {
    if (memory == "cuda") {
        on_own_heap_ = {gpu::allocate(size), gpu::free};
        bytes_ = {static_cast<std::byte*>(on_own_heap_.get()), size};
        return;
    }
    if (memory == "ferry") {
        bytes_ = on_ferry_heap_.emplace(context, size, page);
        return;
    }
    on_own_heap_.reset(std::aligned_alloc(page, (size / page + 1) * page));
    if (!on_own_heap_) {
        throw Error{FERRY_ERR_RESOURCE, fmt::format("cannot allocate {} bytes", size)};
    }
    bytes_ = {static_cast<std::byte*>(std::memset(on_own_heap_.get(), 1, size)), size};
}

void fill(std::span<std::byte> bytes, std::uint64_t serial) {
    if (gpu::has(bytes.data())) {
        std::vector<std::byte> on_host(bytes.size());
        fill(on_host, serial);
        gpu::copy(bytes.data(), on_host.data(), bytes.size());
        return;
    }
    const std::size_t whole = bytes.size() / 8 * 8;
    for (std::size_t offset = 0; offset < whole; offset += 8) {
        const std::uint64_t word = word_at(offset, serial);
        std::memcpy(&bytes[offset], &word, 8);
    }
    const std::uint64_t last = word_at(whole, serial);
    std::ranges::copy(bytes_of(last).first(bytes.size() - whole), bytes.subspan(whole).begin());
}

void verify(Bytes bytes, std::size_t size, std::uint64_t serial) {
    std::vector<std::byte> on_host;
    if (gpu::has(bytes.data())) {
        on_host.resize(bytes.size());
        gpu::copy(on_host.data(), bytes.data(), bytes.size());
        bytes = on_host;
    }
    if (bytes.size() != size) {
        throw Error{FERRY_ERR_PROTOCOL,
                    fmt::format("verification failed: transfer {} has {} bytes, not {}", serial, bytes.size(), size)};
    }
    for (std::size_t offset = 0; offset < size; offset += 8) {
        const std::uint64_t word = word_at(offset, serial);
        if (size - offset >= 8 ? std::memcmp(&bytes[offset], &word, 8) != 0
                               : std::memcmp(&bytes[offset], &word, size - offset) != 0) {
            throw Error{
                FERRY_ERR_PROTOCOL,
                fmt::format("verification failed: transfer {} of {} bytes is wrong in the 8 bytes from offset {}",
                            serial, size, offset)};
        }
    }
}

}  // namespace ferry::perf

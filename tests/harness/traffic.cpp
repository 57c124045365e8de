#include "harness/traffic.hpp"

namespace ferry::test {

std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed) {
    std::vector<std::uint64_t> words(size / 8 + 1);
    std::uint64_t state = seed * 0x9e3779b97f4a7c15 + 1;
    for (std::uint64_t& word : words) {
        state = state * 6364136223846793005 + 1442695040888963407;
        word = state ^ state >> 32U;
    }
    const Bytes bytes = std::as_bytes(std::span{words}).first(size);
    return {bytes.begin(), bytes.end()};
}

bool is_pattern(Bytes bytes, std::size_t size, std::uint64_t seed) {
    return bytes.size() == size && (size == 0 || std::memcmp(bytes.data(), pattern(size, seed).data(), size) == 0);
}

bool same(Bytes a, Bytes b) {
    return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

void await(Worker& worker, const std::function<bool()>& condition) { REQUIRE(worker.wait_until(condition, patience)); }

Counter counted(const Worker& worker, std::string_view component, std::string_view operation,
                std::string_view protocol) {
    Counter sum{};
    for (const Counter& one : worker.counters()) {
        if ((component.empty() || one.component == component) && one.operation == operation &&
            (protocol.empty() || one.protocol == protocol)) {
            sum.count += one.count;
            sum.bytes += one.bytes;
            sum.staged_bytes += one.staged_bytes;
        }
    }
    return sum;
}

Storage::Storage(const Context& context, Memory kind, std::size_t size) {
    if (kind == Memory::heap) {
        bytes_ = heap_.emplace(context, size, 64);
    } else {
        host_.resize(size + 64);
        bytes_ = {host_.data() + (64 - reinterpret_cast<std::uintptr_t>(host_.data()) % 64), size};
    }
}

}  // namespace ferry::test

// What the tests of libferry share: payloads that can be checked, and memory of both kinds.
#pragma once

#include <ferry/ferry.hpp>

#include "harness/catch.hpp"

namespace ferry::test {

using Parameters = std::vector<std::pair<std::string, std::string>>;
using namespace std::chrono_literals;

/// Only a hang takes this long.
inline constexpr Timeout patience = 60s;

/// Bytes that differ for each seed and position.
std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed);
bool is_pattern(Bytes bytes, std::size_t size, std::uint64_t seed);
bool same(Bytes a, Bytes b);

/// Fails the case, rather than hang, if the condition does not come true.
void await(Worker& worker, const std::function<bool()>& condition);

/// The sum of a worker's counters that match; an empty name matches all.
Counter counted(const Worker& worker, std::string_view component, std::string_view operation,
                std::string_view protocol = "");

/// Zeroed bytes, aligned to 64.
class Storage {
public:
    Storage(const Context& context, Memory kind, std::size_t size);

    [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

    template <class T>
    [[nodiscard]] T* as() const {
        return reinterpret_cast<T*>(bytes_.data());
    }

private:
    std::optional<Buffer<>> heap_;
    std::vector<std::byte> host_;
    std::span<std::byte> bytes_;
};

}  // namespace ferry::test

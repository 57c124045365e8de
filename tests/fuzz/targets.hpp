// What parses bytes from outside. libFuzzer drives these, and so does a seeded test.
#pragma once

#include <array>
#include <stdexcept>
#include <string>
#include <vector>

#include <ferry/cpp/memory.hpp>

namespace ferry::fuzz {

using Inputs = std::vector<std::string>;

struct Target {
    const char* name;
    /// Inputs that it accepts.
    Inputs (*examples)();
    /// False if the input is refused. Anything that it throws is a finding.
    bool (*accepts)(std::string_view input);
};

extern const Target parameter_file, address, key, wire, archive;
inline constexpr std::array targets{&parameter_file, &address, &key, &wire, &archive};

inline void ensure(bool holds, const char* promise) {
    if (!holds) {
        throw std::logic_error{promise};
    }
}

/// Whether it ends without one of ferry's errors, each of which must have a text.
template <class Function>
bool succeeds(Function function) {
    try {
        function();
        return true;
    } catch (const Error& error) {
        ensure(error.status() < 0 && *error.what() != 0, "an error explains itself");
        return false;
    }
}

inline std::string text_of(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

template <class T>
std::string image_of(const T& value) {
    return text_of(std::as_bytes(std::span{&value, 1}));
}

inline std::string replaced(std::string_view input, std::string_view from, std::string_view to) {
    std::string text{input};
    for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
        text.replace(at, from.size(), to);
    }
    return text;
}

/// A job of one that prints nothing.
Context quiet_context(std::vector<std::pair<std::string, std::string>> parameters, std::uint32_t workers = 1);

/// The words of a key that differ from run to run are written as names in an input, so that it can be replayed.
std::string with_names(std::string_view input, const Remote<>& region);
std::string with_values(std::string_view input, const Remote<>& region);

}  // namespace ferry::fuzz

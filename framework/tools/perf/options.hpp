#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace ferry::perf {

struct Test;

/// What the tag tests do with their buffers.
enum class Use { untouched, written, written_and_read };

struct Options {
    const Test* test = nullptr;
    std::vector<std::size_t> sizes;
    std::uint64_t iterations = 0;  // 0: chosen by time
    std::uint64_t queued = 0;
    std::string memory = "heap";
    bool verify = false;
    Use use = Use::written_and_read;
    bool json = false;
    std::vector<std::pair<std::string, std::string>> parameters;
    std::vector<std::string> tune_files;
};

/// The options, or else the exit status.
std::variant<Options, int> parse_options(int argc, char** argv);

}  // namespace ferry::perf

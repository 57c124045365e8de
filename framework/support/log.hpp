#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ferry::support {

/// A context's log, to standard error or the embedder's callback. Set up by one thread, then thread-safe.
class Log {
public:
    using Sink = void (*)(void* arg, std::uint32_t level, const char* text);

    explicit Log(Sink sink = nullptr, void* arg = nullptr) : sink_{sink}, arg_{arg} {}

    void set_rank(std::uint32_t rank) { rank_ = rank; }
    void set_verbose(bool verbose) { verbose_ = verbose; }

    /// Each text is logged once per process.
    void warn(const std::string& text);
    /// Logged only when verbose.
    void note(const std::string& text) const;
    /// Always logged: output that the user asked for.
    void report(const std::string& text) const;

    /// Buffers warnings, so that one which all ranks share can be logged by one rank only.
    void hold_warnings() { holding_ = true; }
    [[nodiscard]] const std::vector<std::string>& held_warnings() const { return held_; }
    void release_warnings(bool say);

private:
    void write(std::uint32_t level, const std::string& text) const;

    Sink sink_;
    void* arg_;
    std::optional<std::uint32_t> rank_;
    bool verbose_ = false;
    bool holding_ = false;
    std::vector<std::string> held_;
};

}  // namespace ferry::support

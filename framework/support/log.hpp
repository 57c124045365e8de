#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ferry::support {

/// Where a context's words go: standard error, or the embedder's callback. Set up by one thread, then
/// usable from any.
class Log {
public:
    using Sink = void (*)(void* arg, std::uint32_t level, const char* text);

    explicit Log(Sink sink = nullptr, void* arg = nullptr) : sink_{sink}, arg_{arg} {}

    void set_rank(std::uint32_t rank) { rank_ = rank; }
    void set_verbose(bool verbose) { verbose_ = verbose; }

    /// Said once per process.
    void warn(const std::string& text);
    /// Said only when verbose.
    void note(const std::string& text) const;
    /// Said always, because the user asked for it.
    void report(const std::string& text) const;

    /// Holds warnings back, so that those which a whole job shares need not be said by every rank.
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

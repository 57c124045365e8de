#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <ferry/kit/posix.hpp>

namespace ferry::check {

/// One of ferry's installed programs.
struct Command {
    std::vector<std::string> words;
    std::map<std::string, std::string> variables{};  // beside those of this process
};

struct Outcome {
    std::string output;   // both streams
    std::string failure;  // such as "exited with status 1"; empty after a success
};

/// A running command. It is killed when this object or this process ends.
class Child {
public:
    explicit Child(const Command& command);
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child() { stop(""); }

    [[nodiscard]] bool has_ended();
    /// Kills it, if it still runs, and gives that reason.
    void stop(const std::string& reason);
    [[nodiscard]] Outcome outcome() const;

private:
    kit::Descriptor output_;
    pid_t process_ = 0;
    std::optional<std::string> failure_;
};

}  // namespace ferry::check

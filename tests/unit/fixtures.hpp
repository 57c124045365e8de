// Surroundings that a case sets up, and that vanish with it.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include <ferry/kit/posix.hpp>

#include "support/log.hpp"

namespace ferry::test {

using Texts = std::vector<std::string>;

class Folder {
public:
    Folder() {
        if (mkdtemp(path_.data()) == nullptr) {
            kit::throw_errno("cannot make a folder");
        }
    }
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
    ~Folder() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    [[nodiscard]] const std::string& path() const { return path_; }
    [[nodiscard]] std::string operator/(const std::string& name) const { return path_ + "/" + name; }

    void write(const std::string& name, std::string_view bytes) const {
        std::filesystem::create_directories(std::filesystem::path{*this / name}.parent_path());
        std::ofstream{*this / name, std::ios::binary} << bytes;
    }

private:
    std::string path_ = std::filesystem::temp_directory_path() / "ferry-XXXXXX";
};

/// Sets an environment variable for its lifetime.
class Variable {
public:
    Variable(std::string name, const std::string& value) : name_{std::move(name)} {
        if (const char* old = std::getenv(name_.c_str())) {
            old_ = old;
        }
        setenv(name_.c_str(), value.c_str(), 1);
    }
    Variable(const Variable&) = delete;
    Variable& operator=(const Variable&) = delete;
    ~Variable() { old_ ? setenv(name_.c_str(), old_->c_str(), 1) : unsetenv(name_.c_str()); }

private:
    std::string name_;
    std::optional<std::string> old_;
};

/// Keeps its warnings, so that a case sees even those that the process has said before.
struct HeldLog : support::Log {
    HeldLog() { hold_warnings(); }
};

class Dice {
public:
    explicit Dice(std::uint64_t seed) : engine_{seed} {}

    std::size_t below(std::size_t limit) { return engine_() % limit; }
    bool one_in(std::size_t count) { return below(count) == 0; }

private:
    std::mt19937_64 engine_;
};

/// Bytes with no short period, so that a shifted copy differs.
inline std::vector<std::byte> noise(std::size_t size) {
    std::vector<std::byte> bytes(size);
    for (std::uint32_t state = 1; std::byte & byte : bytes) {
        state = state * 1664525 + 1013904223;
        byte = static_cast<std::byte>(state >> 24U);
    }
    return bytes;
}

}  // namespace ferry::test

#pragma once

#include <stdexcept>
#include <string>

#include <ferry/types.h>

namespace ferry {

/// What the C++ API throws, and what a component throws to fail a call.
class Error : public std::runtime_error {
public:
    /// `status` is one of the FERRY_ERR_ values. what() returns `text`.
    Error(ferry_status status, const std::string& text) : std::runtime_error{text}, status_{status} {}

    [[nodiscard]] ferry_status status() const noexcept { return status_; }

private:
    ferry_status status_;
};

}  // namespace ferry

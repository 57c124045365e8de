#include "support/log.hpp"

#include <cstdio>
#include <utility>

#include <ferry/types.h>
#include <fmt/core.h>

#include "support/process_wide.hpp"

namespace ferry::support {

void Log::warn(const std::string& text) {
    if (holding_) {
        held_.push_back(text);
    } else if (is_first_occurrence(text)) {
        write(FERRY_LOG_WARNING, text);
    }
}

void Log::note(const std::string& text) const {
    if (verbose_) {
        report(text);
    }
}

void Log::report(const std::string& text) const { write(FERRY_LOG_INFO, text); }

void Log::release_warnings(bool say) {
    holding_ = false;
    for (const std::string& text : std::exchange(held_, {})) {
        if (say) {
            warn(text);
        }
    }
}

void Log::write(std::uint32_t level, const std::string& text) const {
    if (sink_ != nullptr) {
        sink_(arg_, level, text.c_str());
        return;
    }
    const std::string line = fmt::format("ferry{}: {}{}\n", rank_ ? fmt::format("[{}]", *rank_) : "",
                                         level == FERRY_LOG_WARNING ? "warning: " : "", text);
    std::fputs(line.c_str(), stderr);
}

}  // namespace ferry::support

#pragma once

#include "tools/check/survey.hpp"

namespace ferry::check {

struct Findings {
    std::vector<Node> nodes;
    std::vector<std::string> descriptions;  // of the nodes
    std::vector<PairResult> results;

    [[nodiscard]] std::size_t failures() const;
};

/// The verdict and the figures, and then the failures, the routes and the nodes. Equal texts stand once.
std::string write_report(const Findings& findings);

}  // namespace ferry::check

#pragma once

#include <ferry/ferry.hpp>

#include "api/worker.hpp"
#include "harness/catch.hpp"

namespace ferry::test {

/// A context on one component whose first worker has an endpoint, by default to itself, for a test to look into.
struct Loop {
    using Parameters = std::vector<std::pair<std::string, std::string>>;

    explicit Loop(const Parameters& parameters, const char* component = "self", std::uint32_t to_worker = 0)
        : context{{.settings = on(component, parameters),
                   .workers = to_worker + 1,
                   .log = [](LogLevel, std::string_view) {}}},
          endpoint{worker.native()->core.endpoint(ferry_peer{0, to_worker})} {}

    static Parameters on(const char* component, Parameters parameters) {
        const char* const build = std::getenv("FERRY_BUILD");
        REQUIRE(build != nullptr);
        parameters.insert(parameters.end(),
                          {{"btl", component}, {"mca_base_component_path", std::string{build} + "/lib/ferry/.libs"}});
        return parameters;
    }

    Context context;
    Worker worker{context};
    core::Endpoint& endpoint;
};

}  // namespace ferry::test

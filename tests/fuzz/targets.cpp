#include "fuzz/targets.hpp"

#include <ferry/btl.h>

namespace ferry::fuzz {
namespace {

std::array<std::pair<std::string, std::string>, 3> names_and_values(const Remote<>& region) {
    const auto key = std::bit_cast<ferry_btl_key>(region.key);
    return {
        {{"<owner->", image_of(key.owner)}, {"<stamp->", image_of(key.stamp)}, {"<where->", image_of(key.address)}}};
}

}  // namespace

Context quiet_context(std::vector<std::pair<std::string, std::string>> parameters, std::uint32_t workers) {
    const char* const build = std::getenv("FERRY_BUILD");
    ensure(build != nullptr, "FERRY_BUILD names the build folder");
    parameters.insert(parameters.end(), {{"mca_base_component_path", std::string{build} + "/lib/ferry/.libs"},
                                         {"accelerator", "^cuda"},
                                         {"btl_base_rcache_entries", "0"},
                                         {"btl_base_peer_timeout", "0"}});
    return Context{{.settings = std::move(parameters), .workers = workers, .log = [](LogLevel, std::string_view) {}}};
}

std::string with_names(std::string_view input, const Remote<>& region) {
    std::string text{input};
    for (const auto& [name, value] : names_and_values(region)) {
        text = replaced(text, value, name);
    }
    return text;
}

std::string with_values(std::string_view input, const Remote<>& region) {
    std::string text{input};
    for (const auto& [name, value] : names_and_values(region)) {
        text = replaced(text, name, value);
    }
    return text;
}

}  // namespace ferry::fuzz

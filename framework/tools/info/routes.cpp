#include "api/context.hpp"
#include "support/packing.hpp"
#include "support/text.hpp"
#include "tools/info/report.hpp"

namespace ferry::info {
namespace {

void pack_route(support::Packer& packer, ferry_context& context, std::uint32_t to) {
    RouteRow row{};
    std::string candidates;
    try {
        for (std::uint32_t operation = 0; operation < FERRY_OPERATIONS; ++operation) {
            const ferry_route route = context.describe_route(to, operation, FERRY_MEMORY_HOST, nullptr);
            row.paths.at(operation) =
                describe_paths(route.path, context.describe_route(to, operation, FERRY_MEMORY_HEAP, nullptr).path);
            row.component = route.component;
            row.locality = support::locality_name(route.locality);
            row.remote_completion = wireup::describe(static_cast<ferry_remote_completion>(route.remote_completion));
            candidates = route.explanation;
        }
        row.tagged = context.describe_tagged_protocols(to);
        row.device_memory = context.describe_device_path(to);
    } catch (const Error& problem) {
        candidates = problem.what();
    }
    for (const std::string& text :
         {row.component, row.locality, row.remote_completion, row.tagged, row.device_memory, candidates}) {
        packer.text(text);
    }
    for (const std::string& path : row.paths) {
        packer.text(path);
    }
}

RouteRow unpack_route(support::Unpacker& unpacker, std::uint32_t from, std::uint32_t to) {
    RouteRow row{from, to};
    row.component = unpacker.text();
    row.locality = unpacker.text();
    row.remote_completion = unpacker.text();
    row.tagged = unpacker.text();
    row.device_memory = unpacker.text();
    row.candidates = support::split(unpacker.text(), "\n");
    for (std::string& path : row.paths) {
        path = unpacker.text();
    }
    return row;
}

}  // namespace

std::optional<std::vector<RouteRow>> survey_routes(const mca::Inputs& inputs) {
    const ferry_context::Owned owned = ferry_context::create({}, inputs);
    ferry_context& context = *owned;
    const std::uint32_t size = context.job().size;
    support::Packer mine;
    for (std::uint32_t to = 0; to < size; ++to) {
        pack_route(mine, context, to);
    }
    const std::vector<std::string> all = context.allgather_strings(mine.bytes());
    if (context.job().rank != 0) {
        return std::nullopt;
    }

    std::vector<RouteRow> rows;
    for (std::uint32_t from = 0; from < size; ++from) {
        support::Unpacker theirs{all[from]};
        for (std::uint32_t to = 0; to < size; ++to) {
            rows.push_back(unpack_route(theirs, from, to));
        }
    }
    return rows;
}

}  // namespace ferry::info

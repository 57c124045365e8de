#include "collective/schedule.hpp"

#include <array>
#include <ranges>

#include <ferry/kit/access.hpp>
#include <fmt/format.h>

namespace ferry::collective {
namespace {

// From these sizes the leaders halve the vector at each exchange, and then gather the results (Rabenseifner). That
// doubles the steps. Two leaders save only half of the arithmetic by it, and more save traffic too.
constexpr std::size_t halves_from = std::size_t{16} << 10U;
constexpr std::size_t two_halve_from = std::size_t{256} << 10U;

}  // namespace

std::string Call::Terms::describe() const {
    switch (kind) {
        case Kind::barrier: return "a barrier";
        case Kind::broadcast: return fmt::format("a broadcast of {} bytes from member {}", size, root);
        case Kind::allgather: return fmt::format("an allgather of {} bytes", size);
        default: return fmt::format("an allreduce of {} bytes with op {} and type {}", size, op, type);
    }
}

// part(span) is the data that comes from those positions.
template <class Part>
void Schedule::plan_copies(const Topology& topology, Part part, std::span<std::byte> whole) {
    const auto down_to = [&](Span subtree) { return part(subtree).size() == whole.size() ? whole.first(0) : whole; };
    steps.clear();
    for (const Span child : topology.children) {
        steps.push_back({.neighbour = child.begin, .receive = part(child)});
    }
    if (topology.parent) {
        steps.push_back({.neighbour = *topology.parent, .send = part(topology.subtree)});
        steps.push_back({.neighbour = *topology.parent, .receive = down_to(topology.subtree)});
    }
    for (const auto& [partner, ours, theirs] : topology.exchanges) {
        steps.push_back({partner, part(ours), part(theirs)});
    }
    for (const Span child : std::views::reverse(topology.children)) {
        steps.push_back({.neighbour = child.begin, .send = down_to(child)});
    }
}

void Schedule::plan_barrier(const Topology& topology) {
    plan_copies(topology, [](Span) { return std::span<std::byte>{}; }, {});
}

// Where the data does not go, an empty message does, so that no member misses a failure.
void Schedule::plan_broadcast(const Topology& topology, std::uint32_t root, std::span<std::byte> data) {
    plan_copies(topology, [&](Span from) { return from.holds(root) ? data : data.first(0); }, data);
}

void Schedule::plan_allgather(const Topology& topology, std::span<std::byte> all, std::size_t size) {
    plan_copies(
        topology, [&](Span from) { return all.subspan(from.begin * size, (from.end - from.begin) * size); }, all);
}

void Schedule::plan_allreduce(const Topology& topology, const Call& call, std::byte* scratch) {
    struct Range {
        std::size_t offset;
        std::size_t size;
    };
    const Range whole{0, call.terms.size};
    const std::byte* partial = call.mine;
    const auto in_result = [&](Range range) { return std::span{call.result + range.offset, range.size}; };
    const auto reduce = [&](std::uint32_t neighbour, std::optional<Range> sent, Range kept) {
        // Until the first reduction the result is free, unless it is the input.
        steps.push_back({neighbour, sent ? std::optional{std::span{partial + sent->offset, sent->size}} : std::nullopt,
                         partial != call.result ? in_result(kept) : std::span{scratch, kept.size},
                         call.result + kept.offset, partial + kept.offset, neighbour < topology.subtree.begin});
        partial = call.result;
    };

    steps.clear();
    for (const Span child : topology.children) {
        reduce(child.begin, std::nullopt, whole);
    }
    if (topology.parent) {
        steps.push_back({.neighbour = *topology.parent, .send = std::span{partial, whole.size}});
        steps.push_back({.neighbour = *topology.parent, .receive = in_result(whole)});
    }
    if (whole.size < (topology.exchanges.size() > 1 ? halves_from : two_halve_from)) {
        for (const Topology::Exchange& exchange : topology.exchanges) {
            reduce(exchange.partner, whole, whole);
        }
    } else {
        const std::size_t width = kit::atomic_width(call.terms.type);
        std::vector<Step> gathering;
        Range own = whole;
        for (const Topology::Exchange& exchange : topology.exchanges) {
            const Range low{own.offset, own.size / width / 2 * width};
            const Range high{own.offset + low.size, own.size - low.size};
            const bool keeps_low = topology.subtree.begin < exchange.partner;
            own = keeps_low ? low : high;
            reduce(exchange.partner, keeps_low ? high : low, own);
            gathering.push_back({exchange.partner, in_result(own), in_result(keeps_low ? high : low)});
        }
        steps.insert(steps.end(), gathering.rbegin(), gathering.rend());
    }
    for (const Span child : std::views::reverse(topology.children)) {
        steps.push_back({.neighbour = child.begin, .send = in_result(whole)});
    }
}

}  // namespace ferry::collective

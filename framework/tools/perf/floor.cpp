#include "tools/perf/floor.hpp"

#include <ferry/kit/neighbour.hpp>
#include <ferry/kit/shared_file.hpp>

namespace ferry::perf {

Floor::Floor(Context& context) {
    struct Offer {
        kit::ProcessName process;
        kit::FileName file;
    };
    const kit::Descriptor file = kit::create_shared_file("ferry-floor");
    kit::reserve_shared(file.get(), 0, context.rank() == 0 ? FloorLines::size : 0);
    const Offer own{kit::ProcessName::own(), kit::FileName::of(file.get())};
    const Offer first = context.exchange(own).front();
    if (context.size() > 1 && context.rank() < 2 &&
        context.route(1 - context.rank()).locality != Locality::other_node) {
        try {
            memory_ = {kit::Neighbour{own.process, first.process, first.file}.open_file(first.file).get(), 0,
                       FloorLines::size, MAP_POPULATE};
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then there is no floor to report
        }
    }
    if (std::ranges::count(context.exchange(memory_ ? 1 : 0), 1) == 2) {
        lines.emplace(memory_.data());
    }
}

}  // namespace ferry::perf

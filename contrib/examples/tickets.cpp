// Each rank draws a ticket from a counter on rank 0, and shows it to the next rank.
#include <cstdio>

#include <ferry/ferry.hpp>

int main() try {
    ferry::Context context;  // joins ferry_run's job; alone, it is a job of one
    ferry::Worker worker{context};

    constexpr ferry::HandlerId show{1};
    bool shown = false;
    worker.on(show, [&](const ferry::Message& message) {
        std::printf("rank %u drew ticket %d\n", message.source().rank, message.as<int>());
        shown = true;
    });

    const ferry::Buffer<int> counter{context, 1};
    const ferry::Region region{context, counter};
    const auto counters = context.exchange(region.remote());

    const int ticket = worker.wait(worker.fetch_add(counters[0], 1));  // the same call on any component
    worker.send((context.rank() + 1) % context.size(), show, ferry::bytes_of(ticket));
    worker.wait_until([&] { return shown; });
    context.barrier();  // the counter must outlive its last use
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}

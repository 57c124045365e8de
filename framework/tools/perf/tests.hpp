#pragma once

#include "tools/perf/bench.hpp"

namespace ferry::perf {

enum class Sizes { message, word, any };

struct Test {
    std::string_view name;
    Sizes sizes;
    Result (*run)(Bench& bench, std::size_t size);  // null for traffic, which runs all its sizes together
    std::string_view summary;
};

Result am_lat(Bench& bench, std::size_t size);
Result am_rate(Bench& bench, std::size_t size);
Result request_lat(Bench& bench, std::size_t size);
Result alltoall(Bench& bench, std::size_t size);
Result ring_lat(Bench& bench, std::size_t size);
Result idle_lat(Bench& bench, std::size_t size);
Result barrier(Bench& bench, std::size_t size);
Result broadcast(Bench& bench, std::size_t size);
Result allreduce(Bench& bench, std::size_t size);
Result tag_lat(Bench& bench, std::size_t size);
Result tag_stream(Bench& bench, std::size_t size);
Result long_lat(Bench& bench, std::size_t size);
Result npam_lat(Bench& bench, std::size_t size);
Result serialize_bw(Bench& bench, std::size_t size);
Result put_lat(Bench& bench, std::size_t size);
Result put_bw(Bench& bench, std::size_t size);
Result get_lat(Bench& bench, std::size_t size);
Result get_bw(Bench& bench, std::size_t size);
Result fadd_lat(Bench& bench, std::size_t size);
Result copy_lat(Bench& bench, std::size_t size);
Result copy_bw(Bench& bench, std::size_t size);

std::vector<Work> traffic(Bench& bench);

inline constexpr auto tests = std::to_array<Test>({
    {"traffic", Sizes::any, nullptr,
     "round trips, exchanges, bursts and strided columns in turn, as in an application"},
    {"am_lat", Sizes::message, am_lat, "half the round trip of an active message"},
    {"am_rate", Sizes::message, am_rate, "a stream of active messages"},
    {"request_lat", Sizes::message, request_lat, "half the time of a request and its reply"},
    {"alltoall", Sizes::message, alltoall, "a message from every rank to every other, in total"},
    {"ring_lat", Sizes::message, ring_lat, "one hop of an active message that goes round all ranks"},
    {"idle_lat", Sizes::message, idle_lat, "a poll that finds nothing, after an all-to-all"},
    {"barrier", Sizes::word, barrier, "ferry_barrier() over all ranks"},
    {"broadcast", Sizes::any, broadcast, "a broadcast to all ranks, from each in turn"},
    {"allreduce", Sizes::any, allreduce, "a sum of doubles over all ranks"},
    {"tag_lat", Sizes::any, tag_lat, "half the round trip of a tagged message"},
    {"tag_rate", Sizes::any, tag_stream, "a stream of tagged messages"},
    {"tag_bw", Sizes::any, tag_stream, "a stream of tagged messages, as tag_rate"},
    {"long_lat", Sizes::any, long_lat, "half the time of a Long request and its Long reply"},
    {"npam_lat", Sizes::any, npam_lat, "as long_lat, negotiated and copied into a buffer that ferry supplies"},
    {"serialize_bw", Sizes::any, serialize_bw, "a stream of serialized structs, each with an rma_vector"},
    {"put_lat", Sizes::any, put_lat, "a put, until it is remotely complete"},
    {"put_bw", Sizes::any, put_bw, "a stream of puts, and a flush"},
    {"get_lat", Sizes::any, get_lat, "a get"},
    {"get_bw", Sizes::any, get_bw, "a stream of gets"},
    {"fadd_lat", Sizes::word, fadd_lat, "a fetch-and-add"},
    {"copy_lat", Sizes::any, copy_lat, "a plain copy by rank 0, for comparison; on a GPU, into rank 1's IPC mapping"},
    {"copy_bw", Sizes::any, copy_bw, "a stream of such copies"},
});

}  // namespace ferry::perf

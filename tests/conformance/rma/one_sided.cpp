#include <ferry/btl.h>

#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr std::array both_kinds{Memory::host, Memory::heap};

struct Stretch {
    std::size_t offset;  // in the region
    std::size_t local_offset;
    std::size_t size;
};

// Disjoint, with a gap after each, and in every relation of alignments.
std::vector<Stretch> stretches() {
    std::vector<Stretch> all;
    std::size_t end = 0;
    for (const std::size_t size : {0, 1, 3, 4, 8, 13, 64, 65, 2048, 2052, 4096, 4099, 40001, 1100003}) {
        for (const auto& [remote, local] : {std::pair<std::size_t, std::size_t>{0, 0}, {1, 1}, {2, 7}}) {
            all.push_back({end + remote, end + local, size});
            end += (size + 127) / 64 * 64;
        }
    }
    return all;
}

constexpr std::size_t window_size = 3500000;

std::vector<std::byte> image_of_stretches(std::uint64_t seed, std::size_t Stretch::* place) {
    std::vector<std::byte> image(window_size);
    for (const Stretch& stretch : stretches()) {
        std::ranges::copy(pattern(stretch.size, seed + stretch.offset), image.data() + stretch.*place);
    }
    return image;
}

}  // namespace

TEST_CASE("puts and gets of every size and alignment move exactly their bytes") {
    for (const Memory kind : both_kinds) {
        Job job;
        const Window window{job, kind, window_size};
        const Storage local{job.context, kind, window_size};
        std::ranges::copy(image_of_stretches(job.rank, &Stretch::local_offset), local.bytes().begin());
        std::uint64_t bytes = 0;
        for (const auto [offset, local_offset, size] : stretches()) {
            job.worker.wait(job.worker.put(window.next + offset, local.bytes().subspan(local_offset, size),
                                           size % 2 == 0 ? Complete::remote : Complete::local));
            std::ranges::fill(local.bytes().subspan(local_offset, size), std::byte{});
            bytes += size;
        }
        job.settle();
        CHECK(same(window.storage.bytes(), image_of_stretches(job.previous, &Stretch::offset)));

        for (const auto [offset, local_offset, size] : stretches()) {
            job.worker.wait(job.worker.get(window.next + offset, local.bytes().subspan(local_offset, size)));
        }
        CHECK(same(local.bytes(), image_of_stretches(job.rank, &Stretch::local_offset)));
        CHECK(job.carried("put").bytes == bytes);
        CHECK(job.carried("get").bytes == bytes);
        CHECK(job.carried("send").count == 0);
        job.settle();
    }
}

TEST_CASE("puts and gets take the path that the capabilities call for") {
    for (const Memory kind : both_kinds) {
        Job job;
        constexpr std::size_t large = 256 * 1024;
        const Window window{job, kind, large};
        const Storage local{job.context, kind, large};
        for (const auto& [operation, name, reverse] :
             {std::tuple{Operation::put, "put", Operation::get}, {Operation::get, "get", Operation::put}}) {
            INFO(name << " on memory of kind " << static_cast<int>(kind));
            for (const std::size_t size : {std::size_t{16}, large}) {
                job.worker.wait(operation == Operation::put ? job.worker.put(window.next, local.bytes().first(size))
                                                            : job.worker.get(window.next, local.bytes().first(size)));
            }
            const Counter carried = job.carried(name, job.protocol(operation, kind));
            CHECK(carried.count == 2);
            CHECK(carried.bytes == large + 16);
            // A large one is moved by the target's native operation in the other direction, and staged if that is a
            // NIC's.
            const bool by_processor = job.component == "self" || job.component == "smcuda";
            const std::uint64_t staged_if_emulated = job.is_native(reverse, kind) && by_processor ? 16 : large + 16;
            CHECK(carried.staged_bytes == (job.is_native(operation, kind) ? 0 : staged_if_emulated));

            const Route route = job.context.route(job.next, operation, kind);
            CHECK(route.path == (job.is_native(operation, kind) ? Path::native : Path::emulated));
            CHECK(route.path == job.context.route(window.next.key, operation).path);
            CHECK((route.needs_target || route.path == Path::native));
        }
        job.settle();
    }
}

TEST_CASE("many operations share one completion, and each that is posted calls back once") {
    Job job;
    constexpr std::size_t count = 3000;
    const Window window{job, Memory::heap, count * 8};
    std::vector<std::uint64_t> words(count);
    std::size_t posted = 0;
    std::size_t called = 0;
    Completion all{[&](ferry_status status) { called += status == FERRY_DONE ? 1 : 0; }};
    for (std::size_t index = 0; index < count;) {
        words[index] = index + job.rank;
        const std::size_t before = called;
        const Post post = job.worker.try_put(window.next.as<std::uint64_t>() + index,
                                             std::span{words}.subspan(index, 1), all, Complete::local);
        REQUIRE(called == before);
        posted += post == Post::posted ? 1 : 0;
        if (post == Post::retry) {
            REQUIRE(job.worker.wait_any(patience));
        } else {
            ++index;
        }
    }
    job.worker.wait(job.worker.flush(job.next));
    CHECK(all.outstanding() == 0);
    CHECK(called == posted);
    job.context.barrier();
    std::size_t right = 0;
    for (std::size_t index = 0; index < count; ++index) {
        right += window.storage.as<std::uint64_t>()[index] == index + job.previous ? 1 : 0;
    }
    CHECK(right == count);
    job.settle();
}

TEST_CASE("a notice arrives after the last byte of its put") {
    for (const Memory kind : both_kinds) {
        Job job;
        const Window window{job, kind, window_size};
        const std::vector<Stretch> all = stretches();
        std::size_t notices = 0;
        job.worker.on(first_id, [&](const Message& message) {
            const Stretch stretch = all.at(message.as<std::size_t>());
            CHECK(is_pattern(window.storage.bytes().subspan(stretch.offset, stretch.size), stretch.size,
                             job.previous + stretch.offset));
            ++notices;
        });
        for (std::size_t index = 0; index < all.size(); ++index) {
            job.worker.wait(job.worker.put_notify(window.next + all[index].offset,
                                                  pattern(all[index].size, job.rank + all[index].offset),
                                                  {first_id, bytes_of(index)}));
        }
        await(job.worker, [&] { return notices == all.size(); });
        job.settle();
    }
}

TEST_CASE("a third rank sees a put as soon as it is remotely complete") {
    Job job;
    const Window window{job, Memory::heap, 8192};
    const Rank witness = job.context.size() - 1;
    const Remote<> place = window.all[1 % job.context.size()];
    constexpr std::uint64_t rounds = 120;
    std::uint64_t announced = 0;
    std::uint64_t confirmed = 0;
    job.worker.on(first_id, [&](const Message&) { ++announced; });
    job.worker.on(second_id, [&](const Message&) { ++confirmed; });

    for (std::uint64_t round = 1; round <= rounds; ++round) {
        const std::size_t size = round % 3 == 0 ? 8192 : 8;
        if (job.rank == 0) {
            job.worker.wait(
                job.worker.put(place, pattern(size, round), round % 2 == 0 ? Complete::remote : Complete::local));
            if (round % 2 != 0) {
                job.worker.wait(job.worker.flush());
            }
            job.worker.send(witness, first_id);
        }
        if (job.rank == witness) {
            await(job.worker, [&] { return announced == round; });
            std::vector<std::byte> seen(size);
            job.worker.wait(job.worker.get(place, seen));
            CHECK(is_pattern(seen, size, round));
            job.worker.send(0, second_id);
        }
        if (job.rank == 0) {
            await(job.worker, [&] { return confirmed == round; });
        }
    }
    job.settle();
    CHECK(job.carried("put", job.protocol(Operation::put, Memory::heap)).count == (job.rank == 0 ? rounds : 0));
}

TEST_CASE("strided puts and gets move blocks, and nothing between them") {
    Job job;
    constexpr std::size_t count = 60000;
    const Window window{job, GENERATE(Memory::host, Memory::heap), count * 4};
    const Remote<std::uint32_t> remote = window.next.as<std::uint32_t>();
    std::vector<std::uint32_t> source(count);
    for (std::size_t index = 0; index < count; ++index) {
        source[index] = static_cast<std::uint32_t>(index + 1);
    }

    // A transposition, rows of a sub-array, a reversal, large blocks, one that is really contiguous, and nothing.
    std::vector<Shape> shapes{{1, {{7, 1, 9}, {9, 7, 1}}},       {5, {{4, 5, 20}, {3, 20, 100}}},
                              {2, {{10, -2, 3}, {2, 50, -100}}}, {12000, {{3, 12001, 15000}}},
                              {4, {{6, 4, 4}, {2, 24, 30}}},     {4, {{0, 4, 4}}}};
    // Columns, which travel packed: in more than one piece, downwards at either end, and as the outer dimension.
    shapes.insert(shapes.end(),
                  {{1, {{9000, 2, 5}}}, {2, {{300, -3, 4}}}, {3, {{300, 4, -5}}}, {4, {{2, 5, 6}, {400, 11, -12}}}});
    constexpr std::int64_t origin = 5000;
    for (const Shape& shape : shapes) {
        std::vector<std::uint32_t> at_target(count);
        std::vector<std::uint32_t> read_back(count);
        const Stride inner = shape.strides[0];
        const Stride outer = shape.strides.size() > 1 ? shape.strides[1] : Stride{1, 0, 0};
        for (std::int64_t step = 0; std::cmp_less(step, inner.count * outer.count * shape.block); ++step) {
            const auto [rest, element] = std::lldiv(step, static_cast<long long>(shape.block));
            const auto [j, i] = std::lldiv(rest, static_cast<long long>(inner.count));
            const std::int64_t here = origin + i * inner.local + j * outer.local + element;
            at_target[origin + i * inner.remote + j * outer.remote + element] = read_back[here] = source[here];
        }

        job.worker.wait(job.worker.put(remote + origin, source.data() + origin, shape));
        job.context.barrier();
        CHECK(same(window.storage.bytes(), std::as_bytes(std::span{at_target})));
        std::vector<std::uint32_t> fetched(count);
        job.worker.wait(job.worker.get(remote + origin, fetched.data() + origin, shape));
        CHECK((fetched == read_back));
        job.context.barrier();
        std::ranges::fill(window.storage.bytes(), std::byte{});
        job.context.barrier();
    }
    for (const Stride& wild :
         {Stride{3, 1, count / 2}, Stride{2, 1, -1}, Stride{UINT64_MAX, 1, 8}, Stride{2, 1, INT64_MAX}}) {
        check_fails([&] { job.worker.wait(job.worker.put(remote, source.data(), {1, {wild}})); },
                    FERRY_ERR_OUT_OF_BOUNDS);
    }
    job.settle();
    CHECK(same(window.storage.bytes(), std::vector<std::byte>(count * 4)));
}

TEST_CASE("a flush fails if a put that had no completion did") {
    Job job;
    job.worker.on_error([](Peer, const Error&) {});
    const Storage storage{job.context, Memory::host, 8};
    const Remote<> ended = job.context.exchange(Region{job.context, storage.bytes()}.remote())[job.next];
    job.context.barrier();
    ferry_status status = FERRY_RETRY;
    while ((status = ferry_put(job.worker.native(), &ended.key, 0, "1234567", 8, FERRY_COMPLETE_LOCAL, nullptr)) ==
           FERRY_RETRY) {
        job.worker.progress();
    }
    CHECK((status == FERRY_POSTED || status == FERRY_ERR_BAD_KEY));
    check_fails([&] { job.worker.wait(job.worker.flush()); }, status == FERRY_POSTED ? FERRY_ERR_BAD_KEY : FERRY_DONE);
    job.settle();
}

TEST_CASE("an access that is refused harms nothing that is under way beside it") {
    Job job;
    constexpr std::uint64_t rounds = 5;
    const Window window{job, Memory::host, 8 * rounds};
    const Remote<> ended = job.context.exchange(Region{job.context, window.storage.bytes()}.remote())[job.next];
    std::uint64_t arrived = 0;
    job.worker.on(first_id, [&](const Message& message) { CHECK(message.as<std::uint64_t>() == arrived++); });
    job.context.barrier();
    for (std::uint64_t round = 0; round < rounds; ++round) {
        job.worker.send(job.next, first_id, bytes_of(2 * round));
        ferry_completion bad{};
        ferry_status status = FERRY_RETRY;
        while ((status = ferry_put(job.worker.native(), &ended.key, 0, &round, 8, FERRY_COMPLETE_REMOTE, &bad)) ==
               FERRY_RETRY) {
            job.worker.progress();
        }
        job.worker.send(job.next, first_id, bytes_of(2 * round + 1));
        job.worker.wait(job.worker.put(window.next + 8 * round, bytes_of(round)));
        CHECK((status == FERRY_POSTED ? ferry_wait(job.worker.native(), &bad, patience.count()) : status) ==
              FERRY_ERR_BAD_KEY);
    }
    await(job.worker, [&] { return arrived == 2 * rounds; });
    job.settle();
    for (std::uint64_t round = 0; round < rounds; ++round) {
        CHECK(window.storage.as<std::uint64_t>()[round] == round);
    }
}

TEST_CASE("a direct pointer leads into the region where it can be mapped") {
    for (const Memory kind : both_kinds) {
        Job job;
        const Window window{job, kind, 64};
        const bool mapped = job.component == "self" || (job.component == "smcuda" && kind == Memory::heap);
        std::uint32_t* const word = job.worker.direct_pointer(window.next.as<std::uint32_t>() + 3);
        REQUIRE((word != nullptr) == mapped);
        if (word != nullptr) {
            *word = 100 + job.rank;
        }
        job.context.barrier();
        CHECK(window.storage.as<std::uint32_t>()[3] == (mapped ? 100 + job.previous : 0));
    }
}

TEST_CASE("an access beyond a region's bounds, rights or life is refused, whatever its key claims") {
    for (const Memory kind : both_kinds) {
        for (const std::size_t size : {8, 65536}) {
            Job job;
            const Storage storage{job.context, kind, 4 * size};
            const std::span<std::byte> part = storage.bytes().subspan(size, size);
            const Region open{job.context, part};
            const Region read_only{job.context, part, {.access = Access::read}};
            const Region write_only{job.context, part, {.access = Access::write}};
            const Remote<> ended = Region{job.context, part}.remote();
            const Region in_its_slot{job.context, part};
            const auto [to_open, to_read, to_write, to_ended] = job.context.exchange(
                std::array{open.remote(), read_only.remote(), write_only.remote(), ended})[job.next];

            const Storage local{job.context, kind, size};
            std::ranges::copy(pattern(size, 1), local.bytes().begin());
            const auto put = [&](const Remote<>& to) {
                return outcome_of([&] { job.worker.wait(job.worker.put(to, local.bytes())); });
            };
            const auto get = [&](const Remote<>& from) {
                return outcome_of([&] { job.worker.wait(job.worker.get(from, local.bytes())); });
            };
            const auto add = [&](const Remote<>& at) {
                return outcome_of([&] { return job.worker.wait(job.worker.fetch_add(at.as<std::uint64_t>(), 1)); });
            };
            const auto forged = [&](Remote<> remote) {
                auto& key = reinterpret_cast<ferry_btl_key&>(remote.key);
                key.size *= 3;
                key.access = FERRY_ACCESS_ALL;
                return remote;
            };
            // Where a provider's NIC alone judges a key, it does not say what is wrong with it.
            const bool is_terse = job.component == "ofi" && !job.context.route(job.next, Operation::put).needs_target;
            const auto check_forged = [&](const Outcome& outcome, ferry_status status, const std::string& part) {
                const bool is_bad_key = is_terse && outcome.status == FERRY_ERR_BAD_KEY;
                check_outcome(outcome, is_bad_key ? FERRY_ERR_BAD_KEY : status, {is_bad_key ? "damaged" : part});
            };
            const std::string rank = "rank " + std::to_string(job.next);
            for (const auto& access : std::array<std::function<Outcome(const Remote<>&)>, 3>{put, get, add}) {
                check_outcome(access(to_open + size), FERRY_ERR_OUT_OF_BOUNDS,
                              {rank, "offset " + std::to_string(size)});
                check_outcome(access(to_open + (UINT64_MAX - 7)), FERRY_ERR_OUT_OF_BOUNDS, {rank});
                check_forged(access(forged(to_open) + size), FERRY_ERR_OUT_OF_BOUNDS, rank);
                check_outcome(access(to_ended), FERRY_ERR_BAD_KEY, {rank, "deregistered"});
                check_outcome(access({}), FERRY_ERR_BAD_KEY, {"empty"});
                Remote<> noise{};
                std::memcpy(&noise.key, pattern(sizeof noise.key, size).data(), sizeof noise.key);
                check_outcome(access(noise), FERRY_ERR_BAD_KEY, {"damaged"});
                Remote<> no_slot = to_open;
                auto& inside = reinterpret_cast<ferry_btl_key&>(no_slot.key);
                inside.slot = UINT32_MAX;
                std::ranges::fill(inside.module_data, 0xff);
                check_outcome(access(no_slot), FERRY_ERR_BAD_KEY, {rank});
            }
            check_outcome(put(to_open + 1), FERRY_ERR_OUT_OF_BOUNDS, {});
            check_outcome(put(to_read), FERRY_ERR_ACCESS, {"write"});
            check_outcome(get(to_write), FERRY_ERR_ACCESS, {"read"});
            check_outcome(add(to_write), FERRY_ERR_ACCESS, {"atomic"});
            check_forged(put(forged(to_read)), FERRY_ERR_ACCESS, "write");
            check_forged(get(forged(to_write)), FERRY_ERR_ACCESS, "read");
            check_forged(add(forged(to_write)), FERRY_ERR_ACCESS, "atomic");
            CHECK(is_pattern(local.bytes(), size, 1));
            job.settle();
            CHECK(same(storage.bytes(), std::vector<std::byte>(4 * size)));
            job.context.barrier();
            check_outcome(put(to_write), FERRY_DONE, {});
            job.settle();
            CHECK(is_pattern(part, size, 1));
        }
    }
}

TEST_CASE("a lease opens a buffer at any place to one rank, with the rights that it names") {
    for (const Memory kind : both_kinds) {
        Job job;
        const Storage storage{job.context, kind, 400000};
        for (const std::size_t size : {0, 5, 100001, 100001}) {
            const std::span<std::byte> source = storage.bytes().subspan(4099, size);
            const std::span<std::byte> destination = storage.bytes().subspan(200003, size);
            std::ranges::copy(pattern(size, job.rank), source.begin());
            std::ranges::fill(destination, std::byte{});
            const Lease readable{job.context, job.previous, source, Access::read};
            const Lease writable{job.context, job.previous, destination, Access::write};
            const Remote<> from = job.context.exchange(readable.remote())[job.next];
            const Remote<> to = job.context.exchange(writable.remote())[job.next];
            std::vector<std::byte> copy(size);
            job.worker.wait(job.worker.get(from, copy));
            job.worker.wait(job.worker.put(to, copy));
            check_fails([&] { job.worker.wait(job.worker.put(from, copy)); }, FERRY_ERR_ACCESS);
            CHECK(from.size() == size);
            job.settle();
            CHECK(is_pattern(destination, size, job.rank));
        }
        const Remote<> ended = Lease{job.context, job.previous, storage.bytes(), Access::read}.remote();
        const Lease again{job.context, job.previous, storage.bytes(), Access::read};
        const Remote<> stale = job.context.exchange(ended)[job.next];
        check_fails([&] { return job.worker.wait(job.worker.get(stale)); }, FERRY_ERR_BAD_KEY);
        job.settle();
        const ferry_lease unknown{};
        CHECK(ferry_lease_end(job.context.native(), &unknown) == FERRY_ERR_MISUSE);
        check_fails([&] { Lease{job.context, job.next, storage.bytes(), Access::atomic}; }, FERRY_ERR_ARGUMENT);
        check_fails([&] { Lease{job.context, 1000, storage.bytes(), Access::read}; }, FERRY_ERR_ARGUMENT);
    }
}

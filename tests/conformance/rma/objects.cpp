// Serialized objects, as messages and in remote calls.
#include <numeric>

#include <ferry/serialization.hpp>

#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

struct Patch {
    void serialize(auto& archive) { archive(level, cells); }
    bool operator==(const Patch&) const = default;

    int level = 0;
    rma_vector<std::byte> cells;
};

struct Mesh {
    void serialize(auto& archive) { archive(name, patches, weights, ordinary); }
    bool operator==(const Mesh&) const = default;

    std::string name;
    std::vector<Patch> patches;
    std::vector<float, rma::allocator<float>> weights;
    std::vector<std::byte> ordinary;
};

Mesh make_mesh(const Context& context, Rank seed, const std::vector<std::size_t>& sizes, std::size_t ordinary = 0) {
    Mesh mesh{"mesh " + std::to_string(seed), {}, {10, 0.5F, context}, pattern(ordinary, seed)};
    for (const std::size_t size : sizes) {
        const std::vector<std::byte> cells = pattern(size, seed + mesh.patches.size());
        Patch& patch =
            mesh.patches.emplace_back(static_cast<int>(size), rma_vector<std::byte>::for_overwrite(context, size));
        std::ranges::copy(cells, patch.cells.data());
    }
    return mesh;
}

constexpr Procedure<Mesh(Mesh)> mirror{1};
constexpr Procedure<void(Mesh, int)> take{2};

/// The barrier comes when nobody has a call under way, and then nothing may be left.
void finish(Job& job, Courier& courier) {
    courier.flush(patience);
    job.settle();
    const auto pool = rma::Pool::of(job.context);
    await(job.worker, [&] { return pool->usage().blocks == 0; });
    pool->trim();
    CHECK(pool->usage().regions == 0);
    job.settle();
}

}  // namespace

TEST_CASE("nested objects go there and back, and their rma chunks are not staged where get is native") {
    Job job;
    Courier courier{job.worker, first_id};
    courier.serve(mirror, [](Mesh mesh) { return mesh; });
    const std::vector<std::size_t> sizes{0, 8, 4096, 0, 300000};
    CHECK(courier.call(job.next, mirror, make_mesh(job.context, job.rank, sizes)).get(patience) ==
          make_mesh(job.context, job.rank, sizes));
    job.settle();
    const std::uint64_t bytes = 2 * (304104 + 40);
    CHECK(job.carried("get", job.protocol(Operation::get, Memory::heap)).bytes == bytes);
    CHECK((job.carried("get").staged_bytes == 0 || !job.is_native(Operation::get, Memory::heap)));
    CHECK(job.carried("send").bytes < 2000);
    job.settle();

    CHECK(courier.call(job.next, mirror, make_mesh(job.context, 1, {1, 4099}, 100001)).get(patience) ==
          make_mesh(job.context, 1, {1, 4099}, 100001));
    CHECK(courier.call(job.next, mirror, Mesh{}).get(patience) == Mesh{});
    finish(job, courier);
}

TEST_CASE("an object of thousands of chunks arrives") {
    Job job;
    Courier courier{job.worker, first_id};
    std::vector<std::size_t> sizes(2000);
    std::ranges::generate(sizes, [next = 0]() mutable { return 4 + next++ % 16 * 4; });
    int arrived = 0;
    courier.serve(take, [&](const Mesh& mesh, int) { arrived += mesh == make_mesh(job.context, 0, sizes) ? 1 : 0; });
    if (job.rank == 0) {
        courier.send(job.next, take, make_mesh(job.context, 0, sizes), 0);
    }
    finish(job, courier);
    CHECK(arrived == (job.previous == 0 ? 1 : 0));
}

TEST_CASE("a flood of messages, each dropped at once, arrives in order through the smallest queues") {
    Job job{smallest_queues()};
    Courier courier{job.worker, first_id};
    constexpr int count = 70;
    const auto mesh_for = [&](int serial) {
        return make_mesh(job.context, serial, std::vector<std::size_t>(serial % 8 == 0 ? 2 : 0, 100));
    };
    int in_order = 0;
    courier.serve(take, [&](Peer source, const Mesh& mesh, int serial) {
        in_order += source == job.previous && serial == in_order && mesh == mesh_for(serial) ? 1 : 0;
    });
    for (int serial = 0; serial < count; ++serial) {
        const Mesh mesh = mesh_for(serial);
        courier.send(job.next, take, mesh, serial);
    }
    finish(job, courier);
    CHECK(in_order == count);
}

TEST_CASE("a Courier of another worker needs no progress of the first, and delivers before it ends") {
    Job job{{}, 2};
    Worker second{job.context};
    Courier courier{second, first_id};
    bool arrived = false;
    courier.serve(take, [&](const Mesh& mesh, int) { arrived = mesh == make_mesh(job.context, 3, {5000}, 9000); });
    courier.send({job.next, 1}, take, make_mesh(job.context, 3, {5000}, 9000), 0);
    await(second, [&] { return arrived; });
}

TEST_CASE("an rma_object takes puts, gets and atomics through its handle") {
    Job job;
    const auto counter = make_rma_object<std::uint64_t>(job.context, 0);
    const rma_vector<int> slots{job.context, 4};
    const auto counters = job.context.exchange(counter.remote());
    const Remote<int> there = job.context.exchange(slots.remote())[job.next];
    CHECK(job.worker.wait(job.worker.fetch_add(counters[0], 1)) < job.context.size());
    job.worker.wait(job.worker.put(there + 2, std::array{7, 8}));
    job.settle();
    CHECK((slots[3] == 8 && job.worker.wait(job.worker.get(counters[0])) == job.context.size()));
    job.settle();
}

// Both vectors are real memory, so this is smaller than the others.
TEST_CASE("a vector of more than 2 GiB goes there and back", "[.vast]") {
    using Page = std::array<std::uint64_t, 512>;
    constexpr std::size_t pages = (std::size_t{2} << 30U) / sizeof(Page) + 1001;
    constexpr Procedure<rma_vector<Page>(rma_vector<Page>)> reflect{3};
    Job job;
    Courier courier{job.worker, first_id};
    courier.serve(reflect, [](rma_vector<Page> values) { return values; });
    if (job.rank == 0) {
        auto values = rma_vector<Page>::for_overwrite(job.context, pages);
        std::ranges::for_each(values, [next = 0U](Page& page) mutable { page.back() = ++next; });
        values = courier.call(job.next, reflect, std::move(values)).get();
        CHECK(values.size() == pages);
        CHECK(std::ranges::all_of(values, [next = 0U](const Page& page) mutable { return page.back() == ++next; }));
    }
    finish(job, courier);
}

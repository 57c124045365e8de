#include <ferry/kit/posix.hpp>

#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr std::size_t window = 16 << 20;
constexpr std::size_t windows = 257;
constexpr std::size_t size = (std::size_t{4} << 30U) + 100001;
// Those on both sides of 2 GiB and of 4 GiB, and the first.
constexpr std::array<std::size_t, 5> watched{0, 127, 128, 255, 256};

/// More than 4 GiB of addresses on little memory: all windows that are not watched share their pages.
class Vast {
public:
    Vast() {
        REQUIRE(ftruncate(shared_.get(), window) == 0);
        for (std::size_t index = 0; index < windows; ++index) {
            const bool own = std::ranges::count(watched, index) != 0;
            REQUIRE(mmap(memory_.data() + index * window, window, PROT_READ | PROT_WRITE,
                         MAP_FIXED | (own ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED), own ? -1 : shared_.get(),
                         0) != MAP_FAILED);
        }
    }

    [[nodiscard]] std::span<std::byte> bytes() const { return {memory_.data(), size}; }
    [[nodiscard]] std::span<std::byte> part(std::size_t index) const {
        return bytes().subspan(index * window, std::min(window, size - index * window));
    }

    void fill() const {
        for (const std::size_t index : watched) {
            std::ranges::copy(pattern(part(index).size(), index), part(index).begin());
        }
    }

    [[nodiscard]] bool is_filled() const {
        return std::ranges::all_of(
            watched, [&](std::size_t index) { return is_pattern(part(index), part(index).size(), index); });
    }

private:
    kit::Descriptor shared_{memfd_create("vast", MFD_CLOEXEC)};
    kit::Mapping memory_{-1, 0, windows* window, MAP_NORESERVE};
};

}  // namespace

TEST_CASE("a tagged message of more than 4 GiB arrives by each protocol", "[.huge]") {
    const std::string protocol = GENERATE("streamed", "rendezvous-read", "rendezvous-write", "runting-read");
    Job job{{{"btl_base_protocol", protocol}}};
    const Vast source;
    const Vast destination;
    Completion all;
    Envelope envelope{};
    if (job.previous == 0) {
        CHECK(job.worker.try_tag_receive({0, 1}, destination.bytes(), all, &envelope) == Post::posted);
    }
    if (job.rank == 0) {
        source.fill();
        job.worker.wait(job.worker.tag_send(job.next, 1, source.bytes()));
        CHECK(job.carried("tag-send", protocol).bytes == size);
    }
    job.worker.wait(all);
    CHECK((job.previous != 0 || (envelope.size == size && destination.is_filled())));
    job.settle();
}

TEST_CASE("a Long of more than 4 GiB arrives", "[.huge]") {
    Job job;
    const Vast source;
    const Vast destination;
    const Region region{job.context, destination.bytes(), {.access = Access::write}};
    bool arrived = false;
    job.worker.on(first_id,
                  [&](const Message& message) { arrived = message.data().size() == size && destination.is_filled(); });
    const Remote<> there = job.context.exchange(region.remote())[job.next];
    if (job.rank == 0) {
        source.fill();
        job.worker.wait(job.worker.request(Long{there, first_id, {}, source.bytes()}));
    }
    job.settle();
    CHECK(arrived == (job.previous == 0));
}

TEST_CASE("a put and a get of more than 4 GiB arrive, also in pieces of 64 KiB", "[.huge]") {
    const std::string limit = "btl_" + component_under_test() + GENERATE("_get_limit", "_put_limit");
    Job job{{{limit, "64k"}}};
    const Vast source;
    const Vast destination;
    const Region region{job.context, destination.bytes()};
    const Remote<> there = job.context.exchange(region.remote())[job.next];
    if (job.rank == 0) {
        source.fill();
        job.worker.wait(job.worker.put(there, source.bytes()));
        const Vast back;
        job.worker.wait(job.worker.get(there, back.bytes()));
        CHECK(back.is_filled());
    }
    job.settle();
}

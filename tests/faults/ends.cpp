// Regions and leases that end while a peer is using them.
#include <variant>

#include "faults/family.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr std::size_t size = 2 << 20;
constexpr std::byte live{0x11};
constexpr std::byte poison{0xee};

struct Order {
    Remote<> remote;
    Access access;
};

struct Report {
    ferry_status status;
    bool saw_poison;
};

/// For each order, reports its first access, goes on until one fails, and reports that.
void access_until_refused(Worker& worker, Rank parent) {
    std::optional<Order> next;
    std::vector<std::byte> own(size, live);
    worker.on(answer, [&](const Message& message) { next = message.as<Order>(); });
    while (true) {
        worker.wait_until([&] { return next.has_value(); });
        const Order order = std::exchange(next, {}).value_or(Order{});
        const auto access = [&] {
            const Outcome outcome = outcome_of([&] {
                worker.wait(order.access == Access::write ? worker.put(order.remote, own)
                                                          : worker.get(order.remote, own));
            });
            return outcome.status;
        };
        Report report{access(), false};
        worker.send(parent, answer, bytes_of(report));
        while (report.status == FERRY_DONE) {
            report.status = access();
        }
        report.saw_poison = std::memchr(own.data(), static_cast<int>(poison), size) != nullptr;
        worker.send(parent, answer, bytes_of(report));
    }
}

}  // namespace

TEST_CASE("once a region or a lease has ended, no put or get touches its memory, and its key is refused") {
    Child initiator{access_until_refused};
    Context context = make_context();
    Worker worker{context};
    std::vector<Report> reports;
    worker.on(answer, [&](const Message& message) { reports.push_back(message.as<Report>()); });
    initiator.adopt(context);
    const std::array storages{Storage{context, Memory::host, size}, Storage{context, Memory::heap, size}};
    const std::vector<std::byte> poisoned(size, poison);

    for (unsigned round = 0; round < 24; ++round) {
        CAPTURE(round);
        const std::span<std::byte> memory = storages.at(round % 2).bytes();
        const Access access = round / 2 % 2 == 0 ? Access::write : Access::read;
        std::ranges::fill(memory, live);
        reports.clear();
        {
            using Grant = std::variant<Region<>, Lease<>>;
            const Grant grant = round / 4 % 2 == 0 ? Grant{Region{context, memory}}
                                                   : Grant{Lease{context, initiator.rank, memory, access}};
            const Order order{std::visit([](const auto& it) { return it.remote(); }, grant), access};
            worker.send(initiator.rank, answer, bytes_of(order));
            await(worker, [&] { return !reports.empty(); });
            REQUIRE(reports[0].status == FERRY_DONE);
            static_cast<void>(worker.wait_until([] { return false; }, round * 20us));
        }
        // From the end, to meet a copy that is under way.
        for (std::size_t end = size; end != 0; end -= 4096) {
            std::ranges::fill(memory.subspan(end - 4096, 4096), poison);
        }
        await(worker, [&] { return reports.size() == 2; });
        CHECK(reports[1].status == FERRY_ERR_BAD_KEY);
        CHECK(!reports[1].saw_poison);
        CHECK(same(memory, poisoned));
    }
}

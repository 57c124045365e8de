#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

// Mostly one line, often a few, and now and then more than a piece.
std::size_t size_of(std::uint64_t serial) {
    const std::uint64_t draw = serial * 0x9e3779b97f4a7c15 >> 20U;
    const std::uint64_t kind = draw % 4096;
    const std::uint64_t most = kind == 0 ? 70000 : kind < 64 ? 3000 : kind < 1024 ? 240 : 41;
    return 16 + draw / 4096 % most;
}

std::uint64_t checksum(Bytes bytes) {
    std::uint64_t sum = bytes.size();
    for (const std::byte byte : bytes) {
        sum = (sum ^ std::to_integer<std::uint64_t>(byte)) * 0x100000001b3;
    }
    return sum;
}

}  // namespace

// Each is a checksum, a serial number, and noise of which every word could pass for a ring's header.
TEST_CASE("ten million checksummed messages of mixed size pass through wrapping rings", "[.stress]") {
    Job job;
    const std::uint64_t count = 10'000'000 / job.context.size() + 1;
    const std::vector<std::byte> noise = pattern(80000, job.rank);
    std::uint64_t arrived = 0;
    std::uint64_t wrong = 0;
    job.worker.on(first_id, [&](const Message& message) {
        std::array<std::uint64_t, 2> head{};
        std::memcpy(head.data(), message.data().data(), std::min(sizeof head, message.data().size()));
        wrong += message.data().size() == size_of(arrived) && head[1] == arrived &&
                         head[0] == checksum(message.data().subspan(8))
                     ? 0
                     : 1;
        ++arrived;
    });
    std::vector<std::byte> buffer(80000);
    const auto build = [&](std::span<std::byte> message, std::uint64_t serial) {
        std::memcpy(message.data(), &noise[serial % 4096], message.size());
        std::memcpy(&message[8], &serial, 8);
        const std::uint64_t sum = checksum(message.subspan(8));
        std::memcpy(message.data(), &sum, 8);
        return message;
    };
    for (std::uint64_t serial = 0; serial < count; ++serial) {
        if (serial % 5 == 0) {
            Reservation room = job.worker.reserve(job.next, size_of(serial) + serial % 100);
            room.commit(first_id, build(room.data().first(size_of(serial)), serial).size());
        } else {
            job.worker.send(job.next, first_id, build(std::span{buffer}.first(size_of(serial)), serial));
        }
    }
    await(job.worker, [&] { return arrived >= count; });
    job.settle();
    CHECK(wrong == 0);
    CHECK(arrived == count);
    CHECK(job.carried("receive").count == count);
}

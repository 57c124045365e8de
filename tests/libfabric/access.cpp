// fi_mr(3), fi_rma(3) and fi_atomic(3).
#include <sys/mman.h>

#include <algorithm>
#include <random>

#include "libfabric/node.hpp"

namespace {

constexpr std::uint64_t key = 0xabcdef0123456789;

void write(const Link& link, const Data& data, std::uint64_t offset, std::uint64_t with, int error = 0) {
    Node::post(
        [&] { return fi_write(link.a.ep, data.data(), data.size(), nullptr, link.to_b, offset, with, context(1)); });
    CHECK(link.a.expect(1, error).flags == (FI_RMA | FI_WRITE));
}

Data read(const Link& link, std::size_t size, std::uint64_t offset, std::uint64_t with, int error = 0) {
    Data data(size, untouched);
    Node::post([&] { return fi_read(link.a.ep, data.data(), size, nullptr, link.to_b, offset, with, context(2)); });
    CHECK(link.a.expect(2, error).flags == (FI_RMA | FI_READ));
    return data;
}

// As fi_atomic(3) defines each operation.
template <class T>
T expected(fi_op op, T old, T operand, T compare) {
    if constexpr (std::is_integral_v<T>) {
        switch (op) {
            case FI_BOR: return old | operand;
            case FI_BAND: return old & operand;
            case FI_BXOR: return old ^ operand;
            case FI_MSWAP: return (operand & compare) | (old & ~compare);
            default: break;
        }
    }
    switch (op) {
        case FI_MIN: return std::min(old, operand);
        case FI_MAX: return std::max(old, operand);
        case FI_SUM: return old + operand;
        case FI_PROD: return old * operand;
        case FI_LOR: return old || operand;
        case FI_LAND: return old && operand;
        case FI_LXOR: return !old != !operand;
        case FI_ATOMIC_READ: return old;
        case FI_CSWAP: return compare == old ? operand : old;
        case FI_CSWAP_NE: return compare != old ? operand : old;
        case FI_CSWAP_LE: return compare <= old ? operand : old;
        case FI_CSWAP_LT: return compare < old ? operand : old;
        case FI_CSWAP_GE: return compare >= old ? operand : old;
        case FI_CSWAP_GT: return compare > old ? operand : old;
        default: return operand;
    }
}

template <class T>
void check_atomics(const Link& link, Data& memory, fi_datatype type) {
    std::mt19937 random{type};
    for (int number = FI_MIN; number <= FI_MSWAP; ++number) {
        const auto op = static_cast<fi_op>(number);
        CAPTURE(type, op);
        std::size_t most = 0;
        const int valid = (op >= FI_CSWAP ? fi_compare_atomicvalid : fi_fetch_atomicvalid)(link.a.ep, type, op, &most);
        const bool is_bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
        REQUIRE(valid == (std::is_integral_v<T> || !is_bitwise ? 0 : -FI_EOPNOTSUPP));
        if (valid != 0) {
            continue;
        }
        const std::size_t count = op == FI_SUM || op == FI_CSWAP ? most : 40;
        const std::size_t offset = 8 + random() % 2;  // aligned, or not
        const auto values = [&] {
            std::vector<T> made(count);
            std::ranges::generate(made, [&] { return static_cast<T>(static_cast<int>(random() % 7) - 3); });
            return made;
        };
        const std::vector<T> before = values();
        const std::vector<T> operands = values();
        const std::vector<T> compares = values();
        std::vector<T> fetched(count);
        std::vector<T> after(count);
        for (std::size_t index = 0; index < count; ++index) {
            after[index] = expected(op, before[index], operands[index], compares[index]);
        }
        std::memcpy(&memory[offset], before.data(), count * sizeof(T));
        Node::post([&] {
            return op >= FI_CSWAP
                       ? fi_compare_atomic(link.a.ep, operands.data(), count, nullptr, compares.data(), nullptr,
                                           fetched.data(), nullptr, link.to_b, offset, key, type, op, context(1))
                       : fi_fetch_atomic(link.a.ep, op != FI_ATOMIC_READ ? operands.data() : nullptr, count, nullptr,
                                         fetched.data(), nullptr, link.to_b, offset, key, type, op, context(1));
        });
        CHECK(link.a.expect(1).flags == (FI_ATOMIC | FI_READ));
        CHECK((fetched == before));
        std::memcpy(fetched.data(), &memory[offset], count * sizeof(T));
        CHECK((fetched == after));
    }
}

}  // namespace

TEST_CASE("writes and reads of every size are complete at the target, and touch nothing else") {
    const Link link;
    Data memory(3000000, untouched);
    const auto region = link.b.expose(memory.data(), memory.size(), key);
    CHECK(fi_mr_key(region.get()) == key);
    std::uint64_t count = 0;
    for (const std::size_t size : {0, 1, 32, 33, 5000, 70001, 2999990}) {
        const Data data = pattern(size, ++count);
        write(link, data, 3, key);
        CHECK((std::equal(data.begin(), data.end(), &memory[3]) && memory[2] == untouched &&
               memory[3 + size] == untouched));
        CHECK((read(link, size, 3, key) == data));
    }
    CHECK(fi_cntr_read(link.a.writes.get()) == count);
    CHECK(fi_cntr_read(link.a.reads.get()) == count);
    CHECK(link.b.is_quiet());
}

TEST_CASE("with FI_PROGRESS_AUTO, an endpoint that is never polled serves accesses and messages") {
    const Link link{{.progress = FI_PROGRESS_AUTO}};
    REQUIRE(link.b.info->domain_attr->data_progress == FI_PROGRESS_AUTO);
    Node::all().erase(const_cast<Node*>(&link.b));
    const Data data = pattern(3000000, 1);
    Data memory(data.size());
    const auto region = link.b.expose(memory.data(), memory.size(), key);
    write(link, data, 0, key);
    CHECK((read(link, data.size(), 0, key) == data));
    Node::post([&] { return fi_writedata(link.a.ep, data.data(), 8, nullptr, 77, link.to_b, 0, key, context(3)); });
    link.a.expect(3);

    Data received(data.size());
    REQUIRE(fi_recv(link.b.ep, received.data(), received.size(), nullptr, link.to_a, context(4)) == 0);
    Node::post([&] { return fi_send(link.a.ep, data.data(), data.size(), nullptr, link.to_b, context(5)); });
    link.a.expect(5);
    CHECK(link.b.expect(0).data == 77);
    link.b.expect(4);
    CHECK((received == data));
}

TEST_CASE("a write may be injected, gathered or carry data, and a read may be scattered") {
    const Link link;
    Data memory(link.a.info->tx_attr->inject_size);
    const auto region = link.b.expose(memory.data(), memory.size(), key);
    Data data = pattern(memory.size(), 1);
    Node::post([&] { return fi_inject_writedata(link.a.ep, data.data(), data.size(), 77, link.to_b, 0, key); });
    std::ranges::fill(data, 0);
    const Event notice = link.b.expect(0);
    CHECK(std::tuple{notice.flags, notice.data, notice.len, notice.source} ==
          std::tuple{FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, 77U, memory.size(), link.to_a});
    CHECK((memory == pattern(memory.size(), 1)));
    Node::until([&] { return fi_cntr_read(link.a.writes.get()) == 1; });
    CHECK(link.a.is_quiet());

    const std::array halves{iovec{&data[100], 100}, iovec{data.data(), 100}};
    Node::post([&] { return fi_readv(link.a.ep, halves.data(), nullptr, 2, link.to_b, 0, key, context(1)); });
    link.a.expect(1);
    CHECK((std::equal(&data[100], &data[200], memory.data()) && std::equal(data.data(), &data[100], &memory[100])));
    Node::post([&] { return fi_writev(link.a.ep, halves.data(), nullptr, 2, link.to_b, 200, key, context(2)); });
    link.a.expect(2);
    CHECK(std::equal(memory.data(), &memory[200], &memory[200]));
}

TEST_CASE("an access outside a region's key, bounds or rights fails alone, and changes nothing") {
    const Link link;
    const std::size_t size = GENERATE(8, 200000);
    Data memory(size, untouched);
    const auto readable = link.b.expose(memory.data(), size, 1, FI_REMOTE_READ);
    const auto writable = link.b.expose(memory.data(), size, 2, FI_REMOTE_WRITE);
    const auto local = link.b.expose(memory.data(), size, 3, FI_SEND | FI_RECV);
    const Data data = pattern(size, 1);
    write(link, data, 0, 1, FI_EACCES);
    write(link, pattern(8, 1), size - 7, 2, FI_EACCES);
    write(link, data, ~0ULL, 2, FI_EACCES);
    write(link, data, 0, 3, FI_EKEYREJECTED);
    CHECK((read(link, size, 0, 2, FI_EACCES) == memory));
    Node::post([&] { return fi_inject_atomic(link.a.ep, data.data(), 1, link.to_b, 0, 1, FI_UINT8, FI_SUM); });
    ferry::test::check_contains(link.a.expect(0, FI_EACCES).text, "does not grant");
    CHECK((memory == Data(size, untouched)));
    CHECK(fi_cntr_readerr(link.a.writes.get()) == 5);
    write(link, data, 0, 2);
    CHECK((read(link, size, 0, 1) == data));
}

TEST_CASE("a key means the region that has it now, at every endpoint of the domain") {
    Link link;
    Data first(8);
    Data second(16);
    auto region = link.b.expose(first.data(), first.size(), key);
    fid_mr* twin = nullptr;
    CHECK(fi_mr_reg(link.b.domain.get(), second.data(), 8, FI_REMOTE_READ, 0, key, 0, &twin, nullptr) == -FI_ENOKEY);
    write(link, pattern(8, 1), 0, key);
    region.reset();
    write(link, pattern(8, 2), 0, key, FI_EKEYREJECTED);
    region = link.b.expose(second.data(), second.size(), key);
    write(link, pattern(16, 3), 0, key);
    CHECK((first == pattern(8, 1) && second == pattern(16, 3)));

    const auto later = link.b.open_endpoint();
    link.to_b = link.a.insert(Node::name_of(later.get()));
    CHECK(read(link, 16, 0, key) == second);
}

TEST_CASE("a region may hold addresses that are not mapped, and an access there fails") {
    const Link link;
    constexpr std::size_t page = 65536;
    const auto everything = link.b.expose(nullptr, UINTPTR_MAX, key);
    void* const memory = mmap(nullptr, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const auto start = reinterpret_cast<std::uintptr_t>(memory);
    REQUIRE(mprotect(context(start + page), page, PROT_READ) == 0);
    write(link, pattern(8, 1), start, key);
    CHECK(read(link, 8, start, key) == pattern(8, 1));
    write(link, pattern(8, 1), start + page - 4, key, FI_EACCES);
    CHECK(read(link, 8, start + page, key) == Data(8));
    read(link, 8, 16, key, FI_EACCES);
    munmap(memory, 3 * page);
}

TEST_CASE("every atomic that is called valid does what fi_atomic(3) says") {
    const Link link;
    Data memory(8192);
    const auto region = link.b.expose(memory.data(), memory.size(), key);
    check_atomics<std::int8_t>(link, memory, FI_INT8);
    check_atomics<std::uint8_t>(link, memory, FI_UINT8);
    check_atomics<std::int16_t>(link, memory, FI_INT16);
    check_atomics<std::int32_t>(link, memory, FI_INT32);
    check_atomics<std::uint32_t>(link, memory, FI_UINT32);
    check_atomics<std::int64_t>(link, memory, FI_INT64);
    check_atomics<std::uint64_t>(link, memory, FI_UINT64);
    check_atomics<float>(link, memory, FI_FLOAT);
    check_atomics<double>(link, memory, FI_DOUBLE);

    fi_atomic_attr limits{};
    REQUIRE(fi_query_atomic(link.a.domain.get(), FI_UINT16, FI_PROD, &limits, 0) == 0);
    CHECK(limits.size == 2);
    const auto add = [&](std::size_t count, fi_datatype type, fi_op op) {
        return fi_atomic(link.a.ep, memory.data(), count, nullptr, link.to_b, 0, key, type, op, nullptr);
    };
    CHECK(add(limits.count + 1, FI_UINT16, FI_PROD) == -FI_EMSGSIZE);
    CHECK(add(1, FI_LONG_DOUBLE, FI_SUM) == -FI_EOPNOTSUPP);
    CHECK(add(1, FI_INT32, FI_CSWAP) == -FI_EOPNOTSUPP);
    CHECK(add(1, FI_INT32, FI_ATOMIC_READ) == -FI_EOPNOTSUPP);
}

TEST_CASE("atomics take effect in the order of their posts") {
    const Link link;
    std::array<std::uint64_t, 400> words{};
    const auto region = link.b.expose(words.data(), sizeof words, key);
    constexpr std::uint64_t rounds = 300;
    std::vector<std::array<std::uint64_t, 2>> seen(rounds);
    for (std::uint64_t round = 0; round < rounds; ++round) {
        const std::vector<std::uint64_t> values(round % 2 != 0 ? words.size() : 2, round);
        Node::post([&] {
            return fi_inject_atomic(link.a.ep, values.data(), values.size(), link.to_b, 0, key, FI_UINT64,
                                    FI_ATOMIC_WRITE);
        });
        std::array results{fi_ioc{&seen[round][1], 1}, fi_ioc{seen[round].data(), 1}};
        Node::post([&] {
            return fi_fetch_atomicv(link.a.ep, nullptr, nullptr, 0, results.data(), nullptr, 2, link.to_b, 0, key,
                                    FI_UINT64, FI_ATOMIC_READ, nullptr);
        });
    }
    Node::until([&] { return fi_cntr_read(link.a.reads.get()) == rounds; });
    for (std::uint64_t round = 0; round < rounds; ++round) {
        REQUIRE(seen[round] == std::array{round, round});
    }
}

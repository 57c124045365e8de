#include <cstring>

#include "harness/catch.hpp"
#include "support/copy.hpp"
#include "support/packing.hpp"
#include "support/text.hpp"
#include "support/topology.hpp"
#include "unit/fixtures.hpp"

using namespace ferry;
using namespace ferry::support;
using namespace ferry::test;

namespace {

// Within one buffer, which shows overlap and stray stores alike.
bool moves_like_memmove(CopyFunction copy, const std::vector<std::byte>& before, std::size_t to, std::size_t from,
                        std::size_t size) {
    std::vector<std::byte> expected = before;
    std::vector<std::byte> actual = before;
    std::memmove(&expected[to], &expected[from], size);
    copy(&actual[to], &actual[from], size);
    return std::memcmp(actual.data(), expected.data(), before.size()) == 0;
}

}  // namespace

TEST_CASE("text is trimmed, split and joined") {
    CHECK(std::string{trim(" \t a b\r\n")} == "a b");
    CHECK(trim(" \n").empty());
    CHECK(lower_case("@AZ[\u00c9") == "@az[\u00c9");
    CHECK(split(",a, b c ;;d,", ",;") == Texts{"a", "b c", "d"});
    CHECK(split(" , ", ",").empty());
}

TEST_CASE("the nearest word takes the fewest edits") {
    const Texts words{"put_limit", "get_limit", "eager_limit", "flags"};
    CHECK(nearest("GET_LIMIT", words) == "get_limit");
    CHECK(nearest("eger_limit", words) == "eager_limit");
    CHECK(nearest("xxflagsxx", words) == "flags");
    CHECK(nearest("", words) == "flags");
    CHECK(nearest("flags", {}).empty());
}

TEST_CASE("the digest is FNV-1a") {
    CHECK(digest("") == 0xcbf29ce484222325);
    CHECK(digest("foobar") == 0x85944171f73967e8);
}

TEST_CASE("what is packed is unpacked, and nothing past the end") {
    Packer packer;
    packer.value(std::uint16_t{513});
    packer.text("abc");
    const auto unpack = [](std::string_view bytes) {
        Unpacker unpacker{bytes};
        const auto number = unpacker.value<std::uint16_t>();
        return std::to_string(number) + std::string{unpacker.text()};
    };
    CHECK(unpack(packer.bytes()) == "513abc");
    for (std::size_t size = 0; size < packer.bytes().size(); ++size) {
        check_fails([&] { return unpack(packer.bytes().substr(0, size)); }, FERRY_ERR_ARGUMENT, {"early"});
    }
}

TEST_CASE("a guard turns an exception into a status and its text") {
    CHECK(guard([] { return FERRY_RETRY; }) == FERRY_RETRY);
    CHECK(guard([] { throw error(FERRY_ERR_BAD_KEY, "key {}", 7); }) == FERRY_ERR_BAD_KEY);
    CHECK(std::string{last_error()} == "key 7");
    CHECK(guard([] { throw std::bad_alloc{}; }) == FERRY_ERR_RESOURCE);
    check_fails([] { check(fail(FERRY_ERR_TIMEOUT, "after {} s", 2)); }, FERRY_ERR_TIMEOUT, {"after 2 s"});
}

TEST_CASE("a warning is said once, and a note only when verbose") {
    Texts said;
    Log log{[](void* texts, std::uint32_t, const char* text) { static_cast<Texts*>(texts)->emplace_back(text); },
            &said};
    log.warn("log case: twice");
    log.warn("log case: twice");
    log.note("quiet");
    log.set_verbose(true);
    log.note("loud");
    for (const bool say : {false, true}) {
        log.hold_warnings();
        log.warn(say ? "log case: released" : "log case: dropped");
        CHECK(said.size() == 2);
        log.release_warnings(say);
    }
    CHECK(said == Texts{"log case: twice", "loud", "log case: released"});
}

TEST_CASE("processor lists are written as the kernel writes them") {
    CHECK(format_processors({0, 1, 2, 3, 8, 10, 11}) == "0-3,8,10-11");
    CHECK(parse_processors("0-3,8,10-11") == Processors{0, 1, 2, 3, 8, 10, 11});
    CHECK(format_processors({}).empty());
    CHECK(parse_processors("").empty());
    CHECK(parse_processors("16383-99999999999") == Processors{16383});

    std::ifstream status{"/proc/self/status"};
    std::string word;
    while (status >> word && word != "Cpus_allowed_list:") {
    }
    status >> word;
    CHECK(format_processors(allowed_processors()) == word);
}

TEST_CASE("the CPU quota is the tightest on the way to the root") {
    const Folder root;
    const auto quota = [&] { return cpu_quota(root / "membership", root.path()).value_or(-1); };
    CHECK(quota() == -1);

    SECTION("version 2") {
        root.write("membership", "0::/a/b\n");
        root.write("a/b/cpu.max", "max 100000\n");
        CHECK(quota() == -1);
        root.write("a/b/cpu.max", "400000 100000\n");
        CHECK(quota() == 4);
        root.write("a/cpu.max", "75000 50000\n");
        root.write("cpu.max", "200000 100000\n");
        CHECK(quota() == 1.5);
    }
    SECTION("version 1, in a container that sees its own group as the root") {
        root.write("membership", "5:cpuset:/\nnonsense\n4:cpu,cpuacct:/docker/abc\n");
        root.write("cpuset/cpu.max", "1 100000\n");
        root.write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
        root.write("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
        CHECK(quota() == -1);
        root.write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
        CHECK(quota() == 0.5);
    }
}

TEST_CASE("a topology groups processors into cores, and says how near two sets are") {
    const Topology machine{"package:2 l3:2 core:2 pu:2"};
    CHECK(machine.cores(parse_processors("0-99")).size() == 8);
    CHECK(machine.cores({1, 2, 3, 14}) == std::vector<Processors>{{1}, {2, 3}, {14}});
    CHECK(machine.locality({0}, {1}) == FERRY_SAME_CORE);
    CHECK(machine.locality({0, 1}, {2}) == FERRY_SAME_CACHE);
    CHECK(machine.locality({0}, {4}) == FERRY_SAME_PACKAGE);
    CHECK(machine.locality({0}, {8}) == FERRY_SAME_NODE);
    CHECK(machine.locality({0, 8}, {0, 8}) == FERRY_SAME_NODE);
    CHECK(machine.locality({0}, {99}) == FERRY_SAME_NODE);

    CHECK(Topology{"package:1 core:2 pu:2(indexes=0,2,1,3)"}.cores({0, 1, 2, 3}) ==
          std::vector<Processors>{{0, 2}, {1, 3}});
    CHECK(Topology{"package:1 pu:2"}.cores({0, 1}).size() == 2);
    check_fails([] { return Topology{"nonsense"}; }, FERRY_ERR_SYSTEM, {"hwloc"});
}

TEST_CASE("this machine's cores cover the allowed processors, which loading leaves alone") {
    const Processors before = allowed_processors();
    Processors covered;
    for (const Processors& core : Topology{}.cores(before)) {
        covered.insert(core.begin(), core.end());
    }
    CHECK(covered == before);
    CHECK(allowed_processors() == before);
}

TEST_CASE("every copy routine is a memmove at every size, alignment and overlap") {
    const std::vector<std::byte> small = noise(2048);
    const std::vector<std::byte> large = noise(1U << 18U);
    REQUIRE(std::string{copy_routines().back().name} == "libc");
    for (const CopyRoutine& routine : copy_routines()) {
        for (std::size_t size = 0; size <= 640; ++size) {
            bool right = true;
            for (std::size_t shift = 0; shift < 64; ++shift) {
                right = right && moves_like_memmove(routine.run, small, 1024 + shift, shift * 7 % 64, size);
            }
            for (const std::size_t distance : {std::size_t{0}, std::size_t{1}, size / 2, size - size / 64, size}) {
                right = right && moves_like_memmove(routine.run, small, 3 + distance, 3, size) &&
                        moves_like_memmove(routine.run, small, 3, 3 + distance, size);
            }
            INFO(routine.name << ", " << size << " bytes");
            REQUIRE(right);
        }
        Dice dice{1};
        for (int trial = 0; trial < 100; ++trial) {
            const std::size_t size = dice.below(100000);
            const std::size_t to = dice.below(large.size() - size);
            INFO(routine.name << ", trial " << trial);
            REQUIRE(moves_like_memmove(routine.run, large, to, dice.below(large.size() - size), size));
        }
    }
}

TEST_CASE("no copy routine reads outside its source") {
    const std::size_t page = kit::page_size();
    const kit::Mapping pages{-1, 0, 3 * page};
    REQUIRE(mprotect(pages.data(), page, PROT_NONE) == 0);
    REQUIRE(mprotect(pages.data() + 2 * page, page, PROT_NONE) == 0);
    std::vector<std::byte> copy = noise(page);
    std::memcpy(pages.data() + page, copy.data(), page);
    for (const CopyRoutine& routine : copy_routines()) {
        for (std::size_t size = 1; size <= 400; ++size) {
            for (const std::byte* source : {pages.data() + page, pages.data() + 2 * page - size}) {
                routine.run(copy.data() + 1, source, size);
                REQUIRE(std::memcmp(copy.data() + 1, source, size) == 0);
            }
        }
    }
}

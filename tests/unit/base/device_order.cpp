#include "base/device_order.hpp"

#include <map>

#include <fmt/core.h>

#include "../../components/verbs/path.hpp"
#include "harness/catch.hpp"
#include "unit/fixtures.hpp"

using namespace ferry;
using namespace ferry::test;
using support::Processors;

namespace {

std::string object(const char* type, unsigned index, unsigned cpus, const std::string& inside = "") {
    return fmt::format(
        R"(<object type="{0}" os_index="{1}" cpuset="{2:#x}" complete_cpuset="{2:#x}" nodeset="0x1" complete_nodeset="0x1">{3}</object>)",
        type, index, cpus, inside);
}

// Two packages of four cores, each with two NICs: nic0 and nic1 at 0000:00:00.0 and 0000:01:00.0, and so on.
// A GPU at 0000:a0:00.0 shares a PCI switch with nic3.
support::Topology two_packages() {
    std::string packages = object("NUMANode", 0, 0xff);
    for (unsigned package = 0; package < 2; ++package) {
        std::string inside;
        for (unsigned core = 4 * package; core < 4 * package + 4; ++core) {
            inside += object("Core", core, 1U << core, object("PU", core, 1U << core));
        }
        for (unsigned nic = 2 * package; nic < 2 * package + 2; ++nic) {
            const std::string card = fmt::format(
                R"(<object type="PCIDev" pci_busid="0000:0{0}:00.0" pci_type="0207 [15b3:101b] [15b3:0007] 00">)"
                R"(<object type="OSDev" name="nic{0}" osdev_type="3"/></object>)",
                nic);
            inside +=
                nic != 3
                    ? card
                    : R"(<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[03-a0]">)" + card +
                          R"(<object type="PCIDev" pci_busid="0000:a0:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/></object>)";
        }
        packages += object("Package", package, 0xfU << 4 * package, inside);
    }
    const Folder folder;
    folder.write("machine.xml",
                 "<?xml version=\"1.0\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">" +
                     object("Machine", 0, 0xff, packages) + "</topology>\n");
    const Variable described{"HWLOC_XMLFILE", folder / "machine.xml"};
    return support::Topology::with_devices();
}

// Some are known by name, and some by PCI address.
constexpr std::array<ferry_btl_device, 4> four_nics{
    {{"nic0", "", 100}, {"other", "0000:01:00.0", 100}, {"nic2", "", 100}, {"nic3", "0000:03:00.0", 100}}};

using Order = std::vector<std::size_t>;
using Counts = std::map<std::size_t, int>;

kit::Ip subnet(const char* text) { return kit::Ip::parse_subnet(text).value(); }

}  // namespace

TEST_CASE("the NIC nearest to the GPU comes first, wherever the process runs") {
    const Order order = base::order_devices(two_packages(), four_nics, {0}, 0, "0000:A0:00.0");
    CHECK(Order{order[0], order[1]} == Order{3, 2});
}

TEST_CASE("unbound ranks share equal devices evenly") {
    const support::Topology machine = two_packages();
    Counts first_choices;
    for (std::uint32_t rank = 0; rank < 8; ++rank) {
        ++first_choices[base::order_devices(machine, four_nics, {0, 1, 2, 3, 4, 5, 6, 7}, rank).front()];
    }
    CHECK(first_choices == Counts{{0, 2}, {1, 2}, {2, 2}, {3, 2}});
}

TEST_CASE("bound ranks get the devices of their package first and share them evenly, however ranks are dealt") {
    const support::Topology machine = two_packages();
    for (const bool by_package : {false, true}) {
        Counts first_choices;
        for (std::uint32_t rank = 0; rank < 8; ++rank) {
            const unsigned core = by_package ? rank % 2 * 4 + rank / 2 : rank;
            const Order order = base::order_devices(machine, four_nics, {core}, rank);
            CHECK((order[0] / 2 == core / 4 && order[1] / 2 == core / 4));
            ++first_choices[order.front()];
        }
        CHECK(first_choices == Counts{{0, 2}, {1, 2}, {2, 2}, {3, 2}});
    }
}

TEST_CASE("bandwidth counts before nearness, and among equals a device of unknown place comes last") {
    const std::array<ferry_btl_device, 4> mixed{
        {{"virtual", "", 400}, {"nic0", "", 400}, {"nic2", "", 1}, {"nic3", "", 400}}};
    CHECK(base::order_devices(two_packages(), mixed, {4, 5}, 1) == Order{3, 1, 0, 2});
}

TEST_CASE("a subnet holds the addresses that share its prefix") {
    CHECK(subnet("10.1.0.0/17").subnet_holds(subnet("10.1.127.9")));
    CHECK(!subnet("10.1.0.0/17").subnet_holds(subnet("10.1.128.0")));
    CHECK(subnet("fd00::/8").subnet_holds(subnet("fdff::1")));
    CHECK(!subnet("0.0.0.0/0").subnet_holds(subnet("::1")));
    for (const char* text : {"eth0", "10.1.0.0/33", "10.1.0.0/", "10.1.0/16", "10.1.0.0/16x", ""}) {
        CHECK(!kit::Ip::parse_subnet(text));
    }
}

TEST_CASE("GIDs are chosen by type and address, whatever their order") {
    using verbs::Gid;
    verbs::GidTable left{{{subnet("fe80::1/64"), 0, Gid::roce_v1},
                          {subnet("fe80::1/64"), 1, Gid::roce_v2},
                          {subnet("10.1.0.1/24"), 2, Gid::roce_v1},
                          {subnet("10.1.0.1/24"), 3, Gid::roce_v2},
                          {subnet("10.9.0.1/24"), 4, Gid::roce_v2}}};
    verbs::GidTable right{{{subnet("10.2.0.2/24"), 0, Gid::roce_v2},
                           {subnet("10.1.0.2/24"), 5, Gid::roce_v2},
                           {subnet("10.1.0.2/24"), 6, Gid::roce_v1},
                           {subnet("fe80::2/64"), 7, Gid::roce_v2}}};
    std::mt19937 random{1};
    for (int round = 0; round < 50; ++round) {
        std::ranges::shuffle(left, random);
        std::ranges::shuffle(right, random);
        const verbs::Path there = verbs::choose_path(left, right);
        const verbs::Path back = verbs::choose_path(right, left);
        CHECK((there.from.index == 3 && there.to.index == 5 && back.from.index == 5 && back.to.index == 3));
    }
    CHECK(verbs::choose_path(left, {{{subnet("10.2.0.2/24"), 0, Gid::roce_v2}}}).is_routed());
    // RoCE v1 crosses no router.
    check_fails([&] { return verbs::choose_path(left, {{{subnet("10.2.0.2/24"), 0, Gid::roce_v1}}}); },
                FERRY_ERR_UNREACHABLE, {"3: 10.1.0.1/24 (RoCE v2)", "the peer's {0: 10.2.0.2/24 (RoCE v1)}"});

    const verbs::GidTable infiniband{{{subnet("fe80::3/64"), 0, Gid::infiniband}}};
    CHECK(verbs::choose_path(infiniband, infiniband).to.type == Gid::infiniband);
    check_fails([&] { return verbs::choose_path(infiniband, left); }, FERRY_ERR_UNREACHABLE, {"InfiniBand", "RoCE"});
}

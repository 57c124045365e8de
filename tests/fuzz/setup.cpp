// What a process reads before any message: parameter files and addresses.
#include <ferry/ferry.hpp>
#include <ferry/kit/plugin.hpp>

#include "fuzz/targets.hpp"
#include "mca/parameter_file.hpp"
#include "mca/text_file.hpp"
#include "mca/value.hpp"
#include "support/packing.hpp"
#include "support/text.hpp"
#include "wireup/wireup.hpp"

namespace ferry::fuzz {
namespace {

Inputs parameter_files() {
    using namespace std::string_literals;
    return {"# a comment\nbtl = self,smcuda\r\nbtl_self_eager_limit = \"1.5k\" // another\n",
            "\xef\xbb\xbf/* a\nblock */ --mca btl_self_flags ^put,get\n-x A=1\nbtl_base_credits=0x10\non = yes",
            "\xff\xfe"
            "a\0=\0\x1c\x20~\0/\0\x1d\x20\n\0"s};
}

bool accepts_parameter_file(std::string_view input) {
    static constexpr std::array<ferry_enumerator, 2> names{{{"put", 2}, {"get", 4}}};
    support::Log log;
    log.hold_warnings();
    std::vector<mca::Setting> settings;
    if (!succeeds([&] { settings = parse_parameter_file(mca::normalize_text(input), "f", mca::Source::api, log); })) {
        return false;
    }
    for (const mca::Setting& setting : settings) {
        ensure(mca::is_parameter_name(setting.name), "a setting has a name");
        for (const auto type : {FERRY_PARAMETER_BOOL, FERRY_PARAMETER_INT, FERRY_PARAMETER_SIZE, FERRY_PARAMETER_DOUBLE,
                                FERRY_PARAMETER_ENUM, FERRY_PARAMETER_FLAGS}) {
            const bool has_names = type == FERRY_PARAMETER_ENUM || type == FERRY_PARAMETER_FLAGS;
            const ferry_parameter parameter =
                kit::Parameter{.name = "p", .type = type, .enumerators = std::span{names}.first(has_names ? 2 : 0)};
            if (const auto value = mca::parse_value(parameter, setting.value, 6)) {
                const auto again = mca::parse_value(parameter, value->text, 6);
                ensure(again && again->integer == value->integer, "a value reads back as it is printed");
            }
        }
    }
    return true;
}

constexpr std::size_t magic_and_version = 8;
constexpr std::size_t address_header = 20;

Inputs addresses() {
    const Context context = quiet_context({{"btl", "self,smcuda"}});
    const std::string whole = text_of(context.address());
    return {whole, whole.substr(address_header)};
}

// A checksum would stop nearly every input, so each is also tried under a good one.
bool accepts_address(std::string_view input) {
    static const std::string start = addresses().front().substr(0, magic_and_version);
    support::Packer sealed;
    sealed.value(support::digest(input));
    sealed.text(input);
    const auto adds = [](const std::string& bytes) {
        return succeeds([&] {
            const std::string again = wireup::Address::decode(bytes).encode();
            ensure(wireup::Address::decode(again).encode() == again, "an address reads back");
            Context context = quiet_context({{"btl", "self"}});
            Worker worker{context};
            const Rank rank = context.add_peer(std::as_bytes(std::span{bytes}));
            succeeds([&] { worker.connect(rank); });
        });
    };
    const bool as_it_is = adds(std::string{input});
    return adds(start + sealed.bytes()) || as_it_is;
}

}  // namespace

const Target parameter_file{"parameter_file", parameter_files, accepts_parameter_file};
const Target address{"address", addresses, accepts_address};

}  // namespace ferry::fuzz

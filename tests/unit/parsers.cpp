#include "fuzz/targets.hpp"
#include "harness/catch.hpp"
#include "unit/fixtures.hpp"

using namespace ferry;

namespace {

std::string damaged(std::string input, test::Dice& dice) {
    for (std::size_t changes = 1 + dice.below(3); changes != 0 && !input.empty(); --changes) {
        const std::size_t at = dice.below(input.size());
        switch (dice.below(8)) {
            case 0: input.erase(at, 1 + dice.below(16)); break;
            case 1: input.insert(at, input.substr(dice.below(input.size()), dice.below(32))); break;
            case 2: input.replace(at, 8, std::string(8, '\xff')); break;
            default: input[at] = static_cast<char>(input[at] ^ (1 << dice.below(8)));
        }
    }
    return input;
}

}  // namespace

TEST_CASE("each parser takes its examples, and takes or refuses them damaged") {
    test::Dice dice{9};
    for (const fuzz::Target* target : fuzz::targets) {
        INFO(target->name);
        const fuzz::Inputs examples = target->examples();
        CHECK(std::ranges::any_of(examples, target->accepts));
        constexpr int rounds = 300;
        int accepted = 0;
        for (int round = 0; round < rounds; ++round) {
            accepted += target->accepts(damaged(examples[dice.below(examples.size())], dice)) ? 1 : 0;
        }
        CHECK(accepted > 0);
        CHECK(accepted < rounds);
    }
}

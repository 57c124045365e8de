#include "rma/get_method.hpp"

#include "harness/catch.hpp"
#include "unit/fixtures.hpp"

using namespace ferry::rma;

namespace {

struct Gets {
    /// Returns the share of them that were streamed. One in `disturbed` takes ten times as long.
    double run(int count, float streamed, float single_copy, std::size_t disturbed = SIZE_MAX) {
        int streams = 0;
        for (int get = 0; get < count; ++get) {
            const GetMethod method = choice.next();
            const float time = method == GetMethod::streamed ? streamed : single_copy;
            switches += choice.record(method, dice.one_in(disturbed) ? 10 * time : time) ? 1 : 0;
            streams += method == GetMethod::streamed ? 1 : 0;
        }
        return static_cast<double>(streams) / count;
    }

    GetMethodChoice choice;
    ferry::test::Dice dice{1};
    int switches = 0;
};

}  // namespace

TEST_CASE("the method of a get follows the faster one as the cores move, at the cost of few trials") {
    Gets gets;
    for (int move = 1; move <= 4; ++move) {
        const float streamed = move % 2 == 0 ? 0.5F : 2.0F;
        gets.run(300, streamed, 1);
        CHECK(gets.switches == move);
        const double share = gets.run(10000, streamed, 1);
        CHECK((move % 2 == 0 ? 1 - share : share) < 0.01);
    }
}

TEST_CASE("neither a near tie nor slow gets now and then make the method of a get switch") {
    Gets gets;
    gets.run(100000, 1.3F, 1);
    gets.run(100000, 1.0F, 1, 10);
    CHECK(gets.switches == 0);
}

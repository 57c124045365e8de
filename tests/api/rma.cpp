// The RMA pool and its containers, within one process.
#include <numeric>
#include <random>
#include <thread>

#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

struct Point {
    double x;
    std::uint64_t hits;
};

struct Tracked {
    static inline int alive = 0;
    explicit Tracked(int given = 0) : value{given} { ++alive; }
    Tracked(const Tracked& other) : Tracked{other.value} {}
    ~Tracked() { --alive; }
    int value;
};

struct HoldsPointer {
    int* pointer;
};

template <class T>
using Vector = std::vector<T, rma::allocator<T>>;

}  // namespace

template <>
struct ferry::is_rma_eligible<Tracked> : std::true_type {};
template <>
struct ferry::is_rma_eligible<HoldsPointer> : std::false_type {};

// NOLINTBEGIN(modernize-avoid-c-arrays)
static_assert(RmaEligible<int> && RmaEligible<const Point> && RmaEligible<Point[]> && RmaEligible<int[2][3]> &&
              RmaEligible<std::array<Tracked, 2>> && RmaEligible<Vector<Point>> &&
              RmaEligible<rma_vector<Vector<int>>>);
static_assert(!RmaEligible<int*> && !RmaEligible<int* [2]> && !RmaEligible<std::array<int*, 2>> &&
              !RmaEligible<std::string> && !RmaEligible<std::string_view> && !RmaEligible<std::span<int>> &&
              !RmaEligible<std::vector<int>> && !RmaEligible<Vector<std::string>> && !RmaEligible<HoldsPointer[2]>);
static_assert(std::ranges::contiguous_range<rma_vector<int>> && std::is_nothrow_move_constructible_v<rma_vector<int>>);

TEST_CASE("an rma_object is shared, and its last handle runs the destructor") {
    const Context context;
    auto first = make_rma_object<Tracked>(context, 7);
    auto second = first;
    CHECK((first.use_count() == 2 && first == second && Tracked::alive == 1));
    first.reset();
    CHECK((!first && second->value == 7 && Tracked::alive == 1));
    second = {};
    CHECK(Tracked::alive == 0);
    {
        const auto many = make_rma_object<Tracked[]>(context, 5, Tracked{3});
        CHECK((Tracked::alive == 5 && many.size() == 5 && many[4].value == 3));
    }
    CHECK(Tracked::alive == 0);
    CHECK(rma::Pool::of(context)->usage().blocks == 0);
    check_fails([&] { return first.remote(); }, FERRY_ERR_MISUSE, {"empty"});
}

TEST_CASE("the remote handle of an object reaches it and nothing else, and ends with it") {
    const Context context;
    Worker worker{context};
    auto point = make_rma_object<Point>(context, 1.5, 40U);
    const auto neighbour = make_rma_object<Point>(context);
    const auto fixed = make_rma_object<int[4]>(context, 9);
    const auto array = make_rma_object<std::array<int, 3>>(context, 1, 2, 3);
    const auto vector = make_rma_object<Vector<int>>(context, 6, 5);

    const Remote<Point> remote = point.remote();
    CHECK(worker.wait(worker.fetch_add(remote.member(&Point::hits), 2)) == 40);
    CHECK(worker.wait(worker.get(remote)).hits == 42);
    CHECK((fixed.remote().size() == 4 && worker.wait(worker.get(fixed.remote() + 3)) == 9));
    CHECK(worker.wait(worker.get(array.remote() + 2)) == 3);
    worker.wait(worker.put(vector.remote() + 4, std::array{1, 2}));
    CHECK(std::ranges::equal(*vector, std::array{5, 5, 5, 5, 1, 2}));
    check_fails([&] { return worker.wait(worker.get(remote + 1)); }, FERRY_ERR_OUT_OF_BOUNDS);

    CHECK((point.remote().size() == 1 && rma::Pool::of(context)->usage().regions == 4));
    const Point* const place = point.get();
    point.reset();
    point = make_rma_object<Point>(context);
    REQUIRE(point.get() == place);
    check_fails([&] { return worker.wait(worker.get(remote)); }, FERRY_ERR_BAD_KEY);
}
// NOLINTEND(modernize-avoid-c-arrays)

TEST_CASE("blocks of any size and alignment are apart, from any thread") {
    const Context context;
    const auto pool = rma::Pool::of(context);
    pool->set_idle_limit(1 << 20);
    std::atomic<int> faults = 0;
    const auto churn = [&](unsigned seed) {
        std::mt19937 random{seed};
        std::vector<std::span<char>> live(40);
        for (int turn = 0; turn < 1500; ++turn) {
            const std::size_t slot = random() % live.size();
            const auto mark = static_cast<char>(seed * live.size() + slot);
            faults += !live[slot].empty() && (live[slot].front() != mark || live[slot].back() != mark) ? 1 : 0;
            pool->release(live[slot].data());
            const std::size_t size = random() % (std::size_t{2} << random() % 19);
            const std::size_t alignment = std::size_t{1} << random() % (turn % 50 == 0 ? 23 : 9);
            live[slot] = {static_cast<char*>(std::memset(pool->allocate(size, alignment), mark, size)), size};
            faults += reinterpret_cast<std::uintptr_t>(live[slot].data()) % alignment != 0 ? 1 : 0;
        }
        std::ranges::for_each(live, [&](std::span<char> block) { pool->release(block.data()); });
    };
    {
        const std::array threads{std::jthread{churn, 1}, std::jthread{churn, 2}, std::jthread{churn, 3}};
    }
    CHECK(faults == 0);
    const rma::Usage usage = pool->usage();
    CHECK((usage.blocks == 0 && usage.bytes == 0 && usage.reserved_bytes == usage.idle_bytes));
    CHECK((usage.idle_bytes != 0 && usage.idle_bytes <= 1 << 20));
    pool->trim();
    CHECK(pool->usage().reserved_bytes == 0);
}

TEST_CASE("the key of a block reaches no neighbour, and ends with the block") {
    const Context context;
    Worker worker{context};
    const auto pool = rma::Pool::of(context);
    std::optional<rma_vector<int>> values{{context, {1, 2, 3, 4}}};
    const rma_vector<int> neighbour{context, 4};
    CHECK(pool->usage().regions == 0);
    const Remote<int> last = pool->remote(&values->back());
    CHECK(worker.wait(worker.get(last)) == 4);
    CHECK(worker.wait(worker.get(pool->remote(values->data()))) == 1);
    CHECK(pool->usage().regions == 1);
    check_fails([&] { return worker.wait(worker.get(last + 1)); }, FERRY_ERR_OUT_OF_BOUNDS);
    values.reset();
    check_fails([&] { return worker.wait(worker.get(last)); }, FERRY_ERR_BAD_KEY);
    CHECK(pool->usage().regions == 0);
    const int outside = 0;
    check_fails([&] { return pool->remote(&outside); }, FERRY_ERR_ARGUMENT, {"RMA pool"});
}

TEST_CASE("the pmr resource allocates from the pool") {
    const Context context;
    rma::resource resource{context};
    const std::pmr::vector<std::pmr::string> texts(3, std::pmr::string(100, 'x'), &resource);
    CHECK(rma::Pool::of(context)->holders(texts[2].data()) == 1);
    CHECK((resource == rma::resource{context} && resource != rma::resource{Context{}}));
}

TEST_CASE("what cannot be allocated says why") {
    const Context context;
    CHECK_THROWS_AS(rma_vector<char>(context, std::size_t{1} << 50U), rma::OutOfMemory);
    CHECK_THROWS_AS(rma::allocator<Point>{context}.allocate(SIZE_MAX / 2), std::bad_alloc);
    check_fails([&] { return rma::Pool::of(context)->allocate(8, 24); }, FERRY_ERR_ARGUMENT, {"power of two"});
    check_fails([] { rma_vector<int>{}.push_back(1); }, FERRY_ERR_MISUSE, {"without a context"});
}

TEST_CASE("an rma_vector is a vector, whose copies are its own") {
    const Context context;
    rma_vector<int> values{context, {3, 1}};
    for (int next = 4; next < 100; ++next) {
        values.push_back(next);
    }
    values.insert(values.begin() + 1, 2);
    std::ranges::sort(values);
    CHECK((values.size() == 99 && values.capacity() < 200 && values.at(1) == 2 && values.remote().size() == 99));

    rma_vector<int> copy;
    copy = values;
    copy[0] = 50;
    CHECK((values[0] == 1 && values < copy));
    const rma_vector<int> moved = std::move(copy);
    copy.assign(2, 8);  // NOLINT(*-use-after-move, *.Move)
    CHECK((moved[0] == 50 && copy == rma_vector<int>(context, 2, 8)));
    CHECK(rma_vector<Point>::for_overwrite(context, 1000).size() == 1000);
    CHECK(rma::Pool::of(context)->usage().blocks == 3);
}

TEST_CASE("objects outlive the handle of their context") {
    rma_vector<int> values;
    rma_object<int> object;
    {
        const Context context;
        values = {context, 10, 1};
        object = make_rma_object<int>(context, 2);
    }
    values.resize(1 << 20, *object);
    CHECK(values[9] + values.back() == 3);
}

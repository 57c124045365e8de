// Archives within one process.
#include <cereal/archives/binary.hpp>
#include <random>

#include <ferry/btl.h>
#include <ferry/serialization.hpp>

#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

template <class T>
using Vector = std::vector<T, rma::allocator<T>>;

struct Fixture {
    Context context;
    Worker worker{context};
    std::shared_ptr<rma::Pool> pool = rma::Pool::of(context);

    template <class T>
    T load(Bytes message) {
        IncomingArchive incoming{context, message};
        incoming.fetch(worker);
        return incoming.load<T>();
    }

    template <class T>
    T through(const T& value, const ArchiveOptions& options = {}) {
        const OutgoingArchive outgoing{worker, options, std::cref(value)};
        CHECK(outgoing.size() == archive_size(options, value));
        CHECK(outgoing.size().message == outgoing.message().size());
        CHECK(outgoing.size().chunks == outgoing.chunks().size());
        return load<T>(outgoing.message());
    }
};

std::string kinds_of(const OutgoingArchive& archive) {
    std::string kinds;
    for (const Chunk& chunk : archive.chunks()) {
        kinds += chunk.kind == ChunkKind::rma ? 'r' : chunk.kind == ChunkKind::pointer ? 'p' : 'c';
    }
    return kinds;
}

struct Shape2d {
    virtual ~Shape2d() = default;
    [[nodiscard]] virtual int corners() const = 0;
};

struct Polygon final : Shape2d {
    [[nodiscard]] int corners() const override { return static_cast<int>(points.size()); }
    void serialize(auto& archive, std::uint32_t version) {
        archive(points, weight);
        version_seen = version;
    }
    std::vector<float> points;
    rma_object<int> weight;
    std::uint32_t version_seen = 0;
};

struct Silent {
    void serialize(auto&) {}
    bool operator==(const Silent&) const = default;
    int cache = 0;
};

struct Mixed {
    void serialize(auto& archive) { archive(CEREAL_NVP(flag), names, either, values, nested, plain, text, silent); }
    bool operator==(const Mixed&) const = default;

    bool flag = false;
    std::map<std::string, std::optional<std::int16_t>> names;
    std::variant<int, std::deque<std::string>> either;
    rma_vector<double> values;
    std::forward_list<Vector<int>> nested;
    std::vector<std::uint32_t> plain;
    std::list<char, rma::allocator<char>> text;
    std::vector<Silent> silent;
};

Mixed random_mixed(const Context& context, std::mt19937& random) {
    const auto some = [&] { return random() % 3 == 0 ? 0 : random() % 40; };
    Mixed mixed{.flag = true,
                .values = {context, some(), 0.5},
                .plain = std::vector<std::uint32_t>(some(), random()),
                .text{some(), 'x', context},
                .silent = std::vector<Silent>(some())};
    for (auto left = random() % 4; left != 0; --left) {
        mixed.names[std::string(some(), 'n')] = left;
        mixed.nested.emplace_front(some(), static_cast<int>(left), context);
        mixed.either = std::deque<std::string>(left, std::string(some(), 'd'));
    }
    return mixed;
}

/// It saves what exists only meanwhile, in each way that a function can.
struct Computed {
    void save(auto& archive) const {
        std::vector<int> scratch(5000, 1);
        archive(scratch);
        std::ranges::fill(scratch, 2);
        archive(cereal::make_size_tag(scratch.size()), cereal::binary_data(scratch.data(), 20000));
        archive(*std::make_unique<std::vector<int>>(5000, 3), cereal::make_nvp("x", std::vector<int>(5000, 4)), member);
    }
    std::vector<int> member = std::vector<int>(5000, 5);
};

struct Minimal {
    [[nodiscard]] std::string save_minimal(const auto&) const { return std::string(9000, 'm'); }  // NOLINT
};

struct Key {
    auto operator<=>(const Key&) const = default;
    int number;
};

// Users' own functions for standard containers. This one saves temporaries.
void save(auto& archive, const std::map<Key, int>& map) {
    for (const auto& [key, value] : map) {
        archive(std::vector<int>(5000, key.number + value));
    }
}
void save(auto& archive, const std::vector<Key>& keys) { archive(keys.at(0).number); }
void load(auto& archive, std::vector<Key>& keys) { archive(keys.emplace_back().number); }

/// Far larger in memory than in an archive, and it knows where it was loaded.
struct Sparse {
    void save(auto&) const {}
    void load(auto&) { place = this; }
    const Sparse* place = nullptr;
    std::array<char, 4096> room{};
};

class Private {
public:
    explicit Private(int number) : number_{number} {}
    bool operator==(const Private&) const = default;

private:
    friend cereal::access;
    Private() = default;
    void serialize(auto& archive) { archive(number_); }
    int number_ = 0;
};

struct Node {
    void serialize(auto& archive) { archive(next); }
    std::unique_ptr<Node> next;
};

struct Bulky {
    void serialize(auto& archive) { archive(bytes); }
    Bulky() { ++made; }
    static inline int made = 0;
    std::array<char, 1 << 20> bytes;
};

template <class First, class Second>
struct Two {
    void serialize(auto& archive) { archive(first, second); }
    First first;
    Second second;
};

/// No aggregate, so nothing shows its members where it travels as bytes.
struct Closed {
    Closed(double given = 0) : value{given} {}
    void serialize(auto& archive) { archive(value); }
    double value;
};

struct Untyped {
    void save(auto& archive) const { archive(cereal::binary_data(static_cast<const void*>(&value), sizeof value)); }
    void load(auto& archive) { archive(cereal::binary_data(&value, sizeof value)); }
    double value;
};

template <class Loaded, class... Saved>
ferry_status status_of_loading(Fixture& fixture, const Saved&... saved) {
    const OutgoingArchive outgoing{fixture.worker, {}, saved...};
    return outcome_of([&] { return fixture.load<Loaded>(outgoing.message()); }).status;
}

std::vector<std::byte> altered(Bytes message, std::size_t offset, auto value) {
    std::vector<std::byte> copy{message.begin(), message.end()};
    std::memcpy(&copy.at(offset), &value, sizeof value);
    detail::seal(copy);
    return copy;
}

constexpr std::size_t body = sizeof(detail::ArchiveHeader);

}  // namespace

CEREAL_CLASS_VERSION(Polygon, 3)
CEREAL_REGISTER_TYPE(Polygon)  // NOLINT
CEREAL_REGISTER_POLYMORPHIC_RELATION(Shape2d, Polygon)

TEST_CASE_METHOD(Fixture, "seeded objects come back equal at any threshold, in the size that was computed") {
    std::mt19937 random{1};
    for (int round = 0; round < 100; ++round) {
        const Mixed mixed = random_mixed(context, random);
        CHECK(through(mixed, {random() % 100}) == mixed);
    }
    CHECK(pool->usage().blocks == 0);
}

TEST_CASE_METHOD(Fixture, "polymorphic and versioned types work as with any cereal archive") {
    auto polygon = std::make_shared<Polygon>();
    polygon->points.resize(3000);
    const auto loaded = through(std::array<std::shared_ptr<Shape2d>, 2>{polygon, polygon});
    CHECK((loaded[0] == loaded[1] && loaded[0]->corners() == 3000));
    CHECK(dynamic_cast<Polygon&>(*loaded[0]).version_seen == 3);
}

TEST_CASE_METHOD(Fixture, "RMA containers travel as rma chunks, and adopt the blocks that those are read into") {
    using Array = rma_object<short[]>;  // NOLINT(modernize-avoid-c-arrays)
    const rma_vector<double> vector{context, 3, 1.5};
    const Vector<char> standard(70000, 's', context);
    const auto object = make_rma_object<std::uint64_t>(context, 7U);
    const auto holder = make_rma_object<Vector<int>>(context, 2, 9);
    const Array array = make_rma_object<short[]>(context, 5, short{4});  // NOLINT(modernize-avoid-c-arrays)
    const OutgoingArchive outgoing{
        worker, {},     std::cref(vector), std::cref(standard), std::cref(object), std::cref(holder), std::cref(array),
        object, Array{}};
    CHECK(kinds_of(outgoing) == "rrrrr");
    CHECK(outgoing.chunks()[0].data.data() == static_cast<const void*>(vector.data()));

    IncomingArchive incoming{context, outgoing.message()};
    check_fails([&] { return incoming.load<int>(); }, FERRY_ERR_MISUSE, {"fetched"});
    incoming.fetch(worker);
    const std::vector<Bytes> landed = incoming.chunks();
    const auto [a, b, c, d, e, again, none] =
        incoming.load<std::tuple<rma_vector<double>, Vector<char>, rma_object<std::uint64_t>, rma_object<Vector<int>>,
                                 Array, rma_object<std::uint64_t>, Array>>();
    CHECK((a == vector && b == standard && *c == 7 && *d == *holder && std::ranges::equal(e, array)));
    CHECK((again == c && c != object && !none));
    CHECK(std::ranges::equal(landed, std::array<const void*, 5>{a.data(), b.data(), c.get(), d->data(), e.get()}, {},
                             [](Bytes chunk) -> const void* { return chunk.data(); }));
    check_fails([&] { return incoming.load<int>(); }, FERRY_ERR_MISUSE, {"once"});
}

TEST_CASE_METHOD(Fixture, "the threshold counts bytes, and how a value is passed decides whether it is copied") {
    std::vector<double> values(16, 1);
    const void* const place = values.data();
    CHECK(kinds_of({worker, {129}, std::cref(values)}).empty());
    CHECK(kinds_of({worker, {128}, std::cref(values)}) == "p");
    CHECK(kinds_of({worker, {128}, values}) == "c");
    const OutgoingArchive moved{worker, {128}, std::move(values)};
    CHECK((kinds_of(moved) == "p" && moved.chunks()[0].data.data() == place));
    CHECK(load<rma_vector<double>>(moved.message()) == rma_vector<double>(context, 16, 1));

    rma::resource resource{context};
    const std::pmr::vector<double> pooled(16, &resource);
    CHECK(kinds_of({worker, {128}, std::cref(pooled)}) == "r");
    const OutgoingArchive foreign{worker, {}, rma_vector<int>{Context{}, {1, 2}}};
    CHECK((kinds_of(foreign) == "p" && load<std::vector<int>>(foreign.message()) == std::vector{1, 2}));
}

TEST_CASE_METHOD(Fixture, "what lives only while it is saved is copied, and members are not") {
    const OutgoingArchive outgoing{worker, {}, std::vector<Computed>(1), std::vector<Minimal>(1)};
    CHECK(kinds_of(outgoing) == "ccccpc");
    const auto [arrays, texts] =
        load<std::tuple<std::vector<std::array<std::vector<int>, 5>>, std::vector<std::string>>>(outgoing.message());
    for (int index = 0; index < 5; ++index) {
        CHECK(arrays.at(0).at(index) == std::vector<int>(5000, index + 1));
    }
    CHECK(texts.at(0) == std::string(9000, 'm'));
}

TEST_CASE_METHOD(Fixture, "only what the value alone owns is sent in place") {
    using Large = std::vector<int>;
    const Large large(5000, 1);
    CHECK(kinds_of({worker,
                    {},
                    std::map<int, Large>{{1, large}, {2, {}}, {3, large}},
                    std::deque<Large>(2, large),
                    std::make_unique<Large>(large)}) == "ppppp");
    CHECK(kinds_of({worker, {}, std::make_shared<Large>(large)}) == "c");
    auto polygon = std::make_unique<Polygon>();
    polygon->points.resize(3000);
    CHECK(kinds_of({worker, {}, std::unique_ptr<Shape2d>{std::move(polygon)}}) == "p");

    const OutgoingArchive temporaries{worker, {}, std::map<Key, int>{{{1}, 2}, {{3}, 4}}};
    CHECK(kinds_of(temporaries) == "cc");
    CHECK(load<std::array<Large, 2>>(temporaries.message()) == std::array{Large(5000, 3), Large(5000, 7)});
}

TEST_CASE_METHOD(Fixture, "vectors of bytes, complex numbers and small arrays are arrays too") {
    const std::tuple values{std::vector<std::byte>(9000, std::byte{1}), std::vector<std::complex<float>>(2000, {1, 2}),
                            std::vector<std::array<double, 3>>(400, {1, 2, 3})};
    CHECK(kinds_of({worker, {}, std::cref(values)}) == "ppp");
    CHECK(through(values) == values);
}

TEST_CASE_METHOD(Fixture, "users' overloads and private constructors are used, and loaded elements stay in place") {
    CHECK(through(std::vector<Key>{{5}, {6}}) == std::vector<Key>{{5}});
    CHECK(through(Private{7}) == Private{7});
    const std::vector<Sparse> sparse = through(std::vector<Sparse>(1000));
    CHECK(std::ranges::count_if(sparse, [](const Sparse& one) { return one.place == &one; }) == 1000);

    std::ostringstream stream;
    cereal::BinaryOutputArchive foreign{stream};
    CHECK_THROWS_WITH(foreign(rma_object<int>{}),
                      "a ferry::rma_object or ferry::Remote travels only in ferry's archives");
}

TEST_CASE_METHOD(Fixture, "an archive keeps the storage of what is dropped, cleared or assigned to") {
    rma_vector<int> cleared{context, 100, 1};
    rma_vector<int> assigned{context, 100, 2};
    auto dropped = std::make_unique<Vector<int>>(100, 3, context);
    {
        const OutgoingArchive outgoing{worker, {}, std::cref(cleared), std::cref(assigned), std::cref(*dropped)};
        CHECK(cleared.is_lent());
        cleared.clear();
        cleared.resize(100, 7);
        assigned = cleared;
        dropped.reset();
        const rma_vector<int> successor{context, 100, 8};
        const auto loaded = load<std::array<std::vector<int>, 3>>(outgoing.message());
        CHECK((loaded[0][99] == 1 && loaded[1][99] == 2 && loaded[2][99] == 3 && !cleared.is_lent()));
    }
    CHECK(pool->usage().blocks == 2);
}

TEST_CASE_METHOD(Fixture, "RMA containers that the program can still change are saved as they were") {
    rma_vector<int> vector{context, 5, 1};
    Vector<int> standard(5, 1, context);
    Two<int, rma_vector<int>> nested{0, vector};
    const auto object = make_rma_object<int>(context, 1);
    const auto holder = make_rma_object<Vector<int>>(context, 5, 1);
    const auto behind = std::make_shared<rma_vector<int>>(vector);
    const OutgoingArchive outgoing{
        worker, {}, vector, standard, nested, object, rma_object{holder}, std::shared_ptr{behind}};
    CHECK((kinds_of(outgoing) == "cccccc" && !vector.is_lent()));
    vector[0] = standard[0] = nested.second[0] = *object = holder->at(0) = behind->at(0) = 2;
    const auto [a, b, c, d, e, f] =
        load<std::tuple<rma_vector<int>, Vector<int>, Two<int, rma_vector<int>>, rma_object<int>,
                        rma_object<Vector<int>>, std::shared_ptr<rma_vector<int>>>>(outgoing.message());
    CHECK(std::array{a[0], b[0], c.second[0], *d, e->at(0), f->at(0)} == std::array{1, 1, 1, 1, 1, 1});

    const OutgoingArchive moved{worker,
                                {},
                                std::move(vector),
                                std::move(standard),
                                std::move(nested),
                                make_rma_object<int>(context),
                                make_rma_object<Vector<int>>(context, 5, 1)};
    CHECK(kinds_of(moved) == "rrrrr");
}

TEST_CASE_METHOD(Fixture, "the chunks of an archive that has ended cannot be fetched") {
    std::optional<OutgoingArchive> outgoing{{worker, {}, rma_vector<int>{context, 100, 1}}};
    IncomingArchive incoming{context, outgoing->message()};
    outgoing.reset();
    const rma_vector<int> successor{context, 100, 2};
    check_fails([&] { incoming.fetch(worker); }, FERRY_ERR_BAD_KEY);
}

TEST_CASE_METHOD(Fixture, "a long message is folded into a chunk") {
    const std::vector<std::string> texts(30000, "short");
    CHECK(archive_size({}, texts) == ArchiveSize{body + sizeof(detail::ChunkRecord), 1, body + 8 + 30000 * 13});
    CHECK(through(texts) == texts);
}

TEST_CASE_METHOD(Fixture, "every truncation and every changed byte is an error") {
    std::mt19937 random{5};
    const OutgoingArchive outgoing{worker, {16}, random_mixed(context, random)};
    REQUIRE(!outgoing.chunks().empty());
    std::size_t refused = 0;
    for (std::size_t at = 0; at < outgoing.message().size(); ++at) {
        std::vector<std::byte> changed{outgoing.message().begin(), outgoing.message().end()};
        changed[at] ^= static_cast<std::byte>(1 + random() % 255);
        for (const Bytes message : {Bytes{changed}, outgoing.message().first(at)}) {
            refused += outcome_of([&] { return load<Mixed>(message); }).status == FERRY_ERR_PROTOCOL ? 1 : 0;
        }
    }
    CHECK(refused == 2 * outgoing.message().size());
}

TEST_CASE_METHOD(Fixture, "damage under a good checksum is an error or another value, and allocates little") {
    std::mt19937 random{6};
    int errors = 0;
    for (int round = 0; round < 60; ++round) {
        const OutgoingArchive outgoing{worker, {16}, random_mixed(context, random)};
        for (int attempt = 0; attempt < 50; ++attempt) {
            const std::uint64_t word = std::uint64_t{1 + random() % 3} << random() % 64;
            const auto message = altered(outgoing.message(), 8 + random() % (outgoing.message().size() - 15), word);
            errors += outcome_of([&] { return load<Mixed>(message); }).status < 0 ? 1 : 0;
        }
    }
    CHECK(errors > 1000);
    CHECK((pool->usage().blocks == 0 && pool->usage().reserved_bytes < 16 << 20));
}

TEST_CASE_METHOD(Fixture, "a size that the data merely claims is not allocated") {
    const OutgoingArchive text{worker, {SIZE_MAX}, std::string(50000, 'x')};
    check_fails([&] { return load<std::string>(altered(text.message(), body, std::uint64_t{1} << 40U)); },
                FERRY_ERR_PROTOCOL, {"50000 are left"});
    check_fails([&] { return load<std::vector<Bulky>>(text.message()); }, FERRY_ERR_PROTOCOL);
    check_fails([&] { return load<std::list<Bulky>>(text.message()); }, FERRY_ERR_PROTOCOL);
    check_fails([&] { return load<std::valarray<std::array<char, 80000>>>(text.message()); }, FERRY_ERR_PROTOCOL,
                {"too short for 50000 elements"});
    CHECK(Bulky::made == 0);

    // The record and its key agree on the lie, and only the owner knows better.
    const OutgoingArchive chunked{worker, {}, rma_vector<char>{context, 100}};
    const std::size_t record = body + 8;
    const std::uint64_t huge = std::uint64_t{1} << 30U;
    const auto lie = altered(altered(chunked.message(), record + offsetof(detail::ChunkRecord, size), huge),
                             record + offsetof(detail::ChunkRecord, source) + offsetof(ferry_btl_key, size), 2 * huge);
    pool->set_idle_limit(SIZE_MAX);  // so that whatever was allocated still shows
    check_fails([&] { return load<rma_vector<char>>(lie); }, FERRY_ERR_OUT_OF_BOUNDS);
    CHECK(pool->usage().reserved_bytes < 1 << 20);
}

TEST_CASE_METHOD(Fixture, "other types than were saved are refused") {
    const auto shared = std::make_shared<char>('c');
    const OutgoingArchive pointers{worker, {}, shared, shared};
    check_fails(
        [&] { return load<std::pair<std::shared_ptr<char>, std::shared_ptr<std::string>>>(pointers.message()); },
        FERRY_ERR_PROTOCOL, {"shared pointer"});
    const OutgoingArchive number{worker, {}, 2};
    check_fails([&] { return load<short>(number.message()); }, FERRY_ERR_PROTOCOL, {"2 bytes are left over"});
    const OutgoingArchive padded{worker, {}, std::vector<Silent>(100), 'c'};
    check_fails([&] { return load<std::vector<Silent>>(padded.message()); }, FERRY_ERR_PROTOCOL, {"left over"});
    check_fails([&] { return load<bool>(number.message()); }, FERRY_ERR_PROTOCOL, {"a bool is 2"});
    const OutgoingArchive none{worker, {}, make_rma_object<int[]>(context, 0)};  // NOLINT(modernize-avoid-c-arrays)
    check_fails([&] { return load<rma_object<int>>(none.message()); }, FERRY_ERR_PROTOCOL, {"0 elements"});
}

TEST_CASE_METHOD(Fixture, "other types of the same size are refused") {
    constexpr ferry_status refused = FERRY_ERR_PROTOCOL;
    CHECK(status_of_loading<double>(*this, 10L) == refused);
    CHECK(status_of_loading<unsigned>(*this, -1) == refused);
    CHECK(status_of_loading<long>(*this, 1, 2) == refused);
    CHECK(status_of_loading<std::string>(*this, std::uint64_t{0}) == refused);
    CHECK(status_of_loading<std::chrono::seconds>(*this, 5ms) == refused);
    CHECK(status_of_loading<Remote<float>>(*this, Remote<int>{}) == refused);
    CHECK(status_of_loading<Two<float, int>>(*this, Two<int, float>{}) == refused);
    CHECK(status_of_loading<std::vector<float>>(*this, std::vector<int>(1 << 16)) == refused);
    CHECK(status_of_loading<std::vector<std::int8_t>>(*this, std::string{"text"}) == refused);
    CHECK(status_of_loading<rma_vector<float>>(*this, rma_vector<int>{context, 3}) == refused);
    CHECK(status_of_loading<rma_object<float>>(*this, make_rma_object<int>(context)) == refused);
    CHECK(status_of_loading<rma_vector<Two<long, Two<float, int>>>>(
              *this, rma_vector<Two<long, Two<int, float>>>{context, 3}) == refused);
    CHECK(status_of_loading<std::vector<float>>(*this, std::list<int>(30000)) == refused);  // folded
}

TEST_CASE_METHOD(Fixture, "types that come to the same numbers fit each other") {
    CHECK(status_of_loading<long long>(*this, 10L) == FERRY_DONE);
    CHECK(status_of_loading<Two<int, float>>(*this, 1, 2.0F) == FERRY_DONE);
    CHECK(status_of_loading<std::array<int, 2>>(*this, 1, 2) == FERRY_DONE);
    CHECK(status_of_loading<std::vector<std::byte>>(*this, std::string{"text"}) == FERRY_DONE);
    CHECK(status_of_loading<rma_vector<int>>(*this, std::list<int>(1001)) == FERRY_DONE);
    CHECK(status_of_loading<std::vector<Two<int, float>>>(*this, rma_vector<Two<int, float>>{context, 5}) ==
          FERRY_DONE);
    CHECK(status_of_loading<std::vector<Closed>>(*this, rma_vector<Closed>{context, 5}) == FERRY_DONE);
    CHECK(status_of_loading<Untyped>(*this, Untyped{}) == FERRY_DONE);
}

TEST_CASE_METHOD(Fixture, "depth is limited at both ends") {
    Node chain;
    for (std::size_t length = 1; length < max_archive_depth / 2; ++length) {
        chain = Node{std::make_unique<Node>(std::move(chain))};
    }
    CHECK(through(chain).next != nullptr);
    chain = Node{std::make_unique<Node>(std::move(chain))};
    check_fails([&] { return archive_size({}, chain); }, FERRY_ERR_ARGUMENT, {"1024 deep"});
    const std::vector<char> endless(1 << 20, 1);
    const OutgoingArchive outgoing{worker, {}, cereal::binary_data(endless.data(), endless.size())};
    check_fails([&] { return load<Node>(outgoing.message()); }, FERRY_ERR_PROTOCOL, {"1024 deep"});
}

// What only a caller from C can get wrong.
#include "harness/traffic.hpp"

using namespace ferry;
using namespace ferry::test;

TEST_CASE("a NULL argument is an error that names it") {
    const Context context;
    const Worker owner{context};
    ferry_worker* worker = owner.native();
    const ferry_key key{};
    ferry_completion completion{};
    const auto check_null = [](ferry_status status, const char* name) {
        check_outcome({status, ferry_last_error()}, FERRY_ERR_ARGUMENT, {name, "NULL"});
    };
    check_null(ferry_context_create(nullptr, nullptr), "context");
    check_null(ferry_barrier(nullptr), "context");
    check_null(ferry_allgather(context.native(), nullptr, &completion, 1), "mine");
    check_null(ferry_add_peer(context.native(), nullptr, 8, nullptr), "address");
    check_null(ferry_parameter_query(context.native(), nullptr, nullptr, nullptr), "name");
    check_null(ferry_allocate(context.native(), 8, 0, nullptr), "memory");
    check_null(ferry_register(context.native(), &completion, 8, nullptr, nullptr), "region");
    check_null(ferry_worker_create(context.native(), 0, nullptr), "worker");
    check_null(ferry_send(nullptr, {}, 0, nullptr, 0), "worker");
    check_null(ferry_send_with_header(nullptr, {}, 0, nullptr, 0, nullptr, 0), "worker");
    check_null(ferry_send_with_header(worker, {}, 0, nullptr, 8, &key, 8), "");
    check_null(ferry_send_with_header(worker, {}, 0, &key, 8, nullptr, 8), "");
    check_null(ferry_wait(worker, nullptr, 0), "completion");
    check_null(ferry_reserve(worker, {}, FERRY_ONE_WAY, 8, nullptr), "buffer");
    check_null(ferry_put(worker, nullptr, 0, &key, 8, 0, nullptr), "key");
    check_null(ferry_get(worker, &key, 0, nullptr, 8, 0, nullptr), "buffer");
    check_null(ferry_atomic(worker, &key, 0, nullptr, 0, nullptr), "atomic");
    check_null(ferry_put_strided(worker, &key, 0, &key, nullptr, 0, nullptr), "shape");
    check_null(ferry_put_notify(worker, &key, 0, &key, 8, nullptr, nullptr), "notice");
    check_null(ferry_route_query(context.native(), 0, 0, 0, nullptr), "route");
    check_null(ferry_worker_counters(worker, nullptr, nullptr), "visit");
    CHECK(ferry_context_destroy(nullptr) == FERRY_DONE);
    CHECK(ferry_worker_destroy(nullptr) == FERRY_DONE);
    CHECK(ferry_free(context.native(), nullptr) == FERRY_DONE);
    ferry_deregister(nullptr);
}

TEST_CASE("a struct must give this release's size") {
    ferry_context* context = nullptr;
    struct {
        ferry_context_options options{};
        std::uint64_t from_the_future = 0;
    } longer;
    check_outcome({ferry_context_create(&longer.options, &context), ferry_last_error()}, FERRY_ERR_ARGUMENT,
                  {"struct_size"});
    longer.options.struct_size = sizeof longer;
    check_outcome({ferry_context_create(&longer.options, &context), ferry_last_error()}, FERRY_ERR_ARGUMENT,
                  {"this release's headers"});
    longer.options.struct_size = sizeof longer.options;
    REQUIRE(ferry_context_create(&longer.options, &context) == FERRY_DONE);

    ferry_route shorter{.struct_size = offsetof(ferry_route, component), .component = "untouched"};
    CHECK(ferry_route_query(context, 0, FERRY_OP_SEND, FERRY_MEMORY_HOST, &shorter) == FERRY_ERR_ARGUMENT);
    CHECK(shorter.component == std::string{"untouched"});
    ferry_route route{.struct_size = sizeof route};
    CHECK(ferry_route_query(context, 0, FERRY_OP_SEND, FERRY_MEMORY_HOST, &route) == FERRY_DONE);
    CHECK(route.path == FERRY_PATH_NATIVE);
    CHECK(ferry_route_query(context, 0, 99, FERRY_MEMORY_HOST, &route) == FERRY_ERR_ARGUMENT);
    CHECK(ferry_context_destroy(context) == FERRY_DONE);
}

TEST_CASE("things end in the right order, and only once") {
    ferry_context* context = nullptr;
    ferry_worker* worker = nullptr;
    ferry_region* region = nullptr;
    void* memory = nullptr;
    REQUIRE(ferry_context_create(nullptr, &context) == FERRY_DONE);
    CHECK(ferry_worker_create(context, 64, &worker) == FERRY_ERR_ARGUMENT);
    REQUIRE(ferry_worker_create(context, 0, &worker) == FERRY_DONE);
    REQUIRE(ferry_allocate(context, 100, 0, &memory) == FERRY_DONE);
    CHECK(ferry_register(context, memory, 1000, nullptr, &region) == FERRY_ERR_OUT_OF_BOUNDS);
    const ferry_region_options to_nobody{.struct_size = sizeof to_nobody, .worker = 1};
    CHECK(ferry_register(context, memory, 100, &to_nobody, &region) == FERRY_ERR_ARGUMENT);
    REQUIRE(ferry_register(context, memory, 100, nullptr, &region) == FERRY_DONE);
    CHECK(ferry_put(worker, ferry_region_key(region), 0, "x", 1, 2, nullptr) == FERRY_ERR_ARGUMENT);
    CHECK(ferry_free(context, memory) == FERRY_ERR_MISUSE);
    CHECK(ferry_deregister(region) == FERRY_DONE);
    CHECK(ferry_deregister(region) == FERRY_ERR_MISUSE);
    CHECK(ferry_free(context, memory) == FERRY_DONE);
    CHECK(ferry_register(context, const_cast<char*>("constant"), 8, nullptr, &region) == FERRY_ERR_ACCESS);
    CHECK(ferry_wait_any(worker, -1) == FERRY_ERR_TIMEOUT);
    CHECK(ferry_commit(worker, 0, 0, nullptr) == FERRY_ERR_MISUSE);
    CHECK(ferry_context_destroy(context) == FERRY_ERR_MISUSE);
    CHECK(ferry_worker_destroy(worker) == FERRY_DONE);
    CHECK(ferry_worker_destroy(worker) == FERRY_ERR_MISUSE);
    CHECK(ferry_context_destroy(context) == FERRY_DONE);
}

TEST_CASE("the failure of an operation that has no completion goes to ferry_wait_any, once") {
    const Context context{{.log = [](LogLevel, std::string_view) {}}};
    const Worker worker{context};
    REQUIRE(ferry_refuse_messages(worker.native(), 5) == FERRY_DONE);
    REQUIRE(ferry_request(worker.native(), {}, 5, nullptr, 0, nullptr) == FERRY_POSTED);
    ferry_status status = FERRY_DONE;
    while (status == FERRY_DONE) {
        status = ferry_wait_any(worker.native(), patience.count());
    }
    check_outcome({status, ferry_last_error()}, FERRY_ERR_NO_HANDLER, {"handler 5"});
    CHECK(ferry_wait_any(worker.native(), 0) == FERRY_ERR_TIMEOUT);
}

TEST_CASE("calls that succeed leave the last error alone, whatever fails within them") {
    REQUIRE(ferry_context_create(nullptr, nullptr) == FERRY_ERR_ARGUMENT);
    const std::string before = ferry_last_error();
    {
        const Context context;
        Worker worker{context};
        worker.refuse_messages(HandlerId{5});
        std::string in_callback;
        Completion refused{[&](ferry_status) { in_callback = ferry_last_error(); }};
        REQUIRE(worker.try_request(0, HandlerId{5}, {}, refused) == Post::posted);
        while (refused.outstanding() != 0) {
            worker.progress();
        }
        check_contains(in_callback, "handler 5");
    }
    CHECK(ferry_last_error() == before);
}

TEST_CASE("a running context tells each parameter's value and source") {
    const Context context{{.settings = {{"btl_self_eager_limit", "1.5k"}}}};
    CHECK(context.parameter("btl_self_eager_limit").value == "1536");
    CHECK(context.parameter("btl_self_eager_limit").source == "set");
    CHECK(context.parameter("btl_base_credits").source == "default");
    check_fails([&] { return context.parameter("btl_base_credit"); }, FERRY_ERR_ARGUMENT,
                {"the nearest is btl_base_credits"});
}

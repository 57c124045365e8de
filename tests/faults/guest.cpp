// The program's own things stay its own, and what ferry takes comes back.
#include <dlfcn.h>
#include <link.h>
#include <sys/stat.h>

#include <filesystem>
#include <future>
#include <latch>
#include <thread>

#include "faults/family.hpp"
#include "harness/confine.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

void use(Worker& worker, const Child& peer) {
    worker.on(answer, [](const Message&) {});
    worker.wait(worker.request(peer.rank, echo));
    worker.wait(worker.put(peer.heap, pattern(100000, 1)));
    worker.wait(worker.get(peer.host));
}

}  // namespace

TEST_CASE("a closed standard stream stays unusable, and reopening it takes nothing from ferry") {
    Child peer;
    CHECK(holds_in_a_child([&] {
        const std::array streams{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
        std::ranges::for_each(streams, close);
        Context context = make_context({{"btl_base_progress_thread", "on"}});
        Worker worker{context};
        const Buffer<> buffer{context, 100};
        const Region region{context, buffer};
        peer.adopt(context);
        use(worker, peer);
        const bool unusable = std::ranges::all_of(streams, [](int stream) {
            char letter = 0;
            return (stream == STDIN_FILENO ? read(stream, &letter, 1) : write(stream, &letter, 1)) < 0 &&
                   errno == EBADF;
        });
        const int null = open("/dev/null", O_RDWR);
        for (const int stream : streams) {
            dup2(null, stream);
        }
        use(worker, peer);
        return unusable;
    }));
}

TEST_CASE("registering a mapped file, and reading it from a peer, does not modify the file") {
    constexpr std::size_t size = 300000;
    Child reader{[](Worker& worker, Rank parent) {
        std::optional<Remote<>> remote;
        worker.on(answer, [&](const Message& message) { remote = message.as<Remote<>>(); });
        worker.wait_until([&] { return remote.has_value(); });
        std::vector<std::byte> copy(size);
        worker.wait(worker.get(remote.value_or(Remote<>{}), copy));
        worker.send(parent, answer, bytes_of(is_pattern(copy, size, 1)));
    }};
    std::string name = std::filesystem::temp_directory_path() / "ferry-mapped-XXXXXX";
    const kit::Descriptor file{mkstemp(name.data())};
    unlink(name.c_str());
    REQUIRE(write(file.get(), pattern(size, 1).data(), size) == ssize_t{size});
    fsync(file.get());
    const std::array<timespec, 2> long_ago{{{1000, 0}, {1000, 0}}};
    REQUIRE(futimens(file.get(), long_ago.data()) == 0);
    const kit::Mapping mapped{file.get(), 0, size};

    Context context = make_context();
    Worker worker{context};
    const Region region{context, std::span{mapped.data(), size}};
    std::optional<bool> right;
    worker.on(answer, [&](const Message& message) { right = message.as<bool>(); });
    worker.send(reader.adopt(context), answer, bytes_of(region.remote()));
    await(worker, [&] { return right.has_value(); });
    CHECK(right == true);
    struct stat status{};
    fstat(file.get(), &status);
    CHECK(status.st_mtime == 1000);
}

TEST_CASE("transfers go on while another thread holds the dynamic loader's lock") {
    Child peer;
    Context context = make_context();
    Worker worker{context};
    peer.adopt(context);
    use(worker, peer);
    const std::unique_ptr<void, int (*)(void*)> library{dlopen("libBrokenLocale.so.1", RTLD_NOW), dlclose};
    REQUIRE(library != nullptr);

    struct Holder {
        std::latch holds{1};
        std::promise<void> done;
        bool gave_up = false;
    } holder;
    std::jthread thread{[&] {
        const auto hold = [](dl_phdr_info*, std::size_t, void* arg) {
            auto& self = *static_cast<Holder*>(arg);
            self.holds.count_down();
            self.gave_up = self.done.get_future().wait_for(patience / 2) == std::future_status::timeout;
            return 1;
        };
        dl_iterate_phdr(hold, &holder);
    }};
    holder.holds.wait();
    use(worker, peer);
    holder.done.set_value();
    thread.join();
    CHECK(!holder.gave_up);
}

TEST_CASE("freed heap blocks give their pages back, however small they are", "[smcuda]") {
    const std::size_t size = GENERATE(1000, 200000);
    const Context context = make_context();
    const std::int64_t before = memory_use("RssShmem:");
    std::vector<Buffer<>> blocks;
    while (blocks.size() * size < 64 << 20) {
        blocks.emplace_back(context, size);
    }
    REQUIRE(memory_use("RssShmem:") - before >= 64 << 20);
    const Buffer<> kept = std::move(blocks[blocks.size() / 2]);
    std::ranges::copy(pattern(size, 1), kept.begin());
    blocks.clear();
    CHECK(memory_use("RssShmem:") - before < 20 << 20);
    CHECK(is_pattern(kept, size, 1));
}

TEST_CASE("clients that have come and gone leave no address space behind") {
    std::array<Child, 12> clients;
    Context context = make_context();
    Worker worker{context};
    worker.on_error([](Peer, const Error&) {});
    std::int64_t after_two = 0;
    for (Child& client : clients) {
        Completion ended{[](ferry_status) {}};
        ferry_watch_peer(worker.native(), {client.adopt(context), 0}, ended.native(worker.native()));
        use(worker, client);
        worker.send(client.rank, leave);
        await(worker, [&] { return ended.outstanding() == 0; });
        after_two = &client == &clients[1] ? memory_use("VmSize:") : after_two;
    }
    await(worker, [&] { return memory_use("VmSize:") - after_two < 5 << 20; });
}

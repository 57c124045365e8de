// A key-value server with large values, and its clients. Neither needs a launcher.
//
//   key_value serve > log &                   its first line is its address
//   key_value put ADDRESS KEY SIZE COUNT      stores COUNT versions in turn, and prints each that is acknowledged
//   key_value get ADDRESS KEY...              prints the version of each, having checked its value
#include <cereal/types/optional.hpp>
#include <cstdio>
#include <numeric>

#include <ferry/serialization.hpp>

namespace {

using namespace std::chrono_literals;
using Value = ferry::rma_vector<std::uint64_t>;  // it moves between the processes by RMA

constexpr ferry::HandlerId calls{1};
constexpr ferry::Procedure<void(std::string, Value)> put{1};
constexpr ferry::Procedure<std::optional<Value>(std::string)> get{2};

[[noreturn]] void serve() {
    const ferry::Context context;
    ferry::Worker worker{context};
    ferry::Courier courier{worker, calls};
    std::map<std::string, Value> store;

    courier.serve(put, [&](std::string key, Value value) { store.insert_or_assign(std::move(key), std::move(value)); });
    courier.serve(get, [&](const std::string& key) {
        const auto found = store.find(key);
        return found != store.end() ? std::optional{found->second} : std::nullopt;
    });
    // ferry frees what a client held once it has left or failed, so there is nothing to do but report it.
    worker.on_peer([](ferry::Peer client, ferry::PeerEvent event, std::string_view) {
        constexpr std::array verbs{"joined", "left", "failed"};
        std::printf("client %u %s\n", client.rank, verbs.at(static_cast<std::size_t>(event)));
    });
    worker.on_error([](ferry::Peer, const ferry::Error& error) { std::fprintf(stderr, "%s\n", error.what()); });

    std::printf("%s\n", std::string{context.address_text()}.c_str());
    while (true) {
        worker.wait_any();
    }
}

// A value counts up from its version.
ferry::Future<void> put_versions(const ferry::Context& context, ferry::Courier& courier, ferry::Peer server,
                                 std::string key, std::size_t size, std::uint64_t count) {
    const std::optional<Value> old = co_await courier.call(server, get, key).with_deadline(30s);
    const std::uint64_t first = old ? old->at(0) + 1 : 1;
    for (std::uint64_t version = first; version < first + count; ++version) {
        Value value(context, size / sizeof version + 1);
        std::iota(value.begin(), value.end(), version);
        co_await courier.call(server, put, key, std::move(value)).with_deadline(30s);
        std::printf("%s %s\n", key.c_str(), std::to_string(version).c_str());
    }
}

void print_versions(ferry::Courier& courier, ferry::Peer server, std::span<const std::string> keys) {
    std::vector<ferry::Future<std::optional<Value>>> answers;
    for (const std::string& key : keys) {
        answers.push_back(courier.call(server, get, key));
    }
    auto key = keys.begin();
    for (const std::optional<Value>& value : ferry::when_all(std::move(answers)).with_deadline(30s).get()) {
        const auto is_gap = [](std::uint64_t word, std::uint64_t next) { return next != word + 1; };
        if (value && std::ranges::adjacent_find(*value, is_gap) != value->end()) {
            throw std::runtime_error{"the value of " + *key + " is damaged"};
        }
        std::printf("%s %s\n", key->c_str(), std::to_string(value ? value->at(0) : 0).c_str());
        ++key;
    }
}

}  // namespace

int main(int count, char** arguments) try {
    const std::vector<std::string> words{arguments + 1, arguments + count};
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    if (words.size() == 1 && words[0] == "serve") {
        serve();
    }
    const bool puts = words.size() == 5 && words[0] == "put";
    if (!puts && (words.size() < 3 || words[0] != "get")) {
        std::fputs("usage: key_value serve | put ADDRESS KEY SIZE COUNT | get ADDRESS KEY...\n", stderr);
        return 2;
    }

    ferry::Context context;
    ferry::Worker worker{context};
    ferry::Courier courier{worker, calls};
    const ferry::Rank server = context.add_peer(words[1]);
    if (puts) {
        put_versions(context, courier, server, words[2], std::stoul(words[3]), std::stoull(words[4])).get();
    } else {
        print_versions(courier, server, std::span{words}.subspan(2));
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}

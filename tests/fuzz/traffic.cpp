// What comes from a peer: keys and messages.
#include <ferry/ferry.hpp>

#include "api/worker.hpp"
#include "fuzz/targets.hpp"

namespace ferry::fuzz {
namespace {

constexpr const char* everything = "send,put,get,atomics,fetching-atomics,rdma-remote-completion";

Context masked(const std::string& component, const char* flags, const char* protocol = "auto",
               std::uint32_t workers = 1) {
    return quiet_context({{"btl", component},
                          {"btl_" + component + "_flags", flags},
                          {"btl_" + component + "_max_send_size", "200"},
                          {"btl_" + component + "_ring_size", "4k"},
                          {"btl_base_protocol", protocol}},
                         workers);
}

/// A worker that talks to itself, with a region and a receive buffer between stretches that nothing may touch.
struct Victim {
    static constexpr std::size_t stretch = 256;

    explicit Victim(Context its_context) : context{std::move(its_context)} {
        worker.on_error([](Peer, const Error&) {});
        worker.on(HandlerId{1}, [this](const Message& message) { last_message = text_of(message.data()); });
    }

    void settle() {
        for (int polls = 0; polls < 100 && worker.progress() != 0; ++polls) {
        }
        for (const std::size_t guard : {0, 2, 4}) {
            ensure(std::cmp_equal(std::ranges::count(part(guard), std::byte{}), stretch),
                   "only the region and the buffer are written");
        }
    }

    std::span<std::byte> part(std::size_t index) { return std::span{memory}.subspan(index * stretch, stretch); }

    std::vector<std::byte> memory = std::vector<std::byte>(5 * stretch);
    std::vector<std::byte> ones = std::vector(stretch, std::byte{1});
    ferry_completion completion{};
    std::string last_message;
    Context context;
    Worker worker{context};
    ferry_peer self{0, worker.index()};
    Region<> region{context, part(1), {.worker = self.worker}};
};

struct Access {
    ferry_key key;
    std::uint64_t offset;
    std::uint8_t size, op, type, route;
};

std::array<Victim, 3>& key_victims() {
    static std::array<Victim, 3> victims{Victim{masked("self", everything)}, Victim{masked("self", "send")},
                                         Victim{masked("smcuda", everything)}};
    return victims;
}

Inputs keys() {
    Inputs all;
    for (std::uint8_t route = 0; const Victim& victim : key_victims()) {
        const Remote<> remote = victim.region.remote();
        all.push_back(with_names(image_of(Access{remote.key, 8, 100, 0, FERRY_UINT64, route++}), remote));
    }
    return all;
}

bool accepts_key(std::string_view input) {
    Access access{};
    input.copy(reinterpret_cast<char*>(&access), sizeof access);
    Victim& victim = key_victims().at(access.route % key_victims().size());
    with_values(input, victim.region.remote()).copy(reinterpret_cast<char*>(&access), sizeof access);

    ferry_worker* const worker = victim.worker.native();
    ferry_completion& completion = victim.completion = {};
    std::uint64_t old = 0;
    const ferry_atomic_args atomic{access.op, access.type, {1}, {0}, &old};
    const ferry_am message{.struct_size = sizeof message,
                           .category = FERRY_LONG,
                           .handler = 1,
                           .data = victim.ones.data(),
                           .size = access.size,
                           .key = &access.key,
                           .offset = access.offset};
    void* pointer = nullptr;
    const std::array answers{
        ferry_put(worker, &access.key, access.offset, victim.ones.data(), access.size, FERRY_COMPLETE_REMOTE,
                  &completion),
        ferry_get(worker, &access.key, access.offset, victim.part(3).data(), access.size, 0, &completion),
        ferry_atomic(worker, &access.key, access.offset, &atomic, 0, &completion),
        ferry_am_send(worker, &message, &completion), ferry_direct_pointer(worker, &access.key, &pointer)};
    victim.settle();
    ensure(completion.pending == 0, "every operation ends");
    return completion.status >= 0 && std::ranges::min(answers) >= 0;
}

// An input is a run of packets, each its tag, its size in a byte, and its data.
constexpr std::size_t packet_header = 5;

void post_receive_and_send(Victim& victim) {
    const ferry_filter filter{victim.self, 7, ~std::uint64_t{}};
    ferry_tag_receive(victim.worker.native(), &filter, victim.part(3).data(), Victim::stretch, nullptr,
                      &victim.completion);
    ferry_tag_send(victim.worker.native(), victim.self, 7, victim.ones.data(), Victim::stretch, 0, &victim.completion);
}

Inputs packets() {
    static std::string recorded;
    Inputs all;
    for (const char* protocol : {"eager", "streamed", "rendezvous-read", "rendezvous-write", "runting-read"}) {
        Victim victim{masked("self", "send", protocol)};
        static core::SendFunctions real;
        core::SendFunctions& tapped = victim.worker.native()->core.endpoint(ferry_peer{}).functions;
        static std::byte* reserved = nullptr;
        real = tapped;
        recorded.clear();
        static constexpr auto record = [](std::uint32_t tag, const void* data, std::size_t size) {
            recorded += image_of(tag) + static_cast<char>(size) + text_of({static_cast<const std::byte*>(data), size});
        };
        tapped.send = [](void* btl_endpoint, std::uint32_t tag, const void* data, std::size_t size) {
            record(tag, data, size);
            return real.send(btl_endpoint, tag, data, size);
        };
        tapped.sendv = [](void* btl_endpoint, std::uint32_t tag, const void* header, std::size_t header_size,
                          const void* data, std::size_t size) {
            const std::string whole = text_of(kit::bytes_at(header, header_size)) + text_of(kit::bytes_at(data, size));
            record(tag, whole.data(), whole.size());
            return real.sendv(btl_endpoint, tag, header, header_size, data, size);
        };
        tapped.reserve = [](void* btl_endpoint, std::size_t size, void** buffer) {
            const ferry_status status = real.reserve(btl_endpoint, size, buffer);
            reserved = static_cast<std::byte*>(*buffer);
            return status;
        };
        tapped.commit = [](void* btl_endpoint, std::uint32_t tag, std::size_t size) {
            record(tag, reserved, size);
            real.commit(btl_endpoint, tag, size);
        };
        const Remote<> remote = victim.region.remote();
        const auto keep = [&] {
            victim.settle();
            all.push_back(with_names(std::exchange(recorded, {}), remote));
        };
        post_receive_and_send(victim);
        keep();
        if (all.size() == 1) {
            const Access access{remote.key, 8, 20, FERRY_ATOMIC_ADD, FERRY_UINT64};
            const ferry_atomic_args atomic{access.op, access.type, {1}};
            ferry_worker* const worker = victim.worker.native();
            const std::uint32_t argument = 3;
            const ferry_am message{sizeof message,     FERRY_LONG, FERRY_ONE_WAY, {}, 1, 1, &argument,
                                   victim.ones.data(), 20,         &remote.key};
            ferry_put(worker, &remote.key, 8, victim.ones.data(), 20, FERRY_COMPLETE_REMOTE, nullptr);
            ferry_get(worker, &remote.key, 8, victim.part(3).data(), 20, 0, nullptr);
            ferry_atomic(worker, &remote.key, 8, &atomic, 0, nullptr);
            ferry_am_send(worker, &message, nullptr);
            ferry_send(worker, {}, 1, victim.ones.data(), Victim::stretch);
            ferry_request(worker, {}, 1, nullptr, 0, nullptr);
            all.push_back(with_names(std::exchange(recorded, {}), remote));
            keep();
        }
    }
    return all;
}

// An endpoint that has failed stays so, and a worker costs far less than a context.
Victim& fresh_victim(bool native) {
    constexpr std::uint32_t workers = 32;
    static std::array<std::deque<Victim>, 2> all;
    std::deque<Victim>& used = all.at(native ? 1 : 0);
    if (used.size() == workers) {
        used.clear();
    }
    return used.emplace_back(used.empty() ? masked("self", native ? everything : "send", "rendezvous-write", workers)
                                          : used.front().context);
}

bool accepts_packets(std::string_view input) {
    Victim& victim = fresh_victim(input.size() % 2 != 0);
    core::Endpoint& endpoint = victim.worker.native()->core.endpoint(victim.self);
    post_receive_and_send(victim);
    const std::string text = with_values(input, victim.region.remote());
    for (std::string_view left = text; left.size() >= packet_header;) {
        std::uint32_t tag = 0;
        std::memcpy(&tag, left.data(), sizeof tag);
        const std::string_view data = left.substr(packet_header, static_cast<std::uint8_t>(left[sizeof tag]));
        // A copy is aligned, and a sanitizer sees where it ends.
        const std::vector<char> packet{data.begin(), data.end()};
        core::Worker::deliver(&endpoint, tag, packet.data(), packet.size());
        left.remove_prefix(packet_header + data.size());
    }
    const bool accepted = !endpoint.has_failed();
    victim.settle();
    return accepted;
}

}  // namespace

const Target key{"key", keys, accepts_key};
const Target wire{"wire", packets, accepts_packets};

}  // namespace ferry::fuzz

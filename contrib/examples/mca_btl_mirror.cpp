// The smallest possible component: it only sends, and only from a worker to itself. ferry emulates the rest.
#include <deque>
#include <utility>
#include <vector>

#include <ferry/kit/btl.hpp>

namespace {

using namespace ferry;

struct Mirror {
    struct Remote {};

    struct Endpoint {
        struct Message {
            std::uint32_t tag;
            std::vector<std::byte> data;
        };

        ferry_status reserve(std::size_t size, void*& buffer) {
            reserved.resize(size + 1);
            buffer = reserved.data();
            return queue.size() < 64 ? FERRY_DONE : FERRY_RETRY;
        }
        void commit(std::uint32_t tag, std::size_t size) {
            queue.push_back({tag, {reserved.data(), reserved.data() + size}});
        }

        void* link = nullptr;
        std::vector<std::byte> reserved;
        std::deque<Message> queue;
    };

    struct Port {
        Endpoint& connect(Remote&, std::uint32_t to_worker, void* link) {
            if (to_worker != worker) {
                throw Error{FERRY_ERR_UNREACHABLE, "it reaches no other worker"};
            }
            endpoint.link = link;
            return endpoint;
        }

        int progress() noexcept {
            const std::deque<Endpoint::Message> arrived = std::exchange(endpoint.queue, {});
            for (const auto& [tag, data] : arrived) {
                kit::deliver(upcalls, endpoint.link, tag, data.data(), data.size());
            }
            return static_cast<int>(arrived.size());
        }

        std::uint32_t worker;
        const ferry_btl_upcalls& upcalls;
        Endpoint endpoint{};
    };

    static constexpr kit::About about{"mirror", "1.0", "A worker's messages to itself"};
    static constexpr ferry_btl_reach reach = FERRY_BTL_PROCESS;
    static constexpr ferry_btl_capabilities capabilities = kit::Capabilities{.flags = FERRY_BTL_SEND};

    static void open(const ferry_btl_setup& setup) {
        kit::add_module(setup, std::make_unique<Mirror>(), "", *setup.capabilities);
    }
    static kit::Bytes address() { return {}; }
    static std::unique_ptr<Remote> attach(kit::Bytes, ferry_btl_capabilities&) { return std::make_unique<Remote>(); }
    static std::unique_ptr<Port> open_port(std::uint32_t worker, const ferry_btl_upcalls& upcalls) {
        return std::make_unique<Port>(Port{worker, upcalls});
    }
};

}  // namespace

extern "C" FERRY_EXPORT const ferry_plugin* mca_btl_mirror_component(std::uint32_t, std::uint32_t,
                                                                     const ferry_host* host) {
    return kit::export_btl<Mirror>(host);
}

// One endpoint with all that it needs, through libfabric's API alone. The cases check what its man pages say.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "harness/catch.hpp"

using Data = std::vector<unsigned char>;
using Name = std::array<char, FI_NAME_MAX>;
using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

inline constexpr std::uint32_t api = FI_VERSION(1, 17);
inline constexpr int patience_ms = 30000;  // only a hang takes this long
inline constexpr unsigned char untouched = 0xee;

inline Data pattern(std::size_t size, unsigned seed) {
    Data data(size);
    unsigned char* const bytes = data.data();
    for (std::size_t index = 0; index < size; ++index) {
        bytes[index] = static_cast<unsigned char>((index + index / 251 + seed * 37) % 233);
    }
    return data;
}

inline void* context(std::uintptr_t number) { return reinterpret_cast<void*>(number); }

struct Close {
    template <class Object>
    void operator()(Object* object) const {
        CHECK(fi_close(&object->fid) == 0);
    }
};

template <class Object>
using Owned = std::unique_ptr<Object, Close>;

template <class Object, class Open>
Owned<Object> opened(Open open) {
    Object* object = nullptr;
    REQUIRE(open(&object) == 0);
    return Owned<Object>{object};
}

inline Info hints_for_ferry() {
    Info hints{fi_allocinfo(), fi_freeinfo};
    hints->fabric_attr->prov_name = strdup("ferry");
    return hints;
}

/// Null after FI_ENODATA.
inline Info granted(const fi_info* hints, std::uint32_t version = api) {
    fi_info* info = nullptr;
    const int result = fi_getinfo(version, nullptr, nullptr, 0, hints, &info);
    REQUIRE((result == 0 || result == -FI_ENODATA));
    return {result == 0 ? info : nullptr, fi_freeinfo};
}

struct Options {
    std::uint64_t caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_SOURCE;
    fi_threading threading = FI_THREAD_DOMAIN;
    std::uint64_t bind_flags = 0;
    fi_wait_obj wait = FI_WAIT_UNSPEC;
    fi_cq_format format = FI_CQ_FORMAT_TAGGED;
    fi_av_type av_type = FI_AV_TABLE;
    bool enabled = true;
    std::uint32_t version = api;
    fi_progress progress = FI_PROGRESS_UNSPEC;
    int mr_mode = 0;
};

/// A completion of either kind.
struct Event : fi_cq_err_entry {
    fi_addr_t source = FI_ADDR_NOTAVAIL;  // where API 1.20 has it in an error
    std::string text;
};

struct Node {
    explicit Node(const Options& options = {}) {
        const Info hints = hints_for_ferry();
        hints->caps = options.caps;
        hints->domain_attr->threading = options.threading;
        hints->domain_attr->data_progress = options.progress;
        hints->domain_attr->mr_mode = options.mr_mode;
        info = granted(hints.get(), options.version);
        REQUIRE(info);
        fabric = opened<fid_fabric>([&](auto** made) { return fi_fabric(info->fabric_attr, made, nullptr); });
        domain = opened<fid_domain>([&](auto** made) { return fi_domain(fabric.get(), info.get(), made, nullptr); });
        fi_av_attr av_attributes{options.av_type};
        av = opened<fid_av>([&](auto** made) { return fi_av_open(domain.get(), &av_attributes, made, nullptr); });
        fi_cq_attr cq_attributes{.size = 4, .format = options.format, .wait_obj = options.wait};
        cq = opened<fid_cq>([&](auto** made) { return fi_cq_open(domain.get(), &cq_attributes, made, nullptr); });
        for (Owned<fid_cntr>* counter : {&sends, &receives, &reads, &writes}) {
            fi_cntr_attr attributes{FI_CNTR_EVENTS_COMP, options.wait};
            *counter =
                opened<fid_cntr>([&](auto** made) { return fi_cntr_open(domain.get(), &attributes, made, nullptr); });
        }
        owned_ep = open_endpoint(options.bind_flags, options.enabled);
        ep = owned_ep.get();
        all().insert(this);
    }
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    ~Node() { all().erase(this); }

    static std::set<Node*>& all() {
        static std::set<Node*> nodes;
        return nodes;
    }

    [[nodiscard]] Owned<fid_ep> open_endpoint(std::uint64_t bind_flags = 0, bool enabled = true) const {
        auto made =
            opened<fid_ep>([&](auto** result) { return fi_endpoint(domain.get(), info.get(), result, nullptr); });
        if (enabled) {
            REQUIRE(fi_ep_bind(made.get(), &av->fid, 0) == 0);
            REQUIRE(fi_ep_bind(made.get(), &cq->fid, FI_TRANSMIT | FI_RECV | bind_flags) == 0);
            REQUIRE(fi_ep_bind(made.get(), &sends->fid, FI_SEND) == 0);
            REQUIRE(fi_ep_bind(made.get(), &receives->fid, FI_RECV) == 0);
            REQUIRE(fi_ep_bind(made.get(), &reads->fid, FI_READ) == 0);
            REQUIRE(fi_ep_bind(made.get(), &writes->fid, FI_WRITE) == 0);
            REQUIRE(fi_enable(made.get()) == 0);
        }
        return made;
    }

    static Name name_of(fid_ep* endpoint) {
        Name name{};
        std::size_t size = name.size();
        REQUIRE(fi_getname(&endpoint->fid, name.data(), &size) == 0);
        return name;
    }

    [[nodiscard]] fi_addr_t insert(const Name& name) const {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        REQUIRE(fi_av_insert(av.get(), name.data(), 1, &address, 0, nullptr) == 1);
        return address;
    }

    [[nodiscard]] Owned<fid_mr> expose(void* memory, std::size_t size, std::uint64_t key,
                                       std::uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE) const {
        return opened<fid_mr>(
            [&](auto** made) { return fi_mr_reg(domain.get(), memory, size, access, 0, key, 0, made, nullptr); });
    }

    /// Progresses every node of the process, and fails the case rather than hang.
    static void until(const std::function<bool()>& condition) {
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds{patience_ms};
        while (!condition()) {
            if (std::chrono::steady_clock::now() > deadline) {
                FAIL("it never happened");
            }
            for (const Node* node : all()) {
                fi_cq_read(node->cq.get(), nullptr, 0);
            }
        }
    }

    /// Repeats a post while it has no room.
    static void post(const std::function<ssize_t()>& call) {
        ssize_t result = 0;
        until([&] { return (result = call()) != -FI_EAGAIN; });
        REQUIRE(result == 0);
    }

    [[nodiscard]] Event next() const {
        Event event{};
        ssize_t result = 0;
        until([&] { return (result = fi_cq_readfrom(cq.get(), &event, 1, &event.source)) != -FI_EAGAIN; });
        if (result == -FI_EAVAIL) {
            result = fi_cq_readerr(cq.get(), &event, 0);
            event.text = fi_cq_strerror(cq.get(), event.prov_errno, event.err_data, nullptr, 0);
        }
        REQUIRE(result == 1);
        return event;
    }

    /// The next completion, which must be that of this context, with this error or none.
    Event expect(std::uintptr_t number, int error = 0) const {  // NOLINT(modernize-use-nodiscard)
        Event event = next();
        INFO(event.text);
        REQUIRE(event.op_context == context(number));
        REQUIRE(event.err == error);
        return event;
    }

    [[nodiscard]] bool is_quiet() const {
        Event event{};
        return fi_cq_read(cq.get(), &event, 1) == -FI_EAGAIN;
    }

    Info info{nullptr, fi_freeinfo};
    Owned<fid_fabric> fabric;
    Owned<fid_domain> domain;
    Owned<fid_av> av;
    Owned<fid_cq> cq;
    Owned<fid_cntr> sends;
    Owned<fid_cntr> receives;
    Owned<fid_cntr> reads;
    Owned<fid_cntr> writes;
    Owned<fid_ep> owned_ep;
    fid_ep* ep = nullptr;
};

/// Two nodes that know each other.
struct Link {
    explicit Link(const Options& options = {}) : a{options}, b{options} {}

    /// Returns once `b` has all that `a` has sent.
    void settle() const {
        constexpr std::uint64_t tag = 0x5e771e;
        const iovec nothing{};
        const fi_msg_tagged message{&nothing, nullptr, 1, FI_ADDR_UNSPEC, tag, 0, context(tag), 0};
        REQUIRE(fi_trecvmsg(b.ep, &message, FI_COMPLETION) == 0);
        Node::post([&] { return fi_tinject(a.ep, nullptr, 0, to_b, tag); });
        b.expect(tag);
    }

    Node a;
    Node b;
    fi_addr_t to_b = a.insert(Node::name_of(b.ep));
    fi_addr_t to_a = b.insert(Node::name_of(a.ep));
};

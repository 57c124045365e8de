// Usage: bare_fabric PROVIDER [ADDRESS]
// Tries, without ferry, what components/ofi/quirks.hpp says of libfabric's providers. Prints a line per trial.
#include <poll.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>

namespace {

using namespace std::chrono_literals;

void check(long result) {
    if (result < 0) {
        throw std::runtime_error{fi_strerror(static_cast<int>(-result))};
    }
}

struct Side {
    explicit Side(fi_info* info, fi_wait_obj wait = FI_WAIT_NONE, std::size_t multi_receive = 0) {
        fi_cq_attr queue_options{.size = 256, .format = FI_CQ_FORMAT_DATA, .wait_obj = wait};
        fi_av_attr table_options{.type = FI_AV_TABLE};
        check(fi_fabric(info->fabric_attr, &fabric, nullptr));
        check(fi_domain(fabric, info, &domain, nullptr));
        check(fi_cq_open(domain, &queue_options, &queue, nullptr));
        check(fi_av_open(domain, &table_options, &table, nullptr));
        check(fi_endpoint(domain, info, &endpoint, nullptr));
        check(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV));
        check(fi_ep_bind(endpoint, &table->fid, 0));
        if (multi_receive != 0) {
            check(fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &multi_receive,
                            sizeof multi_receive));
        }
        check(fi_enable(endpoint));
        check(fi_mr_reg(domain, words.data(), sizeof words, FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1,
                        0, &region, nullptr));
        base = (info->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0 ? reinterpret_cast<std::uintptr_t>(&words) : 0;
    }

    void meet(const Side& other) {
        std::array<char, 256> name{};
        std::size_t size = name.size();
        check(fi_getname(&other.endpoint->fid, name.data(), &size));
        check(fi_av_insert(table, name.data(), 1, &peer, 0, nullptr));
    }

    // Empty while nothing has completed.
    [[nodiscard]] std::string poll() const {
        fi_cq_data_entry entry{};
        fi_cq_err_entry problem{};
        const ssize_t count = fi_cq_read(queue, &entry, 1);
        if (count == -FI_EAVAIL && fi_cq_readerr(queue, &problem, 0) > 0) {
            return std::string{"fails: "} + fi_strerror(problem.err);
        }
        return count > 0 ? "completes" : "";
    }

    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_cq* queue = nullptr;
    fid_av* table = nullptr;
    fid_ep* endpoint = nullptr;
    fid_mr* region = nullptr;
    fi_addr_t peer = 0;
    std::uint64_t base = 0;
    std::array<std::uint64_t, 2> words{};
};

enum class Operation { write, read, add, fetch_add };

struct Pair {
    explicit Pair(fi_info* info, fi_wait_obj wait = FI_WAIT_NONE) : near{info, wait}, far{info} {
        near.meet(far);
        far.meet(near);
        run(Operation::read, key(), true);
        near.words[0] = 7;
    }

    [[nodiscard]] std::uint64_t key() const { return fi_mr_key(far.region); }

    ssize_t post(Operation operation, std::uint64_t remote_key) {
        void* descriptor = fi_mr_desc(near.region);
        const iovec local{near.words.data(), 8};
        const fi_rma_iov remote{far.base, 8, remote_key};
        const fi_msg_rma access{&local, &descriptor, 1, near.peer, &remote, 1, &context, 0};
        const fi_ioc operand{near.words.data(), 1};
        fi_ioc result{&near.words[1], 1};
        const fi_rma_ioc word{far.base, 1, remote_key};
        const fi_msg_atomic add{&operand, &descriptor, 1, near.peer, &word, 1, FI_UINT64, FI_SUM, &context, 0};
        constexpr std::uint64_t flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
        switch (operation) {
            case Operation::write: return fi_writemsg(near.endpoint, &access, flags);
            case Operation::read: return fi_readmsg(near.endpoint, &access, FI_COMPLETION);
            case Operation::add: return fi_atomicmsg(near.endpoint, &add, flags);
            default: return fi_fetch_atomicmsg(near.endpoint, &add, &result, &descriptor, 1, FI_COMPLETION);
        }
    }

    std::string run(Operation operation, std::uint64_t remote_key, bool target_polls) {
        const auto deadline = std::chrono::steady_clock::now() + 1s;
        for (ssize_t posted = -FI_EAGAIN; std::chrono::steady_clock::now() < deadline;) {
            posted = posted == -FI_EAGAIN ? post(operation, remote_key) : posted;
            check(posted == -FI_EAGAIN ? 0 : posted);
            if (std::string outcome = near.poll(); !outcome.empty()) {
                return outcome;
            }
            if (target_polls) {
                static_cast<void>(far.poll());
            }
        }
        return "never completes";
    }

    Side near;
    Side far;
    fi_context2 context{};
};

std::string early_completion(Pair& pair, Operation operation) {
    const bool completed = pair.run(operation, pair.key(), false) == "completes";
    return completed && pair.far.words[0] != 7 ? "completes before its data has landed" : "is right";
}

std::string burst(Pair& pair) {
    constexpr int count = 2000;
    const auto deadline = std::chrono::steady_clock::now() + 5s;
    int completed = 0;
    for (int posted = 0; completed < count && std::chrono::steady_clock::now() < deadline;) {
        while (posted < count && posted - completed < 200 && pair.post(Operation::fetch_add, pair.key()) == 0) {
            ++posted;
        }
        completed += pair.near.poll() == "completes" ? 1 : 0;
        static_cast<void>(pair.far.poll());
    }
    return completed == count && pair.far.words[0] == 7 * count ? "is right" : "goes wrong";
}

std::string idle_descriptor(fi_info* info) {
    const Pair pair{info, FI_WAIT_FD};
    fid* queue = &pair.near.queue->fid;
    pollfd watched{-1, POLLIN, 0};
    check(fi_control(queue, FI_GETWAIT, &watched.fd));
    for (int turn = 0; turn < 100; ++turn) {
        if (pair.near.poll().empty() && fi_trywait(pair.near.fabric, &queue, 1) == 0 && poll(&watched, 1, 0) == 0) {
            return "is right";
        }
    }
    return "stays readable";
}

// In a process of its own, since some trials crash.
void report(const std::string& name, fi_info* info, const std::function<std::string(Pair&)>& trial) {
    if (fork() == 0) {
        alarm(20);
        try {
            Pair pair{info};
            std::printf("%s %s\n", name.c_str(), trial(pair).c_str());
            std::fflush(stdout);
            fi_close(&pair.near.endpoint->fid);
            fi_close(&pair.far.endpoint->fid);
        } catch (const std::exception& problem) {
            std::printf("%s is refused: %s\n", name.c_str(), problem.what());
        }
        std::fflush(stdout);
        _exit(0);
    }
    if (int status = 0; wait(&status) < 0 || status != 0) {
        std::printf("%s crashes or hangs\n", name.c_str());
        std::fflush(stdout);
    }
}

}  // namespace

int main(int argc, char** argv) {
    if (argc < 2) {
        std::fputs("usage: bare_fabric PROVIDER [ADDRESS]\n", stderr);
        return 2;
    }
    fi_info* const hints = fi_allocinfo();
    hints->caps = FI_MSG | FI_RMA | FI_ATOMIC;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->fabric_attr->prov_name = strdup(argv[1]);
    fi_info* info = nullptr;
    const int found = fi_getinfo(FI_VERSION(1, 9), argv[2], nullptr, argc > 2 ? FI_SOURCE : 0, hints, &info);
    fi_freeinfo(hints);
    if (found != 0) {
        std::fprintf(stderr, "bare_fabric: %s\n", fi_strerror(-found));
        return 1;
    }
    using enum Operation;
    for (const auto& [name, operation] :
         {std::pair{"write", write}, {"read", read}, {"add", add}, {"fetch-add", fetch_add}}) {
        report(name, info, [which = operation](Pair& pair) { return pair.run(which, pair.key(), true); });
        report(std::string{name} + " with a dead key", info,
               [which = operation](Pair& pair) { return pair.run(which, pair.key() + 1, true); });
        if (operation == write || operation == add) {
            report(std::string{name} + " with FI_DELIVERY_COMPLETE", info,
                   [which = operation](Pair& pair) { return early_completion(pair, which); });
        }
    }
    report("a burst of fetch-adds", info, burst);
    report("an idle descriptor", info, [&](Pair&) { return idle_descriptor(info); });
    report("FI_OPT_MIN_MULTI_RECV", info, [&](Pair&) {
        fi_close(&Side{info, FI_WAIT_NONE, 8192}.endpoint->fid);
        return "is right";
    });
    fi_freeinfo(info);
}

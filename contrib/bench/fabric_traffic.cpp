// Usage: ferry_run -n 2 fabric_traffic [BYTES]...
// What `ferry_perf traffic --json` does, through libfabric's tagged calls as an MPI uses them. A context of ferry's
// only carries the names at the start.
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <ferry/ferry.hpp>

#include "standalone.hpp"

namespace {

using namespace ferry::perf;

void check(long result) {
    if (result < 0) {
        throw std::runtime_error{fi_strerror(static_cast<int>(-result))};
    }
}

class Messages {
public:
    Messages(Bytes source, Bytes destination) : source_{source}, destination_{destination} {
        fi_info* const hints = fi_allocinfo();
        hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
        hints->ep_attr->type = FI_EP_RDM;
        hints->domain_attr->threading = FI_THREAD_DOMAIN;
        fi_info* info = nullptr;
        fid_fabric* fabric = nullptr;
        fid_domain* domain = nullptr;
        fi_av_attr names{};
        fi_cq_attr completions{};
        completions.format = FI_CQ_FORMAT_TAGGED;
        check(fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints, &info));
        check(fi_fabric(info->fabric_attr, &fabric, nullptr));
        check(fi_domain(fabric, info, &domain, nullptr));
        check(fi_av_open(domain, &names, &vector_, nullptr));
        check(fi_cq_open(domain, &completions, &queue_, nullptr));
        check(fi_endpoint(domain, info, &endpoint_, nullptr));
        check(fi_ep_bind(endpoint_, &vector_->fid, 0));
        check(fi_ep_bind(endpoint_, &queue_->fid, FI_TRANSMIT | FI_RECV));
        check(fi_enable(endpoint_));
        inject_size_ = info->tx_attr->inject_size;
    }
    Messages(const Messages&) = delete;
    Messages& operator=(const Messages&) = delete;
    ~Messages() { fi_close(&endpoint_->fid); }

    void connect(ferry::Context& job) {
        std::array<char, FI_NAME_MAX> name{};
        std::size_t size = name.size();
        check(fi_getname(&endpoint_->fid, name.data(), &size));
        check(fi_av_insert(vector_, job.exchange(name).at(1 - job.rank()).data(), 1, &other_, 0, nullptr));
    }

    void post_send(Bytes data) {
        const bool injects = data.size() <= inject_size_;
        ssize_t result = 0;
        do {
            result = injects ? fi_tinjectdata(endpoint_, data.data(), data.size(), 0, other_, 1)
                             : fi_tsenddata(endpoint_, data.data(), data.size(), nullptr, 0, other_, 1, nullptr);
        } while (result == -FI_EAGAIN && (poll(), true));
        check(result);
        pending_ += injects ? 0 : 1;
    }
    void post_receive(Bytes buffer) {
        check(fi_trecv(endpoint_, buffer.data(), buffer.size(), nullptr, other_, 1, 0, nullptr));
        ++pending_;
    }
    void wait_all() {
        while (pending_ != 0) {
            poll();
        }
    }
    void send(Bytes data) {
        post_send(data);
        wait_all();
    }
    void receive(Bytes buffer) {
        post_receive(buffer);
        wait_all();
    }

    // libfabric has no strides, so its users pack.
    void send_column() {
        for (std::size_t row = 0; row < Column::words; ++row) {
            std::memcpy(&packed_[row], &source_[row * Column::stride * 8], 8);
        }
        send(std::as_writable_bytes(std::span{packed_}));
    }
    void receive_column() {
        receive(std::as_writable_bytes(std::span{packed_}));
        for (std::size_t row = 0; row < Column::words; ++row) {
            std::memcpy(&destination_[row * Column::stride * 8], &packed_[row], 8);
        }
    }

    void probe() {
        const fi_msg_tagged message{nullptr, nullptr, 0, other_, 2, 0, nullptr, 0};
        check(fi_trecvmsg(endpoint_, &message, FI_PEEK));
        fi_cq_err_entry nothing{};
        fi_cq_read(queue_, &nothing, 1);
        check(fi_cq_readerr(queue_, &nothing, 0));
    }

private:
    void poll() {
        if (const ssize_t count = fi_cq_read(queue_, entries_.data(), entries_.size()); count != -FI_EAGAIN) {
            check(count);
            pending_ -= count;
        }
    }

    Bytes source_;
    Bytes destination_;
    fid_av* vector_ = nullptr;
    fid_cq* queue_ = nullptr;
    fid_ep* endpoint_ = nullptr;
    fi_addr_t other_ = 0;
    std::size_t inject_size_ = 0;
    ssize_t pending_ = 0;
    std::array<fi_cq_tagged_entry, 16> entries_{};
    std::vector<std::uint64_t> packed_ = std::vector<std::uint64_t>(Column::words);
};

void run(const std::vector<std::size_t>& sizes) {
    ferry::Context job;
    const Bytes source = allocate(Traffic<Messages>::buffer_size(sizes));
    const Bytes destination = allocate(source.size());
    Messages messages{source, destination};
    messages.connect(job);
    Traffic patterns{messages, job.rank() == 0, source, destination, sizes};
    FloorLines floor{map_floor_lines(job.exchange(create_floor_lines()).at(0))};
    patterns.measure(9, 0, &floor);
    if (job.rank() == 0) {
        std::ranges::for_each(patterns.works, print);
    }
    job.barrier();
}

}  // namespace

int main(int count, char** words) {
    try {
        run(sizes_in({words + 1, words + count}));
        return 0;
    } catch (const std::exception& problem) {
        std::fprintf(stderr, "fabric_traffic: %s\n", problem.what());
        return 1;
    }
}

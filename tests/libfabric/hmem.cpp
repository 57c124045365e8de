// FI_HMEM, on the double of the CUDA driver.
#include "gpu/driver_calls.hpp"
#include "libfabric/node.hpp"

using namespace ferry::test;

namespace {

/// A buffer on the GPU, registered as fi_mr(3) asks.
struct OnGpu {
    OnGpu(const Node& node, const Data& data, std::uint64_t key, std::uint64_t access = FI_SEND | FI_RECV)
        : size{data.size()} {
        must(DRIVER(cuMemAlloc)(&address, size));
        copy_and_wait(start(), data.data(), size);
        const iovec whole{start(), size};
        fi_mr_attr attributes{.mr_iov = &whole, .iov_count = 1, .access = access, .requested_key = key};
        attributes.iface = FI_HMEM_CUDA;
        region = opened<fid_mr>([&](auto** made) { return fi_mr_regattr(node.domain.get(), &attributes, 0, made); });
    }
    OnGpu(const OnGpu&) = delete;
    OnGpu& operator=(const OnGpu&) = delete;
    ~OnGpu() {  // NOLINT(bugprone-exception-escape): the driver is there by now
        region.reset();
        DRIVER(cuMemFree)(address);
    }

    [[nodiscard]] unsigned char* start() const { return reinterpret_cast<unsigned char*>(address); }
    [[nodiscard]] void* descriptor() const { return fi_mr_desc(region.get()); }
    [[nodiscard]] Data read() const {
        Data data(size);
        copy_and_wait(data.data(), start(), size);
        return data;
    }

    CUdeviceptr address = 0;
    std::size_t size;
    Owned<fid_mr> region;
};

struct GpuPair {
    explicit GpuPair(int mr_mode)
        : a{{.caps = Options{}.caps | FI_HMEM, .threading = FI_THREAD_SAFE, .mr_mode = mr_mode}},
          b{{.caps = Options{}.caps | FI_HMEM, .mr_mode = mr_mode}} {
        start_cuda_on(0);
    }

    Node a;
    Node b;
    fi_addr_t to_b = a.insert(Node::name_of(b.ep));
    fi_addr_t to_a = b.insert(Node::name_of(a.ep));
};

}  // namespace

TEST_CASE("FI_HMEM is granted when it is asked for, for CUDA alone", "[.hmem]") {
    CHECK((Node{}.info->caps & FI_HMEM) == 0);
    const GpuPair pair{FI_MR_HMEM | FI_MR_ALLOCATED};
    CHECK((pair.a.info->tx_attr->caps & pair.a.info->rx_attr->caps & FI_HMEM) != 0);
    CHECK(pair.a.info->domain_attr->mr_mode == FI_MR_HMEM);
    Data data(8);
    const iovec whole{data.data(), data.size()};
    fi_mr_attr attributes{.mr_iov = &whole, .iov_count = 1, .access = FI_SEND};
    attributes.iface = FI_HMEM_ROCR;
    fid_mr* region = nullptr;
    CHECK(fi_mr_regattr(pair.a.domain.get(), &attributes, 0, &region) == -FI_ENOSYS);
}

TEST_CASE("with FI_MR_HMEM, the driver is asked nothing until a device's buffer is registered", "[.hmem]") {
    const GpuPair pair{FI_MR_HMEM};
    const long long before = double_count("cuPointerGetAttributes");
    const Data sent = pattern(100000, 1);
    Data received(sent.size());
    REQUIRE(fi_trecv(pair.b.ep, received.data(), received.size(), nullptr, pair.to_a, 5, 0, context(1)) == 0);
    Node::post([&] { return fi_tsend(pair.a.ep, sent.data(), sent.size(), nullptr, pair.to_b, 5, context(2)); });
    pair.b.expect(1);
    pair.a.expect(2);
    CHECK(received == sent);
    CHECK(double_count("cuPointerGetAttributes") == before);
}

TEST_CASE("messages go from and to a GPU, tagged, plain and injected", "[.hmem]") {
    const GpuPair pair{GENERATE(0, FI_MR_HMEM)};
    const std::size_t size = GENERATE(1, 4000, 1500000);
    const Data data = pattern(size, 2);
    const OnGpu source{pair.a, data, 1};
    const std::array destinations{OnGpu{pair.b, Data(size), 1}, OnGpu{pair.b, Data(size), 2},
                                  OnGpu{pair.b, Data(1), 3}};
    const auto& [tagged, plain, injected] = destinations;
    REQUIRE(fi_trecv(pair.b.ep, tagged.start(), size, tagged.descriptor(), pair.to_a, 5, 0, context(1)) == 0);
    Node::post(
        [&] { return fi_tsend(pair.a.ep, source.start(), size, source.descriptor(), pair.to_b, 5, context(2)); });
    pair.b.expect(1);
    pair.a.expect(2);
    CHECK(tagged.read() == data);

    Node::post([&] { return fi_send(pair.a.ep, source.start(), size, source.descriptor(), pair.to_b, context(4)); });
    REQUIRE(fi_recv(pair.b.ep, plain.start(), size, plain.descriptor(), pair.to_a, context(3)) == 0);
    pair.b.expect(3);
    pair.a.expect(4);
    CHECK(plain.read() == data);

    Node::post([&] { return fi_tinject(pair.a.ep, source.start(), 1, pair.to_b, 6); });
    REQUIRE(fi_trecv(pair.b.ep, injected.start(), 1, injected.descriptor(), pair.to_a, 6, 0, context(5)) == 0);
    pair.b.expect(5);
    CHECK(injected.read()[0] == data[0]);
}

TEST_CASE("reads and writes take a GPU's memory at either end, in one buffer or several", "[.hmem]") {
    const GpuPair pair{FI_MR_HMEM};
    const std::size_t size = GENERATE(2, 1500000);
    const Data data = pattern(size, 3);
    const OnGpu source{pair.a, data, 1};
    const OnGpu back{pair.a, Data(size), 2};
    const OnGpu window{pair.b, Data(size), 7, FI_REMOTE_READ | FI_REMOTE_WRITE};
    Data host_window(size);
    const Owned<fid_mr> exposed = pair.b.expose(host_window.data(), size, 8);
    const long long host_copies = double_count("host copies");
    for (const std::uint64_t key : {7, 8}) {
        Node::post([&] {
            return fi_write(pair.a.ep, source.start(), size, source.descriptor(), pair.to_b, 0, key, context(1));
        });
        pair.a.expect(1);
        CHECK((double_count("host copies") == host_copies) == (key == 7 && std::getenv("FERRY_MCA_btl") == nullptr));
    }
    CHECK(window.read() == data);
    CHECK(host_window == data);

    Data on_host(size);
    Node::post([&] { return fi_read(pair.a.ep, on_host.data(), size, nullptr, pair.to_b, 0, 7, context(2)); });
    pair.a.expect(2);
    CHECK(on_host == data);
    const std::array halves{iovec{back.start(), size / 2}, iovec{back.start() + size / 2, size / 2}};
    Node::post([&] { return fi_readv(pair.a.ep, halves.data(), nullptr, 2, pair.to_b, 0, 7, context(3)); });
    pair.a.expect(3);
    CHECK(back.read() == data);
}

TEST_CASE("an atomic takes its operands, its results and its target on a GPU", "[.hmem]") {
    const GpuPair pair{FI_MR_HMEM};
    const OnGpu operands{pair.a, {1, 2, 3}, 1};
    const OnGpu results{pair.a, Data(3), 2};
    const OnGpu window{pair.b, {10, 20, 30}, 7, FI_REMOTE_READ | FI_REMOTE_WRITE};
    Node::post([&] {
        return fi_fetch_atomic(pair.a.ep, operands.start(), 3, operands.descriptor(), results.start(),
                               results.descriptor(), pair.to_b, 0, 7, FI_UINT8, FI_SUM, context(1));
    });
    pair.a.expect(1);
    CHECK(results.read() == Data{10, 20, 30});
    CHECK(window.read() == Data{11, 22, 33});
}

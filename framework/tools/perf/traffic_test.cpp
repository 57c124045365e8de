// The patterns of traffic.hpp through ferry's API, and a few that only ferry has.
#include "tools/perf/tests.hpp"

namespace ferry::perf {
namespace {

constexpr Tag data_tag = 1;
constexpr Tag unused_tag = 2;
constexpr HandlerId ping{Bench::first_free_handler};

std::vector<std::span<std::byte>> column_of(std::span<std::byte> matrix) {
    std::vector<std::span<std::byte>> words;
    words.reserve(Column::words);
    for (std::size_t row = 0; row < Column::words; ++row) {
        words.push_back(matrix.subspan(row * Column::stride * sizeof(std::uint64_t), sizeof(std::uint64_t)));
    }
    return words;
}

class TaggedMessages {
public:
    TaggedMessages(Bench& bench, std::span<std::byte> source, std::span<std::byte> destination)
        : worker_{bench.worker},
          filter_{bench.other, data_tag},
          gather_{column_of(source)},
          scatter_{column_of(destination)} {}

    template <class Data>
    void post_send(const Data& data) {
        while (worker_.try_tag_send(filter_.source, data_tag, data, all_) == Post::retry) [[unlikely]] {
            worker_.wait_any();
        }
    }

    template <class Buffer>
    void post_receive(const Buffer& buffer) {
        static_cast<void>(worker_.try_tag_receive(filter_, buffer, all_));
    }

    void wait_all() { worker_.wait(all_); }

    template <class Data>
    void send(const Data& data) {
        post_send(data);
        wait_all();
    }

    template <class Buffer>
    void receive(const Buffer& buffer) {
        post_receive(buffer);
        wait_all();
    }

    void send_column() { send(gather_); }
    void receive_column() { receive(scatter_); }

    void probe() {
        worker_.progress();
        static_cast<void>(worker_.try_probe({filter_.source, unused_tag}));
    }

private:
    Worker& worker_;
    Filter filter_;
    Gather gather_;
    Scatter scatter_;
    Completion all_;
};

/// A matrix on rank 1, into which rank 0 puts a column.
struct Matrix {
    Matrix(Bench& bench, const std::string& memory)
        : payload{bench.context, memory, Column::extent},
          region{bench.context, payload.bytes()},
          remote{bench.context.exchange(region.remote()).at(bench.peer).as<std::uint64_t>()} {}

    Payload payload;
    Region<> region;
    Remote<std::uint64_t> remote;
};

}  // namespace

std::vector<Work> traffic(Bench& bench) {
    const Options& options = bench.options;
    if (bench.context.size() != 2) {
        throw Error{FERRY_ERR_ARGUMENT, "traffic runs between exactly two ranks; start it with ferry_run -n 2"};
    }
    const bool leads = bench.context.rank() == 0;
    const std::size_t size = Traffic<TaggedMessages>::buffer_size(options.sizes);
    const Payload source{bench.context, options.memory, size};
    const Payload destination{bench.context, options.memory, size};
    TaggedMessages messages{bench, source.bytes(), destination.bytes()};
    Traffic patterns{messages, leads, source.bytes(), destination.bytes(), options.sizes};

    Group all{bench.worker};
    for (const std::size_t bytes : allreduce_sizes) {
        if (bytes <= size) {
            patterns.add("allreduce", bytes, [&, bytes] {
                const std::size_t count = bytes / sizeof(std::uint64_t);
                bench.worker.wait(all.allreduce(
                    AtomicOp::bit_or, {reinterpret_cast<const std::uint64_t*>(patterns.written(bytes).data()), count},
                    std::span{reinterpret_cast<std::uint64_t*>(destination.bytes().data()), count}));
                read_all(destination.bytes().first(bytes), patterns.value());
            });
        }
    }
    patterns.add("barrier", 0, [&] { bench.context.barrier(); });

    std::uint64_t arrived = 0;
    std::uint64_t awaited = 0;
    bench.worker.on(ping, [&](const Message& message) {
        ++arrived;
        if (!leads) {
            bench.answer(0, ping, bytes_of(arrived));
        } else if (message.as<std::uint64_t>() != arrived) {
            throw Error{FERRY_ERR_PROTOCOL, "verification failed: an active message was lost"};
        }
    });
    patterns.add("active", sizeof arrived, [&] {
        ++awaited;
        if (leads) {
            bench.worker.send(bench.peer, ping, bytes_of(awaited));
        }
        bench.wait_until([&] { return arrived >= awaited; });
    });

    const Shape shape{1, {{Column::words, Column::stride, Column::stride}}};
    const auto put_column = [&](const Matrix& matrix) {
        return [&] {
            if (leads) {
                bench.worker.wait(bench.worker.put(
                    matrix.remote, reinterpret_cast<const std::uint64_t*>(source.bytes().data()), shape));
            }
            leads ? messages.send(Bytes{}) : messages.receive(std::span<std::byte>{});
        };
    };
    const Matrix from_malloc{bench, "heap"};  // as --memory names them
    const Matrix on_heap{bench, "ferry"};
    patterns.add("strided-put", Column::words * sizeof(std::uint64_t), put_column(from_malloc));
    patterns.add("strided-put-heap", Column::words * sizeof(std::uint64_t), put_column(on_heap));

    constexpr std::size_t rounds = 9;
    patterns.measure(rounds, (options.iterations + rounds - 1) / rounds,
                     bench.floor.lines ? &*bench.floor.lines : nullptr);
    bench.context.barrier();
    return std::move(patterns.works);
}

}  // namespace ferry::perf

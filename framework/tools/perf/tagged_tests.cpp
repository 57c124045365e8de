#include "tools/perf/tests.hpp"

namespace ferry::perf {
namespace {

constexpr Tag ping = 1;
constexpr Tag pong = 2;
constexpr Tag first_filler = 16;
constexpr std::uint8_t written_value = 7;  // always the same, since earlier sends may still be reading the source

/// Fills the posted-receive and unexpected-message queues of ranks 0 and 1 with entries of distinct tags.
class QueueFillers {
public:
    explicit QueueFillers(Bench& bench) : bench_{bench}, count_{bench.context.rank() <= 1 ? bench.options.queued : 0} {
        for (Tag index = 0; index < count_; ++index) {
            static_cast<void>(
                bench.worker.try_tag_receive({bench.other, first_filler + count_ + index}, {}, receives_));
            while (bench.worker.try_tag_send(bench.other, first_filler + index, {}, sends_) == Post::retry) {
                bench.worker.wait_any();
            }
        }
    }

    Result after(Result result) {
        for (Tag index = 0; index < count_; ++index) {
            bench_.worker.wait(bench_.worker.tag_receive({bench_.other, first_filler + index}, {}));
        }
        bench_.worker.wait(sends_);
        return result;
    }

private:
    Bench& bench_;
    std::uint64_t count_;
    Completion receives_;
    Completion sends_;
};

/// One direction of a stream of messages with one tag.
class Flow {
public:
    /// Up to `depth` messages may be outstanding before finish(). Unless they are verified, they share their buffers.
    Flow(Bench& bench, Tag tag, std::size_t size, std::size_t depth = 1)
        : worker_{bench.worker},
          filter_{bench.other, tag},
          size_{size},
          verifies_{bench.options.verify},
          use_{bench.options.use},
          sources_{bench.context, bench.options.memory, size * (verifies_ ? depth : 1)},
          destinations_{bench.context, bench.options.memory, size * (verifies_ ? depth : 1)},
          envelopes_(depth) {}

    void send() {
        const std::span<std::byte> source = slot(sources_, sent_);
        if (verifies_) [[unlikely]] {
            fill(source, serial(sent_++));
        } else if (use_ != Use::untouched) {
            std::memset(source.data(), written_value, source.size());
        }
        while (worker_.try_tag_send(filter_.source, filter_.tag, source, completion_) == Post::retry) [[unlikely]] {
            worker_.wait_any();
        }
    }

    void receive() {
        Envelope& envelope = envelopes_[verifies_ ? posted_ % envelopes_.size() : 0];
        static_cast<void>(worker_.try_tag_receive(filter_, slot(destinations_, posted_), completion_, &envelope));
        ++posted_;
    }

    void finish() {
        worker_.wait(completion_);
        for (; checked_ < posted_; ++checked_) {
            if (verifies_) [[unlikely]] {
                verify(slot(destinations_, checked_).first(envelopes_[checked_ % envelopes_.size()].size), size_,
                       serial(checked_));
            } else if (use_ == Use::written_and_read) {
                read_all(destinations_.bytes(), written_value);
            }
        }
    }

private:
    [[nodiscard]] std::span<std::byte> slot(const Payload& payload, std::uint64_t index) const {
        return verifies_ ? payload.bytes().subspan(index % envelopes_.size() * size_, size_) : payload.bytes();
    }
    [[nodiscard]] std::uint64_t serial(std::uint64_t index) const { return index * first_filler + filter_.tag; }

    Worker& worker_;
    Filter filter_;
    std::size_t size_;
    bool verifies_;
    Use use_;
    Payload sources_;
    Payload destinations_;
    std::vector<Envelope> envelopes_;
    Completion completion_;
    std::uint64_t sent_ = 0;
    std::uint64_t posted_ = 0;
    std::uint64_t checked_ = 0;
};

}  // namespace

Result tag_lat(Bench& bench, std::size_t size) {
    QueueFillers fillers{bench};
    Flow pings{bench, ping, size};
    Flow pongs{bench, pong, size};
    const auto answer = [&](std::uint64_t iterations) {
        for (std::uint64_t done = 0; done < iterations; ++done) {
            pings.receive();
            pings.finish();
            pongs.send();
            if (bench.peer != 0) {
                pongs.finish();
            }
        }
    };
    const auto round = [&](std::uint64_t iterations) {
        return timed([&] {
            for (std::uint64_t done = 0; done < iterations; ++done) {
                pings.send();
                if (bench.peer == 0) {
                    answer(1);
                }
                pongs.receive();
                pings.finish();
                pongs.finish();
            }
        });
    };
    return fillers.after(bench.measure(
        size, {.operation = "tag-send", .round = round, .transfers_per_iteration = 2, .partner = answer}));
}

// In batches, of which two are under way at any time.
Result tag_stream(Bench& bench, std::size_t size) {
    const std::uint64_t batch = std::clamp<std::size_t>((std::size_t{8} << 20U) / (size + 1), 1, 64);
    QueueFillers fillers{bench};
    Flow even{bench, ping, size, batch};
    Flow odd{bench, ping, size, batch};
    const auto run = [&](std::uint64_t iterations) {
        for (std::uint64_t done = 0; done < iterations; done += batch) {
            Flow& flow = done / batch % 2 == 0 ? even : odd;
            const std::uint64_t count = std::min(batch, iterations - done);
            flow.finish();
            for (std::uint64_t left = bench.context.rank() == bench.peer ? count : 0; left != 0; --left) {
                flow.receive();
            }
            for (std::uint64_t left = bench.context.rank() == 0 ? count : 0; left != 0; --left) {
                flow.send();
            }
        }
        even.finish();
        odd.finish();
        if (bench.context.rank() == bench.peer) {
            bench.worker.wait(bench.worker.tag_send(0, pong, {}));
        }
    };
    const auto round = [&](std::uint64_t iterations) {
        return timed([&] {
            run(iterations);
            bench.worker.wait(bench.worker.tag_receive({bench.peer, pong}, {}));
        });
    };
    return fillers.after(bench.measure(size, {.operation = "tag-send", .round = round, .partner = run}));
}

}  // namespace ferry::perf

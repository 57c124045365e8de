// A seeded mix of sends, receives, probes and cancellations, against MPI's rules written as two lists. Each rank orders
// its messages from the others and waits until they have arrived, so that the order of arrival is known.
#include <deque>
#include <list>
#include <random>

#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr HandlerId order_id = first_id;
constexpr HandlerId arrived_id = second_id;

struct Letter {
    Rank source;
    Rank target;
    Tag tag;
    std::size_t size;
    std::uint64_t serial;
    SendMode mode;
};

struct Request {
    Filter filter;
    std::vector<std::byte> buffer;
    std::optional<Letter> letter{};  // by the model
    Envelope envelope{};
    std::vector<ferry_status> ends{};
    Completion completion{[this](ferry_status status) { ends.push_back(status); }};
};

bool accepts(const Filter& filter, const Letter& letter) {
    return (filter.source == any_source || filter.source.rank == letter.source) &&
           (filter.tag & filter.mask) == (letter.tag & filter.mask);
}

class Play {
public:
    Play(Job& job, std::uint64_t seed, std::size_t largest)
        : job_{job}, random_{seed * 100 + job.rank}, largest_{largest} {
        job.worker.on(order_id, [this](const Message& message) { orders_.push_back(message.as<Letter>()); });
        job.worker.on(arrived_id, [this](const Message&) { --on_their_way_; });
        job.worker.on(last_id, [this](const Message&) { ++finished_; });
        job.context.barrier();
    }

    // Long runs of one kind let either queue grow.
    void step(int index) {
        const std::uint64_t choice = random_() % 20;
        if (choice < (index / 40 % 2 == 0 ? 9U : 2U)) {
            order_burst();
        } else if (choice < 17) {
            receive(random_filter(), choice % 5 == 0);
        } else if (choice < 19) {
            probe(random_filter());
        } else if (!posted_.empty()) {
            cancel(std::next(posted_.begin(), static_cast<std::ptrdiff_t>(random_() % posted_.size())));
        }
    }

    void finish() {
        while (!posted_.empty()) {
            cancel(posted_.begin());
        }
        while (!unexpected_.empty()) {
            receive(Filter::all_from(any_source), false);
        }
        for (Request& request : requests_) {
            serve_until([&] { return !request.ends.empty(); });
            check(request);
        }
        for (Rank rank = 0; rank < job_.context.size(); ++rank) {
            job_.worker.send(rank, last_id);
        }
        serve_until([&] { return finished_ == job_.context.size(); });
        job_.worker.wait(sent_, patience);
        job_.settle();
    }

private:
    Tag random_tag() { return random_() % 3 << 62U | random_() % 3; }
    Rank random_rank() { return static_cast<Rank>(random_() % job_.context.size()); }

    Filter random_filter() {
        constexpr std::array masks{~Tag{0}, ~Tag{0}, Tag{0}, Tag{3}, Tag{3} << 62U, Tag{1} << 63U | 1};
        return {random_() % 3 == 0 ? any_source : Peer{random_rank()}, random_tag(),
                masks.at(random_() % masks.size())};
    }

    void order_burst() {
        const Rank source = random_rank();
        for (std::uint64_t left = 1 + random_() % 3; left != 0; --left) {
            const std::size_t size = random_() % (largest_ >> random_() % 3 * 6 | 1);
            const Letter letter{source, job_.rank, random_tag(),
                                size,   random_(), random_() % 8 == 0 ? SendMode::synchronous : SendMode::standard};
            job_.worker.send(source, order_id, bytes_of(letter));
            ++on_their_way_;
            const auto match =
                std::ranges::find_if(posted_, [&](const Request* one) { return accepts(one->filter, letter); });
            if (match != posted_.end()) {
                (*match)->letter = letter;
                posted_.erase(match);
            } else {
                unexpected_.push_back(letter);
            }
        }
        serve_until([&] { return on_their_way_ == 0; });
    }

    void serve_until(const std::function<bool()>& condition) {
        while (!condition()) {
            await(job_.worker, [&] { return !orders_.empty() || condition(); });
            for (; !orders_.empty(); orders_.pop_front()) {
                const Letter letter = orders_.front();
                const auto& payload = payloads_.emplace_back(pattern(letter.size, letter.serial));
                await(job_.worker, [&] {
                    return job_.worker.try_tag_send(letter.target, letter.tag, payload, sent_, letter.mode) !=
                           Post::retry;
                });
                job_.worker.send(letter.target, arrived_id);
            }
        }
    }

    std::list<Letter>::iterator waiting_for(const Filter& filter) {
        return std::ranges::find_if(unexpected_, [&](const Letter& letter) { return accepts(filter, letter); });
    }

    void receive(const Filter& filter, bool by_claim) {
        Request& request = requests_.emplace_back();
        request.filter = filter;
        request.buffer.resize(random_() % 8 == 0 ? random_() % 100 : largest_);
        if (const auto letter = waiting_for(filter); letter != unexpected_.end()) {
            request.letter = *letter;
            unexpected_.erase(letter);
        } else {
            posted_.push_back(&request);
        }
        Post post = Post::done;
        const Outcome outcome = outcome_of([&] {
            if (const auto claimed = by_claim ? job_.worker.try_claim(filter) : std::nullopt) {
                request.envelope = claimed->envelope;
                post = job_.worker.try_redeem(*claimed, request.buffer, request.completion);
            } else {
                post = job_.worker.try_tag_receive(filter, request.buffer, request.completion, &request.envelope);
            }
        });
        if (post != Post::posted) {
            request.ends.push_back(outcome.status);
        }
    }

    void probe(const Filter& filter) {
        const auto letter = waiting_for(filter);
        const std::optional<Envelope> found = job_.worker.try_probe(filter);
        REQUIRE(found.has_value() == (letter != unexpected_.end()));
        CHECK((!found || describes(*found, *letter)));
    }

    void cancel(std::list<Request*>::iterator request) {
        CHECK(job_.worker.cancel((*request)->completion) == 1);
        posted_.erase(request);
    }

    static bool describes(const Envelope& envelope, const Letter& letter) {
        return envelope.source == Peer{letter.source} && envelope.tag == letter.tag && envelope.size == letter.size;
    }

    static void check(const Request& request) {
        if (!request.letter) {
            CHECK(request.ends == std::vector{FERRY_ERR_CANCELLED});
            CHECK(std::ranges::count(request.buffer, std::byte{}) == std::ssize(request.buffer));
            return;
        }
        const Letter& letter = *request.letter;
        const std::size_t size = std::min(letter.size, request.buffer.size());
        CHECK(request.ends == std::vector{size < letter.size ? FERRY_ERR_TRUNCATED : FERRY_DONE});
        CHECK(describes(request.envelope, letter));
        CHECK(same(Bytes{request.buffer}.first(size), Bytes{pattern(letter.size, letter.serial)}.first(size)));
    }

    Job& job_;
    std::mt19937_64 random_;
    std::size_t largest_;
    std::list<Request*> posted_;
    std::list<Letter> unexpected_;
    std::deque<Request> requests_;
    std::deque<Letter> orders_;
    std::vector<std::vector<std::byte>> payloads_;
    Completion sent_;
    int on_their_way_ = 0;
    std::uint32_t finished_ = 0;
};

}  // namespace

TEST_CASE("a random mix of sizes, tags and wildcards matches as the reference model does") {
    const bool cramped = GENERATE(false, true);
    const std::string prefix = "btl_" + component_under_test() + "_";
    const Parameters roomy =
        with_buffered_limit({{"btl_base_stripe_from", "16k"}, {prefix + "eager_limit", "8k"}}, "32k");
    Parameters parameters = cramped ? smallest_queues() : roomy;
    parameters.insert(parameters.end(), {{prefix + "rdma_from", cramped ? "300" : "40k"},
                                         {prefix + "runt_size", cramped ? "500" : "10k"},
                                         {"btl_base_unexpected_limit", cramped ? "6k" : "1M"}});
    Job job{parameters};
    const char* const chosen = std::getenv("FERRY_TEST_SEED");
    const std::uint64_t seed =
        chosen != nullptr ? std::stoull(chosen)
                          : std::hash<std::string_view>{}(job.context.parameter(prefix + "flags").value) % 1000;
    INFO("FERRY_TEST_SEED=" << seed << (cramped ? ", cramped" : ""));
    Play play{job, seed, cramped ? 1500U : 100000U};
    for (int index = 0; index < 160; ++index) {
        play.step(index);
    }
    play.finish();
    CHECK(job.carried("tag-receive", "eager").count != 0);
    CHECK(job.carried("tag-receive", "eager").count < job.carried("tag-receive").count);
    CHECK(job.warnings.empty());
}

// Players mix all operations at random, end their regions and leases under each other's feet, and poison whatever ferry
// gives back. This process is their referee: it has no context, and pauses them, kills one and keeps the time.
//
// A seed fixes the dice but not the timing, so a fault may take a few replays to show again.
//   FERRY_TEST_SEED   plays this seed only
//   FERRY_TEST_SEEDS  plays this many seeds, in place of as many as fit into two seconds
//   FERRY_TEST_STEPS  each player's steps for each seed
#include <sys/prctl.h>
#include <sys/wait.h>

#include <thread>

#include "faults/random/accesses.hpp"
#include "faults/random/messages.hpp"
#include "harness/confine.hpp"

using namespace ferry;
using namespace ferry::test;
using namespace ferry::test::mix;

namespace {

constexpr std::array protocols{"auto", "rendezvous-write", "streamed", "rendezvous-read", "runting-read"};

class Game {
public:
    Game(Player& player, Directories& directories)
        : player_{player}, messages_{player}, owner_{player, directories[player.me]}, accesses_{player, directories} {
        const ferry_error_handler hear = [](void* game, ferry_peer peer, ferry_status status, const char* text) {
            static_cast<Game*>(game)->on_error(peer, status, text);
        };
        detail::check(ferry_set_error_handler(player.worker, hear, this));
    }

    void play() {
        meet(Phase::listening);
        // Only a peer that has been reached is sure to be missed.
        for (const std::size_t other : player_.others) {
            messages_.send(other, FERRY_REQUEST);
        }
        player_.await("first contact", [&] { return player_.under_way() == 0; });
        meet(Phase::playing);
        for (Seat& seat = player_.seat(); seat.step < player_.table.steps; ++seat.step) {
            Dice dice{player_.table.seed, player_.me, seat.step};
            player_.await("the wait for its turn", [&, spare = dice]() mutable {
                owner_.ambush(spare);
                return may_step();
            });
            step(dice);
            ferry_progress(player_.worker);
        }
        wind_down();
    }

private:
    // Nobody runs far ahead, so that all are in mid-traffic at once even where they share a processor.
    [[nodiscard]] bool may_step() const {
        return player_.under_way() - messages_.tagged_under_way() < 24 &&
               all_living([&](const Seat& other) { return player_.seat().step < other.step + 60; });
    }

    void step(Dice& dice) {
        std::size_t other = player_.others[dice.below(player_.others.size())];
        if (dead_[other] && !dice.one_in(8)) {
            other = other == player_.others.front() ? player_.others.back() : player_.others.front();
        }
        switch (dice.below(20)) {
            case 0: messages_.send(other, FERRY_ONE_WAY); break;
            case 1: messages_.send(other, FERRY_REQUEST); break;
            case 2:
            case 3: messages_.tag_send(other, dice); break;
            case 4:
            case 5:
            case 6: messages_.tag_receive(other, dice); break;
            case 7: messages_.cancel(other, dice); break;
            case 8: accesses_.flush(other); break;
            case 9: owner_.replace_one(dice); break;
            default: accesses_.start_one(other, dice);
        }
    }

    void wind_down() {
        meet(Phase::finished);
        Dice dice{player_.table.seed};
        player_.await("the wait for all to end", [&] {
            bool drained = true;
            for (const std::size_t other : player_.others) {
                drained &= messages_.drain(other, dice) && dead_[other] == player_.is_doomed(other);
            }
            return drained && player_.under_way() == 0;
        });
        owner_.end_all();
        meet(Phase::quiet);
        accesses_.check_ended_windows();
        player_.seat().doing = "ferry_worker_destroy";
        // Its flush may tell of a peer that has gone.
        const ferry_status status = ferry_worker_destroy(player_.worker);
        const auto refused = [&](std::size_t other) { return accesses_.is_late_refusal(other, status); };
        if (status != FERRY_ERR_PEER_FAILED && std::ranges::none_of(player_.others, refused)) {
            detail::check(status);
        }
        player_.buffers.keep_at_most(0);
    }

    void meet(Phase phase) {
        player_.seat().phase = phase;
        player_.await("the wait for the others",
                      [&] { return all_living([&](const Seat& other) { return other.phase >= phase; }); });
    }

    [[nodiscard]] bool all_living(const std::function<bool(const Seat&)>& holds) const {
        return std::ranges::all_of(player_.others, [&](std::size_t other) {
            return player_.is_doomed(other) || holds(player_.table.seats[other]);
        });
    }

    void on_error(Peer peer, ferry_status status, const char* text) {
        const std::size_t other = player_.index_of(peer);
        if (status == FERRY_ERR_PEER_FAILED &&
            (player_.is_doomed(other) || player_.table.seats[other].phase >= Phase::quiet)) {
            player_.require(!std::exchange(dead_[other], true), "a peer's end was told twice");
        } else if (!accesses_.is_late_refusal(other, status)) {
            player_.fail("the error handler heard '" + std::string{ferry_status_name(status)} + "' of player " +
                         std::to_string(other) + ": " + text);
        }
    }

    Player& player_;
    Messages messages_;
    Owner owner_;
    Accesses accesses_;
    std::array<bool, most_players> dead_{};
};

/// One seed, from the forks to the verdict.
class Round {
public:
    Round(std::uint64_t seed, std::size_t steps, bool in_threads)
        : table_{*new(&*shared_table_) Table{seed, steps, in_threads ? 2 : most_players}},
          directories_{*shared_directories_},
          in_threads_{in_threads},
          dice_{seed} {
        payload(0, 0);  // made once, and inherited
        for (std::size_t me = 0; me < (in_threads ? 1 : table_.players); ++me) {
            const pid_t pid = fork();
            REQUIRE(pid >= 0);
            if (pid == 0) {
                prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
                // Catch2's handlers would report a crash as if this were the referee.
                for (const int signal : {SIGSEGV, SIGABRT, SIGILL, SIGFPE}) {
                    static_cast<void>(std::signal(signal, SIG_DFL));
                }
                guarded(me, [&] { in_threads ? host_threads() : host_process(me); });
                _exit(0);
            }
            pids_[me] = pid;
        }
    }
    Round(const Round&) = delete;
    Round& operator=(const Round&) = delete;
    ~Round() {
        for (std::size_t player = 0; player < table_.players; ++player) {
            end(player);
        }
    }

    /// What went wrong, or nothing.
    std::string referee() {
        const std::size_t victim = dice_.below(table_.players);
        const std::size_t last_step = table_.steps / 2 + dice_.below(table_.steps / 4 + 1);
        std::size_t steps_seen = 0;
        auto deadline = Clock::now() + patience;
        while (std::ranges::any_of(pids_, [](pid_t pid) { return pid != 0; })) {
            std::this_thread::sleep_for(std::chrono::microseconds{500 + dice_.below(3000)});
            if (const std::string fault = reap(); !fault.empty()) {
                return fault;
            }
            if (const std::size_t steps = steps_taken(); steps != std::exchange(steps_seen, steps)) {
                deadline = Clock::now() + patience;
            } else if (Clock::now() > deadline) {
                return "nobody moves" + whereabouts();
            }
            if (const std::size_t player = dice_.below(table_.players); !in_threads_) {
                disturb(player, player == victim && table_.seats[player].step >= last_step);
            }
        }
        return {};
    }

private:
    // ---- In the players' processes ----

    void guarded(std::size_t me, const std::function<void()>& function) {
        try {
            function();
        } catch (const std::exception& error) {
            table_.fail(me, error.what());
        }
    }

    [[nodiscard]] Parameters parameters() const {
        return {{"btl_base_protocol", protocols[table_.seed % protocols.size()]}, {"btl_base_peer_timeout", "10"}};
    }

    static ferry_worker* make_worker(const Context& context) {
        ferry_worker* worker = nullptr;
        detail::check(ferry_worker_create(context.native(), 0, &worker));
        return worker;
    }

    void play(std::size_t me, const Context& context, ferry_worker* worker, const Player::Peers& peers) {
        table_.seats[me].doing = "its steps";
        Player player{table_, me, context.native(), worker, peers};
        Game game{player, directories_};
        guarded(me, [&] { game.play(); });
    }

    void host_process(std::size_t me) {
        Context context = make_context(parameters());
        ferry_worker* const worker = make_worker(context);
        Seat& mine = table_.seats[me];
        mine.address_size = context.address().size();
        copy(context.address().first(std::min(mine.address_size, mine.address.size())), mine.address);
        mine.phase = Phase::addressed;
        Player::Peers peers{};
        for (std::size_t other = 0; other < table_.players; ++other) {
            const Seat& seat = table_.seats[other];
            while (seat.phase == Phase::absent) {
                std::this_thread::sleep_for(1ms);
            }
            peers[other].rank = other == me ? 0 : context.add_peer(Bytes{seat.address}.first(seat.address_size));
        }
        play(me, context, worker, peers);
    }

    void host_threads() {
        Parameters settings = parameters();
        settings.emplace_back("btl", "self");
        const Context context{{.settings = settings, .workers = 2}};
        const std::array workers{make_worker(context), make_worker(context)};
        const Player::Peers peers{{{0, 0}, {0, 1}}};
        const std::jthread second{[&] { play(1, context, workers[1], peers); }};
        play(0, context, workers[0], peers);
    }

    // ---- In the referee ----

    // A victim is as often killed after a pause, when more has piled up.
    void disturb(std::size_t player, bool kills) {
        Seat& seat = table_.seats[player];
        if (seat.phase != Phase::playing || seat.doomed || seat.step == 0) {
            return;
        }
        if (!kills || dice_.one_in(2)) {
            kill(pids_[player], SIGSTOP);
            std::this_thread::sleep_for(std::chrono::microseconds{500 + dice_.below(4000)});
        }
        if (kills) {
            seat.doomed = true;
            end(player);
        } else {
            kill(pids_[player], SIGCONT);
        }
    }

    void end(std::size_t player) {
        if (const pid_t pid = std::exchange(pids_[player], 0); pid != 0) {
            kill(pid, SIGKILL);
            waitpid(pid, nullptr, 0);
        }
    }

    std::string reap() {
        for (std::size_t player = 0; player < table_.players; ++player) {
            int status = 0;
            if (pids_[player] == 0 || waitpid(pids_[player], &status, WNOHANG) <= 0) {
                continue;
            }
            pids_[player] = 0;
            if (WIFSIGNALED(status)) {
                return "process " + std::to_string(player) + " died: " + strsignal(WTERMSIG(status)) + whereabouts();
            }
            if (status != 0) {
                return (table_.has_complaint ? table_.complaint.data() : "a process has failed") + whereabouts();
            }
        }
        return {};
    }

    [[nodiscard]] std::size_t steps_taken() const {
        std::size_t steps = 0;
        for (const Seat& seat : table_.seats) {
            steps += seat.step;
        }
        return steps;
    }

    [[nodiscard]] std::string whereabouts() const {
        std::string text;
        for (std::size_t player = 0; player < table_.players; ++player) {
            const Seat& seat = table_.seats[player];
            const char* const doing = seat.doing;
            text += "\nplayer " + std::to_string(player) + (seat.doomed ? " was killed" : " was") + " at step " +
                    std::to_string(seat.step) + ", in " + (doing != nullptr ? doing : "its start");
        }
        return text;
    }

    Shared<Table> shared_table_;
    Shared<Directories> shared_directories_;
    Table& table_;
    Directories& directories_;
    bool in_threads_;
    Dice dice_;
    std::array<pid_t, most_players> pids_{};
};

std::optional<std::uint64_t> setting(const char* name) {
    const char* const text = std::getenv(name);
    return text != nullptr ? std::optional{std::stoull(text)} : std::nullopt;
}

void play_seeds(bool in_threads) {
    const std::optional<std::uint64_t> only = setting("FERRY_TEST_SEED");
    const std::optional<std::uint64_t> count = only ? 1 : setting("FERRY_TEST_SEEDS");
    const std::size_t steps = setting("FERRY_TEST_STEPS").value_or(700);
    const auto enough = Clock::now() + 2s;
    for (std::uint64_t played = 0; count ? played < *count : Clock::now() < enough; ++played) {
        const std::uint64_t seed = only.value_or(played);
        if (const std::string fault = Round{seed, steps, in_threads}.referee(); !fault.empty()) {
            FAIL("with FERRY_TEST_SEED=" << seed << ": " << fault);
        }
    }
}

}  // namespace

TEST_CASE("in a random mix among processes, what has ended is left alone", "[random]") { play_seeds(false); }

// It uses self whatever is under test, and the second tag keeps it out of most such runs.
TEST_CASE("in a random mix between two workers of a context, what has ended is left alone", "[random][smcuda]") {
    play_seeds(true);
}

// The rules of point-to-point messages: order, wildcards, modes, probes, cancelling and errors.
#include <algorithm>
#include <array>
#include <cstddef>

#include "mpi/world.hpp"

namespace {

constexpr std::array counts{0, 1, 7, 700, 9000, 300'000};

void post_send(const Words& words, int rank, int tag, MPI_Request& request, MPI_Comm group = MPI_COMM_WORLD) {
    MPI_Isend(words.data(), static_cast<int>(words.size()), MPI_INT64_T, rank, tag, group, &request);
}

void post_receive(Words& words, int rank, int tag, MPI_Request& request, MPI_Comm group = MPI_COMM_WORLD) {
    MPI_Irecv(words.data(), static_cast<int>(words.size()), MPI_INT64_T, rank, tag, group, &request);
}

Words receive(int count, int rank, int tag, MPI_Comm group = MPI_COMM_WORLD) {
    Words words(count);
    MPI_Recv(words.data(), count, MPI_INT64_T, rank, tag, group, MPI_STATUS_IGNORE);
    return words;
}

void wait(MPI_Request& request) { MPI_Wait(&request, MPI_STATUS_IGNORE); }

bool describes(const MPI_Status& status, int source, int tag, int count) {
    int found = -1;
    MPI_Get_count(&status, MPI_INT64_T, &found);
    return status.MPI_SOURCE == source && status.MPI_TAG == tag && found == count;
}

// Far more than any queue holds, and posted before the first receive.
void no_message_overtakes_another(const World& world) {
    constexpr int total = 3000;
    const auto count_of = [](int index) { return index % 500 == 3 ? counts.back() : counts[index % 4]; };
    std::vector<Words> sent(total);
    std::vector<MPI_Request> requests(total);
    for (int index = 0; index < total; ++index) {
        sent[index] = pattern(index, count_of(index));
        post_send(sent[index], world.next, index % 3, requests[index]);
    }
    for (int index = 0; index < total; ++index) {
        Words words(count_of(index));
        MPI_Status status;
        MPI_Recv(words.data(), count_of(index), MPI_INT64_T, index % 2 == 0 ? MPI_ANY_SOURCE : world.previous,
                 MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        require(describes(status, world.previous, index % 3, count_of(index)) && words == sent[index]);
    }
    MPI_Waitall(total, requests.data(), MPI_STATUSES_IGNORE);
}

void wildcards_keep_to_their_communicator_and_leave_collectives_alone(const World& world) {
    MPI_Comm reversed{};
    MPI_Comm_split(MPI_COMM_WORLD, 0, -world.rank, &reversed);
    int* largest_tag = nullptr;
    int found = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&largest_tag), &found);
    Words words(1);
    std::array<MPI_Request, 3> requests{};
    post_receive(words, MPI_ANY_SOURCE, MPI_ANY_TAG, requests[0], reversed);
    const Words stray = pattern(7, 1);
    post_send(stray, world.next, 0, requests[1]);
    MPI_Barrier(reversed);
    const Words mine = pattern(world.rank, 1);
    post_send(mine, world.size - 1 - world.next, *largest_tag, requests[2], reversed);
    MPI_Status status;
    MPI_Wait(requests.data(), &status);
    require(describes(status, world.size - 1 - world.previous, *largest_tag, 1) && words == pattern(world.previous, 1));
    require(receive(1, world.previous, 0) == stray);
    MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE);
    MPI_Comm_free(&reversed);
}

void a_synchronous_send_waits_for_its_receive(const World& world, int count) {
    const Words mine = pattern(world.rank, count);
    MPI_Request request{};
    MPI_Issend(mine.data(), count, MPI_INT64_T, world.next, 1, MPI_COMM_WORLD, &request);
    MPI_Probe(world.previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    int ended = 0;
    MPI_Test(&request, &ended, MPI_STATUS_IGNORE);
    require(ended == 0);
    MPI_Barrier(MPI_COMM_WORLD);
    require(receive(count, world.previous, 1) == pattern(world.previous, count));
    wait(request);
}

void a_buffered_send_needs_no_receive(const World& world, int count) {
    Words attached(count + MPI_BSEND_OVERHEAD);
    int bytes = static_cast<int>(attached.size() * sizeof attached[0]);
    MPI_Buffer_attach(attached.data(), bytes);
    Words mine = pattern(world.rank, count);
    MPI_Bsend(mine.data(), count, MPI_INT64_T, world.next, 1, MPI_COMM_WORLD);
    std::ranges::fill(mine, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    require(receive(count, world.previous, 1) == pattern(world.previous, count));
    void* detached = nullptr;
    MPI_Buffer_detach(static_cast<void*>(&detached), &bytes);
}

void persistent_requests_start_again(const World& world, int count) {
    Words mine(count);
    Words words(count);
    std::array<MPI_Request, 2> requests{};
    MPI_Recv_init(words.data(), count, MPI_INT64_T, world.previous, 1, MPI_COMM_WORLD, requests.data());
    MPI_Send_init(mine.data(), count, MPI_INT64_T, world.next, 1, MPI_COMM_WORLD, &requests[1]);
    for (int round = 0; round < 3; ++round) {
        std::ranges::copy(pattern(round, count), mine.begin());
        MPI_Startall(2, requests.data());
        MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
        require(words == mine);
    }
    MPI_Request_free(requests.data());
    MPI_Request_free(&requests[1]);
}

void a_freed_send_still_arrives(const World& world, int count) {
    const Words mine = pattern(world.rank, count);
    MPI_Request request{};
    post_send(mine, world.next, 1, request);
    MPI_Request_free(&request);
    require(receive(count, world.previous, 1) == pattern(world.previous, count));
    MPI_Barrier(MPI_COMM_WORLD);
}

void a_matched_probe_hides_its_message(const World& world, int count) {
    const std::array sent{pattern(1, count), pattern(2, count + 1)};
    std::array<MPI_Request, 2> requests{};
    post_send(sent[0], world.next, 4, requests[0]);
    post_send(sent[1], world.next, 4, requests[1]);
    MPI_Status status;
    for (int found = 0; found == 0;) {
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &status);
    }
    require(describes(status, world.previous, 4, count));
    MPI_Message message{};
    MPI_Mprobe(world.previous, 4, MPI_COMM_WORLD, &message, &status);
    require(describes(status, world.previous, 4, count));
    require(receive(count + 1, world.previous, 4) == sent[1]);
    Words words(count);
    MPI_Mrecv(words.data(), count, MPI_INT64_T, &message, &status);
    require(describes(status, world.previous, 4, count) && words == sent[0] && message == MPI_MESSAGE_NULL);
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
}

void derived_types_go_by_buffered_restarts_and_matched_receives(const World& world, int count) {
    constexpr int rounds = 3;
    MPI_Datatype every_other{};
    MPI_Type_vector(count, 1, 2, MPI_INT64_T, &every_other);
    MPI_Type_commit(&every_other);
    Words attached(rounds * (count + MPI_BSEND_OVERHEAD));
    int bytes = static_cast<int>(attached.size() * sizeof attached[0]);
    MPI_Buffer_attach(attached.data(), bytes);
    const Words mine = pattern(1, 2 * count);
    MPI_Request request{};
    MPI_Bsend_init(mine.data(), 1, every_other, world.next, 1, MPI_COMM_WORLD, &request);
    for (int round = 0; round < rounds; ++round) {
        MPI_Start(&request);
        wait(request);
    }
    for (int round = 0; round < rounds; ++round) {
        Words words(mine.size());
        MPI_Message message{};
        MPI_Mprobe(world.previous, 1, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(words.data(), 1, every_other, &message, MPI_STATUS_IGNORE);
        for (std::size_t index = 0; index < words.size(); index += 2) {
            require(words[index] == mine[index] && words[index + 1] == 0);
        }
    }
    MPI_Request_free(&request);
    void* detached = nullptr;
    MPI_Buffer_detach(static_cast<void*>(&detached), &bytes);
    MPI_Type_free(&every_other);
}

void a_struct_may_hold_pairs(const World& world) {
    struct Pair {
        double value;
        int index;
    };
    struct Record {
        std::array<Pair, 3> pairs;
        int last;
    };
    const std::array lengths{3, 1};
    const std::array<MPI_Aint, 2> places{0, offsetof(Record, last)};
    const std::array<MPI_Datatype, 2> types{MPI_DOUBLE_INT, MPI_INT};
    MPI_Datatype type{};
    MPI_Type_create_struct(2, lengths.data(), places.data(), types.data(), &type);
    MPI_Type_commit(&type);
    const Record mine{{{{0.5, 1}, {1.5, 2}, {2.5, 3}}}, world.rank};
    Record received{};
    MPI_Sendrecv(&mine, 1, type, world.next, 1, &received, 1, type, world.previous, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    require(received.pairs[2].value == 2.5 && received.pairs[2].index == 3 && received.last == world.previous);
    MPI_Type_free(&type);
}

void a_cancelled_receive_takes_nothing(const World& world, int count) {
    Words words(count);
    MPI_Request request{};
    post_receive(words, world.previous, 1, request);
    MPI_Cancel(&request);
    MPI_Status status;
    MPI_Wait(&request, &status);
    int cancelled = 0;
    MPI_Test_cancelled(&status, &cancelled);
    require(cancelled != 0);
    MPI_Barrier(MPI_COMM_WORLD);
    const Words mine = pattern(1, count);
    post_send(mine, world.next, 1, request);
    require(receive(count, world.previous, 1) == mine && words == Words(count));
    wait(request);
}

void a_message_that_is_too_long_is_an_error_and_stays_in_the_buffer(const World& world, int count) {
    const Words mine = pattern(1, 2 * count + 1);
    Words words(mine.size());
    MPI_Request request{};
    post_send(mine, world.next, 1, request);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int kind = 0;
    MPI_Error_class(MPI_Recv(words.data(), count, MPI_INT64_T, world.previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE),
                    &kind);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    require(kind == MPI_ERR_TRUNCATE && std::count(words.begin() + count, words.end(), 0) == count + 1);
    wait(request);
}

void a_rank_sends_to_itself(const World& world, int count) {
    const Words mine = pattern(1, count);
    MPI_Request request{};
    post_send(mine, world.rank, 1, request);
    require(receive(count, world.rank, 1) == mine);
    wait(request);
}

void an_intercommunicator_names_the_other_groups_ranks(const World& world) {
    MPI_Comm half{};
    MPI_Comm both{};
    MPI_Comm_split(MPI_COMM_WORLD, world.rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - world.rank % 2, 9, &both);
    if (const int partner = world.rank ^ 1; partner < world.size) {
        std::int64_t word = world.rank;
        MPI_Status status;
        MPI_Sendrecv_replace(&word, 1, MPI_INT64_T, partner / 2, 1, MPI_ANY_SOURCE, 1, both, &status);
        require(describes(status, partner / 2, 1, 1) && word == partner);
    }
    MPI_Comm_free(&both);
    MPI_Comm_free(&half);
}

}  // namespace

// Given an argument, it leaves out truncation, which ob1 gets wrong on any BTL.
int main(int arguments, char** /*words*/) {
    const World world;
    const auto run = [&](auto check, auto... more) {
        check(world, more...);
        MPI_Barrier(MPI_COMM_WORLD);
    };
    run(no_message_overtakes_another);
    run(wildcards_keep_to_their_communicator_and_leave_collectives_alone);
    run(an_intercommunicator_names_the_other_groups_ranks);
    run(a_struct_may_hold_pairs);
    for (const int count : counts) {
        run(a_synchronous_send_waits_for_its_receive, count);
        run(a_buffered_send_needs_no_receive, count);
        run(persistent_requests_start_again, count);
        run(a_freed_send_still_arrives, count);
        run(a_matched_probe_hides_its_message, count);
        run(derived_types_go_by_buffered_restarts_and_matched_receives, count);
        run(a_cancelled_receive_takes_nothing, count);
        run(a_rank_sends_to_itself, count);
        if (arguments == 1) {
            run(a_message_that_is_too_long_is_an_error_and_stays_in_the_buffer, count);
        }
    }
}

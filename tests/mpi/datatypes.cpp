// Point-to-point messages of every layout, on both sides of each protocol's limit.
#include <array>
#include <cstddef>

#include "mpi/world.hpp"

namespace {

struct Layout {
    int block;
    int stride;

    [[nodiscard]] int place(int index) const { return index / block * stride + index % block; }
    [[nodiscard]] MPI_Datatype type(int count) const {
        MPI_Datatype made{};
        MPI_Type_vector(count / block, block, stride, MPI_INT64_T, &made);
        MPI_Type_commit(&made);
        return made;
    }
    [[nodiscard]] Words spread(const Words& words) const {
        Words spread(place(static_cast<int>(words.size())), -1);
        for (int index = 0; const std::int64_t word : words) {
            spread[place(index++)] = word;
        }
        return spread;
    }
};

void pass_on(const World& world, Layout from, Layout to, int count, decltype(&MPI_Isend) send) {
    const Words source = from.spread(pattern(world.rank, count));
    Words destination = to.spread(Words(count, 0));
    MPI_Datatype sent = from.type(count);
    MPI_Datatype received = to.type(count);
    MPI_Request request{};
    send(source.data(), 1, sent, world.next, count, MPI_COMM_WORLD, &request);
    MPI_Recv(destination.data(), 1, received, world.previous, count, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(destination == to.spread(pattern(world.previous, count)));
    MPI_Type_free(&sent);
    MPI_Type_free(&received);
}

void structs_keep_their_members(const World& world) {
    struct Particle {
        char kind;
        double mass;
        std::int16_t charge;
        bool operator==(const Particle&) const = default;
    };
    const std::array lengths{1, 1, 1};
    const std::array<MPI_Aint, 3> places{offsetof(Particle, kind), offsetof(Particle, mass),
                                         offsetof(Particle, charge)};
    const std::array<MPI_Datatype, 3> members{MPI_CHAR, MPI_DOUBLE, MPI_INT16_T};
    MPI_Datatype type{};
    MPI_Type_create_struct(3, lengths.data(), places.data(), members.data(), &type);
    MPI_Type_commit(&type);
    const auto particles_of = [](int rank) {
        std::vector<Particle> particles(30'000);
        for (int index = 0; Particle & particle : particles) {
            particle = {static_cast<char>(index), index + 0.25 * rank, static_cast<std::int16_t>(rank - index)};
            ++index;
        }
        return particles;
    };
    std::vector<Particle> particles = particles_of(world.rank);
    MPI_Sendrecv_replace(particles.data(), static_cast<int>(particles.size()), type, world.next, 0, world.previous, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    require(particles == particles_of(world.previous));
    MPI_Type_free(&type);
}

// Far more than any ring holds, before anything is received.
void a_flood_keeps_its_order(const World& world) {
    constexpr int messages = 2000;
    const auto count_of = [](int index) { return index % 100 == 0 ? 20'000 : index * 37 % 1500; };
    std::vector<Words> sources;
    std::vector<MPI_Request> requests(messages);
    for (int index = 0; index < messages; ++index) {
        const Words& source = sources.emplace_back(pattern(index, count_of(index)));
        MPI_Isend(source.data(), count_of(index), MPI_INT64_T, world.next, 0, MPI_COMM_WORLD, &requests[index]);
    }
    for (int index = 0; index < messages; ++index) {
        MPI_Status status{};
        int count = 0;
        MPI_Probe(world.previous, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_INT64_T, &count);
        Words received(count);
        MPI_Recv(received.data(), count, MPI_INT64_T, world.previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        require(received == pattern(index, count_of(index)));
    }
    MPI_Waitall(messages, requests.data(), MPI_STATUSES_IGNORE);
}

}  // namespace

int main() {
    const World world;
    const std::array layouts{Layout{1, 1}, Layout{1, 2}, Layout{3, 7}};
    for (const int count : {0, 3, 33, 510, 2046, 4089, 4095, 4098, 8190, 8193, 150'000}) {
        for (const Layout from : layouts) {
            for (const Layout to : layouts) {
                pass_on(world, from, to, count, MPI_Isend);
            }
            pass_on(world, from, from, count, MPI_Issend);
        }
    }
    structs_keep_their_members(world);
    a_flood_keeps_its_order(world);
}

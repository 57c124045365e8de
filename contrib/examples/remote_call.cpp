// Each rank has the next one smooth a field. The values move from registered memory to registered memory, both ways.
#include <cstdio>

#include <ferry/serialization.hpp>

namespace {

struct Field {
    std::string name;
    ferry::rma_vector<double> values;

    template <class Archive>
    void serialize(Archive& archive) {
        archive(name, values);
    }
};

constexpr ferry::Procedure<Field(Field, double)> smooth{1};

}  // namespace

int main() try {
    ferry::Context context;
    ferry::Worker worker{context};
    ferry::Courier courier{worker, ferry::HandlerId{1}};

    courier.serve(smooth, [](Field field, double weight) {
        for (std::size_t index = 1; index < field.values.size(); ++index) {
            field.values[index] += weight * (field.values[index - 1] - field.values[index]);
        }
        return field;
    });

    Field field{"heat", {context, 1'000'000}};
    field.values[0] = 8;
    const ferry::Rank next = (context.rank() + 1) % context.size();
    field = courier.call(next, smooth, std::move(field), 0.5).get();

    std::printf("rank %u got %s back: %g %g %g ...\n", context.rank(), field.name.c_str(), field.values[0],
                field.values[1], field.values[2]);
    context.barrier();  // it serves the others meanwhile
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}

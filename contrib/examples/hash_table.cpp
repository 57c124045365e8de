// A hash table spread over all ranks, in the PGAS style: whoever inserts or looks up does all the work.
#include <cstdio>
#include <optional>

#include <ferry/ferry.hpp>

namespace {

class HashTable {
public:
    /// Collective.
    HashTable(ferry::Context& context, ferry::Worker& worker, std::size_t slots_per_rank)
        : worker_{worker},
          slots_{context, slots_per_rank},
          region_{context, slots_},
          all_{context.exchange(region_.remote())} {}

    /// False if the key is there already, or the table is full. No key is 0.
    bool insert(std::uint64_t key, double value) {
        for (std::size_t probe = 0; probe < capacity(); ++probe) {
            const ferry::Remote<Slot> slot = slot_for(key, probe);
            const std::uint64_t holder = worker_.wait(worker_.compare_swap(slot.member(&Slot::key), 0, key));
            if (holder == key) {
                return false;
            }
            if (holder == 0) {
                // A put completes remotely, so nobody sees the flag before the value.
                worker_.wait(worker_.put(slot.member(&Slot::value), std::span{&value, 1}));
                worker_.wait(worker_.fetch_add(slot.member(&Slot::filled), 1));
                return true;
            }
        }
        return false;
    }

    std::optional<double> find(std::uint64_t key) {
        for (std::size_t probe = 0; probe < capacity(); ++probe) {
            const ferry::Remote<Slot> slot = slot_for(key, probe);
            const std::uint64_t holder = load(slot.member(&Slot::key));
            if (holder == key && load(slot.member(&Slot::filled)) != 0) {
                return worker_.wait(worker_.get(slot.member(&Slot::value)));
            }
            if (holder == key || holder == 0) {
                break;
            }
        }
        return std::nullopt;
    }

private:
    struct Slot {
        std::uint64_t key;
        std::uint64_t filled;
        double value;
    };

    [[nodiscard]] std::size_t capacity() const { return all_.size() * slots_.size(); }

    [[nodiscard]] ferry::Remote<Slot> slot_for(std::uint64_t key, std::size_t probe) const {
        const std::size_t index = ((key * 0x9e3779b97f4a7c15 >> 32U) + probe) % capacity();
        return all_[index / slots_.size()] + index % slots_.size();
    }

    // A word that atomics change is read by one too.
    std::uint64_t load(const ferry::Remote<std::uint64_t>& word) { return worker_.wait(worker_.fetch_add(word, 0)); }

    ferry::Worker& worker_;
    ferry::Buffer<Slot> slots_;
    ferry::Region<Slot> region_;
    std::vector<ferry::Remote<Slot>> all_;
};

}  // namespace

int main() try {
    constexpr std::uint64_t keys = 500;
    ferry::Context context;
    ferry::Worker worker{context};
    HashTable squares{context, worker, 2 * keys / context.size() + 1};

    int won = 0;
    for (std::uint64_t key = 1; key <= keys; ++key) {  // all ranks race for every key
        won += squares.insert(key, static_cast<double>(key * key)) ? 1 : 0;
    }
    context.barrier();

    double sum = 0;
    for (std::uint64_t key = 1; key <= 2 * keys; ++key) {
        sum += squares.find(key).value_or(0);
    }
    std::printf("rank %u inserted %d and finds a sum of %.0f\n", context.rank(), won, sum);
    context.barrier();
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}

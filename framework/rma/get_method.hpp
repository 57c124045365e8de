// Chooses how to get a neighbour's message buffer: streamed through the ring by its owner, or read by a single copy.
//
// Which is faster depends on the kernel, the size and the distance between the cores, and a virtual machine's cores
// move. So now and then one real get is a trial of the other method. It is compared only with the get just before it,
// which is likely to have met the same conditions, and it takes several wins in a row to switch.
#pragma once

#include <cstdint>
#include <utility>

namespace ferry::rma {

enum class GetMethod : std::uint8_t { streamed, single_copy };

/// The choice for one peer and one class of sizes.
class GetMethodChoice {
public:
    static constexpr std::uint16_t gets_between_trials = 256;
    static constexpr std::uint16_t gets_before_first_trial = 32;
    static constexpr std::uint16_t gets_after_win = 3;
    static constexpr std::uint8_t wins_to_switch = 3;

    [[nodiscard]] GetMethod usual() const { return usual_; }

    GetMethod next() {
        if (until_trial_-- != 0) {
            return usual_;
        }
        until_trial_ = gets_between_trials;
        return usual_ == GetMethod::streamed ? GetMethod::single_copy : GetMethod::streamed;
    }

    /// Takes the time per byte of a get that used one method throughout. True if the usual method has changed.
    bool record(GetMethod method, float time) {
        // A single copy leaves part of each buffer in the other rank's cache, which the program pays for afterwards.
        const float cost = method == GetMethod::single_copy ? time * 1.25F : time;
        if (method == usual_) {
            // The lower of the last two, since an interrupt may have slowed one.
            const float before = std::exchange(last_cost_, cost);
            usual_cost_ = before != 0 && before < cost ? before : cost;
            return false;
        }
        wins_ = cost < 0.9F * usual_cost_ ? static_cast<std::uint8_t>(wins_ + 1) : 0;
        if (wins_ == wins_to_switch) {
            *this = {};
            usual_ = method;
            return true;
        }
        until_trial_ = wins_ != 0 ? gets_after_win : until_trial_;
        return false;
    }

private:
    float last_cost_ = 0;
    float usual_cost_ = 0;
    std::uint16_t until_trial_ = gets_before_first_trial;
    std::uint8_t wins_ = 0;
    GetMethod usual_ = GetMethod::streamed;
};

}  // namespace ferry::rma

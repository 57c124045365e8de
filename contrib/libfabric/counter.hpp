#pragma once

#include "waitable.hpp"

namespace ferry::fi {

class Counter final : public Object<fid_cntr> {
public:
    enum Kind { successes, errors };

    Counter(Domain& domain, const fi_cntr_attr& attributes, void* context);

    [[nodiscard]] const Domain& domain() const { return *domain_; }

    void add(Kind kind, std::uint64_t amount) noexcept {
        const std::scoped_lock lock{mutex_};
        values_[kind] += amount;
        waitable.wake();
    }
    void set(Kind kind, std::uint64_t value);
    std::uint64_t read(Kind kind);
    int wait(std::uint64_t threshold, int timeout_ms);
    bool try_wait();
    int control(int command, void* argument) const { return waitable.control(command, argument); }

    Waitable waitable;

private:
    using Values = std::array<std::uint64_t, 2>;

    OptionalMutex mutex_;
    Values values_{};
    Values seen_{};  // by the program
    Use<Domain> domain_;
};

}  // namespace ferry::fi

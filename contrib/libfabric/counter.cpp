#include "counter.hpp"

#include "endpoint.hpp"

namespace ferry::fi {
namespace {

template <Counter::Kind Kind>
std::uint64_t read(Counter& counter) {
    return counter.read(Kind);
}

template <Counter::Kind Kind>
void add(Counter& counter, std::uint64_t amount) {
    counter.add(Kind, amount);
}

template <Counter::Kind Kind>
void set(Counter& counter, std::uint64_t value) {
    counter.set(Kind, value);
}

constinit fi_ops_cntr table{.size = sizeof(fi_ops_cntr),
                            .read = entry<Counter, read<Counter::successes>>,
                            .readerr = entry<Counter, read<Counter::errors>>,
                            .add = entry<Counter, add<Counter::successes>>,
                            .set = entry<Counter, set<Counter::successes>>,
                            .wait = entry<Counter, &Counter::wait>,
                            .adderr = entry<Counter, add<Counter::errors>>,
                            .seterr = entry<Counter, set<Counter::errors>>};

}  // namespace

Counter::Counter(Domain& domain, const fi_cntr_attr& attributes, void* context)
    : Object{FI_CLASS_CNTR, context, operations_of<Counter>},
      waitable{domain, attributes.wait_obj},
      mutex_{domain.shares_endpoints()},
      domain_{use(domain)} {
    allow_flags(attributes.flags, 0);
    require(attributes.events == FI_CNTR_EVENTS_COMP, FI_ENOSYS, "ferry's counters count only completions");
    ops = &table;
}

void Counter::set(Kind kind, std::uint64_t value) {
    const std::scoped_lock lock{mutex_};
    values_[kind] = value;
    waitable.wake();
}

std::uint64_t Counter::read(Kind kind) {
    waitable.progress();
    const std::scoped_lock lock{mutex_};
    return seen_[kind] = values_[kind];
}

// An error that the program has not read yet ends the wait too, or one that failed at its post would make it endless.
int Counter::wait(std::uint64_t threshold, int timeout_ms) {
    int result = -FI_ETIMEDOUT;
    waitable.wait_until(
        [&] {
            const std::scoped_lock lock{mutex_};
            if (values_[successes] >= threshold) {
                result = 0;
            } else if (values_[errors] != seen_[errors]) {
                result = -FI_EAVAIL;
            }
            return result != -FI_ETIMEDOUT;
        },
        timeout_ms);
    return result;
}

bool Counter::try_wait() {
    return waitable.prepare_to_block([&] {
        const std::scoped_lock lock{mutex_};
        return std::exchange(seen_, values_) != values_;
    });
}

}  // namespace ferry::fi

#include "api/forks.hpp"

#include <pthread.h>

#include "api/context.hpp"

namespace ferry::api {
namespace {

struct Watched {
    std::mutex mutex;
    std::vector<ferry_context*> contexts;
};

// Never destroyed, since a static context may end later.
Watched& watched() {
    alignas(Watched) static std::array<std::byte, sizeof(Watched)> room;
    static Watched& all = []() -> Watched& {
        pthread_atfork([] { watched().mutex.lock(); }, [] { watched().mutex.unlock(); },
                       [] {
                           std::ranges::for_each(watched().contexts, &ferry_context::disown);
                           watched().mutex.unlock();
                       });
        return *new (room.data()) Watched;
    }();
    return all;
}

}  // namespace

ForkWatch::ForkWatch(ferry_context& context) : context_{context} {
    const std::scoped_lock lock{watched().mutex};
    watched().contexts.push_back(&context);
}

ForkWatch::~ForkWatch() {
    const std::scoped_lock lock{watched().mutex};
    std::erase(watched().contexts, &context_);
    watched().contexts.shrink_to_fit();
}

ferry_status refuse_inherited() noexcept {
    return support::publish_error(
        support::fail(FERRY_ERR_MISUSE,
                      "this was inherited through fork(), and belongs to the parent; create a context of your own"));
}

}  // namespace ferry::api

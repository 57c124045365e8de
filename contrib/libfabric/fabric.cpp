#include "fabric.hpp"

#include <poll.h>

#include "completion_queue.hpp"
#include "counter.hpp"
#include "domain.hpp"

namespace ferry::fi {
namespace {

/// It stays empty: there are no connections, and every control call ends before it returns.
class EventQueue final : public Object<fid_eq> {
public:
    EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context)
        : Object{FI_CLASS_EQ, context, operations_of<EventQueue>}, fabric_{use(fabric)} {
        require((attributes.flags & FI_WRITE) == 0, FI_ENOSYS, "ferry's event queues do not support fi_eq_write()");
        if (can_wait_on(attributes.wait_obj) && attributes.wait_obj == FI_WAIT_FD) {
            never_ready_.emplace();
        }
        ops = &table;
    }

    int control(int command, void* argument) const {
        return command != FI_GETWAIT ? -FI_ENOSYS
                                     : give_descriptor(never_ready_ ? never_ready_->descriptor() : -1, argument);
    }

private:
    // NOLINTNEXTLINE(bugprone-throwing-static-initialization): constinit runs no code
    static constinit inline fi_ops_eq table{
        .size = sizeof(fi_ops_eq),
        .read = [](fid_eq*, std::uint32_t*, void*, std::size_t, std::uint64_t) -> ssize_t { return -FI_EAGAIN; },
        .readerr = [](fid_eq*, fi_eq_err_entry*, std::uint64_t) -> ssize_t { return -FI_EAGAIN; },
        .write = absent,
        .sread = [](fid_eq*, std::uint32_t*, void*, std::size_t, int timeout_ms, std::uint64_t) -> ssize_t {
            poll(nullptr, 0, timeout_ms);
            return -FI_EAGAIN;
        },
        .strerror = describe_error<fid_eq>};

    Use<Fabric> fabric_;
    std::optional<kit::Bell> never_ready_;
};

int try_wait(Fabric&, fid** objects, int count) {
    for (fid* object : std::span{objects, static_cast<std::size_t>(std::max(count, 0))}) {
        bool may_block = true;
        switch (object->fclass) {
            case FI_CLASS_CQ: may_block = object_of<CompletionQueue>(object).try_wait(); break;
            case FI_CLASS_CNTR: may_block = object_of<Counter>(object).try_wait(); break;
            case FI_CLASS_EQ: break;
            default: refuse(FI_EINVAL, "fi_trywait() takes only queues and counters");
        }
        if (!may_block) {
            return -FI_EAGAIN;
        }
    }
    return 0;
}

constinit fi_ops_fabric table{.size = sizeof(fi_ops_fabric),
                              .domain = entry<Fabric, open<Domain, Fabric, fi_info, fid_domain>>,
                              .passive_ep = absent,
                              .eq_open = entry<Fabric, open<EventQueue, Fabric, fi_eq_attr, fid_eq>>,
                              .wait_open = absent,
                              .trywait = entry<Fabric, try_wait>,
                              .domain2 = absent};

}  // namespace

Fabric::Fabric(void* context) : Object{FI_CLASS_FABRIC, context, operations_of<Fabric>} { ops = &table; }

}  // namespace ferry::fi

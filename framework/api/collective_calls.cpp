// The exported functions for non-blocking collectives.
#include "api/calls.hpp"

using namespace ferry::api;

ferry_status ferry_group_create(ferry_worker* worker, uint32_t group, const ferry_peer* members, size_t count) {
    return call(worker, [=] {
        worker->collectives.create(group, {count != 0 ? &required(members, "members") : nullptr, count});
    });
}

ferry_status ferry_group_destroy(ferry_worker* worker, uint32_t group) {
    return call(worker, [=] { worker->collectives.destroy(group); });
}

ferry_status ferry_group_barrier(ferry_worker* worker, uint32_t group, ferry_completion* completion) {
    return call(worker, [=] { return worker->collectives.barrier(group, completion); });
}

ferry_status ferry_group_broadcast(ferry_worker* worker, uint32_t group, uint32_t root, void* data, size_t size,
                                   ferry_completion* completion) {
    return call(worker, [=] { return worker->collectives.broadcast(group, root, data, size, completion); });
}

ferry_status ferry_group_allgather(ferry_worker* worker, uint32_t group, const void* mine, void* all, size_t size,
                                   ferry_completion* completion) {
    return call(worker, [=] { return worker->collectives.allgather(group, mine, all, size, completion); });
}

ferry_status ferry_group_allreduce(ferry_worker* worker, uint32_t group, uint32_t op, uint32_t type, const void* mine,
                                   void* result, size_t count, ferry_completion* completion) {
    return call(worker,
                [=] { return worker->collectives.allreduce(group, op, type, mine, result, count, completion); });
}

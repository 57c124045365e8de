// The exported functions for one-sided operations.
#include "api/calls.hpp"

using namespace ferry;
using namespace ferry::api;
using rma::OneSided;
using Kind = OneSided::Kind;

ferry_status ferry_named_key(ferry_worker* worker, ferry_peer peer, uint64_t name, ferry_key* key) {
    return call(worker, [=] {
        reinterpret_cast<ferry_btl_key&>(required(key, "key")) =
            memory::named_key(worker->core.endpoint(peer).context_id, peer, name);
    });
}

[[gnu::flatten]] ferry_status ferry_put(ferry_worker* worker, const ferry_key* key, uint64_t offset, const void* source,
                                        size_t size, uint32_t flags, ferry_completion* completion) {
    return call_with_key(worker, key, [=](OneSided& rma, const ferry_btl_key& to) {
        return rma.move<Kind::put>(to, offset, const_cast<void*>(source), size, flags, completion);
    });
}

[[gnu::flatten]] ferry_status ferry_get(ferry_worker* worker, const ferry_key* key, uint64_t offset, void* destination,
                                        size_t size, uint32_t flags, ferry_completion* completion) {
    return call_with_key(worker, key, [=](OneSided& rma, const ferry_btl_key& from) {
        return rma.move<Kind::get>(from, offset, destination, size, flags, completion);
    });
}

[[gnu::flatten]] ferry_status ferry_atomic(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                           const ferry_atomic_args* atomic, uint32_t flags,
                                           ferry_completion* completion) {
    if (atomic == nullptr) [[unlikely]] {
        return null_argument("atomic");
    }
    return call_with_key(worker, key, [=](OneSided& rma, const ferry_btl_key& at) {
        return rma.atomic(at, offset, *atomic, flags, completion);
    });
}

ferry_status ferry_accumulate(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                              const ferry_accumulate_args* accumulate, ferry_completion* completion) {
    return call_with_key(worker, key, [=](OneSided& rma, const ferry_btl_key& at) {
        return rma.accumulate(at, offset, required(accumulate, "accumulate"), completion);
    });
}

ferry_status ferry_put_strided(ferry_worker* worker, const ferry_key* key, uint64_t offset, const void* source,
                               const ferry_shape* shape, uint32_t flags, ferry_completion* completion) {
    return call_with_key(worker, key, [=](OneSided& rma, const ferry_btl_key& to) {
        return rma.move_strided(Kind::put, to, offset, const_cast<void*>(source), required(shape, "shape"), flags,
                                completion);
    });
}

ferry_status ferry_get_strided(ferry_worker* worker, const ferry_key* key, uint64_t offset, void* destination,
                               const ferry_shape* shape, uint32_t flags, ferry_completion* completion) {
    return call_with_key(worker, key, [=](OneSided& rma, const ferry_btl_key& from) {
        return rma.move_strided(Kind::get, from, offset, destination, required(shape, "shape"), flags, completion);
    });
}

ferry_status ferry_put_notify(ferry_worker* worker, const ferry_key* key, uint64_t offset, const void* source,
                              size_t size, const ferry_notice* notice, ferry_completion* completion) {
    return call_with_key(worker, key, [=](OneSided& rma, const ferry_btl_key& to) {
        const auto [handler, data, data_size] = required(notice, "notice");
        am::check_message(handler, data, data_size);
        return worker->finder.finds(data, data_size)
                   ? am::refuse_device_memory()
                   : rma.put_notify(to, offset, source, size, {core::Header{handler}, kit::bytes_at(data, data_size)},
                                    completion);
    });
}

ferry_status ferry_flush(ferry_worker* worker, uint32_t rank, ferry_completion* completion) {
    return call(worker, [=] { return worker->transfers.flush(rank, completion); });
}

ferry_status ferry_flush_all(ferry_worker* worker, ferry_completion* completion) {
    return call(worker, [=] { return worker->transfers.flush(std::nullopt, completion); });
}

ferry_status ferry_direct_pointer(ferry_worker* worker, const ferry_key* key, void** pointer) {
    return call_with_key(worker, key, [=](OneSided& rma, const ferry_btl_key& of) {
        required(pointer, "pointer") = nullptr;
        *pointer = rma.direct_pointer(of);
    });
}

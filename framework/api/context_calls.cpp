// The exported functions that any thread may call: contexts, memory and routes.
#include "api/arguments.hpp"
#include "api/context.hpp"

using namespace ferry;
using api::guard;
using api::required;

namespace {

mca::Inputs inputs_of(const ferry_context_options& options) {
    mca::Inputs inputs;
    for (std::size_t index = 0; index < options.setting_count; ++index) {
        const ferry_setting& setting = (&required(options.settings, "settings"))[index];
        inputs.settings.push_back({&required(setting.name, "a setting's name"),
                                   &required(setting.value, "a setting's value"),
                                   {mca::Source::api}});
    }
    for (std::size_t index = 0; index < options.tune_file_count; ++index) {
        inputs.tune_files.emplace_back(&required((&required(options.tune_files, "tune_files"))[index], "a tune file"));
    }
    return inputs;
}

std::string address_in(const void* bytes, std::size_t size) {
    return wireup::address_from_any({&required(static_cast<const char*>(bytes), "address"), size});
}

template <class Context>
Context& own(Context* context) {
    if (required(context, "context").is_inherited()) {
        support::check(api::refuse_inherited());
    }
    return *context;
}

}  // namespace

const char* ferry_version() { return support::version(); }
const char* ferry_status_name(ferry_status status) { return support::status_name(status); }
const char* ferry_last_error() { return support::published_error(); }

ferry_status ferry_context_create(const ferry_context_options* options, ferry_context** context) {
    return guard([&] {
        required(context, "context") = nullptr;
        const ferry_context_options given = api::optional_struct(options, "options");
        api::optional_struct(given.bootstrap, "bootstrap");
        *context = ferry_context::create(given, inputs_of(given)).release();
    });
}

ferry_status ferry_context_destroy(ferry_context* context) {
    return context == nullptr ? FERRY_DONE : guard([&] {
        if (own(context).has_workers_in_use()) {
            throw Error{FERRY_ERR_MISUSE, "destroy a context's workers before the context"};
        }
        const ferry_context::Owned ending{context};
    });
}

uint32_t ferry_rank(const ferry_context* context) { return context != nullptr ? context->job().rank : 0; }
uint32_t ferry_size(const ferry_context* context) { return context != nullptr ? context->job().size : 0; }

ferry_status ferry_address(const ferry_context* context, const void** address, size_t* size) {
    return guard([&] {
        const std::string& given = own(const_cast<ferry_context*>(context)).give_out_address();
        required(address, "address") = given.data();
        required(size, "size") = given.size();
    });
}

ferry_status ferry_address_text(ferry_context* context, const char** text) {
    return guard([&] { required(text, "text") = own(context).address_text().c_str(); });
}

ferry_status ferry_short_address(ferry_context* context, void* address) {
    return guard([&] {
        char* const into = &required(static_cast<char*>(address), "address");
        own(context).short_address().encode().copy(into, FERRY_SHORT_ADDRESS);
    });
}

ferry_status ferry_check_address(const void* address, size_t size) {
    return guard([&] { wireup::identify(address_in(address, size)); });
}

ferry_status ferry_add_peer(ferry_context* context, const void* address, size_t size, uint32_t* rank) {
    return guard([&] {
        const std::uint32_t added = own(context).add_peer(address_in(address, size));
        if (rank != nullptr) {
            *rank = added;
        }
    });
}

ferry_status ferry_barrier(ferry_context* context) {
    return guard([&] { own(context).barrier(); });
}

ferry_status ferry_allgather(ferry_context* context, const void* mine, void* all, size_t size) {
    return guard([&] {
        own(context).check_on_host(mine, size);
        context->check_on_host(all, size);
        context->allgather({&required(static_cast<const std::byte*>(mine), "mine"), size},
                           &required(static_cast<std::byte*>(all), "all"));
    });
}

ferry_status ferry_parameter_query(const ferry_context* context, const char* name, const char** value,
                                   const char** source) {
    return guard([&] {
        const mca::Parameter& parameter = own(context).registry().at(&required(name, "name"));
        if (value != nullptr) {
            *value = parameter.value.text.c_str();
        }
        if (source != nullptr) {
            *source = parameter.source.c_str();
        }
    });
}

ferry_status ferry_allocate(ferry_context* context, size_t size, size_t alignment, void** memory) {
    return guard([&] {
        required(memory, "memory") = nullptr;
        *memory = own(context).allocate(size, alignment);
    });
}

ferry_status ferry_free(ferry_context* context, void* memory) {
    return memory == nullptr ? FERRY_DONE : guard([&] { own(context).free(memory); });
}

ferry_status ferry_register(ferry_context* context, void* memory, size_t size, const ferry_region_options* options,
                            ferry_region** region) {
    return guard([&] {
        required(region, "region") = nullptr;
        *region = reinterpret_cast<ferry_region*>(
            &own(context).add_region(memory, size, api::optional_struct(options, "options")));
    });
}

ferry_status ferry_register_named(ferry_context* context, void* memory, size_t size, uint64_t name,
                                  const ferry_region_options* options, ferry_region** region) {
    return guard([&] {
        required(region, "region") = nullptr;
        *region = reinterpret_cast<ferry_region*>(
            &own(context).add_named_region(memory, size, name, api::optional_struct(options, "options")));
    });
}

ferry_status ferry_deregister(ferry_region* region) {
    auto* const record = reinterpret_cast<memory::Region*>(region);
    if (record != nullptr && record->table->is_inherited()) {
        return api::refuse_inherited();
    }
    if (record != nullptr && record->stamp == 0) {
        return api::to_caller(support::fail(FERRY_ERR_MISUSE, "this region has been deregistered already"));
    }
    const memory::OwnedRegion ending{record};
    return FERRY_DONE;
}

ferry_status ferry_lease_begin(ferry_context* context, uint32_t rank, void* memory, size_t size,
                               const ferry_region_options* options, ferry_lease* lease) {
    return guard([&] {
        required(lease, "lease") = {};
        const ferry_region_options given = api::optional_struct(options, "options");
        own(context).check_worker(given.worker);
        std::byte* const start = size != 0 ? &required(static_cast<std::byte*>(memory), "memory") : nullptr;
        *lease = context->leases().begin(rank, {start, size}, given);
    });
}

ferry_status ferry_lease_end(ferry_context* context, const ferry_lease* lease) {
    return guard([&] { own(context).leases().end(required(lease, "lease").id); });
}

ferry_status ferry_key_owner(const ferry_context* context, const ferry_key* key, ferry_peer* peer) {
    return guard([&] {
        const ferry_btl_key& opened = memory::btl_key_of(required(key, "key"));
        required(peer, "peer") = {own(context).directory().rank_of(opened), opened.worker};
    });
}

const ferry_key* ferry_region_key(const ferry_region* region) {
    return region != nullptr ? reinterpret_cast<const ferry_key*>(&reinterpret_cast<const memory::Region*>(region)->key)
                             : nullptr;
}

uint64_t ferry_key_length(const ferry_key* key) { return key != nullptr ? memory::btl_key_of(*key).size : 0; }

ferry_status ferry_route_query(ferry_context* context, uint32_t rank, uint32_t operation, uint32_t memory_kind,
                               ferry_route* route) {
    return guard(
        [&] { api::sized(route, "route") = own(context).describe_route(rank, operation, memory_kind, nullptr); });
}

ferry_status ferry_key_route_query(ferry_context* context, const ferry_key* key, uint32_t operation,
                                   ferry_route* route) {
    return guard([&] {
        const ferry_btl_key& opened = memory::btl_key_of(required(key, "key"));
        const std::uint32_t rank = own(context).directory().rank_of(opened);
        api::sized(route, "route") = context->describe_route(rank, operation, opened.memory_kind, &opened);
    });
}

ferry_status ferry_worker_create(ferry_context* context, uint32_t flags, ferry_worker** worker) {
    return guard([&] {
        required(worker, "worker") = nullptr;
        *worker = &own(context).acquire_worker(flags);
    });
}

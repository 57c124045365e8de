#include "base/host_services.hpp"

#include "base/plugins.hpp"
#include "support/copy.hpp"
#include "support/error.hpp"

namespace ferry::base {
namespace {

void log(ferry_scope* scope, std::uint32_t level, const char* text) {
    support::guard([&] {
        const std::string line = scope->owner.component + ": " + text;
        if (level == FERRY_LOG_WARNING) {
            scope->plugins->log().warn(line);
        } else {
            scope->plugins->log().note(line);
        }
    });
}

ferry_status parameter(ferry_scope* scope, const char* name, ferry_value* value) {
    return support::guard([&] {
        const mca::Value& found = scope->plugins->registry().at(scope->owner.full_name(name)).value;
        *value = {found.integer, found.real, found.text.c_str()};
    });
}

void address(ferry_scope* scope, const void** data, std::size_t* size) {
    const std::string& bytes = scope->plugins->context_parts().address.get();
    *data = bytes.data();
    *size = bytes.size();
}

ferry_status resolve(ferry_scope* scope, const void* btl_key, std::uint64_t offset, std::uint64_t size,
                     std::uint32_t access, void** memory) {
    const auto& key = *static_cast<const ferry_btl_key*>(btl_key);
    const memory::Regions* regions = scope->plugins->context_parts().regions;
    return regions != nullptr ? regions->resolve(key.slot, key.stamp, offset, size, access, *memory)
                              : FERRY_ERR_BAD_KEY;
}

ferry_status acquire(ferry_scope* scope, std::uint32_t worker, const void* btl_key, std::uint64_t offset,
                     std::uint64_t size, std::uint32_t access, void** memory) {
    const std::uint64_t stamp = static_cast<const ferry_btl_key*>(btl_key)->stamp;
    scope->plugins->context_parts().regions->hazards_of(worker).of_components.store(stamp, std::memory_order_release);
    memory::fence_for(stamp);
    return resolve(scope, btl_key, offset, size, access, memory);
}

void release(ferry_scope* scope, std::uint32_t worker) {
    scope->plugins->context_parts().regions->hazards_of(worker).of_components.store(0, std::memory_order_release);
}

ferry_status accelerator(ferry_scope* scope, const void** operations, void** instance) {
    return support::guard([&] {
        const kit::Accelerator& found = scope->plugins->accelerators().require();
        *operations = found.operations;
        *instance = found.instance;
    });
}

}  // namespace

const ferry_host& host_services() {
    static const ferry_host table{sizeof table,
                                  [](const char* text) { support::set_last_error(text); },
                                  log,
                                  parameter,
                                  support::copy_routines().front().run,
                                  address,
                                  resolve,
                                  accelerator,
                                  support::last_error,
                                  acquire,
                                  release};
    return table;
}

}  // namespace ferry::base

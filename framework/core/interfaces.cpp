#include "core/interfaces.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace ferry::base {

Interfaces::Interfaces(const Modules& modules, Worker& worker, std::uint32_t index, const ferry_btl_upcalls& upcalls)
    : interfaces_(modules.all().size()) {
    for (const auto& module : modules.all()) {
        Interface& port =
            interfaces_[module->index] = {nullptr, module->operations.progress, module.get(), &worker, upcalls};
        port.upcalls.port = &port;
        if (const ferry_status status =
                module->operations.open_port(module->handle, index, &port.upcalls, &port.handle);
            status < 0) {
            const std::string reason = support::last_error();
            port.handle = nullptr;
            close();
            throw support::error(status, "cannot open {} for worker {}: {}", module->name(), index, reason);
        }
        if (module->operations.activity != nullptr) {
            port.activity = module->operations.activity(port.handle);
        }
    }
}

void Interfaces::close() noexcept {
    for (const Interface& port : interfaces_) {
        if (port.handle != nullptr) {
            port.module->operations.close_port(port.handle);
        }
    }
}

int Interfaces::check() {
    int events = 0;
    for (const Interface& port : interfaces_) {
        if (const auto check_port = port.module->operations.check) {
            events += check_port(port.handle);
        }
    }
    return events;
}

bool Interfaces::arm() {
    return std::ranges::all_of(interfaces_, [](const Interface& port) {
        return port.module->operations.arm == nullptr || port.module->operations.arm(port.handle) == FERRY_DONE;
    });
}

void Interfaces::watch_with(const kit::Poller& poller) const {
    for (const Interface& port : interfaces_) {
        if (const auto descriptor = port.module->operations.descriptor) {
            poller.watch(descriptor(port.handle));
        }
    }
}

bool Interfaces::need_polling() const {
    return std::ranges::any_of(interfaces_, [](const Interface& port) {
        return port.module->operations.arm == nullptr || port.module->arrives_unannounced;
    });
}

}  // namespace ferry::base

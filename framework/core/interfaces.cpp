#include "core/interfaces.hpp"

#include "support/error.hpp"

namespace ferry::core {

void IdleWords::collect(std::span<const Interface> interfaces) {
    std::fill_n(words_.begin(), usual_count, ferry_btl_idle_word{&Interface::always_active, Interface::always_active});
    std::span<ferry_btl_idle_word> rest = words_;
    for (const Interface& interface : interfaces) {
        int added = -1;
        if (!interface.is_active() && !rest.empty()) {
            rest.front() = {interface.activity, 0};
            added = 1;
        } else if (const auto idle_words = interface.module->operations.idle_words) {
            added = idle_words(interface.port, rest.data(), static_cast<int>(rest.size()));
        }
        if (added < 0) {
            return;
        }
        rest = rest.subspan(static_cast<std::size_t>(added));
    }
    count_ = words_.size() - rest.size();
}

Interfaces::Interfaces(const base::Modules& modules, Worker& worker, std::uint32_t index,
                       const ferry_btl_upcalls& upcalls)
    : worker_{worker}, index_{index}, upcalls_{upcalls} {
    storage_.reserve(modules.capacity());
    try {
        open(modules);
    } catch (const std::exception&) {
        close();
        throw;
    }
    publish();
    interfaces_ = {storage_.data(), storage_.data() + storage_.size()};
}

void Interfaces::open(const base::Modules& modules) {
    for (const auto& module : modules.all()) {
        const ferry_btl_operations& operations = module->operations;
        Interface& interface = storage_.emplace_back(Interface{
            .progress = operations.progress, .module = module.get(), .worker = &worker_, .upcalls = upcalls_});
        interface.upcalls.port = &interface;
        if (const ferry_status status =
                operations.open_port(module->handle, index_, &interface.upcalls, &interface.port);
            status < 0) {
            interface.port = nullptr;
            throw support::error(status, "cannot open {} for worker {}: {}", module->name(), index_,
                                 support::last_error());
        }
        if (operations.activity != nullptr) {
            interface.activity = operations.activity(interface.port);
        }
    }
}

void Interfaces::close() noexcept {
    for (Interface& interface : storage_) {
        if (interface.port != nullptr) {
            interface.module->operations.close_port(std::exchange(interface.port, nullptr));
        }
    }
}

int Interfaces::poll_inactive(bool unused_too) {
    int events = 0;
    for (Interface& interface : interfaces_) {
        if (!interface.is_active() && (interface.has_been_used || unused_too)) {
            interface.poll(events);
        }
    }
    return events;
}

int Interfaces::check() {
    int events = 0;
    for (const Interface& interface : interfaces_) {
        if (const auto check_port = interface.module->operations.check) {
            events += check_port(interface.port);
        }
    }
    return events;
}

bool Interfaces::arm() {
    return std::ranges::all_of(interfaces_, [](const Interface& interface) {
        const auto arm_port = interface.module->operations.arm;
        return arm_port == nullptr || arm_port(interface.port) == FERRY_DONE;
    });
}

void Interfaces::watch_region(const ferry_btl_key& key, bool watches, std::size_t interfaces) const {
    for (const Interface& interface : all().first(interfaces)) {
        if (const auto watch = interface.module->operations.watch) {
            watch(interface.port, &key, watches ? 1 : 0);
        }
    }
}

bool Interfaces::has_silent_puts() const {
    return std::ranges::any_of(interfaces_, [](const Interface& interface) {
        const base::Module& module = *interface.module;
        return module.operations.watch == nullptr && module.operations.reach != FERRY_BTL_PROCESS &&
               (module.capabilities.flags & ~std::uint32_t{FERRY_BTL_SEND | FERRY_BTL_GET}) != 0;
    });
}

void Interfaces::watch_with(const kit::Poller& poller, std::size_t& watched) const {
    for (; watched < interfaces_.size(); ++watched) {
        const Interface& interface = all()[watched];
        if (const auto descriptor = interface.module->operations.descriptor) {
            poller.watch(descriptor(interface.port));
        }
    }
}

bool Interfaces::need_draining() const {
    return std::ranges::any_of(interfaces_, [](const Interface& interface) {
        const base::Module& module = *interface.module;
        return interface.has_been_used && module.operations.drain != nullptr &&
               (module.needs_polling || module.operations.reach != FERRY_BTL_NETWORK);
    });
}

bool Interfaces::need_polling() const {
    return std::ranges::any_of(interfaces_, [](const Interface& interface) {
        return interface.module->operations.arm == nullptr || interface.module->needs_polling;
    });
}

}  // namespace ferry::core

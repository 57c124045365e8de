// The host's services and parameter tables, for a plugin written in C++.
#pragma once

#include <atomic>
#include <new>
#include <span>
#include <string>
#include <type_traits>

#include <ferry/error.hpp>
#include <ferry/kit/accelerator.hpp>
#include <ferry/kit/access.hpp>
#include <ferry/plugin.h>

namespace ferry::kit {

/// A view of bytes, which does not own them.
using Bytes = std::span<const std::byte>;

/// A view of the bytes of `value`. It copies nothing.
template <class T>
    requires std::is_trivially_copyable_v<T>
Bytes bytes_of(const T& value) {
    return std::as_bytes(std::span{&value, 1});
}
/// A view of `size` bytes at `data`.
inline Bytes bytes_at(const void* data, std::size_t size) { return {static_cast<const std::byte*>(data), size}; }

namespace detail {
[[gnu::visibility("hidden")]] inline std::atomic<const ferry_host*> host{nullptr};
}

/// Stores the host's services. A plugin's entry function must call it, as export_btl() does.
inline void use_host(const ferry_host* services) { detail::host.store(services, std::memory_order_relaxed); }
/// The services that use_host() has stored.
inline const ferry_host& host() { return *detail::host.load(std::memory_order_relaxed); }

/// Copies `reason` as this thread's error text, and returns `status`. It is for an error that is not thrown.
[[gnu::cold]] inline ferry_status fail(ferry_status status, const char* reason) {
    host().set_error(reason);
    return status;
}

/// Calls `function`, and returns its status, or FERRY_DONE if it is void. An exception sets the error text. An Error
/// gives its own status, std::bad_alloc gives FERRY_ERR_RESOURCE, and any other std::exception gives FERRY_ERR_SYSTEM.
/// An exception of any other type terminates the process.
template <class Function>
[[gnu::always_inline]] inline ferry_status guard(Function function) noexcept {
    try {
        if constexpr (std::is_void_v<decltype(function())>) {
            function();
            return FERRY_DONE;
        } else {
            return function();
        }
    } catch (const Error& error) {
        return fail(error.status(), error.what());
    } catch (const std::bad_alloc&) {
        return fail(FERRY_ERR_RESOURCE, "out of memory");
    } catch (const std::exception& error) {
        return fail(FERRY_ERR_SYSTEM, error.what());
    }
}

/// Like memmove, tuned for this processor. It is for host memory.
[[gnu::always_inline]] inline void copy(void* destination, const void* source, std::size_t size) {
    if (size <= short_copy_limit) {
        copy_short(destination, source, size);
    } else {
        host().copy(destination, source, size);
    }
}

/// A plugin's handle in one context: its parameters, its log and the context's services. Any thread may use it.
class Scope {
public:
    /// Wraps the scope that the plugin's open was given, such as ferry_btl_setup::scope. It does not own the scope.
    explicit Scope(ferry_scope* scope) : scope_{scope} {}

    [[nodiscard]] ferry_scope* native() const { return scope_; }
    /// Logs a warning after the plugin's name. The same text is logged only once.
    void warn(const std::string& text) const { host().log(scope_, FERRY_LOG_WARNING, text.c_str()); }
    /// Logs a text if btl_base_verbose is set.
    void note(const std::string& text) const { host().log(scope_, FERRY_LOG_INFO, text.c_str()); }

    /// The effective value of a row of the plugin's parameter table. Its text is valid as long as the scope. Throws
    /// FERRY_ERR_ARGUMENT if the table has no such row.
    [[nodiscard]] ferry_value value(const ferry_parameter& parameter) const {
        ferry_value found{};
        if (host().parameter(scope_, parameter.name, &found) != FERRY_DONE) {
            throw Error{FERRY_ERR_ARGUMENT,
                        std::string{"parameter "} + parameter.name + " is not in the plugin's table"};
        }
        return found;
    }

    /// The same value as an Integer, for a bool, an int, a size, an enum or flags.
    template <class Integer>
    [[nodiscard]] Integer get(const ferry_parameter& parameter) const {
        return static_cast<Integer>(value(parameter).integer);
    }

    /// The full address of the context, which owns the bytes. It is empty until all ports are open.
    [[nodiscard]] Bytes context_address() const {
        const void* data = nullptr;
        std::size_t size = 0;
        host().address(scope_, &data, &size);
        return {static_cast<const std::byte*>(data), size};
    }

    /// The context's accelerator plugin. It throws while the process has no device driver.
    [[nodiscard]] Accelerator accelerator() const {
        const void* operations = nullptr;
        void* instance = nullptr;
        if (const ferry_status status = host().accelerator(scope_, &operations, &instance); status < 0) {
            throw Error{status, host().last_error()};
        }
        return {static_cast<const ferry_accelerator_operations*>(operations), instance};
    }

private:
    ferry_scope* scope_;
};

/// The allocation that holds `memory`, which is a device region that a NIC is to register. Throws FERRY_ERR_UNSUPPORTED
/// for managed memory and for host memory.
inline ferry_device_allocation pinnable_allocation(const Accelerator& accelerator, const void* memory) {
    ferry_device_allocation allocation;
    if (const ferry_status status = accelerator.recall(memory, allocation); status < 0) {
        throw Error{status, host().last_error()};
    }
    if (allocation.device == nullptr || (allocation.flags & FERRY_ALLOCATION_MIGRATES) != 0) {
        throw Error{FERRY_ERR_UNSUPPORTED, allocation.device == nullptr ? "it is not device memory"
                                                                        : "it is managed memory, whose pages move"};
    }
    return allocation;
}

/// A ferry_parameter with defaults, to be written with designated initializers. ferry_btl_abi(3) describes the fields.
/// The texts and the enumerators are not copied, so they must be static.
struct Parameter {
    const char* name;
    ferry_parameter_type type = FERRY_PARAMETER_STRING;
    std::uint32_t level = 5;
    const char* default_value = "";
    std::int64_t minimum = 0;
    std::int64_t maximum = 0;
    std::span<const ferry_enumerator> enumerators{};
    const char* synonym_of = nullptr;
    bool deprecated = false;
    const char* help = "";

    constexpr operator ferry_parameter() const {
        return {name,
                type,
                level,
                default_value,
                help,
                minimum,
                maximum,
                enumerators.data(),
                enumerators.size(),
                synonym_of,
                deprecated ? 1U : 0U};
    }
};

/// What a plugin says of itself, as ferry_info(1) shows it. The texts and the parameter table must be static.
struct About {
    const char* name;  ///< the NAME in mca_KIND_NAME.so
    const char* version;
    const char* description;
    std::span<const ferry_parameter> parameters{};
};

/// The description that a plugin's entry function returns a pointer to. `kind` is "btl" or "accelerator". `operations`
/// is that kind's table, and must be static.
constexpr ferry_plugin describe_plugin(const char* kind, const About& about, const void* operations) {
    return {FERRY_PLUGIN_ABI_MAJOR,
            FERRY_PLUGIN_ABI_MINOR,
            sizeof(ferry_plugin),
            kind,
            about.name,
            about.version,
            about.description,
            about.parameters.data(),
            about.parameters.size(),
            sizeof(ferry_parameter),
            operations};
}

}  // namespace ferry::kit

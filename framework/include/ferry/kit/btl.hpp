// Fills the table of <ferry/btl.h> from an ordinary class. ferry_component(7) is the manual.
#pragma once

#include <atomic>
#include <concepts>
#include <memory>
#include <vector>

#include <ferry/btl.h>
#include <ferry/flags.hpp>
#include <ferry/kit/blocks.hpp>
#include <ferry/kit/descriptors.hpp>
#include <ferry/kit/plugin.hpp>

namespace ferry::kit {

/// A set of the operations that a module offers.
using BtlFlags = Flags<ferry_btl_flag>;
/// A set of the atomics that a module offers.
using AtomicFlags = Flags<ferry_btl_atomic_flag>;

/// The field `flags`, as a typed set.
constexpr BtlFlags flags_of(const ferry_btl_capabilities& capabilities) {
    return BtlFlags::from_bits(capabilities.flags);
}
/// The field `atomic_flags`, as a typed set.
constexpr AtomicFlags atomic_flags_of(const ferry_btl_capabilities& capabilities) {
    return AtomicFlags::from_bits(capabilities.atomic_flags);
}

/// The bit of a ferry_memory_kind in put_memory, get_memory and atomic_memory.
constexpr std::uint32_t memory_bit(std::uint32_t kind) { return 1U << kind; }
/// The bits of all kinds but device memory.
inline constexpr std::uint32_t host_and_heap = memory_bit(FERRY_MEMORY_HOST) | memory_bit(FERRY_MEMORY_HEAP);
/// The bits of all kinds.
inline constexpr std::uint32_t any_memory = host_and_heap | memory_bit(FERRY_MEMORY_DEVICE);

/// Removes a kind from put_memory and get_memory. It leaves atomic_memory unchanged.
constexpr void remove_memory_kind(ferry_btl_capabilities& capabilities, ferry_memory_kind kind) {
    capabilities.put_memory &= ~memory_bit(kind);
    capabilities.get_memory &= ~memory_bit(kind);
}

/// A ferry_btl_capabilities with defaults, to be written with designated initializers. ferry_btl_abi(3) describes the
/// fields.
struct Capabilities {
    BtlFlags flags;
    AtomicFlags atomic_flags{};
    Flags<ferry_btl_ordering> orderings{};
    std::uint32_t put_memory = host_and_heap;
    std::uint32_t get_memory = host_and_heap;
    std::uint32_t atomic_memory = host_and_heap;
    std::uint32_t key_size = 0;
    std::uint64_t eager_limit = 4096;
    std::uint64_t max_send_size = 4096;
    std::uint64_t put_limit = 0;
    std::uint64_t get_limit = 0;
    std::uint64_t put_registers_from = 0;
    std::uint64_t get_registers_from = 0;
    std::uint32_t put_alignment = 0;
    std::uint32_t get_alignment = 0;
    std::uint32_t exclusivity = 1024;
    std::uint32_t latency = 0;
    std::uint32_t bandwidth = 0;
    bool needs_target = false;

    /// Converts to the C struct, with no atomic_gaps.
    constexpr operator ferry_btl_capabilities() const {
        return {sizeof(ferry_btl_capabilities),
                flags.bits(),
                atomic_flags.bits(),
                {},
                orderings.bits(),
                put_memory,
                get_memory,
                atomic_memory,
                key_size,
                eager_limit,
                max_send_size,
                put_limit,
                get_limit,
                put_registers_from,
                get_registers_from,
                put_alignment,
                get_alignment,
                exclusivity,
                latency,
                bandwidth,
                needs_target ? 1U : 0U};
    }
};

/// Hands a module to ferry, from within the component's open(). ferry then owns the module, and may destroy it at once.
/// `device` is the name of its device, or "". The name and the capabilities are copied.
template <class Module>
void add_module(const ferry_btl_setup& setup, std::unique_ptr<Module> module, const char* device,
                const ferry_btl_capabilities& capabilities) {
    setup.add_module(&setup, module.release(), device, &capabilities);
}

/// Decodes a peer's address, which is a struct with a member `version`. Throws FERRY_ERR_UNREACHABLE if its size or its
/// version differs from ours.
template <class Address>
Address read_address(Bytes bytes, decltype(Address::version) version) {
    Address peer{};
    if (bytes.size() == sizeof peer) {
        std::memcpy(&peer, bytes.data(), sizeof peer);
    }
    if (bytes.size() != sizeof peer || peer.version != version) {
        throw Error{FERRY_ERR_UNREACHABLE, "the peer has another version of this component"};
    }
    return peer;
}

/// Passes a received message to ferry's handler for its tag. Call it only from the port's progress() or check(). `data`
/// must be 8-byte aligned, and is free again on return. The handler may call the port's connect() and its endpoints.
[[gnu::always_inline]] inline void deliver(const ferry_btl_upcalls& upcalls, void* link, std::uint32_t tag,
                                           const void* data, std::size_t size) {
    upcalls.handlers[tag % FERRY_BTL_HANDLERS](link, tag, data, size);
}

/// Returns the introduction of a link. A connect request carries it, and the peer's port passes it to the upcall
/// accept.
inline std::vector<std::byte> introduce(const ferry_btl_upcalls& upcalls, void* link) {
    std::vector<std::byte> introduction(FERRY_BTL_MAX_ADDRESS);
    introduction.resize(upcalls.introduce(link, introduction.data()));
    return introduction;
}

/// The connection that an introduction is for, as its sender numbers it. It is zero if the bytes are too few.
inline ferry_btl_connection connection_in(Bytes introduction) {
    ferry_btl_connection connection{};
    if (introduction.size() >= sizeof connection) {
        std::memcpy(&connection, introduction.last(sizeof connection).data(), sizeof connection);
    }
    return connection;
}

/// A link's connection, as this end numbers it.
inline ferry_btl_connection connection_of(const ferry_btl_upcalls& upcalls, void* link) {
    std::array<std::byte, FERRY_BTL_MAX_ADDRESS> introduction;  // NOLINT(*-member-init)
    return connection_in(std::span{introduction}.first(upcalls.introduce(link, introduction.data())));
}

/// Whether a message that names `theirs`, such as a disconnect, is about the connection `ours` and not an earlier one.
/// `theirs` is what connection_of() gave at the peer.
constexpr bool is_same_connection(ferry_btl_connection ours, ferry_btl_connection theirs) {
    return theirs.peer != 0 ? theirs.peer == ours.own : ours.peer == 0 || ours.peer == theirs.own;
}

/// The type to which a port's activity() returns a reference. Most polls skip the port while the word is 0.
using ActivityWord = std::atomic<std::uint64_t>;

/// Sends `header` and `data` as one message, through the endpoint's reserve() and commit(). It returns the status of
/// reserve(). The kit uses it for an endpoint that has no sendv().
template <class Endpoint>
[[gnu::always_inline]] inline ferry_status send_by_reserving(Endpoint& endpoint, std::uint32_t tag, Bytes header,
                                                             Bytes data) {
    void* buffer = nullptr;
    const ferry_status status = endpoint.reserve(header.size() + data.size(), buffer);
    if (status == FERRY_DONE) {
        copy(static_cast<std::byte*>(buffer) + header.size(), data.data(), data.size());
        copy(buffer, header.data(), header.size());
        endpoint.commit(tag, header.size() + data.size());
    }
    return status;
}

/// What export_btl() needs of a module class M. ferry_btl_abi(3) describes the table entry of the same name as each
/// member. ferry destroys a module, a remote and a port where the table closes or detaches them. The port owns its
/// endpoints.
///
/// A member whose table entry returns a status may throw, except arm. An exception from disconnect, pause or watch is
/// dropped. The other members must not throw.
///
/// M has the types Remote, Port and Endpoint, and these members. Those from register_memory on are optional.
///   about, reach, capabilities  static constexpr: an About, a ferry_btl_reach and a ferry_btl_capabilities
///   open        static void (const ferry_btl_setup&); it calls add_module()
///   address     Bytes ()
///   attach      std::unique_ptr<Remote> (Bytes address, ferry_btl_capabilities&)
///   open_port   std::unique_ptr<Port> (std::uint32_t worker, const ferry_btl_upcalls&)
///   register_memory    void (const ferry_btl_region&, void* key_data)
///   deregister_memory  void (const ferry_btl_key&, const void* key_data)
///   why_staged  const char* ()
///   named_only, copies_at_once, binds_windows  static constexpr bool
///
/// M::Port has these members. Those from activity on are optional.
///   connect     Endpoint& (Remote&, std::uint32_t worker, void* link)
///   progress    int () noexcept
///   activity    const ActivityWord& ()
///   idle_words  int (std::span<ferry_btl_idle_word>)
///   check, descriptor  int ()
///   arm         bool (); false means FERRY_RETRY
///   release     bool (void* link); false means FERRY_RETRY
///   watch       void (const ferry_btl_key&, bool watches)
///
/// M::Endpoint has reserve and commit, or put, and any of the others. send and sendv count only beside reserve.
///   reserve     ferry_status (std::size_t size, void*& buffer)
///   commit      void (std::uint32_t tag, std::size_t size)
///   send        ferry_status (std::uint32_t tag, const void* data, std::size_t size)
///   sendv       ferry_status (std::uint32_t tag, Bytes header, Bytes data)
///   put, get    ferry_status (const ferry_btl_access&)
///   atomic      ferry_status (const ferry_btl_access&, const ferry_atomic_args&)
///   put_blocks, get_blocks  ferry_status (const ferry_btl_access&, Blocks); both or neither
///   copy_rows   ferry_status (const ferry_btl_access&, const ferry_btl_rows&, bool is_put)
///   drain, flush  ferry_status (void* token)
///   map         ferry_status (const ferry_btl_key&, void*& pointer)
///   connecting  bool (); true makes the connect return FERRY_POSTED
///   disconnect  void ()
///   pause       void (bool paused)
///   room        std::size_t ()
template <class M>
concept BtlModule = requires(M module, typename M::Port port, typename M::Remote remote, const ferry_btl_setup setup,
                             const ferry_btl_upcalls upcalls, ferry_btl_capabilities capabilities, Bytes address,
                             std::uint32_t worker, void* link) {
    { M::about } -> std::convertible_to<About>;
    { M::reach } -> std::convertible_to<ferry_btl_reach>;
    { M::capabilities } -> std::convertible_to<ferry_btl_capabilities>;
    M::open(setup);
    { module.address() } -> std::same_as<Bytes>;
    { module.attach(address, capabilities) } -> std::same_as<std::unique_ptr<typename M::Remote>>;
    { module.open_port(worker, upcalls) } -> std::same_as<std::unique_ptr<typename M::Port>>;
    { port.connect(remote, worker, link) } -> std::same_as<typename M::Endpoint&>;
    { port.progress() } noexcept -> std::same_as<int>;
};

namespace detail {

template <class T>
T& as(void* handle) noexcept {
    return *static_cast<T*>(handle);
}

template <class T>
void destroy(void* handle) {
    delete static_cast<T*>(handle);
}

// Calls a member and turns exceptions into a status. A noexcept member becomes a tail call.
template <auto Member, class Object, class... Args>
ferry_status call(void* object, Args&&... args) noexcept {  // NOLINT(bugprone-exception-escape): guard() catches
    if constexpr (noexcept((as<Object>(object).*Member)(args...))) {
        return (as<Object>(object).*Member)(args...);
    } else {
        return guard([&] { return (as<Object>(object).*Member)(args...); });
    }
}

template <class M>
constexpr void fill_module(ferry_btl_operations& table) {
    table.open = [](const ferry_btl_setup* setup) { return guard([&] { M::open(*setup); }); };
    table.close = destroy<M>;
    table.address = [](void* module, const void** data, std::size_t* size) {
        const Bytes address = as<M>(module).address();
        *data = address.data();
        *size = address.size();
    };
    table.attach = [](void* module, const void* address, std::size_t size, ferry_btl_capabilities* capabilities,
                      void** remote) {
        return guard([&] {
            *remote = as<M>(module).attach({static_cast<const std::byte*>(address), size}, *capabilities).release();
        });
    };
    table.detach = destroy<typename M::Remote>;
    table.open_port = [](void* module, std::uint32_t worker, const ferry_btl_upcalls* upcalls, void** port) {
        return guard([&] { *port = as<M>(module).open_port(worker, *upcalls).release(); });
    };
    if constexpr (requires { &M::why_staged; }) {
        table.why_staged = [](void* module) { return as<M>(module).why_staged(); };
    }
    if constexpr (requires { &M::register_memory; }) {
        table.register_memory = [](void* module, const ferry_btl_region* region, void* key_data) {
            return guard([&] { as<M>(module).register_memory(*region, key_data); });
        };
        table.deregister_memory = [](void* module, const ferry_btl_key* key, const void* key_data) {
            as<M>(module).deregister_memory(*key, key_data);
        };
    }
}

template <class Port, class Remote>
constexpr void fill_port(ferry_btl_operations& table) {
    table.close_port = destroy<Port>;
    table.connect = [](void* port, void* remote, std::uint32_t worker, void* link, void** endpoint) {
        return guard([&] {
            auto& made = as<Port>(port).connect(as<Remote>(remote), worker, link);
            *endpoint = &made;
            if constexpr (requires { made.connecting(); }) {
                return made.connecting() ? FERRY_POSTED : FERRY_DONE;
            } else {
                return FERRY_DONE;
            }
        });
    };
    table.progress = [](void* port) { return as<Port>(port).progress(); };
    if constexpr (requires { &Port::activity; }) {
        table.activity = [](void* port) {
            const ActivityWord& word = as<Port>(port).activity();
            return reinterpret_cast<const std::uint64_t*>(&word);
        };
    }
    if constexpr (requires { &Port::idle_words; }) {
        table.idle_words = [](void* port, ferry_btl_idle_word* words, int most) {
            return as<Port>(port).idle_words(std::span{words, static_cast<std::size_t>(most)});
        };
    }
    if constexpr (requires { &Port::release; }) {
        table.release = [](void* port, void* link) {
            return guard([&] { return as<Port>(port).release(link) ? FERRY_DONE : FERRY_RETRY; });
        };
    }
    if constexpr (requires { &Port::watch; }) {
        table.watch = [](void* port, const ferry_btl_key* key, int watches) {
            guard([&] { as<Port>(port).watch(*key, watches != 0); });
        };
    }
    if constexpr (requires { &Port::check; }) {
        table.check = [](void* port) { return as<Port>(port).check(); };
    }
    if constexpr (requires { &Port::arm; }) {
        table.descriptor = [](void* port) { return as<Port>(port).descriptor(); };
        table.arm = [](void* port) { return guard([&] { return as<Port>(port).arm() ? FERRY_DONE : FERRY_RETRY; }); };
    }
}

template <class E>
constexpr void fill_endpoint(ferry_btl_operations& table) {
    if constexpr (requires { &E::reserve; }) {
        table.reserve = [](void* endpoint, std::size_t size, void** buffer) {
            return call<&E::reserve, E>(endpoint, size, *buffer);
        };
        table.commit = [](void* endpoint, std::uint32_t tag, std::size_t size) { as<E>(endpoint).commit(tag, size); };
        table.send = [](void* endpoint, std::uint32_t tag, const void* data, std::size_t size) {
            if constexpr (requires { &E::send; }) {
                return call<&E::send, E>(endpoint, tag, data, size);
            } else if constexpr (requires { &E::sendv; }) {
                return call<&E::sendv, E>(endpoint, tag, Bytes{}, bytes_at(data, size));
            } else {
                return guard([&] { return send_by_reserving(as<E>(endpoint), tag, {}, bytes_at(data, size)); });
            }
        };
        table.sendv = [](void* endpoint, std::uint32_t tag, const void* header, std::size_t header_size,
                         const void* data, std::size_t size) {
            if constexpr (requires { &E::sendv; }) {
                return call<&E::sendv, E>(endpoint, tag, bytes_at(header, header_size), bytes_at(data, size));
            } else {
                return guard([&] {
                    return send_by_reserving(as<E>(endpoint), tag, bytes_at(header, header_size), bytes_at(data, size));
                });
            }
        };
    }
    if constexpr (requires { &E::put; }) {
        table.put = [](void* endpoint, const ferry_btl_access* access) { return call<&E::put, E>(endpoint, *access); };
    }
    if constexpr (requires { &E::get; }) {
        table.get = [](void* endpoint, const ferry_btl_access* access) { return call<&E::get, E>(endpoint, *access); };
    }
    if constexpr (requires { &E::atomic; }) {
        table.atomic = [](void* endpoint, const ferry_btl_access* access, const ferry_atomic_args* atomic) {
            return call<&E::atomic, E>(endpoint, *access, *atomic);
        };
    }
    if constexpr (requires { &E::disconnect; }) {
        table.disconnect = [](void* endpoint) { guard([&] { as<E>(endpoint).disconnect(); }); };
    }
    if constexpr (requires { &E::pause; }) {
        table.pause = [](void* endpoint, int paused) { guard([&] { as<E>(endpoint).pause(paused != 0); }); };
    }
    if constexpr (requires { &E::room; }) {
        table.room = [](void* endpoint) { return as<E>(endpoint).room(); };
    }
    if constexpr (requires {
                      &E::put_blocks;
                      &E::get_blocks;
                  }) {
        table.put_blocks = [](void* endpoint, const ferry_btl_access* access, std::uint64_t block_size,
                              std::uint64_t stride) {
            return call<&E::put_blocks, E>(endpoint, *access, Blocks{block_size, stride});
        };
        table.get_blocks = [](void* endpoint, const ferry_btl_access* access, std::uint64_t block_size,
                              std::uint64_t stride) {
            return call<&E::get_blocks, E>(endpoint, *access, Blocks{block_size, stride});
        };
    }
    if constexpr (requires { &E::copy_rows; }) {
        table.copy_rows = [](void* endpoint, const ferry_btl_access* access, const ferry_btl_rows* rows, int is_put) {
            return call<&E::copy_rows, E>(endpoint, *access, *rows, is_put != 0);
        };
    }
    if constexpr (requires { &E::drain; }) {
        table.drain = [](void* endpoint, void* token) { return call<&E::drain, E>(endpoint, token); };
    }
    if constexpr (requires { &E::flush; }) {
        table.flush = [](void* endpoint, void* token) { return call<&E::flush, E>(endpoint, token); };
    }
    if constexpr (requires { &E::map; }) {
        table.map = [](void* endpoint, const ferry_btl_key* key, void** pointer) {
            return call<&E::map, E>(endpoint, *key, *pointer);
        };
    }
}

}  // namespace detail

/// Builds the table from the members that a module class has. export_btl() calls it.
template <BtlModule M>
constexpr ferry_btl_operations btl_operations() {
    ferry_btl_operations table{};
    table.struct_size = sizeof table;
    table.reach = M::reach;
    if constexpr (requires { M::named_only; }) {
        table.named_only = M::named_only;
    }
    if constexpr (requires { M::copies_at_once; }) {
        table.copies_at_once = M::copies_at_once;
    }
    if constexpr (requires { M::binds_windows; }) {
        table.binds_windows = M::binds_windows;
    }
    table.capabilities = &M::capabilities;
    detail::fill_module<M>(table);
    detail::fill_port<typename M::Port, typename M::Remote>(table);
    detail::fill_endpoint<typename M::Endpoint>(table);
    return table;
}

/// The body of a component's entry function. It calls use_host() and close_descriptors_in_children(), and returns the
/// plugin's description, which is static.
template <BtlModule M>
const ferry_plugin* export_btl(const ferry_host* services) {
    static constexpr ferry_btl_operations operations = btl_operations<M>();
    static constexpr ferry_plugin plugin = describe_plugin("btl", M::about, &operations);
    use_host(services);
    close_descriptors_in_children();
    return &plugin;
}

}  // namespace ferry::kit

/* The ABI of a transport plugin. ferry_component(7) is the manual; <ferry/kit/btl.hpp> fills the table from a C++
 * class.
 *
 *   module    one device, opened for one context
 *   port      the part of a module that serves one worker (an interface, in UCX's terms)
 *   remote    what a module knows of one peer process
 *   endpoint  a port's connection to one worker of a remote
 *   link      ferry's handle for that connection, which the port passes back in upcalls
 *
 * Calls on a port and its endpoints come from one thread at a time; other calls may come from any thread. A
 * component buffers only a bounded amount. Beyond that it returns FERRY_RETRY, and ferry queues the operation. It
 * never chooses a protocol and never emulates.
 *
 * Arguments are valid only during the call, with these exceptions. After FERRY_POSTED, an access's local memory and
 * an atomic's result stay valid until `completed`. The upcalls live as long as their port, a link until `release`,
 * and the scope as long as the modules. What a component passes to an upcall need be valid only during that upcall. */
#ifndef FERRY_BTL_H
#define FERRY_BTL_H

#include <ferry/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The operations that a module offers. The values are Open MPI's. */
enum ferry_btl_flag {
    FERRY_BTL_SEND = 0x1,
    FERRY_BTL_PUT = 0x2,
    FERRY_BTL_GET = 0x4,
    FERRY_BTL_ATOMICS = 0x8000,
    FERRY_BTL_FETCHING_ATOMICS = 0x10000,
    FERRY_BTL_RDMA_REMOTE_COMPLETION = 0x800000
};

/* The atomics that a module offers. The values are Open MPI's. */
enum ferry_btl_atomic_flag {
    FERRY_BTL_ATOMIC_ADD = 0x1,
    FERRY_BTL_ATOMIC_AND = 0x200,
    FERRY_BTL_ATOMIC_OR = 0x400,
    FERRY_BTL_ATOMIC_XOR = 0x800,
    FERRY_BTL_ATOMIC_LAND = 0x1000,
    FERRY_BTL_ATOMIC_LOR = 0x2000,
    FERRY_BTL_ATOMIC_LXOR = 0x4000,
    FERRY_BTL_ATOMIC_SWAP = 0x10000,
    FERRY_BTL_ATOMIC_MIN = 0x100000,
    FERRY_BTL_ATOMIC_MAX = 0x200000,
    FERRY_BTL_ATOMIC_32BIT = 0x1000000,
    FERRY_BTL_ATOMIC_FLOAT = 0x2000000,
    FERRY_BTL_ATOMIC_CSWAP = 0x10000000,
    FERRY_BTL_ATOMIC_GLOBAL = 0x20000000, /* atomic with respect to the CPU's own atomics */
    FERRY_BTL_ATOMIC_ALL = 0x33317e01
};

/* Which operations are ordered behind the endpoint's locally completed puts and atomics. */
enum ferry_btl_ordering {
    FERRY_BTL_PUT_AFTER_PUT = 1,
    FERRY_BTL_GET_AFTER_PUT = 2,
    FERRY_BTL_SEND_AFTER_PUT = 4,
    FERRY_BTL_FLUSH_AFTER_PUT = 8 /* the component provides flush */
};

/* Which peers a component can reach: those in this process, those on this node, or any. */
enum ferry_btl_reach { FERRY_BTL_PROCESS = 0, FERRY_BTL_NODE = 1, FERRY_BTL_NETWORK = 2 };

/* Further bits of a key's `access`, beside those of ferry_access. */
enum {
    FERRY_BTL_ACCESS_LOCAL_WRITE = 8, /* ferry registers it as the destination of a get */
    FERRY_BTL_ACCESS_INTERNAL = 16,   /* ferry has registered it itself, and it outlives all accesses to it */
    FERRY_BTL_ACCESS_UNPINNED = 32,   /* cannot be pinned; never given to a module that has a key_size */
    FERRY_BTL_ACCESS_LEASE = 64,      /* registered for a single transfer */
    FERRY_BTL_ACCESS_EARLY = 128      /* registered while networks were closed; never given to a module opened since */
};

enum { FERRY_BTL_MAX_ADDRESS = 3584 }; /* bytes in a context's whole address, and in an introduction */

/* Tells a connection from earlier ones between the same two workers. Each end numbers its own, from 1 up. */
typedef struct ferry_btl_connection {
    uint64_t own;
    uint64_t peer; /* 0 until the peer's introduction has been accepted */
} ferry_btl_connection;

enum { FERRY_BTL_MIN_SEND_SIZE = 64, FERRY_BTL_KEY_DATA = 80 };

/* What a component or a module can do, and its limits. Sizes are in bytes. */
typedef struct ferry_btl_capabilities {
    size_t struct_size;
    uint32_t flags;           /* ferry_btl_flag bits */
    uint32_t atomic_flags;    /* ferry_btl_atomic_flag bits */
    uint16_t atomic_gaps[14]; /* per ferry_atomic_type: 1 << op for each op that it lacks despite the flags */
    uint32_t orderings;       /* ferry_btl_ordering bits */
    /* 1 << ferry_memory_kind for each supported kind of target. Both sides are device memory, or neither is. A module
     * that has a key_size gets a local key for device memory of any size. */
    uint32_t put_memory;
    uint32_t get_memory;
    uint32_t atomic_memory;
    uint32_t key_size;      /* bytes that register_memory adds to a key */
    uint64_t eager_limit;   /* a longer message is fragmented */
    uint64_t max_send_size; /* of one fragment */
    uint64_t put_limit;     /* of one operation; 0 means none */
    uint64_t get_limit;
    uint64_t put_registers_from; /* the size from which local memory must be registered; 0 means never */
    uint64_t get_registers_from;
    uint32_t put_alignment; /* of both addresses and the size; 0 means none */
    uint32_t get_alignment;
    uint32_t exclusivity;  /* the highest that reaches a peer wins */
    uint32_t latency;      /* microseconds */
    uint32_t bandwidth;    /* Mbit/s */
    uint32_t needs_target; /* not 0 if its puts, gets and atomics finish only while the target progresses */
} ferry_btl_capabilities;

/* The contents of a ferry_key. It comes from a peer, so no field can be trusted. */
typedef struct __attribute__((may_alias)) ferry_btl_key {
    uint64_t owner; /* the id of the owner's context */
    uint64_t stamp; /* generation: never 0, and differs for each region that has used this slot */
    uint64_t address;
    uint64_t size;
    uint32_t slot; /* small, and unique among the owner's live regions */
    uint32_t rank;
    uint16_t worker;
    uint16_t atomic_ops; /* this and the next two are for ferry alone, and their meaning may change */
    uint8_t atomic_types;
    uint8_t atomic_domain; /* 0 for the CPU; otherwise 1 + the index of one of the owner's modules */
    uint8_t access;
    uint8_t memory_kind;
    uint8_t module_data[FERRY_BTL_KEY_DATA];
} ferry_btl_key;

/* After about this many regions with the same parent, ferry registers a new parent. */
enum { FERRY_BTL_WINDOWS_PER_PARENT = 4096 };

/* The memory that register_memory is to register. The key has its address and size. */
typedef struct ferry_btl_region {
    const ferry_btl_key* key;
    /* Heap memory lies in a shared file, in one of a few arenas that last as long as the context. */
    int32_t file; /* -1 for other memory */
    uint32_t arena;
    uint64_t arena_offset; /* in the file */
    uint64_t arena_size;
    uint64_t offset; /* of the region in the arena */
    /* For a module that binds windows: a region that holds this one and outlives it, or NULL. */
    const ferry_btl_key* parent;
} ferry_btl_region;

/* A put, get or atomic: `size` bytes at `offset` in the key's region, and the buffer `local` in this process. */
typedef struct ferry_btl_access {
    const ferry_btl_key* key;
    const void* key_data; /* what the owner's register_memory wrote */
    uint64_t offset;
    void* local;
    uint64_t size;
    uint32_t flags;                 /* a ferry_completion_level */
    void* token;                    /* for the `completed` upcall, if the answer is FERRY_POSTED */
    const ferry_btl_key* local_key; /* of a region that holds `local`, where the capabilities ask for one */
    const void* local_key_data;
} ferry_btl_access;

/* The blocks of a copy_rows. The access's `size` is that of one block. The strides are in bytes, and not negative. */
typedef struct ferry_btl_rows {
    uint64_t count;
    uint64_t local_stride;
    uint64_t stride; /* in the region */
} ferry_btl_rows;

/* Receives one message. `data` is 8-byte aligned. A handler may call connect, and any function of any endpoint. */
typedef void (*ferry_btl_handler)(void* link, uint32_t tag, const void* data, size_t size);
enum { FERRY_BTL_HANDLERS = 512 };

/* ferry's functions for one port. The port calls them only from its progress or check, except for `introduce`. */
typedef struct ferry_btl_upcalls {
    size_t struct_size;
    void* port; /* ferry's own handle for the port; pass it to accept */
    /* Reports first contact from a peer's worker, given its introduction or the full address of its context. ferry
     * connects back and sets `link`. FERRY_ERR_PEER_FAILED sets `link` too: the sender is gone, but its messages
     * must still be delivered. After any other error, reject the sender so that it does not wait forever.
     * FERRY_ERR_CANCELLED means that this connection has ended here; the rejection must not affect a later
     * connection with the sender. It may make the same calls as a handler. */
    ferry_status (*accept)(void* port, const void* address, size_t size, uint32_t worker, void** link);
    /* A port passes a message to handlers[tag % FERRY_BTL_HANDLERS], or to deliver, which does that look-up. */
    const ferry_btl_handler* handlers;
    ferry_btl_handler deliver;
    /* Completes a posted operation. It may make the same calls as a handler. */
    void (*completed)(void* token, ferry_status status);
    /* Reports that the peer is gone, after its last message and the last completion. `finished` is not 0 if the peer
     * shut down in order. */
    void (*failed)(void* link, int finished, const char* reason);
    /* Reports the final result of a connect that returned FERRY_POSTED: FERRY_DONE or an error. If the peer has not
     * replied within about a second, report FERRY_RETRY first, so that ferry can try another rail. */
    void (*reached)(void* link, void* endpoint, ferry_status status);
    /* Writes the introduction for the peer's accept, and returns its size. `introduction` has room for
     * FERRY_BTL_MAX_ADDRESS bytes. It receives this context's address, and then the link's ferry_btl_connection. */
    size_t (*introduce)(void* link, void* introduction);
} ferry_btl_upcalls;

/* A device that a component could open, for choose_devices. */
typedef struct ferry_btl_device {
    const char* name;   /* as the operating system knows it */
    const char* pci;    /* such as "0000:3b:00.0"; empty if unknown */
    uint32_t bandwidth; /* Mbit/s */
    uint32_t essential; /* not 0: if there are too many devices, drop another rather than this one */
} ferry_btl_device;

/* What a component's open is given. */
typedef struct ferry_btl_setup {
    size_t struct_size;
    ferry_scope* scope;
    uint64_t context_id; /* random, never 0: the owner in keys, or a network component's own secret */
    uint32_t rank;
    uint32_t workers;
    uint32_t local_processes;                   /* on this node; 0 if unknown */
    const ferry_btl_capabilities* capabilities; /* the component's, after the user's parameters */
    /* Hands a module to ferry, which may close it at once. */
    void (*add_module)(const struct ferry_btl_setup* setup, void* module, const char* device,
                       const ferry_btl_capabilities* capabilities);
    /* Writes the indices of the devices that should get a module, the best first, and returns their number. */
    size_t (*choose_devices)(const struct ferry_btl_setup* setup, const ferry_btl_device* devices, size_t count,
                             size_t* chosen);
    uint64_t node_id;        /* equal for processes under one running kernel */
    int64_t peer_timeout_ns; /* a peer that is silent for this long has failed */
    uint32_t survey;         /* not 0 if only the capabilities are wanted, and the modules will be closed unused */
    uint32_t user_workers;   /* of `workers`, the program's own; any further one carries little traffic */
} ferry_btl_setup;

/* A word of memory, and the value that it has while nothing arrives. */
typedef struct ferry_btl_idle_word {
    const uint64_t* word;
    uint64_t value;
} ferry_btl_idle_word;

/* The longest fragment that a module with `room` and `copies_at_once` is given. */
enum { FERRY_BTL_FRAGMENT_SIZE = 16384 };

/* A transport's table, to which ferry_plugin's `operations` points. */
typedef struct ferry_btl_operations {
    size_t struct_size;
    uint32_t reach;                             /* ferry_btl_reach */
    uint32_t named_only;                        /* used only when the btl parameter includes it by name */
    const ferry_btl_capabilities* capabilities; /* an upper bound for each module's */

    /* Adds a module per device. With none, it returns an error whose text ferry_info shows. */
    ferry_status (*open)(const ferry_btl_setup* setup);
    /* Frees a module. */
    void (*close)(void* module);
    /* Called after all ports are open. The bytes must live as long as the module. */
    void (*address)(void* module, const void** address, size_t* size);
    /* Checks that a peer's module is reachable, given its address, and stores a new remote. It may reduce
     * `capabilities` for that peer. If both sides have several modules, ferry pairs those with the lowest resulting
     * latency. */
    ferry_status (*attach)(void* module, const void* address, size_t size, ferry_btl_capabilities* capabilities,
                           void** remote);
    /* Frees a remote. */
    void (*detach)(void* remote);

    /* Stores a new port for the worker with that index. */
    ferry_status (*open_port)(void* module, uint32_t worker, const ferry_btl_upcalls* upcalls, void** port);
    /* Frees a port and its endpoints. */
    void (*close_port)(void* port);
    /* Stores a new endpoint to the remote's worker with that index. After FERRY_POSTED, every operation on the
     * endpoint returns FERRY_RETRY until the upcall `reached`. */
    ferry_status (*connect)(void* port, void* remote, uint32_t worker, void* link, void** endpoint);
    /* Polls the port without blocking, makes its upcalls, and returns the number of events. After any FERRY_RETRY,
     * progress or check must count an event once the operation is worth retrying, because ferry waits for one. */
    int (*progress)(void* port);

    /* All that follows is optional, unless a flag promises it. */

    /* Returns a word that lives as long as the port, and that any thread may set. It should be 0 while the port has
     * no live endpoint, or is costly to poll and not in use. ferry then calls progress only every 20 microseconds, or
     * every 500 until its first connect, and after a sleep. */
    const uint64_t* (*activity)(void* port);
    /* Stores at most `most` words, and returns their number, or a negative number if it has none to offer. Until a
     * word changes, progress would find nothing, so ferry may test the words in its place. They must stay valid
     * until the next progress, check or arm. */
    int (*idle_words)(void* port, ferry_btl_idle_word* words, int most);
    /* Does slow work, such as looking for dead peers, and returns the number of events. ferry calls it after a
     * sleep, and about every 10 milliseconds. */
    int (*check)(void* port);
    /* Returns the descriptor on which ferry sleeps. A port without this and arm is polled at intervals. */
    int (*descriptor)(void* port);
    /* Prepares for a sleep. After FERRY_DONE, the descriptor becomes readable when there is work. FERRY_RETRY means
     * that there is work already. */
    ferry_status (*arm)(void* port);

    /* Aborts the connection; the peer should get `failed`. ferry will not use the endpoint again, and may never
     * progress the port again. Posted operations must stop touching local memory, and must still complete. */
    void (*disconnect)(void* endpoint);

    /* Copies and sends a message of at most max_send_size bytes, for the peer's handler of `tag`. Returns
     * FERRY_DONE, FERRY_RETRY or an error. Messages are reliable, and ordered per endpoint. */
    ferry_status (*send)(void* endpoint, uint32_t tag, const void* data, size_t size);
    /* A gathering send: the header and then the data, as one message. */
    ferry_status (*sendv)(void* endpoint, uint32_t tag, const void* header, size_t header_size, const void* data,
                          size_t size);
    /* Gives 8-byte aligned room for a message, and returns what send does. If the reservation is not committed, the
     * endpoint's next reserve or send cancels it. */
    ferry_status (*reserve)(void* endpoint, size_t size, void** buffer);
    /* Sends the first `size` reserved bytes. */
    void (*commit)(void* endpoint, uint32_t tag, size_t size);
    /* Completes once all earlier messages and puts will arrive even if this port is never progressed again. */
    ferry_status (*drain)(void* endpoint, void* token);

    /* Registers a region, and writes key_size bytes to `key_data`, which peers get with the key. After
     * FERRY_ERR_RESOURCE, ferry evicts idle registrations and retries; if that fails too, it copies. */
    ferry_status (*register_memory)(void* module, const ferry_btl_region* region, void* key_data);
    /* Returns when no access through the module touches the memory any more, even one that had begun. */
    void (*deregister_memory)(void* module, const ferry_btl_key* key, const void* key_data);
    /* Writes the local buffer to the region. put, get and atomic return FERRY_DONE, FERRY_POSTED, FERRY_RETRY or an
     * error. After FERRY_ERR_UNSUPPORTED, ferry emulates the operation. Between devices it first asks the target to
     * move the data, unless the result is FERRY_ERR_UNREACHABLE. FERRY_ERR_BAD_KEY, _OUT_OF_BOUNDS and _ACCESS need
     * no error text. */
    ferry_status (*put)(void* endpoint, const ferry_btl_access* access);
    /* Reads the region into the local buffer. */
    ferry_status (*get)(void* endpoint, const ferry_btl_access* access);
    /* Applies an atomic to the word that the access names, and stores the old value at `result` unless that is NULL. */
    ferry_status (*atomic)(void* endpoint, const ferry_btl_access* access, const ferry_atomic_args* atomic);
    /* Makes the endpoint's completed puts and atomics remotely complete. */
    ferry_status (*flush)(void* endpoint, void* token);
    /* Gives the address at which a peer's region is mapped in this process, or NULL. */
    ferry_status (*map)(void* endpoint, const ferry_btl_key* key, void** pointer);

    /* Flow control. While `paused` is not 0, the port soon stops delivering messages from the endpoint's peer, whose
     * sends then get FERRY_RETRY. Held messages are still delivered before `failed`. A call may repeat the last. */
    void (*pause)(void* endpoint, int paused);
    /* How many bytes of long messages it would take now without FERRY_RETRY, or fewer. ferry then sends a tagged
     * message that fits without a rendezvous. A module that copies at once gets them in fragments of
     * FERRY_BTL_FRAGMENT_SIZE at most, so that the sender's copy and the receiver's overlap. */
    size_t (*room)(void* endpoint);
    /* Like put, for blocks of `block_size` bytes that lie `stride` apart in the region and side by side in local
     * memory. The access's `size` is their sum. The local memory is not registered. */
    ferry_status (*put_blocks)(void* endpoint, const ferry_btl_access* access, uint64_t block_size, uint64_t stride);
    /* The same for a get. */
    ferry_status (*get_blocks)(void* endpoint, const ferry_btl_access* access, uint64_t block_size, uint64_t stride);
    /* Frees all that the port has for a link, and makes no more upcalls with it. It follows disconnect and the last
     * completion, never within an upcall, and is repeated after FERRY_RETRY. A new connection to the same worker may
     * exist already. A module that has this must introduce its links; without it, no connection is made again. */
    ferry_status (*release)(void* port, void* link);
    /* Begins or ends a watch on a region of ours; several may overlap. Meanwhile a peer's put or atomic there makes the
     * armed descriptor readable. Without this, ferry looks at the memory every millisecond. */
    void (*watch)(void* port, const ferry_btl_key* key, int watches);
    /* Not 0 if a put or get of host memory with a NULL token never returns FERRY_POSTED. */
    uint32_t copies_at_once;
    /* Not 0 if register_memory is cheaper for a region that has a parent, whose pages are pinned already. */
    uint32_t binds_windows;
    /* Like put, or get if `is_put` is 0, for blocks between two devices. */
    ferry_status (*copy_rows)(void* endpoint, const ferry_btl_access* access, const ferry_btl_rows* rows, int is_put);
    /* Why this module does not reach device memory, for diagnosis; NULL if it does. */
    const char* (*why_staged)(void* module);
} ferry_btl_operations;

#ifdef __cplusplus
}
#endif

#endif

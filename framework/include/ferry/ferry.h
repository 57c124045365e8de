/* ferry's C API. The reference pages are generated from this file: each comment that begins with ==== starts one.
 * ferry(3) has the rules that hold for every call.
 *
 * Arguments
 *   context     A context, from ferry_context_create().
 *   worker      A worker, from ferry_worker_create().
 *   completion  Counts the operation while it is posted. Unless the page says otherwise it may be NULL, and a failure
 *               then goes to the error handler. See ferry_progress(3).
 *   peer        A rank, and the index of one of its workers.
 *   key         The key of a region, which also names the region's owner.
 *   offset      The place in that region, in bytes.
 *   size        A number of bytes.
 *   timeout_ns  The longest wait in nanoseconds, or FERRY_FOREVER. With 0 or less the call polls once.
 *   arg         Passed to the function unchanged.
 */
#ifndef FERRY_FERRY_H
#define FERRY_FERRY_H

#include <ferry/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ferry_context ferry_context;
typedef struct ferry_worker ferry_worker;
typedef struct ferry_region ferry_region;

/* ==== ferry_last_error: explain a failure, and give the release ====
 * Arguments
 *   status  Any ferry_status.
 * Returns
 *   A text that ends in a null byte. These calls do not fail.
 * Ownership
 *   The texts are ferry's. That of ferry_last_error() is valid until the thread's next call of ferry.
 * See ferry_types(3), ferry_troubleshooting(7)
 */

/* Returns the release, such as "0.1.0". */
FERRY_EXPORT const char* ferry_version(void);
/* Returns a short description of a status. */
FERRY_EXPORT const char* ferry_status_name(ferry_status status);
/* Explains this thread's latest failed call; a call that succeeds leaves the text alone. In the callback of an
 * operation that failed, it explains that failure until the callback returns. */
FERRY_EXPORT const char* ferry_last_error(void);

/* ==== ferry_context_create: join a job, and leave it ====
 * A context holds one process's parameters, components, registered heap and regions. A process may have several.
 * Arguments
 *   options  How to join the job, and MCA parameters; NULL takes the defaults.
 * Returns
 *   FERRY_DONE or an error; ferry_context_create() stores the new context. If one rank of a collective creation fails,
 *   the others fail with its reason.
 * Errors
 *   FERRY_ERR_CONFIGURATION  A parameter, a parameter file or a named component is wrong.
 *   FERRY_ERR_MISUSE         The context still has a worker.
 * Ownership
 *   ferry copies the options. The callbacks and their arguments must last as long as the context.
 * Threads
 *   No other thread may be using a context that is being destroyed. Any thread may call `log`, which must not call
 *   ferry. While the component ofi opens, no other thread may use the environment; see ferry_networks(7).
 * Waits ferry_context_destroy
 * See ferry_embedding(7), ferry_parameters(7)
 */

/* How an embedder describes its job. */
typedef struct ferry_bootstrap {
    size_t struct_size;
    uint32_t rank;
    uint32_t size;
    uint64_t job; /* equal on all ranks; keeps the ranks of two jobs apart in ferry_add_peer() */
    /* Gathers `size` bytes from every rank into `all`, in rank order, and returns 0 on success. While it
     * waits it should call idle(idle_arg). If NULL, peers come from `lookup` or ferry_add_peer(). */
    int (*allgather)(void* arg, const void* mine, void* all, size_t size, void (*idle)(void*), void* idle_arg);
    void* arg;
    uint32_t local_size; /* ranks on this node; 0 if unknown. If it is `size`, unneeded networks stay closed. */
    uint32_t local_rank; /* spreads the ranks of a node over its devices */
    uint32_t may_grow;   /* not 0 if processes of other jobs may be added, so that networks are opened at once */
    /* If not NULL, no addresses are exchanged at the start. Each rank passes what ferry_address() gives to the
     * embedder's own store, and this fetches another's from there at first contact. It copies the address, in any form,
     * and returns its size, or 0 on failure. It may wait, and must not call ferry. Any thread may call it. */
    size_t (*lookup)(void* arg, uint32_t rank, void* address, size_t capacity);
} ferry_bootstrap;

typedef struct ferry_setting {
    const char* name;
    const char* value;
} ferry_setting;

typedef struct ferry_context_options {
    size_t struct_size;
    uint32_t workers;                 /* how many may exist at once; 0 means 1 */
    const ferry_bootstrap* bootstrap; /* NULL: join the job of ferry_run or PMIx, or be alone if not launched */
    const ferry_setting* settings;    /* MCA parameters */
    size_t setting_count;
    const char* const* tune_files;
    size_t tune_file_count;
    void (*log)(void* arg, uint32_t level, const char* text); /* NULL: standard error */
    void* log_arg;
} ferry_context_options;

/* Creates a context. This is collective over the job, unless the bootstrap has a lookup or no allgather. */
FERRY_EXPORT ferry_status ferry_context_create(const ferry_context_options* options, ferry_context** context);
/* Destroys the context, with the regions, leases and heap blocks that remain. This is not collective, so end with a
 * barrier if peers may still need this process. */
FERRY_EXPORT ferry_status ferry_context_destroy(ferry_context* context);
/* Return the rank of this process, and the number of ranks in its job. */
FERRY_EXPORT uint32_t ferry_rank(const ferry_context* context);
FERRY_EXPORT uint32_t ferry_size(const ferry_context* context);

/* ==== ferry_address: make processes known to each other without a launcher ====
 * Arguments
 *   address, text  Receive this context's address, or give a peer's.
 *   size           The length of the address; for the text form, its strlen().
 *   rank           Receives the rank by which this context knows the peer.
 * Returns
 *   FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_ARGUMENT  The bytes are not an address, or are damaged.
 *   FERRY_ERR_PROTOCOL  The address has another version of the wire.
 * Ownership
 *   ferry_address() and ferry_address_text() return memory that lasts as long as the context.
 *   ferry_add_peer() copies the address.
 * Threads
 *   The first request for the address may open the component ofi, and no other thread may use the environment then.
 * See ferry_peers(7), ferry_networks(7)
 */

/* Gives the address by which others reach this context. The first request for any form of it opens the networks that a
 * job on one node has left closed, unless an embedder has described a job of several ranks. */
FERRY_EXPORT ferry_status ferry_address(const ferry_context* context, const void** address, size_t* size);
/* Gives the address as one word of text, for a file or a command line. */
FERRY_EXPORT ferry_status ferry_address_text(ferry_context* context, const char** text);
/* Writes an address of FERRY_SHORT_ADDRESS bytes, for a runtime that has no room for the whole. From now on a thread
 * serves the whole address, and a peer that has the short one waits for it at first contact. */
FERRY_EXPORT ferry_status ferry_short_address(ferry_context* context, void* address);
/* Adds a peer by any form of its address, and sends it nothing. A member of this job keeps its own rank; any other
 * process gets a new one, from ferry_size() on. Adding a context twice gives the same rank. If its connection has
 * failed or was removed, the next operation makes a new one. */
FERRY_EXPORT ferry_status ferry_add_peer(ferry_context* context, const void* address, size_t size, uint32_t* rank);
/* Validates an address as ferry_add_peer() does, but adds no peer. */
FERRY_EXPORT ferry_status ferry_check_address(const void* address, size_t size);

/* ==== ferry_barrier: blocking collectives over all ranks ====
 * These need no worker. While they wait they progress worker 0 if it is locked, or if the calling thread was the last
 * to create or progress it.
 * Arguments
 *   mine  This rank's `size` bytes, in host memory.
 *   all   Receives `size` bytes from each rank, in rank order, in host memory.
 * Returns
 *   FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_PEER_FAILED  A rank has died or finished.
 *   FERRY_ERR_UNSUPPORTED  The bootstrap has no allgather, or a buffer lies on a device.
 *   FERRY_ERR_MISUSE       Another thread is in one of these calls.
 * Ownership
 *   Both buffers are free when the call returns.
 * Threads
 *   Only one of these calls may run on a context at a time.
 * Waits ferry_barrier, ferry_allgather
 * See ferry_group_barrier(3), ferry_collectives(7)
 */

/* Returns when all ranks have called it. */
FERRY_EXPORT ferry_status ferry_barrier(ferry_context* context);
/* Gives every rank the bytes of each. */
FERRY_EXPORT ferry_status ferry_allgather(ferry_context* context, const void* mine, void* all, size_t size);

/* ==== ferry_parameter_query: read an MCA parameter ====
 * Arguments
 *   name    The parameter's full name.
 *   value   Receives its value as text.
 *   source  Receives where it was set.
 * Returns
 *   FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_ARGUMENT  There is no such parameter.
 * Ownership
 *   Both texts last as long as the context.
 * See ferry_parameters(7)
 */

/* Gives a parameter's effective value, and its source. */
FERRY_EXPORT ferry_status ferry_parameter_query(const ferry_context* context, const char* name, const char** value,
                                                const char** source);

/* ==== ferry_allocate: memory on the registered heap ====
 * Processes on the same node reach this memory with plain loads and stores, so it is the fastest place for a region.
 * Arguments
 *   alignment  A power of two, or 0 for a cache line.
 *   memory     Receives the block, or gives the one to free.
 * Returns
 *   FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_RESOURCE  The host has no room for so much shared memory.
 *   FERRY_ERR_MISUSE    A region still lies in the block that is to be freed.
 * Ownership
 *   A block is the caller's until ferry_free(), or until the context is destroyed.
 * See ferry_register(3)
 */

/* Allocates a block. Peers can access it only once it has been registered. */
FERRY_EXPORT ferry_status ferry_allocate(ferry_context* context, size_t size, size_t alignment, void** memory);
/* Frees a block. */
FERRY_EXPORT ferry_status ferry_free(ferry_context* context, void* memory);

/* ==== ferry_register: open memory to peers ====
 * A region is memory that peers may access. They name it by its key, a plain value that the program sends as bytes.
 * Arguments
 *   memory   The start of the region.
 *   options  Its rights, its worker and its atomics; NULL grants everything, and names worker 0.
 *   region   Receives the new region, or gives an existing one.
 *   name     A number that no other region of the context has.
 *   peer     Receives the owner.
 * Returns
 *   FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_ARGUMENT       The memory is not mapped, an option is out of range, or atomic domains conflict.
 *   FERRY_ERR_ACCESS         The memory is read-only, and the options grant more than reading.
 *   FERRY_ERR_OUT_OF_BOUNDS  The memory is on the registered heap, but not within one block.
 *   FERRY_ERR_MISUSE         The name is in use.
 *   FERRY_ERR_RESOURCE       The context has too many regions.
 * Ownership
 *   The memory stays the caller's, and must stay mapped until ferry_deregister() has returned.
 * See ferry_put(3), ferry_lease_begin(3), ferry_completion(7), ferry_gpu(7)
 */

typedef struct ferry_region_options {
    size_t struct_size;
    uint32_t access;       /* ferry_access bits; 0 means all */
    uint32_t worker;       /* the worker that receives this region's notices */
    uint32_t atomic_ops;   /* 1 << ferry_atomic_op for each that will be used; 0 means all */
    uint32_t atomic_types; /* the same for ferry_atomic_type */
} ferry_region_options;

/* Registers memory for access by holders of the region's key. Device memory is allowed, but takes no atomics. A region
 * that overlaps another one with atomic access joins that one's atomic domain, or is refused. */
FERRY_EXPORT ferry_status ferry_register(ferry_context* context, void* memory, size_t size,
                                         const ferry_region_options* options, ferry_region** region);
/* Registers memory under a number of the caller's choice, from which peers make its key with ferry_named_key(). The
 * region's worker serves every access, so nothing is pinned. The memory need not be mapped yet. An access to a part
 * that is still unmapped fails. */
FERRY_EXPORT ferry_status ferry_register_named(ferry_context* context, void* memory, size_t size, uint64_t name,
                                               const ferry_region_options* options, ferry_region** region);
/* Ends a region. It returns when nothing touches the memory through this region any more; its key is refused from then
 * on. An access that is under way either finishes first, or fails at its initiator. */
FERRY_EXPORT ferry_status ferry_deregister(ferry_region* region);
/* Returns the region's key. The pointer is valid as long as the region; copy the key to keep it. */
FERRY_EXPORT const ferry_key* ferry_region_key(const ferry_region* region);
/* Gives the rank by which this context knows a key's owner, and the worker that serves the region. */
FERRY_EXPORT ferry_status ferry_key_owner(const ferry_context* context, const ferry_key* key, ferry_peer* peer);
/* Returns the length of the region that a key names. */
FERRY_EXPORT uint64_t ferry_key_length(const ferry_key* key);

/* ==== ferry_lease_begin: open a buffer to a peer for one transfer ====
 * A lease is a short-lived region, such as a rendezvous protocol needs. The peer puts or gets at the lease's offset.
 * Arguments
 *   rank     The peer that will use the lease. The key works for any.
 *   memory   The buffer.
 *   options  The access is read, write, or with 0 both. It may be NULL.
 *   lease    Receives the lease, or gives the one to end.
 * Returns
 *   FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_ARGUMENT  The options ask for atomics.
 *   FERRY_ERR_MISUSE    The lease has ended already.
 * Ownership
 *   The buffer must stay mapped until ferry_lease_end() has returned.
 * See ferry_register(3)
 */

typedef struct ferry_lease {
    ferry_key key;
    uint64_t offset; /* of the buffer, in the key's region */
    uint64_t id;
} ferry_lease;

/* Begins a lease. This is cheaper than ferry_register(): the memory is not checked, and its pages may stay pinned for
 * the next lease. */
FERRY_EXPORT ferry_status ferry_lease_begin(ferry_context* context, uint32_t rank, void* memory, size_t size,
                                            const ferry_region_options* options, ferry_lease* lease);
/* Ends a lease, with the same guarantees as ferry_deregister(). */
FERRY_EXPORT ferry_status ferry_lease_end(ferry_context* context, const ferry_lease* lease);

/* ==== ferry_worker_create: create and destroy workers ====
 * A worker sends, receives and waits. For scalability, give each thread its own, and set the count in the context's
 * options.
 * Arguments
 *   flags  Bits of ferry_worker_flag.
 * Returns
 *   FERRY_DONE or an error. A worker is destroyed whatever the result, except after FERRY_ERR_MISUSE.
 * Errors
 *   FERRY_ERR_RESOURCE  All workers of the context exist already.
 *   FERRY_ERR_TIMEOUT   A peer did not take all that the worker had sent. That connection has then failed, also for the
 *                       next worker of this index.
 * Ownership
 *   When a worker has been destroyed, none of its operations uses a buffer or a completion any more. ferry_networks(7)
 *   has one exception, for some ofi providers after a peer time-out.
 * Threads
 *   No other thread may be using a worker that is being destroyed.
 * Waits ferry_worker_destroy, ferry_worker_destroy_within
 * See ferry_progress(3), ferry_completion(7)
 */

enum ferry_worker_flag {
    FERRY_WORKER_LOCKED = 1,        /* any thread may call it at any time; handlers run in whichever progresses */
    FERRY_WORKER_HOST_ONLY = 2,     /* no buffer is device memory, so the driver is never queried */
    FERRY_WORKER_KEEPS_RECEIVES = 4 /* a receive fails only if its source dies while connected, or is removed */
};

/* Creates a worker with the lowest free worker index. Messages sent to an index wait until a worker holds it. */
FERRY_EXPORT ferry_status ferry_worker_create(ferry_context* context, uint32_t flags, ferry_worker** worker);
/* Destroys a worker. It cancels unmatched receives, drops unexpected tagged messages, and refuses messages that wait
 * for a handler. Then it flushes and waits for the tagged sends, for at most btl_base_peer_timeout, and cancels the
 * rest and the unanswered requests. Only an access that cannot be stopped delays it longer; see ferry_btl(7) and
 * ferry_networks(7). */
FERRY_EXPORT ferry_status ferry_worker_destroy(ferry_worker* worker);
/* Does the same with `timeout_ns` in place of btl_base_peer_timeout. */
FERRY_EXPORT ferry_status ferry_worker_destroy_within(ferry_worker* worker, int64_t timeout_ns);
/* Returns the worker's index, by which peers address it. */
FERRY_EXPORT uint32_t ferry_worker_index(const ferry_worker* worker);
/* Lifts FERRY_WORKER_HOST_ONLY, so that later calls may use device memory. */
FERRY_EXPORT ferry_status ferry_worker_allow_devices(ferry_worker* worker);

/* ==== ferry_progress: make progress, and wait for operations ====
 * Handlers and callbacks run, and operations complete, only while a worker progresses. A wait spins, then yields, then
 * sleeps.
 * Arguments
 *   completion  The completion to wait for, or to give up. It must not be NULL.
 * Returns
 *   ferry_progress() returns the number of events. The others return FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_TIMEOUT  The time has passed. The operations go on, and still use their buffers.
 *   FERRY_ERR_MISUSE   A wait was called while a message is reserved.
 *   any other          ferry_wait() returns the first error of the completion's operations.
 * Ownership
 *   The caller owns a completion. It must stay in place until `pending` is 0 and, if it has a callback, until that has
 *   been called or a wait for it has returned. The last callback may free it.
 * Waits ferry_wait, ferry_wait_room, ferry_wait_any
 * See ferry_wait_until(3), ferry_worker_arm(3), ferry_completion(7)
 */

/* Tracks one posted operation, or counts many. Zero all but the callback before its first use. Handlers may also count
 * work of their own in `pending`, for ferry_wait(). */
typedef struct ferry_completion {
    void (*callback)(struct ferry_completion* completion, ferry_status status); /* once per operation */
    uint32_t pending;                                                           /* posted and not yet finished */
    ferry_status status; /* the first error since ferry_wait() last reported one */
} ferry_completion;

/* Progresses once. In a handler or callback, or while a message is reserved, it does nothing and returns 0. */
FERRY_EXPORT int ferry_progress(ferry_worker* worker);
/* Progresses until nothing is pending on `completion`, and returns its status. */
FERRY_EXPORT ferry_status ferry_wait(ferry_worker* worker, ferry_completion* completion, int64_t timeout_ns);
/* Call this before destroying a completion that may be pending. It cancels the watches and unmatched receives, with no
 * callback, and progresses until the other operations have completed, abandoning a reservation if need be. In a handler
 * it may instead return FERRY_POSTED: the operations go on without the completion, but still use their buffers. Errors
 * that no callback reports go to the error handler, with the rank UINT32_MAX if they precede the return. */
FERRY_EXPORT ferry_status ferry_forget(ferry_worker* worker, ferry_completion* completion);
/* After FERRY_RETRY: progresses until another attempt may succeed. */
FERRY_EXPORT ferry_status ferry_wait_room(ferry_worker* worker, int64_t timeout_ns);
/* Progresses until something happens: a message, a completion, room after FERRY_RETRY, or a wake-up. Without an error
 * handler, it also returns each error that belongs to no completion, once. */
FERRY_EXPORT ferry_status ferry_wait_any(ferry_worker* worker, int64_t timeout_ns);

/* ==== ferry_wait_until: sleep until a peer has changed a word of memory ====
 * Arguments
 *   key, offset  An aligned word of host memory, in a region of this context.
 *   condition    What to wait for.
 * Returns
 *   FERRY_DONE once the word has met the condition, though it may have changed again; or an error.
 * Errors
 *   FERRY_ERR_TIMEOUT        The time has passed.
 *   FERRY_ERR_ARGUMENT       The word is misaligned.
 *   FERRY_ERR_BAD_KEY        The region has been deregistered.
 *   FERRY_ERR_OUT_OF_BOUNDS  The word lies outside the region, or in a part of a named one that is not mapped.
 *   FERRY_ERR_UNSUPPORTED    The region lies on a device.
 *   any other                An error that belongs to no completion, as ferry_wait_any() returns it.
 * Ownership
 *   The region must stay registered during the call.
 * Waits ferry_wait_until
 * See ferry_completion(7)
 */

enum ferry_comparison {
    FERRY_EQUAL = 0,
    FERRY_NOT_EQUAL = 1,
    FERRY_GREATER = 2,
    FERRY_GREATER_EQUAL = 3,
    FERRY_LESS = 4,
    FERRY_LESS_EQUAL = 5
};

/* Holds if `word <comparison> value` is true. */
typedef struct ferry_condition {
    uint32_t comparison; /* ferry_comparison */
    uint32_t type;       /* ferry_atomic_type */
    ferry_atomic_value value;
} ferry_condition;

/* Progresses until the word meets the condition. It sleeps meanwhile, and a peer's put or atomic wakes it. */
FERRY_EXPORT ferry_status ferry_wait_until(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                           const ferry_condition* condition, int64_t timeout_ns);

/* ==== ferry_watch_room: waits that do not block, for handlers ====
 * A watch is an operation that completes when something happens. ferry_forget() cancels it.
 * Arguments
 *   completion  Completes at the event. It must not be NULL.
 *   delay_ns    Nanoseconds from now.
 *   function    What to run.
 * Returns
 *   The watches return FERRY_POSTED, and ferry_run_as_handler() returns FERRY_DONE; or an error.
 * Errors
 *   FERRY_ERR_PEER_FAILED  The status with which ferry_watch_peer() completes.
 * Ownership
 *   The completion is borrowed until the watch ends.
 * See ferry_progress(3)
 */

/* Completes when ferry_wait_room() would return. */
FERRY_EXPORT ferry_status ferry_watch_room(ferry_worker* worker, ferry_completion* completion);
/* Connects, and completes with the error that says how the peer ended, after its last message has been handled. */
FERRY_EXPORT ferry_status ferry_watch_peer(ferry_worker* worker, ferry_peer peer, ferry_completion* completion);
/* Completes after the delay. */
FERRY_EXPORT ferry_status ferry_watch_time(ferry_worker* worker, int64_t delay_ns, ferry_completion* completion);
/* Calls `function` now, under the rules of a handler: it cannot wait, and no handler or callback of a locked worker
 * runs meanwhile. State that only handlers and such functions touch needs no lock of its own. */
FERRY_EXPORT ferry_status ferry_run_as_handler(ferry_worker* worker, void (*function)(void* arg), void* arg);

/* ==== ferry_worker_arm: use a worker in an event loop ====
 * The loop is: progress, arm, and sleep on the descriptor unless the result was FERRY_RETRY. Unless the worker is
 * locked, arm it again after any other call too.
 * Returns
 *   ferry_worker_arm() returns FERRY_DONE, FERRY_RETRY if there is work to progress first, or an error.
 * Ownership
 *   The descriptor is ferry's: neither read nor close it.
 * Threads
 *   Any thread may call ferry_worker_wake(), on any worker.
 * Waits ferry_worker_arm
 * See ferry_progress(3)
 */

/* Returns the descriptor to sleep on. */
FERRY_EXPORT int ferry_worker_descriptor(const ferry_worker* worker);
/* After FERRY_DONE, the descriptor turns readable when there is work, and may also when there is none. */
FERRY_EXPORT ferry_status ferry_worker_arm(ferry_worker* worker);
/* Ends the current or next ferry_wait_any(). */
FERRY_EXPORT void ferry_worker_wake(ferry_worker* worker);

/* ==== ferry_set_error_handler: handle errors that belong to no completion ====
 * Such errors are a peer's death, a refused message, and the failure of an operation that had no completion. Without a
 * handler, the worker keeps up to 256 of them, and ferry_wait_any() returns each once.
 * Arguments
 *   handler  The function to call, or NULL for none.
 * Returns
 *   FERRY_DONE or an error.
 * Ownership
 *   `arg` must stay valid until the handler is removed. `text` is valid until the handler returns.
 * See ferry_connect(3)
 */

typedef void (*ferry_error_handler)(void* arg, ferry_peer peer, ferry_status status, const char* text);
/* Sets or removes the worker's error handler. */
FERRY_EXPORT ferry_status ferry_set_error_handler(ferry_worker* worker, ferry_error_handler handler, void* arg);

/* ==== ferry_connect: begin and end the connections to a peer ====
 * Arguments
 *   rank     The peer to remove.
 *   removal  A ferry_removal.
 *   handler  The function to call, or NULL for none.
 * Returns
 *   ferry_connect() returns FERRY_DONE, or across a network FERRY_RETRY until the peer has been reached.
 *   ferry_remove_peer() returns FERRY_DONE or FERRY_POSTED. Each call may return an error.
 * Errors
 *   FERRY_ERR_UNREACHABLE  No component reaches the peer.
 *   FERRY_ERR_PEER_FAILED  The peer has died, finished or been removed.
 * Ownership
 *   When a removal completes, no operation with that rank uses a buffer any more. `arg` must stay valid until the
 *   handler is removed, and `text` is valid until the handler returns.
 * See ferry_address(3), ferry_peers(7)
 */

/* Connects now, as the first operation would; from then on the peer's death is detected, and a peer outside the job is
 * told. Call it before waiting for a peer that has never been heard from. */
FERRY_EXPORT ferry_status ferry_connect(ferry_worker* worker, ferry_peer peer);

enum ferry_removal {
    FERRY_REMOVE_IN_ORDER = 0, /* first finishes this worker's operations with the peer, which must progress */
    FERRY_REMOVE_AT_ONCE = 1   /* fails them, and needs nothing of the peer */
};

/* Ends this worker's connections to a rank, and drops the messages from it that have not been received. No worker
 * connects to the rank again until it is added again or makes contact. It completes after all operations with the
 * rank. */
FERRY_EXPORT ferry_status ferry_remove_peer(ferry_worker* worker, uint32_t rank, uint32_t removal,
                                            ferry_completion* completion);

enum ferry_peer_event {
    FERRY_PEER_CONNECTED = 0, /* it has opened a connection; this comes before its first message */
    FERRY_PEER_LEFT = 1,      /* it has removed this process in order, or destroyed its context */
    FERRY_PEER_FAILED = 2     /* it has died, or the connection has broken */
};

typedef void (*ferry_peer_handler)(void* arg, ferry_peer peer, uint32_t event, const char* text);
/* Sets a handler that runs when a peer opens a connection, and when a connection ends that this worker has not
 * removed. A peer's failure then does not go to the error handler. */
FERRY_EXPORT ferry_status ferry_set_peer_handler(ferry_worker* worker, ferry_peer_handler handler, void* arg);

/* ==== ferry_set_handler: receive active messages ====
 * An active message names a handler id. The worker calls the function of that id from within progress. A handler may
 * send, but never waits.
 * Arguments
 *   id       From 0 to FERRY_HANDLERS - 1.
 *   handler  The function to call, or NULL for none.
 * Returns
 *   FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_ARGUMENT  The id is out of range.
 * Ownership
 *   `arg` must stay valid until the handler is removed or the worker destroyed. A message, its data and its arguments
 *   are valid until the handler returns.
 * See ferry_send(3), ferry_completion(7)
 */

enum ferry_message_kind { FERRY_ONE_WAY = 0, FERRY_REQUEST = 1, FERRY_REPLY = 2 };

/* What ferry_send(), ferry_request() and ferry_reply() send is a Medium with no arguments. */
enum ferry_message_category { FERRY_MEDIUM = 0, FERRY_SHORT = 1, FERRY_LONG = 2 };

typedef struct ferry_message {
    const void* data; /* 8-byte aligned, except that a Long's is its place in the region */
    size_t size;
    ferry_peer source;
    uint32_t handler;
    uint32_t kind;     /* ferry_message_kind */
    uint32_t category; /* ferry_message_category */
    uint32_t argument_count;
    const uint32_t* arguments;
} ferry_message;

typedef void (*ferry_handler)(void* arg, const ferry_message* message);
/* Sets or removes a handler. A message whose handler is not set waits for it, and its sender's later ones wait behind
 * it. So does the report of that sender's death, so a server should refuse the ids that it does not serve. */
FERRY_EXPORT ferry_status ferry_set_handler(ferry_worker* worker, uint32_t id, ferry_handler handler, void* arg);
/* Removes the handler too. But until the next ferry_set_handler() for the id, its messages do not wait: they fail at
 * their senders with FERRY_ERR_NO_HANDLER. */
FERRY_EXPORT ferry_status ferry_refuse_messages(ferry_worker* worker, uint32_t id);

/* ==== ferry_send: send active messages, requests and replies ====
 * Active messages are reliable, and ordered between two workers. One that has been sent may need more of the sender's
 * progress to arrive, so flush before blocking outside ferry.
 * Arguments
 *   handler                    The id of the peer's handler.
 *   data, header, header_size  Host memory, of at most FERRY_MAX_MESSAGE bytes in all.
 * Returns
 *   A send returns FERRY_DONE, and a request FERRY_POSTED. Both return FERRY_RETRY if there is no room. A reply returns
 *   FERRY_DONE or FERRY_POSTED, and never FERRY_RETRY. Each call may return an error.
 * Errors
 *   FERRY_ERR_ARGUMENT     The message is too long, or the id is out of range.
 *   FERRY_ERR_UNSUPPORTED  The data lies on a device.
 *   FERRY_ERR_MISUSE       No request is being handled, or it has had its reply.
 *   FERRY_ERR_NO_HANDLER   The peer refuses messages with that id.
 *   FERRY_ERR_UNREACHABLE  No component reaches the peer.
 *   FERRY_ERR_PEER_FAILED  The peer has died or finished. A server may ignore this for a reply.
 * Ownership
 *   The data is copied within the call. The exception is a reply that is given a completion and returns FERRY_POSTED:
 *   it borrows the data until it completes.
 * See ferry_set_handler(3), ferry_reserve(3), ferry_am_send(3), ferry_flush(3)
 */

/* Sends a one-way message. */
FERRY_EXPORT ferry_status ferry_send(ferry_worker* worker, ferry_peer peer, uint32_t handler, const void* data,
                                     size_t size);
/* Sends a one-way message in two parts, which the handler sees as one. */
FERRY_EXPORT ferry_status ferry_send_with_header(ferry_worker* worker, ferry_peer peer, uint32_t handler,
                                                 const void* header, size_t header_size, const void* data, size_t size);
/* Sends a request, which spends one of btl_base_credits. It completes once the target's handler has run, and after it
 * the handler of the reply, if there is one. */
FERRY_EXPORT ferry_status ferry_request(ferry_worker* worker, ferry_peer peer, uint32_t handler, const void* data,
                                        size_t size, ferry_completion* completion);
/* Answers the request that is being handled, at most once. */
FERRY_EXPORT ferry_status ferry_reply(ferry_worker* worker, uint32_t handler, const void* data, size_t size,
                                      ferry_completion* completion);

/* ==== ferry_reserve: build an active message in place ====
 * This saves the copy that ferry_send() makes.
 * Arguments
 *   kind     A ferry_message_kind.
 *   buffer   Receives the room for the message.
 *   handler  The id of the peer's handler.
 * Returns
 *   ferry_reserve() returns FERRY_DONE or FERRY_RETRY. ferry_commit() returns FERRY_DONE, or for a request
 *   FERRY_POSTED.
 *   Both may return an error.
 * Errors
 *   FERRY_ERR_MISUSE  A message is reserved already, or none is.
 *   any other         As for ferry_send(3).
 * Ownership
 *   The room is the caller's until ferry_commit() or ferry_abandon().
 * Threads
 *   On a locked worker, a reservation keeps other threads out until the thread that made it ends it.
 * See ferry_send(3)
 */

/* Provides a buffer in which to build a message in place. Until that is committed or abandoned, the worker neither
 * progresses, reserves again nor sends to this peer. */
FERRY_EXPORT ferry_status ferry_reserve(ferry_worker* worker, ferry_peer peer, uint32_t kind, size_t size,
                                        void** buffer);
/* Sends the first `size` reserved bytes. `completion` is for a request. */
FERRY_EXPORT ferry_status ferry_commit(ferry_worker* worker, uint32_t handler, size_t size,
                                       ferry_completion* completion);
/* Discards a reservation, or a message from ferry_am_prepare(). */
FERRY_EXPORT void ferry_abandon(ferry_worker* worker);

/* ==== ferry_am_send: Short, Medium and Long active messages ====
 * These have up to FERRY_MAX_ARGUMENTS arguments of 32 bits. A Short has no payload, a Medium lends one to the handler,
 * and a Long writes one into a region first.
 * Arguments
 *   am            The message.
 *   least, most   The bounds of the payload that the caller wants.
 *   buffer, size  Receive the payload's place and its granted length.
 *   limits        Receives the limits towards the peer.
 * Returns
 *   What ferry_send(), ferry_request() or ferry_reply() would. A Long that goes by RDMA may be FERRY_POSTED whatever
 *   its kind.
 * Errors
 *   FERRY_ERR_BAD_KEY  The region of a Long has been deregistered.
 *   FERRY_ERR_MISUSE   A message is prepared already, or none is.
 *   any other          As for ferry_send(3) and ferry_put(3).
 * Ownership
 *   The arguments and the payload are copied. The exception is a Long by RDMA that is given a completion or a loan: it
 *   borrows the payload until either of them ends.
 * See ferry_send(3), ferry_messages(7)
 */

typedef struct ferry_am {
    size_t struct_size;
    uint32_t category; /* ferry_message_category */
    uint32_t kind;     /* ferry_message_kind */
    ferry_peer peer;   /* not read for a Long, which goes to its key's worker, nor for a reply */
    uint32_t handler;
    uint32_t argument_count;
    const uint32_t* arguments;
    const void* data;
    size_t size;
    const ferry_key* key; /* where a Long's payload is written */
    uint64_t offset;
    ferry_completion* loan; /* optional: pending while `data` is borrowed, and untouched if it never is */
} ferry_am;

/* Sends a message. Later messages may overtake a Long that goes by RDMA. */
FERRY_EXPORT ferry_status ferry_am_send(ferry_worker* worker, const ferry_am* am, ferry_completion* completion);
/* Grants `least` to `most` bytes for a Medium or Long: at am->data, or if that is NULL in a buffer that ferry supplies.
 * It may return FERRY_RETRY, except for a reply. The prepared message counts as a reservation. */
FERRY_EXPORT ferry_status ferry_am_prepare(ferry_worker* worker, const ferry_am* am, size_t least, size_t most,
                                           void** buffer, size_t* size);
/* Sends the first am->size granted bytes; never FERRY_RETRY. The handler, the arguments' values, the offset and the
 * loan are read now too, and the rest stays as prepared. */
FERRY_EXPORT ferry_status ferry_am_commit(ferry_worker* worker, const ferry_am* am, ferry_completion* completion);

/* Payload limits in bytes, for any number of arguments. A Long is limited only by its region. */
typedef struct ferry_am_limits {
    size_t struct_size;
    uint64_t arguments;
    uint64_t medium;
    uint64_t in_place;             /* up to this size, a supplied buffer is the component's own */
    uint64_t packed_long;          /* a longer Long goes by RDMA; 0 if all do */
    uint64_t packed_supplied_long; /* the same for one in a supplied buffer */
} ferry_am_limits;

/* Gives the payload limits towards a peer, and connects to it if need be. */
FERRY_EXPORT ferry_status ferry_am_query(ferry_worker* worker, ferry_peer peer, ferry_am_limits* limits);

/* ==== ferry_tag_send: send tagged messages ====
 * A tagged message has any size, and goes to the receive that matches it, by MPI's rules.
 * Arguments
 *   tag              What receives match.
 *   data             The message, in host or device memory.
 *   segments, count  The message in several parts.
 *   immediate        A word for the receiver's envelope.
 *   flags            Bits of ferry_send_flag.
 * Returns
 *   FERRY_DONE, FERRY_POSTED, FERRY_RETRY or an error. A send that is posted may complete only once it is received.
 * Errors
 *   FERRY_ERR_UNREACHABLE  No component reaches the peer.
 *   FERRY_ERR_PEER_FAILED  The peer has died or finished.
 *   FERRY_ERR_CANCELLED    The peer's worker was destroyed while the send was still posted.
 * Ownership
 *   After FERRY_POSTED the data is borrowed until the send completes, unless the flags have FERRY_SEND_COPY. The list
 *   of segments is copied.
 * See ferry_tag_receive(3), ferry_messages(7)
 */

/* One part of a buffer. */
typedef struct ferry_segment {
    void* data;
    size_t size;
} ferry_segment;

enum ferry_send_flag {
    FERRY_SEND_SYNCHRONOUS = 1, /* it completes only once a receive has matched it */
    FERRY_SEND_COPY = 2,        /* the data is not borrowed: what cannot leave within the call is copied */
    FERRY_SEND_UNTAGGED = 4,    /* only an untagged receive takes it */
    FERRY_SEND_AT_ONCE = 8 /* FERRY_RETRY unless it is done within the call, in one packet; try again without this */
};

/* Send a message from one buffer, or from a list of segments. */
FERRY_EXPORT ferry_status ferry_tag_send(ferry_worker* worker, ferry_peer peer, uint64_t tag, const void* data,
                                         size_t size, uint32_t flags, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_tag_sendv(ferry_worker* worker, ferry_peer peer, uint64_t tag,
                                          const ferry_segment* segments, size_t count, uint32_t flags,
                                          ferry_completion* completion);

/* Sends a message with a word that goes to the receiver's envelope, and takes no part in matching. */
FERRY_EXPORT ferry_status ferry_tag_send_immediate(ferry_worker* worker, ferry_peer peer, uint64_t tag,
                                                   uint64_t immediate, const ferry_segment* segments, size_t count,
                                                   uint32_t flags, ferry_completion* completion);

/* ==== ferry_tag_receive: receive tagged messages ====
 * Arguments
 *   filter           Which messages the receive accepts.
 *   buffer           Room for the message, in host or device memory.
 *   segments, count  The same in several parts.
 *   envelope         Receives the message's source, tag and size at the match. It may be NULL.
 *   cancelled        Receives how many receives were cancelled. It may be NULL.
 * Returns
 *   FERRY_DONE, FERRY_POSTED or an error; never FERRY_RETRY.
 * Errors
 *   FERRY_ERR_TRUNCATED    The message was longer than the buffer, and has filled it.
 *   FERRY_ERR_CANCELLED    The receive was cancelled, or its worker destroyed.
 *   FERRY_ERR_PEER_FAILED  The source that the filter names has died or finished.
 * Ownership
 *   After FERRY_POSTED the buffer and the envelope are borrowed until the receive completes. The filter and the list of
 *   segments are copied.
 * See ferry_tag_send(3), ferry_tag_probe(3), ferry_messages(7)
 */

/* As the source of a filter, it accepts every peer. */
#define FERRY_ANY_RANK UINT32_MAX

/* Accepts a message whose tag equals `tag` in the bits of `mask`. A mask of UINT64_MAX asks for an exact match,
 * and 0 accepts every tag. */
typedef struct ferry_filter {
    ferry_peer source; /* with FERRY_ANY_RANK, any worker of any rank */
    uint64_t tag;
    uint64_t mask;
} ferry_filter;

typedef struct ferry_envelope {
    ferry_peer source;
    uint64_t tag;
    uint64_t size;          /* as sent */
    uint64_t immediate;     /* what ferry_tag_send_immediate() was given; otherwise 0 */
    uint64_t has_immediate; /* not 0 if that call sent it */
} ferry_envelope;

/* Receive the oldest message that the filter accepts. */
FERRY_EXPORT ferry_status ferry_tag_receive(ferry_worker* worker, const ferry_filter* filter, void* buffer, size_t size,
                                            ferry_envelope* envelope, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_tag_receivev(ferry_worker* worker, const ferry_filter* filter,
                                             const ferry_segment* segments, size_t count, ferry_envelope* envelope,
                                             ferry_completion* completion);
/* Cancels the unmatched receives of `completion`, which must not be NULL. They complete with FERRY_ERR_CANCELLED, and
 * their buffers are not touched again. Matched receives continue. */
FERRY_EXPORT ferry_status ferry_tag_cancel(ferry_worker* worker, ferry_completion* completion, size_t* cancelled);

/* ==== ferry_tag_probe: look at a tagged message before receiving it ====
 * Arguments
 *   filter           Which messages to look for.
 *   envelope         Receives the message's source, tag and size.
 *   ticket           For ferry_tag_probe(), NULL or where to store a ticket. For ferry_tag_redeem(), that ticket.
 *   segments, count  Room for the message.
 * Returns
 *   ferry_tag_probe() returns FERRY_DONE, or FERRY_RETRY if there is no such message. ferry_tag_redeem() returns what a
 *   receive does.
 * Errors
 *   FERRY_ERR_MISUSE  The ticket is not this worker's, or has been redeemed.
 *   any other         As for ferry_tag_receive(3).
 * Ownership
 *   After FERRY_POSTED the segments' memory is borrowed until the receive completes.
 * See ferry_tag_receive(3)
 */

/* Describes the message that a receive would match. It does not progress. Given a `ticket`, it is a matched probe: only
 * ferry_tag_redeem() can then receive the message. */
FERRY_EXPORT ferry_status ferry_tag_probe(ferry_worker* worker, const ferry_filter* filter, ferry_envelope* envelope,
                                          uint64_t* ticket);
/* Receives the message of a matched probe, once. */
FERRY_EXPORT ferry_status ferry_tag_redeem(ferry_worker* worker, uint64_t ticket, const ferry_segment* segments,
                                           size_t count, ferry_completion* completion);

/* ==== ferry_untagged_receive: receive messages that match by their source alone ====
 * A message that is sent with FERRY_SEND_UNTAGGED waits in a queue of its own, and only these calls take it.
 * Arguments
 *   source           The sender, or a rank of FERRY_ANY_RANK.
 *   segments, count  Room for one message.
 *   envelope         Receives its source and size. It may be NULL.
 *   buffer           Room for many messages.
 *   least            The buffer ends when fewer bytes than this are left.
 *   arrival          Describes each message while the completion's callback runs.
 * Returns
 *   FERRY_DONE, FERRY_POSTED or an error.
 * Errors
 *   any  As for ferry_tag_receive(3).
 * Ownership
 *   The buffers, the envelope and the arrival are borrowed until nothing is pending on the completion.
 * See ferry_tag_send(3)
 */

/* Receives one message. */
FERRY_EXPORT ferry_status ferry_untagged_receive(ferry_worker* worker, ferry_peer source, const ferry_segment* segments,
                                                 size_t count, ferry_envelope* envelope, ferry_completion* completion);

/* One of the messages in a buffer that takes many. */
typedef struct ferry_arrival {
    ferry_envelope envelope;
    void* data;
    size_t size; /* less than the envelope's if the message was cut */
} ferry_arrival;

/* Posts a buffer that takes untagged messages back to back, and returns FERRY_POSTED. The completion must not be NULL.
 * Its callback runs for each message, which `arrival` describes if the status is FERRY_DONE or FERRY_ERR_TRUNCATED.
 * ferry_tag_cancel() ends the buffer early. */
FERRY_EXPORT ferry_status ferry_untagged_receive_many(ferry_worker* worker, ferry_peer source, void* buffer,
                                                      size_t size, size_t least, ferry_arrival* arrival,
                                                      ferry_completion* completion);

/* ==== ferry_put: write and read a peer's memory ====
 * A put or get has any size and alignment, and its local buffer need not be registered. Nothing orders it against other
 * operations, except remote completion and a flush.
 * Arguments
 *   source, destination  The local buffer, in host or device memory.
 *   flags                For a put, FERRY_COMPLETE_LOCAL or FERRY_COMPLETE_REMOTE. A get ignores it.
 *   name                 The number that the owner gave to ferry_register_named().
 * Returns
 *   FERRY_DONE, FERRY_POSTED, FERRY_RETRY or an error.
 * Errors
 *   FERRY_ERR_BAD_KEY        The region has been deregistered, or the key is damaged.
 *   FERRY_ERR_OUT_OF_BOUNDS  The access reaches outside the region.
 *   FERRY_ERR_ACCESS         The region does not grant the right.
 *   FERRY_ERR_UNREACHABLE    No component reaches the owner.
 *   FERRY_ERR_PEER_FAILED    The owner has died or finished.
 * Ownership
 *   After FERRY_POSTED the local buffer is borrowed until the operation completes. The key is copied.
 * See ferry_register(3), ferry_flush(3), ferry_put_strided(3), ferry_put_notify(3), ferry_completion(7)
 */

/* Writes `size` bytes into the region. Local completion means that the source may be reused. Remote completion means
 * that the bytes are visible at the target. */
FERRY_EXPORT ferry_status ferry_put(ferry_worker* worker, const ferry_key* key, uint64_t offset, const void* source,
                                    size_t size, uint32_t flags, ferry_completion* completion);
/* Reads `size` bytes from the region. It is complete when they have arrived. */
FERRY_EXPORT ferry_status ferry_get(ferry_worker* worker, const ferry_key* key, uint64_t offset, void* destination,
                                    size_t size, uint32_t flags, ferry_completion* completion);
/* Makes the key of a peer's region from its name. The name is looked up at each access, which the peer's worker serves,
 * so the key always means the region that has the name then. It connects to the peer, if need be. */
FERRY_EXPORT ferry_status ferry_named_key(ferry_worker* worker, ferry_peer peer, uint64_t name, ferry_key* key);

/* ==== ferry_atomic: atomic operations on a peer's memory ====
 * Arguments
 *   atomic      The operation, its type and its operands; see ferry_types(3).
 *   accumulate  The same for an array.
 *   flags       FERRY_COMPLETE_LOCAL or FERRY_COMPLETE_REMOTE. A fetching atomic ignores it.
 * Returns
 *   FERRY_DONE, FERRY_POSTED, FERRY_RETRY or an error.
 * Errors
 *   FERRY_ERR_ARGUMENT     The word is misaligned, or the type does not have the operation.
 *   FERRY_ERR_ACCESS       The region was not registered for this atomic.
 *   FERRY_ERR_UNSUPPORTED  An operand or a result lies on a device, or a NIC runs the atomics of an accumulate's
 *                          region.
 *   any other              As for ferry_put(3).
 * Ownership
 *   The operands are copied. After FERRY_POSTED the place for the result is borrowed until the operation completes.
 * See ferry_register(3), ferry_completion(7)
 */

/* Applies an operation to one word, which must be aligned to its width. */
FERRY_EXPORT ferry_status ferry_atomic(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                       const ferry_atomic_args* atomic, uint32_t flags, ferry_completion* completion);

/* These extend ferry_atomic_op and ferry_atomic_type for ferry_accumulate(). Float and double take all operations but
 * the bitwise ones. */
enum ferry_accumulate_op {
    FERRY_ACCUMULATE_MULTIPLY = FERRY_ATOMIC_OPS,
    FERRY_ACCUMULATE_READ,     /* changes nothing, and has no operands */
    FERRY_ACCUMULATE_CSWAP_NE, /* these five swap if `compare <relation> old value` is true */
    FERRY_ACCUMULATE_CSWAP_LE,
    FERRY_ACCUMULATE_CSWAP_LT,
    FERRY_ACCUMULATE_CSWAP_GE,
    FERRY_ACCUMULATE_CSWAP_GT,
    FERRY_ACCUMULATE_MASKED_SWAP, /* swaps the bits that are set in `compare` */
    FERRY_ACCUMULATE_OPS
};

enum ferry_accumulate_type {
    FERRY_INT8 = FERRY_ATOMIC_TYPES,
    FERRY_UINT8,
    FERRY_INT16,
    FERRY_UINT16,
    FERRY_ACCUMULATE_TYPES
};

typedef struct ferry_accumulate_args {
    uint32_t op;
    uint32_t type;
    size_t count;         /* of the elements in the region, and in each of these arrays */
    const void* operands; /* copied */
    const void* compares; /* copied; only for the operations that compare */
    void* results;        /* borrowed; receives the old values, unless it is NULL */
} ferry_accumulate_args;

/* Applies an operation to each element of an array of at most FERRY_MAX_ACCUMULATE bytes. The region's worker does
 * that, in the order of the calls. Completion is remote. The region must be in the CPU's atomic domain, and grant
 * atomic access to change elements and read access to fetch them. A misaligned element is atomic only against other
 * misaligned accumulates. */
FERRY_EXPORT ferry_status ferry_accumulate(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                           const ferry_accumulate_args* accumulate, ferry_completion* completion);

/* ==== ferry_put_strided: write and read equally spaced blocks ====
 * Strides may be negative. The blocks land in no particular order. If any is out of bounds, none is moved.
 * Arguments
 *   source, destination  The first local block.
 *   offset               The first block in the region.
 *   shape                The size of a block, and the strides.
 *   flags                As for ferry_put(3).
 * Returns
 *   FERRY_DONE, FERRY_POSTED, FERRY_RETRY or an error.
 * Errors
 *   FERRY_ERR_ARGUMENT  The shape has more than FERRY_MAX_DIMENSIONS strides.
 *   any other           As for ferry_put(3).
 * Ownership
 *   After FERRY_POSTED the local blocks are borrowed until the operation completes. The shape is copied.
 * See ferry_put(3)
 */

/* One dimension of a strided transfer. Strides are in bytes. */
typedef struct ferry_stride {
    uint64_t count;
    int64_t local;
    int64_t remote;
} ferry_stride;

typedef struct ferry_shape {
    size_t block_size;           /* contiguous bytes */
    const ferry_stride* strides; /* the innermost first */
    size_t dimensions;           /* at most FERRY_MAX_DIMENSIONS */
} ferry_shape;

/* Write and read the blocks of a shape. */
FERRY_EXPORT ferry_status ferry_put_strided(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                            const void* source, const ferry_shape* shape, uint32_t flags,
                                            ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_get_strided(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                            void* destination, const ferry_shape* shape, uint32_t flags,
                                            ferry_completion* completion);

/* ==== ferry_put_notify: write a peer's memory, and then tell the peer ====
 * Arguments
 *   source  The local buffer.
 *   notice  An active message for the region's worker.
 * Returns
 *   FERRY_DONE, FERRY_POSTED, FERRY_RETRY or an error.
 * Errors
 *   any  As for ferry_put(3) and ferry_send(3).
 * Ownership
 *   After FERRY_POSTED the source is borrowed until the operation completes. The notice is copied.
 * See ferry_put(3), ferry_set_handler(3)
 */

typedef struct ferry_notice {
    uint32_t handler;
    const void* data;
    size_t size;
} ferry_notice;

/* Puts, and sends a one-way message that arrives after the put's last byte. The message is not ordered against others.
 * Completion means that the source may be reused. */
FERRY_EXPORT ferry_status ferry_put_notify(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                           const void* source, size_t size, const ferry_notice* notice,
                                           ferry_completion* completion);

/* ==== ferry_flush: complete earlier operations ====
 * Arguments
 *   rank  The peer whose operations to complete.
 * Returns
 *   FERRY_DONE, FERRY_POSTED or an error.
 * Errors
 *   any  The first error of an earlier one-sided operation that had no completion.
 * Ownership
 *   When a flush has completed, the earlier puts, gets and atomics no longer use their buffers.
 * See ferry_put(3), ferry_completion(7)
 */

/* Completes when this worker's earlier one-sided operations to a rank are remotely complete, and its earlier messages
 * to that rank no longer depend on its progress. It does not wait for tagged sends that are still posted. */
FERRY_EXPORT ferry_status ferry_flush(ferry_worker* worker, uint32_t rank, ferry_completion* completion);
/* Does the same for every rank. */
FERRY_EXPORT ferry_status ferry_flush_all(ferry_worker* worker, ferry_completion* completion);

/* ==== ferry_direct_pointer: reach a neighbour's region with loads and stores ====
 * Arguments
 *   pointer  Receives the address.
 * Returns
 *   FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_BAD_KEY      The region has been deregistered.
 *   FERRY_ERR_PEER_FAILED  The owner has died or finished.
 * Ownership
 *   The pointer is valid while the region is registered and its owner has not been removed. The end of the region does
 *   not wait for accesses through the pointer.
 * See ferry_allocate(3)
 */

/* Gives the region's address in this process, or NULL if it cannot be mapped here. Accesses through it are
 * unchecked. */
FERRY_EXPORT ferry_status ferry_direct_pointer(ferry_worker* worker, const ferry_key* key, void** pointer);

/* ==== ferry_put_after: start an operation after the work on a CUDA stream ====
 * Each call makes the one that it is named after, once the work that is now queued on the stream has ended. The
 * operations on one stream start in order. Until one has started, it takes no part in matching or in a flush.
 * Arguments
 *   stream                                      A CUstream or cudaStream_t.
 *   tag, data, flags, filter, buffer, envelope  As for ferry_tag_send(3) and ferry_tag_receive(3).
 *   source, destination                         As for ferry_put(3).
 * Returns
 *   FERRY_POSTED or an error.
 * Errors
 *   FERRY_ERR_UNSUPPORTED  The program has not loaded the CUDA driver, or the stream is being captured.
 *   FERRY_ERR_SYSTEM       The driver refuses the stream, or its work has failed.
 *   any other              The errors of the operation itself, which come at its completion.
 * Ownership
 *   The buffer is borrowed from the call until the operation completes. The stream may be destroyed after the call.
 * See ferry_gpu(7)
 */

/* Send or receive a tagged message after the work. A send takes neither FERRY_SEND_COPY nor FERRY_SEND_AT_ONCE. */
FERRY_EXPORT ferry_status ferry_tag_send_after(ferry_worker* worker, void* stream, ferry_peer peer, uint64_t tag,
                                               const void* data, size_t size, uint32_t flags,
                                               ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_tag_receive_after(ferry_worker* worker, void* stream, const ferry_filter* filter,
                                                  void* buffer, size_t size, ferry_envelope* envelope,
                                                  ferry_completion* completion);
/* Put or get after the work. */
FERRY_EXPORT ferry_status ferry_put_after(ferry_worker* worker, void* stream, const ferry_key* key, uint64_t offset,
                                          const void* source, size_t size, uint32_t flags,
                                          ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_get_after(ferry_worker* worker, void* stream, const ferry_key* key, uint64_t offset,
                                          void* destination, size_t size, uint32_t flags, ferry_completion* completion);
/* Completes after the work, so that its callback can start any other operation. The completion must not be NULL.
 * ferry_forget() cancels it. */
FERRY_EXPORT ferry_status ferry_watch_stream(ferry_worker* worker, void* stream, ferry_completion* completion);

/* ==== ferry_copy: copy between host and device memory ====
 * Arguments
 *   destination, source  Any memory of this process. They must not overlap.
 * Returns
 *   FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_ARGUMENT  A buffer has been freed, or runs out of its device allocation.
 *   FERRY_ERR_SYSTEM    The driver has failed the copy.
 * Ownership
 *   Both buffers are free when the call returns.
 * See ferry_gpu(7)
 */

/* Copies, and returns when that is done. It does not progress. */
FERRY_EXPORT ferry_status ferry_copy(ferry_worker* worker, void* destination, const void* source, size_t size);

/* ==== ferry_group_create: define the members of collectives ====
 * Arguments
 *   group           A number of the caller's choice, the same on each member.
 *   members, count  The workers of the group, in the same order on each member.
 * Returns
 *   FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_ARGUMENT  This worker is not among the members.
 *   FERRY_ERR_MISUSE    The number is in use, or a collective of the group is under way.
 * Ownership
 *   The list is copied.
 * See ferry_group_barrier(3), ferry_collectives(7)
 */

/* The group that always exists: the workers with this one's index, of all ranks of the job, in rank order. */
#define FERRY_ALL_RANKS 0U

/* Defines a group, and sends nothing. */
FERRY_EXPORT ferry_status ferry_group_create(ferry_worker* worker, uint32_t group, const ferry_peer* members,
                                             size_t count);
/* Frees a group. Its number may be used again once all members have finished with it, unless it has failed. */
FERRY_EXPORT ferry_status ferry_group_destroy(ferry_worker* worker, uint32_t group);

/* ==== ferry_group_barrier: non-blocking collectives ====
 * All members post the same collectives in the same order, and they run in that order. The buffers must be host memory.
 * Arguments
 *   group              FERRY_ALL_RANKS, or a number that was given to ferry_group_create().
 *   root               The sender's place in the list of members.
 *   data               The root's bytes, and room for them on the others.
 *   mine, all, result  This member's input, and room for the output.
 *   op, type, count    A ferry_atomic_op, a ferry_atomic_type, and the number of elements.
 * Returns
 *   FERRY_DONE, FERRY_POSTED or an error.
 * Errors
 *   FERRY_ERR_PEER_FAILED  A member has died, finished or been removed. All later collectives of the group fail too.
 *   FERRY_ERR_MISUSE       The members differ in their lists or in their calls.
 * Ownership
 *   After FERRY_POSTED the buffers are borrowed until the collective completes.
 * See ferry_group_create(3), ferry_barrier(3), ferry_collectives(7)
 */

/* Completes once all members have entered the barrier. */
FERRY_EXPORT ferry_status ferry_group_barrier(ferry_worker* worker, uint32_t group, ferry_completion* completion);
/* Copies the root's bytes to all members. */
FERRY_EXPORT ferry_status ferry_group_broadcast(ferry_worker* worker, uint32_t group, uint32_t root, void* data,
                                                size_t size, ferry_completion* completion);
/* Gives all members the `size` bytes of each, in the order of the list. `mine` may lie within `all`. */
FERRY_EXPORT ferry_status ferry_group_allgather(ferry_worker* worker, uint32_t group, const void* mine, void* all,
                                                size_t size, ferry_completion* completion);
/* Combines the members' arrays, element by element. FERRY_ATOMIC_CSWAP is not allowed, and a swap gives the last
 * member's elements. `result` may be `mine`. Every member gets the same bits, and so does every run with the same
 * list. */
FERRY_EXPORT ferry_status ferry_group_allreduce(ferry_worker* worker, uint32_t group, uint32_t op, uint32_t type,
                                                const void* mine, void* result, size_t count,
                                                ferry_completion* completion);

/* ==== ferry_route_query: ask how an operation would travel ====
 * Arguments
 *   rank         The peer.
 *   operation    A ferry_operation.
 *   memory_kind  The ferry_memory_kind at the peer.
 *   route        Receives the answer. Set its struct_size first.
 * Returns
 *   FERRY_DONE or an error.
 * Errors
 *   FERRY_ERR_UNREACHABLE  No component reaches the peer. The text says why each one does not.
 * Ownership
 *   The texts in the answer last as long as the context.
 * See ferry_info(1), ferry_completion(7)
 */

enum ferry_operation {
    FERRY_OP_SEND = 0,
    FERRY_OP_PUT = 1,
    FERRY_OP_GET = 2,
    FERRY_OP_ATOMIC = 3,
    FERRY_OP_FETCHING_ATOMIC = 4,
    FERRY_OPERATIONS = 5
};

enum ferry_path { FERRY_PATH_UNAVAILABLE = 0, FERRY_PATH_NATIVE = 1, FERRY_PATH_EMULATED = 2 };

/* The smallest part of a machine that holds all the processors on which two processes may run. */
enum ferry_locality {
    FERRY_OTHER_NODE = 0,
    FERRY_SAME_NODE = 1,
    FERRY_SAME_PACKAGE = 2,
    FERRY_SAME_CACHE = 3,
    FERRY_SAME_CORE = 4
};

/* How a put becomes remotely complete. */
enum ferry_remote_completion {
    FERRY_REMOTE_NATIVE = 0,
    FERRY_REMOTE_BY_CONSTRUCTION = 1, /* always emulated, and so always acknowledged */
    FERRY_REMOTE_BY_FLUSH = 2,        /* this and the following: only on request */
    FERRY_REMOTE_BY_GET = 3,
    FERRY_REMOTE_BY_ACKNOWLEDGEMENT = 4,
    FERRY_REMOTE_BY_MESSAGES = 5
};

typedef struct ferry_route {
    size_t struct_size;
    uint32_t path;              /* ferry_path */
    uint32_t locality;          /* ferry_locality */
    const char* component;      /* its name */
    const char* explanation;    /* a line per component: why it won or lost */
    uint32_t remote_completion; /* ferry_remote_completion */
    uint32_t needs_target;      /* not 0 if the operation may stall until the target progresses */
} ferry_route;

/* Gives the route of an operation to a rank's memory of the given kind. */
FERRY_EXPORT ferry_status ferry_route_query(ferry_context* context, uint32_t rank, uint32_t operation,
                                            uint32_t memory_kind, ferry_route* route);

/* Gives the route to the region that a key names. For atomics it depends on the region's atomic domain. */
FERRY_EXPORT ferry_status ferry_key_route_query(ferry_context* context, const ferry_key* key, uint32_t operation,
                                                ferry_route* route);

/* ==== ferry_worker_counters: what a worker has carried, and what it waits for ====
 * Arguments
 *   visit  The function to call.
 * Returns
 *   FERRY_DONE or an error.
 * Ownership
 *   A counter or a text is valid until `visit` returns. The texts within a counter last as long as the context.
 * See ferry_troubleshooting(7)
 */

/* A worker's traffic, per component, operation and protocol. A transfer that is partly emulated counts under both. */
typedef struct ferry_counter {
    const char* component;
    const char* operation; /* send, receive, put, get, atomic, tag-send, tag-receive, long-send or long-receive */
    const char* protocol;  /* such as eager, rendezvous-read, packed, native or emulated */
    uint64_t count;
    uint64_t bytes;
    uint64_t staged_bytes; /* bytes that were copied through a bounce buffer */
    const char* device;    /* a striped transfer counts once, and its bytes at the devices that carried them */
} ferry_counter;

/* Calls `visit` for each non-zero counter. */
FERRY_EXPORT ferry_status ferry_worker_counters(const ferry_worker* worker,
                                                void (*visit)(void* arg, const ferry_counter* counter), void* arg);

/* Describes what the worker is waiting for, one line per peer. */
FERRY_EXPORT ferry_status ferry_worker_report(ferry_worker* worker, void (*visit)(void* arg, const char* text),
                                              void* arg);

#ifdef __cplusplus
}
#endif

#endif

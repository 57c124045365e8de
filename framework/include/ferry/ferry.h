/* ferry's C API. ferry(3) is its manual.
 *
 * These rules hold wherever a call states no other:
 *   Threads    Any thread may make a call that takes a context or a region, at any time. Calls that take a worker come
 *              from one thread at a time, unless it is FERRY_WORKER_LOCKED.
 *   Ownership  ferry reads the data behind a pointer during the call, and does not keep it. A call that "borrows"
 *              keeps using a buffer after FERRY_POSTED, until the operation completes.
 *   Handlers   A handler or callback may make any call but those that "progress" its own worker, which return
 *              FERRY_ERR_MISUSE there. Those are the waits, and the others that say so.
 *   Structs    Zero a struct that begins with struct_size, then set that field to its size. A later release may add
 *              fields at its end, as it may to a struct that ferry passes to a callback. */
#ifndef FERRY_FERRY_H
#define FERRY_FERRY_H

#include <ferry/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ferry_context ferry_context;
typedef struct ferry_worker ferry_worker;
typedef struct ferry_region ferry_region;

enum {
    FERRY_HANDLERS = 256,            /* handler ids run from 0 to 255 */
    FERRY_MAX_MESSAGE = 1024 * 1024, /* bytes in an active message, on every component */
    FERRY_MAX_ARGUMENTS = 16,        /* of a Short, Medium or Long */
    FERRY_MAX_WORKERS = 256,
    FERRY_MAX_DIMENSIONS = 16,
    FERRY_MAX_ACCUMULATE = 4096, /* bytes that one ferry_accumulate() changes */
    FERRY_SHORT_ADDRESS = 64     /* bytes in a short address */
};

/* An infinite time-out. A time-out of 0 or less polls once. */
#define FERRY_FOREVER INT64_MAX

/* Both return static strings. */
FERRY_EXPORT const char* ferry_version(void);
FERRY_EXPORT const char* ferry_status_name(ferry_status status);
/* Explains this thread's latest failed call; a call that succeeds leaves the text alone. In the callback of an
 * operation that failed, it explains that failure until the callback returns. */
FERRY_EXPORT const char* ferry_last_error(void);

/* ---- Contexts and jobs ---- */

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
    uint32_t local_size; /* ranks on this node; 0 if unknown. If it is `size`, networks are opened on demand. */
    uint32_t local_rank; /* spreads the ranks of a node over its devices */
    uint32_t may_grow;   /* not 0 if processes of other jobs may be added, so that networks are opened at once */
    /* If not NULL, no addresses are exchanged at the start. Each rank passes what ferry_address() gives to the
     * embedder's own store, and this fetches another's from there at first contact. It copies the address, in any form,
     * and returns its size, or 0 if it cannot be had. It may wait, must not call ferry, and is called by any thread
     * that does. */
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

/* Collective over the job, unless its bootstrap has a lookup or no allgather. `options` may be NULL. Its callbacks and
 * their arguments must last as long as the context; `log` may be called by any thread, and must not call ferry. */
FERRY_EXPORT ferry_status ferry_context_create(const ferry_context_options* options, ferry_context** context);
/* Not collective. Releases the regions, leases and heap blocks that remain; refused while a worker exists. No other
 * thread may be using the context. */
FERRY_EXPORT ferry_status ferry_context_destroy(ferry_context* context);
FERRY_EXPORT uint32_t ferry_rank(const ferry_context* context);
FERRY_EXPORT uint32_t ferry_size(const ferry_context* context);

/* The address by which others reach this context; valid as long as the context. The first request for any form of it
 * opens the networks that a job on one node has left closed, unless an embedder has described a job of several ranks.
 */
FERRY_EXPORT ferry_status ferry_address(const ferry_context* context, const void** address, size_t* size);
/* The same as one word of text, for a file or a command line. */
FERRY_EXPORT ferry_status ferry_address_text(ferry_context* context, const char** text);
/* Writes an address of FERRY_SHORT_ADDRESS bytes, for a runtime that has no room for the whole. From now on a thread
 * serves the whole address, and a peer that has the short one waits for it at first contact. */
FERRY_EXPORT ferry_status ferry_short_address(ferry_context* context, void* address);
/* Adds a peer by any form of its address, and sends it nothing. A member of this job keeps its own rank; any other
 * process gets a new one, from ferry_size() on. Adding a context twice gives the same rank. If its connection has
 * failed or was removed, the next operation makes a new one. ferry_peers(7) is the manual. */
FERRY_EXPORT ferry_status ferry_add_peer(ferry_context* context, const void* address, size_t size, uint32_t* rank);
/* Fails as ferry_add_peer() would for bytes that are no address of this release. */
FERRY_EXPORT ferry_status ferry_check_address(const void* address, size_t size);

/* Blocking collectives, one at a time. They progress worker 0 if it is locked, or if this thread was the last to
 * create or progress it. `all` has room for `size` bytes from each rank. Both buffers must be host memory. */
FERRY_EXPORT ferry_status ferry_barrier(ferry_context* context);
FERRY_EXPORT ferry_status ferry_allgather(ferry_context* context, const void* mine, void* all, size_t size);

/* An MCA parameter's effective value and its source; both are valid as long as the context. */
FERRY_EXPORT ferry_status ferry_parameter_query(const ferry_context* context, const char* name, const char** value,
                                                const char** source);

/* ---- Memory ---- */

/* Memory on the registered heap, which is the caller's until ferry_free(). `alignment` is a power of two, or 0 for a
 * cache line. */
FERRY_EXPORT ferry_status ferry_allocate(ferry_context* context, size_t size, size_t alignment, void** memory);
/* Fails while a region is registered in the block. */
FERRY_EXPORT ferry_status ferry_free(ferry_context* context, void* memory);

typedef struct ferry_region_options {
    size_t struct_size;
    uint32_t access;       /* ferry_access bits; 0 means all */
    uint32_t worker;       /* the worker that receives this region's notices */
    uint32_t atomic_ops;   /* 1 << ferry_atomic_op for each that will be used; 0 means all */
    uint32_t atomic_types; /* the same for ferry_atomic_type */
} ferry_region_options;

/* Registers memory for access by holders of the region's key. The memory must stay valid until deregistered. Device
 * memory is allowed, but takes no atomics. A region that overlaps another one with atomic access joins that one's
 * atomic domain, or is refused. */
FERRY_EXPORT ferry_status ferry_register(ferry_context* context, void* memory, size_t size,
                                         const ferry_region_options* options, ferry_region** region);
/* Registers memory under a number of the caller's choice, from which peers make its key with ferry_named_key().
 * The region's worker serves every access, so nothing is pinned. The memory need not be mapped: where it was not at
 * this call, an access fails unless it is by then. A name that is in use gives FERRY_ERR_MISUSE. */
FERRY_EXPORT ferry_status ferry_register_named(ferry_context* context, void* memory, size_t size, uint64_t name,
                                               const ferry_region_options* options, ferry_region** region);
/* Returns when nothing touches the memory through this region any more; its key is refused from then on. An access that
 * is under way either finishes first, or fails at its initiator. */
FERRY_EXPORT ferry_status ferry_deregister(ferry_region* region);
/* The pointer is valid as long as the region; copy the key to keep it. */
FERRY_EXPORT const ferry_key* ferry_region_key(const ferry_region* region);
/* The rank by which this context knows a key's owner, and the worker that serves the region. */
FERRY_EXPORT ferry_status ferry_key_owner(const ferry_context* context, const ferry_key* key, ferry_peer* peer);
/* The length of the region that a key names. */
FERRY_EXPORT uint64_t ferry_key_length(const ferry_key* key);

/* A short-lived registration of a buffer, for the gets or puts of one transfer. */
typedef struct ferry_lease {
    ferry_key key;
    uint64_t offset; /* of the buffer, in the key's region */
    uint64_t id;
} ferry_lease;

/* Cheaper than ferry_register(): the memory is not checked, and its pages may stay pinned for the next lease. `rank` is
 * the peer that will use it, but the key works for any. The options' access is read, write, or with 0 both. */
FERRY_EXPORT ferry_status ferry_lease_begin(ferry_context* context, uint32_t rank, void* memory, size_t size,
                                            const ferry_region_options* options, ferry_lease* lease);
/* Gives the same guarantees as ferry_deregister(). */
FERRY_EXPORT ferry_status ferry_lease_end(ferry_context* context, const ferry_lease* lease);

/* ---- Workers and completion ---- */

/* Tracks one posted operation, or counts many. The caller owns it, zeroes all but the callback, and keeps it until
 * `pending` is 0 and, if it has a callback, until that has been called or a wait for it has returned. The last callback
 * may free it. An operation may be given NULL: failures then go to the error handler. Handlers may also count work of
 * their own in `pending`, for ferry_wait(). */
typedef struct ferry_completion {
    void (*callback)(struct ferry_completion* completion, ferry_status status); /* once per operation */
    uint32_t pending;                                                           /* posted and not yet finished */
    ferry_status status; /* the first error since ferry_wait() last reported one */
} ferry_completion;

enum ferry_worker_flag {
    FERRY_WORKER_LOCKED = 1,        /* any thread may call it at any time; handlers run in whichever progresses */
    FERRY_WORKER_HOST_ONLY = 2,     /* no buffer is device memory, so the driver is never queried */
    FERRY_WORKER_KEEPS_RECEIVES = 4 /* a receive fails with its source only if that was connected and has died */
};

/* Any thread may create one. It takes the lowest free worker index. Messages sent to an index wait until a worker holds
 * it. */
FERRY_EXPORT ferry_status ferry_worker_create(ferry_context* context, uint32_t flags, ferry_worker** worker);
/* Progresses, and no other thread may be using the worker. The worker is destroyed unless the result is
 * FERRY_ERR_MISUSE. It cancels unmatched receives, drops unexpected tagged messages, and refuses messages that wait for
 * a handler. Then it flushes and waits for the tagged sends, for at most btl_base_peer_timeout, and cancels the rest
 * and the unanswered requests. Only an access that cannot be stopped delays it longer; see ferry_btl(7) and
 * ferry_networks(7). */
FERRY_EXPORT ferry_status ferry_worker_destroy(ferry_worker* worker);
/* The same with `timeout_ns`, or FERRY_FOREVER, in place of btl_base_peer_timeout. */
FERRY_EXPORT ferry_status ferry_worker_destroy_within(ferry_worker* worker, int64_t timeout_ns);
FERRY_EXPORT uint32_t ferry_worker_index(const ferry_worker* worker);
/* Lifts FERRY_WORKER_HOST_ONLY, for a caller who learns late that there will be device memory. */
FERRY_EXPORT ferry_status ferry_worker_allow_devices(ferry_worker* worker);

/* Progresses once, and returns the number of events. Handlers and callbacks run only inside progress. Called from one
 * of them, it returns 0. */
FERRY_EXPORT int ferry_progress(ferry_worker* worker);
/* Progresses until nothing is pending on `completion`, and returns its status. */
FERRY_EXPORT ferry_status ferry_wait(ferry_worker* worker, ferry_completion* completion, int64_t timeout_ns);
/* Call this before destroying a completion that may be pending. It cancels the watches and unmatched receives, with no
 * callback, and progresses until the other operations have completed, abandoning a reservation if need be. In a handler
 * it may instead return FERRY_POSTED: the operations go on without the completion, but still use their buffers. Errors
 * go to the error handler, with the rank UINT32_MAX if they occurred before the call returned. */
FERRY_EXPORT ferry_status ferry_forget(ferry_worker* worker, ferry_completion* completion);
/* After FERRY_RETRY: progresses until another attempt may succeed. */
FERRY_EXPORT ferry_status ferry_wait_room(ferry_worker* worker, int64_t timeout_ns);
/* Progresses until something happens: a message, a completion, room after FERRY_RETRY, or a wake-up.
 * Without an error handler, it also returns each error that belongs to no completion, once. */
FERRY_EXPORT ferry_status ferry_wait_any(ferry_worker* worker, int64_t timeout_ns);

enum ferry_comparison {
    FERRY_EQUAL = 0,
    FERRY_NOT_EQUAL = 1,
    FERRY_GREATER = 2,
    FERRY_GREATER_EQUAL = 3,
    FERRY_LESS = 4,
    FERRY_LESS_EQUAL = 5
};

/* Holds if the word stands in that relation to `value`. */
typedef struct ferry_condition {
    uint32_t comparison; /* ferry_comparison */
    uint32_t type;       /* ferry_atomic_type */
    ferry_atomic_value value;
} ferry_condition;

/* Progresses until an aligned word of host memory in one of this context's own regions meets the condition. It sleeps
 * meanwhile, and a peer's put or atomic wakes it. It returns errors that belong to no completion as ferry_wait_any()
 * does. The region must stay registered. */
FERRY_EXPORT ferry_status ferry_wait_until(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                           const ferry_condition* condition, int64_t timeout_ns);

/* Non-blocking waits, for handlers. They return FERRY_POSTED, and ferry_forget() cancels them. ferry_watch_room()
 * completes when ferry_wait_room() would return. ferry_watch_peer() connects, and completes with the error that says
 * how the peer ended, after its last message has been handled. ferry_watch_time() completes after the delay. */
FERRY_EXPORT ferry_status ferry_watch_room(ferry_worker* worker, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_watch_peer(ferry_worker* worker, ferry_peer peer, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_watch_time(ferry_worker* worker, int64_t delay_ns, ferry_completion* completion);
/* Calls `function` now, under the rules of a handler: it cannot wait, and no handler or callback of a locked worker
 * runs meanwhile. State that only handlers and such functions touch needs no lock of its own. */
FERRY_EXPORT ferry_status ferry_run_as_handler(ferry_worker* worker, void (*function)(void* arg), void* arg);

/* For event loops: once ferry_worker_arm() has returned FERRY_DONE, the descriptor turns readable when there is work,
 * and may also when there is none. FERRY_RETRY means: progress first, and arm again. Unless the worker is locked, arm
 * again after any other call too. The descriptor is ferry's: neither read nor close it. Arming is not for handlers. */
FERRY_EXPORT int ferry_worker_descriptor(const ferry_worker* worker);
FERRY_EXPORT ferry_status ferry_worker_arm(ferry_worker* worker);
/* Ends the current or next ferry_wait_any(). Any thread may call it, on any worker. */
FERRY_EXPORT void ferry_worker_wake(ferry_worker* worker);

/* Receives errors that belong to no completion, such as a peer's death or a refused message. `text` is valid until the
 * handler returns. NULL removes the handler, and `arg` must stay valid until then. */
typedef void (*ferry_error_handler)(void* arg, ferry_peer peer, ferry_status status, const char* text);
FERRY_EXPORT ferry_status ferry_set_error_handler(ferry_worker* worker, ferry_error_handler handler, void* arg);

/* ---- Peers that come and go. ferry_peers(7) is their manual. ---- */

/* Connects now, as the first operation would; from then on the peer's death is detected, and a peer outside the job is
 * told. Across a network it returns FERRY_RETRY until the peer has been reached. */
FERRY_EXPORT ferry_status ferry_connect(ferry_worker* worker, ferry_peer peer);

enum ferry_removal {
    FERRY_REMOVE_IN_ORDER = 0, /* first finishes this worker's operations with the peer, which must progress */
    FERRY_REMOVE_AT_ONCE = 1   /* fails them, and needs nothing of the peer */
};

/* Ends this worker's connections to a rank, and drops the messages from it that have not been received. No worker
 * connects to the rank again until it is added again or makes contact. It returns FERRY_DONE or FERRY_POSTED, and
 * completes after all operations with the rank. */
FERRY_EXPORT ferry_status ferry_remove_peer(ferry_worker* worker, uint32_t rank, uint32_t removal,
                                            ferry_completion* completion);

enum ferry_peer_event {
    FERRY_PEER_CONNECTED = 0, /* it has opened a connection; this comes before its first message */
    FERRY_PEER_LEFT = 1,      /* it has removed this process in order, or destroyed its context */
    FERRY_PEER_FAILED = 2
};

/* Hears of each connection that a peer opens, and of the end of each that this worker has not removed. A peer's failure
 * then does not go to the error handler. `text` is valid until the handler returns. NULL removes the handler. */
typedef void (*ferry_peer_handler)(void* arg, ferry_peer peer, uint32_t event, const char* text);
FERRY_EXPORT ferry_status ferry_set_peer_handler(ferry_worker* worker, ferry_peer_handler handler, void* arg);

/* ---- Active messages: reliable, and ordered between two workers ---- */

enum ferry_message_kind { FERRY_ONE_WAY = 0, FERRY_REQUEST = 1, FERRY_REPLY = 2 };

/* What ferry_send(), ferry_request() and ferry_reply() send is a Medium with no arguments. */
enum ferry_message_category { FERRY_MEDIUM = 0, FERRY_SHORT = 1, FERRY_LONG = 2 };

typedef struct ferry_message {
    const void* data; /* 8-byte aligned, valid until the handler returns; for a Long, in the region */
    size_t size;
    ferry_peer source;
    uint32_t handler;
    uint32_t kind;     /* ferry_message_kind */
    uint32_t category; /* ferry_message_category */
    uint32_t argument_count;
    const uint32_t* arguments; /* valid until the handler returns */
} ferry_message;

/* A handler may send, but never waits. */
typedef void (*ferry_handler)(void* arg, const ferry_message* message);
/* NULL removes the handler; `arg` must last until then, or until the worker has been destroyed. A message whose handler
 * is not set waits for it, and its sender's later ones wait behind it. */
FERRY_EXPORT ferry_status ferry_set_handler(ferry_worker* worker, uint32_t id, ferry_handler handler, void* arg);
/* Removes the handler too. But until the next ferry_set_handler() for the id, its messages do not wait: they fail at
 * their senders with FERRY_ERR_NO_HANDLER. */
FERRY_EXPORT ferry_status ferry_refuse_messages(ferry_worker* worker, uint32_t id);

/* Copies the data: FERRY_DONE or FERRY_RETRY. */
FERRY_EXPORT ferry_status ferry_send(ferry_worker* worker, ferry_peer peer, uint32_t handler, const void* data,
                                     size_t size);
/* The same for a message in two parts, which the handler sees as one. */
FERRY_EXPORT ferry_status ferry_send_with_header(ferry_worker* worker, ferry_peer peer, uint32_t handler,
                                                 const void* header, size_t header_size, const void* data, size_t size);
/* Copies the data and spends a credit: FERRY_POSTED or FERRY_RETRY. It completes once the target's
 * handler has run, and after it the handler of the reply, if there is one. */
FERRY_EXPORT ferry_status ferry_request(ferry_worker* worker, ferry_peer peer, uint32_t handler, const void* data,
                                        size_t size, ferry_completion* completion);
/* Answers the request being handled, at most once; never FERRY_RETRY. Given a completion, a large reply
 * may be FERRY_POSTED and borrow `data` until then; given none, it is always copied. */
FERRY_EXPORT ferry_status ferry_reply(ferry_worker* worker, uint32_t handler, const void* data, size_t size,
                                      ferry_completion* completion);

/* Provides a buffer in which to build a message in place. Until that is committed or abandoned, the worker neither
 * progresses, reserves again nor sends to this peer. */
FERRY_EXPORT ferry_status ferry_reserve(ferry_worker* worker, ferry_peer peer, uint32_t kind, size_t size,
                                        void** buffer);
/* Sends the first `size` reserved bytes. `completion` is for a request. */
FERRY_EXPORT ferry_status ferry_commit(ferry_worker* worker, uint32_t handler, size_t size,
                                       ferry_completion* completion);
/* Discards a reservation, or a message from ferry_am_prepare(). */
FERRY_EXPORT void ferry_abandon(ferry_worker* worker);

/* ---- Short, Medium and Long: active messages with arguments. ferry_messages(7) is their manual. ---- */

typedef struct ferry_am {
    size_t struct_size;
    uint32_t category; /* ferry_message_category */
    uint32_t kind;     /* ferry_message_kind */
    ferry_peer peer;   /* not read for a Long, which goes to its key's worker, nor for a reply */
    uint32_t handler;
    uint32_t argument_count;
    const uint32_t* arguments; /* copied */
    const void* data;
    size_t size;
    const ferry_key* key; /* where a Long's payload is written */
    uint64_t offset;
    ferry_completion* loan; /* optional: pending while `data` is borrowed, and untouched if it never is */
} ferry_am;

/* Returns what ferry_send(), ferry_request() or ferry_reply() would, and copies the data. But a Long that goes by RDMA
 * may be FERRY_POSTED whatever its kind, and later messages may overtake it. Given a completion or a loan, it then
 * borrows the data. */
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

/* Connects to the peer, if need be. */
FERRY_EXPORT ferry_status ferry_am_query(ferry_worker* worker, ferry_peer peer, ferry_am_limits* limits);

/* ---- Tagged messages, of any size. ferry_messages(7) is their manual. ---- */

#define FERRY_ANY_RANK UINT32_MAX

/* Accepts a message whose tag equals `tag` in the bits of `mask`. */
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

/* One part of a buffer. The list is copied. */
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

/* FERRY_DONE, FERRY_RETRY, or FERRY_POSTED: the data is then borrowed until the send completes, which may require a
 * matching receive. */
FERRY_EXPORT ferry_status ferry_tag_send(ferry_worker* worker, ferry_peer peer, uint64_t tag, const void* data,
                                         size_t size, uint32_t flags, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_tag_sendv(ferry_worker* worker, ferry_peer peer, uint64_t tag,
                                          const ferry_segment* segments, size_t count, uint32_t flags,
                                          ferry_completion* completion);

/* The same with a word that goes to the receiver's envelope, and takes no part in matching. */
FERRY_EXPORT ferry_status ferry_tag_send_immediate(ferry_worker* worker, ferry_peer peer, uint64_t tag,
                                                   uint64_t immediate, const ferry_segment* segments, size_t count,
                                                   uint32_t flags, ferry_completion* completion);

/* Takes the oldest message that the filter accepts: FERRY_DONE or FERRY_POSTED. `envelope` may be NULL, and is written
 * at the match; it and the buffer are borrowed. A message that is too long fills the buffer, and completes with
 * FERRY_ERR_TRUNCATED. */
FERRY_EXPORT ferry_status ferry_tag_receive(ferry_worker* worker, const ferry_filter* filter, void* buffer, size_t size,
                                            ferry_envelope* envelope, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_tag_receivev(ferry_worker* worker, const ferry_filter* filter,
                                             const ferry_segment* segments, size_t count, ferry_envelope* envelope,
                                             ferry_completion* completion);
/* The receives of `completion` that have not matched will complete with FERRY_ERR_CANCELLED, and their buffers are not
 * touched again. The others go on. `cancelled` may be NULL. */
FERRY_EXPORT ferry_status ferry_tag_cancel(ferry_worker* worker, ferry_completion* completion, size_t* cancelled);

/* Describes the message that a receive would match, or returns FERRY_RETRY if there is none; it does not progress.
 * Given a `ticket`, it is a matched probe: only ferry_tag_redeem() can then receive the message. */
FERRY_EXPORT ferry_status ferry_tag_probe(ferry_worker* worker, const ferry_filter* filter, ferry_envelope* envelope,
                                          uint64_t* ticket);
/* Receives the message of a matched probe, once, and borrows the segments' memory. */
FERRY_EXPORT ferry_status ferry_tag_redeem(ferry_worker* worker, uint64_t ticket, const ferry_segment* segments,
                                           size_t count, ferry_completion* completion);

/* A receive for untagged messages, which have queues of their own and match by their source alone. */
FERRY_EXPORT ferry_status ferry_untagged_receive(ferry_worker* worker, ferry_peer source, const ferry_segment* segments,
                                                 size_t count, ferry_envelope* envelope, ferry_completion* completion);

/* One of the messages in a buffer that takes many. */
typedef struct ferry_arrival {
    ferry_envelope envelope;
    void* data;
    size_t size; /* less than the envelope's if the message was cut */
} ferry_arrival;

/* Posts a buffer that takes untagged messages side by side, until fewer than `least` bytes are left. It returns
 * FERRY_POSTED. The callback runs for each message, and finds it described in `arrival` if the status is FERRY_DONE or
 * FERRY_ERR_TRUNCATED. The buffer is borrowed until nothing is pending, and ferry_tag_cancel() ends it early. */
FERRY_EXPORT ferry_status ferry_untagged_receive_many(ferry_worker* worker, ferry_peer source, void* buffer,
                                                      size_t size, size_t least, ferry_arrival* arrival,
                                                      ferry_completion* completion);

/* ---- One-sided operations. The key names the target. `flags` is a ferry_completion_level; gets ignore it. ---- */

/* Makes the key of a peer's region from its name. The name is looked up at each access, which the peer's worker
 * serves, so the key always means the region that has the name then. It connects to the peer, if need be. */
FERRY_EXPORT ferry_status ferry_named_key(ferry_worker* worker, ferry_peer peer, uint64_t name, ferry_key* key);

/* FERRY_DONE, FERRY_RETRY, or FERRY_POSTED: the local buffer, which need not be registered, is then borrowed. */
FERRY_EXPORT ferry_status ferry_put(ferry_worker* worker, const ferry_key* key, uint64_t offset, const void* source,
                                    size_t size, uint32_t flags, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_get(ferry_worker* worker, const ferry_key* key, uint64_t offset, void* destination,
                                    size_t size, uint32_t flags, ferry_completion* completion);
/* The target word must be aligned to its width. Returns what a put would, and borrows only `result`. */
FERRY_EXPORT ferry_status ferry_atomic(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                       const ferry_atomic_args* atomic, uint32_t flags, ferry_completion* completion);

/* What ferry_accumulate() has beside the values of ferry_atomic_op and ferry_atomic_type. Float and double take all
 * operations but the bitwise ones. */
enum ferry_accumulate_op {
    FERRY_ACCUMULATE_MULTIPLY = FERRY_ATOMIC_OPS,
    FERRY_ACCUMULATE_READ,     /* changes nothing, and has no operands */
    FERRY_ACCUMULATE_CSWAP_NE, /* these five swap if `compare` stands in that relation to the old value */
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

/* An atomic on each element of an array, applied by the region's worker in the order of the calls: FERRY_POSTED or
 * FERRY_RETRY. Completion is remote. The region must be in the CPU's atomic domain, and grant atomic access to change
 * elements and read access to fetch them. Misaligned elements exclude only each other. */
FERRY_EXPORT ferry_status ferry_accumulate(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                           const ferry_accumulate_args* accumulate, ferry_completion* completion);

/* One dimension of a strided transfer. Strides are in bytes. */
typedef struct ferry_stride {
    uint64_t count;
    int64_t local;
    int64_t remote;
} ferry_stride;

typedef struct ferry_shape {
    size_t block_size;           /* contiguous bytes */
    const ferry_stride* strides; /* the innermost first; copied */
    size_t dimensions;           /* at most FERRY_MAX_DIMENSIONS */
} ferry_shape;

/* `offset` and the local pointer name the first block. If any block is out of bounds, none is moved. The local blocks
 * are borrowed. */
FERRY_EXPORT ferry_status ferry_put_strided(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                            const void* source, const ferry_shape* shape, uint32_t flags,
                                            ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_get_strided(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                            void* destination, const ferry_shape* shape, uint32_t flags,
                                            ferry_completion* completion);

typedef struct ferry_notice {
    uint32_t handler;
    const void* data; /* copied */
    size_t size;
} ferry_notice;

/* A put, then a one-way message to the region's worker that arrives after the put's last byte. It is not ordered
 * against other messages. The source is borrowed, and completion means that it may be reused. */
FERRY_EXPORT ferry_status ferry_put_notify(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                           const void* source, size_t size, const ferry_notice* notice,
                                           ferry_completion* completion);

/* Completes when this worker's earlier one-sided operations to a rank are remotely complete, and its earlier messages
 * to that rank no longer depend on its progress. It fails if one of these failed and had no completion of its own. It
 * does not wait for tagged sends that are still posted. */
FERRY_EXPORT ferry_status ferry_flush(ferry_worker* worker, uint32_t rank, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_flush_all(ferry_worker* worker, ferry_completion* completion);

/* Sets `pointer` to the region's address in this process, or to NULL if it cannot be mapped here. Loads and stores
 * through it are unchecked, and valid while the region is registered. */
FERRY_EXPORT ferry_status ferry_direct_pointer(ferry_worker* worker, const ferry_key* key, void** pointer);

/* ---- Device memory. ferry_gpu(7) is its manual. ---- */

/* These four return FERRY_POSTED, and make the call that they are named after once the work that is now queued on
 * `stream` has ended. That is a CUstream or cudaStream_t. The operations on one stream start in order. Until one has
 * started, it takes no part in matching or in a flush. */
FERRY_EXPORT ferry_status ferry_tag_send_after(ferry_worker* worker, void* stream, ferry_peer peer, uint64_t tag,
                                               const void* data, size_t size, uint32_t flags,
                                               ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_tag_receive_after(ferry_worker* worker, void* stream, const ferry_filter* filter,
                                                  void* buffer, size_t size, ferry_envelope* envelope,
                                                  ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_put_after(ferry_worker* worker, void* stream, const ferry_key* key, uint64_t offset,
                                          const void* source, size_t size, uint32_t flags,
                                          ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_get_after(ferry_worker* worker, void* stream, const ferry_key* key, uint64_t offset,
                                          void* destination, size_t size, uint32_t flags, ferry_completion* completion);
/* Completes at that same point, so that its callback can start any other operation. ferry_forget() cancels it. */
FERRY_EXPORT ferry_status ferry_watch_stream(ferry_worker* worker, void* stream, ferry_completion* completion);

/* Copies within this process, between any two kinds of memory that do not overlap, and returns when that is done. It
 * does not progress. */
FERRY_EXPORT ferry_status ferry_copy(ferry_worker* worker, void* destination, const void* source, size_t size);

/* ---- Non-blocking collectives. ferry_collectives(7) is their manual. ---- */

/* The group that always exists: the workers with this one's index, of all ranks of the job, in rank order. */
#define FERRY_ALL_RANKS 0U

/* Defines a group under a number of the caller's choice, and sends nothing. Each member gives the same number, and the
 * same workers in the same order. This worker must be among them. */
FERRY_EXPORT ferry_status ferry_group_create(ferry_worker* worker, uint32_t group, const ferry_peer* members,
                                             size_t count);
/* Refused while one of its collectives is under way. */
FERRY_EXPORT ferry_status ferry_group_destroy(ferry_worker* worker, uint32_t group);

/* These return FERRY_DONE or FERRY_POSTED, and borrow their buffers, which must be host memory. All members post the
 * same collectives in the same order, and they run in that order. After one has failed, all later ones of the group do.
 */
FERRY_EXPORT ferry_status ferry_group_barrier(ferry_worker* worker, uint32_t group, ferry_completion* completion);
/* `root` is a place in the list of members. */
FERRY_EXPORT ferry_status ferry_group_broadcast(ferry_worker* worker, uint32_t group, uint32_t root, void* data,
                                                size_t size, ferry_completion* completion);
/* `all` has room for `size` bytes from each member, and may hold `mine`. */
FERRY_EXPORT ferry_status ferry_group_allgather(ferry_worker* worker, uint32_t group, const void* mine, void* all,
                                                size_t size, ferry_completion* completion);
/* Combines `count` elements of a ferry_atomic_type by a ferry_atomic_op other than FERRY_ATOMIC_CSWAP. `result` may be
 * `mine`. Every member gets the same bits, and so does every run with the same list. */
FERRY_EXPORT ferry_status ferry_group_allreduce(ferry_worker* worker, uint32_t group, uint32_t op, uint32_t type,
                                                const void* mine, void* result, size_t count,
                                                ferry_completion* completion);

/* ---- Routes and counters ---- */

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
    const char* component;      /* both strings live as long as the context */
    const char* explanation;    /* a line per component: why it won or lost */
    uint32_t remote_completion; /* ferry_remote_completion */
    uint32_t needs_target;      /* not 0 if the operation may stall until the target progresses */
} ferry_route;

/* The route of an operation to a rank's memory of the given kind. */
FERRY_EXPORT ferry_status ferry_route_query(ferry_context* context, uint32_t rank, uint32_t operation,
                                            uint32_t memory_kind, ferry_route* route);

/* The route to the region that a key names. For atomics it depends on the region's atomic domain. */
FERRY_EXPORT ferry_status ferry_key_route_query(ferry_context* context, const ferry_key* key, uint32_t operation,
                                                ferry_route* route);

/* A worker's traffic, per component, operation and protocol. The strings are valid as long as the context. */
typedef struct ferry_counter {
    const char* component;
    const char* operation; /* send, receive, put, get, atomic, tag-send, tag-receive, long-send or long-receive */
    const char* protocol;  /* such as eager, rendezvous-read, packed, native or emulated */
    uint64_t count;
    uint64_t bytes;
    uint64_t staged_bytes; /* bytes that were copied through a bounce buffer */
    const char* device;    /* a striped transfer counts once, and its bytes at the devices that carried them */
} ferry_counter;

/* Calls `visit` for each non-zero counter, which is valid until `visit` returns. */
FERRY_EXPORT ferry_status ferry_worker_counters(const ferry_worker* worker,
                                                void (*visit)(void* arg, const ferry_counter* counter), void* arg);

/* Describes what the worker is waiting for, one line per peer. The text is valid until `visit` returns. */
FERRY_EXPORT ferry_status ferry_worker_report(ferry_worker* worker, void (*visit)(void* arg, const char* text),
                                              void* arg);

#ifdef __cplusplus
}
#endif

#endif

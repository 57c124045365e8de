/* ferry's C API. ferry(3) is its manual.
 *
 * These rules hold wherever a call states no other:
 *   Threads    Any thread may make a call that takes a context or a region, at any time. Calls that take a worker come
 *              from one thread at a time, unless it is FERRY_WORKER_LOCKED.
 *   Ownership  ferry reads what a pointer leads to during the call, and keeps nothing of it. A call that "borrows"
 *              keeps using a buffer after FERRY_POSTED, until the operation completes.
 *   Handlers   A handler or callback may make any call but those that "progress" its own worker, which answer
 *              FERRY_ERR_MISUSE there. Those are the waits, and the others that say so.
 *   Structs    Zero a struct that begins with struct_size, then set that field to its size. A later release may add
 *              fields at its end, as it may to a struct that ferry lends to a callback. */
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
    FERRY_MAX_DIMENSIONS = 16
};

/* A time-out that never ends. One of 0 or less polls once. */
#define FERRY_FOREVER INT64_MAX

/* These two give constant strings. */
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
     * waits it should call idle(idle_arg). If NULL, peers come from ferry_add_peer() alone. */
    int (*allgather)(void* arg, const void* mine, void* all, size_t size, void (*idle)(void*), void* idle_arg);
    void* arg;
    uint32_t local_size; /* ranks on this node; 0 if unknown. If it is `size`, networks are opened only at need. */
    uint32_t local_rank; /* spreads the ranks of a node over its devices */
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

/* Collective over the job, unless its bootstrap has no allgather. `options` may be NULL. Its callbacks and their
 * arguments must last as long as the context; `log` may be called by any thread, and must not call ferry. */
FERRY_EXPORT ferry_status ferry_context_create(const ferry_context_options* options, ferry_context** context);
/* Not collective. Releases the regions, leases and heap blocks that remain; refused while a worker exists. No other
 * thread may be using the context. */
FERRY_EXPORT ferry_status ferry_context_destroy(ferry_context* context);
FERRY_EXPORT uint32_t ferry_rank(const ferry_context* context);
FERRY_EXPORT uint32_t ferry_size(const ferry_context* context);

/* The bytes by which others reach this context; they live as long as it does. */
FERRY_EXPORT ferry_status ferry_address(const ferry_context* context, const void** address, size_t* size);
/* Makes a process known. One of this job keeps its own rank; any other gets the next free one from
 * ferry_size() on. Adding an address twice gives the same rank. */
FERRY_EXPORT ferry_status ferry_add_peer(ferry_context* context, const void* address, size_t size, uint32_t* rank);

/* Collectives for set-up, one at a time. They progress worker 0 if it is locked, or if this thread was the last to
 * create or progress it. `all` has room for `size` bytes from each rank. Both buffers are the host's. */
FERRY_EXPORT ferry_status ferry_barrier(ferry_context* context);
FERRY_EXPORT ferry_status ferry_allgather(ferry_context* context, const void* mine, void* all, size_t size);

/* An MCA parameter's value in force, and where it came from; both live as long as the context. */
FERRY_EXPORT ferry_status ferry_parameter_query(const ferry_context* context, const char* name, const char** value,
                                                const char** source);

/* ---- Memory ---- */

/* Memory on the registered heap, which is the caller's until ferry_free(). `alignment` is a power of two, or 0 for a
 * cache line. */
FERRY_EXPORT ferry_status ferry_allocate(ferry_context* context, size_t size, size_t alignment, void** memory);
/* Refused while a region lies in the block. */
FERRY_EXPORT ferry_status ferry_free(ferry_context* context, void* memory);

typedef struct ferry_region_options {
    size_t struct_size;
    uint32_t access;       /* ferry_access bits; 0 means all */
    uint32_t worker;       /* the worker that receives this region's notices */
    uint32_t atomic_ops;   /* 1 << ferry_atomic_op for each that will be used; 0 means all */
    uint32_t atomic_types; /* the same for ferry_atomic_type */
} ferry_region_options;

/* Opens memory to holders of the region's key. It must stay valid until deregistered. It may be a device's, and then
 * takes no atomics. Where it overlaps another region that takes atomics, it joins that one's domain or is refused. */
FERRY_EXPORT ferry_status ferry_register(ferry_context* context, void* memory, size_t size,
                                         const ferry_region_options* options, ferry_region** region);
/* Returns when nothing touches the memory through this region any more; its key is refused from then on. An access that
 * is under way either finishes first, or fails at its initiator. */
FERRY_EXPORT ferry_status ferry_deregister(ferry_region* region);
/* It lives as long as the region; copy it to keep it. */
FERRY_EXPORT const ferry_key* ferry_region_key(const ferry_region* region);
/* The rank by which this context knows a key's owner, and the worker that serves the region. */
FERRY_EXPORT ferry_status ferry_key_owner(const ferry_context* context, const ferry_key* key, ferry_peer* peer);
/* The length of the region that a key names. */
FERRY_EXPORT uint64_t ferry_key_length(const ferry_key* key);

/* A buffer that is open to gets or puts, for the length of a transfer. */
typedef struct ferry_lease {
    ferry_key key;
    uint64_t offset; /* of the buffer, in the key's region */
    uint64_t id;
} ferry_lease;

/* Cheaper than ferry_register(): the memory is not examined, and its pages may stay pinned for the next lease. `rank`
 * is the one that will use it; nobody else is kept out. It grants reading, writing, or with 0 both. */
FERRY_EXPORT ferry_status ferry_lease_begin(ferry_context* context, uint32_t rank, void* memory, size_t size,
                                            const ferry_region_options* options, ferry_lease* lease);
/* Ends it as ferry_deregister() ends a region. */
FERRY_EXPORT ferry_status ferry_lease_end(ferry_context* context, const ferry_lease* lease);

/* ---- Workers and completion ---- */

/* Follows one posted operation, or counts many. The caller owns it, starts it zeroed but for the
 * callback, and keeps it until `pending` is 0 and, if it has a callback, until that has been called or a wait for it
 * has returned. The last callback may free it. An operation may be given NULL: failures then go to the error handler.
 * Handlers may also count work of their own in `pending`, for ferry_wait(). */
typedef struct ferry_completion {
    void (*callback)(struct ferry_completion* completion, ferry_status status); /* once per operation */
    uint32_t pending;                                                           /* posted and not yet finished */
    ferry_status status; /* the first error since ferry_wait() last reported one */
} ferry_completion;

enum ferry_worker_flag {
    FERRY_WORKER_LOCKED = 1,   /* any thread may call it at any time; handlers run in whichever progresses */
    FERRY_WORKER_HOST_ONLY = 2 /* no buffer that it is given lies on a device, so no driver need be asked */
};

/* Any thread may create one. It takes the lowest free worker index. Messages sent to an index wait until a worker holds
 * it. */
FERRY_EXPORT ferry_status ferry_worker_create(ferry_context* context, uint32_t flags, ferry_worker** worker);
/* Progresses, and no other thread may be using the worker. It is gone after any answer but FERRY_ERR_MISUSE. It cancels
 * the unmatched receives, drops the tagged messages that nobody received, and refuses those that wait for a handler.
 * Then flushes and waits for the tagged sends, for at most btl_base_peer_timeout, and cancels what is left and the
 * unanswered requests. Only an access that cannot be stopped holds it up longer; see ferry_btl(7), ferry_networks(7).
 */
FERRY_EXPORT ferry_status ferry_worker_destroy(ferry_worker* worker);
FERRY_EXPORT uint32_t ferry_worker_index(const ferry_worker* worker);

/* Progresses once, and returns how many things happened. Handlers and callbacks run nowhere but in progress. Called
 * from one, it answers 0. */
FERRY_EXPORT int ferry_progress(ferry_worker* worker);
/* Progresses until nothing is pending on `completion`, and returns its status. */
FERRY_EXPORT ferry_status ferry_wait(ferry_worker* worker, ferry_completion* completion, int64_t timeout_ns);
/* For a completion that is about to be destroyed. It withdraws the watches and unmatched receives, with no callback,
 * and progresses until the rest have ended, abandoning a reservation if need be. In a handler it may instead answer
 * FERRY_POSTED: the operations go on without the record, but with their buffers. Errors go to the error handler, with
 * the rank UINT32_MAX if they came before the call returned. */
FERRY_EXPORT ferry_status ferry_forget(ferry_worker* worker, ferry_completion* completion);
/* After FERRY_RETRY: progresses until another attempt may succeed. */
FERRY_EXPORT ferry_status ferry_wait_room(ferry_worker* worker, int64_t timeout_ns);
/* Progresses until something happens: a message, a completion, room after FERRY_RETRY, or a wake-up.
 * Without an error handler, it also returns each error that belongs to no completion, once. */
FERRY_EXPORT ferry_status ferry_wait_any(ferry_worker* worker, int64_t timeout_ns);

/* For code that runs in handlers, and so cannot wait. Both answer FERRY_POSTED, and ferry_forget() withdraws them.
 * The first completes where ferry_wait_room() would return. The second makes contact, and completes with the error
 * that says how the peer ended, after its last message has been handled. */
FERRY_EXPORT ferry_status ferry_watch_room(ferry_worker* worker, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_watch_peer(ferry_worker* worker, ferry_peer peer, ferry_completion* completion);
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

/* Hears of errors that belong to no completion: a peer's death, a message that was refused. `text` is lent until it
 * returns. NULL removes it, and `arg` must last until then. */
typedef void (*ferry_error_handler)(void* arg, ferry_peer peer, ferry_status status, const char* text);
FERRY_EXPORT ferry_status ferry_set_error_handler(ferry_worker* worker, ferry_error_handler handler, void* arg);

/* Makes first contact now, as any operation would; from then on the peer's death is noticed. Across a network it
 * answers FERRY_RETRY until the peer has been reached. */
FERRY_EXPORT ferry_status ferry_connect(ferry_worker* worker, ferry_peer peer);

/* ---- Active messages: reliable, and ordered between two workers ---- */

enum ferry_message_kind { FERRY_ONE_WAY = 0, FERRY_REQUEST = 1, FERRY_REPLY = 2 };

/* What ferry_send(), ferry_request() and ferry_reply() send is a Medium with no arguments. */
enum ferry_message_category { FERRY_MEDIUM = 0, FERRY_SHORT = 1, FERRY_LONG = 2 };

typedef struct ferry_message {
    const void* data; /* 8-byte aligned, and lent until the handler returns; of a Long, its place in the region */
    size_t size;
    ferry_peer source;
    uint32_t handler;
    uint32_t kind;     /* ferry_message_kind */
    uint32_t category; /* ferry_message_category */
    uint32_t argument_count;
    const uint32_t* arguments; /* lent until the handler returns */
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
/* Copies the data and spends a credit: FERRY_POSTED or FERRY_RETRY. It completes once the target's
 * handler has run, and after it the handler of the reply, if there is one. */
FERRY_EXPORT ferry_status ferry_request(ferry_worker* worker, ferry_peer peer, uint32_t handler, const void* data,
                                        size_t size, ferry_completion* completion);
/* Answers the request being handled, at most once; never FERRY_RETRY. Given a completion, a large reply
 * may be FERRY_POSTED and borrow `data` until then; given none, it is always copied. */
FERRY_EXPORT ferry_status ferry_reply(ferry_worker* worker, uint32_t handler, const void* data, size_t size,
                                      ferry_completion* completion);

/* Gives room to build a message in place. Until it is committed or abandoned, the worker neither
 * progresses, reserves again nor sends to this peer. */
FERRY_EXPORT ferry_status ferry_reserve(ferry_worker* worker, ferry_peer peer, uint32_t kind, size_t size,
                                        void** buffer);
/* Sends the first `size` reserved bytes. `completion` is for a request. */
FERRY_EXPORT ferry_status ferry_commit(ferry_worker* worker, uint32_t handler, size_t size,
                                       ferry_completion* completion);
/* Gives up a reservation, or a message from ferry_am_prepare(). */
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
    const ferry_key* key; /* where a Long's payload lands */
    uint64_t offset;
    ferry_completion* loan; /* optional: pending while `data` is borrowed, and untouched if it never is */
} ferry_am;

/* Answers as ferry_send(), ferry_request() or ferry_reply() would, and copies the data. But a Long that goes by RDMA
 * may be FERRY_POSTED whatever its kind, and later messages may overtake it. Given a completion or a loan, it then
 * borrows the data. */
FERRY_EXPORT ferry_status ferry_am_send(ferry_worker* worker, const ferry_am* am, ferry_completion* completion);
/* Grants `least` to `most` bytes for a Medium or Long: at am->data, or if that is NULL in a buffer of ferry's. It may
 * answer FERRY_RETRY, except for a reply. What is prepared counts as a reservation. */
FERRY_EXPORT ferry_status ferry_am_prepare(ferry_worker* worker, const ferry_am* am, size_t least, size_t most,
                                           void** buffer, size_t* size);
/* Sends the first am->size granted bytes; never FERRY_RETRY. The handler, the arguments' values, the offset and the
 * loan are read now too, and the rest stays as prepared. */
FERRY_EXPORT ferry_status ferry_am_commit(ferry_worker* worker, const ferry_am* am, ferry_completion* completion);

/* In bytes of payload, with any number of arguments. A Long is limited only by its region. */
typedef struct ferry_am_limits {
    size_t struct_size;
    uint64_t arguments;
    uint64_t medium;
    uint64_t in_place;             /* a supplied buffer of this size is the component's own */
    uint64_t packed_long;          /* a longer Long goes by RDMA; 0 if all do */
    uint64_t packed_supplied_long; /* the same for one in a supplied buffer */
} ferry_am_limits;

/* Makes first contact, if need be. */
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
    uint64_t size; /* as sent */
} ferry_envelope;

/* One part of a buffer. The list is copied. */
typedef struct ferry_segment {
    void* data;
    size_t size;
} ferry_segment;

enum ferry_send_flag {
    FERRY_SEND_SYNCHRONOUS = 1 /* it completes only once a receive has matched it */
};

/* FERRY_DONE, FERRY_RETRY, or FERRY_POSTED: the data is then borrowed until the send completes, which may take a
 * matching receive. */
FERRY_EXPORT ferry_status ferry_tag_send(ferry_worker* worker, ferry_peer peer, uint64_t tag, const void* data,
                                         size_t size, uint32_t flags, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_tag_sendv(ferry_worker* worker, ferry_peer peer, uint64_t tag,
                                          const ferry_segment* segments, size_t count, uint32_t flags,
                                          ferry_completion* completion);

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

/* Describes the message that a receive would take, or answers FERRY_RETRY if there is none; it does not progress. Given
 * a `ticket`, it also sets the message aside for ferry_tag_redeem(). */
FERRY_EXPORT ferry_status ferry_tag_probe(ferry_worker* worker, const ferry_filter* filter, ferry_envelope* envelope,
                                          uint64_t* ticket);
/* Receives a message that was set aside, once, and borrows the segments' memory. */
FERRY_EXPORT ferry_status ferry_tag_redeem(ferry_worker* worker, uint64_t ticket, const ferry_segment* segments,
                                           size_t count, ferry_completion* completion);

/* ---- One-sided operations. The key names the target. `flags` holds a ferry_completion_level, which makes no
 * difference to a get.
 * ---- */

/* FERRY_DONE, FERRY_RETRY, or FERRY_POSTED: the local buffer, which need not be registered, is then borrowed. */
FERRY_EXPORT ferry_status ferry_put(ferry_worker* worker, const ferry_key* key, uint64_t offset, const void* source,
                                    size_t size, uint32_t flags, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_get(ferry_worker* worker, const ferry_key* key, uint64_t offset, void* destination,
                                    size_t size, uint32_t flags, ferry_completion* completion);
/* The word is aligned to its width. It answers as a put does, and borrows only the place for the result. */
FERRY_EXPORT ferry_status ferry_atomic(ferry_worker* worker, const ferry_key* key, uint64_t offset,
                                       const ferry_atomic_args* atomic, uint32_t flags, ferry_completion* completion);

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

/* Completes when this worker's earlier one-sided operations to a rank are remotely complete, and its
 * earlier messages to that rank need no more of its progress. It fails if one of those that had no
 * completion did. It does not wait for tagged sends that are still posted. */
FERRY_EXPORT ferry_status ferry_flush(ferry_worker* worker, uint32_t rank, ferry_completion* completion);
FERRY_EXPORT ferry_status ferry_flush_all(ferry_worker* worker, ferry_completion* completion);

/* Sets `pointer` to where the region lies in this process, or to NULL if it cannot be mapped here.
 * Loads and stores through it are unchecked, and valid while the region is registered. */
FERRY_EXPORT ferry_status ferry_direct_pointer(ferry_worker* worker, const ferry_key* key, void** pointer);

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
    FERRY_REMOTE_BY_CONSTRUCTION = 1, /* nothing is native, so all is acknowledged */
    FERRY_REMOTE_BY_FLUSH = 2,        /* this and the rest: when the caller asks */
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

/* How an operation on a rank's memory of the given kind travels. */
FERRY_EXPORT ferry_status ferry_route_query(ferry_context* context, uint32_t rank, uint32_t operation,
                                            uint32_t memory_kind, ferry_route* route);

/* The same for the region that a key names, which decides how atomics travel. */
FERRY_EXPORT ferry_status ferry_key_route_query(ferry_context* context, const ferry_key* key, uint32_t operation,
                                                ferry_route* route);

/* What a worker has carried, per component, operation and protocol. Strings live as long as the context. */
typedef struct ferry_counter {
    const char* component;
    const char* operation; /* send, receive, put, get, atomic, tag-send, tag-receive, long-send or long-receive */
    const char* protocol;  /* such as eager, rendezvous-read, packed, native or emulated */
    uint64_t count;
    uint64_t bytes;
    uint64_t staged_bytes; /* those that passed through a buffer of ferry's */
    const char* device;    /* a striped transfer counts once, and its bytes at the devices that carried them */
} ferry_counter;

/* Calls `visit` for each counter that is not zero, and lends it until `visit` returns. */
FERRY_EXPORT ferry_status ferry_worker_counters(const ferry_worker* worker,
                                                void (*visit)(void* arg, const ferry_counter* counter), void* arg);

/* Says, a line for each peer, what the worker waits for. The text is lent until `visit` returns. */
FERRY_EXPORT ferry_status ferry_worker_report(ferry_worker* worker, void (*visit)(void* arg, const char* text),
                                              void* arg);

#ifdef __cplusplus
}
#endif

#endif

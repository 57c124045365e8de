/* The limits and types that the C API and the plugin ABI share. */
#ifndef FERRY_TYPES_H
#define FERRY_TYPES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRY_EXPORT __attribute__((visibility("default")))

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

/* Every error is negative, and ferry_last_error() then explains it. */
typedef enum ferry_status {
    FERRY_DONE = 0,   /* finished; no completion follows */
    FERRY_POSTED = 1, /* accepted; exactly one completion follows */
    FERRY_RETRY = 2,  /* no room now; nothing happened */
    FERRY_ERR_ARGUMENT = -1,
    FERRY_ERR_MISUSE = -2,        /* the call is not allowed at this point */
    FERRY_ERR_CONFIGURATION = -3, /* a parameter, a parameter file or a named plugin is wrong */
    FERRY_ERR_RESOURCE = -4,      /* memory, descriptors or another limit */
    FERRY_ERR_SYSTEM = -5,
    FERRY_ERR_UNSUPPORTED = -6,
    FERRY_ERR_UNREACHABLE = -7,
    FERRY_ERR_PEER_FAILED = -8, /* the peer died, or has already finished */
    FERRY_ERR_TIMEOUT = -9,
    FERRY_ERR_CANCELLED = -10,
    FERRY_ERR_NO_HANDLER = -11,
    FERRY_ERR_BAD_KEY = -12,
    FERRY_ERR_OUT_OF_BOUNDS = -13,
    FERRY_ERR_ACCESS = -14,    /* the region does not grant the right */
    FERRY_ERR_PROTOCOL = -15,  /* a peer or the launcher sent something malformed */
    FERRY_ERR_TRUNCATED = -16, /* a tagged message was longer than the buffer that received it */
    FERRY_ERR_REMOTE = -17     /* for layers above: the peer's own code failed, as when a procedure throws */
} ferry_status;

/* One worker of one process. */
typedef struct ferry_peer {
    uint32_t rank;
    uint32_t worker;
} ferry_peer;

enum ferry_log_level { FERRY_LOG_WARNING = 0, FERRY_LOG_INFO = 1 };

enum ferry_memory_kind {
    FERRY_MEMORY_HOST = 0,   /* any memory of the process */
    FERRY_MEMORY_HEAP = 1,   /* from ferry_allocate(); processes on the node can map it */
    FERRY_MEMORY_DEVICE = 2, /* an accelerator's */
    FERRY_MEMORY_KINDS = 3
};

enum ferry_access { FERRY_ACCESS_READ = 1, FERRY_ACCESS_WRITE = 2, FERRY_ACCESS_ATOMIC = 4, FERRY_ACCESS_ALL = 7 };

/* When a put or a non-fetching atomic counts as complete. */
enum ferry_completion_level {
    FERRY_COMPLETE_LOCAL = 0, /* the source may be reused */
    FERRY_COMPLETE_REMOTE = 1 /* the effect is visible at the target, to anyone */
};

/* All that a peer needs to reach a region. A plain value: copy it and send it as bytes. */
typedef struct ferry_key {
    uint64_t opaque[16];
} ferry_key;

enum ferry_atomic_op {
    FERRY_ATOMIC_ADD = 0,
    FERRY_ATOMIC_AND = 1,
    FERRY_ATOMIC_OR = 2,
    FERRY_ATOMIC_XOR = 3,
    FERRY_ATOMIC_LAND = 4, /* the logical three store 0 or 1 */
    FERRY_ATOMIC_LOR = 5,
    FERRY_ATOMIC_LXOR = 6,
    FERRY_ATOMIC_SWAP = 7,
    FERRY_ATOMIC_MIN = 8,
    FERRY_ATOMIC_MAX = 9,
    FERRY_ATOMIC_CSWAP = 10,
    FERRY_ATOMIC_OPS = 11
};

/* Float and double take add, min, max and swap. */
enum ferry_atomic_type {
    FERRY_INT32 = 0,
    FERRY_UINT32 = 1,
    FERRY_INT64 = 2,
    FERRY_UINT64 = 3,
    FERRY_FLOAT = 4,
    FERRY_DOUBLE = 5,
    FERRY_ATOMIC_TYPES = 6
};

typedef union ferry_atomic_value {
    uint64_t u64;
    int64_t i64;
    uint32_t u32;
    int32_t i32;
    float f32;
    double f64;
} ferry_atomic_value;

typedef struct ferry_atomic_args {
    uint32_t op;   /* ferry_atomic_op */
    uint32_t type; /* ferry_atomic_type */
    ferry_atomic_value operand;
    ferry_atomic_value compare; /* FERRY_ATOMIC_CSWAP only */
    void* result;               /* receives the old value; NULL for a non-fetching atomic */
} ferry_atomic_args;

#ifdef __cplusplus
}
#endif

#endif

/* What every kind of plugin has in common. ferry_component(7) is the manual.
 *
 * mca_<kind>_<name>.so exports one ferry_plugin_entry, called mca_<kind>_<name>_component. */
#ifndef FERRY_PLUGIN_H
#define FERRY_PLUGIN_H

#include <ferry/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A plugin that was built for another version is refused, and must be rebuilt. */
enum { FERRY_PLUGIN_ABI_MAJOR = 2, FERRY_PLUGIN_ABI_MINOR = 0 };

/* The type of an MCA parameter's value. */
enum ferry_parameter_type {
    FERRY_PARAMETER_BOOL = 0,
    FERRY_PARAMETER_INT = 1,
    FERRY_PARAMETER_SIZE = 2, /* unsigned, in bytes */
    FERRY_PARAMETER_DOUBLE = 3,
    FERRY_PARAMETER_STRING = 4,
    FERRY_PARAMETER_ENUM = 5,
    FERRY_PARAMETER_FLAGS = 6
};

/* One named value of an enum, or one named bit of a flag set. */
typedef struct ferry_enumerator {
    const char* name;
    int64_t value;
} ferry_enumerator;

/* One row of a plugin's table of MCA parameters. */
typedef struct ferry_parameter {
    const char* name; /* without "<kind>_<plugin>_" */
    uint32_t type;    /* ferry_parameter_type */
    uint32_t level;   /* 1-3 for users, 4-6 for tuners, 7-9 for developers */
    const char* default_value;
    const char* help;
    int64_t minimum; /* of a number; both 0 means no limits */
    int64_t maximum;
    const ferry_enumerator* enumerators; /* of an enum or flag set */
    size_t enumerator_count;
    const char* synonym_of; /* an earlier row; then only `name` and `deprecated` count */
    uint32_t deprecated;
} ferry_parameter;

/* A parameter's effective value. */
typedef struct ferry_value {
    int64_t integer; /* bool, int, enum and flags; a size is cast */
    double real;
    const char* text; /* lives as long as the scope */
} ferry_value;

/* A plugin's handle in one context, for its parameters, its log and the context's services. */
typedef struct ferry_scope ferry_scope;

/* Services of the host. The table lives as long as the process, and any thread may call it. */
typedef struct ferry_host {
    size_t struct_size;
    /* Sets the text of the error that this thread is about to return. */
    void (*set_error)(const char* text);
    /* Logs a text at a ferry_log_level. A warning is printed once per process, and should name its remedy. Other
     * texts are printed only with btl_base_verbose. */
    void (*log)(ferry_scope* scope, uint32_t level, const char* text);
    /* Gives the value of one of the plugin's parameters, by the name in its row. It fails for any other name. */
    ferry_status (*parameter)(ferry_scope* scope, const char* name, ferry_value* value);
    /* Like memmove, tuned for this processor. */
    void (*copy)(void* destination, const void* source, size_t size);
    /* The context's full address, to send with a connect request. It is empty until all ports are open. */
    void (*address)(ferry_scope* scope, const void** address, size_t* size);
    /* Validates an access to a region of this context, and gives its address. `btl_key` points to a ferry_btl_key,
     * and `access` has the ferry_access bits that are needed. To touch the memory, use acquire. */
    ferry_status (*resolve)(ferry_scope* scope, const void* btl_key, uint64_t offset, uint64_t size, uint32_t access,
                            void** memory);
    /* The ferry_accelerator_operations in use and their instance; an error while the process has no driver. */
    ferry_status (*accelerator)(ferry_scope* scope, const void** operations, void** instance);
    /* The text of this thread's latest error, such as one from the accelerator. */
    const char* (*last_error)(void);

    /* Like resolve, but deregistration waits until release. Call release even if acquire fails. A worker may hold
     * one region at a time, and not across an upcall. */
    ferry_status (*acquire)(ferry_scope* scope, uint32_t worker, const void* btl_key, uint64_t offset, uint64_t size,
                            uint32_t access, void** memory);
    /* Ends the worker's acquire. */
    void (*release)(ferry_scope* scope, uint32_t worker);
} ferry_host;

/* A plugin's description. It and all that it points to must stay valid while the plugin is loaded. */
typedef struct ferry_plugin {
    uint32_t abi_major; /* these two stay first in every version */
    uint32_t abi_minor;
    size_t struct_size;
    const char* kind; /* "btl" or "accelerator" */
    const char* name;
    const char* version;
    const char* description;
    const ferry_parameter* parameters;
    size_t parameter_count;
    size_t parameter_size;  /* sizeof(ferry_parameter) */
    const void* operations; /* the kind's own table */
} ferry_plugin;

/* Returns the plugin's description, given the host's ABI version and services. It must be cheap and print nothing.
 * It must not use `host` if the version is not its own. */
typedef const ferry_plugin* (*ferry_plugin_entry)(uint32_t abi_major, uint32_t abi_minor, const ferry_host* host);

#ifdef __cplusplus
}
#endif

#endif

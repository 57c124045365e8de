/* The ABI of a device-memory plugin. Any thread may call any function. */
#ifndef FERRY_ACCELERATOR_H
#define FERRY_ACCELERATOR_H

#include <ferry/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ferry_device_allocation {
    size_t struct_size;
    uint32_t memory_kind; /* the rest counts only for FERRY_MEMORY_DEVICE */
    uint8_t device_uuid[16];
    void* base;
    size_t size;
    uint64_t id; /* differs when an address is freed and used again */
} ferry_device_allocation;

typedef struct ferry_ipc_handle {
    uint8_t bytes[64];
} ferry_ipc_handle;

typedef struct ferry_accelerator_operations {
    size_t struct_size;
    /* The first call that may load the vendor's driver. */
    ferry_status (*open)(ferry_scope* scope, void** instance);
    void (*close)(void* instance);
    ferry_status (*query_pointer)(void* instance, const void* pointer, ferry_device_allocation* allocation);
    ferry_status (*start_copy)(void* instance, void* destination, const void* source, size_t size, void** event);
    /* FERRY_RETRY while the copy runs; any other answer also releases the event. */
    ferry_status (*test_event)(void* instance, void* event);

    /* Optional, all three or none. */
    ferry_status (*export_handle)(void* instance, void* base, ferry_ipc_handle* handle);
    ferry_status (*open_handle)(void* instance, const ferry_ipc_handle* handle, void** base);
    void (*close_handle)(void* instance, void* base);
} ferry_accelerator_operations;

#ifdef __cplusplus
}
#endif

#endif

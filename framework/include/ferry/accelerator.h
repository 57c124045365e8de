/* The ABI of a device-memory plugin. Any thread may call any function. A call must leave the thread's state in the
 * vendor's driver, such as its current context, unchanged. */
#ifndef FERRY_ACCELERATOR_H
#define FERRY_ACCELERATOR_H

#include <ferry/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Where copies of some memory run, such as a CUDA context. It lives as long as the plugin's instance. */
typedef struct ferry_device ferry_device;

typedef struct ferry_device_uuid {
    uint8_t bytes[16];
} ferry_device_uuid;

typedef struct ferry_device_allocation {
    size_t struct_size;
    ferry_device* device; /* NULL for host memory; the other fields are then unset */
    ferry_device_uuid uuid;
    void* base;
    size_t size;
    uint64_t id; /* differs when an address is freed and used again */
} ferry_device_allocation;

typedef struct ferry_ipc_handle {
    uint8_t bytes[64];
} ferry_ipc_handle;

enum ferry_copy_direction { FERRY_COPY_TO_DEVICE = 0, FERRY_COPY_FROM_DEVICE = 1, FERRY_COPY_BETWEEN_DEVICES = 2 };

typedef struct ferry_accelerator_operations {
    size_t struct_size;
    /* Must neither load nor initialize the driver. If the process has not loaded the driver, it returns FERRY_RETRY
     * with an error text, and ferry calls it again after any library has been loaded. */
    ferry_status (*open)(ferry_scope* scope, void** instance);
    void (*close)(void* instance);
    /* ferry calls this before it uses or registers a buffer. For device memory it must therefore also wait for the
     * program's pending synchronous copies of the allocation, and make later ones block until they finish. */
    ferry_status (*query_pointer)(void* instance, const void* pointer, ferry_device_allocation* allocation);
    /* Starts an asynchronous copy that is not ordered behind the program's own device work. */
    ferry_status (*start_copy)(ferry_device* device, uint32_t direction, void* destination, const void* source,
                               size_t size, void** event);
    /* Returns FERRY_RETRY while the copy runs. Any other result also releases the event. */
    ferry_status (*test_event)(ferry_device* device, void* event);

    /* Optional, both or neither. Page-locks whole pages of host memory for asynchronous copies on every device. */
    ferry_status (*pin)(ferry_device* device, void* memory, size_t size);
    void (*unpin)(ferry_device* device, void* memory);

    /* Optional, all three or none. After FERRY_ERR_RESOURCE, closing other handles may let one be opened. */
    ferry_status (*export_handle)(ferry_device* device, void* base, ferry_ipc_handle* handle);
    ferry_status (*open_handle)(ferry_device* device, const ferry_device_uuid* owner, const ferry_ipc_handle* handle,
                                void** base);
    void (*close_handle)(ferry_device* device, void* base);

    /* Optional. Waits for all copies started on the device so far, even if it returns an error. It releases no
     * event. */
    ferry_status (*finish_copies)(ferry_device* device);
} ferry_accelerator_operations;

#ifdef __cplusplus
}
#endif

#endif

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

/* Identifies a device in every process of the node. */
typedef struct ferry_device_uuid {
    uint8_t bytes[16];
} ferry_device_uuid;

/* The restrictions of a device allocation. */
enum ferry_allocation_flag {
    FERRY_ALLOCATION_PRIVATE = 1, /* it has no IPC handle */
    FERRY_ALLOCATION_MIGRATES = 2 /* the driver moves its pages, so no NIC may register them */
};

/* What query_pointer says of an address. */
typedef struct ferry_device_allocation {
    size_t struct_size;
    ferry_device* device; /* NULL for host memory; the other fields are then unset */
    ferry_device_uuid uuid;
    void* base; /* the start of the allocation, which has one id and one IPC handle */
    size_t size;
    uint64_t id;     /* differs when an address is freed and used again */
    uint32_t flags;  /* ferry_allocation_flag bits */
    int32_t ordinal; /* the device's number in this process */
    /* If several allocations are mapped side by side, the addresses that a buffer may span; otherwise NULL and 0. */
    void* range_base;
    size_t range_size;
} ferry_device_allocation;

/* What another process on the node needs to map an allocation. */
typedef struct ferry_ipc_handle {
    uint8_t bytes[64];
    uint32_t kind;      /* the plugin's own */
    int32_t descriptor; /* -1, or a file that belongs to the handle; the caller closes it, and passes it to the peer */
} ferry_ipc_handle;

/* `count` blocks of a copy, and the bytes from the start of one to that of the next. A stride may be a negative
 * number, cast. */
typedef struct ferry_copy_rows {
    size_t count;
    size_t destination_stride;
    size_t source_stride;
} ferry_copy_rows;

/* Which sides of a copy are device memory. */
enum ferry_copy_direction { FERRY_COPY_TO_DEVICE = 0, FERRY_COPY_FROM_DEVICE = 1, FERRY_COPY_BETWEEN_DEVICES = 2 };

/* An accelerator's table, to which ferry_plugin's `operations` points. */
typedef struct ferry_accelerator_operations {
    size_t struct_size;
    /* Stores a new instance. It must neither load nor initialize the driver. If the process has not loaded the
     * driver, it returns FERRY_RETRY with an error text, and ferry calls it again after any library has been loaded. */
    ferry_status (*open)(ferry_scope* scope, void** instance);
    /* Frees an instance and its devices. */
    void (*close)(void* instance);
    /* Describes the allocation that holds `pointer`. ferry calls this before it uses or registers a buffer. For
     * device memory it must therefore also wait for the program's pending synchronous copies of the allocation, and
     * make later ones block until they finish. */
    ferry_status (*query_pointer)(void* instance, const void* pointer, ferry_device_allocation* allocation);
    /* Starts an asynchronous copy, and gives an event for test_event. The copy is not ordered behind the program's
     * own device work. Both buffers are borrowed until the event ends. */
    ferry_status (*start_copy)(ferry_device* device, uint32_t direction, void* destination, const void* source,
                               size_t size, void** event);
    /* Returns FERRY_RETRY while the copy runs. Any other result also releases the event. */
    ferry_status (*test_event)(ferry_device* device, void* event);

    /* Optional, both or neither. Page-locks whole pages of host memory for asynchronous copies on every device. */
    ferry_status (*pin)(ferry_device* device, void* memory, size_t size);
    /* Undoes the pin that began at `memory`. */
    void (*unpin)(ferry_device* device, void* memory);

    /* Optional, with open_handle and close_handle or not at all. Gives the IPC handle of the allocation at `base`. */
    ferry_status (*export_handle)(ferry_device* device, void* base, ferry_ipc_handle* handle);
    /* Maps another process's allocation, which lies on the device `owner`, and gives its address here. After
     * FERRY_ERR_RESOURCE, closing other handles may let this one be opened. */
    ferry_status (*open_handle)(ferry_device* device, const ferry_device_uuid* owner, const ferry_ipc_handle* handle,
                                void** base);
    /* Unmaps what open_handle gave. */
    void (*close_handle)(ferry_device* device, void* base);

    /* Optional. Waits for all copies started on the device so far, even if it returns an error. It releases no
     * event. */
    ferry_status (*finish_copies)(ferry_device* device);

    /* All that follows is optional. */

    /* Like query_pointer, for a buffer that has been queried and is still in use. It need not ask the driver. */
    ferry_status (*recall_pointer)(void* instance, const void* pointer, ferry_device_allocation* allocation);
    /* Returns 0 once the program has freed the allocation. Without this, no registration with a NIC is cached. */
    int (*is_allocated)(void* instance, const ferry_device_allocation* allocation);
    /* Like start_copy, for blocks of `size` bytes. */
    ferry_status (*start_copy_rows)(ferry_device* device, uint32_t direction, void* destination, const void* source,
                                    size_t size, const ferry_copy_rows* rows, void** event);
    /* Gives an event for test_event, which ends after the work that is queued on one of the program's streams. */
    ferry_status (*record_event)(void* instance, void* stream, ferry_device** device, void** event);
    /* Allocates device memory that has an IPC handle. A plugin has both this and deallocate, or neither. */
    ferry_status (*allocate)(ferry_device* device, size_t size, void** memory);
    /* Frees what allocate gave. */
    void (*deallocate)(ferry_device* device, void* memory);
    /* Gives a dma-buf for whole pages of the host's size. The caller closes it. */
    ferry_status (*export_dmabuf)(ferry_device* device, void* memory, size_t size, int* descriptor);
    /* Makes what a NIC has written to the device visible to its kernels. */
    void (*flush_writes)(ferry_device* device);
    /* FERRY_RETRY unless the program has started the driver. Writes the PCI address of the device that the calling
     * thread uses, or an empty text if that is not known yet. */
    ferry_status (*locate)(void* instance, char* pci, size_t size);
} ferry_accelerator_operations;

#ifdef __cplusplus
}
#endif

#endif

/* The exported calls on the in-kernel heap. */
#include "api/arguments.h"
#include "heap/resize.h"
#include "heap/settle.h"

tenure_status tenure_heap_resize(tenure_heap *handle, int device, size_t bytes) {
    if (handle)
        *handle = NULL;
    if (bytes > TNR_SEGMENTS * SEGMENT_BYTES)
        return fail(TENURE_OUT_OF_MEMORY,
                    "cannot make the in-kernel heap %s: it can be %s at most. Check how the size "
                    "was computed",
                    SIZE_TEXT(bytes), SIZE_TEXT(TNR_SEGMENTS * SEGMENT_BYTES));
    struct heap *heap;
    tenure_status status = heap_open(device, &heap);
    if (!status && !(status = heap_resize(heap, bytes)) && handle)
        *handle = heap->root;
    return status;
}

tenure_status tenure_heap_clear(int device) {
    CUdevice exists;
    tenure_status status = device_handle(device, &exists);
    return status || !heap_at(device) ? status : heap_clear(heap_at(device));
}

tenure_status tenure_get_heap_info(int device, tenure_heap_info *info) {
    CUdevice exists;
    tenure_status status = sized_check(info, tenure_heap_info);
    if (status || (status = device_handle(device, &exists)))
        return status;
    tenure_heap_info found = {0};
    if (heap_at(device)) {
        heap_try_to_settle(heap_at(device), STREAMS_ONLY);
        found = heap_info(heap_at(device));
    }
    sized_write(info, &found);
    return TENURE_OK;
}

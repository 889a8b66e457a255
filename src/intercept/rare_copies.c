#include "intercept/rare_copies.h"

#include "growth/peers.h"
#include "intercept/copies.h"
#include "order/capture.h"
#include "order/stream.h"
#include "order/watch.h"

/* False if the shore has pages that stay closed to the device. */
static bool open_to(int device, struct shore shore) {
    return !shore.in_pages || device == NO_DEVICE || device == shore.device ||
           peers_try(shore.device, device);
}

static int device_of_context(CUcontext handle) {
    for (struct context *each = context_first(); each; each = context_next(each))
        if (each->handle == handle && !context_is_dead(each))
            return each->device;
    return NO_DEVICE;
}

CUcontext rare_copies_open_for_node(const CUDA_MEMCPY3D *box, CUcontext context) {
    if (!box || !device_has_company())
        return context;
    struct shore ends[] = {shore_at(has_device_address(box->dstMemoryType) ? box->dstDevice : 0),
                           shore_at(has_device_address(box->srcMemoryType) ? box->srcDevice : 0)};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        struct shore other = ends[!i];
        struct context *home;
        if (!open_to(context ? device_of_context(context) : other.device, ends[i]) &&
            (!other.in_pages || other.device == ends[i].device) &&
            context_choose(ends[i].device, &home) == TENURE_OK)
            return home->handle;
    }
    return context;
}

/* The places of cuMemcpyAtoD's parameters are (address, array, offset, bytes), and those of
 * cuMemcpyDtoA's are (array, offset, address, bytes). */
static CUDA_MEMCPY3D box_with_array(enum work work, const uintptr_t *words) {
    CUDA_MEMCPY3D box = {.WidthInBytes = words[3],
                         .Height = 1,
                         .Depth = 1,
                         .dstPitch = words[3],
                         .dstHeight = 1,
                         .srcPitch = words[3],
                         .srcHeight = 1};
    if (work == WORK_FROM_ARRAY) {
        box.dstMemoryType = CU_MEMORYTYPE_DEVICE;
        box.dstDevice = words[0];
        box.srcMemoryType = CU_MEMORYTYPE_ARRAY;
        box.srcArray = (CUarray)words[1];
        box.srcXInBytes = words[2];
    } else {
        box.dstMemoryType = CU_MEMORYTYPE_ARRAY;
        box.dstArray = (CUarray)words[0];
        box.dstXInBytes = words[1];
        box.srcMemoryType = CU_MEMORYTYPE_DEVICE;
        box.srcDevice = words[2];
    }
    return box;
}

static bool copy_array(enum work work, const uintptr_t *words, CUresult *result) {
    CUDA_MEMCPY3D box = box_with_array(work, words);
    struct context *context;
    return !stream_context(NULL, &context) && context &&
           !open_to(context->device,
                    shore_in_pages(work == WORK_FROM_ARRAY ? box.dstDevice : box.srcDevice)) &&
           copies_perform_box(&box, result);
}

/* A library makes the peer call because its blocks lie in pages. For the driver's own blocks it
 * makes a plain copy, which a capture can hold. */
static bool capture_peer_call(bool per_thread, const uintptr_t *words, CUresult *result) {
    enum { TARGET, TARGETS_CONTEXT, SOURCE, SOURCES_CONTEXT, BYTES, STREAM };
    CUstream stream = !words[STREAM] && per_thread ? CU_STREAM_PER_THREAD : (CUstream)words[STREAM];
    struct crossing crossing;
    if (!watch_sees_capture(NULL) || !words[TARGETS_CONTEXT] || !words[SOURCES_CONTEXT] ||
        !capture_is_active(stream) ||
        !copies_survey(words[TARGET], words[SOURCE], stream, &crossing))
        return false;
    *result = hook_copy_async(cuda.copy_async, words[TARGET], words[SOURCE], words[BYTES], stream);
    return true;
}

bool rare_copies_make(enum work work, bool per_thread, const uintptr_t *words, CUresult *result) {
    if (!device_has_company())
        return false;
    if (work == WORK_PEER)
        return capture_peer_call(per_thread, words, result);
    if (work != WORK_NODE)
        return copy_array(work, words, result);
    rare_copies_open_for_node((const CUDA_MEMCPY3D *)words[1], NULL);
    return false;
}

/* The hooks on CUDA arrays, which are passed on and counted. The driver does not tell their sizes,
 * so they count with the bytes of their elements. */
#include "intercept/arrays.h"

#include "base/map.h"
#include "intercept/contexts.h"
#include "intercept/counted.h"
#include "intercept/library.h"
#include "intercept/pledge.h"

/* Where each is counted, by its handle; under counted_lock(). */
static struct map arrays;

/* Packed and compressed formats count as one byte for each channel. */
static size_t channel_bytes(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    default:
        return 1;
    }
}

size_t array_element_bytes(CUarray array) {
    CUDA_ARRAY3D_DESCRIPTOR shape;
    if (!cuda.array_describe || cuda.array_describe(&shape, array) ||
        shape.Format > CU_AD_FORMAT_FLOAT)
        return 0;
    return shape.NumChannels * channel_bytes(shape.Format);
}

/* Zero for one that gets its memory from mapped pages, or that cannot exist. */
static size_t bytes_of(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    if (!shape || shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING) ||
        (shape->Width | shape->Height | shape->Depth) >> 20 || shape->NumChannels > 4)
        return 0;
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    size_t elements = 0;
    for (unsigned level = 0;
         level < levels && (shape->Width | shape->Height | (layered ? 0 : shape->Depth)) >> level;
         level++)
        elements += larger(shape->Width >> level, 1) * larger(shape->Height >> level, 1) *
                    larger(shape->Depth >> (layered ? 0 : level), 1);
    return smaller(elements, BLOCK_MAX_BYTES) * shape->NumChannels * channel_bytes(shape->Format);
}

struct creation {
    struct manner manner;
    struct pledge pledge;
};

static bool begin(struct creation *creation, const void *caller, size_t bytes) {
    struct context *context = home_context();
    *creation =
        (struct creation){.manner = {.library = library_of(caller, EXACTLY), .context = context}};
    return !context || pledge_open(&creation->pledge, TENURE_DEVICE, context->device, bytes);
}

static CUresult end(struct creation *creation, CUresult result, const void *array) {
    struct context *context = creation->manner.context;
    if (!context)
        return result;
    if (array) {
        counted_lock();
        uint64_t *counted_at = map_add(&arrays, (uintptr_t)array);
        if (counted_at)
            *counted_at = counted_add(creation->manner, context->device, creation->pledge.bytes,
                                      &creation->pledge);
        counted_unlock();
    }
    pledge_close(&creation->pledge);
    return counted_outcome(creation->manner, TENURE_DEVICE, context->device, creation->pledge.bytes,
                           result);
}

CUresult hook_array_create(array_create_call *pass_on, const void *caller, CUarray *array,
                           const CUDA_ARRAY_DESCRIPTOR *shape) {
    CUDA_ARRAY3D_DESCRIPTOR volume = {0};
    if (shape)
        volume = (CUDA_ARRAY3D_DESCRIPTOR){shape->Width,  shape->Height,      0,
                                           shape->Format, shape->NumChannels, 0};
    struct creation creation;
    CUresult result;
    if (!begin(&creation, caller, bytes_of(&volume, 1)))
        return end(&creation, CUDA_ERROR_OUT_OF_MEMORY, NULL);
    do
        result = pass_on(array, shape);
    while (pledge_retry(&creation.pledge, result));
    return end(&creation, result, result ? NULL : *array);
}

CUresult hook_volume_create(volume_create_call *pass_on, const void *caller, CUarray *array,
                            const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    struct creation creation;
    CUresult result;
    if (!begin(&creation, caller, bytes_of(shape, 1)))
        return end(&creation, CUDA_ERROR_OUT_OF_MEMORY, NULL);
    do
        result = pass_on(array, shape);
    while (pledge_retry(&creation.pledge, result));
    return end(&creation, result, result ? NULL : *array);
}

CUresult hook_mipmap_create(mipmap_create_call *pass_on, const void *caller,
                            CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                            unsigned levels) {
    struct creation creation;
    CUresult result;
    if (!begin(&creation, caller, bytes_of(shape, (unsigned)larger(levels, 1))))
        return end(&creation, CUDA_ERROR_OUT_OF_MEMORY, NULL);
    do
        result = pass_on(array, shape, levels);
    while (pledge_retry(&creation.pledge, result));
    return end(&creation, result, result ? NULL : *array);
}

/* Destroying waits for the device, so no lock is held across it. Instead, where the array is
 * counted is read first: the handle may be another array's by the time that the call returns. */
static uintptr_t before_destroying(const void *array) {
    counted_lock();
    const uint64_t *entry = array ? map_find(&arrays, (uintptr_t)array) : NULL;
    uintptr_t counted_at = entry ? *entry : 0;
    counted_unlock();
    return counted_at;
}

static CUresult after_destroying(const void *array, uintptr_t counted_at, CUresult result) {
    if (result || !array)
        return result;
    counted_lock();
    const uint64_t *entry = map_find(&arrays, (uintptr_t)array);
    if (entry && *entry == counted_at)
        map_remove(&arrays, (uintptr_t)array);
    counted_remove(counted_at);
    counted_unlock();
    return result;
}

CUresult hook_array_destroy(array_destroy_call *pass_on, CUarray array) {
    uintptr_t counted_at = before_destroying(array);
    return after_destroying(array, counted_at, pass_on(array));
}

CUresult hook_mipmap_destroy(mipmap_destroy_call *pass_on, CUmipmappedArray array) {
    uintptr_t counted_at = before_destroying(array);
    return after_destroying(array, counted_at, pass_on(array));
}

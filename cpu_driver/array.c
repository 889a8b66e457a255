#include "array.h"

#include "capture.h"
#include "context.h"
#include "device.h"
#include "region.h"
#include "work.h"

/* No extent of any kind of array is larger on a GPU, and three of them multiply without overflow.
 */
enum { MAX_EXTENT = 1 << 17, MAX_ARRAYS = 1 << 16, CUBE_FACES = 6 };

struct array {
    struct handle handle;
    CUcontext context;
    CUDA_ARRAY3D_DESCRIPTOR shape;
    char *start;
    uint64_t region_id;
    bool mipmapped;
};

static struct handles arrays = {.item_bytes = sizeof(struct array), .capacity = MAX_ARRAYS};

/* Zero for the compressed, planar and packed formats, which are not modelled. */
static size_t channel_bytes(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 0;
    }
}

static size_t element_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return shape->NumChannels * channel_bytes(shape->Format);
}

static bool has_valid_extents(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    bool layered = shape->Flags & CUDA_ARRAY3D_LAYERED;
    if (shape->Width == 0 || shape->Width > MAX_EXTENT || shape->Height > MAX_EXTENT ||
        shape->Depth > MAX_EXTENT || (layered && shape->Depth == 0))
        return false;
    if (shape->Flags & CUDA_ARRAY3D_CUBEMAP)
        return shape->Width == shape->Height &&
               (layered ? shape->Depth % CUBE_FACES == 0 : shape->Depth == CUBE_FACES);
    return layered || shape->Height > 0 || shape->Depth == 0;
}

static CUresult check_shape(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    unsigned modelled = CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_SURFACE_LDST | CUDA_ARRAY3D_CUBEMAP |
                        CUDA_ARRAY3D_TEXTURE_GATHER;
    if (!shape || !shape->Format || !has_valid_extents(shape) ||
        (shape->NumChannels != 1 && shape->NumChannels != 2 && shape->NumChannels != 4))
        return CUDA_ERROR_INVALID_VALUE;
    if (channel_bytes(shape->Format) == 0 || (shape->Flags & ~modelled))
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

static size_t extent_at(size_t extent, unsigned level) {
    return extent >> level ? extent >> level : 1;
}

/* Each level halves every extent but the number of layers, and the last has one element. */
static size_t count_elements(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    size_t total = 0;
    for (unsigned level = 0;; level++) {
        size_t elements = extent_at(shape->Width, level) * extent_at(shape->Height, level) *
                          (layered ? 1 : extent_at(shape->Depth, level));
        total += elements;
        if (level + 1 >= levels || elements == 1)
            return layered ? total * shape->Depth : total;
    }
}

/* `result` points to either kind of handle. */
static CUresult create(void *result, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels,
                       bool mipmapped) {
    CUcontext context;
    TRY(context_get(&context));
    TRY(capture_refuse_unsafe());
    if (!result)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(check_shape(shape));
    struct region block = {.bytes = count_elements(shape, levels) * element_bytes(shape),
                           .kind = REGION_CLASSIC,
                           .device = context->device,
                           .context = context_owner(context)};
    TRY(region_add_on_device(&block, footprint(block.bytes)));
    struct region *region = region_find(&buffers, block.start, 1);
    struct array *array = handle_open(&arrays);
    if (!array) {
        region_remove(&buffers, region);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    array->context = context;
    array->shape = *shape;
    array->start = region->start;
    array->region_id = region->id;
    array->mipmapped = mipmapped;
    return ANSWER(result, uintptr_t, (uintptr_t)array);
}

/* The end of its context may have taken the block first. */
static void close_array(struct array *array) {
    struct region *region = region_find(&buffers, array->start, 1);
    bool has_block = region && region->id == array->region_id;
    handle_close(&arrays, array);
    if (has_block)
        region_remove(&buffers, region);
}

static CUresult find(const void *handle, bool mipmapped, struct array **array) {
    if (!handle)
        return CUDA_ERROR_INVALID_HANDLE;
    *array = handle_find(&arrays, handle);
    if (!*array || (*array)->mipmapped != mipmapped)
        return violation(CUDA_ERROR_INVALID_HANDLE, "the array is dead or never existed");
    return (*array)->context->fault;
}

static CUresult destroy(const void *handle, bool mipmapped) {
    struct array *array = NULL;
    TRY(find(handle, mipmapped, &array));
    TRY(capture_refuse_unsafe());
    work_wait_for_device(array->context->device, false);
    TRY(find(handle, mipmapped, &array));
    close_array(array);
    return CUDA_SUCCESS;
}

CUresult array_locate(CUarray handle, struct array_layout *layout) {
    struct array *array = NULL;
    TRY(find(handle, false, &array));
    const CUDA_ARRAY3D_DESCRIPTOR *shape = &array->shape;
    *layout = (struct array_layout){.start = (uintptr_t)array->start,
                                    .element_bytes = element_bytes(shape),
                                    .row_bytes = shape->Width * element_bytes(shape),
                                    .rows = extent_at(shape->Height, 0),
                                    .layers = extent_at(shape->Depth, 0)};
    return CUDA_SUCCESS;
}

void arrays_destroy_all(CUcontext context) {
    for (struct array *array = NULL; (array = handle_next(&arrays, array));)
        if (array->context == context)
            close_array(array);
}

CUresult cu_array_create(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape) {
    ENTER(array_create);
    if (!shape)
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_ARRAY3D_DESCRIPTOR flat = {.Width = shape->Width,
                                    .Height = shape->Height,
                                    .Format = shape->Format,
                                    .NumChannels = shape->NumChannels};
    return create(array, &flat, 1, false);
}

CUresult cu_array_create_3d(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    ENTER(array_create_3d);
    return create(array, shape, 1, false);
}

CUresult cu_array_describe(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray handle) {
    ENTER(array_describe);
    struct array *array = NULL;
    TRY(find(handle, false, &array));
    if (!shape)
        return CUDA_ERROR_INVALID_VALUE;
    *shape = array->shape;
    return CUDA_SUCCESS;
}

CUresult cu_array_destroy(CUarray array) {
    ENTER(array_destroy);
    return destroy(array, false);
}

CUresult cu_mipmap_create(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                          unsigned levels) {
    ENTER(mipmap_create);
    return create(array, shape, levels, true);
}

CUresult cu_mipmap_destroy(CUmipmappedArray array) {
    ENTER(mipmap_destroy);
    return destroy(array, true);
}

#include "pitched.h"

#include "array.h"
#include "work.h"

struct side {
    CUmemorytype type;
    CUdeviceptr start;
    CUarray array;
    size_t pitch, rows; /* of a layer */
    size_t x, y, z;     /* where the copy begins; x is in bytes */
};

struct box {
    struct side target, source;
    size_t width, height, depth;
    struct route route;
};

/* The three structures name these fields alike. `end` is dst or src. */
#define SIDE(copy, end, layer_rows, layer)                                                         \
    ((struct side){.type = (copy)->end##MemoryType,                                                \
                   .start = (copy)->end##MemoryType == CU_MEMORYTYPE_HOST                          \
                                ? (uintptr_t)(copy)->end##Host                                     \
                                : (copy)->end##Device,                                             \
                   .array = (copy)->end##Array,                                                    \
                   .pitch = (copy)->end##Pitch,                                                    \
                   .rows = (layer_rows),                                                           \
                   .x = (copy)->end##XInBytes,                                                     \
                   .y = (copy)->end##Y,                                                            \
                   .z = (layer)})

#define BOX(copy)                                                                                  \
    ((struct box){.target = SIDE(copy, dst, (copy)->dstHeight, (copy)->dstZ),                      \
                  .source = SIDE(copy, src, (copy)->srcHeight, (copy)->srcZ),                      \
                  .width = (copy)->WidthInBytes,                                                   \
                  .height = (copy)->Height,                                                        \
                  .depth = (copy)->Depth})

static CUresult locate_array(const struct box *box, struct side *side) {
    struct array_layout layout;
    TRY(array_locate(side->array, &layout));
    side->start = layout.start;
    side->pitch = layout.row_bytes;
    side->rows = layout.rows;
    bool fits = side->x + box->width <= layout.row_bytes && side->y + box->height <= layout.rows &&
                side->z + box->depth <= layout.layers;
    return fits && (side->x | box->width) % layout.element_bytes == 0 ? CUDA_SUCCESS
                                                                      : CUDA_ERROR_INVALID_VALUE;
}

static CUresult check_side(const struct box *box, struct side *side) {
    if (side->type == CU_MEMORYTYPE_ARRAY)
        return locate_array(box, side);
    bool known = side->type == CU_MEMORYTYPE_HOST || side->type == CU_MEMORYTYPE_DEVICE ||
                 side->type == CU_MEMORYTYPE_UNIFIED;
    bool fits = (box->height * box->depth <= 1 || side->x + box->width <= side->pitch) &&
                (box->depth <= 1 || box->height <= side->rows);
    return known && fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUdeviceptr row_of(struct side side, size_t layer, size_t row) {
    return side.start + ((side.z + layer) * side.rows + side.y + row) * side.pitch + side.x;
}

static CUresult copy_box(struct box box, CUstream stream, bool synchronous) {
    TRY(check_side(&box, &box.target));
    TRY(check_side(&box, &box.source));
    for (size_t layer = 0; layer < box.depth; layer++)
        for (size_t row = 0; row < box.height; row++)
            TRY(work_copy_by(box.route, row_of(box.target, layer, row),
                             row_of(box.source, layer, row), box.width, stream, synchronous));
    return CUDA_SUCCESS;
}

static CUresult copy_rows(const CUDA_MEMCPY2D *copy, CUstream stream, bool synchronous) {
    if (!copy)
        return CUDA_ERROR_INVALID_VALUE;
    struct box box = {.target = SIDE(copy, dst, copy->Height, 0),
                      .source = SIDE(copy, src, copy->Height, 0),
                      .width = copy->WidthInBytes,
                      .height = copy->Height,
                      .depth = 1};
    return copy_box(box, stream, synchronous);
}

CUresult pitched_copy_2d(enum call call, const CUDA_MEMCPY2D *copy, CUstream stream) {
    ADMIT_CALL(call);
    LOCK_SCOPE();
    return copy_rows(copy, stream, true);
}

CUresult cu_copy_2d(const CUDA_MEMCPY2D *copy) {
    return pitched_copy_2d(CALL_copy_2d, copy, CU_STREAM_LEGACY);
}

CUresult cu_copy_2d_unaligned(const CUDA_MEMCPY2D *copy) {
    return pitched_copy_2d(CALL_copy_2d_unaligned, copy, CU_STREAM_LEGACY);
}

CUresult cu_copy_2d_async(const CUDA_MEMCPY2D *copy, CUstream stream) {
    ENTER(copy_2d_async);
    return copy_rows(copy, stream, false);
}

CUresult pitched_copy_3d(const CUDA_MEMCPY3D *copy, CUstream stream) {
    ENTER(copy_3d);
    return copy ? copy_box(BOX(copy), stream, true) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cu_copy_3d(const CUDA_MEMCPY3D *copy) {
    return pitched_copy_3d(copy, CU_STREAM_LEGACY);
}

CUresult cu_copy_3d_async(const CUDA_MEMCPY3D *copy, CUstream stream) {
    ENTER(copy_3d_async);
    return copy ? copy_box(BOX(copy), stream, false) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cu_copy_3d_peer_async(const CUDA_MEMCPY3D_PEER *copy, CUstream stream) {
    ENTER(copy_3d_peer_async);
    if (!copy || !copy->dstContext || !copy->srcContext)
        return CUDA_ERROR_INVALID_VALUE;
    struct box box = BOX(copy);
    box.route = (struct route){.target = copy->dstContext, .source = copy->srcContext};
    return copy_box(box, stream, false);
}

/* A CUDA_MEMCPY3D_BATCH_OP, which older headers lack. Only pointers are modelled as its ends. */
struct batched_box {
    struct {
        unsigned type;
        CUdeviceptr address;
        size_t row_length, layer_height, hint;
    } src, dst;
    size_t width, height, depth;
    unsigned order, flags;
};

enum { POINTER_END = 1 };

#define BATCHED_END(box, end)                                                                      \
    .end##MemoryType = CU_MEMORYTYPE_UNIFIED, .end##Device = (box)->end.address,                   \
    .end##Pitch = (box)->end.row_length ? (box)->end.row_length : (box)->width,                    \
    .end##Height = (box)->end.layer_height ? (box)->end.layer_height : (box)->height

CUresult cu_copy_3d_batch(size_t count, const void *boxes, unsigned long long flags,
                          CUstream stream) {
    (void)flags;
    ENTER(copy_3d_async);
    for (const struct batched_box *box = boxes; count--; box++) {
        if (box->src.type != POINTER_END || box->dst.type != POINTER_END)
            return CUDA_ERROR_NOT_SUPPORTED;
        CUDA_MEMCPY3D copy = {BATCHED_END(box, src), BATCHED_END(box, dst),
                              .WidthInBytes = box->width, .Height = box->height,
                              .Depth = box->depth};
        struct box whole = BOX(&copy);
        whole.route.reading = box->order;
        TRY(copy_box(whole, stream, false));
    }
    return CUDA_SUCCESS;
}

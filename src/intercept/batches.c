#include "intercept/batches.h"

#include "intercept/copies.h"
#include "order/capture.h"
#include "order/stream.h"

/* A CUmemcpySrcAccessOrder, a CUmemcpyAttributes and a CUDA_MEMCPY3D_BATCH_OP, which older headers
 * lack. */
enum { READ_IN_STREAM_ORDER = 1, READ_DURING_THE_CALL, READ_AT_ANY_TIME };

struct attributes {
    unsigned order, hints[5];
};

enum { POINTER_END = 1 };

struct end {
    unsigned type;
    CUdeviceptr address;
    size_t row_length, layer_height, hint; /* the first two are zero if tightly packed */
};

struct box {
    struct end source, target;
    size_t width, height, depth;
    unsigned order, flags;
};

struct batch {
    size_t count;
    bool of_boxes;
    const struct box *boxes;
    /* Otherwise it has runs of bytes. */
    const CUdeviceptr *targets, *sources;
    const size_t *sizes;
    const struct attributes *attributes;
    size_t attribute_count;
    CUstream stream;
    size_t *failed; /* where CUDA 12's calls want the number of the copy that failed */
};

static struct batch read_batch(enum work work, const uintptr_t *words) {
    bool is_v1 = work == WORK_RUNS_V1 || work == WORK_BOXES_V1;
    if (work == WORK_RUN)
        return (struct batch){.count = 1,
                              .targets = (const CUdeviceptr *)&words[0],
                              .sources = (const CUdeviceptr *)&words[1],
                              .sizes = &words[2],
                              .attributes = (const struct attributes *)words[3],
                              .attribute_count = 1,
                              .stream = (CUstream)words[4]};
    if (work == WORK_RUNS || work == WORK_RUNS_V1)
        return (struct batch){.count = words[3],
                              .targets = (const CUdeviceptr *)words[0],
                              .sources = (const CUdeviceptr *)words[1],
                              .sizes = (const size_t *)words[2],
                              .attributes = (const struct attributes *)words[4],
                              .attribute_count = words[6],
                              .stream = (CUstream)words[7 + is_v1],
                              .failed = is_v1 ? (size_t *)words[7] : NULL};
    if (work == WORK_BOX)
        return (struct batch){.count = 1,
                              .of_boxes = true,
                              .boxes = (const struct box *)words[0],
                              .stream = (CUstream)words[2]};
    return (struct batch){.count = words[0],
                          .of_boxes = true,
                          .boxes = (const struct box *)words[1],
                          .stream = (CUstream)words[3 + is_v1],
                          .failed = is_v1 ? (size_t *)words[2] : NULL};
}

static bool is_complete(const struct batch *batch) {
    if (batch->of_boxes)
        return batch->boxes;
    return batch->targets && batch->sources && batch->sizes && batch->attributes &&
           batch->attribute_count && batch->attribute_count <= batch->count;
}

static CUdeviceptr address_of(const struct end *end) {
    return end->type == POINTER_END ? end->address : 0;
}

/* Returns whether the driver can now make all of the copies. */
static bool open_ends(const struct batch *batch) {
    bool open = true;
    for (size_t i = 0; i < batch->count; i++)
        open &= batch->of_boxes
                    ? copies_open_ends(address_of(&batch->boxes[i].target),
                                       address_of(&batch->boxes[i].source), batch->stream)
                    : copies_open_ends(batch->targets[i], batch->sources[i], batch->stream);
    return open;
}

/* False for a batch with a CUDA array, or with an order that the driver would refuse. Sets `waits`
 * if a source must have been read when the call returns. */
static bool can_go_singly(const struct batch *batch, bool *waits) {
    for (size_t i = 0; i < (batch->of_boxes ? batch->count : batch->attribute_count); i++) {
        unsigned order = batch->of_boxes ? batch->boxes[i].order : batch->attributes[i].order;
        if (order < READ_IN_STREAM_ORDER || order > READ_AT_ANY_TIME ||
            (batch->of_boxes &&
             (!address_of(&batch->boxes[i].target) || !address_of(&batch->boxes[i].source))))
            return false;
        *waits |= order == READ_DURING_THE_CALL;
    }
    return true;
}

static CUresult queue_box(const struct box *box, CUstream stream) {
    const struct end *to = &box->target, *from = &box->source;
    CUDA_MEMCPY3D copy = {.dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .dstDevice = to->address,
                          .dstPitch = to->row_length ? to->row_length : box->width,
                          .dstHeight = to->layer_height ? to->layer_height : box->height,
                          .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .srcDevice = from->address,
                          .srcPitch = from->row_length ? from->row_length : box->width,
                          .srcHeight = from->layer_height ? from->layer_height : box->height,
                          .WidthInBytes = box->width,
                          .Height = box->height,
                          .Depth = box->depth};
    return hook_copy_3d_async(cuda.copy_3d_async, &copy, stream);
}

static CUresult queue_singly(const struct batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        CUresult result = batch->of_boxes
                              ? queue_box(&batch->boxes[i], batch->stream)
                              : hook_copy_async(cuda.copy_async, batch->targets[i],
                                                batch->sources[i], batch->sizes[i], batch->stream);
        if (result) {
            if (batch->failed)
                *batch->failed = i;
            return result;
        }
    }
    return CUDA_SUCCESS;
}

bool batches_take_apart(enum work work, bool per_thread, const uintptr_t *words, CUresult *result) {
    if (!device_has_company())
        return false;
    struct batch batch = read_batch(work, words);
    if (!batch.stream)
        batch.stream = per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    bool waits = false;
    /* The driver takes no batch on the legacy stream. */
    if (!is_complete(&batch) || open_ends(&batch) || batch.stream == CU_STREAM_LEGACY ||
        !can_go_singly(&batch, &waits) || capture_involves(batch.stream))
        return false;
    if (batch.failed)
        *batch.failed = SIZE_MAX;
    *result = queue_singly(&batch);
    if (!*result && waits)
        *result = cuda.stream_synchronize(batch.stream);
    return true;
}

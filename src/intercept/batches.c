#include "intercept/batches.h"

#include "intercept/arrays.h"
#include "intercept/copies.h"
#include "intercept/work.h"
#include "order/capture.h"
#include "order/stream.h"
#include "transfer/bridge.h"

/* A CUmemcpySrcAccessOrder, a CUmemcpyAttributes and a CUDA_MEMCPY3D_BATCH_OP, which older headers
 * lack. */
enum { READ_IN_STREAM_ORDER = 1, READ_DURING_THE_CALL, READ_AT_ANY_TIME };

struct attributes {
    unsigned order, hints[5];
};

enum { POINTER_END = 1, ARRAY_END };

/* Lengths count an array's elements if the box has one at either end, and otherwise bytes. */
struct end {
    unsigned type;
    union {
        struct {
            CUdeviceptr address;
            size_t row_length, layer_height, hint; /* the first two are zero if tightly packed */
        };
        struct {
            CUarray array;
            size_t x, y, z;
        };
    };
};

struct box {
    struct end source, target;
    size_t width, height, depth;
    unsigned order, flags;
};

struct batch {
    enum work form;
    any_call *pass_on;
    size_t count;
    bool of_boxes;
    const struct box *boxes;
    uintptr_t flags;
    /* Otherwise it has runs of bytes. Each set of attributes holds from the run that it starts at.
     */
    const CUdeviceptr *targets, *sources;
    const size_t *sizes, *starts;
    const struct attributes *attributes;
    size_t attribute_count;
    CUstream stream;
    size_t *failed; /* where CUDA 12's calls want the number of the copy that failed */
};

/* One copy of a batch. */
struct copy {
    const struct batch *batch;
    CUdeviceptr target, source; /* zero for an array */
    size_t bytes;               /* of a run */
    const struct attributes *attributes;
    const struct box *box;
    unsigned order;
};

static const size_t first_run = 0;

/* ---- Reading the call ----------------------------------------------------------------------- */

/* `only` takes the two ends of a single run, and has to last as long as the batch. */
static struct batch read_batch(enum work form, const uintptr_t *words, struct copy *only) {
    bool is_v1 = form == WORK_RUNS_V1 || form == WORK_BOXES_V1;
    if (form == WORK_RUN) {
        *only = (struct copy){.target = words[0], .source = words[1], .bytes = words[2]};
        return (struct batch){.count = 1,
                              .targets = &only->target,
                              .sources = &only->source,
                              .sizes = &only->bytes,
                              .attributes = (const struct attributes *)words[3],
                              .starts = &first_run,
                              .attribute_count = 1,
                              .stream = (CUstream)words[4]};
    }
    if (form == WORK_RUNS || form == WORK_RUNS_V1)
        return (struct batch){.count = words[3],
                              .targets = (const CUdeviceptr *)words[0],
                              .sources = (const CUdeviceptr *)words[1],
                              .sizes = (const size_t *)words[2],
                              .attributes = (const struct attributes *)words[4],
                              .starts = (const size_t *)words[5],
                              .attribute_count = words[6],
                              .stream = (CUstream)words[7 + is_v1],
                              .failed = is_v1 ? (size_t *)words[7] : NULL};
    if (form == WORK_BOX)
        return (struct batch){.count = 1,
                              .of_boxes = true,
                              .boxes = (const struct box *)words[0],
                              .flags = words[1],
                              .stream = (CUstream)words[2]};
    return (struct batch){.count = words[0],
                          .of_boxes = true,
                          .boxes = (const struct box *)words[1],
                          .flags = words[2 + is_v1],
                          .stream = (CUstream)words[3 + is_v1],
                          .failed = is_v1 ? (size_t *)words[2] : NULL};
}

static bool is_well_formed(const struct batch *batch) {
    if (batch->of_boxes)
        return batch->boxes && !batch->flags;
    if (!batch->targets || !batch->sources || !batch->sizes || !batch->attributes ||
        !batch->starts || !batch->attribute_count || batch->attribute_count > batch->count ||
        batch->starts[0])
        return false;
    for (size_t set = 1; set < batch->attribute_count; set++)
        if (batch->starts[set] <= batch->starts[set - 1] || batch->starts[set] >= batch->count)
            return false;
    return true;
}

static CUdeviceptr address_of(const struct end *end) {
    return end->type == POINTER_END ? end->address : 0;
}

/* The copies are read in turn. `set` starts at zero, and follows their attributes. */
static struct copy copy_at(const struct batch *batch, size_t i, size_t *set) {
    if (batch->of_boxes) {
        const struct box *box = &batch->boxes[i];
        return (struct copy){batch, address_of(&box->target), address_of(&box->source), .box = box,
                             .order = box->order};
    }
    *set += *set + 1 < batch->attribute_count && batch->starts[*set + 1] == i;
    const struct attributes *attributes = &batch->attributes[*set];
    return (struct copy){batch,           batch->targets[i], batch->sources[i],
                         batch->sizes[i], attributes,        .order = attributes->order};
}

/* Returns whether the driver can now make all of the copies. */
static bool open_ends(const struct batch *batch) {
    bool open = true;
    for (size_t i = 0, set = 0; i < batch->count; i++) {
        struct copy copy = copy_at(batch, i, &set);
        struct crossing crossing;
        open &= !copies_survey(copy.target, copy.source, batch->stream, &crossing) ||
                (crossing_open_pages(&crossing) && crossing_is_plain(&crossing));
    }
    return open;
}

static bool is_an_end(const struct end *end) {
    return end->type == POINTER_END || end->type == ARRAY_END;
}

/* False for what the driver would refuse. A graph cannot read a source during the call. */
static bool can_go_singly(const struct batch *batch, bool in_capture) {
    if (batch->stream == CU_STREAM_LEGACY && batch->form != WORK_RUN && batch->form != WORK_BOX)
        return false;
    for (size_t i = 0, set = 0; i < batch->count; i++) {
        struct copy copy = copy_at(batch, i, &set);
        const struct box *box = copy.box;
        if (copy.order < READ_IN_STREAM_ORDER || copy.order > READ_AT_ANY_TIME ||
            (in_capture && copy.order == READ_DURING_THE_CALL) ||
            (box && (!box->width || !box->height || !box->depth || !is_an_end(&box->target) ||
                     !is_an_end(&box->source))))
            return false;
    }
    return true;
}

/* ---- Making one copy ------------------------------------------------------------------------ */

#define PASS_ON(...) work_pass_on(copy->batch->pass_on, (const uintptr_t[16]){__VA_ARGS__})

/* The program's own call again, for this copy alone. */
static CUresult call_again(const struct copy *copy, CUstream on) {
    size_t failed;
    uintptr_t stream = (uintptr_t)on, box = (uintptr_t)copy->box;
    uintptr_t attributes = (uintptr_t)copy->attributes;
    bool is_v1 = copy->batch->form == WORK_RUNS_V1;
    switch (copy->batch->form) {
    case WORK_RUN:
        return PASS_ON(copy->target, copy->source, copy->bytes, attributes, stream);
    case WORK_BOX:
        return PASS_ON(box, 0, stream);
    case WORK_BOXES:
        return PASS_ON(1, box, 0, stream);
    case WORK_BOXES_V1:
        return PASS_ON(1, box, (uintptr_t)&failed, 0, stream);
    default:
        return PASS_ON((uintptr_t)&copy->target, (uintptr_t)&copy->source, (uintptr_t)&copy->bytes,
                       1, attributes, (uintptr_t)&first_run, 1, is_v1 ? (uintptr_t)&failed : stream,
                       stream);
    }
}

static CUresult call_on_detour(const struct crossing *detour, const void *copy) {
    return call_again(copy, detour->stream);
}

/* `end` is dst or src. */
#define DESCRIBE(solid, end, given, box, element)                                                  \
    ((given)->type == ARRAY_END                                                                    \
         ? ((solid)->end##MemoryType = CU_MEMORYTYPE_ARRAY, (solid)->end##Array = (given)->array,  \
            (solid)->end##XInBytes = (given)->x * (element), (solid)->end##Y = (given)->y,         \
            (solid)->end##Z = (given)->z)                                                          \
         : ((solid)->end##MemoryType = CU_MEMORYTYPE_UNIFIED,                                      \
            (solid)->end##Device = (given)->address,                                               \
            (solid)->end##Pitch =                                                                  \
                ((given)->row_length ? (given)->row_length : (box)->width) * (element),            \
            (solid)->end##Height = (given)->layer_height ? (given)->layer_height : (box)->height))

/* The box as cuMemcpy3D takes it. False if it has an array whose elements have no known size. */
static bool describe(const struct box *box, CUDA_MEMCPY3D *solid) {
    const struct end *to = &box->target, *from = &box->source;
    size_t element = to->type == ARRAY_END     ? array_element_bytes(to->array)
                     : from->type == ARRAY_END ? array_element_bytes(from->array)
                                               : 1;
    *solid = (CUDA_MEMCPY3D){
        .WidthInBytes = box->width * element, .Height = box->height, .Depth = box->depth};
    DESCRIBE(solid, dst, to, box, element);
    DESCRIBE(solid, src, from, box, element);
    return element != 0;
}

static CUresult queue(const struct copy *copy, bool in_capture) {
    struct crossing crossing;
    if (!copies_survey(copy->target, copy->source, copy->batch->stream, &crossing) ||
        crossing_is_plain(&crossing))
        return call_again(copy, copy->batch->stream);
    crossing.in_capture = in_capture;
    CUDA_MEMCPY3D solid;
    struct cargo cargo = {copy->target, copy->source, copy->bytes,
                          .box = copy->box ? &solid : NULL};
    if ((copy->box && !describe(copy->box, &solid)) || !bridge_is_needed(&crossing, &cargo))
        return crossing_detour(&crossing, call_on_detour, copy);
    if (copy->order == READ_DURING_THE_CALL)
        return bridge_read_now(&crossing, &cargo);
    return cargo.box ? hook_copy_3d_async(cuda.copy_3d_async, cargo.box, crossing.stream)
                     : hook_copy_async(cuda.copy_async, cargo.target, cargo.source, cargo.bytes,
                                       crossing.stream);
}

bool batches_take_apart(enum work work, bool per_thread, any_call *pass_on, const uintptr_t *words,
                        CUresult *result) {
    if (!device_has_company())
        return false;
    struct copy only;
    struct batch batch = read_batch(work, words, &only);
    batch.form = work;
    batch.pass_on = pass_on;
    if (!batch.stream)
        batch.stream = per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    if (!is_well_formed(&batch) || open_ends(&batch))
        return false;
    bool in_capture = capture_involves(batch.stream);
    if ((in_capture && !capture_is_active(batch.stream)) || !can_go_singly(&batch, in_capture))
        return false;

    *result = CUDA_SUCCESS;
    size_t done = 0;
    for (size_t set = 0; done < batch.count; done++) {
        struct copy copy = copy_at(&batch, done, &set);
        if ((*result = queue(&copy, in_capture)))
            break;
    }
    if (batch.failed)
        *batch.failed = *result ? done : SIZE_MAX;
    return true;
}

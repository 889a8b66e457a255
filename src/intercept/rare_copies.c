#include "intercept/rare_copies.h"

#include "growth/peers.h"
#include "intercept/attach.h"
#include "order/stream.h"
#include "transfer/crossing.h"

static void open_to(int device, uintptr_t address) {
    struct shore shore = shore_in_pages(address);
    if (shore.in_pages && device != NO_DEVICE && device != shore.device)
        peers_try(shore.device, device);
}

static int device_of_context(CUcontext handle) {
    for (struct context *each = context_first(); each; each = context_next(each))
        if (each->handle == handle && !context_is_dead(each))
            return each->device;
    return NO_DEVICE;
}

void rare_copies_open_for_node(const CUDA_MEMCPY3D *box, CUcontext context) {
    if (!box || !device_has_company())
        return;
    uintptr_t ends[] = {has_device_address(box->dstMemoryType) ? box->dstDevice : 0,
                        has_device_address(box->srcMemoryType) ? box->srcDevice : 0};
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        open_to(context ? device_of_context(context) : shore_at(ends[!i]).device, ends[i]);
}

/* A CUmemcpy3DBatchOp, which older headers lack. */
struct box_in_batch {
    struct {
        unsigned type;
        uintptr_t address;
        size_t rest[3];
    } ends[2];
    size_t extent[3];
    unsigned order, flags;
};

enum { POINTER_END = 1 };

static void open_runs(int device, const uintptr_t *targets, const uintptr_t *sources,
                      size_t count) {
    for (size_t i = 0; targets && sources && i < count; i++) {
        open_to(device, targets[i]);
        open_to(device, sources[i]);
    }
}

static void open_boxes(int device, const struct box_in_batch *boxes, size_t count) {
    for (size_t i = 0; boxes && i < 2 * count; i++)
        if (boxes[i / 2].ends[i % 2].type == POINTER_END)
            open_to(device, boxes[i / 2].ends[i % 2].address);
}

/* The place of each call's stream among its parameters. The others have none. */
static CUstream stream_of(enum work work, const uintptr_t *words) {
    static const size_t places[WORK_END] = {[WORK_RUNS] = 7,  [WORK_RUNS_V1] = 8,  [WORK_RUN] = 4,
                                            [WORK_BOXES] = 3, [WORK_BOXES_V1] = 4, [WORK_BOX] = 2};
    return places[work] ? (CUstream)words[places[work]] : NULL;
}

void rare_copies_open_for_work(enum work work, const uintptr_t *words) {
    if (work == WORK_NODE) {
        rare_copies_open_for_node((const CUDA_MEMCPY3D *)words[1], NULL);
        return;
    }
    struct context *context;
    if (!device_has_company() || stream_context(stream_of(work, words), &context) || !context)
        return;
    if (work == WORK_RUNS || work == WORK_RUNS_V1)
        open_runs(context->device, (uintptr_t *)words[0], (uintptr_t *)words[1], words[3]);
    else if (work == WORK_RUN)
        open_runs(context->device, &words[0], &words[1], 1);
    else if (work == WORK_BOXES || work == WORK_BOXES_V1)
        open_boxes(context->device, (struct box_in_batch *)words[1], words[0]);
    else if (work == WORK_BOX)
        open_boxes(context->device, (struct box_in_batch *)words[0], 1);
    else
        open_to(context->device, words[work == WORK_FROM_ARRAY ? 0 : 2]);
}

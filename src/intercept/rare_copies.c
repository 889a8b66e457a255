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

void rare_copies_open_for_work(enum work work, const uintptr_t *words) {
    struct context *context;
    if (work == WORK_NODE)
        rare_copies_open_for_node((const CUDA_MEMCPY3D *)words[1], NULL);
    else if (device_has_company() && !stream_context(NULL, &context) && context)
        open_to(context->device, words[work == WORK_FROM_ARRAY ? 0 : 2]);
}

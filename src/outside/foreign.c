#include "outside/foreign.h"

#include "base/options.h"
#include "order/deferred.h"
#include "order/graph.h"
#include "order/watch.h"
#include "outside/adopt.h"
#include "outside/registration.h"

/* Pinned memory is host memory too, and that needs no driver to know it. */
static bool is_of_kind(tenure_address_info info, tenure_kind kind) {
    return info.kind == kind || (kind == TENURE_HOST && (!info.kind || info.kind == TENURE_PINNED));
}

/* Memory that the driver does not know, such as malloc's, belongs to no context. */
static tenure_status find_origin(const struct request *request, struct adoption *adoption) {
    tenure_kind kind = adoption->kind;
    tenure_status status = kind == TENURE_HOST ? options_check() : driver_start();
    if (status)
        return status;
    struct inquiry start, end;
    tenure_address_info first = ledger_ask_driver(request->address, &start);
    tenure_address_info last = ledger_ask_driver(request->address + request->bytes - 1, &end);
    /* Host memory is adopted without the driver's word, and so even after a kernel fault. */
    if (kind != TENURE_HOST && (start.failure || end.failure))
        return driver_fail(start.failure ? start.failure : end.failure, "cuPointerGetAttributes");
    if (!is_of_kind(first, kind))
        return fail(TENURE_INVALID_ARGUMENT, "cannot adopt %p as %s memory: to the driver it is %s",
                    (void *)request->address, kind_name(kind),
                    first.kind ? kind_name(first.kind) : "unknown");
    if (!is_of_kind(last, kind) || last.device != first.device)
        return fail(TENURE_INVALID_ARGUMENT, "cannot adopt %s at %p: the allocation ends sooner",
                    SIZE_TEXT(request->bytes), (void *)request->address);
    CUdevice known;
    if (kind == TENURE_DEVICE && (status = device_handle(first.device, &known)))
        return status;

    adoption->device = first.device;
    /* Device memory without a context is a page or a pool's, which the stand-in has counted. */
    if (kind == TENURE_DEVICE && !start.context && !adoption->nested && watch_is_on())
        adoption->nested = adoption->untraced = true;
    /* A nested block has the home of the one beneath, unless that has outlived it. A registration
     * of Tenure's own says nothing of where the memory came from. */
    if (adoption->home && context_is_dead(adoption->home))
        adoption->home = NULL;
    if (!adoption->home && start.context && !registration_touches(request->address, 1))
        status = context_of_handle(start.context, &adoption->home);
    else if (!adoption->home && kind == TENURE_DEVICE)
        status = stream_choose_context(NULL, first.device, &adoption->home);
    if (!(adoption->context = adoption->home) && !status && driver_is_in_use())
        status = context_current(&adoption->context);
    return status;
}

static tenure_status nest_in(struct block *block, const struct request *request,
                             struct adoption *adoption) {
    if (request->address + request->bytes > block_address(block) + block_bytes(block))
        return fail(TENURE_INVALID_ARGUMENT, "cannot adopt %s at %p: the allocation ends sooner",
                    SIZE_TEXT(request->bytes), (void *)request->address);
    struct timeline *nesting = adoption->nesting = graph_begin(context_at(block->context));
    fence_id fences = 0;
    if (!nesting || !fences_add(&fences, nesting, timeline_latest(nesting)))
        return fail_bookkeeping();
    fences_merge(&block->fences, fences);
    adoption->nested = true;
    adoption->home = context_at(block->context);
    adoption->untraced = request->bytes != block_bytes(block);
    return TENURE_OK;
}

/* The program may give such a block back to the driver first, and end the adoption later. The
 * address must not be handed out in between, or that free would end the new block. */
static tenure_status nest_if_served(const struct request *request, struct adoption *adoption) {
    struct range *range;
    struct block *block = ledger_lock_block_beneath(request->address, &range);
    if (!block)
        return TENURE_OK;
    tenure_status status =
        owner_is_stand_ins(owner_of(block)) ? nest_in(block, request, adoption) : TENURE_OK;
    lock_release(&range->account->lock);
    return status;
}

tenure_status foreign_adopt(tenure_kind kind, struct request *request, tenure_deleter deleter,
                            void *argument) {
    deferred_drain_if_due();
    struct adoption adoption = {.kind = kind, .deleter = deleter, .argument = argument};
    tenure_status status = nest_if_served(request, &adoption);
    if (status || (!adoption.nested && (status = adopt_make_way(request))) ||
        (status = find_origin(request, &adoption)) || (status = adopt_block(&adoption, request)))
        adopt_end_nesting(adoption.nesting);
    return status;
}

#include "transfer/copy.h"

#include "growth/slab.h"
#include "order/capture.h"
#include "serve/free.h"
#include "transfer/bridge.h"
#include "transfer/route.h"

#include <string.h>

static tenure_status look_up(const char *action, size_t bytes, struct end *end) {
    struct fate fate;
    end->is = ledger_examine(end->address, &fate);
    if (end->is.state == TENURE_ADDRESS_IDLE)
        return ledger_refuse(action, end->address, ANY_GENERATION);
    if (!end_is_ours(end))
        return TENURE_OK;
    if (fate.gone)
        return fail(
            TENURE_INVALID_ARGUMENT,
            "cannot %s %p: its memory has died with its context, or was left behind in a fork. "
            "The block can only be freed",
            action, (void *)end->address);
    return ledger_check_extent(action, end->address, bytes, &end->is);
}

tenure_status copy_check(const char *action, uintptr_t address, size_t bytes) {
    return look_up(action, bytes, &(struct end){.address = address});
}

/* A graph needs all that it copies. Elsewhere, the CPU is the next to write host memory, whichever
 * stream it is freed on. */
static tenure_status declare(const struct end *end, struct stream *stream) {
    bool needed =
        end_is_ours(end) && (stream->is == STREAM_CAPTURING || end->is.kind != TENURE_DEVICE);
    return needed ? serve_record_use_on(end->address, stream, SO_FAR) : TENURE_OK;
}

static tenure_status prepare(const struct end *end, size_t bytes, struct stream *stream) {
    if (stream->is == STREAM_CAPTURING && !end_is_ours(end) && end_has_pageable_bytes(end, bytes))
        return fail(TENURE_CAPTURING,
                    "cannot capture a copy of the pageable memory at %p: every launch of the graph "
                    "would use it, and Tenure cannot keep it alive. Use a block of Tenure's, or "
                    "register the memory",
                    (void *)end->address);
    tenure_status status = end_is_ours(end) && end->is.kind == TENURE_PINNED
                               ? slab_revive(end->address, stream->context)
                               : TENURE_OK;
    return status || stream->is != STREAM_CAPTURING ? status : declare(end, stream);
}

static tenure_status refuse_in_capture(void) {
    return fail(TENURE_CAPTURING, "a copy on the default stream would break the capture on a "
                                  "blocking stream; copy on that stream instead");
}

static bool is_elsewhere(const struct end *end, const struct stream *stream) {
    return end->is.kind == TENURE_DEVICE && end->is.device != stream->context->device;
}

struct parcel {
    const struct end *to, *from;
    size_t bytes;
};

static CUresult carry(const struct crossing *detour, const void *argument) {
    const struct parcel *parcel = argument;
    if (crossing_joins_devices(detour))
        return crossing_carry(detour, parcel->to->address, parcel->from->address, parcel->bytes);
    struct stream stream = {.handle = detour->stream,
                            .is = detour->in_capture ? STREAM_CAPTURING : STREAM_PLAIN,
                            .context = detour->context};
    return route_copy(parcel->to, parcel->from, parcel->bytes, &stream, NULL);
}

static CUresult cross(const struct crossing *crossing, struct parcel parcel) {
    struct cargo cargo = {
        .target = parcel.to->address, .source = parcel.from->address, .bytes = parcel.bytes};
    return crossing->in_capture && crossing_joins_devices(crossing)
               ? bridge_capture(crossing, &cargo)
               : crossing_detour(crossing, carry, &parcel);
}

/* False if a plain copy will do. */
static bool needs_detour(const struct end *to, const struct end *from, const struct stream *stream,
                         struct crossing *crossing) {
    if (!is_elsewhere(to, stream) && !is_elsewhere(from, stream))
        return false;
    *crossing = (struct crossing){shore_at(to->address), shore_at(from->address), stream->context,
                                  stream->handle, stream->is == STREAM_CAPTURING};
    return !crossing_is_plain(crossing) && !(crossing->in_capture && crossing_open_pages(crossing));
}

static tenure_status queue(const struct end *to, const struct end *from, size_t bytes,
                           struct stream *stream, struct stage *stage) {
    struct context_scope scope;
    struct crossing crossing;
    bool detours = needs_detour(to, from, stream, &crossing);
    tenure_status status = prepare(to, bytes, stream);
    if (status || (status = prepare(from, bytes, stream)))
        return status;
    if (!context_enter(stream->context, &scope))
        return context_fail(stream->context);
    if (stream->is == STREAM_LEGACY && capture_is_certain(stream->handle)) {
        context_leave(&scope);
        return refuse_in_capture();
    }
    CUresult result = detours ? cross(&crossing, (struct parcel){to, from, bytes})
                              : route_copy(to, from, bytes, stream, stage);
    /* A use that cannot be noted has to be over before the call returns. */
    if (stream->is != STREAM_CAPTURING && (declare(to, stream) || declare(from, stream)) && !result)
        result = cuda.stream_synchronize(stream->handle);
    context_leave(&scope);
    return driver_check(result, "cuMemcpyAsync");
}

/* With no context current, each call has to choose whose default stream is meant. The caller means
 * one and the same by all of them, so a copy is ordered with every context's, on both sides. */
static tenure_status join_default_streams(struct stream *chosen, bool after_copy) {
    for (struct context *each = context_first(); each; each = context_next(each)) {
        if (each == chosen->context || context_is_dead(each))
            continue;
        struct stream other;
        tenure_status status = stream_open(chosen->handle, each, &other);
        if (status)
            return status;
        if (!(after_copy ? stream_follow(&other, chosen) : stream_follow(chosen, &other)))
            return fail(TENURE_DRIVER_ERROR,
                        "no context is current, and the default stream on device %d cannot be put "
                        "in order with the copy: it has faulted, or a capture is going on. Make a "
                        "context current",
                        each->device);
    }
    return TENURE_OK;
}

tenure_status copy_with(uintptr_t target, uintptr_t source, size_t bytes, CUstream handle,
                        struct stage *stage) {
    struct end to = {.address = target};
    struct end from = {.address = source};
    tenure_status status = look_up("copy to", bytes, &to);
    if (status || (status = look_up("copy from", bytes, &from)))
        return status;

    int device = to.is.device != NO_DEVICE ? to.is.device : from.is.device;
    struct context *context = NULL;
    if (device != NO_DEVICE || !stream_is_implicit(handle))
        status = driver_start();
    if (status || (driver_is_in_use() && (status = stream_context(handle, &context))))
        return status;
    bool chosen = !context;
    if (chosen && device != NO_DEVICE && (status = context_choose(device, &context)))
        return status;
    if (!context && !(context = context_in_use(NO_DEVICE))) {
        /* With no context at all, there is no work to be ordered after. */
        memmove((void *)target, (const void *)source, bytes);
        return TENURE_OK;
    }

    struct stream stream;
    if ((status = stream_open(handle, context, &stream)) ||
        (chosen && (status = join_default_streams(&stream, false))) ||
        (status = queue(&to, &from, bytes, &stream, stage)))
        return status;
    return chosen ? join_default_streams(&stream, true) : TENURE_OK;
}

#include "residency/store.h"

#include "backing/backing.h"
#include "backing/host_mapping.h"
#include "base/thread.h"

#include <stdlib.h>

static struct piece {
    uintptr_t address;
    size_t bytes;
    struct piece *next;
} * pieces;

void store_empty(void) {
    for (struct piece *piece; (piece = pieces); free(piece)) {
        pieces = piece->next;
        host_unmap_huge(piece->address, piece->bytes);
    }
}

/* ---- Copies --------------------------------------------------------------------------------- */

static struct {
    struct context *context;
    struct backing backing;
    struct stage stage;
    size_t ring_bytes;
    bool tried_to_open;

    /* Neighbouring pages wait here to go as one copy, which keeps the bus busy between them. */
    enum direction direction;
    uintptr_t target, source;
    size_t bytes;
} copies;

void store_begin_copies(struct context *context) {
    copies.context = context;
    copies.tried_to_open = false;
}

/* If this fails, the driver does the copies. */
static void open_stage(void) {
    copies.tried_to_open = true;
    if (!(copies.ring_bytes = stage_prepare(&copies.stage, CU_STREAM_LEGACY, GIB)))
        return;
    struct saved_error before = error_save();
    struct backing *backing = &copies.backing;
    uintptr_t ring;
    pinned_slabs_init(backing, device_node(copies.context->device), true);
    if (backing->slabs->create(backing, copies.context, copies.ring_bytes, &ring) == TENURE_OK)
        copies.stage.base = ring;
    else
        stage_destroy_events(&copies.stage);
    error_set("%s", before.text);
}

void store_end_copies(void) {
    if (!copies.stage.base)
        return;
    stage_destroy_events(&copies.stage);
    copies.backing.slabs->destroy(copies.stage.base, copies.ring_bytes, true);
    copies.stage.base = 0;
}

static tenure_status start_waiting_copy(void) {
    size_t bytes = copies.bytes;
    copies.bytes = 0;
    if (!bytes)
        return TENURE_OK;
    if (!copies.tried_to_open && stage_is_worthwhile(bytes, false))
        open_stage();
    return driver_check(
        copies.stage.base
            ? stage_copy(&copies.stage, copies.direction, copies.target, copies.source, bytes)
            : cuda.copy_async(copies.target, copies.source, bytes, CU_STREAM_LEGACY),
        "cuMemcpyAsync");
}

tenure_status store_queue_copy(enum direction direction, uintptr_t target, uintptr_t source,
                               size_t bytes) {
    if (!copies.bytes || direction != copies.direction || target != copies.target + copies.bytes ||
        source != copies.source + copies.bytes) {
        tenure_status status = start_waiting_copy();
        if (status)
            return status;
        copies.direction = direction;
        copies.target = target;
        copies.source = source;
    }
    copies.bytes += bytes;
    return TENURE_OK;
}

tenure_status store_await_copies(tenure_status status) {
    if (!status)
        status = start_waiting_copy();
    copies.bytes = 0;
    CUresult result = cuda.stream_synchronize(CU_STREAM_LEGACY);
    if (result)
        cuda.context_synchronize();
    return status ? status : driver_check(result, "cuStreamSynchronize");
}

/* ---- Growth --------------------------------------------------------------------------------- */

struct growth {
    struct piece *piece;
    int node;
    tenure_status status;
    struct saved_error error;
};

static void *map_piece(void *argument) {
    struct growth *growth = argument;
    struct piece *piece = growth->piece;
    if ((growth->status = host_map(piece->bytes, true, growth->node, &piece->address)))
        growth->error = error_save();
    return NULL;
}

/* Faulting a piece in takes longer than filling one, so the copy that is waiting runs meanwhile. */
tenure_status store_add(int device, size_t bytes, uintptr_t *address) {
    struct growth growth = {.piece = malloc(sizeof *growth.piece), .node = device_node(device)};
    if (!growth.piece)
        return fail_bookkeeping();
    *growth.piece = (struct piece){.bytes = bytes, .next = pieces};
    pthread_t helper;
    tenure_status copied = TENURE_OK;
    if (copies.bytes && !thread_start(&helper, map_piece, &growth)) {
        copied = start_waiting_copy();
        pthread_join(helper, NULL);
    } else {
        map_piece(&growth);
    }
    if (growth.status) {
        free(growth.piece);
        return fail(growth.status, "%s", growth.error.text);
    }
    pieces = growth.piece;
    *address = pieces->address;
    return copied;
}

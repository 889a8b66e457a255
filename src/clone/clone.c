#include "clone/clone.h"

#include "clone/image.h"
#include "clone/scratch.h"
#include "heap/settle.h"
#include "observe/observe.h"
#include "transfer/copy.h"
#include "transfer/synchronize.h"

#include <stdlib.h>

/* The stream's work may still be writing the original, on either side. */
static tenure_status walk_host(struct walk *walk, struct original original) {
    tenure_status status = synchronize(original.stream);
    return status ? status : walk_from(walk, original.root, original.count);
}

tenure_status clone_open_device(struct reader *reader, struct original original) {
    reader->stream = original.stream;
    tenure_status status = driver_start();
    if (status || (status = stream_choose_context(
                       original.stream, ledger_query(original.root).device, &reader->context)))
        return status;
    if (!(status = synchronize(original.stream)))
        heaps_settle(
            STREAMS_ONLY); /* or the host's blocks that kernels have freed would seem live */
    return status;
}

static tenure_status walk_device(struct walk *walk, struct original original) {
    tenure_status status = clone_open_device(&walk->reader, original);
    return status ? status : walk_from(walk, original.root, original.count);
}

static tenure_status allocate(tenure_kind kind, struct image *image, CUstream stream,
                              struct request *request) {
    request->bytes = image_pack(image);
    request->size = round_up(request->bytes, BLOCK_GRAIN);
    return observe_alloc(kind, stream, request);
}

/* Ends a clone that lies in one block. */
static tenure_status finish(tenure_status status, const struct walk *walk, CUstream stream,
                            struct request *request) {
    if (status && request->address)
        observe_free_if_live(request->address, request->generation, stream);
    request->address = status ? 0 : walk->edges[0].address;
    return status;
}

static tenure_status upload(const struct image *image, CUstream stream,
                            const struct request *request) {
    char *staging = scratch_alloc(request->bytes);
    if (!staging)
        return fail_bookkeeping();
    tenure_status status = image_write_block(image, request->address, staging);
    if (!status &&
        !(status = copy_async(request->address, (uintptr_t)staging, request->bytes, stream)))
        status = synchronize(stream);
    scratch_free(staging, request->bytes);
    return status;
}

tenure_status clone_to_device(struct walk *walk, struct original original,
                              struct request *request) {
    struct image image = {0};
    tenure_status status = walk_host(walk, original);
    if (!status && !(status = image_plan(&image, walk)) &&
        !(status = allocate(TENURE_DEVICE, &image, original.stream, request)))
        status = upload(&image, original.stream, request);
    image_clear(&image);
    return finish(status, walk, original.stream, request);
}

tenure_status clone_to_host(struct walk *walk, struct original original, struct request *request) {
    struct image image = {0};
    tenure_status status = walk_device(walk, original);
    if (!status && !(status = image_plan(&image, walk)) &&
        !(status = allocate(TENURE_HOST, &image, original.stream, request)))
        status = image_write_block(&image, request->address, (char *)request->address);
    image_clear(&image);
    return finish(status, walk, original.stream, request);
}

static tenure_status list_seeds(const struct image *image, struct seed *seeds, size_t *count) {
    for (struct piece piece = {0}; image_next(image, &piece);) {
        size_t bytes = piece.skew + piece.bytes;
        if (bytes > SEGMENT_BYTES)
            return fail(TENURE_UNSUPPORTED,
                        "the array at %p has %s, but a block that kernels free has %s at most. "
                        "Clone without TENURE_KERNEL_FREE",
                        (void *)piece.address, SIZE_TEXT(bytes), SIZE_TEXT(SEGMENT_BYTES));
        seeds[(*count)++] = (struct seed){.bytes = bytes, .alignment = piece.alignment};
    }
    return TENURE_OK;
}

static tenure_status plant(const struct image *image, int device) {
    struct seed *seeds = scratch_alloc(image->count * sizeof *seeds);
    struct bed *bed = calloc(1, sizeof *bed);
    size_t count = 0;
    tenure_status status = seeds && bed ? list_seeds(image, seeds, &count) : fail_bookkeeping();
    if (!status) {
        if (!(status = bed_prepare(bed, device, seeds, count)) &&
            !(status = image_write_seeds(image, seeds)))
            status = bed_plant(bed);
        bed_leave(bed);
    }
    free(bed);
    scratch_free(seeds, image->count * sizeof *seeds);
    return status;
}

tenure_status clone_to_heap(struct walk *walk, struct original original, struct request *request) {
    struct image image = {0};
    struct context *context;
    tenure_status status = stream_choose_context(original.stream, request->device, &context);
    if (!status && !(status = walk_host(walk, original)) && !(status = image_plan(&image, walk)) &&
        !(status = plant(&image, request->device == NO_DEVICE ? context->device : request->device)))
        request->address = walk->edges[0].address;
    image_clear(&image);
    return status;
}

struct doomed {
    uintptr_t address;
    uint64_t generation;
};

/* Lists each block that goes once. All are found before any is freed, so a failure frees none. */
static tenure_status find_blocks(struct walk *walk, struct doomed *blocks, size_t *count) {
    struct map listed = {0};
    tenure_status status = TENURE_OK;
    for (const struct edge *edge = walk->edges; edge < walk->edges + walk->count; edge++) {
        struct found_block found = {0};
        if (edge->bytes && (status = reader_find(&walk->reader, edge->address, &found)))
            break;
        if (!found.end || (!found.kernel_free && edge != walk->edges))
            continue;
        if (!map_add(&listed, found.start)) {
            status = fail_bookkeeping();
            break;
        }
        if (listed.count > *count)
            blocks[(*count)++] = (struct doomed){found.start, found.generation};
    }
    map_clear(&listed);
    return status;
}

tenure_status clone_free(struct walk *walk, struct original original) {
    tenure_address_info root = ledger_query(original.root);
    /* A heap that could not be read says nothing of the root. The walk asks again. */
    bool unread = root.state == TENURE_ADDRESS_UNKNOWN && root.kind == TENURE_DEVICE;
    if (root.state != TENURE_ADDRESS_LIVE && !unread)
        return ledger_refuse_free(original.root, ANY_GENERATION);
    if (root.kind != TENURE_DEVICE)
        return observe_free((uintptr_t)root.block, root.generation, original.stream);

    tenure_status status = walk_device(walk, original);
    if (status)
        return status;
    struct doomed *blocks = calloc(walk->count, sizeof *blocks);
    size_t count = 0;
    status = blocks ? find_blocks(walk, blocks, &count) : fail_bookkeeping();
    /* A free fails only if another thread or a kernel was first. */
    for (size_t i = 0; i < count && !status; i++)
        observe_free(blocks[i].address, blocks[i].generation, original.stream);
    free(blocks);
    if (!status && synchronize(original.stream) == TENURE_OK)
        heaps_settle(STREAMS_ONLY);
    return status;
}

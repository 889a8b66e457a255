#include "ordered.h"

#include "device.h"
#include "graph.h"
#include "pool.h"
#include "region.h"
#include "stream.h"
#include "work.h"

#include <stdlib.h>

/* A free that waits in a stream. Until it is reached, earlier work may still use the block. */
struct queued_free {
    struct queued_free *next;
    struct queued_free **link;
    char *start;
    uint64_t stream_id;
    struct point point;
    CUmemoryPool pool; /* NULL unless the block is pooled */
    size_t held;       /* of the pool's capacity; zero once a later allocation has taken it over */
    uint64_t block_id;
};

static struct queued_free *queued_frees;

/* ---- Allocating ----------------------------------------------------------------------------- */

static bool has_room(const struct account *account, size_t bytes) {
    return bytes <= account->reserved.now - account->busy;
}

/* Takes over the capacity of queued frees until the pool has room. Those of other streams are safe
 * only once this one waits for them. */
static void take_over(CUmemoryPool pool, size_t bytes, CUstream stream, bool of_any_stream) {
    for (struct queued_free *each = queued_frees; each && !has_room(&pool->account, bytes);
         each = each->next) {
        bool own = each->stream_id == stream->handle.id;
        if (each->pool != pool || each->held == 0 || !(own || of_any_stream))
            continue;
        if (!own)
            queue_add_wait(stream->queue, each->point);
        pool->account.busy -= each->held;
        each->held = 0;
    }
}

/* Whether it would fit if every queued free of the pool had finished. */
static bool could_fit(CUmemoryPool pool, size_t bytes) {
    size_t room = pool->account.reserved.now - pool->account.busy;
    for (const struct queued_free *each = queued_frees; each; each = each->next)
        room += each->pool == pool ? each->held : 0;
    return bytes <= room + device_free_bytes(pool->account.device);
}

static CUresult take_capacity(CUmemoryPool pool, size_t bytes, CUstream stream) {
    take_over(pool, bytes, stream, false);
    CUresult result = account_take(&pool->account, bytes);
    if (result == CUDA_SUCCESS || !pool->adds_dependencies || !could_fit(pool, bytes))
        return result;
    take_over(pool, bytes, stream, true);
    return account_take(&pool->account, bytes);
}

static CUresult add_pooled(char **start, size_t bytes, CUmemoryPool pool, CUstream stream) {
    size_t capacity = round_up(bytes, TEXTURE_ALIGNMENT);
    TRY(take_capacity(pool, capacity, stream));
    struct region block = {
        .bytes = bytes, .kind = REGION_POOLED, .device = pool->account.device, .pool = pool};
    CUresult result = region_add_on_device(&block, 0);
    if (result != CUDA_SUCCESS) {
        pool->account.busy -= capacity;
        return result;
    }
    pool->blocks++;
    gauge_add(&pool->account.used, bytes);
    *start = block.start;
    return CUDA_SUCCESS;
}

static CUresult add_block(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream) {
    if (!address)
        return CUDA_ERROR_INVALID_VALUE;
    if (!stream->capture)
        TRY(capture_refuse_unsafe());
    if (bytes > settings()->device_bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    char *start = NULL;
    if (bytes > 0 && stream->capture) {
        TRY(graph_memory_add(graph_memory_of(capture_graph(stream->capture)), &start, bytes, pool));
        stream_submit(stream, &(struct work){.run = run_nothing});
    } else if (bytes > 0) {
        TRY(add_pooled(&start, bytes, pool, stream));
    }
    *address = (uintptr_t)start;
    return CUDA_SUCCESS;
}

CUresult cu_alloc_async(CUdeviceptr *address, size_t bytes, CUstream stream) {
    ENTER(alloc_async);
    TRY(work_prepare(&stream));
    CUmemoryPool pool;
    TRY(pool_current(&pool, stream->context->device));
    return add_block(address, bytes, pool, stream);
}

CUresult cu_pool_alloc_async(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                             CUstream stream) {
    ENTER(pool_alloc_async);
    TRY(work_prepare(&stream));
    TRY(pool_check(pool));
    return add_block(address, bytes, pool, stream);
}

/* ---- Freeing -------------------------------------------------------------------------------- */

/* The part of a free that happens in the call: the block is no longer the caller's. */
static CUresult begin_free(struct region *block) {
    if (block->kind == REGION_GRAPH)
        return graph_block_begin_free(block->graph_block);
    if (block->kind == REGION_POOLED)
        block->pool->account.used.now -= block->bytes;
    block->freed = true;
    return CUDA_SUCCESS;
}

static size_t capacity_of(const struct region *block) {
    return block->pool ? round_up(block->bytes, TEXTURE_ALIGNMENT) : 0;
}

static void end_free(struct region *block, size_t held) {
    if (block->kind == REGION_GRAPH) {
        graph_block_end_free(block->graph_block);
        return;
    }
    if (block->kind == REGION_POOLED)
        pool_drop_block(block->pool, held);
    region_remove(&buffers, block);
}

CUresult ordered_free_now(const char *start) {
    struct region *block = region_find(&buffers, start, 1);
    TRY(begin_free(block));
    end_free(block, capacity_of(block));
    return CUDA_SUCCESS;
}

static void reach_free(void *argument) {
    struct queued_free *reached = argument;
    *reached->link = reached->next;
    if (reached->next)
        reached->next->link = reached->link;
    /* A classic block may have died with its context meanwhile. */
    struct region *block = region_find(&buffers, reached->start, 1);
    if (block && block->id == reached->block_id)
        end_free(block, reached->held);
    point_drop(reached->point);
    free(reached);
}

static void queue_free(const struct region *block, CUstream stream) {
    struct queued_free *added = allocate(sizeof *added);
    *added = (struct queued_free){.next = queued_frees,
                                  .link = &queued_frees,
                                  .start = block->start,
                                  .stream_id = stream->handle.id,
                                  .pool = block->pool,
                                  .held = capacity_of(block),
                                  .block_id = block->id};
    if (queued_frees)
        queued_frees->link = &added->next;
    queued_frees = added;
    stream_submit(stream,
                  &(struct work){.run = run_nothing, .dispose = reach_free, .argument = added});
    added->point = queue_mark(stream->queue);
}

static CUresult capture_free(const struct region *block, CUstream stream) {
    if (block->kind != REGION_GRAPH)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(graph_memory_add_free(graph_memory_of(capture_graph(stream->capture)), block->graph_block));
    stream_submit(stream, &(struct work){.run = run_nothing});
    return CUDA_SUCCESS;
}

CUresult cu_free_async(CUdeviceptr address, CUstream stream) {
    ENTER(free_async);
    TRY(work_prepare(&stream));
    if (!address)
        return CUDA_SUCCESS;
    struct region *block = region_find(&buffers, to_host(address), 1);
    if (!block || block->start != to_host(address) || block->freed)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream->capture)
        return capture_free(block, stream);
    TRY(capture_refuse_unsafe());
    if (block->kind == REGION_MANAGED)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (block->kind != REGION_POOLED && block->kind != REGION_GRAPH &&
        block->kind != REGION_CLASSIC)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(begin_free(block));
    if (queue_is_idle(stream->queue))
        end_free(block, capacity_of(block));
    else
        queue_free(block, stream);
    return CUDA_SUCCESS;
}

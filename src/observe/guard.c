#include "observe/guard.h"

#include "base/map.h"
#include "base/nvtx.h"
#include "base/options.h"
#include "order/capture.h"
#include "serve/alloc.h"
#include "serve/free.h"
#include "serve/pressure.h"
#include "trace/trace.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Any four or eight bytes of either make a huge number and a wild pointer. */
enum { GUARD_BYTE = 0xfb, POISON_BYTE = 0xfd };
enum { MOST_QUARANTINED = 4096, PATIENCE_MILLISECONDS = 1000 };
#define MOST_QUARANTINED_BYTES GIB
/* Poison has to cross the bus to be read. */
#define MOST_POISONED (64 * MIB)
#define PIECE_BYTES MIB

/* A block as it was when its account's lock was held. */
struct sight {
    uintptr_t address, slab;
    uint64_t generation;
    size_t bytes, size;
    tenure_kind kind;
    int device;
    struct context *home; /* that its memory dies with, if any */
    bool still_used;      /* after its free, by a graph or another process */
};

/* Guards all of these, and keeps the blocks that are being looked at from being freed. */
STATIC_LOCK(guard_lock, LOCK_GUARD)
static struct map streams; /* of our own, by the id of their context */
static struct map stuck;   /* the ticket that outlasted our patience, by its timeline */
static uint64_t damaged_count;

/* To the pool, quarantine looks like a graph whose tickets end one by one. The block with a ticket
 * is at that place in the ring. */
static struct timeline quarantine = {.key = TIMELINE_KEY(TIMELINE_GRAPH, 0)};
static struct sight quarantined[MOST_QUARANTINED];
static size_t quarantined_bytes;
/* Never finishes. */
static struct timeline for_good = {.key = TIMELINE_KEY(TIMELINE_GRAPH, 1), .issued = 1};

static bool is_for_sanitizer(void) {
    return option_value(OPTION_CHECK) == CHECK_SANITIZER;
}

/* ---- Reaching a block's bytes --------------------------------------------------------------- */

static bool has_graph_fence(fence_id list) {
    while (list && timeline_type(fence_at(list)->timeline) != TIMELINE_GRAPH)
        list = fence_at(list)->next;
    return list;
}

/* Finds a live block of a pool. */
static bool see(uintptr_t address, uint64_t generation, struct sight *sight) {
    struct range *range;
    const struct block *block = ledger_lock_block(address, &range);
    if (!block)
        return false;
    *sight = (struct sight){.address = address,
                            .slab = range->base,
                            .generation = block_generation(block),
                            .bytes = block_bytes(block),
                            .size = block->size,
                            .kind = range->account->kind,
                            .device = range->account->device,
                            .home = range->context,
                            .still_used = block->exported || has_graph_fence(block->fences)};
    bool found = ledger_matches(block, address, generation) && !range->adopted &&
                 !range->imported && sight->kind != TENURE_SHARED && !block->in_heap &&
                 !block->offered;
    lock_release(&range->account->lock);
    return found;
}

static bool has_guard(const struct sight *block) {
    return block->size - block->bytes >= BLOCK_GRAIN;
}

/* A forked child shares pinned bytes with its parent. */
static bool is_reachable(const struct sight *block) {
    return block->kind == TENURE_HOST ||
           (driver_is_ready() && !(block->home && context_is_dead(block->home)));
}

/* None is made for this: the program may have ended its last one on purpose. */
static tenure_status find_context(const struct sight *block, struct context **context) {
    if ((*context = block->home ? block->home : context_in_use(block->device)))
        return TENURE_OK;
    tenure_status status = context_current(context); /* which may lack a marker */
    if (status || (*context && (*context)->device == block->device))
        return status;
    return fail(TENURE_DRIVER_ERROR, "device %d has no context that works", block->device);
}

/* Gives a stream that no work of the program's holds up. A failure leaves no context entered. */
static tenure_status enter_device(const struct sight *block, struct context_scope *scope,
                                  CUstream *stream) {
    struct context *context;
    tenure_status status = find_context(block, &context);
    if (status)
        return status;
    uint64_t *known = map_add(&streams, context->id + 1);
    if (!known)
        return fail_bookkeeping();
    if (!context_enter(context, scope))
        return context_fail(context);
    *stream = (CUstream)(uintptr_t)*known;
    CUresult result = *stream ? CUDA_SUCCESS : cuda.stream_create(stream, CU_STREAM_NON_BLOCKING);
    if (result) {
        context_leave(scope);
        return driver_fail(result, "cuStreamCreate");
    }
    *known = (uintptr_t)*stream;
    return TENURE_OK;
}

static tenure_status fill(const struct sight *block, size_t start, size_t end, uint8_t value) {
    if (block->kind != TENURE_DEVICE) {
        memset((char *)block->address + start, value, end - start);
        return TENURE_OK;
    }
    struct context_scope scope;
    CUstream stream = NULL;
    tenure_status status = enter_device(block, &scope, &stream);
    if (status)
        return status;
    CUresult result = cuda.set_bytes_async(block->address + start, value, end - start, stream);
    if (!result)
        result = cuda.stream_synchronize(stream);
    context_leave(&scope);
    return driver_check(result, "writing a block's guard bytes");
}

static const uint8_t *fetch(const struct sight *block, size_t start, size_t bytes) {
    static uint8_t piece[PIECE_BYTES];
    if (block->kind != TENURE_DEVICE)
        return (const uint8_t *)block->address + start;
    struct context_scope scope;
    CUstream stream = NULL;
    if (enter_device(block, &scope, &stream) != TENURE_OK)
        return NULL;
    bool fetched = !cuda.copy_async((uintptr_t)piece, block->address + start, bytes, stream) &&
                   !cuda.stream_synchronize(stream);
    context_leave(&scope);
    return fetched ? piece : NULL;
}

/* Reports the first byte that has changed, and mends the rest so that it is reported once. */
static void inspect(const struct sight *block, size_t start, size_t end, uint8_t value) {
    for (size_t done = start; done < end; done += PIECE_BYTES) {
        size_t count = smaller(end - done, PIECE_BYTES);
        const uint8_t *bytes = fetch(block, done, count);
        if (!bytes || (*bytes == value && memcmp(bytes, bytes + 1, count - 1) == 0))
            continue;
        size_t offset = 0;
        while (offset < count - 1 && bytes[offset] == value)
            offset++;
        damaged_count++;
        trace_misuse((struct incident){
            value == GUARD_BYTE ? MISUSE_OVERRUN : MISUSE_WRITE_AFTER_FREE,
            block->address + done + offset, block->address, 1, .found_late = true});
        fill(block, start, end, value);
        return;
    }
}

static void inspect_guard(const struct sight *block) {
    if (has_guard(block) && is_reachable(block))
        inspect(block, block->bytes, block->size, GUARD_BYTE);
}

/* `bytes` of a block in quarantine are those that have been poisoned. */
static void inspect_poison(const struct sight *block) {
    if (block->bytes && is_reachable(block))
        inspect(block, 0, block->bytes, POISON_BYTE);
}

static void tell_sanitizer(const struct sight *block, bool live) {
    struct context_scope scope;
    if (block->kind != TENURE_DEVICE || !block->home || !context_enter(block->home, &scope))
        return;
    if (live)
        nvtx_add_block(block->slab, block->address, block->bytes);
    else
        nvtx_remove_block(block->address);
    context_leave(&scope);
}

/* ---- Waiting for the GPU -------------------------------------------------------------------- */

static bool is_capturing(CUstream handle) {
    return driver_is_ready() && handle != TENURE_STREAM_UNKNOWN &&
           capture_is_certain(handle ? handle : CU_STREAM_LEGACY);
}

/* The work may itself be waiting for the program, and the same work is not waited for twice. */
static bool is_time_to_give_up(struct fence work, uint64_t deadline) {
    bool late = clock_milliseconds() >= deadline;
    lock_acquire(&guard_lock);
    uint64_t *ticket = map_add(&stuck, (uintptr_t)work.timeline);
    bool still_stuck = ticket && !timeline_finished(work.timeline, *ticket);
    if (ticket && late && !still_stuck)
        *ticket = work.ticket;
    lock_release(&guard_lock);
    return late || still_stuck;
}

/* The guard's lock is not held, since the work may be waiting for a thread that allocates. */
static bool finishes_by(struct fence work, uint64_t deadline) {
    unsigned round = 0;
    while (timeline_poll(work.timeline, work.ticket, WHOLE_CONTEXTS) &&
           !timeline_finished(work.timeline, work.ticket)) {
        if (is_time_to_give_up(work, deadline))
            return false;
        timeline_catch_up(work.timeline);
        back_off(&round);
    }
    return timeline_wait(work.timeline, work.ticket);
}

static bool all_work_finishes_by(uint64_t deadline) {
    if (!driver_is_ready() || capture_is_known(NULL))
        return false;
    bool quiet = true;
    for (struct context *each = context_first(); each; each = context_next(each)) {
        struct stream all;
        quiet &=
            context_is_dead(each) ||
            (stream_open(TENURE_STREAM_UNKNOWN, each, &all) == TENURE_OK &&
             finishes_by((struct fence){all.timeline, stream_ticket(&all), .next = 0}, deadline));
    }
    return quiet;
}

/* Only for what the free itself follows: a fence on a whole context would break any capture that
 * Tenure has not seen. Graphs are no work to wait for, and make the block `still_used`. */
static bool wait_for_users(const struct sight *block, CUstream handle) {
    if (!driver_is_in_use())
        return true;
    fence_id fences = 0;
    bool quiet = !is_capturing(handle) &&
                 serve_foresee_free(&fences, block->address, block->generation, handle);
    uint64_t deadline = clock_milliseconds() + PATIENCE_MILLISECONDS;
    for (fence_id each = fences; quiet && each; each = fence_at(each)->next) {
        enum timeline_type type = timeline_type(fence_at(each)->timeline);
        quiet = type == TIMELINE_LEASE
                    ? all_work_finishes_by(deadline)
                    : type == TIMELINE_GRAPH || finishes_by(*fence_at(each), deadline);
    }
    fences_clear(&fences);
    return quiet;
}

/* ---- Quarantine ----------------------------------------------------------------------------- */

static uint64_t quarantined_count(void) {
    return load_relaxed(&quarantine.issued) - load_relaxed(&quarantine.finished);
}

static void release_oldest(void) {
    uint64_t ticket = load_relaxed(&quarantine.finished) + 1;
    inspect_poison(&quarantined[ticket % MOST_QUARANTINED]);
    quarantined_bytes -= quarantined[ticket % MOST_QUARANTINED].size;
    store_release(&quarantine.finished, ticket);
}

static tenure_status free_behind(struct timeline *timeline, uint64_t ticket, uintptr_t address,
                                 CUstream handle, bool *fenced) {
    fence_id fences = 0;
    *fenced = fences_add(&fences, timeline, ticket) && !serve_attach_fences(address, fences);
    return serve_free(address, ANY_GENERATION, handle);
}

static tenure_status retire(struct sight block, CUstream handle, bool quiet) {
    bool fenced;
    if (quiet)
        serve_end_lease_of(block.address);
    if (quiet && !is_for_sanitizer())
        inspect_guard(&block);
    /* The sanitizer must go on allowing such a block, and so no other can have its place. */
    if ((!quiet || block.still_used) && is_for_sanitizer() && block.kind == TENURE_DEVICE)
        return free_behind(&for_good, 1, block.address, handle, &fenced);
    if (!quiet || block.still_used)
        return serve_free(block.address, ANY_GENERATION, handle);

    while (quarantined_count() == MOST_QUARANTINED ||
           (quarantined_count() && quarantined_bytes + block.size > MOST_QUARANTINED_BYTES))
        release_oldest();
    uint64_t ticket = atomic_fetch_add(&quarantine.issued, 1) + 1;
    tenure_status status = free_behind(&quarantine, ticket, block.address, handle, &fenced);
    block.bytes = fenced && !is_for_sanitizer() ? smaller(block.bytes, MOST_POISONED) : 0;
    if (is_for_sanitizer())
        tell_sanitizer(&block, false);
    else if (block.bytes && fill(&block, 0, block.bytes, POISON_BYTE) != TENURE_OK)
        block.bytes = 0;
    quarantined[ticket % MOST_QUARANTINED] = block;
    quarantined_bytes += block.size;
    return status;
}

tenure_status guard_free(uintptr_t address, uint64_t generation, CUstream handle) {
    struct sight block;
    if (!see(address, generation, &block))
        return serve_free(address, generation, handle);
    bool quiet = wait_for_users(&block, handle);
    tenure_status status = TENURE_OK;
    lock_acquire(&guard_lock);
    /* Another thread may have freed it meanwhile, and its successor is not this call's to free. */
    generation = block.generation;
    bool ours = see(address, generation, &block);
    if (ours)
        status = retire(block, handle, quiet && is_reachable(&block));
    lock_release(&guard_lock);
    return ours ? status : serve_free(address, generation, handle);
}

/* Looks at the poison of the blocks in quarantine, and lets them go. */
static void end_quarantine(void) {
    if (!quarantined_count())
        return;
    lock_acquire(&guard_lock);
    while (quarantined_count())
        release_oldest();
    lock_release(&guard_lock);
}

AT_LOAD(join_the_ladder) {
    pressure_end_quarantine = end_quarantine;
}

uint64_t guard_inspect_all(void) {
    if (option_value(OPTION_CHECK) != CHECK_ON)
        return 0;
    all_work_finishes_by(clock_milliseconds() + PATIENCE_MILLISECONDS);
    lock_acquire(&guard_lock);
    size_t count;
    uintptr_t *addresses = trace_list_blocks(&count);
    struct sight block;
    for (size_t i = 0; i < count; i++)
        if (see(addresses[i], ANY_GENERATION, &block))
            inspect_guard(&block);
    free(addresses);
    for (uint64_t age = quarantined_count(); age--;)
        inspect_poison(&quarantined[(load_relaxed(&quarantine.issued) - age) % MOST_QUARANTINED]);
    uint64_t damaged = damaged_count;
    lock_release(&guard_lock);
    return damaged;
}

/* ---- Allocating ----------------------------------------------------------------------------- */

static void inspect_at_exit(void) {
    if (!trace_calls_under_way && locks_come_free(0))
        guard_inspect_all();
}

/* Exit handlers run last first. One that is added once the driver has started therefore runs ahead
 * of the runtime's and the driver's own. */
static void plan_inspection(void) {
    static bool planned[2];
    bool *for_this_driver = &planned[driver_is_ready()];
    *for_this_driver = *for_this_driver || atexit(inspect_at_exit) == 0;
}

/* What the child has inherited is its parent's to check, and may be half updated. */
static void after_fork_in_child(void) {
    store_release(&quarantine.finished, load_relaxed(&quarantine.issued));
    quarantined_bytes = 0;
}

AT_LOAD(watch_forks) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static tenure_status alloc_with_guard(tenure_kind kind, CUstream handle, struct request *request) {
    request->size += BLOCK_GRAIN;
    request->guarded = true;
    tenure_status status = serve_alloc_clean(kind, handle, request);
    request->guarded = false;
    request->size -= BLOCK_GRAIN;
    return status;
}

tenure_status guard_alloc(tenure_kind kind, CUstream handle, struct request *request) {
    if (is_for_sanitizer() && !nvtx_is_built_in)
        return fail(TENURE_UNSUPPORTED, "check is \"sanitizer\", but Tenure was built without "
                                        "NVTX. Run `pip install nvidia-nvtx`, and build it again");
    /* A guard must not be what a program waits for, or runs out of memory for. */
    tenure_status status = request->optional || is_capturing(handle)
                               ? TENURE_OUT_OF_MEMORY
                               : alloc_with_guard(kind, handle, request);
    if (status == TENURE_OUT_OF_MEMORY)
        status = serve_alloc(kind, handle, request);
    if (status)
        return status;

    struct sight block;
    lock_acquire(&guard_lock);
    plan_inspection();
    bool seen = see(request->address, request->generation, &block);
    if (seen && is_for_sanitizer())
        tell_sanitizer(&block, true);
    else if (seen && has_guard(&block))
        status = fill(&block, block.bytes, block.size, GUARD_BYTE);
    if (status)
        serve_free(request->address, request->generation, TENURE_STREAM_UNKNOWN);
    lock_release(&guard_lock);
    return status;
}

/* The ladder, from the rung that disturbs the program least:
 *
 *   1. blocks whose fences have finished, and idle pages moved to where they are wanted
 *   2. other streams' blocks, by making this stream wait for them
 *   3. the deferred queue
 *   4. tenants' freed blocks, by waiting for the whole device as their own pools would
 *   5. the program's handlers
 *   6. blocking until unfinished fences finish
 *   7. what the in-kernel heap can spare, which may wait for the whole device
 *
 * Each higher rung frees memory that the lower ones then have to fetch. */
#include "pool/pressure.h"

#include "base/nvtx.h"
#include "base/options.h"
#include "pool/adopt.h"
#include "pool/grow.h"
#include "pool/guard.h"
#include "pool/handlers.h"
#include "pool/reclaim.h"
#include "pool/region.h"
#include "pool/run.h"
#include "pool/shortage.h"
#include "pool/waiting.h"

/* Other threads can take what a rung has freed. They do not win this often in a row by chance. */
enum { MOST_ROUNDS = 64 };

/* Fewer, because a handler such as a garbage collector takes long, and may free nothing. */
enum { MOST_HANDLER_ROUNDS = 16 };

/* The driver reports a destroyed graph from a thread of its own, a little late. */
#define GRAPH_GRACE_MILLISECONDS 50

bool (*pressure_reclaim)(int device);

static bool is_settled(tenure_status status) {
    return status != TENURE_OUT_OF_MEMORY;
}

/* A small block can also use the idle bytes in the large pool's partly live pages. */
static bool may_serve(const struct request *request, const struct pool *pool) {
    return pool == request->pool ||
           (request->pool->size == POOL_SMALL && pool->backing == request->pool->backing &&
            load_acquire(&pool->context) == request->pool->context);
}

static tenure_status take_what_has_finished(struct request *request) {
    struct account *account = request->pool->account;
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        lock_acquire(&account->lock);
        runs_end_all(pool);
        lock_release(&account->lock);
        waiting_collect(pool, IDLE_BLOCKS_TOO, NULL, WHOLE_CONTEXTS);
    }
    tenure_status status = grow_to_serve(request, TIGHT);
    for (struct pool *pool = pool_first(account); pool && !is_settled(status);
         pool = pool_next(pool)) {
        lock_acquire(&account->lock);
        if (may_serve(request, pool) && request_take(request, pool, EXHAUSTIVE))
            status = TENURE_OK;
        lock_release(&account->lock);
    }
    return status;
}

/* Whether all that is not live would be enough. If not, there is no point in waiting for it. */
static bool is_within_reach(const struct request *request) {
    tenure_stats stats = pool_read_stats(request->pool->account);
    return stats.cached_bytes + stats.waiting_bytes + grow_headroom(request) >= request->wish->size;
}

static bool may_borrow(const struct request *request) {
    return request->ordered && !request->lease && !request_is_capturing(request);
}

/* Borrows from the lane if it has at least `least` bytes. */
static bool borrow(struct request *request, struct lane *lane, enum gather gather, size_t least) {
    lock_acquire(&lane->account->lock);
    struct lane *own = lane_for(lane->pool, request->stream.timeline);
    size_t bytes = lane->queued_bytes + (gather == IDLE_BLOCKS_TOO ? lane->idle.bytes : 0);
    lock_release(&lane->account->lock);
    return own && bytes >= least && waiting_borrow(lane, gather, own, &request->stream);
}

static tenure_status borrow_from_each(struct request *request, size_t least, bool *borrowed) {
    tenure_status status = TENURE_OUT_OF_MEMORY;
    for (struct pool *pool = pool_first(request->pool->account); pool; pool = pool_next(pool)) {
        for (struct lane *lane = lane_first(pool); lane && may_serve(request, pool);
             lane = lane->next) {
            if (!borrow(request, lane, IDLE_BLOCKS_TOO, least))
                continue;
            *borrowed = true;
            if (is_settled(status = take_what_has_finished(request)))
                return status;
        }
    }
    return status;
}

/* Each wait ties this stream to another, so lanes that may be enough alone are asked first. */
static tenure_status take_from_other_streams(struct request *request) {
    tenure_status status = TENURE_OUT_OF_MEMORY;
    bool borrowed = may_borrow(request) && is_within_reach(request);
    for (int round = 0; borrowed && !is_settled(status) && round < MOST_ROUNDS; round++) {
        borrowed = false;
        status = borrow_from_each(request, request->wish->size, &borrowed);
        if (!borrowed)
            status = borrow_from_each(request, 1, &borrowed);
    }
    return status;
}

static tenure_status climb_to_the_queue(struct request *request) {
    guard_end_quarantine();
    tenure_status status = take_what_has_finished(request);
    if (is_settled(status) || is_settled(status = take_from_other_streams(request)))
        return status;
    bool freed = deferred_drain(ONLY_IF_READY, WHOLE_CONTEXTS);
    freed |= adopt_write_off_the_dead(request->pool->account);
    return freed ? take_what_has_finished(request) : status;
}

static tenure_status take_from_tenant(struct request *request, struct tenant *tenant) {
    if (!is_within_reach(request) || !reclaim(request->pool->account, tenant))
        return TENURE_OUT_OF_MEMORY;
    request->waited = true;
    return take_what_has_finished(request);
}

/* Other tenants' blocks are of no help against a tenant's own limit. */
static tenure_status take_from_tenants(struct request *request) {
    struct tenant *own = request_tenant(request);
    tenure_status status = own ? take_from_tenant(request, own) : TENURE_OUT_OF_MEMORY;
    if (is_settled(status))
        return status;
    if (own && !request->unbound && tenant_has_limit(own, TENURE_BOUND_USED)) {
        request->unbound = true;
        status = take_what_has_finished(request);
    }
    return is_settled(status) ? status : take_from_tenant(request, NULL);
}

/* Other threads may free and take blocks meanwhile, which is worth another wait. */
static tenure_status climb_to_the_tenants(struct request *request) {
    struct account *account = request->pool->account;
    tenure_status status = climb_to_the_queue(request);
    for (int round = 0; !is_settled(status) && tenant_first(account) && round < MOST_ROUNDS;
         round++) {
        tenure_stats before = pool_read_stats(account);
        if (is_settled(status = take_from_tenants(request)))
            break;
        /* Slabs go back through the queue. */
        status = climb_to_the_queue(request);
        tenure_stats now = pool_read_stats(account);
        if (now.allocations == before.allocations && now.live_blocks == before.live_blocks)
            break;
    }
    return status;
}

/* Keeps trying meanwhile, since another lane may finish first and be enough. */
static tenure_status wait_for_lane(struct request *request, struct lane *lane, bool *waited) {
    uint64_t ticket = waiting_horizon(lane, IDLE_BLOCKS_TOO);
    unsigned round = 0;
    while (timeline_poll(lane->timeline, ticket, WHOLE_CONTEXTS) &&
           !timeline_finished(lane->timeline, ticket)) {
        tenure_status status = take_what_has_finished(request);
        if (is_settled(status))
            return status;
        timeline_catch_up(lane->timeline);
        back_off(&round);
    }
    *waited |= ticket && timeline_wait(lane->timeline, ticket);
    return TENURE_OUT_OF_MEMORY;
}

static tenure_status wait_for_fences(struct request *request, bool *waited) {
    tenure_status status;
    bool worth_it = is_within_reach(request);
    for (struct pool *pool = pool_first(request->pool->account); pool && worth_it;
         pool = pool_next(pool))
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
            if (is_settled(status = wait_for_lane(request, lane, waited)))
                return status;
    if (is_settled(status = climb_to_the_queue(request)))
        return status;
    *waited |= deferred_drain(WAIT_FOR_FENCES, WHOLE_CONTEXTS);
    return status;
}

static tenure_status wait_for_graphs(struct request *request) {
    tenure_status status = TENURE_OUT_OF_MEMORY;
    uint64_t end = clock_milliseconds() + GRAPH_GRACE_MILLISECONDS;
    unsigned round = 0;
    while (!is_settled(status = climb_to_the_queue(request)) && clock_milliseconds() < end &&
           pool_read_stats(request->pool->account).waiting_bytes && is_within_reach(request))
        back_off(&round);
    return status;
}

static tenure_status keep_waiting(struct request *request) {
    tenure_status status = TENURE_OUT_OF_MEMORY;
    bool waited = true;
    for (int round = 0; waited && !is_settled(status) && round < MOST_ROUNDS; round++) {
        waited = false;
        status = wait_for_fences(request, &waited);
    }
    return status;
}

static tenure_status climb_from_the_handlers(struct request *request, bool *asked) {
    const struct account *account = request->pool->account;
    tenure_status status = TENURE_OUT_OF_MEMORY;
    for (uint64_t cursor = 0;
         !is_settled(status) &&
         handlers_run_next(&cursor, account->kind, account->device, request->wish->size);) {
        *asked = true;
        status = climb_to_the_tenants(request);
    }
    if (!is_settled(status) && !request_is_capturing(request) &&
        !is_settled(status = keep_waiting(request)) && account->kind == TENURE_DEVICE &&
        pressure_reclaim && pressure_reclaim(account->device))
        status = keep_waiting(request);
    return is_settled(status) ? status : wait_for_graphs(request);
}

tenure_status pressure_serve(struct request *request) {
    struct account *account = request->pool->account;
    error_set("%s", "");
    nvtx_begin("pressure");
    bool guarded = request->wish->guarded;
    tenure_status status = guarded ? climb_to_the_queue(request) : climb_to_the_tenants(request);
    int rounds = guarded ? 0 : MOST_HANDLER_ROUNDS;
    for (int round = 0; !is_settled(status) && round < rounds; round++) {
        uint64_t allocations = pool_read_stats(account).allocations;
        bool asked = false;
        status = climb_from_the_handlers(request, &asked);
        /* Other threads may have taken what the handlers freed, and made new garbage of it. */
        if (!asked || pool_read_stats(account).allocations == allocations)
            break;
    }
    nvtx_end();
    return is_settled(status) ? status : shortage_explain(request);
}

tenure_status pressure_admit(struct request *request) {
    struct tenant *tenant = request_tenant(request);
    const struct account *account = request->pool->account;
    for (uint64_t cursor = 0; !tenant_admit(tenant, request->wish->size, &request->admitted);)
        if (request->wish->guarded ||
            !handlers_run_next(&cursor, account->kind, account->device, request->wish->size))
            return shortage_refuse_tenant(request);
    return TENURE_OK;
}

/* Zero unless it is unfinished. */
static uint64_t overdue_ticket(struct lane *lane) {
    if (timeline_type(lane->timeline) != TIMELINE_CONTEXT)
        return 0;
    lock_acquire(&lane->account->lock);
    uint64_t ticket = lane->overdue;
    lock_release(&lane->account->lock);
    return timeline_finished(lane->timeline, ticket) ? 0 : ticket;
}

/* A block that the stream has used before waits in the stream's own queue first. */
static void follow_overdue(struct request *request, struct lane *lane, struct lane *own,
                           uint64_t ticket) {
    borrow(request, own, QUEUES_ONLY, 1);
    lock_acquire(&lane->account->lock);
    bool any = lane->queue && lane->oldest <= ticket;
    lock_release(&lane->account->lock);
    if (any)
        borrow(request, lane, QUEUES_ONLY, 1);
}

bool pressure_obey_waiting_cap(struct request *request, struct lane *own) {
    if (request->lease || request_is_capturing(request))
        return true;
    for (struct lane *lane = lane_first(request->pool); lane; lane = lane->next) {
        uint64_t ticket = overdue_ticket(lane);
        if (ticket && request->wish->guarded)
            return false;
        if (ticket && own && may_borrow(request))
            follow_overdue(request, lane, own, ticket);
        else if (ticket && timeline_wait(lane->timeline, ticket))
            waiting_collect(request->pool, QUEUES_ONLY, NULL, STREAMS_ONLY);
    }
    return true;
}

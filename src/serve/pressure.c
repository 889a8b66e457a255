/* The ladder, from the rung that disturbs the program least:
 *
 *   1. blocks whose fences have finished, and idle pages moved to where they are wanted
 *   2. other streams' blocks, by making this stream wait for them
 *   3. the deferred queue
 *   4. tenants' freed blocks, by waiting for the whole device as their own pools would
 *   5. the program's handlers
 *   6. blocking until unfinished fences finish
 *   7. what the in-kernel heap can spare, which may wait for the whole device
 *   8. the idle memory of the driver's own pools and graphs
 *   9. the idle parts of partly live pages, behind a closed gate
 *  10. other processes' idle pages
 *  11. the host memory and the addresses of lodged pages, but not before a pool has tried to spill
 *
 * Each higher rung frees memory that the lower ones then have to fetch. */
#include "serve/pressure.h"

#include "backing/host_memory.h"
#include "base/nvtx.h"
#include "base/options.h"
#include "growth/grow.h"
#include "order/watch.h"
#include "outside/adopt.h"
#include "pool/region.h"
#include "pool/run.h"
#include "pool/usage.h"
#include "reuse/reclaim.h"
#include "reuse/waiting.h"
#include "serve/handlers.h"
#include "serve/out_of_memory.h"

/* Other threads can take what a rung has freed. They do not win this often in a row by chance. */
enum { MOST_ROUNDS = 64 };

/* Fewer, because a handler such as a garbage collector takes long, and may free nothing. */
enum { MOST_HANDLER_ROUNDS = 16 };

/* The driver reports a destroyed graph from a thread of its own, a little late. */
#define GRAPH_GRACE_MILLISECONDS 50

void (*pressure_end_quarantine)(void);
bool (*pressure_shrink_heap)(int device);
bool (*pressure_trim_drivers_pools)(int device);
size_t (*pressure_end_imports)(void);
void (*pressure_close_orphans)(void);
bool (*pressure_end_lodged)(int device, size_t lacking);
bool (*pressure_find_room)(struct account *account, size_t bytes, enum last_resort resort);

static bool is_settled(tenure_status status) {
    return status != TENURE_OUT_OF_MEMORY;
}

/* A small block can also use the idle bytes in the large pool's partly live pages. */
static bool may_serve(const struct attempt *attempt, const struct pool *pool) {
    return pool == attempt->pool ||
           (attempt->pool->size == POOL_SMALL && pool->backing == attempt->pool->backing &&
            load_acquire(&pool->context) == attempt->pool->context);
}

static tenure_status take_what_has_finished(struct attempt *attempt) {
    struct account *account = attempt->pool->account;
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        lock_acquire(&account->lock);
        runs_end_all(pool);
        lock_release(&account->lock);
        waiting_collect(pool, IDLE_BLOCKS_TOO, NULL, WHOLE_CONTEXTS);
    }
    tenure_status status = grow_to_serve(attempt, TIGHT);
    for (struct pool *pool = pool_first(account); pool && !is_settled(status);
         pool = pool_next(pool)) {
        lock_acquire(&account->lock);
        if (may_serve(attempt, pool) && attempt_take(attempt, pool, EXHAUSTIVE))
            status = TENURE_OK;
        lock_release(&account->lock);
    }
    return status;
}

size_t pressure_reach(const struct attempt *attempt) {
    tenure_stats stats = account_stats(attempt->pool->account);
    return stats.cached_bytes + stats.waiting_bytes + grow_headroom(attempt);
}

/* If not, there is no point in waiting for what is not live. */
static bool is_within_reach(const struct attempt *attempt) {
    return pressure_reach(attempt) >= attempt->request->size;
}

static bool may_borrow(const struct attempt *attempt) {
    return attempt->ordered && !attempt->lease && !attempt_is_capturing(attempt);
}

/* Borrows from the lane if it has at least `least` bytes. */
static bool borrow(struct attempt *attempt, struct lane *lane, enum gather gather, size_t least) {
    lock_acquire(&lane->account->lock);
    struct lane *own = lane_for(lane->pool, attempt->stream.timeline);
    size_t bytes = lane->queued_bytes + (gather == IDLE_BLOCKS_TOO ? lane->idle.bytes : 0);
    lock_release(&lane->account->lock);
    return own && bytes >= least && waiting_borrow(lane, gather, own, &attempt->stream);
}

static tenure_status borrow_from_each(struct attempt *attempt, size_t least, bool *borrowed) {
    tenure_status status = TENURE_OUT_OF_MEMORY;
    for (struct pool *pool = pool_first(attempt->pool->account); pool; pool = pool_next(pool)) {
        for (struct lane *lane = lane_first(pool); lane && may_serve(attempt, pool);
             lane = lane->next) {
            if (!borrow(attempt, lane, IDLE_BLOCKS_TOO, least))
                continue;
            *borrowed = true;
            if (is_settled(status = take_what_has_finished(attempt)))
                return status;
        }
    }
    return status;
}

/* Each wait ties this stream to another, so lanes that may be enough alone are asked first. */
static tenure_status take_from_other_streams(struct attempt *attempt) {
    tenure_status status = TENURE_OUT_OF_MEMORY;
    bool borrowed = may_borrow(attempt) && is_within_reach(attempt);
    for (int round = 0; borrowed && !is_settled(status) && round < MOST_ROUNDS; round++) {
        borrowed = false;
        status = borrow_from_each(attempt, attempt->request->size, &borrowed);
        if (!borrowed)
            status = borrow_from_each(attempt, 1, &borrowed);
    }
    return status;
}

static tenure_status climb_to_the_queue(struct attempt *attempt) {
    pressure_end_quarantine();
    tenure_status status = take_what_has_finished(attempt);
    if (is_settled(status) || is_settled(status = take_from_other_streams(attempt)))
        return status;
    pressure_close_orphans();
    bool freed = deferred_drain(ONLY_IF_READY, WHOLE_CONTEXTS);
    freed |= pressure_end_imports() != 0;
    freed |= adopt_write_off_the_dead(attempt->pool->account);
    return freed ? take_what_has_finished(attempt) : status;
}

static tenure_status take_from_tenant(struct attempt *attempt, struct tenant *tenant) {
    if (!is_within_reach(attempt) || !reclaim(attempt->pool->account, tenant))
        return TENURE_OUT_OF_MEMORY;
    attempt->waited = true;
    return take_what_has_finished(attempt);
}

/* Other tenants' blocks are of no help against a tenant's own limit. */
static tenure_status take_from_tenants(struct attempt *attempt) {
    struct tenant *own = attempt_tenant(attempt);
    tenure_status status = own ? take_from_tenant(attempt, own) : TENURE_OUT_OF_MEMORY;
    if (is_settled(status))
        return status;
    if (own && !attempt->unbound && tenant_has_limit(own, TENURE_BOUND_USED)) {
        attempt->unbound = true;
        status = take_what_has_finished(attempt);
    }
    return is_settled(status) ? status : take_from_tenant(attempt, NULL);
}

/* Other threads may free and take blocks meanwhile, which is worth another wait. */
static tenure_status climb_to_the_tenants(struct attempt *attempt) {
    struct account *account = attempt->pool->account;
    tenure_status status = climb_to_the_queue(attempt);
    for (int round = 0; !is_settled(status) && tenant_first(account) && round < MOST_ROUNDS;
         round++) {
        tenure_stats before = account_stats(account);
        if (is_settled(status = take_from_tenants(attempt)))
            break;
        /* Slabs go back through the queue. */
        status = climb_to_the_queue(attempt);
        tenure_stats now = account_stats(account);
        if (now.allocations == before.allocations && now.live_blocks == before.live_blocks)
            break;
    }
    return status;
}

/* Keeps trying meanwhile, since another lane may finish first and be enough. */
static tenure_status wait_for_lane(struct attempt *attempt, struct lane *lane, bool *waited) {
    uint64_t ticket = waiting_horizon(lane, IDLE_BLOCKS_TOO);
    unsigned round = 0;
    while (timeline_poll(lane->timeline, ticket, WHOLE_CONTEXTS) &&
           !timeline_finished(lane->timeline, ticket)) {
        tenure_status status = take_what_has_finished(attempt);
        if (is_settled(status))
            return status;
        timeline_catch_up(lane->timeline);
        back_off(&round);
    }
    *waited |= ticket && timeline_wait(lane->timeline, ticket);
    return TENURE_OUT_OF_MEMORY;
}

static tenure_status wait_for_fences(struct attempt *attempt, bool *waited) {
    tenure_status status;
    bool worth_it = is_within_reach(attempt);
    for (struct pool *pool = pool_first(attempt->pool->account); pool && worth_it;
         pool = pool_next(pool))
        for (struct lane *lane = lane_first(pool); lane; lane = lane->next)
            if (is_settled(status = wait_for_lane(attempt, lane, waited)))
                return status;
    if (is_settled(status = climb_to_the_queue(attempt)))
        return status;
    *waited |= deferred_drain(WAIT_FOR_FENCES, WHOLE_CONTEXTS);
    return status;
}

/* What waits is read first, so that a graph which ends just after a try gets one more. */
static tenure_status wait_for_graphs(struct attempt *attempt) {
    uint64_t end = clock_milliseconds() + GRAPH_GRACE_MILLISECONDS;
    for (unsigned round = 0;; back_off(&round)) {
        bool any = pool_read_stats(attempt->pool->account).waiting_bytes;
        tenure_status status = climb_to_the_queue(attempt);
        if (is_settled(status) || !any || clock_milliseconds() >= end || !is_within_reach(attempt))
            return status;
    }
}

static tenure_status keep_waiting(struct attempt *attempt) {
    tenure_status status = TENURE_OUT_OF_MEMORY;
    bool waited = true;
    for (int round = 0; waited && !is_settled(status) && round < MOST_ROUNDS; round++) {
        waited = false;
        status = wait_for_fences(attempt, &waited);
    }
    return status;
}

static tenure_status climb_from_the_handlers(struct attempt *attempt, bool *asked) {
    const struct account *account = attempt->pool->account;
    tenure_status status = TENURE_OUT_OF_MEMORY;
    for (uint64_t cursor = 0;
         !is_settled(status) &&
         handlers_run_next(&cursor, account->kind, account->device, attempt->request->size);) {
        *asked = true;
        status = climb_to_the_tenants(attempt);
    }
    if (!is_settled(status) && !attempt_is_capturing(attempt) &&
        !is_settled(status = keep_waiting(attempt)) && account->kind == TENURE_DEVICE &&
        pressure_shrink_heap(account->device))
        status = keep_waiting(attempt);
    if (!is_settled(status) && account->kind == TENURE_DEVICE &&
        pressure_trim_drivers_pools(account->device))
        status = climb_to_the_tenants(attempt);
    return is_settled(status) ? status : wait_for_graphs(attempt);
}

static uint64_t allowed_to_tenant(const struct attempt *attempt) {
    struct tenant *tenant = attempt->unbound ? NULL : attempt_tenant(attempt);
    if (!tenant)
        return NO_LIMIT;
    lock_acquire(&tenant->account->lock);
    uint64_t allowed = tenant_allowance(tenant);
    lock_release(&tenant->account->lock);
    return allowed;
}

static uint64_t allowed_by_limits(const struct attempt *attempt) {
    struct account *account = attempt->pool->account;
    lock_acquire(&account->lock);
    uint64_t allowed = pool_allowance(account);
    lock_release(&account->lock);
    return smaller(allowed, allowed_to_tenant(attempt));
}

static size_t bytes_to_grow(const struct attempt *attempt) {
    return excess(attempt->request->size, account_stats(attempt->pool->account).cached_bytes);
}

/* Room on the card is of no use to a request that a limit refuses. */
static bool only_the_card_is_full(const struct attempt *attempt) {
    uint64_t allowed = allowed_by_limits(attempt);
    return bytes_to_grow(attempt) <= allowed && grow_headroom(attempt) < allowed;
}

static tenure_status split_pages(struct attempt *attempt) {
    size_t bytes = attempt->request->size + attempt->pool->backing->granule;
    if (!is_within_reach(attempt))
        return TENURE_OUT_OF_MEMORY;
    pressure_find_room(attempt->pool->account, bytes, SPLIT_PAGES);
    return take_what_has_finished(attempt); /* also if another thread was first to split them */
}

static tenure_status try_last_resorts(struct attempt *attempt) {
    struct account *account = attempt->pool->account;
    tenure_status status = split_pages(attempt);
    if (is_settled(status) || !only_the_card_is_full(attempt) ||
        !pressure_find_room(account, bytes_to_grow(attempt), ASK_NEIGHBOURS))
        return status;
    /* The rungs below were passed over if they could not have been enough. */
    return is_settled(status = climb_to_the_tenants(attempt)) ? status : split_pages(attempt);
}

bool pressure_end_lodged_for(const struct attempt *attempt) {
    struct account *account = attempt->pool->account;
    size_t beyond = excess(attempt->request->size, pressure_reach(attempt));
    if (attempt->pool->backing->spills) {
        uint64_t allowed =
            excess(option_value(OPTION_SPILL_LIMIT), account_stats(account).spilled_bytes);
        return beyond <= allowed && bytes_to_grow(attempt) <= allowed_to_tenant(attempt) &&
               pressure_end_lodged(NO_DEVICE, excess(beyond, grow_room_on_host(attempt->pool)));
    }
    if (bytes_to_grow(attempt) > allowed_by_limits(attempt))
        return false;
    if (!attempt->pool->backing->free_bytes)
        beyond = larger(beyond, excess(bytes_to_grow(attempt), host_available_bytes(WITH_SWAP)));
    return account->kind == TENURE_DEVICE ? !beyond && pressure_end_lodged(account->device, 0)
                                          : pressure_end_lodged(NO_DEVICE, beyond);
}

tenure_status pressure_serve(struct attempt *attempt) {
    struct account *account = attempt->pool->account;
    error_set("%s", "");
    nvtx_begin("pressure");
    bool guarded = attempt->request->guarded;
    tenure_status status = guarded ? climb_to_the_queue(attempt) : climb_to_the_tenants(attempt);
    int rounds = guarded ? 0 : MOST_HANDLER_ROUNDS;
    for (int round = 0; !is_settled(status) && round < rounds; round++) {
        tenure_stats before = account_stats(account);
        bool asked = false;
        status = climb_from_the_handlers(attempt, &asked);
        if (is_settled(status))
            break;
        /* Other threads may have taken what the handlers freed, and made new garbage of it. Or they
         * may have freed blocks just after the wait for those. */
        tenure_stats now = account_stats(account);
        bool allocated = now.allocations != before.allocations;
        bool changed = allocated || now.live_blocks != before.live_blocks;
        if (!(asked && allocated) && !(changed && is_within_reach(attempt)))
            break;
    }
    if (!is_settled(status) && !guarded && account->kind == TENURE_DEVICE)
        status = try_last_resorts(attempt);
    if (!is_settled(status) && !guarded && !attempt->pool->backing->spills &&
        pressure_end_lodged_for(attempt))
        status = climb_to_the_tenants(attempt);
    nvtx_end();
    return is_settled(status) ? status : out_of_memory_explain(attempt);
}

tenure_status pressure_admit(struct attempt *attempt) {
    struct tenant *tenant = attempt_tenant(attempt);
    const struct account *account = attempt->pool->account;
    for (uint64_t cursor = 0; !tenant_admit(tenant, attempt->request->size, &attempt->admitted);)
        if (attempt->request->guarded ||
            !handlers_run_next(&cursor, account->kind, account->device, attempt->request->size))
            return out_of_memory_for_tenant(attempt);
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
static void follow_overdue(struct attempt *attempt, struct lane *lane, struct lane *own,
                           uint64_t ticket) {
    borrow(attempt, own, QUEUES_ONLY, 1);
    lock_acquire(&lane->account->lock);
    bool any = lane->queue && lane->oldest <= ticket;
    lock_release(&lane->account->lock);
    if (any)
        borrow(attempt, lane, QUEUES_ONLY, 1);
}

bool pressure_obey_waiting_cap(struct attempt *attempt, struct lane *own) {
    /* The program's own frees have done their waiting, and its allocations never wait for them. */
    if (attempt->lease || attempt_is_capturing(attempt) || inside_driver_call)
        return true;
    for (struct lane *lane = lane_first(attempt->pool); lane; lane = lane->next) {
        uint64_t ticket = overdue_ticket(lane);
        if (ticket && attempt->request->guarded)
            return false;
        if (ticket && own && may_borrow(attempt))
            follow_overdue(attempt, lane, own, ticket);
        else if (ticket && timeline_wait(lane->timeline, ticket))
            waiting_collect(attempt->pool, QUEUES_ONLY, NULL, STREAMS_ONLY);
    }
    return true;
}

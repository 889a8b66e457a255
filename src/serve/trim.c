#include "serve/trim.h"

#include "backing/host_frames.h"
#include "base/nvtx.h"
#include "base/thread.h"
#include "growth/grow.h"
#include "order/capture.h"
#include "order/deferred.h"
#include "order/drain.h"
#include "order/watch.h"
#include "pool/run.h"
#include "pool/usage.h"
#include "reuse/burial.h"
#include "reuse/children.h"
#include "reuse/reclaim.h"
#include "reuse/waiting.h"
#include "serve/grace.h"
#include "serve/pinned.h"
#include "serve/pressure.h"
#include "trace/trace.h"

/* A trim that the program has not asked for waits so long for its work. */
enum { UNASKED_PATIENCE_MILLISECONDS = 700 };

/* What is placed next starts afresh, in new runs. */
static void end_runs(struct account *account) {
    lock_acquire(&account->lock);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        runs_end_all(pool);
    lock_release(&account->lock);
}

static void begin_trim(struct account *account) {
    slabs_bury_the_dead(account);
    children_notice_exits();
    end_runs(account);
}

/* Returns the bytes that the pools have given up. */
static size_t release(struct account *account, struct tenant *tenant, size_t wanted,
                      enum reach reach) {
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        waiting_collect(pool, IDLE_BLOCKS_TOO, NULL, reach);
    size_t released = grow_release(account, wanted);
    lock_acquire(&account->lock);
    tenants_lose_clean(account, tenant, released);
    index_forget_records(&account->index);
    lock_release(&account->lock);
    return released;
}

static void wait_for_the_freed(struct account *account) {
    reclaim(account, NULL);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        waiting_wait(pool, IDLE_BLOCKS_TOO);
}

static void trim_account(struct account *account, enum patience patience) {
    begin_trim(account);
    if (patience == WAIT_FOR_FENCES)
        wait_for_the_freed(account);
    release(account, NULL, SIZE_MAX, WHOLE_CONTEXTS);
}

static bool has_slabs(struct account *account) {
    bool any = false;
    lock_acquire(&account->lock);
    for (const struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        any |= !pool_maps_pages(pool) && pool->reserved;
    lock_release(&account->lock);
    return any;
}

size_t trim_some(struct account *account, size_t wanted, enum need need) {
    PUT_OFF_CANCELLING();
    if (need == PAGES_ONLY && has_slabs(account))
        return 0;
    nvtx_begin("trim");
    if (need > SPARE_ONLY) {
        pressure_end_imports();
        pressure_end_quarantine();
        begin_trim(account);
    }
    if (need == WORTH_A_WAIT)
        wait_for_the_freed(account);
    size_t released = release(account, NULL, wanted, WHOLE_CONTEXTS);
    if (need != PAGES_ONLY)
        deferred_drain(ONLY_IF_READY, STREAMS_ONLY);
    if (trace_may_be_on())
        trace_reserved_bytes();
    nvtx_end();
    return released;
}

static bool wait_unnoticed(uint64_t devices) {
    return !drain_devices(devices, clock_milliseconds() + UNASKED_PATIENCE_MILLISECONDS, NULL);
}

static bool wait_after_a_grace(uint64_t devices) {
    return grace_wait() && wait_unnoticed(devices);
}

/* The first poll records the fences that the wait then finishes. */
static void collect_unnoticed(struct account *account, enum cached cached) {
    end_runs(account);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        waiting_collect(pool, IDLE_BLOCKS_TOO, NULL, WHOLE_CONTEXTS);
    bool waited = cached == TAKE_CACHED
                      ? reclaim_by(account, NULL, wait_unnoticed)
                      : cached == TAKE_OLDER_CACHED && reclaim_older(account, wait_after_a_grace);
    if (!waited)
        wait_unnoticed(device_reach(account->device));
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        waiting_collect(pool, IDLE_BLOCKS_TOO, NULL, WHOLE_CONTEXTS);
}

size_t trim_unnoticed(struct account *account, size_t wanted, enum cached cached) {
    nvtx_begin("trim");
    if (drain_check() == TENURE_OK && !watch_sees_capture(NULL))
        collect_unnoticed(account, cached);
    size_t released = grow_release_pages(account, wanted);
    lock_acquire(&account->lock);
    tenants_lose_clean(account, NULL, released);
    lock_release(&account->lock);
    if (trace_may_be_on())
        trace_reserved_bytes();
    nvtx_end();
    return released;
}

size_t trim_all_unnoticed(enum cached cached) {
    size_t released = 0;
    for (struct account *each = account_first(); each; each = account_next(each))
        if (each->kind == TENURE_DEVICE)
            released += trim_unnoticed(each, SIZE_MAX, cached);
    return released;
}

void trim_tenant(struct tenant *tenant) {
    PUT_OFF_CANCELLING();
    struct account *account = tenant->account;
    if (!driver_is_ready())
        return;
    nvtx_begin("trim");
    pressure_end_quarantine();
    begin_trim(account);
    bool waited = reclaim_would_release(tenant) && reclaim(account, tenant);
    size_t released = release(account, tenant, SIZE_MAX, STREAMS_ONLY);
    lock_acquire(&account->lock);
    tenant->releases += released != 0;
    tenant_count(tenant);
    lock_release(&account->lock);
    if (released)
        deferred_drain(ONLY_IF_READY, STREAMS_ONLY);
    if (waited)
        pinned_release_unused(device_reach(account->device));
    if (trace_may_be_on())
        trace_reserved_bytes();
    nvtx_end();
}

void trim_all(void) {
    PUT_OFF_CANCELLING();
    load_ensure();
    nvtx_begin("trim");
    enum patience patience = capture_is_known(NULL) ? ONLY_IF_READY : WAIT_FOR_FENCES;
    pressure_close_orphans();
    /* Deleters may free blocks, and slabs join the queue, so it is drained on both sides. */
    deferred_drain(patience, WHOLE_CONTEXTS);
    pressure_end_quarantine();
    for (struct account *account = account_first(); account; account = account_next(account)) {
        /* In a forked child, only pageable memory is its own to give back. */
        if (account->kind == TENURE_HOST || driver_is_ready())
            trim_account(account, patience);
    }
    deferred_drain(patience, WHOLE_CONTEXTS);
    pressure_end_imports();
    host_frames_empty_stocks();
    if (trace_may_be_on())
        trace_reserved_bytes();
    nvtx_end();
}

void trim_to_limits(void) {
    for (struct account *account = account_first(); account; account = account_next(account)) {
        tenure_stats stats = account_stats(account);
        if (excess(stats.reserved_bytes, stats.spilled_bytes) > pool_limit(account)) {
            trim_all();
            return;
        }
    }
}

static bool has_waiting_blocks(struct account *account) {
    lock_acquire(&account->lock);
    bool any = account->counts[COUNT_WAITING] || account->kind != TENURE_DEVICE;
    lock_release(&account->lock);
    return any;
}

void trim_settle(enum reach reach) {
    PUT_OFF_CANCELLING();
    children_notice_exits();
    for (struct account *account = account_first(); account; account = account_next(account)) {
        if (!has_waiting_blocks(account))
            continue;
        for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
            waiting_collect(pool, QUEUES_ONLY, NULL, reach);
        if (account->kind == TENURE_PINNED && driver_is_ready())
            pinned_obey_cap(account, ONLY_IF_READY);
    }
    deferred_drain(ONLY_IF_READY, reach);
    if (reach == WHOLE_CONTEXTS)
        pinned_release_unused(0);
}

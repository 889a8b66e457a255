#include "pool/trim.h"

#include "base/nvtx.h"
#include "order/capture.h"
#include "order/deferred.h"
#include "pool/grow.h"
#include "pool/guard.h"
#include "pool/pinned.h"
#include "pool/slab.h"
#include "pool/waiting.h"
#include "trace/trace.h"

static void trim_account(struct account *account, enum patience patience) {
    slabs_bury_the_dead(account);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        if (patience == WAIT_FOR_FENCES)
            waiting_wait(pool, IDLE_BLOCKS_TOO);
        waiting_collect(pool, IDLE_BLOCKS_TOO, NULL, WHOLE_CONTEXTS);
    }
    grow_release(account, SIZE_MAX);
}

void trim_all(void) {
    nvtx_begin("trim");
    enum patience patience = capture_is_known(NULL) ? ONLY_IF_READY : WAIT_FOR_FENCES;
    /* Deleters may free blocks, and slabs join the queue, so it is drained on both sides. */
    deferred_drain(patience, WHOLE_CONTEXTS);
    guard_end_quarantine();
    for (struct account *account = account_first(); account; account = account_next(account)) {
        /* In a forked child, only pageable memory is its own to give back. */
        if (account->kind == TENURE_HOST || driver_is_ready())
            trim_account(account, patience);
    }
    deferred_drain(patience, WHOLE_CONTEXTS);
    if (trace_may_be_on())
        trace_reserved_bytes();
    nvtx_end();
}

void trim_to_limits(void) {
    for (struct account *account = account_first(); account; account = account_next(account)) {
        if (pool_read_stats(account).reserved_bytes > pool_limit(account)) {
            trim_all();
            return;
        }
    }
}

static bool has_waiting_blocks(struct account *account) {
    lock_acquire(&account->lock);
    bool any = account->waiting || account->kind != TENURE_DEVICE;
    lock_release(&account->lock);
    return any;
}

void trim_settle(enum reach reach) {
    for (struct account *account = account_first(); account; account = account_next(account)) {
        if (!has_waiting_blocks(account))
            continue;
        for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
            waiting_collect(pool, QUEUES_ONLY, NULL, reach);
        if (account->kind == TENURE_PINNED && driver_is_ready())
            pinned_obey_cap(account, ONLY_IF_READY);
    }
    deferred_drain(ONLY_IF_READY, reach);
}

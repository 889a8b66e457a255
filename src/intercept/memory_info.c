/* The hook on the memory-info call, by which programs decide how much to take. */
#include "intercept/attach.h"
#include "intercept/contexts.h"
#include "intercept/gauge.h"
#include "intercept/pledge.h"
#include "intercept/surplus.h"
#include "pool/usage.h"
#include "residency/pause.h"

/* A tenant's idle memory is left out: its library reports that as reserved, and programs add that
 * to what is free. The account's lock is held. */
static uint64_t idle_bytes(struct account *account) {
    struct idle_bytes idle = surplus_idle_bytes(account);
    uint64_t bytes = idle.clean + idle.behind_work;
    for (struct tenant *tenant = tenant_first(account); tenant; tenant = tenant->next) {
        tenant_count(tenant);
        bytes = excess(bytes, tenant->left);
    }
    return bytes;
}

CUresult hook_memory_info(memory_info_call *pass_on, size_t *free_bytes, size_t *total_bytes) {
    CUresult result = pass_on(free_bytes, total_bytes);
    const struct context *context = result ? NULL : working_context();
    struct account *account = context ? limited_account(TENURE_DEVICE, context->device) : NULL;
    if (!account)
        return result;
    gauges_read();
    lock_acquire(&account->lock);
    uint64_t limit = pool_limit(account);
    uint64_t idle = idle_bytes(account);
    uint64_t used = excess(account->counts[COUNT_RESERVED] - account->counts[COUNT_LOST], idle);
    idle = excess(idle, account->counts[COUNT_SPILLED]);
    lock_release(&account->lock);
    if (total_bytes)
        *total_bytes = smaller(*total_bytes, limit);
    /* A paused process will need its room again. Asking does not wake it, as monitors ask often. */
    tenure_pause_info away = pause_info(context->device);
    if (free_bytes)
        *free_bytes = smaller(excess(*free_bytes + idle, away.saved_bytes + away.discarded_bytes),
                              excess(limit, used));
    return result;
}

#include "observe/observe.h"

#include "base/options.h"
#include "driver/nvml.h"
#include "observe/guard.h"
#include "pool/tenant.h"
#include "residency/marks.h"
#include "serve/alloc.h"
#include "serve/free.h"

/* Asking the driver about the card takes as long as a thousand allocations. */
enum { OUTSIDE_INTERVAL_MILLISECONDS = 250 };

/* NVML takes longer still, so it is asked only when the whole has changed. */
static void split_outside(int device, uint64_t outside, uint64_t reserved) {
    static _Atomic uint64_t last_split[MAX_DEVICES];
    uint64_t used;
    if (!option_value(OPTION_TRACE_FILE) ||
        atomic_exchange(&last_split[device], outside) == outside)
        return;
    struct saved_error saved = error_save();
    if (nvml_read_own_bytes(device, &used)) {
        uint64_t own = smaller(excess(used, reserved), outside);
        trace_level(TENURE_DEVICE, device, LEVEL_OUTSIDE_OWN, own);
        trace_level(TENURE_DEVICE, device, LEVEL_OUTSIDE_OTHERS, outside - own);
    }
    error_set("%s", saved.text);
}

static void follow_outside(struct account *account) {
    static _Atomic uint64_t due[MAX_DEVICES];
    uint64_t now = clock_milliseconds();
    if (now < load_relaxed(&due[account->device]))
        return;
    store_relaxed(&due[account->device], now + OUTSIDE_INTERVAL_MILLISECONDS);
    struct context *context = context_in_use(account->device);
    size_t free_bytes, total_bytes;
    if (!context || context_read_memory(context, &free_bytes, &total_bytes) != CUDA_SUCCESS)
        return;
    tenure_stats stats = account_stats(account);
    uint64_t reserved = excess(stats.reserved_bytes, stats.spilled_bytes);
    uint64_t outside = excess(total_bytes - free_bytes, reserved);
    trace_level(TENURE_DEVICE, account->device, LEVEL_OUTSIDE, outside);
    split_outside(account->device, outside, reserved);
}

/* A library's own limit, such as PyTorch's memory fraction, counts too. */
static struct bound bound_for(const struct account *account, const struct request *request) {
    const struct tenant *tenant = request->as_tenant ? tenant_find(account, request->owner) : NULL;
    uint64_t limit = smaller(pool_limit(account), tenant ? load_relaxed(&tenant->limit) : NO_LIMIT);
    uint64_t capacity = load_relaxed(&account->capacity);
    return (struct bound){smaller(limit, capacity), limit < capacity};
}

static struct account *account_for(tenure_kind kind, const struct request *request) {
    if (kind != TENURE_DEVICE || request->device != NO_DEVICE)
        return account_at(
            account_number(kind, request->device < MAX_DEVICES ? request->device : 0));
    struct range *range = range_lock(request->address);
    struct account *account = range ? range->account : NULL;
    if (account)
        lock_release(&account->lock);
    return account;
}

tenure_status observe_outcome(tenure_status status, tenure_kind kind, CUstream handle,
                              const struct request *request) {
    bool failed = status == TENURE_OUT_OF_MEMORY && !request->optional;
    struct account *account =
        (!status || failed) && trace_is_on() ? account_for(kind, request) : NULL;
    if (!account)
        return status;
    if (kind == TENURE_DEVICE)
        follow_outside(account);
    if (failed)
        trace_failure(account, handle, request, bound_for(account, request));
    else
        trace_allocation(account, handle, request, false);
    if (!failed)
        ledger_join_owner(request);
    return status;
}

SLOW_PATH static tenure_status alloc_observed(tenure_kind kind, CUstream handle,
                                              struct request *request) {
    trace_calls_under_way++;
    bool checked = trace_is_on() && option_value(OPTION_CHECK);
    /* A library is not released while it allocates, and joining late would slow its free too. */
    request->owner_waits = checked || (trace_is_on() && !request->as_tenant);
    tenure_status status =
        checked ? guard_alloc(kind, handle, request) : serve_alloc(kind, handle, request);
    observe_outcome(status, kind, handle, request);
    if (!status && kind == TENURE_DEVICE)
        marks_note_allocation(request);
    trace_calls_under_way--;
    return status;
}

/* Zero if the status names none. */
static enum misuse misuse_for(tenure_status status) {
    switch (status) {
    case TENURE_ALREADY_FREED:
        return MISUSE_REPEATED_FREE;
    case TENURE_INTERIOR_POINTER:
        return MISUSE_INTERIOR_FREE;
    case TENURE_UNKNOWN_POINTER:
        return MISUSE_UNKNOWN_FREE;
    case TENURE_FOREIGN_POINTER:
        return MISUSE_FOREIGN_FREE;
    default:
        return 0;
    }
}

static tenure_status free_plainly(uintptr_t address, uint64_t generation, CUstream handle,
                                  bool waited) {
    return waited ? serve_free_after_wait(address, generation)
                  : serve_free(address, generation, handle);
}

static tenure_status free_traced(uintptr_t address, uint64_t generation, CUstream handle,
                                 bool waited) {
    if (!trace_is_on())
        return free_plainly(address, generation, handle, waited);
    trace_calls_under_way++;
    trace_free(address, generation, handle);
    tenure_status status = option_value(OPTION_CHECK)
                               ? guard_free(address, generation, handle)
                               : free_plainly(address, generation, handle, waited);
    trace_calls_under_way--;
    return status;
}

tenure_status observe_free_if_live(uintptr_t address, uint64_t generation, CUstream handle) {
    return free_traced(address, generation, handle, false);
}

static tenure_status note_misuse(tenure_status status, uintptr_t address) {
    if (!trace_is_on())
        return status;
    struct incident incident = {misuse_for(status), address, address, .count = 1};
    if (incident.what == MISUSE_INTERIOR_FREE) {
        struct range *range;
        const struct block *block = ledger_lock_block(address, &range);
        incident.block = block ? block_address(block) : 0;
        if (block)
            lock_release(&range->account->lock);
    }
    if (incident.what)
        trace_misuse(incident);
    return status;
}

SLOW_PATH static tenure_status free_observed(uintptr_t address, uint64_t generation,
                                             CUstream handle) {
    return note_misuse(observe_free_if_live(address, generation, handle), address);
}

tenure_status observe_free_after_wait(uintptr_t address, uint64_t generation) {
    return note_misuse(free_traced(address, generation, TENURE_STREAM_UNKNOWN, true), address);
}

void observe_wrong_free(uintptr_t address, bool of_another_kind) {
    if (of_another_kind)
        ledger_count_wrong_frees(1);
    note_misuse(of_another_kind ? TENURE_FOREIGN_POINTER
                                : ledger_refuse_free(address, ANY_GENERATION),
                address);
}

tenure_status observe_alloc(tenure_kind kind, CUstream handle, struct request *request) {
    return UNLIKELY(trace_may_be_on() || load_relaxed(&discardable_scopes))
               ? alloc_observed(kind, handle, request)
               : serve_alloc(kind, handle, request);
}

tenure_status observe_free(uintptr_t address, uint64_t generation, CUstream handle) {
    return UNLIKELY(trace_may_be_on()) ? free_observed(address, generation, handle)
                                       : serve_free(address, generation, handle);
}

/* The hooks on contexts: their beginnings and ends, and access to their peers. */
#include "intercept/contexts.h"

#include "driver/gate.h"
#include "driver/quiesce.h"
#include "intercept/attach.h"
#include "intercept/counted.h"
#include "intercept/pledge.h"
#include "intercept/registered.h"
#include "intercept/surplus.h"
#include "observe/observe.h"
#include "order/watch.h"
#include "reuse/burial.h"

/* The program's references to each primary context, as far as they have been seen. */
static _Atomic int references[MAX_DEVICES];

/* A free has to know of every context that can reach its block, also of one that never allocates.
 */
static CUresult note_created(CUresult result) {
    struct context *context = result ? NULL : working_context();
    if (context)
        store_relaxed(&context->created, true);
    return result;
}

/* A context takes hundreds of megabytes of its own. */
static struct pledge pledge_on(CUdevice handle) {
    gate_pass();
    int device;
    struct account *account;
    bool known =
        !device_of_handle(handle, &device) && !account_open(TENURE_DEVICE, device, &account);
    return (struct pledge){.account = known ? account : NULL};
}

CUresult hook_context_create(context_create_call *pass_on, CUcontext *context, unsigned flags,
                             CUdevice device) {
    struct pledge pledge = pledge_on(device);
    CUresult result;
    do
        result = pass_on(context, flags, device);
    while (pledge_retry(&pledge, result));
    return note_created(result);
}

CUresult hook_context_create_bound(context_create_bound_call *pass_on, CUcontext *context,
                                   CUexecAffinityParam *bounds, int count, unsigned flags,
                                   CUdevice device) {
    struct pledge pledge = pledge_on(device);
    CUresult result;
    do
        result = pass_on(context, bounds, count, flags, device);
    while (pledge_retry(&pledge, result));
    return note_created(result);
}

CUresult hook_context_create_with(context_create_with_call *pass_on, CUcontext *context,
                                  CUctxCreateParams *parameters, unsigned flags, CUdevice device) {
    struct pledge pledge = pledge_on(device);
    CUresult result;
    do
        result = pass_on(context, parameters, flags, device);
    while (pledge_retry(&pledge, result));
    return note_created(result);
}

CUresult hook_primary_retain(primary_retain_call *pass_on, CUcontext *context, CUdevice device) {
    struct pledge pledge = pledge_on(device);
    CUresult result;
    do
        result = pass_on(context, device);
    while (pledge_retry(&pledge, result));
    struct context *record;
    int number;
    if (!result && device_of_handle(device, &number) == TENURE_OK) {
        atomic_fetch_add(&references[number], 1);
        context_of_handle(*context, &record);
    }
    return result;
}

static tenure_status free_with_context(uintptr_t address, uint64_t generation, CUstream stream) {
    if (counted_remove(address))
        return TENURE_OK;
    struct known known = known_at(address);
    tenure_status status = observe_free_if_live(address, generation, stream);
    if (!status && known.is == IN_A_BLOCK)
        surplus_add(known.account, known.bytes);
    return status;
}

static bool any_context_lives(void) {
    struct context *each = context_first();
    while (each && context_is_dead(each))
        each = context_next(each);
    return each;
}

/* Freeing a slab would wait for the work of the context that it belongs to. */
static void bury(struct context *context) {
    watch_end_context(context);
    registered_end_context(context);
    inside_driver_call = true;
    clients_end_context(context, free_with_context);
    inside_driver_call = false;
    enum need need = any_context_lives() ? PAGES_ONLY : ALL_THAT_IS_READY;
    for (struct account *each = account_first(); each; each = account_next(each)) {
        slabs_bury_the_dead(each);
        if (account_is_of(each, TENURE_DEVICE, context->device) || each->kind == TENURE_PINNED ||
            each->kind == TENURE_MANAGED)
            surplus_release(each, SIZE_MAX, need);
    }
}

/* Other threads' allocations look at every context's streams, and must not while one ends. Nothing
 * is done for a program that exits from a signal handler while it is inside Tenure. */
static struct context *close_context(struct context *context) {
    if (!context || this_thread_holds_a_lock())
        return NULL;
    context_close(context);
    return context;
}

enum end { MAY_END_IT, ENDS_IT };

static CUresult reopen(struct context *context, enum end end, CUresult result) {
    if (context && context_reopen(context, end == ENDS_IT && !result))
        bury(context);
    return result;
}

static struct context *record_of(CUcontext handle) {
    struct context *record = context_first();
    while (record && (record->handle != handle || record->primary || context_is_dead(record)))
        record = context_next(record);
    return record;
}

CUresult hook_context_destroy(context_destroy_call *pass_on, CUcontext context) {
    struct context *record = close_context(record_of(context));
    return reopen(record, ENDS_IT, pass_on(context));
}

CUresult hook_context_detach(context_detach_call *pass_on, CUcontext context) {
    struct context *record = close_context(record_of(context));
    return reopen(record, MAY_END_IT, pass_on(context));
}

/* The end of a context is taken to finish its fences, so its work is waited for. */
CUresult hook_green_destroy(green_destroy_call *pass_on, CUgreenCtx context) {
    CUcontext handle;
    struct context *record = cuda.context_of_green && !cuda.context_of_green(&handle, context)
                                 ? record_of(handle)
                                 : NULL;
    struct context_scope scope;
    if (record && context_enter(record, &scope)) {
        if (watch_synchronize(record, NULL) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
            quiesce(UINT64_C(1) << record->device);
        context_leave(&scope);
    }
    record = close_context(record);
    CUresult result = pass_on(context);
    if (record && !result)
        context_declare_dead(record);
    if (record && context_reopen(record, !result))
        watch_end_context(record);
    /* It has held a reference to its primary context, which may have been the last. */
    for (struct context *each = context_first(); each; each = context_next(each))
        if (each->primary && !context_was_found_dead(each) && context_is_dead(each))
            bury(each);
    return result;
}

struct context *live_primary(int device) {
    struct context *record = context_first();
    while (record && (record->device != device || !record->primary || context_is_dead(record)))
        record = context_next(record);
    return record;
}

/* Closing would fail other threads' calls, so it is left out where the context is sure to stay. */
CUresult hook_primary_release(primary_release_call *pass_on, CUdevice device) {
    int number;
    if (device_of_handle(device, &number) != TENURE_OK)
        return pass_on(device);
    int seen = load_relaxed(&references[number]);
    while (seen && !atomic_compare_exchange_weak(&references[number], &seen, seen - 1)) {
    }
    struct context *record = live_primary(number);
    if (seen <= 1) {
        record = close_context(record);
        return reopen(record, MAY_END_IT, pass_on(device));
    }
    CUresult result = pass_on(device);
    if (record && context_is_dead(record))
        bury(record);
    return result;
}

CUresult hook_primary_reset(primary_reset_call *pass_on, CUdevice device) {
    int number;
    struct context *record =
        device_of_handle(device, &number) == TENURE_OK ? close_context(live_primary(number)) : NULL;
    return reopen(record, ENDS_IT, pass_on(device));
}

#include "driver/context.h"

#include "base/table.h"

#include <sys/mman.h>

#define MARKER_BYTES (4 * KIB)

/* A visitor that stays longer is waiting for the context's work, as its end is about to. */
enum { CLOSING_PATIENCE_MILLISECONDS = 5000 };

enum liveness { ALIVE, DEAD, UNSURE };

DEFINE_TABLE(context_table, struct context, 1U << 20)

/* Guards changes to the list and to markers. Readers take no lock: an unlinked record keeps its
 * `next`, so a walk that stands on it still reaches the rest. */
STATIC_LOCK(contexts_lock, LOCK_CONTEXTS)
static _Atomic(struct context *) contexts;

struct context *context_at(uint32_t number) {
    return number ? TABLE_ITEM(context_table, struct context, number) : NULL;
}

struct context *context_first(void) {
    return load_acquire(&contexts);
}

struct context *context_next(const struct context *context) {
    return load_acquire(&context->next);
}

static bool is_current(const struct context *context) {
    unsigned long long id;
    return cuda.context_id(NULL, &id) == CUDA_SUCCESS && id == context->id;
}

static CUresult read_buffer_id(void *marker, unsigned long long *id) {
    return cuda.pointer_attribute(id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)marker);
}

static enum liveness ask_marker(struct context *context) {
    if (context_was_found_dead(context))
        return DEAD;
    /* The marker of one that is ending may go before its work has. */
    void *marker = load_acquire(&context->marker);
    if (!marker || atomic_load(&context->closings))
        return UNSURE;
    unsigned long long id = 0;
    CUresult result = read_buffer_id(marker, &id);
    if (result == CUDA_SUCCESS && id == context->marker_id)
        return ALIVE;
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_INVALID_VALUE)
        return UNSURE;
    atomic_store(&context->dead, true);
    return DEAD;
}

bool context_is_dead(struct context *context) {
    return !(driver_is_ready() && is_current(context)) && ask_marker(context) == DEAD;
}

/* The context is current. Without a marker it is usable only while current, until a later try. */
static void place_marker(struct context *context) {
    void *marker =
        mmap(NULL, MARKER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    store_relaxed(&context->short_of_memory, marker == MAP_FAILED);
    if (marker == MAP_FAILED)
        return;
    CUstreamCaptureMode mode = driver_relax();
    CUresult result = cuda.host_register(marker, MARKER_BYTES, CU_MEMHOSTREGISTER_PORTABLE);
    store_relaxed(&context->short_of_memory, result == CUDA_ERROR_OUT_OF_MEMORY);
    /* A registered page stays mapped even if its id is unreadable: unregistering stalls. */
    if (result)
        munmap(marker, MARKER_BYTES);
    else if (read_buffer_id(marker, &context->marker_id) == CUDA_SUCCESS)
        store_release(&context->marker, marker);
    driver_unrelax(mode);
}

static void unlink_the_dead(void) {
    _Atomic(struct context *) *link = &contexts;
    for (struct context *context; (context = load_relaxed(link));) {
        if (ask_marker(context) == DEAD) {
            store_release(link, load_relaxed(&context->next));
            munmap(load_relaxed(&context->marker), MARKER_BYTES);
        } else {
            link = &context->next;
        }
    }
}

static struct context *find(uint64_t id) {
    struct context *context = context_first();
    while (context && context->id != id)
        context = context_next(context);
    return context;
}

/* The device's primary context if it is active, else NULL. Whoever activated it keeps it alive. */
static CUresult find_primary(CUdevice device, CUcontext *primary) {
    unsigned flags;
    int active = 0;
    *primary = NULL;
    CUstreamCaptureMode mode = driver_relax();
    CUresult result = cuda.primary_state(device, &flags, &active);
    if (!result && active && !(result = cuda.primary_retain(primary, device)))
        cuda.primary_release(device);
    driver_unrelax(mode);
    return result;
}

/* Makes the record of the current context. */
static tenure_status add(uint64_t id, struct context **added) {
    CUcontext handle;
    CUdevice its_device;
    CUresult result = cuda.context_current(&handle);
    if (result || (result = cuda.context_device(&its_device)))
        return driver_fail(result, "identifying the current context");
    int device;
    tenure_status status = device_of_handle(its_device, &device);
    if (status)
        return status;
    struct context *context = context_at(table_extend(&context_table, 1));
    if (!context)
        return fail_bookkeeping();

    unlink_the_dead();
    context->id = id;
    context->handle = handle;
    CUcontext primary;
    context->primary = !find_primary(its_device, &primary) && primary == handle;
    context->device = device;
    context->number = (uint32_t)(context - TABLE_ITEM(context_table, struct context, 0));
    store_relaxed(&context->next, load_relaxed(&contexts));
    store_release(&contexts, context);
    *added = context;
    return TENURE_OK;
}

tenure_status context_current(struct context **context) {
    *context = NULL;
    unsigned long long id;
    CUresult result = cuda.context_id(NULL, &id);
    if (result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_CONTEXT_IS_DESTROYED)
        return TENURE_OK;
    if (result)
        return driver_fail(result, "cuCtxGetId");
    *context = find(id);
    if (*context && load_relaxed(&(*context)->marker))
        return TENURE_OK;

    lock_acquire(&contexts_lock);
    *context = find(id);
    tenure_status status = *context ? TENURE_OK : add(id, context);
    if (*context && !load_relaxed(&(*context)->marker))
        place_marker(*context);
    lock_release(&contexts_lock);
    return status;
}

static void pop(void) {
    CUcontext popped;
    cuda.context_pop(&popped);
}

tenure_status context_of_handle(CUcontext handle, struct context **context) {
    CUresult result = cuda.context_push(handle);
    if (result)
        return driver_fail(result, "cuCtxPushCurrent");
    tenure_status status = context_current(context);
    pop();
    if (!status && !*context)
        return fail(TENURE_DRIVER_ERROR, "the context has been destroyed");
    return status;
}

struct context *context_in_use(int device) {
    /* The list starts with the newest; the oldest is the likeliest to stay. */
    struct context *oldest = NULL;
    for (struct context *context = context_first(); context; context = context_next(context))
        if ((device == NO_DEVICE || context->device == device) && ask_marker(context) == ALIVE)
            oldest = context;
    return oldest;
}

bool context_may_live_on(int device) {
    struct context *each = context_first();
    while (each && (each->device != device || context_is_dead(each)))
        each = context_next(each);
    return each;
}

tenure_status context_choose(int device, struct context **context) {
    *context = context_in_use(device);
    if (*context)
        return TENURE_OK;
    CUdevice handle;
    tenure_status status = device_handle(device == NO_DEVICE ? 0 : device, &handle);
    if (status)
        return status;
    /* Never released, like the runtime's own reference. */
    CUcontext primary;
    CUstreamCaptureMode mode = driver_relax();
    CUresult result = cuda.primary_retain(&primary, handle);
    driver_unrelax(mode);
    return result ? driver_fail(result, "cuDevicePrimaryCtxRetain")
                  : context_of_handle(primary, context);
}

tenure_status context_successor(const struct context *dead, struct context **successor) {
    *successor = NULL;
    if (!dead->primary || !driver_is_ready())
        return TENURE_OK;
    CUdevice device;
    CUcontext primary;
    tenure_status status = device_handle(dead->device, &device);
    if (status)
        return status;
    CUresult result = find_primary(device, &primary);
    if (result)
        return driver_fail(result, "looking up the primary context");
    return primary ? context_of_handle(primary, successor) : TENURE_OK;
}

void context_close(struct context *context) {
    atomic_fetch_add(&context->closings, 1);
    uint64_t end = clock_milliseconds() + CLOSING_PATIENCE_MILLISECONDS;
    for (unsigned round = 0; atomic_load(&context->visitors) && clock_milliseconds() < end;)
        back_off(&round);
}

bool context_reopen(struct context *context, bool surely_dead) {
    if (surely_dead)
        atomic_store(&context->dead, true);
    atomic_fetch_sub(&context->closings, 1);
    return surely_dead || context_is_dead(context);
}

void context_await_reopening(const struct context *context) {
    for (unsigned round = 0; atomic_load(&context->closings) && driver_is_ready();)
        back_off(&round);
}

/* The marker stays registered in the primary context, and so must stay mapped. */
void context_declare_dead(struct context *context) {
    lock_acquire(&contexts_lock);
    atomic_store(&context->dead, true);
    store_release(&context->marker, NULL);
    lock_release(&contexts_lock);
}

static bool visit(struct context *context) {
    atomic_fetch_add(&context->visitors, 1);
    if (ask_marker(context) == ALIVE && !cuda.context_push(context->handle))
        return true;
    atomic_fetch_sub(&context->visitors, 1);
    return false;
}

bool context_enter(struct context *context, struct context_scope *scope) {
    if (!driver_is_ready())
        return false;
    scope->pushed = is_current(context) ? NULL : context;
    if (scope->pushed && !visit(context))
        return false;
    scope->mode = driver_relax();
    return true;
}

void context_leave(const struct context_scope *scope) {
    driver_unrelax(scope->mode);
    if (!scope->pushed)
        return;
    pop();
    atomic_fetch_sub(&scope->pushed->visitors, 1);
}

CUresult context_read_memory(struct context *context, size_t *free_bytes, size_t *total_bytes) {
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return CUDA_ERROR_INVALID_CONTEXT;
    CUresult result = cuda.memory_info(free_bytes, total_bytes);
    context_leave(&scope);
    return result;
}

tenure_status context_fail(const struct context *context) {
    if (!load_acquire(&context->marker) && load_relaxed(&context->short_of_memory))
        return fail(TENURE_OUT_OF_MEMORY,
                    "the context on device %d can be used only while it is current: no page could "
                    "be pinned to watch it. Free host memory, or raise `ulimit -l`",
                    context->device);
    return fail(TENURE_DRIVER_ERROR,
                "the context on device %d cannot be made current: it has been destroyed, or a "
                "kernel has faulted in it",
                context->device);
}

/* The hooks on frees that wait for the device. */
#include "intercept/free.h"

#include "backing/transport.h"
#include "driver/quiesce.h"
#include "intercept/attach.h"
#include "intercept/counted.h"
#include "intercept/surplus.h"
#include "intercept/waits.h"
#include "observe/observe.h"
#include "order/watch.h"
#include "pool/pool.h"

/* Synchronizing would break the capture whatever its mode. A free of the driver's own breaks it
 * just where the program's would have, and gives the same error. */
static CUresult wait_beside_capture(int device, bool *covered) {
    CUdeviceptr probe;
    CUresult result = cuda.memory_alloc(&probe, 1);
    if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        return result;
    if (!result) {
        CUstreamCaptureMode mode = driver_relax();
        cuda.memory_free(probe);
        driver_unrelax(mode);
    }
    *covered &= quiesce(UINT64_C(1) << device);
    return CUDA_SUCCESS;
}

/* Without the stand-in, a capture may be going on at any time. */
static CUresult wait_in(struct context *context) {
    if (!watch_is_on())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return CUDA_ERROR_INVALID_CONTEXT;
    struct wait wait;
    wait_begin(&wait, context);
    CUresult result = watch_synchronize(context, NULL);
    if (!result)
        wait_end(&wait);
    context_leave(&scope);
    return result;
}

CUresult free_wait(const struct known *block, bool *covered) {
    int device = block->account->device;
    uint64_t reach = device_reach(device);
    /* An import is waited for on the device that opened it. */
    if (device == NO_DEVICE || block->is == IMPORTED)
        device = block->context ? block->context->device : 0;
    *covered = true;
    bool beside_capture = false;
    for (struct context *each = context_first(); each; each = context_next(each)) {
        if (context_was_found_dead(each) || !(reach >> each->device & 1))
            continue;
        CUresult result = each->device == device ? wait_in(each) : CUDA_ERROR_INVALID_CONTEXT;
        if (result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
            beside_capture = true;
        else if (result && result != CUDA_ERROR_INVALID_CONTEXT && each == block->context)
            return result;
        else if (result)
            *covered = false;
    }
    return beside_capture ? wait_beside_capture(device, covered) : CUDA_SUCCESS;
}

CUresult free_after_device(const struct known *block, uintptr_t address) {
    /* The thread's context joins those that are known, if it is new. */
    unsigned long long id;
    struct context *current;
    CUresult result = cuda.context_id(NULL, &id);
    if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_DEINITIALIZED)
        return result;
    bool covered = true; /* for a stream-ordered block, that is the caller's duty */
    if (!known_is_ordered(block)) {
        bool known = result == CUDA_ERROR_INVALID_CONTEXT || context_current(&current) == TENURE_OK;
        if ((result = free_wait(block, &covered)))
            return result;
        covered &= known;
    }
    uint64_t generation = block->is == IN_THE_HEAP ? ANY_GENERATION : block->generation;
    inside_driver_call = true;
    tenure_status status = covered ? observe_free_after_wait(address, generation)
                                   : observe_free(address, generation, TENURE_STREAM_UNKNOWN);
    inside_driver_call = false;
    if (status)
        return CUDA_ERROR_INVALID_VALUE;
    if (block->is == IN_A_BLOCK && !known_is_ordered(block))
        surplus_after_free(block->account, block->bytes);
    return CUDA_SUCCESS;
}

/* The count goes first, since the driver may hand the address to another thread at once. But the
 * memory stays on the card while the driver waits for the device, and so keeps its room. */
struct pledge free_begin_passing_on(const struct known *known, uintptr_t address) {
    struct pledge pledge = {0};
    if (known->is == PASSED_ON && known->start == address)
        counted_trade(address, &pledge);
    return pledge;
}

CUresult free_end_passing_on(const struct known *known, uintptr_t address, struct pledge *pledge,
                             CUresult result) {
    if (result && known->is == PASSED_ON && known->start == address)
        counted_add_block(known->client->manner, known->account->kind, known->account->device,
                          address, known->bytes, NULL);
    pledge_close(pledge);
    if (result == CUDA_ERROR_INVALID_VALUE && address)
        observe_wrong_free(address, known->start == address);
    return result;
}

static bool is_the_drivers(const struct known *known) {
    return known->is == THE_DRIVERS || known->is == PASSED_ON;
}

static CUresult free_or_refuse(const struct known *known, uintptr_t address, bool pinned) {
    bool whole = known->is == IN_THE_HEAP || (known->is != IN_NO_BLOCK && known->start == address);
    if (whole && known->is != IMPORTED && pinned == (known->account->kind == TENURE_PINNED))
        return free_after_device(known, address);
    observe_wrong_free(address, whole);
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult hook_free(free_call *pass_on, CUdeviceptr block) {
    if (own_slab_call)
        return pass_on(block);
    struct known known = known_at(block);
    if (!is_the_drivers(&known))
        return free_or_refuse(&known, block, false);
    struct pledge pledge = free_begin_passing_on(&known, block);
    return free_end_passing_on(&known, block, &pledge, pass_on(block));
}

CUresult hook_free_host(free_host_call *pass_on, void *block) {
    uintptr_t address = (uintptr_t)block;
    struct known known = known_at(address);
    if (!is_the_drivers(&known))
        return free_or_refuse(&known, address, true);
    struct pledge pledge = free_begin_passing_on(&known, address);
    return free_end_passing_on(&known, address, &pledge, pass_on(block));
}

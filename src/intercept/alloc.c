/* The hooks on allocations that are ready for any stream at once, and that die with their context.
 */
#include "intercept/alloc.h"

#include "backing/transport.h"
#include "base/options.h"
#include "growth/source.h"
#include "intercept/attach.h"
#include "intercept/contexts.h"
#include "intercept/counted.h"
#include "intercept/library.h"
#include "intercept/pledge.h"
#include "intercept/surplus.h"
#include "order/watch.h"

/* The driver starts a block on a page of its own if it is larger than half of one. */
#define DRIVERS_PAGE (2 * MIB)

static _Atomic bool managed_is_passed_on;

void alloc_stop_serving_managed(void) {
    store_relaxed(&managed_is_passed_on, true);
}

/* One call, from the decision to serve it to its count. */
struct call {
    tenure_kind kind;
    size_t bytes;
    bool servable; /* as far as its context goes */
    struct manner manner;
    struct pledge pledge;
    uintptr_t address; /* if it has been served */
};

static struct call call_from(const void *caller, tenure_kind kind, size_t bytes) {
    struct context *current = working_context();
    bool servable = current && context_is_served(current);
    return (struct call){.kind = kind,
                         .bytes = bytes,
                         .servable = servable,
                         .manner = {.library = library_of(caller, EXACTLY),
                                    .context = servable ? current : home_context()}};
}

/* In a pool of slabs, that would take one more page for each block, and count against the limit. */
static bool starts_on_a_page(const struct call *call) {
    struct account *account;
    const struct backing *backing;
    int device = call->manner.context->device;
    if (call->kind == TENURE_PINNED || call->bytes <= DRIVERS_PAGE / 2)
        return false;
    return call->kind == TENURE_MANAGED ||
           (!account_open(call->kind, device, &account) &&
            !source_open(account, 0, device, &backing) && backing->pages);
}

static tenure_status serve(struct call *call) {
    struct request request = request_as_driver(call->bytes, NO_DEVICE);
    if (starts_on_a_page(call))
        request.alignment = DRIVERS_PAGE;
    tenure_status status = alloc_for(call->manner, call->kind, TENURE_STREAM_UNKNOWN, &request);
    if (status)
        return status;
    surplus_take(account_at(account_number(call->kind, call->manner.context->device)), call->bytes);
    call->address = request.address;
    return TENURE_OK;
}

/* During a capture, that is certain only in relaxed mode, in which PyTorch makes its graphs' pools.
 */
static bool is_allowed_now(void) {
    if (!watch_sees_capture(NULL))
        return true;
    CUstreamCaptureMode mode = driver_relax();
    driver_unrelax(mode);
    return mode == CU_STREAM_CAPTURE_MODE_RELAXED;
}

/* Serves the call, refuses it, or leaves it with room for being passed on. Whether a call is
 * allowed during a capture is for the driver to say, and so is the error for anything but a lack of
 * memory. UCX takes the free of a block in a slab for that of the whole slab. */
static CUresult begin(struct call *call, bool can_be_served) {
    struct context *context = call->manner.context;
    if (!context || !call->bytes)
        return CUDA_SUCCESS;
    if (can_be_served && call->servable && is_allowed_now() && !transport_look()) {
        tenure_status status = serve(call);
        if (!status || status == TENURE_OUT_OF_MEMORY)
            return result_for(status);
    }
    return pledge_open(&call->pledge, call->kind, context->device, call->bytes)
               ? CUDA_SUCCESS
               : counted_outcome(call->manner, call->kind, context->device, call->bytes,
                                 CUDA_ERROR_OUT_OF_MEMORY);
}

static CUresult end(struct call *call, CUresult result, uintptr_t address) {
    struct context *context = call->manner.context;
    if (!context)
        return result;
    if (!result && address)
        counted_add_block(call->manner, call->kind, context->device, address, call->bytes,
                          &call->pledge);
    pledge_close(&call->pledge);
    return counted_outcome(call->manner, call->kind, context->device, call->bytes, result);
}

SLOW_PATH static bool settings_need_the_pool(void) {
    return option_value(OPTION_DEVICE_BACKING) != BACKING_AUTO ||
           option_value(OPTION_SPILL) != SPILL_OFF || option_value(OPTION_CHECK) != CHECK_OFF ||
           option_value(OPTION_PAUSE_IDLE) != NO_LIMIT;
}

/* Between devices that are no peers, the driver makes every kind of copy only for its own blocks.
 * And only the driver knows of all such copies that the free of a block has to wait for. */
static bool suits_the_machine(const struct call *call) {
    return LIKELY(!call->servable || !device_has_strangers(call->manner.context->device)) ||
           settings_need_the_pool();
}

CUresult hook_alloc(alloc_call *pass_on, const void *caller, CUdeviceptr *block, size_t bytes) {
    if (!block || own_slab_call)
        return pass_on(block, bytes);
    struct call call = call_from(caller, TENURE_DEVICE, bytes);
    CUresult result = begin(&call, suits_the_machine(&call));
    if (call.address)
        *block = call.address;
    if (result || call.address)
        return result;
    do
        result = pass_on(block, bytes);
    while (pledge_retry(&call.pledge, result));
    return end(&call, result, result ? 0 : *block);
}

CUresult hook_alloc_pitched(alloc_pitched_call *pass_on, const void *caller, CUdeviceptr *block,
                            size_t *pitch, size_t width, size_t height, unsigned element) {
    size_t row = round_up(smaller(width, BLOCK_MAX_BYTES), DRIVERS_ALIGNMENT);
    size_t bytes;
    if (!block || !pitch || __builtin_mul_overflow(row, height, &bytes) ||
        (element != 4 && element != 8 && element != 16))
        return pass_on(block, pitch, width, height, element);
    struct call call = call_from(caller, TENURE_DEVICE, bytes);
    CUresult result = begin(&call, row <= INT32_MAX && suits_the_machine(&call));
    if (call.address) {
        *block = call.address;
        *pitch = row;
    }
    if (result || call.address)
        return result;
    do
        result = pass_on(block, pitch, width, height, element);
    while (pledge_retry(&call.pledge, result));
    if (!result)
        call.bytes = *pitch * height;
    return end(&call, result, result ? 0 : *block);
}

static bool device_has(const struct call *call, CUdevice_attribute attribute) {
    return call->manner.context && device_attribute(call->manner.context->device, attribute);
}

/* Where the CPU may not touch managed memory while kernels run, who may is decided for whole
 * allocations, and so for all blocks of a slab. */
CUresult hook_alloc_managed(alloc_managed_call *pass_on, const void *caller, CUdeviceptr *block,
                            size_t bytes, unsigned flags) {
    if (!block || own_slab_call)
        return pass_on(block, bytes, flags);
    struct call call = call_from(caller, TENURE_MANAGED, bytes);
    CUresult result =
        begin(&call, flags == CU_MEM_ATTACH_GLOBAL && !load_relaxed(&managed_is_passed_on) &&
                         device_has(&call, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS));
    if (call.address)
        *block = call.address;
    if (result || call.address)
        return result;
    do
        result = pass_on(block, bytes, flags);
    while (pledge_retry(&call.pledge, result));
    return end(&call, result, result ? 0 : *block);
}

/* Tenure's pinned memory is registered, and that has one address for both sides only on some
 * devices. */
static CUresult begin_pinned(struct call *call, unsigned flags) {
    call->manner.host_flags = flags;
    return begin(call,
                 !(flags & ~(unsigned)(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)) &&
                     device_has(call, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM));
}

CUresult hook_host_alloc(host_alloc_call *pass_on, const void *caller, void **block, size_t bytes,
                         unsigned flags) {
    if (!block)
        return pass_on(block, bytes, flags);
    struct call call = call_from(caller, TENURE_PINNED, bytes);
    CUresult result = begin_pinned(&call, flags);
    if (call.address)
        *block = (void *)call.address;
    if (result || call.address)
        return result;
    do
        result = pass_on(block, bytes, flags);
    while (pledge_retry(&call.pledge, result));
    return end(&call, result, result ? 0 : (uintptr_t)*block);
}

CUresult hook_alloc_host(alloc_host_call *pass_on, const void *caller, void **block, size_t bytes) {
    if (!block)
        return pass_on(block, bytes);
    struct call call = call_from(caller, TENURE_PINNED, bytes);
    CUresult result = begin_pinned(&call, 0);
    if (call.address)
        *block = (void *)call.address;
    if (result || call.address)
        return result;
    do
        result = pass_on(block, bytes);
    while (pledge_retry(&call.pledge, result));
    return end(&call, result, result ? 0 : (uintptr_t)*block);
}

#include "transfer/crossing.h"

#include "backing/backing.h"
#include "growth/peers.h"
#include "order/watch.h"
#include "outside/adopt.h"

struct shore shore_in_pages(uintptr_t address) {
    struct shore shore = {.device = NO_DEVICE};
    struct range *range = address ? range_lock_beneath(address) : NULL;
    if (!range)
        return shore;
    if (range->account->kind == TENURE_DEVICE && !range->context &&
        (range->imported || !adopt_holds(range)))
        shore = (struct shore){.device = range->account->device, .in_pages = true};
    lock_release(&range->account->lock);
    return shore;
}

struct shore shore_at(uintptr_t address) {
    struct shore shore = shore_in_pages(address);
    if (shore.in_pages || !address)
        return shore;
    struct inquiry inquiry;
    tenure_address_info info = ledger_ask_driver(address, &inquiry);
    if (info.kind == TENURE_DEVICE && info.device >= 0 && info.device < MAX_DEVICES)
        shore = (struct shore){.device = info.device, .context = inquiry.context};
    return shore;
}

static bool is_within_reach(const struct crossing *crossing, struct shore shore) {
    return !crossing_leaves_device(crossing, shore) ||
           (shore.in_pages && access_is_open(shore.device, crossing->context->device));
}

static bool has_no_context(struct shore shore) {
    return shore.device != NO_DEVICE && !shore.context;
}

bool crossing_is_plain(const struct crossing *crossing) {
    return (is_within_reach(crossing, crossing->to) && is_within_reach(crossing, crossing->from)) ||
           (!has_no_context(crossing->to) && !has_no_context(crossing->from));
}

static bool open_pages(const struct crossing *crossing, struct shore shore) {
    if (!crossing_leaves_device(crossing, shore))
        return true;
    return shore.in_pages ? peers_try(shore.device, crossing->context->device)
                          : devices_are_peers(shore.device, crossing->context->device);
}

bool crossing_open_pages(const struct crossing *crossing) {
    return open_pages(crossing, crossing->to) && open_pages(crossing, crossing->from);
}

static CUresult mark(struct context *context, CUstream stream, CUevent *event) {
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return CUDA_ERROR_INVALID_CONTEXT;
    CUresult result = cuda.event_create(event, CU_EVENT_DISABLE_TIMING);
    if (!result && (result = cuda.event_record(*event, stream)))
        cuda.event_destroy(*event);
    context_leave(&scope);
    return result;
}

CUresult crossing_order(struct context *later_context, CUstream later,
                        struct context *earlier_context, CUstream earlier) {
    CUevent event;
    CUresult result = mark(earlier_context, earlier, &event);
    if (result)
        return result;
    struct context_scope scope;
    result = CUDA_ERROR_INVALID_CONTEXT;
    if (context_enter(later_context, &scope)) {
        result = cuda.stream_wait_event(later, event, 0);
        context_leave(&scope);
    }
    cuda.event_destroy(event);
    return result;
}

/* One stream of a detour. */
struct leg {
    struct context *context;
    CUstream stream;
    struct context_scope scope;
};

/* Leaves the leg's context current, and its stream behind the work of the leg before. */
static CUresult begin_leg(struct leg *leg, const struct leg *before) {
    if (!context_enter(leg->context, &leg->scope))
        return CUDA_ERROR_INVALID_CONTEXT;
    CUresult result = cuda.stream_create(&leg->stream, CU_STREAM_NON_BLOCKING);
    if (!result &&
        (result = crossing_order(leg->context, leg->stream, before->context, before->stream)))
        cuda.stream_destroy(leg->stream);
    if (result)
        context_leave(&leg->scope);
    return result;
}

/* If the stream before cannot be made to wait, the host does. */
static CUresult end_leg(const struct leg *leg, const struct leg *before) {
    CUresult result = crossing_order(before->context, before->stream, leg->context, leg->stream);
    if (result)
        result = cuda.stream_synchronize(leg->stream);
    cuda.stream_destroy(leg->stream);
    context_leave(&leg->scope);
    return result;
}

/* Gives device memory a context to be reached through. That of host memory is the stream's. */
static CUresult find_home(const struct crossing *crossing, struct shore *shore,
                          struct context **home) {
    *home = crossing->context;
    tenure_status status = TENURE_OK;
    if (crossing_leaves_device(crossing, *shore))
        status = shore->context ? context_of_handle(shore->context, home)
                                : context_choose(shore->device, home);
    if (status)
        return status == TENURE_OUT_OF_MEMORY ? CUDA_ERROR_OUT_OF_MEMORY
                                              : CUDA_ERROR_INVALID_CONTEXT;
    if (!shore->context)
        shore->context = (*home)->handle;
    return CUDA_SUCCESS;
}

CUresult crossing_detour(const struct crossing *crossing, crossing_step *step,
                         const void *argument) {
    struct crossing detour = *crossing;
    struct context *homes[2];
    CUresult result = find_home(crossing, &detour.to, &homes[0]);
    if (result || (result = find_home(crossing, &detour.from, &homes[1])))
        return result;

    for (size_t i = 0; i < COUNT_OF(homes) && crossing->in_capture; i++)
        watch_before_capturing(homes[i]);
    struct leg legs[1 + COUNT_OF(homes)] = {
        {.context = crossing->context, .stream = crossing->stream}};
    struct leg *last = legs;
    for (size_t i = 0; i < COUNT_OF(homes) && !result; i++) {
        if (homes[i] == crossing->context || homes[i] == last->context)
            continue;
        last[1].context = homes[i];
        if (!(result = begin_leg(last + 1, last)))
            last++;
    }
    detour.context = last->context;
    detour.stream = last->stream;
    if (!result)
        result = step(&detour, argument);
    for (; last > legs; last--) {
        CUresult ended = end_leg(last, last - 1);
        result = result ? result : ended;
    }
    for (size_t i = 0; i < COUNT_OF(homes) && crossing->in_capture; i++)
        watch_after_capturing(homes[i]);
    return result;
}

CUresult crossing_carry(const struct crossing *detour, uintptr_t target, uintptr_t source,
                        size_t bytes) {
    if (!crossing_joins_devices(detour))
        return cuda.copy_async(target, source, bytes, detour->stream);
    return cuda.copy_peer_async(target, detour->to.context, source, detour->from.context, bytes,
                                detour->stream);
}

struct stretch {
    uintptr_t target, source;
    size_t bytes;
};

static CUresult carry_stretch(const struct crossing *detour, const void *argument) {
    const struct stretch *stretch = argument;
    return crossing_carry(detour, stretch->target, stretch->source, stretch->bytes);
}

CUresult crossing_copy(uintptr_t target, uintptr_t source, size_t bytes, struct context *context,
                       CUstream stream) {
    struct crossing crossing = {
        .to = shore_at(target), .from = shore_at(source), .context = context, .stream = stream};
    return crossing_is_plain(&crossing) ? cuda.copy_async(target, source, bytes, stream)
                                        : crossing_detour(&crossing, carry_stretch,
                                                          &(struct stretch){target, source, bytes});
}

#include "transfer/bridge.h"

#include "base/options.h"
#include "growth/source.h"
#include "observe/observe.h"

static CUresult carry_plainly(const struct crossing *detour, const void *argument) {
    const struct cargo *cargo = argument;
    return cargo->box ? cuda.copy_3d_async(cargo->box, detour->stream)
                      : cuda.copy_async(cargo->target, cargo->source, cargo->bytes, detour->stream);
}

static CUresult queue_half(const struct crossing *half, const struct cargo *cargo) {
    return crossing_is_plain(half) ? carry_plainly(half, cargo)
                                   : crossing_detour(half, carry_plainly, cargo);
}

/* In the pinned block, a box's rows lie one after the other. `end` is dst or src. */
#define PACK(box, end, pinned)                                                                     \
    ((box).end##MemoryType = CU_MEMORYTYPE_HOST, (box).end##Host = (void *)(pinned),               \
     (box).end##XInBytes = (box).end##Y = (box).end##Z = 0, (box).end##Pitch = (box).WidthInBytes, \
     (box).end##Height = (box).Height)

static CUresult download(struct crossing half, struct cargo cargo, uintptr_t pinned) {
    CUDA_MEMCPY3D box;
    half.to = (struct shore){.device = NO_DEVICE};
    cargo.target = pinned;
    if (cargo.box) {
        box = *cargo.box;
        PACK(box, dst, pinned);
        cargo.box = &box;
    }
    return queue_half(&half, &cargo);
}

static CUresult upload(struct crossing half, struct cargo cargo, uintptr_t pinned) {
    CUDA_MEMCPY3D box;
    half.from = (struct shore){.device = NO_DEVICE};
    cargo.source = pinned;
    if (cargo.box) {
        box = *cargo.box;
        PACK(box, src, pinned);
        cargo.box = &box;
    }
    return queue_half(&half, &cargo);
}

/* On a stream of its own, which has no other work to wait for. */
static CUresult download_now(struct crossing half, struct cargo cargo, uintptr_t pinned) {
    struct context_scope scope;
    if (!context_enter(half.context, &scope))
        return CUDA_ERROR_INVALID_CONTEXT;
    CUresult result = cuda.stream_create(&half.stream, CU_STREAM_NON_BLOCKING);
    if (!result) {
        result = download(half, cargo, pinned);
        CUresult waited = cuda.stream_synchronize(half.stream);
        result = result ? result : waited;
        cuda.stream_destroy(half.stream);
    }
    context_leave(&scope);
    return result;
}

static tenure_status pin_in(uint32_t flavour, size_t bytes, CUstream stream,
                            struct request *request) {
    *request = request_for(bytes);
    request->optional = true;
    request->flavour = flavour;
    return observe_alloc(TENURE_PINNED, stream, request);
}

/* It waits for nothing, and passes the limit only if the usual pool has no room under that. */
static tenure_status pin(size_t bytes, CUstream stream, struct request *request) {
    tenure_status status = pin_in(0, bytes, stream, request);
    return status == TENURE_OUT_OF_MEMORY && option_value(OPTION_PINNED_LIMIT) != NO_LIMIT
               ? pin_in(FLAVOUR_STAGING, bytes, stream, request)
               : status;
}

typedef CUresult first_half(struct crossing half, struct cargo cargo, uintptr_t pinned);

/* The block is freed on the stream, so it lasts until the second half has run, or the graph ends.
 */
static CUresult cross(const struct crossing *crossing, const struct cargo *cargo,
                      first_half *first) {
    const CUDA_MEMCPY3D *box = cargo->box;
    size_t bytes = cargo->bytes;
    if (box && (__builtin_mul_overflow(box->WidthInBytes, box->Height, &bytes) ||
                __builtin_mul_overflow(bytes, box->Depth, &bytes)))
        return CUDA_ERROR_INVALID_VALUE;
    if (!bytes)
        return CUDA_SUCCESS;
    struct request request;
    tenure_status status = pin(bytes, crossing->stream, &request);
    if (status)
        return status == TENURE_OUT_OF_MEMORY ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
    CUresult result = first(*crossing, *cargo, request.address);
    if (!result)
        result = upload(*crossing, *cargo, request.address);
    observe_free(request.address, request.generation, crossing->stream);
    return result;
}

CUresult bridge_capture(const struct crossing *crossing, const struct cargo *cargo) {
    return bridge_is_needed(crossing, cargo) ? cross(crossing, cargo, download)
                                             : crossing_detour(crossing, carry_plainly, cargo);
}

CUresult bridge_read_now(const struct crossing *crossing, const struct cargo *cargo) {
    return cross(crossing, cargo, download_now);
}

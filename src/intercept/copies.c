/* The hooks on copies. A program may copy between any two devices' allocations with a plain call,
 * which mapped pages do not allow by themselves: see transfer/crossing.h. */
#include "intercept/copies.h"

#include "intercept/work.h"
#include "order/capture.h"
#include "order/stream.h"
#include "transfer/bridge.h"

/* Whether the copy touches Tenure's pages, and a device other than its stream's. */
static bool survey(const struct cargo *cargo, CUstream stream, struct crossing *crossing) {
    if (!device_has_company())
        return false;
    const CUDA_MEMCPY3D *box = cargo->box;
    if (box ? !box->WidthInBytes || !box->Height || !box->Depth : !cargo->bytes)
        return false;
    uintptr_t target = cargo->to_host ? 0 : cargo->target;
    uintptr_t source = cargo->from_host ? 0 : cargo->source;
    *crossing = (struct crossing){
        .to = shore_in_pages(target), .from = shore_in_pages(source), .stream = stream};
    if ((!crossing->to.in_pages && !crossing->from.in_pages) ||
        stream_context(stream, &crossing->context) != TENURE_OK || !crossing->context)
        return false;
    if (!crossing->to.in_pages)
        crossing->to = shore_at(target);
    if (!crossing->from.in_pages)
        crossing->from = shore_at(source);
    return crossing_leaves_device(crossing, crossing->to) ||
           crossing_leaves_device(crossing, crossing->from);
}

bool copies_survey(CUdeviceptr target, CUdeviceptr source, CUstream stream,
                   struct crossing *crossing) {
    return survey(&(struct cargo){.target = target, .source = source, .bytes = 1}, stream,
                  crossing);
}

/* The driver's structures for copies name these fields alike. `end` is dst or src. */
#define ROWS_AT(copy, end)                                                                         \
    .end##XInBytes = (copy)->end##XInBytes, .end##Y = (copy)->end##Y,                              \
    .end##MemoryType = (copy)->end##MemoryType, .end##Host = (copy)->end##Host,                    \
    .end##Device = (copy)->end##Device, .end##Array = (copy)->end##Array,                          \
    .end##Pitch = (copy)->end##Pitch
#define ROWS(copy)                                                                                 \
    ROWS_AT(copy, dst), ROWS_AT(copy, src), .WidthInBytes = (copy)->WidthInBytes,                  \
                                            .Height = (copy)->Height

static bool avoids_the_host(const struct crossing *crossing, const struct cargo *cargo) {
    return crossing_joins_devices(crossing) || cargo_has_array(cargo);
}

static CUresult carry_box(const struct crossing *detour, const struct cargo *cargo) {
    const CUDA_MEMCPY3D *box = cargo->box;
    if (!avoids_the_host(detour, cargo))
        return cuda.copy_3d_async(box, detour->stream);
    CUDA_MEMCPY3D_PEER between = {ROWS(box),
                                  .dstZ = box->dstZ,
                                  .srcZ = box->srcZ,
                                  .dstHeight = box->dstHeight,
                                  .srcHeight = box->srcHeight,
                                  .dstContext = detour->to.context,
                                  .srcContext = detour->from.context,
                                  .Depth = box->Depth};
    return cuda.copy_3d_peer_async(&between, detour->stream);
}

static CUresult carry(const struct crossing *detour, const void *argument) {
    const struct cargo *cargo = argument;
    return cargo->box ? carry_box(detour, cargo)
                      : crossing_carry(detour, cargo->target, cargo->source, cargo->bytes);
}

/* ---- The calls that name a stream ----------------------------------------------------------- */

/* False if the call is to be passed on. */
static bool queue(struct cargo cargo, CUstream stream, CUresult *result) {
    struct crossing crossing;
    work_note_copy(cargo.target, cargo.source, cargo.bytes, stream);
    if (!survey(&cargo, stream, &crossing) || crossing_is_plain(&crossing))
        return false;
    crossing.in_capture = capture_involves(stream);
    if (crossing.in_capture && (crossing_open_pages(&crossing) || !capture_is_active(stream)))
        return false;
    *result = crossing.in_capture ? bridge_capture(&crossing, &cargo)
                                  : crossing_detour(&crossing, carry, &cargo);
    return true;
}

/* ---- Those that name none ------------------------------------------------------------------- */

/* Of the current context. The legacy stream covers the thread's own, but would break a capture. */
static CUstream default_stream(void) {
    return capture_involves(CU_STREAM_LEGACY) ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

static bool makes_copies_synchronous(void) {
    unsigned flags;
    return cuda.context_flags && !cuda.context_flags(&flags) && flags & CU_CTX_SYNC_MEMOPS;
}

enum moment { BEFORE_THE_COPY, AFTER_THE_COPY };

/* CUDA puts such a copy in order with the default streams of both devices, but cannot for pages,
 * which have no context. Sets `waits` if one of the contexts wants the host to wait too. */
static CUresult join_devices(const struct crossing *crossing, enum moment moment, bool *waits) {
    CUresult result = CUDA_SUCCESS;
    for (struct context *each = context_first(); each && !result; each = context_next(each)) {
        struct context_scope scope;
        if (each->device == crossing->context->device ||
            (each->device != crossing->to.device && each->device != crossing->from.device) ||
            !context_enter(each, &scope))
            continue;
        CUstream other = default_stream();
        *waits |= makes_copies_synchronous();
        if (!capture_involves(other))
            result = moment == BEFORE_THE_COPY
                         ? crossing_order(crossing->context, crossing->stream, each, other)
                         : crossing_order(each, other, crossing->context, crossing->stream);
        context_leave(&scope);
    }
    return result;
}

/* False if the call is to be passed on. */
static bool perform(struct cargo cargo, CUresult *result) {
    struct crossing crossing;
    work_note_copy(cargo.target, cargo.source, cargo.bytes, NULL);
    if (!survey(&cargo, CU_STREAM_LEGACY, &crossing) ||
        capture_involves(crossing.stream = default_stream()))
        return false;
    bool waits = !avoids_the_host(&crossing, &cargo) || makes_copies_synchronous();
    if ((*result = join_devices(&crossing, BEFORE_THE_COPY, &waits)))
        return true;
    if (!crossing_is_plain(&crossing))
        *result = crossing_detour(&crossing, carry, &cargo);
    else if (cargo.box)
        *result = cuda.copy_3d_async(cargo.box, crossing.stream);
    else
        *result = cuda.copy_async(cargo.target, cargo.source, cargo.bytes, crossing.stream);
    if (!*result)
        *result = waits ? cuda.stream_synchronize(crossing.stream)
                        : join_devices(&crossing, AFTER_THE_COPY, &waits);
    return true;
}

/* ---- The hooks ------------------------------------------------------------------------------ */

static struct cargo run_of(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
    return (struct cargo){.target = target, .source = source, .bytes = bytes};
}

static struct cargo upload_of(CUdeviceptr target, const void *source, size_t bytes) {
    return (struct cargo){
        .target = target, .source = (uintptr_t)source, .bytes = bytes, .from_host = true};
}

static struct cargo download_of(void *target, CUdeviceptr source, size_t bytes) {
    return (struct cargo){
        .target = (uintptr_t)target, .source = source, .bytes = bytes, .to_host = true};
}

static struct cargo box_of(const CUDA_MEMCPY3D *box) {
    if (!box)
        return (struct cargo){0};
    return (struct cargo){.target = has_device_address(box->dstMemoryType) ? box->dstDevice : 0,
                          .source = has_device_address(box->srcMemoryType) ? box->srcDevice : 0,
                          .box = box};
}

/* As a box of one layer, which is written to `box`. */
static struct cargo rows_of(const CUDA_MEMCPY2D *rows, CUDA_MEMCPY3D *box) {
    if (!rows)
        return (struct cargo){0};
    *box = (CUDA_MEMCPY3D){ROWS(rows), .dstHeight = rows->dstY + rows->Height,
                           .srcHeight = rows->srcY + rows->Height, .Depth = 1};
    return box_of(box);
}

CUresult hook_copy(copy_call *pass_on, CUdeviceptr target, CUdeviceptr source, size_t bytes) {
    CUresult result;
    return perform(run_of(target, source, bytes), &result) ? result
                                                           : pass_on(target, source, bytes);
}

CUresult hook_copy_async(copy_async_call *pass_on, CUdeviceptr target, CUdeviceptr source,
                         size_t bytes, CUstream stream) {
    CUresult result;
    return queue(run_of(target, source, bytes), stream, &result)
               ? result
               : pass_on(target, source, bytes, stream);
}

CUresult hook_upload(upload_call *pass_on, CUdeviceptr target, const void *source, size_t bytes) {
    CUresult result;
    return perform(upload_of(target, source, bytes), &result) ? result
                                                              : pass_on(target, source, bytes);
}

CUresult hook_upload_async(upload_async_call *pass_on, CUdeviceptr target, const void *source,
                           size_t bytes, CUstream stream) {
    CUresult result;
    return queue(upload_of(target, source, bytes), stream, &result)
               ? result
               : pass_on(target, source, bytes, stream);
}

CUresult hook_download(download_call *pass_on, void *target, CUdeviceptr source, size_t bytes) {
    CUresult result;
    return perform(download_of(target, source, bytes), &result) ? result
                                                                : pass_on(target, source, bytes);
}

CUresult hook_download_async(download_async_call *pass_on, void *target, CUdeviceptr source,
                             size_t bytes, CUstream stream) {
    CUresult result;
    return queue(download_of(target, source, bytes), stream, &result)
               ? result
               : pass_on(target, source, bytes, stream);
}

CUresult hook_copy_2d(copy_2d_call *pass_on, const CUDA_MEMCPY2D *rows) {
    CUresult result;
    CUDA_MEMCPY3D box;
    return perform(rows_of(rows, &box), &result) ? result : pass_on(rows);
}

CUresult hook_copy_2d_async(copy_2d_async_call *pass_on, const CUDA_MEMCPY2D *rows,
                            CUstream stream) {
    CUresult result;
    CUDA_MEMCPY3D box;
    return queue(rows_of(rows, &box), stream, &result) ? result : pass_on(rows, stream);
}

bool copies_perform_box(const CUDA_MEMCPY3D *box, CUresult *result) {
    return perform(box_of(box), result);
}

CUresult hook_copy_3d(copy_3d_call *pass_on, const CUDA_MEMCPY3D *box) {
    CUresult result;
    return perform(box_of(box), &result) ? result : pass_on(box);
}

CUresult hook_copy_3d_async(copy_3d_async_call *pass_on, const CUDA_MEMCPY3D *box,
                            CUstream stream) {
    CUresult result;
    return queue(box_of(box), stream, &result) ? result : pass_on(box, stream);
}

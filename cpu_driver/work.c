#include "work.h"

#include "control.h"
#include "device.h"
#include "host.h"
#include "pool.h"
#include "region.h"
#include "stream.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Work touches this much at a time, so that an unmap can overtake it as it can on a GPU. */
    CHUNK_BYTES = 1 << 20,
    /* CUDA promises not to wait for an upload from pageable memory only up to this size. */
    STAGING_BYTES = 64 << 10,
    NANOSECONDS_PER_MILLISECOND = 1000000
};

struct hold {
    struct hold *next;
    uint64_t id;
    uint64_t deadline;
    bool released;
};

static struct hold *holds;
static size_t stalls[MAX_DEVICES];
static bool whole_words;

CUresult work_prepare(CUstream *stream) {
    for (;; driver_wait()) {
        CUstream resolved = *stream;
        TRY(stream_use(&resolved));
        if (resolved->capture || stalls[resolved->context->device] == 0) {
            *stream = resolved;
            return CUDA_SUCCESS;
        }
    }
}

void work_wait_for_device(CUdevice device, bool stall_launches) {
    stalls[device] += stall_launches;
    point_finish(queues_mark_device(device));
    stalls[device] -= stall_launches;
    driver_notify();
}

/* ---- Checking addresses --------------------------------------------------------------------- */

/* Only mapped memory may continue from one region into the next. */
static CUresult check_range(const char *start, size_t bytes, bool *pageable) {
    const struct region *region = region_find(&buffers, start, 1);
    *pageable = !region;
    if (!region) {
        if (!start || region_find(&reservations, start, bytes))
            return CUDA_ERROR_INVALID_VALUE;
        if (!host_range_exists(start, bytes))
            return violation(CUDA_ERROR_INVALID_VALUE, "the address is not memory of any kind");
        return CUDA_SUCCESS;
    }
    while (region->kind != REGION_MAPPED || region->readers) {
        if (bytes <= (size_t)(region_end(region) - start))
            return CUDA_SUCCESS;
        if (region->kind != REGION_MAPPED)
            break;
        region = region_find(&buffers, region_end(region), 1);
        if (!region || region->kind != REGION_MAPPED)
            break;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

static CUresult check_target(struct work *work) {
    const struct region *region = region_find(&buffers, work->target, 1);
    if (region && region->kind == REGION_REGISTERED &&
        (region->flags & CU_MEMHOSTREGISTER_READ_ONLY))
        return CUDA_ERROR_INVALID_VALUE;
    return check_range(work->target, work->bytes, &work->target_pageable);
}

/* The devices that may use memory of no context's. All of them, for any other. */
static uint64_t devices_admitted(const struct region *region, bool to_write) {
    if (region->kind == REGION_POOLED)
        return to_write ? region->pool->writers : region->pool->readers;
    if (region->kind == REGION_MAPPED || region->kind == REGION_GRAPH)
        return to_write ? region->writers : region->readers;
    return UINT64_MAX;
}

/* A copy finds the way to a context's memory by itself, but to no other. The range exists. */
static CUresult check_access(CUcontext context, const char *start, size_t bytes, bool to_write) {
    const struct region *region;
    for (const char *next = start;
         next < start + bytes && (region = region_find(&buffers, next, 1));
         next = region_end(region))
        if (!(devices_admitted(region, to_write) & device_bit(context->device)))
            return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static bool kernel_may_write(const struct work *work, CUcontext context,
                             const struct region *region) {
    if (region->kind == REGION_CLASSIC)
        return context_reaches(context, region->context);
    if (region->kind == REGION_OPENED)
        return context->device == region->context->device;
    if (region->kind == REGION_REGISTERED)
        return work->by_alias == settings()->wsl;
    return devices_admitted(region, true) & device_bit(context->device);
}

/* Whether the work may touch the range now. If not, its context has faulted. */
static bool touch(const struct work *work, CUcontext context, const char *start, size_t bytes) {
    bool is_kernel = !work->source;
    for (const char *next = start; next < start + bytes;) {
        const struct region *region = region_find(&buffers, next, 1);
        if (!region || region->id > work->queued_at ||
            (region->kind == REGION_MAPPED && !region->readers)) {
            context->fault =
                violation(CUDA_ERROR_ILLEGAL_ADDRESS, "its memory was unmapped or freed first");
            return false;
        }
        if (is_kernel && !kernel_may_write(work, context, region)) {
            context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
            return false;
        }
        next = region_end(region);
    }
    return true;
}

static size_t chunk_at(const struct work *work, size_t offset) {
    return work->bytes - offset < CHUNK_BYTES ? work->bytes - offset : CHUNK_BYTES;
}

/* ---- Copies --------------------------------------------------------------------------------- */

void tenure_cpu_copy_whole_words(bool whole) {
    LOCK_SCOPE();
    whole_words = whole;
}

/* ThreadSanitizer pairs accesses by address, so an upload releases each half of a word too. It
 * leaves alone what it would not change, since that tool keeps a record of every release. */
static void upload_word(char *target, const char *source, size_t bytes) {
    uint32_t *halves = (uint32_t *)target;
    const uint32_t *fresh = (const uint32_t *)source;
    bool changes = false;
    for (size_t i = 0; i < bytes / sizeof *halves; i++)
        changes |= __atomic_load_n(&halves[i], __ATOMIC_RELAXED) != fresh[i];
    if (changes && bytes == sizeof(uint64_t)) {
        __atomic_store_n((uint64_t *)target, *(const uint64_t *)source, __ATOMIC_RELEASE);
        __atomic_store_n(&halves[1], fresh[1], __ATOMIC_RELEASE);
    } else if (changes) {
        __atomic_store_n(halves, *fresh, __ATOMIC_RELEASE);
    }
}

/* Nothing else writes the source of an upload, or uses the target of a download. */
static void move_words(char *target, const char *source, size_t bytes, bool upload) {
    size_t step = ((uintptr_t)target | (uintptr_t)source | bytes) % sizeof(uint64_t) ? 4 : 8;
    for (size_t i = 0; i < bytes; i += step) {
        if (upload)
            upload_word(target + i, source + i, step);
        else if (step == sizeof(uint64_t))
            *(uint64_t *)(target + i) = __atomic_load_n((uint64_t *)(source + i), __ATOMIC_ACQUIRE);
        else
            *(uint32_t *)(target + i) = __atomic_load_n((uint32_t *)(source + i), __ATOMIC_ACQUIRE);
    }
}

static void run_copy(const struct work *work, CUcontext context) {
    for (size_t offset = 0; offset < work->bytes; offset += CHUNK_BYTES) {
        size_t bytes = chunk_at(work, offset);
        if ((!work->target_pageable && !touch(work, context, work->target + offset, bytes)) ||
            (!work->source_pageable && !touch(work, context, work->source + offset, bytes)))
            return;
        bool by_words = whole_words && !(work->target_pageable && work->source_pageable) &&
                        ((uintptr_t)work->target | (uintptr_t)work->source | bytes) % 4 == 0;
        regions_begin_access();
        if (by_words)
            move_words(work->target + offset, work->source + offset, bytes, !work->target_pageable);
        else
            memmove(work->target + offset, work->source + offset, bytes);
        regions_end_access();
    }
}

static bool on_device(const void *address) {
    const struct region *region = region_find(&buffers, address, 1);
    return region && region_on_device(region);
}

/* Whether SYNC_MEMOPS makes a call that names no stream wait, where it otherwise need not. */
static bool always_waits(const void *address, CUstream stream) {
    const struct region *region = region_find(&buffers, address, 1);
    return (region && region->always_synchronous) || (stream->context->flags & CU_CTX_SYNC_MEMOPS);
}

static CUresult finish(CUstream stream) {
    CUcontext context = stream->context;
    point_finish(queue_mark(stream->queue));
    return context->fault;
}

static CUresult check_route(struct route *route, CUstream stream) {
    if (!route->target) {
        route->target = route->source = stream->context;
        return CUDA_SUCCESS;
    }
    TRY(context_check(route->target));
    TRY(context_check(route->source));
    return capture_refuse_on(stream);
}

CUresult work_copy_by(struct route route, CUdeviceptr target, CUdeviceptr source, size_t bytes,
                      CUstream stream, bool synchronous) {
    TRY(context_refuse_dead());
    TRY(work_prepare(&stream));
    TRY(check_route(&route, stream));
    if (bytes == 0)
        return CUDA_SUCCESS;
    struct work work = {
        .run = run_copy, .target = to_host(target), .source = to_host(source), .bytes = bytes};
    TRY(check_target(&work));
    TRY(check_range(work.source, bytes, &work.source_pageable));
    TRY(check_access(route.target, work.target, bytes, true));
    TRY(check_access(route.source, work.source, bytes, false));
    if (stream->capture) {
        stream_submit(stream, &work);
        return CUDA_SUCCESS;
    }

    bool upload = on_device(work.target);
    bool download = on_device(work.source);
    bool staged = work.source_pageable && route.reading == READ_AS_USUAL;
    bool wait = work.target_pageable || (!upload && !download) ||
                (staged && bytes > STAGING_BYTES) ||
                (synchronous && (upload != download || always_waits(work.target, stream) ||
                                 always_waits(work.source, stream)));
    if ((staged || route.reading == READ_DURING_THE_CALL) && !wait) {
        work.source_pageable = true;
        work.argument = memcpy(allocate(bytes), work.source, bytes);
        work.source = work.argument;
        work.dispose = free;
    }
    stream_submit(stream, &work);
    return wait ? finish(stream) : CUDA_SUCCESS;
}

/* ---- Memsets -------------------------------------------------------------------------------- */

static void fill(char *target, size_t bytes, uint32_t pattern) {
    size_t done = bytes < sizeof pattern ? bytes : sizeof pattern;
    memcpy(target, &pattern, done);
    for (; done < bytes; done *= 2)
        memcpy(target + done, target, done < bytes - done ? done : bytes - done);
}

static void run_set(const struct work *work, CUcontext context) {
    for (size_t offset = 0; offset < work->bytes; offset += CHUNK_BYTES) {
        size_t bytes = chunk_at(work, offset);
        if (!touch(work, context, work->target + offset, bytes))
            return;
        regions_begin_access();
        if (bytes == 1) /* a flag, which a host function may be reading */
            __atomic_store_n(work->target + offset, (char)work->pattern, __ATOMIC_RELAXED);
        else
            fill(work->target + offset, bytes, work->pattern);
        regions_end_access();
    }
}

CUresult work_set(CUdeviceptr target, uint32_t pattern, size_t bytes, CUstream stream,
                  bool synchronous) {
    TRY(context_refuse_dead());
    TRY(work_prepare(&stream));
    if (bytes == 0)
        return CUDA_SUCCESS;
    struct work work = {.run = run_set,
                        .target = to_host(target),
                        .bytes = bytes,
                        .pattern = pattern,
                        .by_alias = target & REGISTERED_ALIAS};
    TRY(check_target(&work));
    if (work.target_pageable)
        return CUDA_ERROR_INVALID_VALUE;
    stream_submit(stream, &work);
    bool wait = synchronous && !stream->capture &&
                (!on_device(work.target) || always_waits(work.target, stream));
    return wait ? finish(stream) : CUDA_SUCCESS;
}

/* ---- Host functions, faults and holds ------------------------------------------------------- */

static void run_host_function(const struct work *work, CUcontext context) {
    (void)context;
    driver_unlock();
    work->function(work->argument);
    driver_lock();
}

CUresult cu_launch_host_function(CUstream stream, CUhostFn function, void *argument) {
    ENTER(launch_host_function);
    TRY(work_prepare(&stream));
    if (!function)
        return CUDA_ERROR_INVALID_VALUE;
    stream_submit(
        stream,
        &(struct work){.run = run_host_function, .function = function, .argument = argument});
    return CUDA_SUCCESS;
}

static void run_fault(const struct work *work, CUcontext context) {
    (void)work;
    context->fault = CUDA_ERROR_LAUNCH_FAILED;
}

int tenure_cpu_fault(CUstream stream) {
    TRY(driver_usable());
    LOCK_SCOPE();
    TRY(work_prepare(&stream));
    stream_submit(stream, &(struct work){.run = run_fault});
    return CUDA_SUCCESS;
}

static void run_hold(const struct work *work, CUcontext context) {
    const struct hold *hold = work->argument;
    while (!hold->released && context->fault == CUDA_SUCCESS && driver_clock() < hold->deadline)
        driver_wait_until(hold->deadline);
}

static void dispose_hold(void *hold) {
    struct hold **link = &holds;
    while (*link != hold)
        link = &(*link)->next;
    *link = (*link)->next;
    free(hold);
}

int tenure_cpu_hold(CUstream stream, uint32_t milliseconds, uint64_t *hold) {
    TRY(driver_usable());
    LOCK_SCOPE();
    TRY(work_prepare(&stream));
    if (!hold)
        return CUDA_ERROR_INVALID_VALUE;
    /* A graph could run it many times, and a hold is released once. */
    if (stream->capture)
        return CUDA_ERROR_NOT_SUPPORTED;
    struct hold *added = allocate(sizeof *added);
    added->next = holds;
    added->id = *hold = next_id();
    added->deadline = driver_clock() + (uint64_t)milliseconds * NANOSECONDS_PER_MILLISECOND;
    holds = added;
    stream_submit(stream,
                  &(struct work){.run = run_hold, .dispose = dispose_hold, .argument = added});
    return CUDA_SUCCESS;
}

bool tenure_cpu_release(uint64_t hold) {
    if (driver_forked())
        return false;
    LOCK_SCOPE();
    struct hold *found = holds;
    while (found && found->id != hold)
        found = found->next;
    if (!found || found->released)
        return false;
    found->released = true;
    driver_notify();
    return driver_clock() < found->deadline;
}

#include "heap/heap.h"

#include "growth/slab.h"
#include "growth/source.h"
#include "serve/alloc.h"
#include "serve/free.h"

#include <stdlib.h>

STATIC_LOCK(heaps_lock, LOCK_HEAPS)
static _Atomic(struct heap *) heaps[MAX_DEVICES];
static _Atomic uint64_t devices_with_heaps;

/* A record whose set-up failed is kept for the next try, since its locks live for ever. */
static struct heap *records[MAX_DEVICES];

struct heap *heap_at(int device) {
    return load_acquire(&heaps[device]);
}

struct heap *heap_next(const struct heap *heap) {
    uint64_t later = load_acquire(&devices_with_heaps);
    if (heap)
        later &= UINT64_MAX << heap->device << 1;
    return later ? heap_at(__builtin_ctzll(later)) : NULL;
}

tenure_status heap_take_memory(int device, tenure_kind kind, size_t bytes, uintptr_t *address) {
    struct request request = {
        .bytes = bytes, .size = bytes, .alignment = BLOCK_GRAIN, .device = device, .unsent = true};
    tenure_status status = serve_alloc(kind, TENURE_STREAM_UNKNOWN, &request);
    if (!status)
        ledger_give_to_heap(*address = request.address);
    return status;
}

void heap_return_memory(uintptr_t address) {
    ledger_take_from_heap(address);
    serve_free(address, ANY_GENERATION, CU_STREAM_LEGACY);
}

/* The heap outlives contexts, so it moves to another when its own has died. */
static tenure_status choose_context(struct heap *heap, enum urge urge) {
    if (heap->context && !context_is_dead(heap->context))
        return TENURE_OK;
    struct context *context;
    tenure_status status = context_current(&context);
    if (!status && (!context || context->device != heap->device) &&
        !(context = context_in_use(heap->device)) && urge == CREATE_A_CONTEXT)
        status = context_choose(heap->device, &context);
    if (!status && !context)
        status = fail(TENURE_DRIVER_ERROR, "device %d has no context", heap->device);
    if (!status) {
        heap->context = context;
        heap->stream = NULL;
    }
    return status;
}

static tenure_status prepare(struct heap *heap) {
    CUstream stream = heap->stream;
    CUresult result = stream ? CUDA_SUCCESS : cuda.stream_create(&stream, CU_STREAM_NON_BLOCKING);
    if (result)
        return driver_fail(result, "cuStreamCreate");
    heap->stream = stream;
    lock_acquire(&heap->watch_lock);
    heap->watch_context = heap->context;
    heap->watch_stream = stream;
    lock_release(&heap->watch_lock);
    tenure_status status = TENURE_OK;
    for (unsigned table = 0; table < load_relaxed(&heap->table_count) && !status; table++)
        status = slab_revive((uintptr_t)heap->tables[table].offers, heap->context);
    return status;
}

tenure_status heap_enter(struct heap *heap, enum urge urge) {
    tenure_status status = driver_start();
    if (status)
        return status;
    lock_acquire(&heap->work);
    if (!(status = choose_context(heap, urge)) && !context_enter(heap->context, &heap->scope))
        status = context_fail(heap->context);
    if (status)
        lock_release(&heap->work);
    else if ((status = prepare(heap)))
        heap_leave(heap);
    return status;
}

void heap_leave(struct heap *heap) {
    context_leave(&heap->scope);
    lock_release(&heap->work);
}

static tenure_status finish(struct heap *heap, CUresult result, const char *call) {
    if (result)
        return driver_fail(result, call);
    return driver_check(cuda.stream_synchronize(heap->stream), "cuStreamSynchronize");
}

tenure_status heap_copy(struct heap *heap, void *target, const void *source, size_t bytes) {
    return finish(heap, cuda.copy_async((uintptr_t)target, (uintptr_t)source, bytes, heap->stream),
                  "cuMemcpyAsync");
}

tenure_status heap_fill(struct heap *heap, void *target, uint8_t value, size_t bytes) {
    return finish(heap, cuda.set_bytes_async((uintptr_t)target, value, bytes, heap->stream),
                  "cuMemsetD8Async");
}

/* Classic slabs serve one context and die with it, which a handle that lasts cannot do. */
static tenure_status check_backing(int device) {
    struct account *account;
    const struct backing *backing;
    tenure_status status = account_open(TENURE_DEVICE, device, &account);
    if (status || (status = source_open(account, 0, device, &backing)) || backing->pages)
        return status;
    return fail(TENURE_UNSUPPORTED,
                "the in-kernel heap needs mapped pages, but device %d uses classic slabs. If it "
                "can map pages, set device_backing to auto",
                device);
}

static struct heap *record_for(int device) {
    lock_acquire(&heaps_lock);
    struct heap *heap = records[device];
    if (!heap && (heap = records[device] = calloc(1, sizeof *heap))) {
        heap->device = device;
        lock_init(&heap->shape, LOCK_HEAP_SHAPE);
        lock_init(&heap->work, LOCK_HEAP_WORK);
        lock_init(&heap->watch_lock, LOCK_HEAP_WATCH);
        lock_init(&heap->lock, LOCK_HEAP);
    }
    lock_release(&heaps_lock);
    return heap;
}

static tenure_status add_root(struct heap *heap) {
    uintptr_t root;
    size_t bytes = round_up(sizeof *heap->root, BLOCK_GRAIN);
    tenure_status status = heap_take_memory(heap->device, TENURE_DEVICE, bytes, &root);
    if (status)
        return status;
    bool used = false;
    if (!(status = heap_enter(heap, CREATE_A_CONTEXT))) {
        if (!heap->root && !(status = heap_zero(heap, (void *)root, bytes))) {
            heap->root = (struct tenure_heap_root *)root;
            used = true;
            store_release(&heaps[heap->device], heap);
            atomic_fetch_or(&devices_with_heaps, (uint64_t)1 << heap->device);
        }
        heap_leave(heap);
    }
    if (!used)
        heap_return_memory(root);
    return status;
}

tenure_status heap_open(int device, struct heap **heap) {
    bool exists = driver_is_ready() && device >= 0 && device < MAX_DEVICES && heap_at(device);
    CUdevice handle;
    tenure_status status = exists ? TENURE_OK : device_handle(device, &handle);
    if (status || (*heap = heap_at(device)) || (status = check_backing(device)))
        return status;
    return (*heap = record_for(device)) ? add_root(*heap) : fail_bookkeeping();
}

void heap_note_wrong(struct heap *heap, uint64_t count, struct wrong_free last) {
    lock_acquire(&heap->lock);
    heap->wrong_frees += count;
    heap->unnamed_wrong_frees += count;
    heap->last_wrong = last;
    lock_release(&heap->lock);
}

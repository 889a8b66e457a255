/* The exported calls on blocks. */
#include "api/arguments.h"
#include "growth/slab.h"
#include "heap/offer.h"
#include "observe/observe.h"
#include "outside/foreign.h"
#include "serve/free.h"
#include "share/shared.h"
#include "transfer/copy.h"

static tenure_status allocate(void **block, size_t bytes, tenure_kind kind, tenure_stream stream,
                              const tenure_alloc_options *options) {
    if (UNLIKELY(!block))
        return fail(TENURE_INVALID_ARGUMENT, "the pointer that is to receive the block is NULL");
    *block = NULL;
    if (UNLIKELY(kind < TENURE_DEVICE || kind > TENURE_SHARED))
        return refuse_kind(kind);
    struct request request = request_for(bytes);
    tenure_alloc_options copy;
    tenure_status status = accept_options(&options, &copy);
    if (!status && options)
        status = read_options(options, kind, &request);
    if (!status && options && UNLIKELY(options->flags & TENURE_KERNEL_FREE) && bytes)
        status = offer_alloc(stream, &request);
    else if (!status && LIKELY(bytes))
        status = UNLIKELY(kind == TENURE_SHARED) ? shared_alloc(stream, &request)
                                                 : observe_alloc(kind, stream, &request);
    return status ? status : deliver(&request, block, options);
}

FAST_PATH tenure_status tenure_alloc(void **block, size_t bytes, tenure_kind kind,
                                     tenure_stream stream) {
    return allocate(block, bytes, kind, stream, NULL);
}

FAST_PATH tenure_status tenure_alloc_with(void **block, size_t bytes, tenure_kind kind,
                                          tenure_stream stream,
                                          const tenure_alloc_options *options) {
    return allocate(block, bytes, kind, stream, options);
}

FAST_PATH tenure_status tenure_free(void *block, tenure_stream stream) {
    return block ? observe_free((uintptr_t)block, ANY_GENERATION, stream) : TENURE_OK;
}

FAST_PATH tenure_status tenure_free_exact(void *block, uint64_t generation, tenure_stream stream) {
    if (!block)
        return TENURE_OK;
    if (UNLIKELY(generation == ANY_GENERATION))
        return fail(TENURE_INVALID_ARGUMENT, "cannot free %p: no block has generation 0", block);
    return observe_free((uintptr_t)block, generation, stream);
}

tenure_status tenure_record_use(const void *address, tenure_stream stream) {
    tenure_status status = address ? serve_record_use((uintptr_t)address, stream) : TENURE_OK;
    return status || !address ? status : slab_revive_if_possible((uintptr_t)address);
}

tenure_status tenure_copy(void *target, const void *source, size_t bytes, tenure_stream stream) {
    if (!bytes)
        return TENURE_OK;
    if (!target || !source)
        return fail_null(target ? "source" : "target");
    tenure_status status = check_extent("copy to", (uintptr_t)target, bytes);
    if (status || (status = check_extent("copy from", (uintptr_t)source, bytes)))
        return status;
    if (stream == TENURE_STREAM_UNKNOWN)
        return fail(TENURE_INVALID_ARGUMENT, "a copy needs a real stream, not the unknown one");
    return copy_async((uintptr_t)target, (uintptr_t)source, bytes, stream);
}

tenure_status tenure_adopt(void *block, size_t bytes, tenure_kind kind, tenure_deleter deleter,
                           void *argument, const tenure_alloc_options *options) {
    if (kind < TENURE_DEVICE || kind > TENURE_MANAGED)
        return fail(TENURE_INVALID_ARGUMENT,
                    "only device, host, pinned and managed memory can be "
                    "adopted, and %d is none of those kinds",
                    (int)kind);
    if (!bytes)
        return fail(TENURE_INVALID_ARGUMENT, "cannot adopt %p: it has no bytes", block);
    struct request request = request_for(bytes);
    request.address = (uintptr_t)block;
    tenure_alloc_options copy;
    tenure_status status = check_extent("adopt", (uintptr_t)block, bytes);
    if (status || (status = accept_options(&options, &copy)) ||
        (options && (status = read_plain_options(options, "an adoption", &request))) ||
        (status = foreign_adopt(kind, &request, deleter, argument)))
        return status;
    return deliver(&request, &block, options);
}

tenure_status tenure_owner_create(tenure_owner *owner, const char *name) {
    if (!owner || !name)
        return fail_null(owner ? "name" : "owner");
    return owner_create(owner, name);
}

tenure_status tenure_owner_release(tenure_owner owner, tenure_stream stream) {
    return owner_empty(owner, false, stream, observe_free_if_live);
}

tenure_status tenure_owner_destroy(tenure_owner owner, tenure_stream stream) {
    return owner_empty(owner, true, stream, observe_free_if_live);
}

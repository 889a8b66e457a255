#include "heap/watch.h"

#include "growth/slab.h"
#include "order/capture.h"
#include "order/stream.h"

#include <stdlib.h>
#include <string.h>

tenure_status watch_make(struct heap *heap, tnr_u64 word) {
    uintptr_t notices;
    tenure_status status =
        heap_take_memory(heap->device, TENURE_PINNED, watch_bytes(word), &notices);
    if (status)
        return status;
    struct watch *watch = calloc(1, sizeof *watch);
    uint64_t *entry = NULL;
    if (watch) {
        watch->word = word;
        watch->notices = memset((void *)notices, 0, watch_bytes(word));
        lock_acquire(&heap->watch_lock);
        if ((entry = map_add(&heap->watches, (uintptr_t)tnr_books_of(word))))
            *entry = (uintptr_t)watch;
        lock_release(&heap->watch_lock);
    }
    if (entry)
        return TENURE_OK;
    free(watch);
    heap_return_memory(notices);
    return fail_bookkeeping();
}

static struct watch *find(const struct heap *heap, uintptr_t start) {
    const uint64_t *entry = map_find(&heap->watches, start);
    return entry ? (struct watch *)*entry : NULL;
}

struct watch *watch_of(struct heap *heap, tnr_u64 word) {
    lock_acquire(&heap->watch_lock);
    struct watch *watch = find(heap, (uintptr_t)tnr_books_of(word));
    lock_release(&heap->watch_lock);
    return watch;
}

void watch_unmake(struct heap *heap, tnr_u64 word) {
    struct watch *watch = watch_of(heap, word);
    lock_acquire(&heap->watch_lock);
    map_remove(&heap->watches, (uintptr_t)tnr_books_of(word));
    lock_release(&heap->watch_lock);
    heap_return_memory((uintptr_t)watch->notices);
    map_clear(&watch->told);
    free(watch);
}

static CUdeviceptr flag_byte(const struct watch *watch, unsigned turn) {
    return (uintptr_t)&tnr_books_of(watch->word)->watched + turn;
}

/* ---- A free --------------------------------------------------------------------------------- */

static bool is_pinned(const struct watch *watch) {
    unsigned long long id;
    return !cuda.pointer_attribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (uintptr_t)watch->notices);
}

/* Once for each stream, since a full queue would make the free wait. What cannot be done here, the
 * next settling does. */
static void raise_on(struct watch *watch, struct context *context, CUstream stream) {
    struct context_scope scope;
    if (!context || !context_enter(context, &scope))
        return;
    unsigned long long id;
    if (!capture_involves(stream) && !cuda.stream_id(stream, &id)) {
        uint64_t key = (uint64_t)context->number << 48 ^ id;
        if (!map_find(&watch->told, key) && is_pinned(watch) &&
            !cuda.set_bytes_async(flag_byte(watch, watch->turn), 1, 1, stream))
            map_add(&watch->told, key);
    }
    context_leave(&scope);
}

/* NULL if the handle names no stream on the segment's device. As for the free's fences, an implicit
 * one under another device's context, or none, means the allocating context's. */
static struct context *context_of(const struct heap_free *known, CUstream handle) {
    struct context *context;
    if (handle == TENURE_STREAM_UNKNOWN || stream_context(handle, &context) != TENURE_OK)
        return NULL;
    if (context && context->device == known->device)
        return context;
    return stream_is_implicit(handle) ? known->context : NULL;
}

struct watch *watch_hold(struct heap *heap, const struct heap_free *known, uintptr_t address,
                         CUstream handle) {
    /* A forked child shares the notices with its parent. */
    if (!driver_is_ready())
        return NULL;
    struct context *context = context_of(known, handle);
    lock_acquire(&heap->watch_lock);
    struct watch *watch = find(heap, known->start);
    bool held = watch && watch->open && tnr_holds(watch->word, address);
    if (held)
        watch->holds++;
    if (held && watch->flag != RAISED) {
        watch->flag = RISING;
        /* The free's stream orders the kernels behind it. The heap's own is behind no other work,
         * so it tells all the rest as soon as can be. */
        raise_on(watch, heap->watch_context, heap->watch_stream);
        raise_on(watch, context, handle);
    }
    lock_release(&heap->watch_lock);
    return held ? watch : NULL;
}

void watch_let_go(struct watch *watch) {
    watch->holds--;
}

/* Says whether that changed it. Kernels only read the word, and the heap's lock is held. */
static bool set_mark(struct watch *watch, uintptr_t address, bool marked) {
    size_t grain = (address - tnr_slab_address(watch->word, 0)) / TNR_GRAIN;
    _Atomic tnr_u32 *word = &watch->notices[grain / TNR_WORD_SLOTS];
    tnr_u32 bit = 1U << grain % TNR_WORD_SLOTS;
    tnr_u32 old = load_relaxed(word);
    store_release(word, marked ? old | bit : old & ~bit);
    return marked != !!(old & bit);
}

void watch_mark(struct watch *watch, uintptr_t address) {
    set_mark(watch, address, true);
}

void watch_unmark(struct watch *watch, uintptr_t address) {
    if (set_mark(watch, address, false))
        watch_let_go(watch);
}

/* ---- With the heap entered ------------------------------------------------------------------ */

tenure_status watch_link(struct heap *heap, struct watch *watch) {
    tnr_u64 notices = (uintptr_t)watch->notices;
    return heap_copy(heap, &tnr_books_of(watch->word)->notices, &notices, sizeof notices);
}

void watch_open(struct heap *heap, struct watch *watch) {
    lock_acquire(&heap->watch_lock);
    watch->open = true;
    lock_release(&heap->watch_lock);
}

bool watch_close(struct heap *heap, struct watch *watch) {
    lock_acquire(&heap->watch_lock);
    bool closed = !watch->holds;
    watch->open = !closed;
    lock_release(&heap->watch_lock);
    return closed;
}

static tenure_status raise_for_all(struct heap *heap, struct watch *watch) {
    tenure_status status = heap_fill(heap, (void *)flag_byte(watch, watch->turn), 1, 1);
    if (status)
        return status;
    lock_acquire(&heap->watch_lock);
    watch->flag = RAISED;
    map_clear(&watch->told);
    lock_release(&heap->watch_lock);
    return TENURE_OK;
}

/* Only this changes `turn` and `other_is_raised`, so it reads them without the lock. */
tenure_status watch_settle(struct heap *heap, struct watch *watch) {
    lock_acquire(&heap->watch_lock);
    bool held = watch->holds;
    if (!held && watch->flag != LOWERED && !watch->other_is_raised) {
        watch->flag = LOWERED;
        map_clear(&watch->told);
        watch->turn ^= 1;
        watch->other_is_raised = true;
    }
    bool rising = held && watch->flag == RISING;
    lock_release(&heap->watch_lock);

    /* Also with no free pending, since the next one cannot pin them. */
    tenure_status status = slab_revive((uintptr_t)watch->notices, heap->context);
    if (held && (status || (rising && (status = raise_for_all(heap, watch)))))
        return status;
    if (!watch->other_is_raised)
        return TENURE_OK;
    status = heap_zero(heap, (void *)flag_byte(watch, watch->turn ^ 1), 1);
    watch->other_is_raised = status != TENURE_OK;
    return status;
}

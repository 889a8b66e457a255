#include "pool/lease.h"

#include <stdlib.h>

/* Guards the making of leases, their streams, and their timelines' epochs and progress. */
STATIC_LOCK(leases_lock, LOCK_LEASES)
/* One count for all leases, so that one number says which of their tickets a wait has covered. */
static uint64_t terms_ended;

/* What tells a tenant's leases apart. */
struct terms {
    CUcontext context;
    uintptr_t handle;
    bool reuses, is_for_graphs;
};

/* A stream orders nothing on another device, and nothing for the CPU. The libraries' pinned pools
 * reuse a block only for sizes that round up to the same power of two. */
static struct terms terms_for(const struct account *account, const struct stream *stream,
                              size_t bytes) {
    if (stream->is == STREAM_UNKNOWN ||
        (account->kind == TENURE_DEVICE && stream->context->device != account->device))
        return (struct terms){.reuses = false};
    if (account->kind != TENURE_DEVICE)
        return (struct terms){.handle = log2_floor(2 * bytes - 1), .reuses = true};
    bool per_thread = stream->handle == CU_STREAM_PER_THREAD;
    return (struct terms){.context = stream->context->handle,
                          .handle = per_thread ? this_thread() : (uintptr_t)stream->handle,
                          .reuses = true};
}

static struct lease *next_with(struct lease *lease, struct terms terms) {
    while (lease && (lease->context != terms.context || lease->handle != terms.handle ||
                     lease->reuses != terms.reuses || lease->is_for_graphs))
        lease = lease->next;
    return lease;
}

static struct lease *first_with(const struct tenant *tenant, struct terms terms) {
    return next_with(load_acquire(&tenant->leases), terms);
}

static struct lease *add(struct tenant *tenant, struct terms terms) {
    struct lease *lease = aligned_alloc(_Alignof(struct lease), sizeof *lease);
    if (!lease)
        return NULL;
    struct lease *last = load_relaxed(&tenant->leases);
    *lease = (struct lease){
        .timeline = {.key = TIMELINE_KEY(TIMELINE_LEASE, 0), .epoch = terms_ended + 1},
        .tenant = tenant,
        .owner = tenant->owner,
        .next = last,
        .elders = last ? last->elders + !terms.is_for_graphs : 0,
        .context = terms.context,
        .handle = terms.handle,
        .reuses = terms.reuses,
        .is_for_graphs = terms.is_for_graphs};
    store_release(&tenant->leases, lease);
    return lease;
}

/* Its stream has been destroyed, perhaps with work left. Frees that named it have recorded that. */
static bool is_vacant(const struct lease *lease) {
    struct timeline *last = lease->stream_timeline;
    if (!last)
        return true;
    uint64_t ticket = timeline_latest(last);
    if (load_acquire(&last->key) != load_relaxed(&lease->stream_key))
        return true;
    timeline_poll(last, ticket, STREAMS_ONLY);
    return timeline_finished(last, ticket);
}

static struct lease *find_or_take_over(struct tenant *tenant, struct terms terms,
                                       const struct stream *stream) {
    struct lease *lease = first_with(tenant, terms);
    while (lease && load_relaxed(&lease->stream_key) != stream->key)
        lease = next_with(lease->next, terms);
    if (!lease) {
        for (lease = first_with(tenant, terms); lease && !is_vacant(lease);)
            lease = next_with(lease->next, terms);
        if (!lease && !(lease = add(tenant, terms)))
            return NULL;
        /* They may lead to the slabs of a context from before a reset. */
        for (size_t i = 0; i < COUNT_OF(lease->timeline.lanes); i++)
            store_relaxed(&lease->timeline.lanes[i], NULL);
        store_release(&lease->stream_key, stream->key);
    }
    lease->stream_timeline = stream->timeline;
    store_release(lease_hint(stream, tenant->owner), lease);
    return lease;
}

tenure_status lease_open(struct tenant *tenant, const struct stream *stream, size_t bytes,
                         struct lease **lease) {
    struct terms terms = terms_for(tenant->account, stream, smaller(bytes, BLOCK_MAX_BYTES));
    /* A capturing stream does not tell its id, and takes no block from its lease. */
    bool by_id = terms.context && stream->is != STREAM_CAPTURING;
    if ((*lease = by_id ? lease_recall(stream, tenant->owner) : first_with(tenant, terms)))
        return TENURE_OK;
    lock_acquire(&leases_lock);
    if (by_id)
        *lease = find_or_take_over(tenant, terms, stream);
    else if (!(*lease = first_with(tenant, terms)))
        *lease = add(tenant, terms);
    lock_release(&leases_lock);
    return *lease ? TENURE_OK : fail_bookkeeping();
}

/* A branch that follows nothing of the handle's last one has a new timeline: see order/frontier.h.
 * It could run beside the work on that one's temporaries. */
static bool admits(struct lease *for_graphs, const struct stream *stream) {
    uint64_t id = atomic_load(&stream->timeline->capture.id);
    if (!load_relaxed(&for_graphs->stream_key) || for_graphs->capture_id != id) {
        for_graphs->capture_id = id;
        store_relaxed(&for_graphs->stream_key, stream->key);
    }
    return load_relaxed(&for_graphs->stream_key) == stream->key;
}

struct lease *lease_open_for_graphs(struct lease *lease, const struct stream *stream) {
    assert(stream->is == STREAM_CAPTURING);
    lock_acquire(&leases_lock);
    struct lease *for_graphs = load_relaxed(&lease->for_graphs);
    if (!for_graphs && (for_graphs = add(lease->tenant, (struct terms){.is_for_graphs = true})))
        store_release(&lease->for_graphs, for_graphs);
    bool admitted = for_graphs && admits(for_graphs, stream);
    lock_release(&leases_lock);
    return admitted ? for_graphs : NULL;
}

enum hand { EPOCH, FINISHED };

static void advance_all(struct account *account, const struct tenant *only, enum hand hand,
                        uint64_t value) {
    assert(lock_is_held(&leases_lock));
    for (struct tenant *tenant = tenant_first(account); tenant; tenant = tenant->next) {
        for (struct lease *lease = load_relaxed(&tenant->leases);
             lease && (!only || tenant == only); lease = lease->next) {
            _Atomic uint64_t *moved =
                hand == EPOCH ? &lease->timeline.epoch : &lease->timeline.finished;
            atomic_store(moved, larger(load_relaxed(moved), value));
        }
    }
}

/* The epochs end first, so that a free which read an old one queued its work before the wait. */
uint64_t leases_wait(struct account *account, struct tenant *tenant, wait_for_devices *wait) {
    lock_acquire(&leases_lock);
    uint64_t term = ++terms_ended;
    advance_all(account, tenant, EPOCH, term + 1);
    lock_release(&leases_lock);
    return wait(device_reach(account->device)) ? term : 0;
}

bool leases_end_term(struct account *account, struct tenant *tenant, wait_for_devices *wait) {
    uint64_t term = leases_wait(account, tenant, wait);
    if (!term)
        return false;
    lock_acquire(&leases_lock);
    advance_all(account, tenant, FINISHED, term);
    lock_release(&leases_lock);
    return true;
}

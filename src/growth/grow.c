#include "growth/grow.h"

#include "base/nvtx.h"
#include "driver/gate.h"
#include "growth/pages.h"
#include "growth/slab.h"
#include "growth/source.h"
#include "growth/stitch.h"
#include "pool/usage.h"
#include "reuse/burial.h"

/* A pool of slabs grows by this share of its size at least, up to the largest shared slab. */
enum { GROWTH_SHARE = 32 };

/* A growth that cannot succeed would take all that the card has free before it failed. From this
 * size on, the driver is asked first. */
#define LEAST_WORTH_ASKING (16 * MIB)

/* A view costs as much to map as new pages do, so it has to save this much of its area. */
enum { STITCH_SHARE = 256 };
#define LEAST_STITCH_SAVING (8 * MIB)

static CUstreamCaptureMode begin_growth(struct account *account) {
    lock_acquire(&account->growth);
    return account->kind == TENURE_DEVICE ? driver_relax() : CU_STREAM_CAPTURE_MODE_RELAXED;
}

static void end_growth(struct account *account, CUstreamCaptureMode mode) {
    driver_unrelax(mode);
    lock_release(&account->growth);
}

/* For all but giving memory back, which a paused process can do too. */
static CUstreamCaptureMode begin_mapping(struct account *account) {
    if (account->kind == TENURE_DEVICE)
        gate_enter();
    return begin_growth(account);
}

static void end_mapping(struct account *account, CUstreamCaptureMode mode) {
    end_growth(account, mode);
    if (account->kind == TENURE_DEVICE)
        gate_leave();
}

static size_t backing_free_bytes(const struct attempt *attempt) {
    const struct backing *backing = attempt->pool->backing;
    return backing->free_bytes ? backing->free_bytes(attempt->context) : SIZE_MAX;
}

/* The caller holds the account's lock. */
static size_t allowance(const struct pool *pool) {
    return smaller(
        pool->backing->passes_limit ? NO_LIMIT : pool_allowance(pool->account),
        excess(pool->backing->capacity + pool->account->counts[COUNT_SPILLED], pool->reserved));
}

size_t grow_room_on_host(struct pool *pool) {
    lock_acquire(&pool->account->growth);
    size_t room = pages_room_on_host(pool);
    lock_release(&pool->account->growth);
    return room;
}

size_t grow_headroom(const struct attempt *attempt) {
    struct account *account = attempt->pool->account;
    size_t free_bytes = backing_free_bytes(attempt);
    lock_acquire(&account->lock);
    size_t headroom = smaller(free_bytes, allowance(attempt->pool));
    lock_release(&account->lock);
    return headroom;
}

/* What is left of a large slab would be waste. */
static size_t slab_bytes(const struct pool *pool, size_t bytes, size_t headroom, enum room room) {
    size_t granule = pool->backing->granule;
    size_t share =
        larger(smaller(pool->reserved / GROWTH_SHARE, LARGEST_SHARED_SLAB), SMALLEST_PAGE);
    size_t step = smaller((size_t)1 << log2_floor(share), pages_largest(pool));
    size_t rounded = round_up(larger(bytes, step), granule);
    return room == ROOMY && rounded <= headroom ? rounded : round_up(bytes, granule);
}

/* The other pools go first: their pages are of no use to this request where they are. Slabs do not
 * count toward the result, since they are only queued. */
static size_t release(struct account *account, struct pool *last, size_t wanted,
                      struct extent kept) {
    size_t released = 0;
    size_t queued = 0;
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool)) {
        if (!pool_maps_pages(pool))
            queued += slabs_release(pool, excess(wanted, queued), UINT64_MAX);
        else if (pool != last && released < wanted)
            released += pages_release(pool, wanted - released, (struct extent){0});
    }
    if (last && pool_maps_pages(last) && released < wanted)
        released += pages_release(last, wanted - released, kept);
    return released;
}

/* One request's way through growth. The account's lock is held between its steps. */
struct growth {
    struct attempt *attempt;
    struct pool *pool;
    enum room room;
    size_t free_bytes; /* of the backing, as far as is known */
    size_t host_room;
    bool may_stitch, stitching;
    bool granted;
    struct target target;
};

static size_t room_on_card(const struct growth *growth) {
    size_t room = smaller(growth->free_bytes, allowance(growth->pool));
    return growth->host_room ? round_down(room, growth->pool->backing->granule) : room;
}

static size_t headroom_of(const struct growth *growth) {
    struct tenant *tenant = growth->attempt->unbound ? NULL : attempt_tenant(growth->attempt);
    size_t headroom = room_on_card(growth) + growth->host_room;
    return tenant ? smaller(headroom, tenant_allowance(tenant)) : headroom;
}

/* `lane` has got the bytes. */
static void count_growth(struct growth *growth, const struct lane *lane, size_t bytes) {
    struct tenant *tenant = attempt_tenant(growth->attempt);
    growth->free_bytes = excess(growth->free_bytes, bytes);
    if (!tenant)
        return;
    tenant->growths++;
    tenant->left += lane->tenant ? 0 : bytes;
}

static tenure_status map_gap(struct growth *growth, struct lane *own, struct extent gap,
                             uintptr_t end) {
    if (!extent_bytes(gap))
        return fail(TENURE_OUT_OF_MEMORY, "the pool has run out of addresses");
    size_t on_host = smaller(excess(extent_bytes(gap), room_on_card(growth)), growth->host_room);
    tenure_status status = pages_map(idle_grower(own), gap, end, on_host);
    growth->host_room -= on_host;
    if (status)
        growth->free_bytes = 0;
    else
        count_growth(growth, idle_grower(own), extent_bytes(gap));
    return status;
}

static bool stitching_pays(const struct growth *growth, struct lane *own, size_t missing,
                           size_t headroom) {
    const struct area *area = &idle_grower(own)->area;
    size_t plain = growth->target.missing;
    size_t worthwhile =
        larger(smaller(growth->pool->reserved, area->top - area->floor) / STITCH_SHARE,
               LEAST_STITCH_SAVING);
    return missing <= headroom &&
           (growth->stitching || plain > headroom || excess(plain, missing) >= worthwhile);
}

static tenure_status stitch(struct growth *growth, struct lane *own, const struct seam *seam) {
    struct block *block;
    tenure_status status = stitch_create(own, seam, growth->attempt->request->size, &block);
    growth->may_stitch = false;
    growth->granted = !status;
    if (!status)
        attempt_grant(growth->attempt, own, block);
    return status;
}

/* Grants the request or brings it nearer, by one mapping. */
static tenure_status step_with_pages(struct growth *growth) {
    struct pool *pool = growth->pool;
    const struct request *request = &growth->attempt->sought;
    struct lane *own = attempt_lane(growth->attempt, pool);
    size_t headroom = headroom_of(growth);
    struct target *target = &growth->target;
    *target = holes_find_target(own, request);

    if (growth->may_stitch && target->missing) {
        struct holes holes;
        holes_find_largest(own, &holes);
        struct seam seam = stitch_plan(own, &holes, request->size);
        size_t missing = round_up(excess(request->size, seam.bytes), pool->backing->granule);
        if (stitching_pays(growth, own, missing, headroom)) {
            growth->stitching = true;
            if (!missing)
                return stitch(growth, own, &seam);
            struct extent gap = holes_gap_at_top(own, missing);
            return map_gap(growth, own, gap, gap.end);
        }
    }
    if (target->missing > headroom)
        return TENURE_OUT_OF_MEMORY;
    if (target->missing) {
        tenure_status status = map_gap(growth, own, target->gap, target->extent.end);
        if (status)
            return status;
        own = attempt_lane(growth->attempt, pool);
    }
    struct block *block = holes_take_at(own, target->extent.start, request->size);
    growth->granted = block;
    if (block)
        attempt_grant(growth->attempt, own, block);
    return block || target->missing ? TENURE_OK : fail_bookkeeping();
}

static tenure_status step_with_slabs(struct growth *growth) {
    struct pool *pool = growth->pool;
    const struct request *request = growth->attempt->request;
    size_t headroom = headroom_of(growth);
    size_t needed = slab_room_for(pool, request);
    size_t roomy = growth->room == ROOMY ? attempt_slab_bytes(growth->attempt, needed) : needed;
    size_t bytes = slab_bytes(pool, roomy <= headroom ? roomy : needed, headroom, growth->room);
    growth->target = (struct target){.missing = bytes};
    if (!spares_reserve(&pool->account->spares, RECORDS_PER_TAKE + 1))
        return fail_bookkeeping();
    tenure_status status =
        bytes > headroom ? TENURE_OUT_OF_MEMORY : slab_add(pool, growth->attempt->context, bytes);
    if (!status)
        count_growth(growth, pool->clean, bytes);
    return status;
}

/* Moving a page is giving it back here and asking for a new one there, which costs little more than
 * mapping it anew and lets its size change. */
static bool make_room(struct growth *growth) {
    struct account *account = growth->pool->account;
    size_t wanted = larger(excess(growth->target.missing, headroom_of(growth)), 1);
    lock_release(&account->lock);
    size_t released = release(account, growth->pool, wanted, growth->target.extent);
    growth->free_bytes = backing_free_bytes(growth->attempt);
    lock_acquire(&account->lock);
    tenants_lose_clean(account, attempt_tenant(growth->attempt), released);
    growth->may_stitch = false;
    return released;
}

static tenure_status grow(struct growth *growth) {
    enum effort effort = growth->room == TIGHT ? EXHAUSTIVE : BOUNDED;
    while (!growth->granted && !attempt_take(growth->attempt, growth->pool, effort)) {
        /* Growth builds on the clean bytes beside it. */
        if (growth->pool->clean->idle.bytes && !attempt_may_take_clean(growth->attempt))
            return TENURE_OUT_OF_MEMORY;
        tenure_status status =
            pool_maps_pages(growth->pool) ? step_with_pages(growth) : step_with_slabs(growth);
        if (status &&
            !(status == TENURE_OUT_OF_MEMORY && growth->room == TIGHT && make_room(growth)))
            return status;
    }
    return TENURE_OK;
}

tenure_status grow_to_serve(struct attempt *attempt, enum room room) {
    struct pool *pool = attempt->pool;
    struct account *account = pool->account;
    const struct request *request = attempt->request;
    nvtx_begin("grow");
    CUstreamCaptureMode mode = begin_mapping(account);
    struct growth growth = {.attempt = attempt, .pool = pool, .room = room};
    if (attempt->host_room)
        growth.host_room = smaller(round_down(attempt->host_room, pool->backing->granule),
                                   pages_room_on_host(pool));
    bool ask = room == TIGHT || pool->backing->spills ||
               (pool_maps_pages(pool) && request->size >= LEAST_WORTH_ASKING);
    growth.free_bytes = ask ? backing_free_bytes(attempt) : SIZE_MAX;

    tenure_status status = TENURE_OK;
    if (pool_maps_pages(pool) && !(status = pages_prepare(pool)))
        growth.may_stitch = pool->backing->pages->alias && request->size > pool->backing->granule &&
                            request->alignment <= SMALLEST_PAGE &&
                            attempt->sought.size == request->size && stitch_sweep(pool);
    if (!status) {
        lock_acquire(&account->lock);
        status = grow(&growth);
        lock_release(&account->lock);
    }
    end_mapping(account, mode);
    nvtx_end();
    return status;
}

void grow_ahead(struct pool *pool, struct context *context, size_t bytes) {
    bytes = round_up(larger(bytes, SMALLEST_PAGE), pool->backing->granule);
    CUstreamCaptureMode mode = begin_growth(pool->account);
    lock_acquire(&pool->account->lock);
    if (bytes <= allowance(pool) / 2)
        slab_add(pool, context, bytes);
    lock_release(&pool->account->lock);
    end_growth(pool->account, mode);
}

static size_t bytes_in_pools(struct account *account) {
    size_t bytes = 0;
    lock_acquire(&account->lock);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        bytes += pool->reserved;
    lock_release(&account->lock);
    return bytes;
}

size_t grow_release(struct account *account, size_t wanted) {
    CUstreamCaptureMode mode = begin_growth(account);
    size_t before = bytes_in_pools(account);
    release(account, NULL, wanted, (struct extent){0});
    size_t released = before - bytes_in_pools(account);
    end_growth(account, mode);
    return released;
}

size_t grow_release_pages(struct account *account, size_t wanted) {
    CUstreamCaptureMode mode = begin_growth(account);
    size_t released = 0;
    for (struct pool *pool = pool_first(account); pool && released < wanted; pool = pool_next(pool))
        if (pool_maps_pages(pool))
            released += pages_release(pool, wanted - released, (struct extent){0});
    end_growth(account, mode);
    return released;
}

void grow_release_unused(struct account *account, uint64_t since) {
    CUstreamCaptureMode mode = begin_growth(account);
    for (struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        slabs_release(pool, SIZE_MAX, since);
    end_growth(account, mode);
}

static tenure_status reopen(struct pool *pool) {
    struct context *context = load_acquire(&pool->context);
    if (pool_maps_pages(pool))
        return pages_reopen(pool);
    return context && !pool->backing->only_for_tenants ? classic_slabs_share(context) : TENURE_OK;
}

static bool has_slabs_to_open(const struct account *account, const struct backing *usual) {
    bool any = usual->slabs;
    for (const struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        any |= !pool_maps_pages(pool) && !pool->backing->only_for_tenants;
    return any;
}

/* Slabs are opened to contexts and not to devices, so the peer needs one that can be entered. */
static tenure_status prepare_peer(int peer) {
    struct context *context;
    tenure_status status = context_current(&context);
    if (status || (status = context_choose(peer, &context)))
        return status;
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return context_fail(context);
    context_leave(&scope);
    return TENURE_OK;
}

static bool has_pages(struct account *account) {
    bool any = false;
    lock_acquire(&account->lock);
    for (const struct pool *pool = pool_first(account); pool; pool = pool_next(pool))
        any |= pool_maps_pages(pool) && pool->reserved;
    lock_release(&account->lock);
    return any;
}

/* The driver refuses a peer only when memory is opened to it, so some is even if there is none. */
static tenure_status reopen_all(struct account *account, const struct backing *usual) {
    bool has_imports;
    tenure_status status = access_reopen_borrowed(account->device, &has_imports);
    for (struct pool *pool = pool_first(account); pool && !status; pool = pool_next(pool))
        status = reopen(pool);
    if (status || has_imports || has_pages(account))
        return status;
    if (usual->pages)
        return device_pages_probe(usual);
    struct context *context = context_in_use(account->device);
    return context ? classic_slabs_share(context) : TENURE_OK;
}

tenure_status grow_add_peer(int device, int peer) {
    struct account *account;
    const struct backing *usual;
    tenure_status status = account_open(TENURE_DEVICE, device, &account);
    if (status || (status = source_open(account, 0, device, &usual)))
        return status;
    bool slabs = has_slabs_to_open(account, usual);
    if (!slabs && access_is_open(device, peer))
        return TENURE_OK;
    if (slabs && (status = prepare_peer(peer)))
        return status;
    slabs_bury_the_dead(account);

    CUstreamCaptureMode mode = begin_mapping(account);
    bool is_new = !(device_peers(device) >> peer & 1);
    access_begin(device, peer);
    if (!(status = reopen_all(account, usual)) && access_was_refused(device, peer))
        status = fail(TENURE_UNSUPPORTED,
                      "the driver refuses device %d access to device %d. On PCIe a device can have "
                      "eight peers at most; use tenure_copy() instead",
                      peer, device);
    if (!status)
        access_settle(device, peer);
    else if (is_new)
        access_withdraw(device, peer);
    end_mapping(account, mode);
    return status;
}

#include "residency/exchange.h"

#include "backing/host_frames.h"
#include "base/nvtx.h"
#include "growth/pages.h"
#include "residency/spot.h"

/* Each direction has copies queued while the page before is being remapped. */
enum { AHEAD = 3, SLOTS = 2 * AHEAD };

enum way { TO_CARD, TO_HOST, WAYS };

/* The addresses at which spare frames are filled. They change under the device's growth lock. */
static struct quay {
    uintptr_t base;
    bool mapped[SLOTS]; /* after an exchange, only if the driver has refused to unmap it */
} quays[MAX_DEVICES];

struct passage {
    struct spot spot;
    enum way way;
    uint64_t frame;
};

struct traffic {
    struct pool *pool;
    struct exchange *exchange;
    struct quay *quay;
    CUstream streams[WAYS];
    CUevent events[SLOTS];
    struct passage passages[SLOTS];
    size_t begun, ended;    /* passages take the slots in turn */
    size_t next[WAYS];      /* in the exchange's lists */
    size_t leaving;         /* passages to the host that are under way */
    size_t may_leave;       /* how many more may begin */
    size_t card_room;       /* in frames that may be made there */
    uint64_t spares[SLOTS]; /* frames on the card */
    size_t spare_count;
};

struct card_room exchange_room(const struct pool *pool, struct context *context) {
    struct account *account = pool->account;
    size_t free_bytes = device_free_bytes(context);
    size_t margin = host_frames_margin(pool->backing->capacity);
    lock_acquire(&account->lock);
    uint64_t allowance = pool_allowance(account);
    uint64_t over_limit = excess(account_bytes_in_place(account), pool_limit(account));
    lock_release(&account->lock);
    /* Between the margin and its half nothing moves, so that pages do not go back and forth. */
    return (struct card_room){smaller(excess(free_bytes, margin), allowance),
                              larger(excess(margin / 2, free_bytes), over_limit)};
}

/* The page is NULL unless it can go that way. */
static struct spot find(const struct traffic *traffic, uintptr_t address, enum way way) {
    for (struct pool *pool = pool_first(traffic->pool->account); pool; pool = pool_next(pool)) {
        const struct region *region = pool->backing->spills ? pool->regions : NULL;
        if (!region || address - region->range.base >= region->range.bytes)
            continue;
        struct page *page = region_page(region, address);
        if (page && !page->anchored && page->on_host == (way == TO_CARD))
            return (struct spot){pool, page, address, pool->backing->granule};
    }
    return (struct spot){0};
}

static struct spot next_spot(struct traffic *traffic, enum way way) {
    const struct exchange *exchange = traffic->exchange;
    const uint64_t *list = way == TO_HOST ? exchange->leaving : exchange->coming;
    size_t count = way == TO_HOST ? exchange->leaving_count : exchange->coming_count;
    for (size_t *next = &traffic->next[way]; *next < count; ++*next) {
        struct spot spot = find(traffic, list[*next], way);
        if (spot.page)
            return spot;
    }
    return (struct spot){0};
}

static uintptr_t address_of(const struct traffic *traffic, size_t slot) {
    return traffic->quay->base + slot * traffic->pool->backing->granule;
}

static bool clear_slot(struct traffic *traffic, size_t slot) {
    const struct backing *backing = traffic->pool->backing;
    bool *mapped = &traffic->quay->mapped[slot];
    *mapped = *mapped && !backing->pages->unalias(address_of(traffic, slot), backing->granule);
    return !*mapped;
}

static void put_away(struct traffic *traffic, uint64_t frame, bool on_host) {
    if (on_host)
        host_frames_give_back(traffic->pool->backing, frame);
    else if (traffic->spare_count < SLOTS && next_spot(traffic, TO_CARD).page)
        traffic->spares[traffic->spare_count++] = frame;
    else
        cuda.page_release(frame);
}

/* Gets a frame on the side that the page goes to, and maps it in the slot. */
static tenure_status fill_slot(struct traffic *traffic, struct passage *passage, size_t slot) {
    const struct backing *backing = traffic->pool->backing;
    uintptr_t address = address_of(traffic, slot);
    tenure_status status = TENURE_OK;
    if (passage->way == TO_CARD && !traffic->spare_count) {
        traffic->card_room--;
        return backing->pages->create(backing, address, backing->granule, &passage->frame);
    }
    if (passage->way == TO_CARD)
        passage->frame = traffic->spares[--traffic->spare_count];
    else if ((status = host_frames_take(backing, &passage->frame)))
        return status;
    if ((status = backing->pages->alias(address, backing->granule, passage->frame)))
        put_away(traffic, passage->frame, passage->way == TO_HOST);
    return status;
}

/* The copy may still be running. A frame that stays mapped must never be used again. */
static void abandon(struct traffic *traffic, const struct passage *passage, size_t slot) {
    if (cuda.stream_synchronize(traffic->streams[passage->way]))
        cuda.context_synchronize();
    if (clear_slot(traffic, slot))
        put_away(traffic, passage->frame, passage->way == TO_HOST);
    else if (passage->way == TO_HOST)
        host_frames_release(traffic->pool->backing, passage->frame);
    else
        cuda.page_release(passage->frame);
}

static tenure_status begin(struct traffic *traffic, struct spot spot, enum way way) {
    const struct backing *backing = traffic->pool->backing;
    size_t slot = traffic->begun % SLOTS;
    struct passage *passage = &traffic->passages[slot];
    *passage = (struct passage){.spot = spot, .way = way};
    traffic->next[way]++;
    tenure_status status = fill_slot(traffic, passage, slot);
    if (status)
        return status;
    traffic->quay->mapped[slot] = true;
    uintptr_t address = address_of(traffic, slot);
    CUstream stream = traffic->streams[way];
    if ((status = backing->pages->open(backing, address, spot.bytes)) ||
        (status = driver_check(cuda.copy_async(address, spot.address, spot.bytes, stream),
                               "cuMemcpyAsync")) ||
        (status =
             driver_check(cuda.event_record(traffic->events[slot], stream), "cuEventRecord"))) {
        abandon(traffic, passage, slot);
        return status;
    }
    traffic->begun++;
    traffic->leaving += way == TO_HOST;
    traffic->may_leave -= way == TO_HOST;
    return TENURE_OK;
}

static tenure_status end_oldest(struct traffic *traffic) {
    size_t slot = traffic->ended++ % SLOTS;
    struct passage *passage = &traffic->passages[slot];
    bool to_host = passage->way == TO_HOST;
    traffic->leaving -= to_host;
    tenure_status status =
        driver_check(cuda.event_synchronize(traffic->events[slot]), "cuEventSynchronize");
    if (status || !clear_slot(traffic, slot)) {
        abandon(traffic, passage, slot);
        return status ? status : fail(TENURE_DRIVER_ERROR, "cuMemUnmap failed");
    }
    bool swapped = spot_swap_frame(passage->spot, &passage->frame, to_host);
    put_away(traffic, passage->frame, swapped != to_host);
    *(to_host ? &traffic->exchange->left : &traffic->exchange->came) += swapped;
    if ((status = spot_moor(passage->spot)))
        traffic->exchange->stranded = true;
    return status || swapped ? status : fail(TENURE_DRIVER_ERROR, "cuMemUnmap failed");
}

static tenure_status run(struct traffic *traffic) {
    tenure_status status = TENURE_OK;
    for (;;) {
        bool may_begin = !status && traffic->begun - traffic->ended < SLOTS;
        struct spot coming = next_spot(traffic, TO_CARD), leaving = next_spot(traffic, TO_HOST);
        if (may_begin && coming.page && (traffic->spare_count || traffic->card_room)) {
            status = begin(traffic, coming, TO_CARD);
        } else if (may_begin && leaving.page && traffic->may_leave && traffic->leaving < AHEAD) {
            status = begin(traffic, leaving, TO_HOST);
        } else if (traffic->ended < traffic->begun) {
            tenure_status ended = end_oldest(traffic);
            status = status ? status : ended;
        } else {
            return status;
        }
    }
}

static tenure_status open_traffic(struct traffic *traffic) {
    const struct backing *backing = traffic->pool->backing;
    tenure_status status =
        traffic->quay->base
            ? TENURE_OK
            : backing->pages->reserve(backing, SLOTS * backing->granule, &traffic->quay->base);
    for (size_t slot = 0; slot < SLOTS && !status; slot++) {
        CUevent event = NULL;
        status =
            clear_slot(traffic, slot)
                ? driver_check(cuda.event_create(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate")
                : fail(TENURE_DRIVER_ERROR, "cuMemUnmap failed");
        traffic->events[slot] = status ? NULL : event;
    }
    for (int way = 0; way < WAYS && !status; way++) {
        CUstream stream = NULL;
        status =
            driver_check(cuda.stream_create(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
        traffic->streams[way] = status ? NULL : stream;
    }
    return status;
}

static void close_traffic(struct traffic *traffic) {
    for (size_t slot = 0; slot < SLOTS && traffic->events[slot]; slot++)
        cuda.event_destroy(traffic->events[slot]);
    for (int way = 0; way < WAYS && traffic->streams[way]; way++)
        cuda.stream_destroy(traffic->streams[way]);
    while (traffic->spare_count)
        cuda.page_release(traffic->spares[--traffic->spare_count]);
}

static tenure_status on_device(struct account *account, struct context *context, void *argument) {
    struct traffic *traffic = argument;
    const struct exchange *exchange = traffic->exchange;
    size_t granule = traffic->pool->backing->granule;
    if (exchange->coming_count > exchange->leaving_count)
        traffic->card_room = exchange_room(traffic->pool, context).spare / granule;
    for (size_t i = 0; i < exchange->coming_count; i++)
        traffic->may_leave += find(traffic, exchange->coming[i], TO_CARD).page != NULL;
    if (exchange->leaving_count > exchange->coming_count)
        traffic->may_leave += pages_room_on_host(traffic->pool) / granule;

    tenure_status status = open_traffic(traffic);
    if (!status)
        status = run(traffic);
    close_traffic(traffic);

    lock_acquire(&account->lock);
    account_lower(account, COUNT_SPILLED, excess(exchange->came, exchange->left) * granule);
    account_raise(account, COUNT_SPILLED, excess(exchange->left, exchange->came) * granule);
    lock_release(&account->lock);
    account->page_changes++;
    return status;
}

tenure_status exchange_pages(struct pool *pool, struct exchange *exchange) {
    struct traffic traffic = {
        .pool = pool, .exchange = exchange, .quay = &quays[pool->account->device]};
    nvtx_begin("spill");
    tenure_status status = spots_on_device(pool->account, on_device, &traffic);
    nvtx_end();
    return status;
}

#include "residency/exchange.h"

#include "backing/host_frames.h"
#include "base/nvtx.h"
#include "growth/pages.h"
#include "residency/spot.h"

/* A round can bring in so many new frames. With the first few, each direction has copies queued. */
enum { SLOTS = 6, AHEAD = 2, MOST_IN_ROUND = 256 };

enum way { TO_CARD, TO_HOST, WAYS };

/* The addresses at which new frames are filled. They change under the device's growth lock. */
static struct quay {
    uintptr_t base;
    bool mapped[SLOTS]; /* after a round, only if the driver has refused to unmap it */
} quays[MAX_DEVICES];

/* A frame that may be written, where it is mapped, and the passage that still reads it. */
struct berth {
    uint64_t frame;
    uintptr_t address;
    struct passage *left_by; /* NULL for a new one */
};

struct passage {
    struct spot spot;
    enum way way;
    struct berth berth;
    CUevent copied; /* NULL if it could not be recorded */
    bool has_frame;
};

/* All of a round's copies end before any page is mapped again, since the driver makes the opening
 * of a page wait for the copies that are queued. Unmapping does not wait. */
struct round {
    struct passage passages[MOST_IN_ROUND];
    size_t count, slots_used;
    struct berth berths[WAYS][MOST_IN_ROUND]; /* for pages that go that way, in turn */
    size_t first_berth[WAYS], berth_end[WAYS];
};

struct traffic {
    struct pool *pool;
    struct exchange *exchange;
    struct quay *quay;
    CUstream streams[WAYS];
    size_t next[WAYS]; /* in the exchange's lists */
    size_t may_leave;  /* how many more may begin */
    size_t card_room;  /* in frames that may be made there */
    struct round round;
};

struct card_room exchange_room(const struct pool *pool, struct context *context) {
    struct account *account = pool->account;
    size_t free_bytes = device_free_bytes(context);
    size_t margin = host_frames_margin(pool->backing->capacity);
    lock_acquire(&account->lock);
    uint64_t allowance = pool_allowance(account);
    uint64_t over_limit = pool_overdraft(account);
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

static void put_away(const struct traffic *traffic, uint64_t frame, enum way way) {
    if (way == TO_HOST)
        host_frames_give_back(traffic->pool->backing, frame);
    else
        cuda.page_release(frame);
}

static size_t berth_count(const struct round *round, enum way way) {
    return round->berth_end[way] - round->first_berth[way];
}

/* Gets a frame on the side that the way leads to, and maps it in the next slot. */
static tenure_status add_new_berth(struct traffic *traffic, enum way way) {
    const struct backing *backing = traffic->pool->backing;
    struct round *round = &traffic->round;
    struct berth berth = {.address = address_of(traffic, round->slots_used)};
    tenure_status status;
    if (way == TO_CARD)
        status = backing->pages->create(backing, berth.address, backing->granule, &berth.frame);
    else if (!(status = host_frames_take(backing, &berth.frame)) &&
             (status = backing->pages->alias(berth.address, backing->granule, berth.frame)))
        put_away(traffic, berth.frame, way);
    if (status)
        return status;
    traffic->card_room -= way == TO_CARD;
    traffic->quay->mapped[round->slots_used++] = true;
    round->berths[way][round->berth_end[way]++] = berth;
    return backing->pages->open(backing, berth.address, backing->granule);
}

static size_t listed(struct traffic *traffic, enum way way) {
    const struct exchange *exchange = traffic->exchange;
    size_t count = way == TO_HOST ? exchange->leaving_count : exchange->coming_count;
    return next_spot(traffic, way).page ? count - traffic->next[way] : 0;
}

/* The frames that no page of the round will leave behind. */
static tenure_status add_new_berths(struct traffic *traffic) {
    size_t leaving = smaller(listed(traffic, TO_HOST), traffic->may_leave);
    size_t coming = listed(traffic, TO_CARD);
    size_t on_host = smaller(leaving, coming ? AHEAD : SLOTS);
    size_t on_card = leaving ? 0 : smaller(smaller(coming, traffic->card_room), SLOTS);
    tenure_status status = TENURE_OK;
    for (size_t i = 0; i < on_host + on_card && !status; i++)
        status = add_new_berth(traffic, on_host ? TO_HOST : TO_CARD);
    return status;
}

static tenure_status mark_end(struct passage *passage, CUstream stream) {
    CUevent event;
    tenure_status status =
        driver_check(cuda.event_create(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    if (!status && (status = driver_check(cuda.event_record(event, stream), "cuEventRecord")))
        cuda.event_destroy(event);
    passage->copied = status ? NULL : event;
    return status;
}

/* Once its copy is queued the page has moved, whatever else fails. Its old frame is the next berth
 * on that side. */
static tenure_status queue_passage(struct traffic *traffic, struct spot spot, enum way way) {
    struct round *round = &traffic->round;
    struct berth berth = round->berths[way][round->first_berth[way]];
    CUstream stream = traffic->streams[way];
    tenure_status status = TENURE_OK;
    if (berth.left_by)
        status = driver_check(cuda.stream_wait_event(stream, berth.left_by->copied, 0),
                              "cuStreamWaitEvent");
    if (status ||
        (status = driver_check(cuda.copy_async(berth.address, spot.address, spot.bytes, stream),
                               "cuMemcpyAsync")))
        return status;
    round->first_berth[way]++;
    struct passage *passage = &round->passages[round->count++];
    *passage = (struct passage){.spot = spot, .way = way, .berth = berth};
    round->berths[!way][round->berth_end[!way]++] =
        (struct berth){spot.page->handle, spot.address, passage};
    traffic->next[way]++;
    traffic->may_leave -= way == TO_HOST;
    return mark_end(passage, stream);
}

static tenure_status queue_passages(struct traffic *traffic) {
    const struct round *round = &traffic->round;
    tenure_status status = TENURE_OK;
    while (!status) {
        struct spot coming = next_spot(traffic, TO_CARD), leaving = next_spot(traffic, TO_HOST);
        bool has_room = round->count + SLOTS + 2 <= MOST_IN_ROUND;
        if (coming.page && berth_count(round, TO_CARD))
            status = queue_passage(traffic, coming, TO_CARD);
        else if (leaving.page && berth_count(round, TO_HOST) && traffic->may_leave && has_room)
            status = queue_passage(traffic, leaving, TO_HOST);
        else
            break;
    }
    return status;
}

static void give_frame(struct passage *passage) {
    if (!passage->has_frame)
        spot_give_frame(passage->spot, passage->berth.frame, passage->way == TO_HOST);
    passage->has_frame = true;
}

/* A page's address has served its turn once the copy into its old frame has ended. What fails here
 * is done again when the page is moored. */
static void unmap_behind_copies(struct round *round) {
    for (struct passage *each = round->passages; each < round->passages + round->count; each++) {
        if (!each->copied || cuda.event_synchronize(each->copied))
            return;
        if (each->berth.left_by) {
            give_frame(each->berth.left_by);
            spot_loosen(each->berth.left_by->spot);
        }
    }
}

/* Only a context that has failed for good refuses both waits. */
static void await_copies(const struct traffic *traffic) {
    for (int way = 0; way < WAYS; way++)
        if (cuda.stream_synchronize(traffic->streams[way]))
            cuda.context_synchronize();
}

static tenure_status clear_quay(struct traffic *traffic) {
    bool clear = true;
    for (size_t slot = 0; slot < SLOTS; slot++)
        clear &= clear_slot(traffic, slot);
    return clear ? TENURE_OK : fail(TENURE_DRIVER_ERROR, "cuMemUnmap failed");
}

static tenure_status end_round(struct traffic *traffic) {
    struct round *round = &traffic->round;
    struct exchange *exchange = traffic->exchange;
    unmap_behind_copies(round);
    await_copies(traffic);
    tenure_status status = clear_quay(traffic);
    for (struct passage *each = round->passages; each < round->passages + round->count; each++) {
        if (each->copied)
            cuda.event_destroy(each->copied);
        give_frame(each);
        ++*(each->way == TO_HOST ? &exchange->left : &exchange->came);
        tenure_status moored = spot_moor(each->spot);
        exchange->stranded |= moored != TENURE_OK;
        status = status ? status : moored;
    }
    for (enum way way = 0; way < WAYS; way++)
        for (; berth_count(round, way); round->first_berth[way]++)
            put_away(traffic, round->berths[way][round->first_berth[way]].frame, way);
    return status;
}

static tenure_status run(struct traffic *traffic) {
    struct round *round = &traffic->round;
    tenure_status status;
    do {
        round->count = round->slots_used = 0;
        for (int way = 0; way < WAYS; way++)
            round->first_berth[way] = round->berth_end[way] = 0;
        if (!(status = add_new_berths(traffic)))
            status = queue_passages(traffic);
        tenure_status ended = round->slots_used ? end_round(traffic) : TENURE_OK;
        status = status ? status : ended;
    } while (!status && round->count);
    return status;
}

static tenure_status open_traffic(struct traffic *traffic) {
    const struct backing *backing = traffic->pool->backing;
    tenure_status status =
        traffic->quay->base
            ? clear_quay(traffic)
            : backing->pages->reserve(backing, SLOTS * backing->granule, &traffic->quay->base);
    for (int way = 0; way < WAYS && !status; way++) {
        CUstream stream = NULL;
        status =
            driver_check(cuda.stream_create(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
        traffic->streams[way] = status ? NULL : stream;
    }
    return status;
}

static void close_traffic(struct traffic *traffic) {
    for (int way = 0; way < WAYS && traffic->streams[way]; way++)
        cuda.stream_destroy(traffic->streams[way]);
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
    static struct traffic traffic; /* the keeper's, whose stack may be small */
    traffic =
        (struct traffic){.pool = pool, .exchange = exchange, .quay = &quays[pool->account->device]};
    nvtx_begin("spill");
    tenure_status status = spots_on_device(pool->account, on_device, &traffic);
    nvtx_end();
    return status;
}

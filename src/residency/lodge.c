#include "residency/lodge.h"

#include "backing/host_frames.h"
#include "backing/host_memory.h"
#include "base/thread.h"
#include "driver/gate.h"
#include "growth/pages.h"
#include "order/drain.h"
#include "pool/idle.h"
#include "residency/spot.h"
#include "residency/store.h"
#include "serve/grace.h"
#include "serve/pressure.h"

#include <stdlib.h>

/* Of what the host could give when it began, lodging leaves the first share. Below the second, all
 * of it ends. The same shares of the least base stay in any case. */
enum { HOST_KEEPS_SHARE = 4, HOST_IS_SHORT_SHARE = 16 };
#define LEAST_BASE (2 * GIB)

/* The waits for the device: of the upkeep, and of a request that would fail otherwise. */
enum { BRIEF_MILLISECONDS = 700, PATIENT_MILLISECONDS = 10000, RETRY_MILLISECONDS = 3000 };

/* One page, which is a busy block of its pool. */
struct lodger {
    struct block *block;
    struct lane *lane;
    uint64_t era;            /* of the lane's recent blocks */
    struct context *context; /* the library's, if that is known */
    struct lodger *next;
};

/* Each is under its device's growth lock. */
static struct lodger *lodgers[MAX_DEVICES];
static _Atomic size_t bytes_of[MAX_DEVICES];
static _Atomic size_t last_base;
static _Atomic uint64_t endings;
static _Atomic bool stopped;
static _Thread_local size_t unmet_want;

size_t lodge_take_want(void) {
    size_t want = unmet_want;
    unmet_want = 0;
    return want;
}

size_t lodge_bytes(int device) {
    return bytes_of[device];
}

static size_t all_bytes(void) {
    size_t bytes = 0;
    for (int device = 0; device < MAX_DEVICES; device++)
        bytes += bytes_of[device];
    return bytes;
}

/* Not every system takes frames off what it calls available. */
static size_t host_room(void) {
    return smaller(host_available_bytes(NO_SWAP), excess(host_total_bytes(NO_SWAP), all_bytes()));
}

static size_t base_now(size_t room) {
    return larger(room + all_bytes(), LEAST_BASE);
}

/* The room that it takes to lodge so many bytes, or zero if the host has that. */
static size_t want_for(size_t bytes) {
    size_t room = host_room();
    size_t want = base_now(room) / HOST_KEEPS_SHARE + bytes;
    return want > room ? want : 0;
}

size_t lodge_host_lacks(size_t want) {
    return want ? excess(want, host_room()) : 0;
}

/* ---- Onto the host -------------------------------------------------------------------------- */

/* The one lane that has recent blocks in the page, if all else in it is clean; or NULL. The
 * account's lock is held. */
static struct lane *find_tenants_lane(struct spot spot) {
    struct extent page = {spot.address, spot.address + spot.bytes};
    struct lane *found = NULL;
    if (spot.page->anchored || spot.page->on_host)
        return NULL;
    for (const struct block *block = span_locate(&spot.pool->regions->span, page.start);
         block && block_address(block) < page.end; block = block_or_null(block->after)) {
        if (lane_claims(spot.pool->clean, block, CLAIM_IDLE))
            continue;
        struct lane *lane = block->state == BLOCK_IDLE ? lane_of(block) : NULL;
        if (!lane || !lane->tenant || lane->has_plots || (found && lane != found))
            return NULL;
        found = lane;
    }
    return found && recent_touches(&found->recent, page) ? found : NULL;
}

/* The first page to lodge from that one on. The growth lock is held. */
static struct spot find_page(struct spot spot) {
    for (; spot.page; spot = spot_from(spot.pool, spot.address + spot.bytes)) {
        lock_acquire(&spot.pool->account->lock);
        bool suits = find_tenants_lane(spot);
        lock_release(&spot.pool->account->lock);
        if (suits)
            break;
    }
    return spot;
}

bool lodge_may_gain(struct account *account) {
    lock_acquire(&account->growth);
    bool any = find_page(spot_from(pool_first(account), 0)).page;
    lock_release(&account->growth);
    return any;
}

/* An allocation needs no gate, and may have taken some of the page. */
static bool take_page(struct spot spot, struct lodger *lodger) {
    struct pool *pool = spot.pool;
    lock_acquire(&pool->account->lock);
    struct lane *lane = find_tenants_lane(spot);
    bool takes = lane && spares_reserve(&pool->account->spares, RECORDS_PER_TAKE);
    if (takes) {
        struct block *first = span_locate(&pool->regions->span, spot.address);
        *lodger = (struct lodger){.block = idle_take(pool, first, spot.address, spot.bytes),
                                  .lane = lane,
                                  .era = lane->recent.era};
    }
    lock_release(&pool->account->lock);
    return takes;
}

static void put_back(const struct lodger *lodger) {
    struct lane *lane = lodger->lane;
    lock_acquire(&lane->account->lock);
    idle_add(lane, lodger->block, timeline_latest(lane->timeline));
    lock_release(&lane->account->lock);
}

static tenure_status fill_frame(struct spot spot, uint64_t frame) {
    const struct backing *backing = spot.pool->backing;
    uintptr_t quay;
    tenure_status status = backing->pages->reserve(backing, spot.bytes, &quay);
    if (status)
        return status;
    bool mapped = !(status = backing->pages->alias(quay, spot.bytes, frame));
    if (mapped && !(status = backing->pages->open(backing, quay, spot.bytes)))
        status = store_await_copies(driver_check(
            cuda.copy_async(quay, spot.address, spot.bytes, CU_STREAM_LEGACY), "cuMemcpyAsync"));
    if (!mapped || backing->pages->unalias(quay, spot.bytes))
        backing->pages->unreserve(quay, spot.bytes);
    return status;
}

static struct context *only_context_on(int device) {
    struct context *found = NULL;
    for (struct context *each = context_first(); each; each = context_next(each)) {
        if (each->device != device || context_was_found_dead(each))
            continue;
        if (found)
            return NULL;
        found = each;
    }
    return found;
}

static void enter(struct spot spot, struct lodger *lodger) {
    struct account *account = spot.pool->account;
    lock_acquire(&account->lock);
    spot.pool->reserved -= spot.bytes;
    spot.pool->lodged += spot.bytes;
    account_lower(account, COUNT_RESERVED, spot.bytes);
    lock_release(&account->lock);
    spot.page->anchored = true;
    account->page_changes++;
    lodger->context = only_context_on(account->device);
    lodger->next = lodgers[account->device];
    lodgers[account->device] = lodger;
    bytes_of[account->device] += spot.bytes;
}

struct lodging {
    struct pool *pool; /* with `address`, where the search goes on */
    uintptr_t address;
    size_t bytes;
    bool stranded;
};

static tenure_status move_to_frame(struct spot spot, uint64_t frame, struct lodging *lodging) {
    struct lodger *lodger = malloc(sizeof *lodger);
    bool taken = lodger && take_page(spot, lodger);
    tenure_status status = taken ? fill_frame(spot, frame) : TENURE_BUSY;
    if (status) {
        if (taken)
            put_back(lodger);
        free(lodger);
        cuda.page_release(frame);
        return status;
    }
    uint64_t on_card = spot.page->handle;
    spot_give_frame(spot, frame, false);
    status = spot_moor(spot);
    cuda.page_release(on_card);
    enter(spot, lodger);
    lodging->bytes += spot.bytes;
    lodging->stranded = status;
    return status;
}

/* Fails if there is none. */
static tenure_status lodge_next(struct account *account, struct context *context, void *argument) {
    (void)account;
    struct lodging *lodging = argument;
    struct spot spot = find_page(spot_from(lodging->pool, lodging->address));
    if (!spot.page || (unmet_want = want_for(spot.bytes)))
        return TENURE_OUT_OF_MEMORY;
    lodging->pool = spot.pool;
    lodging->address = spot.address + spot.bytes;
    uint64_t frame;
    tenure_status status = host_frame_make(context->device, spot.bytes, &frame);
    return status ? status : move_to_frame(spot, frame, lodging);
}

/* The growth lock is let go of between pages, so that a call waits for one at most. */
size_t lodge_pages_of(struct account *account, uint64_t deadline, bool *stranded) {
    struct lodging lodging = {.pool = pool_first(account)};
    last_base = base_now(host_room());
    struct context *context = context_in_use(account->device);
    while (context && !stopped && !spots_in_context(account, context, lodge_next, &lodging) &&
           clock_milliseconds() < deadline && !gate_has_waiters()) {
    }
    *stranded = lodging.stranded;
    return lodging.bytes;
}

/* ---- Their end ------------------------------------------------------------------------------ */

enum which { OUTLIVED, ALL };

static bool is_outlived(const struct lodger *lodger) {
    return lodger->era != lodger->lane->recent.era ||
           (lodger->context && context_was_found_dead(lodger->context));
}

static struct lodger *take_lodgers(struct account *account, enum which which) {
    struct lodger *taken = NULL;
    lock_acquire(&account->growth);
    if (!context_may_live_on(account->device))
        which = ALL;
    lock_acquire(&account->lock);
    for (struct lodger **link = &lodgers[account->device], *each; (each = *link);) {
        if (which == ALL || is_outlived(each)) {
            *link = each->next;
            each->next = taken;
            taken = each;
        } else {
            link = &each->next;
        }
    }
    lock_release(&account->lock);
    lock_release(&account->growth);
    return taken;
}

/* They are chosen before the wait, so that it covers every launch that may still use them. Says
 * whether all that it chose are gone. */
static bool end_lodgers(struct account *account, enum which which, uint64_t patience) {
    struct lodger *taken = take_lodgers(account, which);
    bool unused =
        taken && (which == ALL || grace_wait()) &&
        !drain_devices(device_reach(account->device), clock_milliseconds() + patience, NULL);
    bool gone = true;
    for (struct lodger *each; (each = taken);) {
        taken = each->next;
        lock_acquire(&account->growth);
        size_t bytes = each->block->size;
        CUstreamCaptureMode mode = driver_relax();
        if (unused && pages_end_lodged(each->lane->pool, each->block)) {
            endings++;
            bytes_of[account->device] -= bytes;
            free(each);
        } else {
            each->next = lodgers[account->device];
            lodgers[account->device] = each;
            gone = false;
        }
        driver_unrelax(mode);
        lock_release(&account->growth);
    }
    return gone;
}

void lodge_tick(void) {
    static uint64_t next_try;
    if (!all_bytes() || clock_milliseconds() < next_try)
        return;
    enum which which = host_room() >= last_base / HOST_IS_SHORT_SHARE ? OUTLIVED : ALL;
    for (struct account *each = account_first(); each; each = account_next(each))
        if (each->kind == TENURE_DEVICE && !end_lodgers(each, which, BRIEF_MILLISECONDS))
            next_try = clock_milliseconds() + RETRY_MILLISECONDS;
}

/* Another thread may have chosen some, and will either end them or put them back. */
static void end_all_of(struct account *account) {
    uint64_t deadline = clock_milliseconds() + PATIENT_MILLISECONDS;
    for (unsigned round = 0; bytes_of[account->device]; back_off(&round)) {
        uint64_t left = excess(deadline, clock_milliseconds());
        if (!left || !end_lodgers(account, ALL, left))
            return;
    }
}

static void end_all(int device) {
    struct saved_error cause = error_save();
    for (struct account *each = account_first(); each && driver_is_ready();
         each = account_next(each))
        if (each->kind == TENURE_DEVICE && (device == NO_DEVICE || device == each->device))
            end_all_of(each);
    error_set("%s", cause.text);
}

/* Another thread may have ended them since this one's request failed. */
static bool end_for_request(int device, size_t lacking) {
    static _Thread_local uint64_t endings_seen;
    PUT_OFF_CANCELLING();
    if (lacking <= all_bytes())
        end_all(device);
    uint64_t before = endings_seen;
    endings_seen = endings;
    return endings_seen != before;
}

void lodge_make_way(size_t bytes) {
    if (all_bytes() && want_for(bytes))
        end_all(NO_DEVICE);
}

bool lodge_give_way(size_t lacking) {
    uint64_t before = endings;
    if (lacking <= all_bytes())
        end_all(NO_DEVICE);
    return endings != before;
}

void lodge_stop(void) {
    stopped = true;
}

AT_LOAD(offer_ending_lodged_pages) {
    pressure_end_lodged = end_for_request;
}

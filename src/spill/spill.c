#include "spill/spill.h"

#include "backing/host_frames.h"
#include "base/options.h"
#include "driver/gate.h"
#include "growth/grow.h"
#include "order/watch.h"
#include "residency/exchange.h"
#include "residency/pause.h"
#include "residency/spot.h"
#include "serve/overflow.h"
#include "spill/log.h"
#include "spill/repeats.h"
#include "trace/trace.h"

#include <stdlib.h>
#include <string.h>

/* Pages move only once the work that is queued has ended. If it does not, it may be waiting for the
 * launch that is held back. Then nothing moves for a while, which doubles with each such time. */
enum { PATIENCE_MILLISECONDS = 3000, FIRST_REST_MILLISECONDS = 1000, MOST_DOUBLINGS = 9 };

/* An allocation fails without its room, so it tries again with twice the patience, up to this. */
enum { LAST_PATIENCE_MILLISECONDS = 24000 };

/* It starts afresh only after so long without one, since a step may have one phase of each sort. */
enum { FORGOTTEN_MILLISECONDS = 600000 };

/* How often launches look for room on the card. */
enum { SETTLE_MILLISECONDS = 250 };

/* Launches that go unread are read once in so many of those looks. A count of launches would not
 * do, since those that have come to name the host may each take long. */
enum { LOOKS_PER_DOUBT = 4 };

STATIC_LOCK(spill_lock, LOCK_SPILL)

static struct spiller {
    struct policy *policy;         /* under the lock */
    _Atomic uint64_t changes_seen; /* the account's `page_changes` plus one */
    _Atomic uint64_t next_settling;
    _Atomic uint64_t room_kept_until; /* for whoever has asked for it */
} spillers[MAX_DEVICES];

static _Atomic uint64_t rests_until, next_look;
static _Atomic unsigned failed_holds, looks;

struct pool *spill_pool_of(const struct account *account) {
    struct pool *pool = pool_first(account);
    while (pool && !pool->backing->spills)
        pool = pool_next(pool);
    return pool;
}

/* Returns whether the policy has been told of a change. */
static bool show_pages(const struct pool *pool) {
    struct account *account = pool->account;
    struct spiller *spiller = &spillers[account->device];
    if (spiller->changes_seen == account->page_changes + 1)
        return false;
    repeats_forget();
    lock_acquire(&account->growth);
    lock_acquire(&spill_lock);
    if (!spiller->policy && (spiller->policy = policy_create(pool->backing->granule)))
        log_begin(account->device, pool->backing->granule);
    if (spiller->policy) {
        policy_forget_sides(spiller->policy);
        log_forget_sides(account->device);
        FOR_EACH_PAGE (spot, account) {
            enum side side = spot.page->on_host ? ON_HOST : ON_CARD;
            policy_see_page(spiller->policy, spot.address, side, spot.page->anchored);
            log_page(account->device, spot.address, side);
        }
        spiller->changes_seen = account->page_changes + 1;
    }
    lock_release(&spill_lock);
    lock_release(&account->growth);
    return true;
}

/* The device's policy with the lock held; or NULL, without. */
static struct policy *lock_policy(const struct account *account) {
    lock_acquire(&spill_lock);
    struct policy *policy = spillers[account->device].policy;
    if (!policy)
        lock_release(&spill_lock);
    return policy;
}

static void flush_log(void) {
    lock_acquire(&spill_lock);
    log_flush();
    lock_release(&spill_lock);
}

__attribute__((destructor)) static void flush_log_at_exit(void) {
    if (option_value(OPTION_SPILL_LOG) && !this_thread_holds_a_lock())
        flush_log();
}

static void note_cost(struct account *account, uint64_t moved_bytes, double nanoseconds) {
    lock_acquire(&account->lock);
    account_note_spill_cost(account, moved_bytes, (uint64_t)nanoseconds);
    lock_release(&account->lock);
}

/* ---- Moves ---------------------------------------------------------------------------------- */

static bool may_move(void) {
    return !gate_is_entered() && !pause_is_on() && !watch_sees_capture(NULL) &&
           cuda.context_record_event;
}

static bool is_resting(void) {
    return clock_milliseconds() < rests_until;
}

static void rest(void) {
    if (clock_milliseconds() > rests_until + FORGOTTEN_MILLISECONDS)
        failed_holds = 0;
    unsigned doublings = (unsigned)smaller(failed_holds++, MOST_DOUBLINGS);
    rests_until = clock_milliseconds() + ((uint64_t)FIRST_REST_MILLISECONDS << doublings);
}

/* A copy of the plan that outlasts the lock. Its `leaving` is to be freed. */
static struct exchange copy_of(struct plan plan) {
    size_t count = plan.leaving_count + plan.coming_count;
    uint64_t *pages = count ? malloc(count * sizeof *pages) : NULL;
    if (!pages)
        return (struct exchange){0};
    memcpy(pages, plan.leaving, plan.leaving_count * sizeof *pages);
    memcpy(pages + plan.leaving_count, plan.coming, plan.coming_count * sizeof *pages);
    return (struct exchange){.leaving = pages,
                             .coming = pages + plan.leaving_count,
                             .leaving_count = plan.leaving_count,
                             .coming_count = plan.coming_count};
}

static void learn_from(const struct pool *pool, const struct exchange *exchange, double taken) {
    struct account *account = pool->account;
    size_t granule = pool->backing->granule;
    note_cost(account, (exchange->left + exchange->came) * granule, taken);
    struct policy *policy =
        exchange->came && exchange->came == exchange->left ? lock_policy(account) : NULL;
    if (policy) {
        costs_add_exchange(policy_costs(policy), exchange->came * granule, taken);
        log_exchange(account->device, exchange->came * granule, taken);
        lock_release(&spill_lock);
    }
    if (exchange->left)
        overflow_announce(account);
    if (trace_may_be_on())
        trace_reserved_bytes();
}

static tenure_status exchange_and_let_go(struct pool *pool, struct exchange *exchange) {
    uint64_t start = clock_nanoseconds();
    tenure_status status = pause_is_on() ? TENURE_OK : exchange_pages(pool, exchange);
    double taken = (double)(clock_nanoseconds() - start);
    repeats_forget();
    (exchange->stranded ? pause_stranded : pause_let_go)();
    learn_from(pool, exchange, taken);
    return status;
}

/* Frees the exchange's lists, and returns how many pages have left. */
static size_t carry_out(struct pool *pool, struct exchange exchange) {
    if (!exchange.leaving)
        return 0;
    struct saved_error before = error_save();
    tenure_status status = pause_hold(PATIENCE_MILLISECONDS);
    if (!status)
        status = exchange_and_let_go(pool, &exchange);
    if (status && status != TENURE_CAPTURING)
        rest();
    error_set("%s", before.text);
    free((void *)exchange.leaving);
    return exchange.left;
}

static struct exchange choose(struct pool *pool, enum side from, size_t pages) {
    show_pages(pool);
    struct policy *policy = pages ? lock_policy(pool->account) : NULL;
    if (!policy)
        return (struct exchange){0};
    struct exchange exchange = copy_of(policy_choose(policy, from, pages));
    lock_release(&spill_lock);
    return exchange;
}

static size_t move_off(struct pool *pool, enum side from, size_t pages) {
    return may_move() ? carry_out(pool, choose(pool, from, pages)) : 0;
}

static size_t pages_to_send(struct pool *pool, size_t bytes) {
    size_t granule = pool->backing->granule;
    return smaller(round_up(bytes, granule), grow_room_on_host(pool)) / granule;
}

static size_t send_away(struct pool *pool, size_t bytes) {
    return bytes ? move_off(pool, ON_CARD, pages_to_send(pool, bytes)) : 0;
}

/* The gate opens between tries, since the work may be waiting for another thread's launch. */
static bool hold_for_allocation(void) {
    for (uint64_t patience = PATIENCE_MILLISECONDS; patience <= LAST_PATIENCE_MILLISECONDS;
         patience *= 2) {
        gate_pass(); /* which waits out a pause */
        if (gate_is_entered() || watch_sees_capture(NULL))
            return false;
        tenure_status status = pause_hold(patience);
        if (status && status != TENURE_BUSY)
            return false;
        if (!status && !pause_is_on())
            return true;
        if (!status)
            pause_let_go();
    }
    return false;
}

/* The pages are chosen only after the wait, in which another thread may have sent some away. They
 * can still be freed before they move, which makes the room as well. */
static bool send_away_for_allocation(struct pool *pool, size_t bytes) {
    struct saved_error before = error_save();
    bool any = false;
    if (hold_for_allocation()) {
        struct exchange exchange = choose(pool, ON_CARD, pages_to_send(pool, bytes));
        tenure_status status = exchange_and_let_go(pool, &exchange);
        if (status)
            rest();
        any = status ? exchange.left : exchange.leaving_count;
        free((void *)exchange.leaving);
    }
    error_set("%s", before.text);
    return any;
}

void spill_settle(struct account *account) {
    struct pool *pool = spill_pool_of(account);
    if (!pool)
        return;
    struct spiller *spiller = &spillers[account->device];
    spiller->next_settling = clock_milliseconds() + SETTLE_MILLISECONDS;
    host_frames_expire();
    flush_log();
    struct context *context = may_move() && !is_resting() ? context_in_use(account->device) : NULL;
    if (!context)
        return;
    uint64_t spilled = account_stats(account).spilled_bytes;
    struct card_room room = exchange_room(pool, context);
    if (room.missing)
        send_away(pool, spilled ? room.missing : 0);
    else if (spilled && clock_milliseconds() >= spiller->room_kept_until)
        move_off(pool, ON_HOST, room.spare / pool->backing->granule);
}

bool spill_could_make_room(struct account *account, size_t bytes) {
    struct pool *pool = spill_pool_of(account);
    return pool && bytes <= pool_limit(account) && bytes <= grow_room_on_host(pool);
}

bool spill_make_room(struct account *account, size_t bytes, enum room_for purpose) {
    struct pool *pool = account->kind == TENURE_DEVICE ? spill_pool_of(account) : NULL;
    if (!pool || bytes > grow_room_on_host(pool))
        return false;
    lock_acquire(&account->lock);
    uint64_t in_place = account_bytes_in_place(account);
    lock_release(&account->lock);
    spillers[account->device].room_kept_until =
        clock_milliseconds() + UINT64_C(2) * LAST_PATIENCE_MILLISECONDS;
    gate_begin_delay();
    bool any =
        bytes <= in_place &&
        (purpose == AN_ALLOCATION ? send_away_for_allocation(pool, bytes) : send_away(pool, bytes));
    gate_end_delay();
    spillers[account->device].room_kept_until = clock_milliseconds() + SETTLE_MILLISECONDS;
    return any;
}

/* ---- Launches ------------------------------------------------------------------------------- */

static void take_samples(void) {
    for (struct sample sample; stopwatch_read(&sample);) {
        struct policy *policy = lock_policy(sample.account);
        if (!policy)
            continue;
        costs_add_sample(policy_costs(policy), sample.kernel, sample.host_bytes,
                         sample.nanoseconds);
        log_sample(sample.account->device, sample.kernel, sample.host_bytes, sample.nanoseconds);
        lock_release(&spill_lock);
    }
}

static struct exchange add_launch(struct account *account, struct kernel kernel,
                                  const struct named *named, size_t count) {
    uint64_t choice =
        may_move() && !is_resting() ? option_value(OPTION_SPILL_POLICY) : POLICY_NEWEST;
    struct policy *policy = lock_policy(account);
    if (!policy)
        return (struct exchange){0};
    policy_add_launch(policy, kernel, named, count);
    log_launch(account->device, kernel, named, count);
    struct exchange exchange = copy_of(choice == POLICY_LEARN    ? policy_plan(policy)
                                       : choice == POLICY_RANDOM ? policy_guess(policy)
                                                                 : (struct plan){0});
    lock_release(&spill_lock);
    return exchange;
}

static void settle_if_due(const struct pool *pool) {
    struct account *account = pool->account;
    if (show_pages(pool) || clock_milliseconds() >= spillers[account->device].next_settling)
        spill_settle(account);
}

bool spill_look_is_due(void) {
    return clock_milliseconds() >= load_relaxed(&next_look);
}

void spill_look(void) {
    next_look = clock_milliseconds() + SETTLE_MILLISECONDS;
    if (++looks % LOOKS_PER_DOUBT == 0)
        repeats_doubt();
    for (int device = 0; device < MAX_DEVICES; device++)
        if (spillers[device].changes_seen)
            settle_if_due(spill_pool_of(account_at(account_number(TENURE_DEVICE, device))));
}

struct sample spill_before_launch(struct account *account, struct kernel kernel,
                                  const struct named *named, size_t count) {
    struct pool *pool = spill_pool_of(account);
    take_samples();
    settle_if_due(pool);
    show_pages(pool);
    carry_out(pool, add_launch(account, kernel, named, count));
    show_pages(pool);

    struct policy *policy = lock_policy(account);
    if (!policy)
        return (struct sample){0};
    struct sample sample = {.kernel = kernel,
                            .host_bytes = policy_bytes_on_host(policy, named, count)};
    if (costs_want_sample(policy_costs(policy), kernel, sample.host_bytes))
        sample.account = account;
    double loss = costs_of_byte(policy_costs(policy), kernel) * (double)sample.host_bytes;
    lock_release(&spill_lock);
    if (sample.host_bytes) {
        note_cost(account, 0, loss);
        repeats_forget();
    } else {
        repeats_note_quiet_launch();
    }
    return sample;
}

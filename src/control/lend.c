#include "control/lend.h"

#include "backing/backing.h"
#include "order/drain.h"
#include "residency/lodge.h"
#include "residency/pause.h"
#include "serve/grace.h"
#include "serve/trim.h"

#include <unistd.h>

/* A process is at rest once it has made no call for so long, and its device has no work left. */
enum { REST_MILLISECONDS = 1000, LOOK_MILLISECONDS = 20 };

/* Only ticks with calls count, so a period holds whole steps however long those take. */
enum { TICKS_IN_PERIOD = 20 };

/* Of the peak, for the gaps that a pool has between its blocks. */
enum { SLACK_SHARE = 8 };

/* Lodging goes on for the first, but ends by the second after the order, while the borrower still
 * waits. That one then asks again, if it needs more. */
enum { LODGING_MILLISECONDS = 1000, ANSWER_MILLISECONDS = 2500 };

static struct usage {
    _Atomic uint64_t calls, changed_at; /* as of the last tick */
    _Atomic uint64_t last_peak;
    unsigned ticks;
} usages[MAX_DEVICES];

void lend_tick(void) {
    for (struct account *each = account_first(); each; each = account_next(each)) {
        if (each->kind != TENURE_DEVICE)
            continue;
        struct usage *usage = &usages[each->device];
        uint64_t calls = grace_count_calls(each);
        if (calls == usage->calls)
            continue;
        usage->changed_at = clock_milliseconds();
        usage->calls = calls;
        if (++usage->ticks % TICKS_IN_PERIOD == 0) {
            lock_acquire(&each->lock);
            usage->last_peak = account_end_period(each);
            lock_release(&each->lock);
        }
    }
}

/* Waits until that is known. */
static bool is_at_rest(struct account *account) {
    const struct usage *usage = &usages[account->device];
    uint64_t calls = grace_count_calls(account);
    uint64_t since = calls == usage->calls ? usage->changed_at : clock_milliseconds();
    for (; calls == grace_count_calls(account); usleep(LOOK_MILLISECONDS * 1000)) {
        uint64_t now = clock_milliseconds();
        if (now >= since + REST_MILLISECONDS)
            return drain_check() || !drain_devices(device_reach(account->device),
                                                   now + LODGE_PATIENCE_MILLISECONDS, NULL);
    }
    return false;
}

size_t lend_at_most(struct account *account) {
    tenure_stats stats = account_stats(account);
    return round_down(stats.cached_bytes + stats.waiting_bytes, SMALLEST_PAGE);
}

/* What another order has lodged meanwhile counts too, or this borrower would ask no more. */
static size_t lend_at_rest(struct account *account, uint64_t latest) {
    size_t lodged = lodge_bytes(account->device);
    size_t bytes = trim_unnoticed(account, SIZE_MAX, TAKE_OLDER_CACHED);
    if (!bytes)
        bytes =
            pause_to_lodge(account, smaller(clock_milliseconds() + LODGING_MILLISECONDS, latest));
    return larger(bytes, excess(lodge_bytes(account->device), lodged));
}

size_t lend(struct account *account) {
    if (!lend_at_most(account))
        return 0;
    uint64_t latest = clock_milliseconds() + ANSWER_MILLISECONDS;
    if (is_at_rest(account))
        return lend_at_rest(account, latest);
    lock_acquire(&account->lock);
    uint64_t peak = larger(account->peak_live, usages[account->device].last_peak);
    size_t spare = excess(account->counts[COUNT_RESERVED], peak + peak / SLACK_SHARE);
    lock_release(&account->lock);
    return spare ? trim_unnoticed(account, spare, TAKE_OLDER_CACHED) : 0;
}

/* What a process that goes on allocating has just freed is not worth lodging. */
size_t lend_all(struct account *account) {
    uint64_t allocations = account_stats(account).allocations;
    size_t bytes = trim_unnoticed(account, SIZE_MAX, TAKE_OLDER_CACHED);
    bool quiet = allocations == account_stats(account).allocations;
    return bytes + (quiet ? pause_to_lodge(account, UINT64_MAX) : 0);
}

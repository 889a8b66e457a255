#include "serve/overflow.h"

#include "growth/grow.h"
#include "order/watch.h"
#include "serve/out_of_memory.h"
#include "serve/pressure.h"
#include "serve/trim.h"

#include <stdio.h>
#include <unistd.h>

/* The ceiling rises by this share of what is on the card, or by half. */
enum { CEILING_SHARE = 16 };

/* Of the live peak, for the gaps that a pool has between its blocks. */
enum { GAPS_SHARE = 4 };

/* Other threads can take the room on the card that growth has counted on. */
enum { MOST_TRIES = 4 };

static bool may_spill(const struct attempt *attempt) {
    return UNLIKELY(attempt->pool->backing->spills) && !attempt->request->optional &&
           !attempt->request->guarded;
}

size_t overflow_under_ceiling(const struct attempt *attempt) {
    if (!may_spill(attempt))
        return 0;
    struct account *account = attempt->pool->account;
    lock_acquire(&account->lock);
    uint64_t spilled = account->counts[COUNT_SPILLED];
    size_t room = spilled ? excess(account->spill.ceiling, spilled) : 0;
    lock_release(&account->lock);
    return room;
}

void overflow_announce(struct account *account) {
    static _Atomic bool said[MAX_DEVICES];
    if (!atomic_exchange(&said[account->device], true))
        (void)fprintf(stderr,
                      "tenure: process %d needs more than it can have of device %d, and spills to "
                      "the host. It goes on more slowly\n",
                      getpid(), account->device);
}

static void empty_caches(const struct attempt *attempt) {
    trim_some(attempt->pool->account, SIZE_MAX,
              attempt_is_capturing(attempt) ? ALL_THAT_IS_READY : WORTH_A_WAIT);
}

/* What is spilled may be idle. So unless the caches have just been emptied, the ceiling rises only
 * as far as the live peak explains. Returns whether it has risen. */
static bool raise_ceiling(struct account *account, bool emptied) {
    lock_acquire(&account->lock);
    uint64_t spilled = account->counts[COUNT_SPILLED], before = account->spill.ceiling;
    uint64_t in_place = account_bytes_in_place(account),
             peak = account_read(account).peak_live_bytes;
    uint64_t from = emptied ? spilled : before;
    uint64_t wanted = from + larger(from / 2, in_place / CEILING_SHARE);
    if (!emptied)
        wanted = smaller(wanted, excess(peak + peak / GAPS_SHARE, in_place));
    account->spill.ceiling = larger(before, wanted);
    lock_release(&account->lock);
    return wanted > before;
}

void overflow_end(struct account *account) {
    lock_acquire(&account->lock);
    account->spill.ceiling = 0;
    lock_release(&account->lock);
}

/* The driver calls such an address host memory, and only the stand-in can answer otherwise. */
static bool has_stand_in(void) {
    static _Atomic bool said;
    if (!watch_is_on() && !atomic_exchange(&said, true))
        (void)fprintf(stderr,
                      "tenure: process %d cannot spill, since its calls do not pass the "
                      "stand-in for the driver. It gets that from `tenure run`\n",
                      getpid());
    return watch_is_on();
}

/* The ladder has passed over the caches if they could not have been enough. */
static tenure_status try_to_spill(struct attempt *attempt) {
    tenure_status status = TENURE_OUT_OF_MEMORY;
    if (pressure_reach(attempt) + grow_room_on_host(attempt->pool) >= attempt->request->size) {
        empty_caches(attempt);
        attempt->host_room = SIZE_MAX;
        error_set("%s", "");
        for (int tries = 0; status == TENURE_OUT_OF_MEMORY && tries < MOST_TRIES; tries++)
            status = grow_to_serve(attempt, ROOMY);
    }
    return status;
}

static tenure_status spill(struct attempt *attempt) {
    tenure_status status = try_to_spill(attempt);
    if (status == TENURE_OUT_OF_MEMORY && pressure_end_lodged_for(attempt))
        status = try_to_spill(attempt);
    return status == TENURE_OUT_OF_MEMORY ? out_of_memory_explain(attempt) : status;
}

tenure_status overflow_serve(struct attempt *attempt, tenure_status status) {
    if (!may_spill(attempt))
        return status;
    struct account *account = attempt->pool->account;
    bool must_spill = status == TENURE_OUT_OF_MEMORY && has_stand_in();
    if (must_spill)
        status = spill(attempt);
    if (status || !account_stats(account).spilled_bytes)
        return status;
    overflow_announce(account);
    if (!raise_ceiling(account, must_spill) && !must_spill)
        empty_caches(attempt);
    return TENURE_OK;
}

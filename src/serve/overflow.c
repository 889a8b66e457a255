#include "serve/overflow.h"

#include "growth/grow.h"
#include "order/watch.h"
#include "serve/out_of_memory.h"
#include "serve/trim.h"

#include <stdio.h>
#include <unistd.h>

/* The ceiling rises by this share of what is on the card, or by half. */
enum { CEILING_SHARE = 16 };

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

static void raise_ceiling(struct account *account) {
    lock_acquire(&account->lock);
    uint64_t spilled = account->counts[COUNT_SPILLED];
    uint64_t from = larger(spilled, account->spill.ceiling);
    if (from)
        account->spill.ceiling =
            larger(account->spill.ceiling,
                   spilled + larger(spilled / 2, account_bytes_in_place(account) / CEILING_SHARE));
    lock_release(&account->lock);
    if (spilled)
        overflow_announce(account);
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

static bool would_fit(const struct attempt *attempt) {
    tenure_stats stats = account_stats(attempt->pool->account);
    return stats.cached_bytes + stats.waiting_bytes + grow_headroom(attempt) +
               grow_room_on_host(attempt->pool) >=
           attempt->request->size;
}

/* The ladder has passed over the caches if they could not have been enough. */
static tenure_status spill(struct attempt *attempt) {
    tenure_status status = TENURE_OUT_OF_MEMORY;
    if (would_fit(attempt)) {
        trim_some(attempt->pool->account, SIZE_MAX,
                  attempt_is_capturing(attempt) ? ALL_THAT_IS_READY : WORTH_A_WAIT);
        attempt->host_room = SIZE_MAX;
        error_set("%s", "");
        for (int tries = 0; status == TENURE_OUT_OF_MEMORY && tries < MOST_TRIES; tries++)
            status = grow_to_serve(attempt, ROOMY);
    }
    return status == TENURE_OUT_OF_MEMORY ? out_of_memory_explain(attempt) : status;
}

tenure_status overflow_serve(struct attempt *attempt, tenure_status status) {
    if (!may_spill(attempt))
        return status;
    if (status == TENURE_OUT_OF_MEMORY && has_stand_in())
        status = spill(attempt);
    if (!status)
        raise_ceiling(attempt->pool->account);
    return status;
}

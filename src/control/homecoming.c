#include "control/homecoming.h"

#include "backing/host_frames.h"
#include "control/lend.h"
#include "residency/exchange.h"
#include "residency/pause.h"
#include "serve/overflow.h"
#include "spill/spill.h"

/* Idle pages make way once the live ones have fitted for so many ticks. A long step can fit for a
 * while in each turn, so that number doubles each time. */
enum { FIRST_TICKS = 6, MOST_DOUBLINGS = 8 };

static struct calm { unsigned ticks, endings; } calms[MAX_DEVICES];

static bool has_fitted(struct pool *pool, struct context *context) {
    struct account *account = pool->account;
    size_t spare = exchange_room(pool, context).spare;
    lock_acquire(&account->lock);
    bool fitted = account->counts[COUNT_SPILLED] &&
                  account_end_period(account) <= account_bytes_in_place(account) + spare;
    lock_release(&account->lock);
    return fitted;
}

static void drop_idle_pages_if_calm(struct pool *pool, struct context *context) {
    struct account *account = pool->account;
    struct calm *calm = &calms[account->device];
    calm->ticks = has_fitted(pool, context) ? calm->ticks + 1 : 0;
    if (calm->ticks >= (unsigned)FIRST_TICKS << smaller(calm->endings, MOST_DOUBLINGS)) {
        *calm = (struct calm){.endings = calm->endings + 1};
        lend_all(account);
        overflow_end(account);
    }
}

void homecoming_tick(void) {
    for (struct account *each = account_first(); each && host_frames_exist();
         each = account_next(each)) {
        struct pool *pool = spill_pool_of(each);
        struct context *context = pool && !pause_is_on() ? context_in_use(each->device) : NULL;
        if (context)
            drop_idle_pages_if_calm(pool, context);
        spill_settle(each);
    }
}

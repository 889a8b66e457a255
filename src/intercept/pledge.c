#include "intercept/pledge.h"

#include "backing/host_memory.h"
#include "driver/gate.h"
#include "growth/source.h"
#include "intercept/gauge.h"
#include "intercept/surplus.h"
#include "order/watch.h"
#include "residency/neighbours.h"
#include "serve/pressure.h"
#include "spill/spill.h"

/* Each is twice the last, and together they are nearly the card. */
enum { MOST_GUESSES = 6 };

struct account *limited_account(tenure_kind kind, int device) {
    struct account *account;
    const struct backing *backing;
    if (device < 0 || device >= MAX_DEVICES || account_open(kind, device, &account) != TENURE_OK)
        return NULL;
    source_open(account, 0, device, &backing);
    return account;
}

/* Returns the bytes that are missing, or takes them. Growth counts its pages only once it has them,
 * and so is kept out. */
static size_t try_pledge(struct pledge *pledge, size_t *idle) {
    struct account *account = pledge->account;
    lock_acquire(&account->growth);
    lock_acquire(&account->lock);
    size_t missing = excess(pledge->bytes, pool_allowance(account));
    if (!missing)
        account_raise(account, COUNT_PLEDGED, pledge->pledged = pledge->bytes);
    tenure_stats stats = account_read(account);
    *idle = stats.cached_bytes + stats.waiting_bytes;
    lock_release(&account->lock);
    lock_release(&account->growth);
    return missing;
}

bool pledge_open_beside_pools(struct pledge *pledge, tenure_kind kind, int device, size_t bytes) {
    if (kind == TENURE_DEVICE)
        gate_pass();
    *pledge = (struct pledge){.account = limited_account(kind, device), .bytes = bytes};
    if (!pledge->account || !bytes || pool_limit(pledge->account) == NO_LIMIT)
        return true;
    size_t idle;
    size_t missing = try_pledge(pledge, &idle);
    for (enum need need = ALL_THAT_IS_READY; missing && missing <= idle && need <= WORTH_A_WAIT;
         need++) {
        give_back(pledge->account, missing, need);
        missing = try_pledge(pledge, &idle);
    }
    /* A job that spills has idle pages on both sides, and only those on the card make room. */
    if (missing && spill_pool_of(pledge->account) && !watch_sees_capture(NULL)) {
        give_back(pledge->account, SIZE_MAX, WORTH_A_WAIT);
        /* If no page could go, another thread may have freed them all. */
        for (bool any = true; (missing = try_pledge(pledge, &idle)) && any;)
            any = spill_make_room(pledge->account, missing, AN_ALLOCATION);
    }
    return !missing;
}

bool pledge_open(struct pledge *pledge, tenure_kind kind, int device, size_t bytes) {
    return pledge_open_beside_pools(pledge, kind, device, bytes) ||
           (kind == TENURE_DEVICE && gauges_trim(device) &&
            pledge_open_beside_pools(pledge, kind, device, bytes));
}

bool pledge_open_for_graph(struct pledge *pledge, int device, size_t bytes) {
    return pledge_open(pledge, TENURE_DEVICE, device, bytes) ||
           spill_could_make_room(pledge->account, bytes);
}

struct pledge pledge_for_taken(struct account *account, size_t bytes) {
    account_raise(account, COUNT_PLEDGED, bytes);
    return (struct pledge){.account = account, .bytes = bytes, .pledged = bytes};
}

void pledge_move(struct pledge *from, struct pledge *to, size_t bytes) {
    if (!(bytes = smaller(bytes, from->pledged)))
        return;
    from->pledged -= bytes;
    to->pledged += bytes;
    to->account = from->account;
}

/* Others may take the room before the driver is asked again. A graph or a context does not say how
 * much it needs. If no page could go, it is asked once more, since they may all have been freed. */
static bool spill_for(struct pledge *pledge) {
    unsigned earlier = pledge->spills++;
    if (earlier >= MOST_GUESSES || !spill_pool_of(pledge->account))
        return false;
    size_t guess = larger(surplus_share(pledge->account), SMALLEST_PAGE) << earlier;
    if (!spill_make_room(pledge->account, pledge->bytes ? pledge->bytes : guess, AN_ALLOCATION))
        pledge->spills = MOST_GUESSES;
    return true;
}

bool pledge_retry(struct pledge *pledge, CUresult result) {
    static const enum need ladder[] = {ALL_THAT_IS_READY, WORTH_A_WAIT};
    while (result == CUDA_ERROR_OUT_OF_MEMORY && pledge->account &&
           pledge->tries < COUNT_OF(ladder))
        if (give_back(pledge->account, SIZE_MAX, ladder[pledge->tries++]))
            return true;
    if (result != CUDA_ERROR_OUT_OF_MEMORY || !pledge->account)
        return false;
    if (pledge->account->kind != TENURE_DEVICE)
        return pressure_end_lodged(NO_DEVICE, excess(pledge->bytes, host_pinnable_bytes(NULL)));
    if (pledge->tries == COUNT_OF(ladder)) {
        pledge->tries++;
        if (neighbours_borrow(pledge->account->device, pledge->bytes, BORROWER_WORKS))
            return true;
    }
    return spill_for(pledge);
}

void pledge_close(struct pledge *pledge) {
    if (!pledge->pledged)
        return;
    lock_acquire(&pledge->account->lock);
    account_lower(pledge->account, COUNT_PLEDGED, pledge->pledged);
    lock_release(&pledge->account->lock);
    pledge->pledged = 0;
}

#include "intercept/known.h"

#include "backing/transport.h"
#include "order/watch.h"
#include "outside/adopt.h"
#include "pool/tenant.h"

static struct known describe(struct range *range, uintptr_t address) {
    tenure_kind kind = range->account->kind;
    bool stale = range->context && context_was_found_dead(range->context);
    if (kind == TENURE_HOST || kind == TENURE_SHARED || stale)
        return (struct known){.is = THE_DRIVERS};
    const struct block *block = range->calls->find(range, address);
    struct known known = {.is = IN_NO_BLOCK, .account = range->account};
    if (block && address - block_address(block) < block_bytes(block))
        known = (struct known){block->in_heap ? IN_THE_HEAP : IN_A_BLOCK,
                               range->account,
                               block_address(block),
                               block_bytes(block),
                               block_generation(block),
                               context_at(block->context),
                               false,
                               client_with(owner_of(block))};
    if (range->imported)
        known.is = block ? IMPORTED : IN_NO_BLOCK;
    else if (adopt_holds(range))
        known.is = known.client ? PASSED_ON : THE_DRIVERS;
    else
        known.in_classic_slab = kind == TENURE_DEVICE && range->context && !known.client;
    return known;
}

struct known known_at(uintptr_t address) {
    struct range *range;
    /* The driver gives a context's addresses to other threads before the call that ends it returns.
     */
    while ((range = range_lock_beneath(address)) && range->context &&
           atomic_load(&range->context->closings)) {
        struct context *closing = range->context;
        lock_release(&range->account->lock);
        context_await_reopening(closing);
        context_is_dead(closing);
    }
    if (!range)
        return (struct known){.is = THE_DRIVERS};
    struct known known = describe(range, address);
    struct context *home = range->context;
    lock_release(&range->account->lock);
    if (watch_is_on())
        return known;
    /* Without the stand-in, the end of a context is known only by asking. */
    if (known.context && known.context != home)
        context_is_dead(known.context);
    return home && context_is_dead(home) ? (struct known){.is = THE_DRIVERS} : known;
}

/* A transport is told that a classic block's range is its slab, and may ask about any of that. */
bool known_is_unused(const struct known *known) {
    return known->is == IN_NO_BLOCK && !tenant_first(known->account) &&
           !(known->in_classic_slab && load_relaxed(&transport_found));
}

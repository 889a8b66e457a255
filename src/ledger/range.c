#include "ledger/range.h"

#include "ledger/range_set.h"

STATIC_LOCK(ranges_lock, LOCK_RANGES)
static struct range *root, *nested_root;
static _Atomic bool any_nested;
static _Atomic uint64_t removals;
static unsigned replacing;
static _Atomic uintptr_t devices_start = UINTPTR_MAX, devices_end;

static struct range **root_for(const struct range *range) {
    return range->nested ? &nested_root : &root;
}

bool range_add(struct range *range) {
    assert(lock_is_held(&range->account->lock));
    lock_acquire(&ranges_lock);
    bool clear = !range_set_find(*root_for(range), range->base, range->bytes);
    if (clear)
        range_set_insert(root_for(range), range);
    if (range->account->kind == TENURE_DEVICE) {
        store_relaxed(&devices_start, smaller(devices_start, range->base));
        store_relaxed(&devices_end, larger(devices_end, range->base + range->bytes));
    }
    store_relaxed(&any_nested, nested_root != NULL);
    lock_release(&ranges_lock);
    return clear;
}

void range_remove(struct range *range) {
    assert(lock_is_held(&range->account->lock));
    lock_acquire(&ranges_lock);
    range_set_remove(root_for(range), range);
    store_relaxed(&any_nested, nested_root != NULL);
    store_relaxed(&removals, load_relaxed(&removals) + 1);
    lock_release(&ranges_lock);
}

bool ranges_may_nest(void) {
    return load_relaxed(&any_nested);
}

struct bounds range_device_bounds(void) {
    return (struct bounds){load_relaxed(&devices_start), load_relaxed(&devices_end)};
}

void range_begin_replacing(void) {
    lock_acquire(&ranges_lock);
    replacing++;
    lock_release(&ranges_lock);
}

void range_end_replacing(void) {
    lock_acquire(&ranges_lock);
    replacing--;
    lock_release(&ranges_lock);
}

/* The range can go between finding it and locking its account. Whoever took it out has held that
 * lock, so the count of removals then shows it, and the range is looked up again. */
static struct range *lock_overlap(uintptr_t base, size_t bytes, bool nested_too) {
    struct account *locked = NULL;
    for (unsigned round = 0;;) {
        lock_acquire(&ranges_lock);
        struct range *range = nested_too ? range_set_find(nested_root, base, bytes) : NULL;
        if (LIKELY(!range))
            range = range_set_find(root, base, bytes);
        struct account *account = range ? range->account : NULL;
        uint64_t seen = load_relaxed(&removals);
        bool in_doubt = replacing;
        lock_release(&ranges_lock);
        if (range && account == locked)
            return range;
        if (locked)
            lock_release(&locked->lock);
        if ((locked = account)) {
            lock_acquire(&locked->lock);
            if (load_relaxed(&removals) == seen)
                return range;
        } else if (in_doubt) {
            back_off(&round);
        } else {
            return NULL;
        }
    }
}

struct range *range_lock(uintptr_t address) {
    return lock_overlap(address, 1, true);
}

struct range *range_lock_beneath(uintptr_t address) {
    return lock_overlap(address, 1, false);
}

bool range_make_way(uintptr_t base, size_t bytes) {
    for (struct range *range; (range = lock_overlap(base, bytes, true));) {
        struct account *account = range->account;
        struct context *context = range->context;
        bool dead = (context && context_was_found_dead(context)) ||
                    (range->unforkable && driver_was_forked());
        if (dead)
            range->calls->evict(range);
        lock_release(&account->lock);
        if (!dead && context)
            context_await_reopening(context);
        if (!dead && !(context && context_is_dead(context)))
            return false;
    }
    return true;
}

tenure_status range_fail_overlap(uintptr_t base) {
    return fail(TENURE_DRIVER_ERROR,
                "new memory at %p overlaps a block that Tenure still holds. An adopted block must "
                "be freed through Tenure only",
                (void *)base);
}

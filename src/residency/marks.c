#include "residency/marks.h"

#include "base/map.h"
#include "growth/stitch.h"
#include "ledger/owner.h"
#include "trace/machine_code.h"

enum { LEAST_WORTH_PRUNING = 1024 };

_Atomic unsigned discardable_scopes;
static _Thread_local unsigned own_scopes;

/* The generations of discardable blocks, by address. A free leaves its entry there. */
STATIC_LOCK(discardable_lock, LOCK_DISCARDABLE)
static struct map discardable;
static size_t count_after_pruning;

/* In the pool's own addresses or in a view's. The growth lock is held. */
static struct page *page_at(const struct account *account, uintptr_t address, uintptr_t *end) {
    struct page *page = NULL;
    for (struct pool *pool = pool_first(account); pool && !page; pool = pool_next(pool)) {
        const struct region *region = pool_maps_pages(pool) ? pool->regions : NULL;
        if (region && address - region->range.base >= region->range.bytes)
            page = stitch_page_at(pool, address, end);
        else if (region && (page = region_page(region, address)))
            *end = region_page_start(region, page) + region_page_bytes(region, page);
    }
    return page;
}

void marks_anchor(uintptr_t address, size_t bytes) {
    struct range *range = range_lock_beneath(address);
    if (!range)
        return;
    struct account *account = range->account;
    lock_release(&account->lock);
    if (account->kind != TENURE_DEVICE)
        return;
    lock_acquire(&account->growth);
    struct page *page;
    for (uintptr_t at = address; at - address < bytes && (page = page_at(account, at, &at));)
        page->anchored = true;
    account->page_changes++;
    lock_release(&account->growth);
}

void marks_begin_discardable(void) {
    own_scopes++;
    atomic_fetch_add(&discardable_scopes, 1);
}

bool marks_end_discardable(void) {
    if (!own_scopes)
        return false;
    own_scopes--;
    atomic_fetch_sub(&discardable_scopes, 1);
    return true;
}

/* Zero unless the block is still live, and the account's; any account's, given NULL. */
static size_t live_bytes_of(struct map_entry entry, const struct account *account) {
    struct range *range;
    const struct block *block = entry.key ? ledger_lock_block_beneath(entry.key, &range) : NULL;
    if (!block)
        return 0;
    bool same = block_generation(block) == entry.value && (!account || range->account == account);
    size_t bytes = same ? block->size : 0;
    lock_release(&range->account->lock);
    return bytes;
}

/* A removal can move another entry into the same place. */
static void prune(void) {
    for (size_t i = 0; i < discardable.capacity;) {
        struct map_entry entry = discardable.entries[i];
        if (entry.key && !live_bytes_of(entry, NULL))
            map_remove(&discardable, entry.key);
        else
            i++;
    }
    count_after_pruning = discardable.count;
}

/* A library that is first used within the scope makes its tables and pools there, and guards
 * must stay whole. A block that cannot be noted is simply saved. */
void marks_note_allocation(const struct request *request) {
    if (!own_scopes || option_value(OPTION_CHECK) ||
        (owner_is_stand_ins(request->owner) &&
         library_keeps_state(owner_name(request->owner).text)))
        return;
    lock_acquire(&discardable_lock);
    if (discardable.count > 2 * count_after_pruning + LEAST_WORTH_PRUNING)
        prune();
    uint64_t *generation = map_add(&discardable, request->address);
    if (generation)
        *generation = request->generation;
    lock_release(&discardable_lock);
}

static void count_block(const struct account *account, uintptr_t address, size_t bytes) {
    uintptr_t end = address + bytes;
    struct page *page;
    for (uintptr_t next; address < end && (page = page_at(account, address, &next)); address = next)
        page->discardable_bytes += (uint32_t)(smaller(next, end) - address);
}

void marks_count_discardable(struct account *account) {
    assert(lock_is_held(&account->growth));
    lock_acquire(&discardable_lock);
    for (size_t i = 0; i < discardable.capacity; i++)
        count_block(account, discardable.entries[i].key,
                    live_bytes_of(discardable.entries[i], account));
    lock_release(&discardable_lock);
}

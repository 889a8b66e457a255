#include "ledger/owner.h"

#include <string.h>

enum { NAME_BYTES = sizeof(struct owner_name), OWNERS_NAMED = 4 };

struct owner {
    _Atomic tenure_owner
        handle; /* its number, under how often that has been used; zero if closed */
    _Atomic tenure_owner last_handle;
    _Atomic bool stand_ins;
    uint32_t next_spare; /* under owners_lock */

    _Alignas(CACHE_LINE) struct lock lock; /* guards these four */
    block_id oldest, newest;
    size_t listed_count;
    char name[NAME_BYTES];

    struct share shares[ACCOUNT_COUNT]; /* zero while it is spare */
};

/* A block's `owner` is the number, and this bit. A ticket in the same place never has it. */
#define UNLISTED (UINT32_C(1) << 31)

DEFINE_TABLE(owner_table, struct owner, 1U << 18)

STATIC_LOCK(owners_lock, LOCK_OWNERS)
static _Atomic uint32_t owner_count;
static uint32_t spares;

/* The low half of a handle is its owner's number. */
static struct owner *owner_at(tenure_owner handle) {
    return TABLE_ITEM(owner_table, struct owner, handle & (UNLISTED - 1));
}

static uint32_t take_number(void) {
    lock_acquire(&owners_lock);
    uint32_t number = spares;
    if (number) {
        spares = owner_at(number)->next_spare;
    } else if ((number = table_extend(&owner_table, 1))) {
        lock_init(&owner_at(number)->lock, LOCK_OWNER);
        store_release(&owner_count, number);
    }
    lock_release(&owners_lock);
    return number;
}

tenure_status owner_create(tenure_owner *handle, const char *name) {
    size_t length = strnlen(name, NAME_BYTES);
    if (length == 0 || length == NAME_BYTES)
        return fail(TENURE_INVALID_ARGUMENT, "an owner's name must have 1 to %d bytes",
                    NAME_BYTES - 1);
    load_ensure();
    uint32_t number = take_number();
    if (!number)
        return fail_bookkeeping();
    struct owner *owner = owner_at(number);
    lock_acquire(&owner->lock);
    memcpy(owner->name, name, length + 1);
    store_relaxed(&owner->stand_ins, false);
    *handle = ((load_relaxed(&owner->last_handle) >> 32) + 1) << 32 | number;
    store_relaxed(&owner->last_handle, *handle);
    store_relaxed(&owner->handle, *handle);
    lock_release(&owner->lock);
    return TENURE_OK;
}

void owner_give_to_stand_in(tenure_owner handle) {
    store_relaxed(&owner_at(handle)->stand_ins, true);
}

bool owner_is_stand_ins(tenure_owner handle) {
    return handle && load_relaxed(&owner_at(handle)->stand_ins);
}

SLOW_PATH static tenure_status refuse(tenure_owner handle) {
    return fail(TENURE_INVALID_ARGUMENT,
                "%#llx is no owner: it was destroyed, or did not come from tenure_owner_create()",
                (unsigned long long)handle);
}

tenure_status owner_check(tenure_owner handle) {
    bool valid = (uint32_t)handle && (uint32_t)handle <= load_acquire(&owner_count) &&
                 load_relaxed(&owner_at(handle)->handle) == handle;
    return valid ? TENURE_OK : refuse(handle);
}

struct share *owner_share(tenure_owner handle, const struct account *account) {
    return handle ? &owner_at(handle)->shares[account->number] : NULL;
}

SECOND_PATH static bool add_to_list(tenure_owner handle, struct block *block) {
    struct owner *owner = owner_at(handle);
    lock_acquire(&owner->lock);
    bool open = load_relaxed(&owner->handle) == handle;
    if (open) {
        block->owner = (uint32_t)handle;
        block->previous = owner->newest;
        block->next = 0;
        *(owner->newest ? &block_at(owner->newest)->next : &owner->oldest) = block_id_of(block);
        owner->newest = block_id_of(block);
        owner->listed_count++;
    }
    lock_release(&owner->lock);
    return open;
}

SECOND_PATH static void remove_from_list(struct block *block) {
    struct owner *owner = owner_at(block->owner);
    lock_acquire(&owner->lock);
    *(block->previous ? &block_at(block->previous)->next : &owner->oldest) = block->next;
    *(block->next ? &block_at(block->next)->previous : &owner->newest) = block->previous;
    owner->listed_count--;
    block->owner = 0;
    lock_release(&owner->lock);
}

/* Whoever closes an owner takes the block's lock afterwards, and so finds it or is seen here. */
bool owner_link(tenure_owner handle, struct block *block, bool unlisted) {
    if (!unlisted)
        return add_to_list(handle, block);
    if (UNLIKELY(load_relaxed(&owner_at(handle)->handle) != handle))
        return false;
    block->owner = (uint32_t)handle | UNLISTED;
    return true;
}

void owner_unlink(struct block *block) {
    if (block->owner & UNLISTED)
        block->owner = 0;
    else
        remove_from_list(block);
}

void owner_add(tenure_owner handle, struct block *block, struct account *account, bool unlisted) {
    if (LIKELY(owner_link(handle, block, unlisted)))
        share_add(account, owner_share(handle, account), block);
}

void owner_remove(struct block *block, const struct account *account) {
    assert(lock_is_held(&account->lock));
    share_remove(owner_share(block->owner, account), block);
    owner_unlink(block);
}

tenure_owner owner_of(const struct block *block) {
    return block->owner ? load_relaxed(&owner_at(block->owner)->handle) : 0;
}

struct owner_name owner_name(tenure_owner handle) {
    struct owner_name name = {""};
    if (handle) {
        lock_acquire(&owner_at(handle)->lock);
        memcpy(name.text, owner_at(handle)->name, NAME_BYTES);
        lock_release(&owner_at(handle)->lock);
    }
    return name;
}

tenure_owner owner_next_named(const char *name, tenure_owner last) {
    for (uint32_t number = (uint32_t)last + 1; number <= load_acquire(&owner_count); number++) {
        tenure_owner handle = load_relaxed(&owner_at(number)->handle);
        if (handle && (!name || strcmp(owner_name(handle).text, name) == 0))
            return handle;
    }
    return 0;
}

static void make_spare(uint32_t number) {
    lock_acquire(&owners_lock);
    owner_at(number)->next_spare = spares;
    spares = number;
    lock_release(&owners_lock);
}

/* Oldest first, and counted, so that a thread that keeps allocating cannot keep this going. The
 * caller holds the owner's lock. */
static void free_listed(tenure_owner handle, CUstream stream, block_freer *free_block) {
    struct owner *owner = owner_at(handle);
    for (size_t left = owner->listed_count;
         left && owner->oldest && load_relaxed(&owner->last_handle) == handle; left--) {
        uintptr_t address = block_address(block_at(owner->oldest));
        uint64_t generation = block_generation(block_at(owner->oldest));
        lock_release(&owner->lock);
        free_block(address, generation, stream); /* fails only if another thread was first */
        lock_acquire(&owner->lock);
    }
}

/* The caller holds the account's lock. A share's first block never passes a tally. */
static struct share read_share(tenure_owner handle, struct account *account) {
    const struct share *share = owner_share(handle, account);
    if (share->balance.allocations)
        account_call_in_credit(account);
    return *share;
}

static uint64_t live_blocks(struct share share) {
    return share.balance.allocations - share.balance.frees;
}

static uint64_t live_bytes(struct share share) {
    return share.peak_live - share.balance.credit;
}

static bool is_unlisted_of(const struct block *block, const void *handle) {
    return block->owner == ((uint32_t) * (const tenure_owner *)handle | UNLISTED);
}

/* The caller holds the account's lock. */
static void free_unlisted(tenure_owner handle, struct account *account, CUstream stream,
                          block_freer *free_block) {
    struct index_search search = {.wants = is_unlisted_of, .argument = &handle};
    while (load_relaxed(&owner_at(handle)->last_handle) == handle &&
           live_blocks(read_share(handle, account))) {
        const struct block *block = index_search(&account->index, &search);
        if (!block)
            return;
        uintptr_t address = block_address(block);
        uint64_t generation = block_generation(block);
        lock_release(&account->lock);
        free_block(address, generation, stream);
        lock_acquire(&account->lock);
    }
}

tenure_status owner_empty(tenure_owner handle, bool close, CUstream stream,
                          block_freer *free_block) {
    tenure_status status = owner_check(handle);
    if (status)
        return status;
    struct owner *owner = owner_at(handle);
    lock_acquire(&owner->lock);
    if (load_relaxed(&owner->handle) != handle) {
        lock_release(&owner->lock);
        return refuse(handle);
    }
    if (close)
        atomic_store(&owner->handle, 0);
    free_listed(handle, stream, free_block);
    lock_release(&owner->lock);
    for (struct account *account = account_first(); account; account = account_next(account)) {
        lock_acquire(&account->lock);
        free_unlisted(handle, account, stream, free_block);
        if (close && read_share(handle, account).balance.allocations)
            *owner_share(handle, account) = (struct share){0};
        lock_release(&account->lock);
    }
    if (close)
        make_spare((uint32_t)handle);
    return TENURE_OK;
}

uint64_t owner_used_bytes(tenure_owner handle, struct account *account) {
    struct share share = read_share(handle, account);
    bool is_its_own = load_relaxed(&owner_at(handle)->last_handle) == handle;
    return is_its_own ? live_bytes(share) + share.balance.padding : 0;
}

static tenure_stats read_stats(tenure_owner handle, struct account *account, bool reset) {
    lock_acquire(&account->lock);
    struct share share = read_share(handle, account);
    if (reset && share.balance.credit)
        share_reset_peak(owner_share(handle, account));
    lock_release(&account->lock);
    return (tenure_stats){.size = sizeof(tenure_stats),
                          .live_bytes = live_bytes(share),
                          .live_blocks = live_blocks(share),
                          .peak_live_bytes = share.peak_live,
                          .allocations = share.balance.allocations};
}

tenure_stats owner_read(tenure_owner handle, struct account *account) {
    return read_stats(handle, account, false);
}

tenure_stats owner_take_peak(tenure_owner handle, struct account *account) {
    return read_stats(handle, account, true);
}

void owners_reset_peaks(struct account *account) {
    for (uint32_t number = load_acquire(&owner_count); number; number--)
        owner_take_peak(number, account);
}

void owners_append_largest(struct account *account) {
    struct {
        uint64_t bytes;
        uint32_t number;
    } largest[OWNERS_NAMED + 1] = {0}; /* the last takes whichever drops out */

    for (uint32_t number = load_acquire(&owner_count); number; number--) {
        uint64_t bytes = owner_read(number, account).live_bytes;
        int place = OWNERS_NAMED;
        for (; place > 0 && largest[place - 1].bytes < bytes; place--)
            largest[place] = largest[place - 1];
        largest[place].bytes = bytes;
        largest[place].number = number;
    }
    for (int place = 0; place < OWNERS_NAMED && largest[place].bytes; place++)
        error_append("%s%s %s", place ? ", " : " (", owner_name(largest[place].number).text,
                     SIZE_TEXT(largest[place].bytes));
    if (largest[0].bytes)
        error_append(")");
}

#include "ledger/owner.h"

#include <string.h>

enum { NAME_BYTES = sizeof(struct owner_name), OWNERS_NAMED = 4 };

struct owner {
    _Atomic tenure_owner
        handle; /* its number, under how often that has been used; zero if closed */
    _Atomic bool stand_ins;
    struct lock lock; /* guards the rest */
    tenure_owner last_handle;
    char name[NAME_BYTES];
    block_id oldest, newest;
    size_t block_count;
    struct share {
        uint64_t live_bytes, peak_live_bytes, live_blocks, allocations, padding;
    } shares[ACCOUNT_COUNT];
    uint32_t next_spare; /* under owners_lock */
};

DEFINE_TABLE(owner_table, struct owner, 1U << 18)

STATIC_LOCK(owners_lock, LOCK_OWNERS)
static _Atomic uint32_t owner_count;
static uint32_t spares;

/* The low half of a handle is its owner's number. */
static struct owner *owner_at(tenure_owner handle) {
    return TABLE_ITEM(owner_table, struct owner, (uint32_t)handle);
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
    memset(owner->shares, 0, sizeof owner->shares);
    *handle = owner->last_handle = ((owner->last_handle >> 32) + 1) << 32 | number;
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

SECOND_PATH void owner_add(tenure_owner handle, struct block *block,
                           const struct account *account) {
    struct owner *owner = owner_at(handle);
    lock_acquire(&owner->lock);
    if (load_relaxed(&owner->handle) == handle) {
        block->owner = (uint32_t)handle;
        block->previous = owner->newest;
        block->next = 0;
        *(owner->newest ? &block_at(owner->newest)->next : &owner->oldest) = block_id_of(block);
        owner->newest = block_id_of(block);
        owner->block_count++;

        struct share *share = &owner->shares[account->number];
        share->live_bytes += block_bytes(block);
        share->peak_live_bytes = larger(share->peak_live_bytes, share->live_bytes);
        share->padding += block->padding;
        share->live_blocks++;
        share->allocations++;
    }
    lock_release(&owner->lock);
}

SECOND_PATH void owner_remove(struct block *block, const struct account *account) {
    struct owner *owner = owner_at(block->owner);
    lock_acquire(&owner->lock);
    *(block->previous ? &block_at(block->previous)->next : &owner->oldest) = block->next;
    *(block->next ? &block_at(block->next)->previous : &owner->newest) = block->previous;
    owner->block_count--;
    struct share *share = &owner->shares[account->number];
    share->live_bytes -= block_bytes(block);
    share->padding -= block->padding;
    share->live_blocks--;
    block->owner = 0;
    lock_release(&owner->lock);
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

tenure_status owner_empty(tenure_owner handle, bool close, CUstream stream,
                          tenure_status (*free_block)(uintptr_t, uint64_t generation, CUstream)) {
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
        store_relaxed(&owner->handle, 0);

    /* Oldest first, and counted, so that a thread that keeps allocating cannot keep this going. */
    for (size_t left = owner->block_count; left && owner->oldest && owner->last_handle == handle;
         left--) {
        uintptr_t address = block_address(block_at(owner->oldest));
        uint64_t generation = block_generation(block_at(owner->oldest));
        lock_release(&owner->lock);
        free_block(address, generation, stream); /* fails only if another thread was first */
        lock_acquire(&owner->lock);
    }
    lock_release(&owner->lock);
    if (close)
        make_spare((uint32_t)handle);
    return TENURE_OK;
}

static tenure_stats read_share(tenure_owner handle, const struct account *account, bool reset) {
    struct owner *owner = owner_at(handle);
    lock_acquire(&owner->lock);
    struct share share = owner->shares[account->number];
    if (reset)
        owner->shares[account->number].peak_live_bytes = share.live_bytes;
    lock_release(&owner->lock);
    return (tenure_stats){.size = sizeof(tenure_stats),
                          .live_bytes = share.live_bytes,
                          .live_blocks = share.live_blocks,
                          .peak_live_bytes = share.peak_live_bytes,
                          .allocations = share.allocations};
}

tenure_stats owner_read(tenure_owner handle, const struct account *account) {
    return read_share(handle, account, false);
}

tenure_stats owner_take_peak(tenure_owner handle, const struct account *account) {
    return read_share(handle, account, true);
}

uint64_t owner_used_bytes(tenure_owner handle, const struct account *account) {
    struct owner *owner = owner_at(handle);
    lock_acquire(&owner->lock);
    const struct share *share = &owner->shares[account->number];
    uint64_t bytes = owner->last_handle == handle ? share->live_bytes + share->padding : 0;
    lock_release(&owner->lock);
    return bytes;
}

void owners_reset_peaks(void) {
    for (uint32_t number = load_acquire(&owner_count); number; number--) {
        struct owner *owner = owner_at(number);
        lock_acquire(&owner->lock);
        for (int account = 0; account < ACCOUNT_COUNT; account++)
            owner->shares[account].peak_live_bytes = owner->shares[account].live_bytes;
        lock_release(&owner->lock);
    }
}

void owners_append_largest(const struct account *account) {
    struct {
        uint64_t bytes;
        char name[NAME_BYTES];
    } largest[OWNERS_NAMED + 1] = {0}; /* the last takes whichever drops out */

    for (uint32_t number = load_acquire(&owner_count); number; number--) {
        struct owner *owner = owner_at(number);
        lock_acquire(&owner->lock);
        uint64_t bytes = owner->shares[account->number].live_bytes;
        int place = OWNERS_NAMED;
        for (; place > 0 && largest[place - 1].bytes < bytes; place--)
            largest[place] = largest[place - 1];
        largest[place].bytes = bytes;
        memcpy(largest[place].name, owner->name, NAME_BYTES);
        lock_release(&owner->lock);
    }
    for (int place = 0; place < OWNERS_NAMED && largest[place].bytes; place++)
        error_append("%s%s %s", place ? ", " : " (", largest[place].name,
                     SIZE_TEXT(largest[place].bytes));
    if (largest[0].bytes)
        error_append(")");
}

#include "ledger/account.h"

#include <pthread.h>

static struct account accounts[ACCOUNT_COUNT];
static _Atomic(struct account *) first;
static _Atomic bool our_own;

STATIC_LOCK(accounts_lock, LOCK_ACCOUNTS)

static void after_fork_in_child(void) {
    store_relaxed(&our_own, false);
}

AT_LOAD(watch_forks) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

const char *kind_name(tenure_kind kind) {
    static const char *const names[] = {
        [TENURE_DEVICE] = "device", [TENURE_HOST] = "host",
        [TENURE_PINNED] = "pinned", [TENURE_MANAGED] = "managed",
        [TENURE_SHARED] = "shared", [TENURE_REGISTERED] = "registered",
        [TENURE_KERNEL] = "kernel"};
    return names[kind];
}

struct account *account_at(unsigned number) {
    return load_acquire(&accounts[number].open) ? &accounts[number] : NULL;
}

struct account *account_first(void) {
    return load_acquire(&first);
}

struct account *account_next(const struct account *account) {
    return load_acquire(&account->next);
}

static void list(struct account *account) {
    _Atomic(struct account *) *link = &first;
    while (load_relaxed(link) && load_relaxed(link)->number < account->number)
        link = &load_relaxed(link)->next;
    store_relaxed(&account->next, load_relaxed(link));
    store_release(link, account);
}

bool accounts_are_our_own(void) {
    return load_relaxed(&our_own);
}

tenure_status account_open(tenure_kind kind, int device, struct account **opened) {
    if (!load_relaxed(&our_own))
        store_relaxed(&our_own, true);
    unsigned number = account_number(kind, device);
    if ((*opened = account_at(number)))
        return TENURE_OK;

    load_ensure();
    struct account *account = &accounts[number];
    lock_acquire(&accounts_lock);
    if (!load_relaxed(&account->open) && index_init(&account->index)) {
        account->number = number;
        account->kind = kind;
        account->device = kind == TENURE_DEVICE ? device : NO_DEVICE;
        lock_init(&account->lock, LOCK_ACCOUNT);
        lock_init(&account->growth, LOCK_GROWTH);
        list(account);
        store_release(&account->open, true);
    }
    lock_release(&accounts_lock);
    *opened = account_at(number);
    return *opened ? TENURE_OK : fail_bookkeeping();
}

static void balance_add(struct balance *balance, const struct block *block) {
    balance->credit -= block_bytes(block);
    balance->padding += block->padding;
    balance->allocations++;
}

static void balance_remove(struct balance *balance, const struct block *block) {
    balance->credit += block_bytes(block);
    balance->padding -= block->padding;
    balance->frees++;
}

static void balance_move(struct balance *sum, struct balance *part) {
    sum->credit += part->credit;
    sum->padding += part->padding;
    sum->allocations += part->allocations;
    sum->frees += part->frees;
    *part = (struct balance){0};
}

void tally_add(struct tally *tally, const struct share *share, const struct block *block) {
    assert(lock_is_held(&tally->lock));
    assert(tally_can_add(tally, share, block_bytes(block)));
    balance_add(&tally->balance, block);
    if (share)
        balance_add(&tally->owned, block);
}

void tally_remove(struct tally *tally, struct share *share, const struct block *block) {
    assert(lock_is_held(&tally->lock));
    assert(tally_can_remove(tally, share));
    balance_remove(&tally->balance, block);
    if (share) {
        tally->share = share;
        balance_remove(&tally->owned, block);
    }
}

void account_attach(struct account *account, struct tally *tally) {
    assert(lock_is_held(&account->lock));
    assert(lock_is_held(&tally->lock));
    if (tally->attached)
        return;
    tally->attached = true;
    tally->next = account->tallies;
    account->tallies = tally;
}

/* Detaching makes a tally's next change wait for the account's lock, which is what makes the sum
 * a true moment in time. It also means that only tallies in use are ever visited. */
void account_call_in_credit(struct account *account) {
    assert(lock_is_held(&account->lock));
    for (struct tally *tally; (tally = account->tallies);) {
        account->tallies = tally->next;
        lock_acquire(&tally->lock);
        balance_move(&account->balance, &tally->balance);
        if (tally->share)
            balance_move(&tally->share->balance, &tally->owned);
        tally->share = NULL;
        tally->attached = false;
        lock_release(&tally->lock);
    }
}

SLOW_PATH static void find_credit(struct account *account, struct balance *balance, uint64_t *peak,
                                  size_t bytes) {
    account_call_in_credit(account);
    uint64_t missing = excess(bytes, balance->credit);
    *peak += missing;
    balance->credit += missing;
}

static void spend(struct account *account, struct balance *balance, uint64_t *peak,
                  const struct block *block) {
    assert(lock_is_held(&account->lock));
    if (UNLIKELY(balance->credit < block_bytes(block)))
        find_credit(account, balance, peak, block_bytes(block));
    balance_add(balance, block);
}

void account_add(struct account *account, const struct block *block) {
    spend(account, &account->balance, &account->peak_live, block);
}

void share_add(struct account *account, struct share *share, const struct block *block) {
    spend(account, &share->balance, &share->peak_live, block);
}

void share_remove(struct share *share, const struct block *block) {
    balance_remove(&share->balance, block);
}

void share_reset_peak(struct share *share) {
    share->peak_live -= share->balance.credit;
    share->balance.credit = 0;
}

void account_remove(struct account *account, const struct block *block) {
    assert(lock_is_held(&account->lock));
    balance_remove(&account->balance, block);
}

void account_undo_remove(struct account *account, const struct block *block) {
    assert(lock_is_held(&account->lock));
    account->balance.credit -= block_bytes(block);
    account->balance.padding += block->padding;
    account->balance.frees--;
}

void account_raise(struct account *account, enum count count, size_t bytes) {
    assert(lock_is_held(&account->lock));
    account->counts[count] += bytes;
    account->peak_reserved = larger(account->peak_reserved, account->counts[COUNT_RESERVED]);
    account->spill.peak = larger(account->spill.peak, account->counts[COUNT_SPILLED]);
}

void account_lower(struct account *account, enum count count, size_t bytes) {
    assert(lock_is_held(&account->lock));
    assert(account->counts[count] >= bytes);
    account->counts[count] -= bytes;
}

void account_note_spill_cost(struct account *account, uint64_t moved_bytes, uint64_t nanoseconds) {
    assert(lock_is_held(&account->lock));
    account->spill.moved_bytes += moved_bytes;
    account->spill.nanoseconds += nanoseconds;
}

void account_note_heap_block(struct account *account, const struct block *block, bool taken) {
    assert(lock_is_held(&account->lock));
    account->heap_bytes += taken ? block->size : -block->size;
    account->heap_blocks += taken ? 1 : -1;
    account->heap_allocations += taken;
}

void account_undo_resets(const struct account *account, tenure_stats *stats) {
    stats->peak_live_bytes = larger(stats->peak_live_bytes, account->earlier_peak_live);
    stats->peak_reserved_bytes = larger(stats->peak_reserved_bytes, account->earlier_peak_reserved);
    stats->peak_spilled_bytes = larger(stats->peak_spilled_bytes, account->spill.earlier_peak);
}

uint64_t account_end_period(struct account *account) {
    account_call_in_credit(account);
    uint64_t peak = account->peak_live;
    account->peak_before_period = larger(account->peak_before_period, peak);
    account->peak_live -= account->balance.credit;
    account->balance.credit = 0;
    return peak;
}

void account_reset_peaks(struct account *account) {
    account_end_period(account);
    account->earlier_peak_live = larger(account->earlier_peak_live, account->peak_before_period);
    account->peak_before_period = 0;
    account->earlier_peak_reserved = larger(account->earlier_peak_reserved, account->peak_reserved);
    account->peak_reserved = account->counts[COUNT_RESERVED];
    account->spill.earlier_peak = larger(account->spill.earlier_peak, account->spill.peak);
    account->spill.peak = account->counts[COUNT_SPILLED];
}

tenure_stats account_read(struct account *account) {
    account_call_in_credit(account);
    const struct balance *sum = &account->balance;
    uint64_t live = account->peak_live - sum->credit;
    return (tenure_stats){
        .size = sizeof(tenure_stats),
        .live_bytes = live,
        .live_blocks = sum->allocations - sum->frees,
        .peak_live_bytes = larger(account->peak_live, account->peak_before_period),
        .cached_bytes =
            account->counts[COUNT_RESERVED] - live - sum->padding - account->counts[COUNT_WAITING],
        .waiting_bytes = account->counts[COUNT_WAITING],
        .reserved_bytes = account->counts[COUNT_RESERVED],
        .peak_reserved_bytes = account->peak_reserved,
        .allocations = sum->allocations,
        .spilled_bytes = account->counts[COUNT_SPILLED],
        .peak_spilled_bytes = account->spill.peak,
        .spill_moved_bytes = account->spill.moved_bytes,
        .spill_nanoseconds = account->spill.nanoseconds,
    };
}

tenure_stats account_stats(struct account *account) {
    lock_acquire(&account->lock);
    tenure_stats stats = account_read(account);
    lock_release(&account->lock);
    return stats;
}

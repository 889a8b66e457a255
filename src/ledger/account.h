/* The exact counts of one kind of memory on one device, and the lock over all of its blocks.
 *
 * An exact peak would seem to need one counter that all threads change. Instead, the room under the
 * peak is held as credit: a free earns credit for its own tally, and an allocation spends it. Only
 * when its tally runs out does an allocation come to the account, which calls in all credit and
 * raises the peak if that is still too little. So live = peak - all credit. An owner's
 * *share* of an account is counted in the same way.
 *
 * Anyone who holds the lock may read the counts. Only this module changes them. */
#ifndef TENURE_LEDGER_ACCOUNT_H
#define TENURE_LEDGER_ACCOUNT_H

#include "driver/device.h"
#include "placement/index.h"

enum { ACCOUNT_COUNT = MAX_DEVICES + TENURE_REGISTERED - TENURE_HOST + 1 };

/* Each device has an account, and each other kind has one for the whole process. */
static inline unsigned account_number(tenure_kind kind, int device) {
    return kind == TENURE_DEVICE ? (unsigned)device : (unsigned)MAX_DEVICES + kind - TENURE_HOST;
}

/* "pinned" */
const char *kind_name(tenure_kind kind);

struct balance {
    uint64_t credit;
    uint64_t padding; /* this and the rest may wrap in a tally; their sum is right */
    uint64_t allocations, frees;
};

/* One owner's part of the counts, under the account's lock. */
struct share {
    struct balance balance;
    uint64_t peak_live;
};

/* A part of the counts, under a lock of its own. */
struct tally {
    struct lock lock;
    bool attached; /* else it is empty, and must stay so */
    struct balance balance;
    struct share *share; /* the one that it also counts for, in `owned`; or NULL */
    struct balance owned;
    struct tally *next;
};

/* The counts of bytes, beside the live ones. */
enum count {
    COUNT_RESERVED,
    COUNT_WAITING, /* freed, and not yet usable */
    COUNT_ADOPTED, /* live, and in no pool */
    COUNT_LOST,    /* reserved, but gone with its context or another process's */
    COUNT_PLEDGED, /* being taken or freed by a call that the stand-in passes on */
    COUNT_SPILLED, /* reserved, and on the host */
    COUNT_KINDS
};

struct account {
    _Atomic bool open;
    unsigned number;
    _Atomic(struct account *) next; /* of those that are open */
    tenure_kind kind;
    int device;
    _Atomic bool may_exceed_cap; /* its idle pinned memory may be over the cap */
    _Atomic uint64_t capacity;   /* of its device or its host, once it has a backing */
    struct index index;

    struct lock lock; /* guards the rest, the index, and the account's blocks and pools */
    struct spares spares;
    unsigned recent_holds; /* see pool/recent.h */
    struct balance balance;
    struct tally *tallies; /* the attached ones */
    uint64_t counts[COUNT_KINDS];
    uint64_t peak_live, peak_reserved;
    uint64_t peak_before_period;                       /* see account_end_period() */
    uint64_t earlier_peak_live, earlier_peak_reserved; /* the highest that resets have lowered */
    struct {
        uint64_t peak, earlier_peak;
        uint64_t ceiling; /* see serve/overflow.h */
        uint64_t moved_bytes, nanoseconds;
    } spill;
    struct adopted *mortal; /* adopted blocks that would die with a context */
    block_id evicted; /* blocks never freed whose context died, and whose address has been reused */
    uint64_t heap_bytes, heap_blocks, heap_allocations; /* the in-kernel heap's part of `live` */

    _Atomic uint64_t page_changes; /* rises when pages come, go, move or are anchored */
    struct lock growth; /* held while pages come or go; taken before `lock`, and never by a free */
};

tenure_status account_open(tenure_kind kind, int device, struct account **opened);

/* NULL if nothing has been allocated there. */
struct account *account_at(unsigned number);

/* All that are open, by number. */
struct account *account_first(void);
struct account *account_next(const struct account *account);

/* `device` matters only to device memory, and may be TENURE_ALL_DEVICES. */
static inline bool account_is_of(const struct account *account, tenure_kind kind, int device) {
    return account->kind == kind &&
           (kind != TENURE_DEVICE || device == TENURE_ALL_DEVICES || device == account->device);
}

/* Whether this process has used Tenure itself, and not only inherited its parent's blocks. */
bool accounts_are_our_own(void);

/* A free cannot give idle pinned memory back, so it leaves that to the next allocation. */
static inline void account_doubt_cap(struct account *account) {
    if (UNLIKELY(account->kind == TENURE_PINNED))
        store_relaxed(&account->may_exceed_cap, true);
}

/* For these the caller holds the tally's lock. `share` is NULL for a block with no owner. */

static inline bool tally_can_add(const struct tally *tally, const struct share *share,
                                 size_t bytes) {
    return tally->balance.credit >= bytes &&
           (!share || (tally->share == share && tally->owned.credit >= bytes));
}

static inline bool tally_can_remove(const struct tally *tally, const struct share *share) {
    return tally->attached && (!share || !tally->share || tally->share == share);
}

/* A block becomes live, or stops being so. */
void tally_add(struct tally *tally, const struct share *share, const struct block *block);
void tally_remove(struct tally *tally, struct share *share, const struct block *block);

/* account_read() for a caller that holds no lock. */
tenure_stats account_stats(struct account *account);

/* For the rest, the caller holds the account's lock and no tally's. */

/* A block becomes live, or stops being so. */
void account_add(struct account *account, const struct block *block);
void account_remove(struct account *account, const struct block *block);

/* The same for its owner's share. */
void share_add(struct account *account, struct share *share, const struct block *block);
void share_remove(struct share *share, const struct block *block);

/* The credit has been called in. */
void share_reset_peak(struct share *share);

/* Detaches every tally, so that the counts and the caches stand still until the lock is released.
 */
void account_call_in_credit(struct account *account);

/* Takes back account_remove() for a block that was never added, before the lock is released. */
void account_undo_remove(struct account *account, const struct block *block);

void account_raise(struct account *account, enum count count, size_t bytes);
void account_lower(struct account *account, enum count count, size_t bytes);

/* What counts toward a limit. */
static inline uint64_t account_bytes_in_place(const struct account *account) {
    const uint64_t *counts = account->counts;
    return excess(counts[COUNT_RESERVED], counts[COUNT_LOST] + counts[COUNT_SPILLED]);
}

void account_note_spill_cost(struct account *account, uint64_t moved_bytes, uint64_t nanoseconds);

/* The in-kernel heap takes a live block, or gives it back. */
void account_note_heap_block(struct account *account, const struct block *block, bool taken);

void account_reset_peaks(struct account *account);

/* Returns the most that has been live since the last call, which the peaks that are reported do
 * not show. Until that is reached again, allocations come to the account for their credit. */
uint64_t account_end_period(struct account *account);

/* The peaks since the process began, which no reset lowers. */
void account_undo_resets(const struct account *account, tenure_stats *stats);

/* It leaves every tally detached, so the counts stand still until the lock is released. Idle memory
 * that a graph holds is left in `cached_bytes`. */
tenure_stats account_read(struct account *account);

/* Here the caller holds the tally's lock too. */
void account_attach(struct account *account, struct tally *tally);

#endif

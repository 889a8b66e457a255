#include "intercept/surplus.h"

#include "order/deferred.h"

/* Other processes, and the driver's modules and stacks, cannot ask Tenure for memory. */
enum { SHARE_KEPT = 64 };

static _Atomic uint64_t surplus[ACCOUNT_COUNT];

SLOW_PATH size_t give_back(struct account *account, size_t wanted, enum need need) {
    bool was_inside = inside_driver_call;
    inside_driver_call = true;
    size_t released = trim_some(account, wanted, need);
    inside_driver_call = was_inside;
    return released;
}

void surplus_obey_limit(struct account *account) {
    lock_acquire(&account->lock);
    size_t over =
        excess(account->counts[COUNT_RESERVED] - account->counts[COUNT_LOST], pool_limit(account));
    lock_release(&account->lock);
    if (over)
        give_back(account, over, SPARE_ONLY);
}

/* It goes down to half of the share, so that a row of small frees does not try at each one. */
void surplus_add(struct account *account, size_t bytes) {
    uint64_t kept = load_relaxed(&account->capacity) / SHARE_KEPT;
    if (atomic_fetch_add(&surplus[account->number], bytes) + bytes <= kept)
        return;
    size_t wanted = excess(atomic_exchange(&surplus[account->number], kept / 2), kept / 2);
    if (wanted)
        give_back(account, wanted, SPARE_ONLY);
}

void surplus_take(struct account *account, size_t bytes) {
    _Atomic uint64_t *count = &surplus[account->number];
    uint64_t seen = load_relaxed(count);
    while (seen && !atomic_compare_exchange_weak(count, &seen, excess(seen, bytes))) {
    }
}

void surplus_release(struct account *account, size_t bytes) {
    size_t wanted = smaller(bytes, BLOCK_MAX_BYTES) + atomic_exchange(&surplus[account->number], 0);
    if (wanted)
        give_back(account, wanted, ALL_THAT_IS_READY);
}

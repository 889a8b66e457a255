#include "pool/pool.h"

static _Atomic(struct pool *) pools_of[ACCOUNT_COUNT];

void pool_list(struct pool *pool) {
    store_relaxed(&pool->next, pool_first(pool->account));
    store_release(&pools_of[pool->account->number], pool);
}

struct pool *pool_first(const struct account *account) {
    return load_acquire(&pools_of[account->number]);
}

struct pool *pool_next(const struct pool *pool) {
    return load_acquire(&pool->next);
}

enum option pool_limit_option(const struct account *account) {
    switch (account->kind) {
    case TENURE_DEVICE:
        return OPTION_DEVICE_LIMIT;
    case TENURE_HOST:
        return OPTION_HOST_LIMIT;
    case TENURE_PINNED:
        return OPTION_PINNED_LIMIT;
    default:
        return OPTION_COUNT;
    }
}

uint64_t pool_limit(const struct account *account) {
    enum option option = pool_limit_option(account);
    return option == OPTION_COUNT ? NO_LIMIT
                                  : option_bytes(option, load_relaxed(&account->capacity));
}

uint64_t pool_overdraft(const struct account *account) {
    return excess(account_bytes_in_place(account), pool_limit(account));
}

uint64_t pool_allowance(const struct account *account) {
    return excess(pool_limit(account),
                  account_bytes_in_place(account) + account->counts[COUNT_PLEDGED]);
}

#include "pool/tenant.h"

#include <stdlib.h>

STATIC_LOCK(tenants_lock, LOCK_TENANTS)
static _Atomic(struct tenant *) tenants_of[ACCOUNT_COUNT];
_Atomic(struct account *) tenants_likeliest_account;

struct tenant *tenant_first(const struct account *account) {
    return load_acquire(&tenants_of[account->number]);
}

struct tenant *tenant_find(const struct account *account, tenure_owner owner) {
    struct tenant *tenant = tenant_first(account);
    while (tenant && tenant->owner != owner)
        tenant = tenant->next;
    return tenant;
}

tenure_status tenant_open(struct account *account, tenure_owner owner, struct tenant **tenant) {
    if ((*tenant = tenant_find(account, owner)))
        return TENURE_OK;
    lock_acquire(&tenants_lock);
    if (!(*tenant = tenant_find(account, owner)) && (*tenant = malloc(sizeof **tenant))) {
        **tenant = (struct tenant){
            .owner = owner, .account = account, .next = tenant_first(account), .limit = NO_LIMIT};
        store_release(&tenants_of[account->number], *tenant);
        if (account->kind == TENURE_DEVICE)
            store_release(&tenants_likeliest_account, account);
    }
    lock_release(&tenants_lock);
    return *tenant ? TENURE_OK : fail_bookkeeping();
}

static size_t lose(struct tenant *tenant, size_t bytes) {
    size_t lost = smaller(tenant->left, bytes);
    tenant->left -= lost;
    return bytes - lost;
}

void tenants_lose_clean(struct account *account, struct tenant *first, size_t bytes) {
    assert(lock_is_held(&account->lock));
    bytes = first ? lose(first, bytes) : bytes;
    for (struct tenant *each = tenant_first(account); each && bytes; each = each->next)
        bytes = lose(each, bytes);
}

/* The exported calls on tenants. */
#include "api/arguments.h"
#include "pool/usage.h"
#include "residency/pause.h"
#include "reuse/reclaim.h"
#include "serve/pinned.h"
#include "serve/trim.h"

static tenure_status check_tenant(tenure_owner owner, tenure_kind kind, int device) {
    if (kind != TENURE_DEVICE && kind != TENURE_PINNED && kind != TENURE_MANAGED)
        return refuse_kind(kind);
    tenure_status status = owner_check(owner);
    return status || kind != TENURE_DEVICE ? status : check_device(device);
}

/* The owner's tenant in the next such account after that of `last`, or in the first. */
static struct tenant *next_tenant(const struct tenant *last, tenure_owner owner, tenure_kind kind,
                                  int device) {
    for (struct account *account = last ? account_next(last->account) : account_first(); account;
         account = account_next(account)) {
        struct tenant *tenant =
            account_is_of(account, kind, device) ? tenant_find(account, owner) : NULL;
        if (tenant)
            return tenant;
    }
    return NULL;
}

static tenure_status for_each(tenure_owner owner, tenure_kind kind, int device,
                              void (*act)(struct tenant *)) {
    tenure_status status = check_tenant(owner, kind, device);
    for (struct tenant *each = NULL; !status && (each = next_tenant(each, owner, kind, device));)
        act(each);
    return status;
}

static void settle(struct tenant *tenant) {
    if (reclaim(tenant->account, tenant))
        pinned_release_unused(device_reach(tenant->account->device));
}

tenure_status tenure_tenant_settle(tenure_owner owner, tenure_kind kind, int device) {
    return for_each(owner, kind, device, settle);
}

static void trim(struct tenant *tenant) {
    trim_tenant(tenant);
    pause_split_stranded(tenant->account);
}

tenure_status tenure_tenant_trim(tenure_owner owner, tenure_kind kind, int device) {
    return for_each(owner, kind, device, trim);
}

tenure_status tenure_tenant_reset_peak(tenure_owner owner, tenure_kind kind, int device) {
    return for_each(owner, kind, device, tenant_reset_peak);
}

tenure_status tenure_tenant_set_limit(tenure_owner owner, int device, uint64_t bytes,
                                      tenure_tenant_bound bound) {
    if (bound != TENURE_BOUND_USED && bound != TENURE_BOUND_RESERVED)
        return fail(TENURE_INVALID_ARGUMENT, "%d is no tenure_tenant_bound", (int)bound);
    if (device == TENURE_ALL_DEVICES)
        return fail(TENURE_INVALID_ARGUMENT, "a tenant's limit is for one device");
    struct account *account;
    struct tenant *tenant;
    tenure_status status = check_tenant(owner, TENURE_DEVICE, device);
    if (status || (status = account_open(TENURE_DEVICE, device, &account)) ||
        (status = tenant_open(account, owner, &tenant)))
        return status;
    tenant_set_limit(tenant, bytes, bound);
    return TENURE_OK;
}

tenure_status tenure_tenant_get_info(tenure_owner owner, tenure_kind kind, int device,
                                     tenure_tenant_info *info) {
    tenure_status status = sized_check(info, tenure_tenant_info);
    if (status || (status = check_tenant(owner, kind, device)))
        return status;
    tenure_tenant_info sum = {0};
    for (struct tenant *each = NULL; (each = next_tenant(each, owner, kind, device));) {
        tenure_tenant_info part = tenant_read(each);
        sum.used_bytes += part.used_bytes;
        sum.idle_blocks += part.idle_blocks;
        sum.waiting_bytes += part.waiting_bytes;
        sum.reserved_bytes += part.reserved_bytes;
        sum.peak_reserved_bytes += part.peak_reserved_bytes;
        sum.growths += part.growths;
        sum.releases += part.releases;
        sum.retries += part.retries;
    }
    sized_write(info, &sum);
    return TENURE_OK;
}

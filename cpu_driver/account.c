#include "account.h"

#include "device.h"
#include "store.h"

CUresult account_take(struct account *account, size_t bytes) {
    if (bytes > settings()->device_bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t needed = round_up(account->busy + bytes, PAGE_BYTES);
    if (account->limit && needed > round_up(account->limit, PAGE_BYTES))
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* This comes first, or a full device would take back the idle part that the block counts on. */
    account->busy += bytes;
    size_t growth = needed > account->reserved.now ? needed - account->reserved.now : 0;
    CUresult result = store_charge(account->device, growth);
    if (result == CUDA_SUCCESS)
        gauge_add(&account->reserved, growth);
    else
        account->busy -= bytes;
    return result;
}

void account_trim(struct account *account, size_t keep) {
    if (keep < account->busy)
        keep = account->busy;
    if (keep >= account->reserved.now)
        return;
    keep = round_up(keep, PAGE_BYTES);
    device_refund(account->device, account->reserved.now - keep);
    account->reserved.now = keep;
}

void gauge_add(struct gauge *gauge, size_t bytes) {
    gauge->now += bytes;
    if (gauge->high < gauge->now)
        gauge->high = gauge->now;
}

CUresult gauge_reset(struct gauge *gauge, const void *value) {
    if (*(const cuuint64_t *)value != 0)
        return CUDA_ERROR_INVALID_VALUE;
    gauge->high = gauge->now;
    return CUDA_SUCCESS;
}

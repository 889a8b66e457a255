#include "pool.h"

#include "device.h"
#include "peers.h"

enum { MAX_POOLS = 1 << 12 };

static struct handles pools = {.item_bytes = sizeof(struct CUmemPoolHandle_st),
                               .capacity = MAX_POOLS};

/* Each device's default pool is made on first use. It is current unless another has been chosen. */
static CUmemoryPool defaults[MAX_DEVICES];
static CUmemoryPool chosen[MAX_DEVICES];

static CUresult open_pool(CUmemoryPool *result, CUdevice device) {
    CUmemoryPool pool = handle_open(&pools);
    if (!pool)
        return CUDA_ERROR_OUT_OF_MEMORY;
    pool->account.device = device;
    pool->readers = pool->writers = device_bit(device);
    pool->follows_events = pool->opportunistic = pool->adds_dependencies = true;
    *result = pool;
    return CUDA_SUCCESS;
}

static void close_if_unused(CUmemoryPool pool) {
    if (!pool->destroyed)
        return;
    account_trim(&pool->account, 0);
    if (pool->blocks == 0)
        handle_close(&pools, pool);
}

CUresult pool_check(CUmemoryPool pool) {
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    if (!handle_find(&pools, pool) || pool->destroyed)
        return violation(CUDA_ERROR_INVALID_VALUE, "the pool is dead or never existed");
    return CUDA_SUCCESS;
}

static CUresult find_default(CUmemoryPool *pool, CUdevice device) {
    if (!defaults[device])
        TRY(open_pool(&defaults[device], device));
    *pool = defaults[device];
    return CUDA_SUCCESS;
}

CUresult pool_current(CUmemoryPool *pool, CUdevice device) {
    *pool = chosen[device];
    return *pool ? CUDA_SUCCESS : find_default(pool, device);
}

void pool_drop_block(CUmemoryPool pool, size_t held) {
    pool->account.busy -= held;
    pool->blocks--;
    close_if_unused(pool);
}

void pools_release_excess(void) {
    for (CUmemoryPool pool = NULL; (pool = handle_next(&pools, pool));)
        account_trim(&pool->account, pool->release_threshold / PAGE_BYTES * PAGE_BYTES);
}

void pools_release_idle(CUdevice device) {
    for (CUmemoryPool pool = NULL; (pool = handle_next(&pools, pool));)
        if (pool->account.device == device)
            account_trim(&pool->account, 0);
}

CUresult cu_device_default_pool(CUmemoryPool *pool, CUdevice device) {
    ENTER(device_default_pool);
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(device));
    return find_default(pool, device);
}

CUresult cu_device_pool(CUmemoryPool *pool, CUdevice device) {
    ENTER(device_pool);
    if (!pool || device_check(device) != CUDA_SUCCESS)
        return CUDA_ERROR_INVALID_VALUE;
    return pool_current(pool, device);
}

CUresult cu_device_set_pool(CUdevice device, CUmemoryPool pool) {
    ENTER(device_set_pool);
    TRY(pool_check(pool));
    if (pool->account.device != device)
        return CUDA_ERROR_INVALID_VALUE;
    chosen[device] = pool;
    return CUDA_SUCCESS;
}

static bool is_device(CUmemLocation location) {
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
           device_check(location.id) == CUDA_SUCCESS;
}

CUresult cu_pool_create(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    ENTER(pool_create);
    if (!pool || !properties || properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->win32SecurityAttributes)
        return CUDA_ERROR_INVALID_VALUE;
    if (properties->location.type == CU_MEM_LOCATION_TYPE_HOST ||
        properties->location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ||
        (properties->handleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!is_device(properties->location))
        return CUDA_ERROR_INVALID_VALUE;
    TRY(open_pool(pool, properties->location.id));
    (*pool)->handle_types = properties->handleTypes;
    if (properties->maxSize < settings()->device_bytes)
        (*pool)->account.limit = properties->maxSize;
    return CUDA_SUCCESS;
}

CUresult cu_pool_destroy(CUmemoryPool pool) {
    ENTER(pool_destroy);
    TRY(pool_check(pool));
    CUdevice device = pool->account.device;
    if (pool == defaults[device])
        return CUDA_ERROR_INVALID_VALUE;
    if (pool == chosen[device])
        chosen[device] = NULL;
    pool->destroyed = true;
    close_if_unused(pool);
    return CUDA_SUCCESS;
}

/* NULL if the attribute is not one of the rules for reuse. */
static bool *reuse_rule(CUmemoryPool pool, CUmemPool_attribute attribute) {
    switch (attribute) {
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
        return &pool->follows_events;
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
        return &pool->opportunistic;
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
        return &pool->adds_dependencies;
    default:
        return NULL;
    }
}

CUresult cu_pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER(pool_attribute);
    TRY(pool_check(pool));
    if (!value)
        return CUDA_ERROR_INVALID_VALUE;
    const bool *rule = reuse_rule(pool, attribute);
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        return ANSWER(value, cuuint64_t, pool->release_threshold);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        return ANSWER(value, cuuint64_t, pool->account.reserved.now);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return ANSWER(value, cuuint64_t, pool->account.reserved.high);
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        return ANSWER(value, cuuint64_t, pool->account.used.now);
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return ANSWER(value, cuuint64_t, pool->account.used.high);
    default:
        return rule ? ANSWER(value, int, *rule) : CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cu_pool_set_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    ENTER(pool_set_attribute);
    TRY(pool_check(pool));
    if (!value)
        return CUDA_ERROR_INVALID_VALUE;
    bool *rule = reuse_rule(pool, attribute);
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        pool->release_threshold = *(const cuuint64_t *)value;
        return CUDA_SUCCESS;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return gauge_reset(&pool->account.reserved, value);
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return gauge_reset(&pool->account.used, value);
    default:
        if (!rule)
            return CUDA_ERROR_INVALID_VALUE;
        *rule = *(const int *)value != 0;
        return CUDA_SUCCESS;
    }
}

CUresult cu_pool_trim(CUmemoryPool pool, size_t keep) {
    ENTER(pool_trim);
    TRY(pool_check(pool));
    account_trim(&pool->account, keep);
    return CUDA_SUCCESS;
}

CUresult cu_pool_access(CUmemAccess_flags *flags, CUmemoryPool pool, CUmemLocation *location) {
    ENTER(pool_access);
    TRY(pool_check(pool));
    if (!flags || !location || !is_device(*location))
        return CUDA_ERROR_INVALID_VALUE;
    *flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    if (pool->readers & device_bit(location->id))
        *flags = CU_MEM_ACCESS_FLAGS_PROT_READ;
    if (pool->writers & device_bit(location->id))
        *flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CUDA_SUCCESS;
}

/* A pool's own device always has full access. */
static bool can_grant(CUmemoryPool pool, const CUmemAccessDesc *access) {
    if (!is_device(access->location))
        return false;
    if (access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        return true;
    return access->location.id != pool->account.device &&
           (access->flags == CU_MEM_ACCESS_FLAGS_PROT_READ ||
            access->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE);
}

CUresult cu_pool_set_access(CUmemoryPool pool, const CUmemAccessDesc *access, size_t count) {
    ENTER(pool_set_access);
    TRY(pool_check(pool));
    for (size_t i = 0; i < count; i++)
        if (!access || !can_grant(pool, &access[i]))
            return CUDA_ERROR_INVALID_VALUE;
    TRY(peers_connect_all(pool->account.device, access, count));
    for (size_t i = 0; i < count; i++)
        device_grant(&pool->readers, &pool->writers, &access[i]);
    return CUDA_SUCCESS;
}

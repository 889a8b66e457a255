#include "intercept/gauge.h"

#include "driver/gate.h"
#include "intercept/attach.h"
#include "intercept/counted.h"
#include "intercept/pledge.h"
#include "intercept/surplus.h"
#include "intercept/work.h"
#include "serve/pressure.h"
#include "spill/spill.h"

#include <stdlib.h>

struct gauge {
    CUmemoryPool pool;
    int device;
    size_t bytes;
    uintptr_t address;    /* that they are counted at */
    size_t expected;      /* what the calls under way have pledged */
    struct pledge pledge; /* the part of that which has not been counted yet */
    struct gauge *next;
};

static struct gauge *gauges; /* under counted_lock() */
static _Atomic bool any, any_pool, any_graph;

static struct gauge **find(CUmemoryPool pool, int device) {
    struct gauge **link = &gauges;
    while (*link && ((*link)->pool != pool || (!pool && (*link)->device != device)))
        link = &(*link)->next;
    return link;
}

void gauge_add(CUmemoryPool pool, int device) {
    counted_lock();
    struct gauge **link = find(pool, device);
    if (!*link && (*link = malloc(sizeof **link)))
        **link = (struct gauge){.pool = pool, .device = device};
    store_relaxed(&any, true);
    if (!pool)
        store_relaxed(&any_graph, true);
    counted_unlock();
}

bool gauge_find(CUmemoryPool pool, int *device) {
    if (!pool || !load_relaxed(&any))
        return false;
    counted_lock();
    const struct gauge *gauge = *find(pool, NO_DEVICE);
    *device = gauge ? gauge->device : NO_DEVICE;
    counted_unlock();
    return gauge;
}

bool gauges_have_pools(void) {
    return load_relaxed(&any_pool);
}

size_t gauge_spare_bytes(CUmemoryPool pool) {
    cuuint64_t reserved = 0, used = 0;
    CUstreamCaptureMode mode = driver_relax();
    bool known = cuda.pool_attribute &&
                 !cuda.pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved) &&
                 !cuda.pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used);
    driver_unrelax(mode);
    return known ? excess(reserved, used) : 0;
}

static bool ask(const struct gauge *gauge, cuuint64_t *bytes) {
    CUdevice handle;
    if (gauge->pool)
        return cuda.pool_attribute &&
               !cuda.pool_attribute(gauge->pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, bytes);
    return cuda.graph_memory_attribute && !cuda.device_get(&handle, gauge->device) &&
           !cuda.graph_memory_attribute(handle, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, bytes);
}

static void trim(const struct gauge *gauge) {
    CUdevice handle;
    if (gauge->pool && cuda.pool_trim)
        cuda.pool_trim(gauge->pool, 0);
    else if (!gauge->pool && cuda.graph_memory_trim && !cuda.device_get(&handle, gauge->device))
        cuda.graph_memory_trim(handle);
}

/* The new count takes the place of the old one, and of what was pledged for the growth. */
static void recount(struct gauge *gauge, size_t bytes) {
    struct pledge room = {0};
    counted_trade(gauge->address, &room);
    pledge_move(&gauge->pledge, &room, excess(bytes, gauge->bytes));
    gauge->bytes = bytes;
    gauge->address =
        counted_add((struct manner){.library = the_driver}, gauge->device, bytes, &room);
    pledge_close(&room);
}

struct readings {
    bool trimmed;
    uint64_t grown; /* a set of devices */
};

/* Trims those of one device first, unless that is NO_DEVICE. */
SLOW_PATH static struct readings read_all(int trimmed) {
    struct readings readings = {0};
    if (LIKELY(!load_relaxed(&any)))
        return readings;
    counted_lock();
    CUstreamCaptureMode mode = driver_relax();
    for (struct gauge *each = gauges; each; each = each->next) {
        cuuint64_t bytes;
        if (each->device == NO_DEVICE)
            continue;
        if (each->device == trimmed) {
            trim(each);
            readings.trimmed = true;
        }
        if (!ask(each, &bytes) || bytes == each->bytes)
            continue;
        readings.grown |= (uint64_t)(bytes > each->bytes) << each->device;
        recount(each, bytes);
    }
    driver_unrelax(mode);
    counted_unlock();
    for (uint64_t grown = readings.grown; grown; grown &= grown - 1) {
        struct account *account = limited_account(TENURE_DEVICE, __builtin_ctzll(grown));
        if (account)
            surplus_obey_limit(account);
    }
    return readings;
}

void gauges_read(void) {
    read_all(NO_DEVICE);
}

bool gauges_trim(int device) {
    return read_all(device).trimmed;
}

AT_LOAD(let_the_ladder_trim) {
    pressure_trim_drivers_pools = gauges_trim;
}

size_t gauge_begin_growth(CUmemoryPool pool, struct pledge *pledge) {
    if (!pool || !pledge->pledged)
        return 0;
    counted_lock();
    struct gauge *gauge = *find(pool, NO_DEVICE);
    size_t bytes = gauge ? pledge->pledged : 0;
    if (gauge) {
        gauge->expected += bytes;
        pledge_move(pledge, &gauge->pledge, bytes);
    }
    counted_unlock();
    return bytes;
}

void gauge_end_growth(CUmemoryPool pool, size_t bytes) {
    gauges_read();
    if (!bytes)
        return;
    struct pledge unused = {0};
    counted_lock();
    struct gauge *gauge = *find(pool, NO_DEVICE);
    if (gauge) {
        gauge->expected = excess(gauge->expected, bytes);
        pledge_move(&gauge->pledge, &unused, excess(gauge->pledge.pledged, gauge->expected));
    }
    pledge_close(&unused);
    counted_unlock();
}

int gauge_device_of(const CUmemPoolProps *properties) {
    bool on_card = properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED &&
                   properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                   properties->location.id >= 0 && properties->location.id < MAX_DEVICES;
    return on_card ? properties->location.id : NO_DEVICE;
}

CUresult hook_pool_create(pool_create_call *pass_on, CUmemoryPool *pool,
                          const CUmemPoolProps *properties) {
    CUresult result = pass_on(pool, properties);
    if (!result) {
        store_relaxed(&any_pool, true);
        gauge_add(*pool, gauge_device_of(properties));
    }
    return result;
}

CUresult hook_pool_destroy(pool_destroy_call *pass_on, CUmemoryPool pool) {
    counted_lock();
    CUresult result = pass_on(pool);
    struct gauge **link = result || !pool ? NULL : find(pool, NO_DEVICE);
    struct gauge *gauge = link ? *link : NULL;
    if (gauge) {
        *link = gauge->next;
        counted_remove(gauge->address);
        pledge_close(&gauge->pledge);
        free(gauge);
    }
    counted_unlock();
    return result;
}

/* Making room may mean moving pages. */
static bool retry_outside_gate(struct pledge *pledge, CUresult result) {
    gate_leave();
    bool again = pledge_retry(pledge, result);
    gate_enter();
    return again;
}

/* No page could make way while the graph was being captured. */
static void spill_what_is_over_the_limit(struct account *account) {
    if (!account || !spill_pool_of(account))
        return;
    lock_acquire(&account->lock);
    size_t over = pool_overdraft(account);
    lock_release(&account->lock);
    if (!over)
        return;
    gate_leave();
    spill_make_room(account, over, AN_OVERDRAFT);
    gate_enter();
}

CUresult hook_graph_launch(graph_launch_call *pass_on, CUgraphExec graph, CUstream stream) {
    CUresult result = work_launch_graph(pass_on, graph, stream);
    for (struct account *each = account_first(); each && result == CUDA_ERROR_OUT_OF_MEMORY;
         each = account_next(each)) {
        struct pledge pledge = {.account = each->kind == TENURE_DEVICE ? each : NULL};
        while (retry_outside_gate(&pledge, result))
            result = pass_on(graph, stream);
    }
    uint64_t grown = UNLIKELY(load_relaxed(&any_graph)) ? read_all(NO_DEVICE).grown : 0;
    for (; grown; grown &= grown - 1)
        spill_what_is_over_the_limit(limited_account(TENURE_DEVICE, __builtin_ctzll(grown)));
    return result;
}

CUresult hook_graph_trim(graph_trim_call *pass_on, CUdevice device) {
    CUresult result = pass_on(device);
    gauges_read();
    return result;
}

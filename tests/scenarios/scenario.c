#include "scenario.h"

#include <string.h>

/* Ample for a memset that is free to run. */
enum { OVERTAKING_MILLISECONDS = 25 };

struct lane open_lane(void) {
    const char *name = test_argument();
    if (strcmp(name, "legacy") == 0)
        return (struct lane){NULL, NULL};
    if (strcmp(name, "per_thread") == 0)
        return (struct lane){CU_STREAM_PER_THREAD, TENURE_STREAM_PER_THREAD};
    CUstream stream = new_stream();
    if (strcmp(name, "unknown") == 0)
        return (struct lane){stream, TENURE_STREAM_UNKNOWN};
    if (strcmp(name, "promised") == 0)
        CHECK_OK(tenure_stream_promise(stream));
    else if (strcmp(name, "plain") != 0)
        FAIL("the argument must be legacy, promised, plain, per_thread or unknown");
    return (struct lane){stream, stream};
}

CUcontext use_small_pool(void) {
    CUcontext context = use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "8MiB"));
    return context;
}

void *new_block(size_t bytes, tenure_kind kind, tenure_stream stream) {
    void *block = NULL;
    CHECK_OK(tenure_alloc(&block, bytes, kind, stream));
    CHECK(block);
    return block;
}

tenure_owner new_tenant(const char *name) {
    tenure_owner owner;
    CHECK_OK(tenure_owner_create(&owner, name));
    return owner;
}

tenure_status alloc_as(tenure_owner tenant, void **block, size_t bytes, tenure_kind kind,
                       tenure_stream stream) {
    tenure_alloc_options options = {
        .size = sizeof options, .flags = TENURE_AS_TENANT, .alignment = 512, .owner = tenant};
    return tenure_alloc_with(block, bytes, kind, stream, &options);
}

void *new_block_of(tenure_owner tenant, size_t bytes, tenure_kind kind, tenure_stream stream) {
    void *block = NULL;
    CHECK_OK(alloc_as(tenant, &block, bytes, kind, stream));
    return block;
}

tenure_tenant_info tenant_info(tenure_owner tenant, tenure_kind kind, int device) {
    tenure_tenant_info info = {.size = sizeof info};
    CHECK_OK(tenure_tenant_get_info(tenant, kind, device, &info));
    return info;
}

void *new_foreign_block(size_t bytes) {
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, bytes));
    return (void *)block;
}

tenure_stats stats_of(tenure_kind kind, int device) {
    tenure_stats stats = {.size = sizeof stats};
    CHECK_OK(tenure_get_stats(kind, device, &stats));
    return stats;
}

tenure_option_info option_named(const char *name) {
    tenure_option_info info = {.size = sizeof info};
    for (size_t i = 0; !info.name || strcmp(info.name, name) != 0; i++)
        CHECK_OK(tenure_get_option(i, &info));
    return info;
}

tenure_address_info info_of(const void *address) {
    tenure_address_info info = {.size = sizeof info};
    CHECK_OK(tenure_query(address, &info));
    return info;
}

struct race race_begin(CUstream stream, bool host_may_wait) {
    /* With fences ignored nothing waits, and a gate that opened by itself could hide the damage. */
    bool brief = host_may_wait && !fences_are_ignored();
    return (struct race){gate_close(stream, brief ? GATE_BRIEF : GATE_LONG), host_may_wait};
}

void let_overtake(CUstream rival) {
    uint64_t deadline =
        now_milliseconds() + (fences_are_ignored() ? GATE_LONG / 2 : OVERTAKING_MILLISECONDS);
    while (cuda.stream_query(rival) == CUDA_ERROR_NOT_READY && now_milliseconds() < deadline)
        sleep_milliseconds(1);
}

void race_end(struct race race, CUstream rival) {
    let_overtake(rival);
    if (!gate_open(race.gate) && !race.host_may_wait)
        FAIL("the host waited for the gate");
    CHECK_CUDA(cuda.context_synchronize());
}

bool lane_needs_host_wait(struct lane lane) {
    return lane.named == TENURE_STREAM_UNKNOWN && !cuda.context_record_event;
}

void check_all_returned(void) {
    /* A graph's memory comes back some time after the graph is destroyed. */
    uint64_t deadline = now_milliseconds() + GATE_LONG;
    CHECK_OK(tenure_trim());
    while (stats_of(TENURE_DEVICE, TENURE_ALL_DEVICES).reserved_bytes +
                   stats_of(TENURE_HOST, TENURE_ALL_DEVICES).reserved_bytes >
               0 &&
           now_milliseconds() < deadline) {
        sleep_milliseconds(1);
        CHECK_OK(tenure_trim());
    }
    const tenure_kind kinds[] = {TENURE_DEVICE, TENURE_HOST};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        tenure_stats stats = stats_of(kinds[i], TENURE_ALL_DEVICES);
        CHECK_EQUAL(stats.live_blocks, 0);
        CHECK_EQUAL(stats.live_bytes, 0);
        CHECK_EQUAL(stats.waiting_bytes, 0);
        CHECK_EQUAL(stats.reserved_bytes, 0);
    }
    CHECK_OK(tenure_check());
}

CUstream new_stream_with_handle(CUstream handle) {
    for (int i = 0; i < 1000; i++)
        if (new_stream() == handle)
            return handle;
    skip("the driver did not reuse the handle");
}

void begin_capture(CUstream stream) {
    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

CUgraphExec end_capture(CUstream stream) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    CHECK_CUDA(cuda.graph_instantiate(&executable, graph, 0));
    CHECK_CUDA(cuda.graph_destroy(graph));
    return executable;
}

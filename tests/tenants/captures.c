/* A tenant's graphs on one stream share their temporaries, and give them back when they end. The
 * argument is the stream case. */
#include "host/host.h"

#include <pthread.h>
#include <string.h>

#define ARRAY (4 * MIB)
#define SAMPLE ((size_t)256)
enum { GRAPHS = 20 };

static tenure_owner tenant, bystander;
static CUstream stream;
static char *results; /* a sample for each value */

/* This limit gives pages of 2 MiB on any card. */
static void set_up(void) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "1GiB"));
    tenant = new_tenant("library");
    bystander = new_tenant("bystander");
    CHECK_OK(tenure_tenant_set_limit(bystander, 0, UINT64_MAX, TENURE_BOUND_USED));
    stream = open_lane().stream;
    results = new_foreign_block((UINT8_MAX + 1) * SAMPLE);
}

static uint64_t reserved(void) {
    return stats_of(TENURE_DEVICE, 0).reserved_bytes;
}

/* Settling a tenant that has nothing waits for nothing, but makes the pool look at its graphs. */
static uint64_t waiting(void) {
    CHECK_OK(tenure_tenant_settle(bystander, TENURE_DEVICE, 0));
    return stats_of(TENURE_DEVICE, 0).waiting_bytes;
}

static char *array(size_t bytes, uint8_t value) {
    char *block = new_block_of(tenant, bytes, TENURE_DEVICE, stream);
    fill(block, bytes, value, stream);
    return block;
}

static void copy(void *target, const void *source, size_t bytes) {
    CHECK_CUDA(cuda.copy_async(device_address(target), device_address(source), bytes, stream));
}

static void drop(void *block) {
    CHECK_OK(tenure_free(block, stream));
}

/* The value passes through four temporaries, of which three are live at once. */
static void step(size_t bytes, uint8_t value) {
    char *first = array(bytes, value), *second = array(bytes, 0);
    copy(second, first, bytes);
    drop(first);
    char *third = array(bytes, 0), *fourth = array(bytes, 0);
    copy(fourth, second, bytes);
    drop(second);
    drop(third);
    copy(results + value * SAMPLE, fourth + bytes - SAMPLE, SAMPLE);
    drop(fourth);
}

static CUgraphExec capture_step(size_t bytes, uint8_t value) {
    begin_capture(stream);
    step(bytes, value);
    return end_capture(stream);
}

static void launch(CUgraphExec graph) {
    CHECK_CUDA(cuda.graph_launch(graph, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
}

static void check_replays(CUgraphExec graph, uint8_t value) {
    fill(results + value * SAMPLE, SAMPLE, 0, stream);
    launch(graph);
    CHECK_FILLED(results + value * SAMPLE, SAMPLE, value);
}

static void destroy(CUgraphExec graph) {
    CHECK_CUDA(cuda.executable_destroy(graph));
}

static void check_twenty_graphs_share(size_t bytes, size_t most_reserved) {
    step(bytes, OLD);
    CUgraphExec graphs[GRAPHS];
    for (size_t i = 0; i < GRAPHS; i++)
        graphs[i] = capture_step(bytes, (uint8_t)(i + 1));
    char *others[4];
    for (size_t i = 0; i < COUNT_OF(others); i++)
        others[i] = array(bytes, NEW);
    for (size_t i = GRAPHS; i--;)
        check_replays(graphs[i], (uint8_t)(i + 1));
    CHECK(reserved() <= most_reserved);
    CHECK_OK(tenure_check());
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        CHECK_FILLED(others[i], bytes, NEW);
        drop(others[i]);
    }
    for (size_t i = 0; i < GRAPHS; i++)
        destroy(graphs[i]);
    check_all_returned();
}

/* Three arrays for the graphs, and four outside them. */
TEST(twenty_graphs_share_their_temporaries) {
    set_up();
    check_twenty_graphs_share(ARRAY, 7 * ARRAY);
}

TEST(twenty_graphs_share_small_temporaries) {
    set_up();
    check_twenty_graphs_share(256 * KIB, 4 * MIB);
}

/* The eight arrays outside the graphs each have a guard, and stay in quarantine. */
TEST(twenty_graphs_share_under_check) {
    CHECK_OK(tenure_set_option("check", "on"));
    set_up();
    check_twenty_graphs_share(ARRAY, 3 * ARRAY + 8 * (ARRAY + 2 * MIB));
}

/* The result lies in a temporary of the first graph. The late use sheds its own graph's fence. */
TEST(check_does_not_poison_what_an_earlier_graph_writes) {
    CHECK_OK(tenure_set_option("check", "on"));
    set_up();
    CUgraphExec first = capture_step(ARRAY, 1);
    begin_capture(stream);
    void *result = array(ARRAY, OLD);
    drop(array(2 * ARRAY, OLD));
    destroy(end_capture(stream));
    CHECK_EVENTUALLY(waiting() == 2 * ARRAY);
    CHECK_OK(tenure_record_use(result, stream));
    drop(result);
    check_replays(first, 1);
    CHECK_OK(tenure_check());
}

TEST(smaller_graphs_fit_in_the_first) {
    set_up();
    CUgraphExec graphs[GRAPHS];
    for (size_t i = 0; i < GRAPHS; i++)
        graphs[i] = capture_step(ARRAY - i * 100 * KIB, (uint8_t)(i + 1));
    for (size_t i = 0; i < GRAPHS; i++)
        check_replays(graphs[i], (uint8_t)(i + 1));
    CHECK_EQUAL(reserved(), 3 * ARRAY);
}

/* Were they to stay apart, they would take 210 MiB. */
TEST(growing_temporaries_of_one_capture_merge) {
    set_up();
    begin_capture(stream);
    char *last = array(MIB, OLD);
    for (size_t bytes = 2 * MIB; bytes <= 20 * MIB; bytes += MIB) {
        char *next = array(bytes, 0);
        copy(next, last, MIB);
        drop(last);
        last = next;
    }
    CUgraphExec graph = end_capture(stream);
    launch(graph);
    CHECK_FILLED(last, MIB, OLD);
    CHECK(reserved() <= 80 * MIB);
    drop(last);
    destroy(graph);
    check_all_returned();
}

TEST(stitched_temporaries_are_shared) {
    set_up();
    void *blocks[12];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = new_block(8 * MIB, TENURE_DEVICE, stream);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        drop(blocks[i]);
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    CUgraphExec graphs[] = {capture_step(16 * MIB, 1), capture_step(16 * MIB, 2)};
    CHECK_EQUAL(reserved(), 96 * MIB);
    CHECK_EQUAL(waiting(), 48 * MIB);
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        CHECK_OK(tenure_trim());
        check_replays(graphs[i], (uint8_t)(i + 1));
        destroy(graphs[i]);
    }
    for (size_t i = 1; i < COUNT_OF(blocks); i += 2)
        drop(blocks[i]);
    check_all_returned();
}

/* Each has a result that is dropped after its capture, before or after the graph. */
TEST(thousands_of_graphs_come_and_go_beside_one_that_stays) {
    set_up();
    CUgraphExec lasting = capture_step(64 * KIB, OLD);
    for (size_t i = 0; i < 2000; i++) {
        begin_capture(stream);
        step((1 + i % 7) * 16 * KIB, NEW);
        void *result = array(32 * KIB, NEW);
        CUgraphExec graph = end_capture(stream);
        if (i % 100 == 0)
            check_replays(graph, NEW);
        if (i % 2)
            drop(result);
        destroy(graph);
        if (i % 2 == 0)
            drop(result);
        if (i % 10 == 0)
            CHECK_EVENTUALLY(waiting() <= 192 * KIB);
    }
    check_replays(lasting, OLD);
    CHECK(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes <= 6 * MIB);
    destroy(lasting);
    check_all_returned();
}

TEST(graph_that_stays_holds_only_what_it_has_used) {
    set_up();
    CUgraphExec lasting = capture_step(ARRAY, OLD);
    begin_capture(stream);
    step(ARRAY, NEW);
    step(4 * ARRAY, NEW);
    destroy(end_capture(stream));
    CHECK_EVENTUALLY(waiting() == 3 * ARRAY);
    uint64_t before = reserved();
    array(12 * ARRAY, NEW);
    CHECK_EQUAL(reserved(), before);
    check_replays(lasting, OLD);
}

TEST(trims_leave_the_temporaries_and_do_not_wait_for_them) {
    set_up();
    CUgraphExec graphs[] = {capture_step(ARRAY, 1), capture_step(ARRAY, 2)};
    uint64_t held = reserved();
    destroy(graphs[0]);
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, 0));
    CHECK_OK(tenure_tenant_settle(tenant, TENURE_DEVICE, 0));
    CHECK(gate_open(gate));
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(reserved(), held);
    check_replays(graphs[1], 2);
    destroy(graphs[1]);
    CHECK_EVENTUALLY(!tenure_tenant_trim(tenant, TENURE_DEVICE, 0) && reserved() == 0);
}

TEST(temporaries_are_counted_as_the_tenants_and_as_waiting) {
    set_up();
    CUgraphExec graphs[] = {capture_step(ARRAY, 1), capture_step(ARRAY, 2)};
    tenure_tenant_info info = tenant_info(tenant, TENURE_DEVICE, 0);
    CHECK_EQUAL(info.used_bytes, 0);
    CHECK_EQUAL(info.waiting_bytes, 3 * ARRAY);
    CHECK_EQUAL(info.reserved_bytes, 3 * ARRAY);
    CHECK_EQUAL(waiting(), 3 * ARRAY);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).cached_bytes, 0);
    destroy(graphs[0]);
    destroy(graphs[1]);
    CHECK_EVENTUALLY(waiting() == 0);
    info = tenant_info(tenant, TENURE_DEVICE, 0);
    CHECK_EQUAL(info.waiting_bytes, 0);
    CHECK_EQUAL(info.reserved_bytes, 3 * ARRAY);
}

TEST(tenants_limit_covers_the_temporaries_once) {
    set_up();
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, 3 * ARRAY, TENURE_BOUND_RESERVED));
    CUgraphExec graphs[] = {capture_step(ARRAY, 1), capture_step(ARRAY, 2)};
    void *block;
    CHECK_REFUSED(alloc_as(tenant, &block, ARRAY, TENURE_DEVICE, stream), TENURE_OUT_OF_MEMORY,
                  "its own limit");
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, 3 * ARRAY, TENURE_BOUND_USED));
    block = array(3 * ARRAY, NEW);
    check_replays(graphs[0], 1);
    check_replays(graphs[1], 2);
    CHECK_FILLED(block, 3 * ARRAY, NEW);
}

TEST(full_pool_names_the_graphs_and_gets_their_memory_when_they_end) {
    set_up();
    CHECK_OK(tenure_set_option("device_limit", "12MiB"));
    CUgraphExec first = capture_step(ARRAY, 1);
    begin_capture(stream);
    void *result = array(ARRAY, 2);
    CUgraphExec second = end_capture(stream);
    drop(result);
    void *block;
    CHECK_REFUSED(alloc_as(bystander, &block, ARRAY, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY,
                  "12.0 MiB waits for graphs");
    check_replays(first, 1);
    destroy(second);
    destroy(first);
    CHECK_EVENTUALLY(waiting() == 0);
    CHECK_OK(tenure_free(new_block_of(bystander, 3 * ARRAY, TENURE_DEVICE, NULL), NULL));
    check_all_returned();
}

TEST(dropped_result_serves_its_stream_once_its_graph_has_ended) {
    set_up();
    for (int round = 0; round < 3; round++) {
        begin_capture(stream);
        void *result = array(ARRAY, OLD);
        CUgraphExec graph = end_capture(stream);
        drop(result);
        destroy(graph);
        CHECK_EVENTUALLY(waiting() == 0);
    }
    array(ARRAY, NEW);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes, ARRAY);
    CHECK_EQUAL(tenant_info(tenant, TENURE_DEVICE, 0).retries, 0);
}

static void *temporary_of_a_new_graph(tenure_owner owner, tenure_kind kind, CUstream on) {
    begin_capture(on);
    void *block = owner ? new_block_of(owner, ARRAY, kind, on) : new_block(ARRAY, kind, on);
    fill(block, ARRAY, OLD, on);
    CHECK_OK(tenure_free(block, on));
    end_capture(on);
    return block;
}

TEST(other_streams_tenants_and_plain_callers_do_not_share) {
    set_up();
    void *ours = temporary_of_a_new_graph(tenant, TENURE_DEVICE, stream);
    CHECK(temporary_of_a_new_graph(tenant, TENURE_DEVICE, new_stream()) != ours);
    CHECK(temporary_of_a_new_graph(bystander, TENURE_DEVICE, stream) != ours);
    temporary_of_a_new_graph(0, TENURE_DEVICE, stream);
    temporary_of_a_new_graph(0, TENURE_DEVICE, stream);
    CHECK(temporary_of_a_new_graph(tenant, TENURE_DEVICE, stream) == ours);
    CHECK_EQUAL(reserved(), 5 * ARRAY);
}

/* The CPU fills those while it captures, and each launch reads them. */
TEST(pinned_and_managed_blocks_stay_with_their_graph) {
    set_up();
    const tenure_kind kinds[] = {TENURE_PINNED, TENURE_MANAGED};
    CUgraphExec graphs[4];
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
        void *staged = new_block_of(tenant, SAMPLE, kinds[i / 2], stream);
        memset(staged, (int)i + 1, SAMPLE);
        copy(results + (i + 1) * SAMPLE, staged, SAMPLE);
        drop(staged);
        graphs[i] = end_capture(stream);
    }
    for (size_t i = 0; i < COUNT_OF(graphs); i++)
        check_replays(graphs[i], (uint8_t)(i + 1));
}

static void capture_on_own_stream(void *block) {
    use_device(0);
    *(void **)block = temporary_of_a_new_graph(tenant, TENURE_DEVICE, CU_STREAM_PER_THREAD);
}

TEST(each_threads_own_stream_shares_apart) {
    set_up();
    void *ours, *theirs, *again;
    capture_on_own_stream(&ours);
    run_on_thread(capture_on_own_stream, &theirs);
    capture_on_own_stream(&again);
    CHECK(theirs != ours && again == ours);
}

static void follow(CUstream later, CUstream earlier) {
    CUevent event = new_event();
    CHECK_CUDA(cuda.event_record(event, earlier));
    CHECK_CUDA(cuda.stream_wait_event(later, event, 0));
}

TEST(side_streams_share_with_themselves) {
    set_up();
    CUstream origin = stream, side = new_stream();
    CUgraphExec graphs[3];
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        begin_capture(origin);
        follow(side, origin);
        stream = side;
        step(ARRAY, (uint8_t)(i + 1));
        stream = origin;
        step(ARRAY, OLD);
        follow(origin, side);
        graphs[i] = end_capture(origin);
        CHECK_EQUAL(reserved(), 6 * ARRAY);
    }
    for (size_t i = 0; i < COUNT_OF(graphs); i++)
        check_replays(graphs[i], (uint8_t)(i + 1));
}

TEST(temporary_with_a_use_on_a_side_stream_waits_for_its_graph) {
    set_up();
    CUstream side = new_stream();
    begin_capture(stream);
    void *used = array(ARRAY, OLD);
    follow(side, stream);
    fill(used, ARRAY, OLD, side);
    CHECK_OK(tenure_record_use(used, side));
    drop(used);
    void *next = array(ARRAY, NEW);
    CHECK(next != used);
    follow(stream, side);
    destroy(end_capture(stream));
    drop(next);
    check_all_returned();
}

TEST(graphs_outlive_their_context) {
    require_cpu_driver();
    set_up();
    for (int round = 0; round < 3; round++) {
        CUgraphExec first = capture_step(ARRAY, 1);
        begin_capture(stream);
        step(ARRAY, 2);
        void *kept = array(ARRAY / 4, OLD), *dropped = array(ARRAY / 4, OLD);
        CUgraphExec second = end_capture(stream);
        drop(dropped);
        check_replays(first, 1);
        check_replays(second, 2);
        CHECK_EQUAL(waiting(), 3 * ARRAY - ARRAY / 4);
        reset_device();
        stream = open_lane().stream;
        results = new_foreign_block((UINT8_MAX + 1) * SAMPLE);
        CUgraphExec third = capture_step(ARRAY / 2, 3);
        destroy(first);
        destroy(second);
        CHECK_OK(tenure_trim());
        check_replays(third, 3);
        destroy(third);
        CHECK_OK(tenure_free(kept, NULL));
        check_all_returned();
        CHECK_EQUAL(tenant_info(tenant, TENURE_DEVICE, 0).reserved_bytes, 0);
    }
}

static atomic_bool done;

static void *keep_reclaiming(void *unused) {
    use_device(0);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CHECK_CUDA(cuda.exchange_capture_mode(&mode));
    CUstream own = new_stream();
    while (!done) {
        void *block = new_block_of(bystander, MIB, TENURE_DEVICE, own);
        fill(block, MIB, UINT8_MAX, own);
        CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, 0));
        CHECK_CUDA(cuda.stream_synchronize(own));
        CHECK_FILLED(block, MIB, UINT8_MAX);
        CHECK_OK(tenure_free(block, own));
        CHECK_OK(tenure_tenant_settle(bystander, TENURE_DEVICE, 0));
    }
    return unused;
}

/* Graphs end in pairs, so that their memory is often up for reclaiming as the next one begins. */
TEST(captures_begin_while_another_thread_reclaims) {
    set_up();
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, keep_reclaiming, NULL), 0);
    for (int round = 0; round < 100; round++) {
        CUgraphExec first = capture_step(MIB, 1);
        begin_capture(stream);
        step(MIB, 2);
        void *result = array(MIB, OLD);
        CUgraphExec second = end_capture(stream);
        check_replays(first, 1);
        destroy(first);
        check_replays(second, 2);
        CHECK_FILLED(result, MIB, OLD);
        drop(result);
        destroy(second);
    }
    done = true;
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
    check_all_returned();
}

/* ---- Generated programs --------------------------------------------------------------------- */

static uint64_t seed = 1;

static size_t below(size_t bound) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (seed >> 33) % bound;
}

struct item {
    char *block;
    size_t bytes;
    uint8_t value;
};

static struct item any_item(uint8_t value) {
    size_t bytes = (SAMPLE << below(15)) * (1 + below(3));
    char *block = new_block_of(tenant, bytes, TENURE_DEVICE, stream);
    fill(block, SAMPLE, value, stream);
    fill(block + bytes - SAMPLE, SAMPLE, value, stream);
    return (struct item){block, bytes, value};
}

enum { TEMPORARIES = 12 };

/* Each temporary is sampled as it goes. One may be kept past the capture, and dropped then. */
static CUgraphExec any_graph(void) {
    struct item live[TEMPORARIES];
    size_t count = 0;
    begin_capture(stream);
    for (uint8_t made = 0; made < TEMPORARIES || count;) {
        if (made < TEMPORARIES && (!count || below(2))) {
            live[count++] = any_item(++made);
            continue;
        }
        struct item *item = &live[below(count)];
        copy(results + item->value * SAMPLE, item->block + below(2) * (item->bytes - SAMPLE),
             SAMPLE);
        drop(item->block);
        *item = live[--count];
    }
    void *result = below(2) ? any_item(0).block : NULL;
    CUgraphExec graph = end_capture(stream);
    drop(result);
    return graph;
}

static void renew(struct item *item) {
    if (item->block) {
        CHECK_CUDA(cuda.stream_synchronize(stream));
        CHECK_FILLED(item->block, SAMPLE, item->value);
        CHECK_FILLED(item->block + item->bytes - SAMPLE, SAMPLE, item->value);
        drop(item->block);
    }
    *item = any_item((uint8_t)(TEMPORARIES + 1 + below(100)));
}

TEST(generated_graphs_and_arrays_keep_their_contents) {
    set_up();
    CUgraphExec graphs[4] = {0};
    struct item arrays[6] = {0};
    for (int round = 0; round < 600; round++) {
        CUgraphExec *graph = &graphs[below(COUNT_OF(graphs))];
        if (!*graph) {
            *graph = any_graph();
        } else if (below(3) == 0) {
            destroy(*graph);
            *graph = NULL;
        } else {
            fill(results, (TEMPORARIES + 1) * SAMPLE, 0, stream);
            launch(*graph);
            for (size_t value = 1; value <= TEMPORARIES; value++)
                CHECK_FILLED(results + value * SAMPLE, SAMPLE, (uint8_t)value);
        }
        renew(&arrays[below(COUNT_OF(arrays))]);
        if (below(20) == 0)
            CHECK_OK(
                (below(2) ? tenure_tenant_trim : tenure_tenant_settle)(tenant, TENURE_DEVICE, 0));
        CHECK_OK(tenure_check());
    }
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        drop(arrays[i].block);
    for (size_t i = 0; i < COUNT_OF(graphs); i++)
        if (graphs[i])
            destroy(graphs[i]);
    check_all_returned();
    CHECK_EQUAL(tenant_info(tenant, TENURE_DEVICE, 0).reserved_bytes, 0);
}

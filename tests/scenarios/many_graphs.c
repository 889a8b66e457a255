/* A pool learns of each graph's end, however many there are and whenever it looks. */
#include "scenario.h"

enum { GRAPHS = 1500 }; /* more than the ends that are remembered */
#define BLOCK (4 * KIB)

static CUgraphExec graphs[GRAPHS];
static void *temporaries[GRAPHS];

static void capture(size_t number, CUstream stream) {
    begin_capture(stream);
    temporaries[number] = new_block(BLOCK, TENURE_DEVICE, stream);
    fill(temporaries[number], BLOCK, OLD, stream);
    CHECK_OK(tenure_free(temporaries[number], stream));
    graphs[number] = end_capture(stream);
}

static void check_only_these_wait(size_t live_graphs) {
    uint64_t deadline = now_milliseconds() + GATE_LONG;
    while (stats_of(TENURE_DEVICE, 0).waiting_bytes > live_graphs * BLOCK &&
           now_milliseconds() < deadline)
        sleep_milliseconds(1);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).waiting_bytes, live_graphs * BLOCK);
}

static CUstream capture_all(void) {
    use_small_pool();
    CUstream stream = new_stream();
    for (size_t i = 0; i < GRAPHS; i++)
        capture(i, stream);
    check_only_these_wait(GRAPHS);
    return stream;
}

TEST(memory_of_one_graph_among_many_comes_back_alone) {
    CUstream stream = capture_all();
    CHECK_CUDA(cuda.executable_destroy(graphs[GRAPHS / 2]));
    check_only_these_wait(GRAPHS - 1);
    size_t count = 0;
    bool returned = false;
    for (void *block; tenure_alloc(&block, BLOCK, TENURE_DEVICE, stream) == TENURE_OK; count++)
        returned |= block == temporaries[GRAPHS / 2];
    CHECK(returned);
    CHECK_EQUAL(count, POOL / BLOCK - (GRAPHS - 1));
}

TEST(memory_of_all_graphs_comes_back_at_once) {
    CUstream stream = capture_all();
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < GRAPHS; i++) {
            CHECK_CUDA(cuda.executable_destroy(graphs[i]));
            if (!round)
                capture(i, stream);
        }
    }
    check_only_these_wait(0);
    check_all_returned();
}

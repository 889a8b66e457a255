/* Making streams, promising them, and waiting for them. */
#include "faults/fixture.h"

static tenure_stream created;
static struct gate gate;

static tenure_status create(void) {
    return tenure_stream_create(&created);
}

static tenure_status destroy(void) {
    return tenure_stream_destroy(created);
}

static void use_and_destroy(void) {
    CHECK_OK(tenure_free(new_block(BLOCK, TENURE_DEVICE, created), created));
    CHECK_OK(destroy());
}

static tenure_status promise(void) {
    return tenure_stream_promise(first);
}

static tenure_status withdraw(void) {
    return tenure_stream_withdraw(first);
}

static void withdraw_one_promise(void) {
    CHECK_OK(withdraw());
    CHECK_STATUS(withdraw(), TENURE_INVALID_ARGUMENT);
}

/* A promised stream's frees have no fence until the promise ends. */
static void free_behind_a_kernel(CUstream stream) {
    block = new_block(2 * MIB, TENURE_DEVICE, stream);
    gate = gate_close(stream, GATE_LONG);
    CHECK_OK(tenure_free(block, stream));
}

static void a_free_on_a_created_stream(void) {
    a_context();
    CHECK_OK(create());
    free_behind_a_kernel(created);
}

static void a_free_on_a_promised_stream(void) {
    a_context();
    CHECK_OK(promise());
    free_behind_a_kernel(first);
}

static void check_no_early_reuse(void) {
    void *next = new_block(2 * MIB, TENURE_DEVICE, second);
    CHECK(next != block);
    CHECK(gate_open(gate));
    CHECK_OK(tenure_free(next, second));
}

static void a_queued_write(void) {
    a_device_block();
    gate = gate_close(first, GATE_LONG);
    fill(block, BLOCK, OLD, first);
}

static tenure_status wait_for_first(void) {
    return tenure_stream_wait(second, first);
}

static void check_second_waits(void) {
    fill(block, BLOCK, NEW, second);
    CHECK_RESULT(cuda.stream_query(second), CUDA_ERROR_NOT_READY);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED(block, BLOCK, NEW);
    free_all();
}

static void deferred_clean_ups(void) {
    a_device_block();
    CHECK_OK(tenure_free(new_block(BLOCK, TENURE_SHARED, first), first));
    CHECK_OK(tenure_free(new_block(BLOCK, TENURE_DEVICE, first), TENURE_STREAM_UNKNOWN));
    fill(block, BLOCK, NEW, first);
}

static tenure_status synchronize_stream(void) {
    return tenure_synchronize(first);
}

static tenure_status synchronize_context(void) {
    return tenure_synchronize(TENURE_STREAM_UNKNOWN);
}

static void check_written(void) {
    CHECK_FILLED(block, BLOCK, NEW);
    free_all();
}

const struct operation streams[] = {
    OPERATION("tenure_stream_create", NULL, create, use_and_destroy, 0),
    OPERATION("tenure_stream_destroy", a_free_on_a_created_stream, destroy, check_no_early_reuse,
              0),
    OPERATION("tenure_stream_promise", a_context, promise, withdraw_one_promise, 0),
    OPERATION("tenure_stream_withdraw", a_free_on_a_promised_stream, withdraw, check_no_early_reuse,
              0),
    OPERATION("tenure_stream_wait", a_queued_write, wait_for_first, check_second_waits, 0),
    OPERATION("tenure_synchronize", deferred_clean_ups, synchronize_stream, check_written, 0),
    OPERATION("tenure_synchronize", deferred_clean_ups, synchronize_context, check_written, 0),
    {0}};

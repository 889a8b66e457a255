/* Series of calls, right and wrong, on two devices. After each the counts must be the shadow's,
 * and after the last all memory must come back. */
#include "fuzz/calls.h"

#include <stdlib.h>

/* Some are here more than once, so that random bytes keep the pools busy. */
static void (*const steps[])(void) = {step_allocate,   step_allocate,
                                      step_allocate,   step_allocate,
                                      step_allocate,   step_allocate,
                                      step_allocate,   step_free,
                                      step_free,       step_free,
                                      step_free,       step_free,
                                      step_adopt,      step_allocate_wrongly,
                                      step_share,      step_free_wrongly,
                                      step_record_use, step_copy,
                                      step_query,      step_owner,
                                      step_register,   step_register,
                                      step_stream,     step_stream,
                                      step_context,    step_option,
                                      step_clean_up,   step_inspect,
                                      step_heap,       step_clone,
                                      step_pipeline,   step_capture};

static void set_up(void) {
    shadow.contexts[1] = use_device(1);
    shadow.streams[OTHER_DEVICE] = new_stream();
    shadow.contexts[0] = use_device(0);
    shadow.streams[PLAIN] = new_stream();
    CHECK_OK(tenure_stream_create(&shadow.streams[CREATED]));
    shadow.streams[LEGACY] = TENURE_STREAM_LEGACY;
    shadow.streams[PER_THREAD] = TENURE_STREAM_PER_THREAD;
    shadow.streams[UNKNOWN] = TENURE_STREAM_UNKNOWN;
    shadow.foreign = new_foreign_block(KIB);
    CHECK(shadow.arena = calloc(1, ARENA_BYTES));
    shadow.maps_pages = tenure_heap_resize(NULL, 0, 0) == TENURE_OK;
    shadow_accept_history();
}

static uint64_t held_bytes(void) {
    uint64_t bytes = stats_of(TENURE_REGISTERED, TENURE_ALL_DEVICES).live_bytes;
    for (tenure_kind kind = TENURE_DEVICE; kind <= TENURE_SHARED; kind++)
        bytes += stats_of(kind, TENURE_ALL_DEVICES).waiting_bytes;
    return bytes + shadow.callbacks_due;
}

static void take_down(void) {
    CHECK_OK(tenure_check());
    CHECK_CUDA(cuda.context_set_current(shadow.contexts[0]));
    undo_controls();
    for (struct shadow_block *each = shadow.blocks; each < shadow.blocks + SLOTS; each++)
        if (each->address)
            free_block(each, NULL);
    for (int device = 0; device < DEVICES && shadow.maps_pages; device++)
        if (stats_of(TENURE_KERNEL, device).cached_bytes)
            CHECK_OK(tenure_heap_resize(NULL, device, 0));

    /* Graphs and imports let go on other threads. */
    uint64_t deadline = now_milliseconds() + GATE_LONG;
    CHECK_OK(tenure_trim());
    while (held_bytes() && now_milliseconds() < deadline) {
        sleep_milliseconds(1);
        CHECK_OK(tenure_trim());
    }
    CHECK_EQUAL(held_bytes(), 0);
    CHECK_EQUAL(stats_of(TENURE_KERNEL, TENURE_ALL_DEVICES).live_blocks, 0);
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(stats_of(TENURE_HOST, 0).reserved_bytes, 0);
    CHECK_EQUAL(stats_of(TENURE_MANAGED, 0).reserved_bytes, 0);
    CHECK_EQUAL(stats_of(TENURE_SHARED, 0).reserved_bytes, 0);
    shadow_check_counts();
    CHECK_OK(tenure_check());
    shadow.freed = (struct shadow_block){0};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input_begin(data, size);
    if (!shadow.arena)
        set_up();
    while (!input_is_over()) {
        void (*step)(void) = PICK_FROM(steps);
        CUcontext context = current_context();
        step();
        CHECK(step == step_context || current_context() == context);
        CHECK_EQUAL(cpu.violations(), 0);
        shadow_check_counts();
    }
    take_down();
    return 0;
}

TEST(random_calls_keep_exact_counts) {
    run_seeded(20, 2000);
}

/* Each feature either works or says why it cannot, on the oldest driver and on a GPU that cannot
 * map pages. The first lacks a fence for a whole context, so blocks go by the unknown stream. */
#include "host/host.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct node {
    struct node *next;
    int value;
};

static const tenure_type node_type;
static const tenure_field node_fields[] = {TENURE_POINTER_FIELD(struct node, next, &node_type)};
static const tenure_type node_type = TENURE_TYPE(struct node, node_fields);

static bool maps_pages(void) {
    tenure_device_info info = {.size = sizeof info};
    CHECK_OK(tenure_get_device_info(0, &info));
    return info.page_bytes;
}

/* Says whether the call has worked. */
static bool needs_pages(tenure_status status, const char *reason) {
    if (status)
        CHECK_CONTAINS(tenure_last_error(), reason);
    CHECK_STATUS(status, maps_pages() ? TENURE_OK : TENURE_UNSUPPORTED);
    return !status;
}

static char *new_pageable(size_t bytes, uint8_t value) {
    char *memory = malloc(bytes);
    CHECK(memory);
    return memset(memory, value, bytes);
}

TEST(what_is_lacking_is_reported) {
    open_driver();
    tenure_driver_info driver = {.size = sizeof driver};
    CHECK_OK(tenure_get_driver_info(&driver));
    CHECK_EQUAL(driver.context_fences, !getenv("TENURE_CPU_VERSION"));
    CHECK_EQUAL(maps_pages(), !getenv("TENURE_CPU_MAPPED_PAGES"));
}

TEST(host_kinds_outlast_their_uploads) {
    static const struct {
        tenure_kind kind;
        uint32_t flags;
    } sorts[] = {{TENURE_HOST, 0},
                 {TENURE_PINNED, 0},
                 {TENURE_PINNED, TENURE_HUGE_PAGES},
                 {TENURE_PINNED, TENURE_WRITE_COMBINED},
                 {TENURE_MANAGED, 0},
                 {TENURE_SHARED, 0}};
    use_device(0);
    CUstream stream = new_stream();
    char *target = new_block(COUNT_OF(sorts) * KIB, TENURE_DEVICE, stream);
    struct gate gate = gate_close(stream, GATE_LONG);
    for (size_t i = 0; i < COUNT_OF(sorts); i++) {
        void *source = new_filled_block(KIB, sorts[i].kind, sorts[i].flags, OLD);
        CHECK_CUDA(
            cuda.copy_async(device_address(target + i * KIB), device_address(source), KIB, stream));
        CHECK_OK(tenure_free(source, TENURE_STREAM_UNKNOWN));
        CHECK_OK(tenure_free(new_filled_block(KIB, sorts[i].kind, sorts[i].flags, NEW), NULL));
    }
    CHECK(gate_open(gate));
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    CHECK_FILLED(target, COUNT_OF(sorts) * KIB, OLD);
    CHECK_OK(tenure_free(target, TENURE_STREAM_UNKNOWN));
    check_every_kind_returned();
}

static void release_pageable(void *memory, size_t bytes, void *released) {
    memset(memory, NEW, bytes);
    *(bool *)released = true;
}

TEST(dropped_registration_outlasts_its_upload) {
    use_device(0);
    CUstream stream = new_stream();
    void *target = new_block(MIB, TENURE_DEVICE, stream);
    char *source = new_pageable(MIB, OLD);
    bool released = false;
    CHECK_OK(tenure_register(source, MIB, 0));
    gate_close(stream, GATE_BRIEF);
    CHECK_OK(tenure_copy(target, source, MIB, stream));
    CHECK_OK(tenure_unregister_later(source, MIB, release_pageable, &released));
    CHECK_OK(tenure_trim());
    CHECK(released && !buffer_id(source));
    CHECK_FILLED(target, MIB, OLD);
    free(source);
}

TEST(other_process_keeps_what_it_has_imported) {
    struct process reader = process_start();
    const tenure_kind kinds[] = {TENURE_DEVICE, TENURE_SHARED};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct parcel own = {.kind = kinds[i], .bytes = 4 * KIB, .value = OLD};
        parcel_create(&own);
        struct parcel opened = open_in(reader, own);
        parcel_close(&own);
        own.value = NEW;
        parcel_create(&own);
        RUN_IN(reader, parcel_check, &opened);
        RUN_IN(reader, parcel_close, &opened);
        parcel_free(&own);
    }
    finish_with_nothing_held(reader);
    check_every_kind_returned();
}

TEST(device_token_opens_in_its_own_process_or_is_refused) {
    struct parcel own = {.kind = TENURE_DEVICE, .bytes = 4 * KIB, .value = OLD};
    parcel_create(&own);
    void *import = NULL;
    if (needs_pages(tenure_import(&import, NULL, own.token, NULL), "the process that exported it"))
        CHECK_FILLED(import, own.bytes, OLD);
    CHECK_OK(tenure_free(import, NULL));
    parcel_free(&own);
    check_every_kind_returned();
}

static void import_in_a_second_context(void *argument) {
    const struct parcel *parcel = argument;
    CHECK_CUDA(cuda.context_push(new_context(0)));
    void *import = NULL;
    tenure_status status = tenure_import(&import, NULL, parcel->token, NULL);
    if (status)
        CHECK_CONTAINS(tenure_last_error(), "another context");
    else
        CHECK_FILLED(import, parcel->bytes, parcel->value);
    CHECK_EQUAL(!status, maps_pages());
}

TEST(device_token_opens_in_two_contexts_or_is_refused) {
    struct process reader = process_start();
    struct parcel own = {.kind = TENURE_DEVICE, .bytes = 4 * KIB, .value = OLD};
    parcel_create(&own);
    open_in(reader, own);
    RUN_IN(reader, import_in_a_second_context, &own);
    process_finish(reader);
}

TEST(pageable_copies_are_staged_both_ways) {
    const size_t bytes = 8 * MIB;
    use_device(0);
    CHECK_OK(tenure_set_option("copy_threads", "2"));
    char *pageable = new_pageable(bytes, OLD);
    void *block = new_block(bytes, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_copy(block, pageable, bytes, NULL));
    memset(pageable, NEW, bytes);
    CHECK_OK(tenure_copy(pageable, block, bytes, NULL));
    CHECK_HOLDS(pageable, bytes, OLD);
    CHECK_EQUAL(stats_of(TENURE_PINNED, 0).allocations, 2);
    free(pageable);
    CHECK_OK(tenure_free(block, TENURE_STREAM_UNKNOWN));
    check_every_kind_returned();
}

TEST(pipeline_passes_every_chunk) {
    enum { ROWS = 1000, CHUNK_ROWS = 64 };
    use_small_pool();
    char *input = new_pageable(ROWS * KIB, OLD);
    char *output = new_pageable(ROWS * KIB, NEW);
    const tenure_pipeline_array arrays[] = {
        {sizeof *arrays, input, ROWS, KIB, .role = TENURE_PIPELINE_INPUT},
        {sizeof *arrays, output, ROWS, KIB, .role = TENURE_PIPELINE_OUTPUT}};
    tenure_pipeline_options options = {.size = sizeof options, .chunk_rows = CHUNK_ROWS};
    tenure_pipeline *pipeline = NULL;
    CHECK_OK(tenure_pipeline_create(&pipeline, arrays, COUNT_OF(arrays), &options));
    tenure_chunk chunk = {.size = sizeof chunk};
    for (CHECK_OK(tenure_pipeline_next(pipeline, &chunk)); chunk.rows;
         CHECK_OK(tenure_pipeline_next(pipeline, &chunk)))
        CHECK_OK(tenure_copy(chunk.arrays[1], chunk.arrays[0], chunk.rows * KIB, chunk.stream));
    CHECK_OK(tenure_pipeline_destroy(pipeline));
    CHECK_HOLDS(output, ROWS * KIB, OLD);
    free(input);
    free(output);
    check_every_kind_returned();
}

TEST(heap_works_or_is_refused) {
    use_device(0);
    bool made = needs_pages(tenure_heap_resize(NULL, 0, 4 * MIB), "needs mapped pages");
    tenure_heap_info info = {.size = sizeof info};
    CHECK_OK(tenure_get_heap_info(0, &info));
    CHECK_EQUAL(info.capacity_bytes, made ? 4 * MIB : 0);

    void *block = NULL;
    tenure_alloc_options options = {.size = sizeof options, .flags = TENURE_KERNEL_FREE};
    needs_pages(tenure_alloc_with(&block, KIB, TENURE_DEVICE, NULL, &options),
                "needs mapped pages");
    CHECK_OK(tenure_free(block, TENURE_STREAM_UNKNOWN));
    CHECK_OK(tenure_heap_clear(0));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_blocks, 0);
    if (!made)
        check_every_kind_returned();
}

static tenure_status clone_there_and_back(uint32_t flags) {
    struct node last = {NULL, 2};
    const struct node first = {&last, 1};
    tenure_alloc_options options = {.size = sizeof options, .flags = flags};
    void *there = NULL;
    void *back = NULL;
    tenure_status status = tenure_clone_to_device(&there, &first, 1, &node_type, NULL, &options);
    if (status)
        return status;
    CHECK_OK(tenure_clone_to_host(&back, there, 1, &node_type, NULL, NULL));
    const struct node *copy = back;
    CHECK(copy->value == 1 && copy->next != &last && copy->next->value == 2 && !copy->next->next);
    CHECK_OK(tenure_clone_free(there, 1, &node_type, NULL));
    CHECK_OK(tenure_free(back, NULL));
    return TENURE_OK;
}

TEST(clone_works_and_one_for_kernels_to_free_may_be_refused) {
    use_device(0);
    CHECK_OK(clone_there_and_back(0));
    if (!needs_pages(clone_there_and_back(TENURE_KERNEL_FREE), "needs mapped pages"))
        check_every_kind_returned();
}

TEST(trace_records_a_block) {
    char path[64];
    snprintf(path, sizeof path, "features-%d.trace", (int)getpid());
    CHECK_OK(tenure_set_option("trace_file", path));
    use_device(0);
    void *block = NULL;
    tenure_alloc_options options = {.size = sizeof options, .tag = "look for this"};
    CHECK_OK(tenure_alloc_with(&block, KIB, TENURE_DEVICE, NULL, &options));
    FILE *file = fopen(path, "r");
    CHECK(file && unlink(path) == 0);
    CHECK_OK(tenure_free(block, TENURE_STREAM_UNKNOWN));
    check_all_returned();

    static char start[256 * KIB];
    size_t bytes = fread(start, 1, sizeof start, file);
    fclose(file);
    CHECK(memmem(start, bytes, options.tag, strlen(options.tag)));
}

TEST(check_finds_an_overrun_by_work_that_was_queued_at_the_free) {
    CHECK_OK(tenure_set_option("check", "on"));
    use_device(0);
    CUstream stream = new_stream();
    CHECK_OK(tenure_free(new_block(KIB, TENURE_DEVICE, stream), TENURE_STREAM_UNKNOWN));
    CHECK_OK(tenure_check());
    void *block = new_block(KIB, TENURE_DEVICE, stream);
    gate_close(stream, GATE_BRIEF);
    fill(block, KIB + 1, OLD, stream);
    CHECK_OK(tenure_free(block, TENURE_STREAM_UNKNOWN));
    CHECK_STATUS(tenure_check(), TENURE_CORRUPT);
}

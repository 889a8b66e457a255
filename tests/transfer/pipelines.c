/* A pipeline's chunks keep their order, its memory its budget, and every ending is clean. Copies on
 * the device stand in for kernels. Chunk edges and halos are tried at random from Python. */
#include "host/host.h"

#include <stdlib.h>
#include <string.h>

static tenure_pipeline_array array_of(const void *data, size_t rows, size_t row_bytes,
                                      uint32_t role) {
    return (tenure_pipeline_array){sizeof(tenure_pipeline_array), data, rows, row_bytes,
                                   .role = role};
}

static tenure_pipeline *new_pipeline(const void *input, void *output, size_t rows, size_t row_bytes,
                                     tenure_pipeline_options options) {
    const tenure_pipeline_array arrays[] = {
        array_of(input, rows, row_bytes, TENURE_PIPELINE_INPUT),
        array_of(output, rows, row_bytes, TENURE_PIPELINE_OUTPUT)};
    tenure_pipeline *pipeline;
    options.size = sizeof options;
    CHECK_OK(tenure_pipeline_create(&pipeline, arrays, COUNT_OF(arrays), &options));
    return pipeline;
}

/* Takes the next chunk, and queues a copy of its input to its output. */
static tenure_chunk pass_chunk(tenure_pipeline *pipeline, size_t row_bytes) {
    tenure_chunk chunk = {.size = sizeof chunk};
    CHECK_OK(tenure_pipeline_next(pipeline, &chunk));
    if (chunk.rows)
        CHECK_OK(
            tenure_copy(chunk.arrays[1], chunk.arrays[0], chunk.rows * row_bytes, chunk.stream));
    return chunk;
}

static size_t finish(tenure_pipeline *pipeline) {
    size_t rows;
    CHECK_OK(tenure_pipeline_finish(pipeline, &rows));
    CHECK_OK(tenure_pipeline_destroy(pipeline));
    return rows;
}

static uint8_t *new_rows(size_t rows, size_t row_bytes, uint8_t first_value) {
    uint8_t *array = malloc(rows * row_bytes);
    CHECK(array);
    for (size_t row = 0; row < rows; row++)
        memset(array + row * row_bytes, first_value ? (uint8_t)(first_value + row) : 0, row_bytes);
    return array;
}

TEST(output_of_ten_times_the_limit_comes_out_whole) {
    use_small_pool();
    size_t rows = 10 * POOL / KIB / (SANITIZED ? 8 : 1) + 1;
    uint8_t *input = new_rows(rows, KIB, 1), *output = new_rows(rows, KIB, 0);
    tenure_pipeline *pipeline =
        new_pipeline(input, output, rows, KIB, (tenure_pipeline_options){0});
    size_t next_row = 0;
    for (tenure_chunk chunk; (chunk = pass_chunk(pipeline, KIB)).rows; next_row += chunk.rows)
        CHECK_EQUAL(chunk.first_row, next_row);
    CHECK_EQUAL(pass_chunk(pipeline, KIB).rows, 0);
    CHECK_EQUAL(finish(pipeline), rows);
    CHECK(memcmp(input, output, rows * KIB) == 0);
    tenure_stats stats = stats_of(TENURE_DEVICE, 0);
    CHECK(stats.allocations == 1 && stats.peak_live_bytes <= POOL / 2);
    free(input);
    free(output);
    check_every_kind_returned();
}

TEST(large_pageable_chunks_share_one_stage_each_way) {
    use_device(0);
    size_t rows = 5, row_bytes = 4 * MIB + 12345;
    uint8_t *input = new_rows(rows, row_bytes, 1), *output = new_rows(rows, row_bytes, 0);
    tenure_pipeline *pipeline =
        new_pipeline(input, output, rows, row_bytes, (tenure_pipeline_options){.chunk_rows = 1});
    uint64_t stages = stats_of(TENURE_PINNED, 0).allocations;
    while (pass_chunk(pipeline, row_bytes).rows)
        continue;
    CHECK_EQUAL(finish(pipeline), rows);
    CHECK(memcmp(input, output, rows * row_bytes) == 0);
    CHECK(stages <= 2 && stats_of(TENURE_PINNED, 0).allocations == stages);
    free(input);
    free(output);
    check_every_kind_returned();
}

TEST(download_waits_for_a_slow_kernel) {
    use_device(0);
    void *input = new_filled_block(MIB, TENURE_PINNED, 0, OLD);
    void *output = new_filled_block(MIB, TENURE_PINNED, 0, 0);
    tenure_pipeline_options options = {.chunk_rows = 1, .stream = new_stream()};
    tenure_pipeline *pipeline = new_pipeline(input, output, 8, MIB / 8, options);
    for (tenure_chunk chunk; (chunk = pass_chunk(pipeline, MIB / 8)).rows;) {
        if (chunk.index == 2)
            gate_close(chunk.stream, GATE_BRIEF);
        fill(chunk.arrays[1], MIB / 8, NEW, chunk.stream);
    }
    finish(pipeline);
    CHECK_HOLDS(output, MIB, NEW);
}

TEST(transfers_go_on_while_a_kernel_runs) {
#ifdef __SANITIZE_THREAD__
    skip("it watches an upload arrive, which is a race");
#endif
    use_device(0);
    uint8_t *input = new_rows(3, KIB, 1);
    uint8_t *output = new_filled_block(3 * KIB, TENURE_PINNED, 0, 0);
    tenure_pipeline_options options = {.chunk_rows = 1, .stream = new_stream()};
    gate_open(gate_close(options.stream, GATE_LONG));
    tenure_pipeline *pipeline = new_pipeline(input, output, 3, KIB, options);
    pass_chunk(pipeline, KIB);
    pass_chunk(pipeline, KIB);
    struct gate gate = gate_close(options.stream, GATE_LONG);
    tenure_chunk last = pass_chunk(pipeline, KIB);
    uint8_t seen = 0;
    CHECK_EVENTUALLY((read_back(&seen, last.arrays[0], 1), seen == 3));
    CHECK(gate_open(gate));
    CHECK_EQUAL(finish(pipeline), 2);
    CHECK(memcmp(input, output, 2 * KIB) == 0 && output[2 * KIB] == 0);
    free(input);
}

TEST(kernel_fault_ends_it_and_says_how_far_it_came) {
    use_device(0);
    uint8_t *input = new_rows(20, KIB, 1), *output = new_rows(20, KIB, 0);
    tenure_pipeline_options options = {.chunk_rows = 1, .budget_bytes = 2 * KIB};
    tenure_pipeline *pipeline = new_pipeline(input, output, 20, KIB, options);
    while (pass_chunk(pipeline, KIB).index < 3)
        continue;
    launch_fault(NULL);
    tenure_chunk chunk = {.size = sizeof chunk};
    CHECK_STATUS(tenure_pipeline_next(pipeline, &chunk), TENURE_DRIVER_ERROR);
    CHECK_CONTAINS(tenure_last_error(), "The first 3 of 20 chunks were finished");
    size_t rows;
    CHECK_STATUS(tenure_pipeline_finish(pipeline, &rows), TENURE_DRIVER_ERROR);
    CHECK(!chunk.rows && rows == 3 && memcmp(input, output, 3 * KIB) == 0);
    CHECK_OK(tenure_pipeline_destroy(pipeline));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_bytes, 0);
    free(input);
    free(output);
}

TEST(slot_is_not_filled_again_before_its_download_has_ended) {
    use_device(0);
    enum { ROWS = 12 };
    uint8_t *array = new_block(ROWS * MIB, TENURE_PINNED, NULL);
    CUstream stream = new_stream();
    gate_close(stream, GATE_BRIEF);
    for (size_t row = 0; row < ROWS; row++)
        fill(array + row * MIB, MIB, (uint8_t)(row + 1), stream);
    tenure_pipeline_array both =
        array_of(array, ROWS, MIB, TENURE_PIPELINE_INPUT | TENURE_PIPELINE_OUTPUT);
    tenure_pipeline_options options = {sizeof options, 4 * MIB, 4, stream};
    tenure_pipeline *pipeline;
    CHECK_OK(tenure_pipeline_create(&pipeline, &both, 1, &options));
    tenure_chunk chunk = {.size = sizeof chunk};
    do
        CHECK_OK(tenure_pipeline_next(pipeline, &chunk));
    while (chunk.rows);
    for (size_t row = 0; row < ROWS; row++)
        CHECK_HOLDS(array + row * MIB, MIB, (uint8_t)(row + 1));
    finish(pipeline);
}

static void go_on_elsewhere(void *pipeline) {
    tenure_chunk chunk = {.size = sizeof chunk};
    CHECK_STATUS(tenure_pipeline_next(pipeline, &chunk), TENURE_INVALID_ARGUMENT);
}

TEST(per_thread_stream_is_its_makers_and_an_early_end_reports_a_fault) {
    use_device(0);
    static uint8_t input[2 * KIB], output[2 * KIB];
    tenure_pipeline_options options = {.chunk_rows = 1, .stream = TENURE_STREAM_PER_THREAD};
    tenure_pipeline *pipeline = new_pipeline(input, output, 2, KIB, options);
    run_on_thread(go_on_elsewhere, pipeline);
    CHECK_EQUAL(pass_chunk(pipeline, KIB).index, 0);
    launch_fault(CU_STREAM_PER_THREAD);
    CHECK_STATUS(tenure_pipeline_finish(pipeline, NULL), TENURE_DRIVER_ERROR);
    CHECK_OK(tenure_pipeline_destroy(pipeline));
}

static void check_refused(tenure_pipeline_array first, tenure_pipeline_array second, size_t budget,
                          const char *text) {
    tenure_pipeline *pipeline;
    tenure_pipeline_options options = {.size = sizeof options, .budget_bytes = budget};
    CHECK_STATUS(
        tenure_pipeline_create(&pipeline, (tenure_pipeline_array[]){first, second}, 2, &options),
        TENURE_INVALID_ARGUMENT);
    CHECK_CONTAINS(tenure_last_error(), text);
    CHECK(!pipeline);
}

TEST(what_cannot_work_is_refused_before_any_work) {
    use_device(0);
    static uint8_t bytes[2][4 * KIB];
    tenure_pipeline_array in = array_of(bytes[0], 4, KIB, TENURE_PIPELINE_INPUT);
    tenure_pipeline_array out = array_of(bytes[1], 4, KIB, TENURE_PIPELINE_OUTPUT);
    tenure_pipeline_array with_halo = in, endless = in;
    with_halo.halo_rows = 1;
    endless.halo_rows = SIZE_MAX / 2;
    check_refused(in, array_of(bytes[1], 3, KIB, TENURE_PIPELINE_OUTPUT), 0, "array 1 has 3 rows");
    check_refused(in, out, 2 * KIB - 1, "a chunk of 1 row takes 2.0 KiB");
    check_refused(with_halo, out, 3 * KIB, "takes 4.0 KiB");
    check_refused(endless, out, 0, "rows or halos");
    check_refused(in, array_of(bytes[0] + 1, 4, KIB, TENURE_PIPELINE_OUTPUT), 0,
                  "overlaps array 0");
    check_refused(with_halo, array_of(bytes[0], 4, KIB, TENURE_PIPELINE_OUTPUT), 0,
                  "overlaps array 0");
    check_refused(out, out, 0, "overlaps array 1");
    check_refused(in, array_of(NULL, 4, KIB, TENURE_PIPELINE_OUTPUT), 0, "NULL (array 1)");
    check_refused(in, array_of(bytes[1], 4, SIZE_MAX / 2, TENURE_PIPELINE_OUTPUT), 0, "that large");
    check_refused(in, array_of(bytes[1], 4, KIB, 0), 0, "role of array 1");
    check_refused(in, array_of(new_block(KIB, TENURE_HOST, NULL), 4, KIB, TENURE_PIPELINE_OUTPUT),
                  0, "its block ends");
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).allocations, 0);

    tenure_pipeline *pipeline;
    tenure_pipeline_options options = {.size = sizeof options, .stream = new_stream()};
    begin_capture(options.stream);
    CHECK_STATUS(tenure_pipeline_create(&pipeline, &in, 1, &options), TENURE_CAPTURING);
    end_capture(options.stream);
    CHECK_OK(tenure_set_option("device_limit", "0"));
    CHECK_STATUS(tenure_pipeline_create(&pipeline, &in, 1, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_CONTAINS(tenure_last_error(), "TENURE_DEVICE_LIMIT");
}

static void drop_in_child(void *pipeline) {
    tenure_chunk chunk = {.size = sizeof chunk};
    CHECK_STATUS(tenure_pipeline_next(pipeline, &chunk), TENURE_FORKED);
    CHECK_OK(tenure_pipeline_destroy(pipeline));
}

TEST(forked_child_drops_it_and_the_parent_goes_on) {
    use_device(0);
    static uint8_t output[16 * KIB], input[16 * KIB];
    static tenure_pipeline *pipeline;
    pipeline = new_pipeline(input, output, 16, KIB, (tenure_pipeline_options){.chunk_rows = 1});
    pass_chunk(pipeline, KIB);
    if (!SANITIZED)
        CHECK_EQUAL(run_in_child(drop_in_child, pipeline), 0);
    for (size_t index = 1; index < 9; index++)
        CHECK_EQUAL(pass_chunk(pipeline, KIB).index, index);
    CHECK_EQUAL(finish(pipeline), 8);
}

TEST(bad_counts_structs_and_streams_are_refused) {
    use_device(0);
    static uint8_t bytes[KIB];
    const tenure_status invalid = TENURE_INVALID_ARGUMENT;
    tenure_pipeline *pipeline;
    tenure_pipeline_array in = array_of(bytes, 1, KIB, TENURE_PIPELINE_INPUT), unsized = {0};
    tenure_pipeline_array with_halo = array_of(bytes, 1, KIB, TENURE_PIPELINE_OUTPUT);
    with_halo.halo_rows = 1;
    CHECK_REFUSED(tenure_pipeline_create(&pipeline, &in, 0, NULL), invalid, "1 to 1024 arrays");
    CHECK_REFUSED(tenure_pipeline_create(&pipeline, &in, 1025, NULL), invalid, "1 to 1024 arrays");
    CHECK_REFUSED(tenure_pipeline_create(&pipeline, NULL, 1, NULL), invalid, "is NULL");
    check_refused(in, unsized, 0, "sizeof(tenure_pipeline_array)");
    check_refused(in, array_of(bytes, 1, KIB, 4), 0, "role of array 1");
    check_refused(in, with_halo, 0, "an output with a halo");
    tenure_pipeline_options options = {0};
    CHECK_REFUSED(tenure_pipeline_create(&pipeline, &in, 1, &options), invalid, "sizeof");
    options = (tenure_pipeline_options){.size = sizeof options, .stream = TENURE_STREAM_UNKNOWN};
    CHECK_REFUSED(tenure_pipeline_create(&pipeline, &in, 1, &options), invalid, "a real stream");
}

TEST(no_rows_give_no_chunk_and_empty_rows_give_no_buffer) {
    use_device(0);
    for (size_t rows = 0; rows <= 1; rows++) {
        tenure_pipeline *pipeline;
        tenure_pipeline_array empty = array_of(NULL, rows, 0, TENURE_PIPELINE_INPUT);
        CHECK_OK(tenure_pipeline_create(&pipeline, &empty, 1, NULL));
        tenure_chunk chunk = {.size = sizeof chunk};
        CHECK_OK(tenure_pipeline_next(pipeline, &chunk));
        CHECK(chunk.rows == rows && (!rows || !chunk.arrays[0]));
        CHECK_OK(tenure_pipeline_destroy(pipeline));
    }
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).allocations, 0);
}

TEST(two_run_at_once_and_each_may_write_over_its_own_input) {
    use_device(0);
    static uint8_t bytes[2][4 * KIB];
    tenure_pipeline *pipelines[2];
    tenure_pipeline_options options = {.size = sizeof options, .chunk_rows = 1};
    for (int i = 0; i < 2; i++) {
        tenure_pipeline_array both[] = {array_of(bytes[i], 4, KIB, TENURE_PIPELINE_INPUT),
                                        array_of(bytes[i], 4, KIB, TENURE_PIPELINE_OUTPUT)};
        CHECK_OK(tenure_pipeline_create(&pipelines[i], both, COUNT_OF(both), &options));
    }
    for (int turn = 0; turn < 2 * 5; turn++) {
        tenure_chunk chunk = {.size = sizeof chunk};
        CHECK_OK(tenure_pipeline_next(pipelines[1 - turn % 2], &chunk));
        if (chunk.rows)
            fill(chunk.arrays[1], KIB, turn % 2 ? OLD : NEW, NULL);
    }
    for (int i = 0; i < 2; i++) {
        CHECK_OK(tenure_pipeline_destroy(pipelines[i]));
        CHECK_HOLDS(bytes[i], sizeof *bytes, i ? NEW : OLD);
    }
}

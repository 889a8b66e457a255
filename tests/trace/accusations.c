/* What checking says of each misuse, and which lines it and a failed allocation name. */
#include "heap/launch.h"
#include "listening.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* ---- A runtime that supplies call sites ----------------------------------------------------- */

static _Thread_local uint64_t line;
static const char *script = "train.py";

/* The script's line lies below a library's frame and one that is left out. */
static size_t walk(uint64_t *frames, size_t most) {
    const uint64_t stack[] = {UINT32_MAX, UINT32_MAX - 1, line};
    CHECK(most >= COUNT_OF(stack));
    memcpy(frames, stack, sizeof stack);
    return line ? COUNT_OF(stack) : 0;
}

static void describe(size_t depth, tenure_frame *frame) {
    const char *files[] = {"/opt/site-packages/arrays.py", NULL, script};
    frame->file = files[depth];
    frame->function = "step";
    frame->line = depth == 2 ? line : 1;
}

static void start(const char *check) {
    CHECK_OK(tenure_set_option("check", check));
    CHECK_OK(tenure_trace_set_stack_source(walk, describe));
    use_device(0);
    line = 1;
}

static char *block_from(uint64_t from, size_t bytes, tenure_kind kind) {
    line = from;
    return new_block(bytes, kind, NULL);
}

/* Returns what was printed. */
static const char *free_wrongly(void *address, uint64_t from, tenure_status expected) {
    line = from;
    listen_to_stderr();
    tenure_status status = tenure_free(address, NULL);
    const char *text = heard();
    CHECK_STATUS(status, expected);
    CHECK_CONTAINS(tenure_last_error(), "cannot free");
    return text;
}

static const char *check_and_find_damage(void) {
    listen_to_stderr();
    tenure_status status = tenure_check();
    const char *text = heard();
    CHECK_STATUS(status, TENURE_CORRUPT);
    return text;
}

/* ---- Misuse --------------------------------------------------------------------------------- */

TEST(repeated_free_names_all_three_lines_and_is_told_once) {
    start("on");
    char *block = block_from(10, KIB, TENURE_DEVICE);
    line = 20;
    CHECK_OK(tenure_free(block, NULL));
    const char *text = free_wrongly(block, 30, TENURE_ALREADY_FREED);
    CHECK_CONTAINS(text, "repeated free of");
    CHECK_CONTAINS(text, "a block of 1024 bytes, allocated at train.py:10 in step\n"
                         "  freed at train.py:20 in step\n  freed wrongly at train.py:30 in step");
    CHECK(!*free_wrongly(block, 30, TENURE_ALREADY_FREED));
}

TEST(free_of_what_is_no_block_says_what_it_is) {
    start("on");
    char own;
    const char *text =
        free_wrongly(block_from(10, KIB, TENURE_DEVICE) + 8, 20, TENURE_INTERIOR_POINTER);
    CHECK_CONTAINS(text, "free inside a block");
    CHECK_CONTAINS(text, "byte 8\n  a block of 1024 bytes, allocated at train.py:10");
    CHECK_CONTAINS(free_wrongly(&own, 30, TENURE_UNKNOWN_POINTER), "the unknown address");
    text = free_wrongly(new_foreign_block(KIB), 40, TENURE_FOREIGN_POINTER);
    CHECK_CONTAINS(text, "another allocator's");
    CHECK_CONTAINS(text, "freed wrongly at train.py:40");
    CHECK(!strstr(text, "allocated at"));
}

TEST(kernels_wrong_free_is_told_when_the_heap_settles) {
    start("on");
    tenure_heap heap = use_heap(2 * MIB);
    void *ordinary = block_from(10, KIB, TENURE_DEVICE);
    run(job_of(heap, &ordinary, 1), FREE);
    listen_to_stderr();
    tenure_status status = tenure_synchronize(NULL);
    CHECK_CONTAINS(heard(), ", by a kernel");
    CHECK_STATUS(status, TENURE_UNKNOWN_POINTER);
}

TEST(write_after_free_names_its_first_byte) {
    start("on");
    char *block = block_from(10, KIB, TENURE_DEVICE);
    line = 20;
    CHECK_OK(tenure_free(block, NULL));
    fill(block + 100, 4, NEW, NULL);
    const char *text = check_and_find_damage();
    CHECK_CONTAINS(text, "write after free at");
    CHECK_CONTAINS(text, "byte 100\n  a block of 1024 bytes, allocated at train.py:10 in step\n"
                         "  freed at train.py:20");
}

TEST(overrun_of_a_classic_block_is_found_until_its_context_dies) {
    start("on");
    char *block;
    tenure_alloc_options options = {.size = sizeof options, .flags = TENURE_CLASSIC};
    CHECK_OK(tenure_alloc_with((void **)&block, KIB, TENURE_DEVICE, NULL, &options));
    fill(block + KIB + 3, 1, NEW, NULL);
    CHECK_CONTAINS(check_and_find_damage(), "byte 1027");

    CHECK_CUDA(cuda.primary_reset(0));
    use_device(0);
    uint64_t copies = cpu.calls("cuMemcpyAsync");
    CHECK(!*check_and_find_damage());
    CHECK_OK(tenure_free(block, NULL));
    CHECK_EQUAL(cpu.calls("cuMemcpyAsync"), copies);
}

TEST(memory_that_others_may_still_read_is_not_poisoned) {
    start("on");
    static char own[KIB] = {OLD};
    CHECK_OK(tenure_adopt(own, sizeof own, TENURE_HOST, NULL, NULL, NULL));
    CHECK_OK(tenure_free(own, NULL));
    CHECK_EQUAL(own[0], OLD);

    for (int shared = false; shared <= true; shared++) {
        char token[TENURE_TOKEN_BYTES];
        char *block = block_from(10, KIB, shared ? TENURE_SHARED : TENURE_DEVICE), *import;
        *block = OLD;
        CHECK_OK(tenure_export(token, block, KIB));
        CHECK_OK(tenure_import((void **)&import, NULL, token, NULL));
        CHECK_OK(tenure_free(block, NULL));
        CHECK_EQUAL(*import, OLD);
        CHECK_OK(tenure_check());
        CHECK_OK(tenure_free(import, NULL));
    }
}

TEST(for_the_sanitizer_a_block_that_a_graph_uses_is_never_handed_out_again) {
    start("sanitizer");
    void *block;
    if (tenure_alloc(&block, KIB, TENURE_DEVICE, NULL) == TENURE_UNSUPPORTED)
        skip("Tenure was built without NVTX");
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_free(block_from(10, KIB, TENURE_HOST), NULL));
    check_all_returned();
    CHECK_EQUAL(cpu.calls("cuMemCreate") + cpu.calls("cuMemsetD8Async"), 0);

    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_OK(tenure_free(new_block(KIB, TENURE_DEVICE, stream), stream));
    CHECK_CUDA(cuda.executable_destroy(end_capture(stream)));
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).waiting_bytes, KIB);
}

/* ---- Running out ---------------------------------------------------------------------------- */

static const char *run_out(void) {
    void *block;
    CHECK_OK(tenure_set_option("device_limit", "16MiB"));
    CHECK_STATUS(tenure_alloc(&block, 16 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    return tenure_last_error();
}

TEST(running_out_names_the_three_stacks_that_hold_most) {
    start("on");
    for (uint64_t from = 1; from <= 4; from++)
        block_from(from, from * MIB / 2, TENURE_DEVICE);
    tenure_alloc_options tagged = {.size = sizeof tagged, .tag = "the same line"};
    CHECK_OK(tenure_alloc_with(&(void *){NULL}, MIB, TENURE_DEVICE, NULL, &tagged));
    block_from(5, 8 * MIB, TENURE_HOST);
    CHECK_CONTAINS(run_out(), "Most is held by: 3.0 MiB from train.py:4 in step > arrays.py:1 in "
                              "step (2 blocks of 1.5 MiB on average); 1.5 MiB from train.py:3 in "
                              "step > arrays.py:1 in step; 1.0 MiB from train.py:2 in step > ");
    CHECK(!strstr(tenure_last_error(), "train.py:1"));
}

static void allocate_for_an_owner(void *owner) {
    tenure_alloc_options options = {.size = sizeof options, .owner = *(tenure_owner *)owner};
    CHECK_OK(tenure_alloc_with(&(void *){NULL}, MIB, TENURE_DEVICE, NULL, &options));
}

TEST(librarys_own_thread_works_for_the_line_that_was_seen_last) {
    start("on");
    tenure_owner owner;
    CHECK_OK(tenure_owner_create(&owner, "autograd"));
    block_from(7, KIB, TENURE_HOST);
    run_on_thread(allocate_for_an_owner, &owner);
    run_on_thread(allocate_for_an_owner, &owner);
    CHECK_CONTAINS(run_out(), "2.0 MiB from train.py:7 in step");
}

TEST(path_is_cut_short_and_cannot_steer_a_terminal) {
    static const char ending[] = "\x1b[2J\x7f\xc2\x9b/caf\xc3\xa9\xc2\xb5.py";
    static char path[300];
    memset(path, 'x', sizeof path);
    memcpy(path + sizeof path - sizeof ending, ending, sizeof ending);
    script = path;
    start("on");
    block_from(7, MIB, TENURE_DEVICE);
    CHECK_CONTAINS(run_out(), " from ...xxx");
    CHECK_CONTAINS(tenure_last_error(), "x?[2J??\x9b/caf\xc3\xa9\xc2\xb5.py:7");
}

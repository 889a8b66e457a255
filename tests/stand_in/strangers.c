/* An unchanged program on a machine whose GPUs are not all peers. */
#include "stand_in/core_hooks.h"

#include <glob.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BYTES (64 * KIB)

struct machine {
    const char *devices, *peer_group;
    const char *variable, *value; /* one more setting, or NULL */
    bool serves;
};

static void check_blocks(void *argument) {
    const struct machine *machine = argument;
    simulate_devices(machine->devices, machine->peer_group);
    if (machine->variable)
        setenv(machine->variable, machine->value, 1);
    use_device(0);
    CUdeviceptr pitched;
    size_t pitch;
    CHECK_CUDA(cuda.pitched_alloc(&pitched, &pitch, KIB, BYTES / KIB, 4));
    CHECK_EQUAL(is_served(pitched), machine->serves);
    CHECK_EQUAL(is_served(new_plain(BYTES)), machine->serves);
    CHECK_EQUAL(live_on_card(), 2 * BYTES);
    CHECK(is_served(new_ordered(BYTES, NULL)));
    CHECK(is_served(new_managed(BYTES)));
}

static void check_machines(struct machine *machines, size_t count) {
    for (size_t i = 0; i < count; i++) {
        struct process process = process_start();
        RUN_IN(process, check_blocks, &machines[i]);
        process_finish(process);
    }
}

TEST(plain_blocks_stay_the_drivers_only_where_some_gpu_may_not_reach_them) {
    struct machine machines[] = {{"1", "1", .serves = true},
                                 {"2", "1", .serves = false},
                                 {"3", "2", .serves = false},
                                 {"9", "9", .serves = true},
                                 {"10", "10", .serves = false}};
    check_machines(machines, COUNT_OF(machines));
}

TEST(setting_that_needs_the_pool_keeps_plain_blocks_in_it) {
    struct machine machines[] = {{"2", "1", "TENURE_SPILL", "on", true},
                                 {"2", "1", "TENURE_PAUSE_IDLE", "5min", true},
                                 {"2", "1", "TENURE_CHECK", "on", true},
                                 {"2", "1", "TENURE_DEVICE_BACKING", "mapped", true},
                                 {"2", "1", "TENURE_DEVICE_BACKING", "classic", true}};
    check_machines(machines, COUNT_OF(machines));
}

/* That is what a graph's copy node, or any call that has no hook, relies on. */
TEST(driver_copies_plain_blocks_between_them_unaided) {
    setenv("TENURE_CPU_PEER_GROUP", "1", 1);
    use_device(1);
    CUdeviceptr target = new_plain(BYTES);
    use_device(0);
    CUdeviceptr source = new_plain(BYTES);
    CUstream stream = new_stream();
    __typeof__(cuda.copy_async) copy = find_behind_stand_in("cuMemcpyAsync");
    begin_capture(stream);
    fill((void *)source, BYTES, NEW, stream);
    CHECK_CUDA(copy(target, source, BYTES, stream));
    CHECK_CUDA(cuda.graph_launch(end_capture(stream), stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_FILLED((void *)target, BYTES, NEW);
}

static void use_stranger_under(const char *limit) {
    setenv("TENURE_CPU_PEER_GROUP", "1", 1);
    use_card_of("256MiB");
    CHECK_OK(tenure_set_option("device_limit", limit));
}

TEST(blocks_that_stay_the_drivers_obey_the_limit) {
    use_stranger_under("64MiB");
    CUdeviceptr first = new_plain(48 * MIB), second;
    CHECK_RESULT(cuda.memory_alloc(&second, 48 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_CUDA(cuda.memory_free(first));
    CHECK(!is_served(new_plain(48 * MIB)));
}

static void make_handle(void *handle) {
    use_stranger_under("64MiB");
    CUdeviceptr block = (uintptr_t)filled((void *)new_plain(BYTES), BYTES, NEW);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_CUDA(cuda.slab_export(handle, block));
}

TEST(block_that_stays_the_drivers_is_opened_by_another_process) {
    CUipcMemHandle handle = {0};
    struct process exporter = process_start();
    RUN_IN(exporter, make_handle, &handle);
    use_stranger_under("64MiB");
    CUdeviceptr block;
    CHECK_CUDA(cuda.slab_import(&block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    CHECK_FILLED((void *)block, BYTES, NEW);
    CHECK_EQUAL(live_on_card(), 0);
    CHECK_CUDA(cuda.slab_close(block));
    process_finish(exporter);
}

/* Each way in which the driver's own memory is asked for. What it gets is given back at once. */
enum form { PLAIN, PITCHED, PAGE, ARRAY, FORMS };

static CUresult take_and_return(enum form form, size_t bytes) {
    CUdeviceptr block;
    CUmemGenericAllocationHandle page;
    CUarray array;
    CUmemAllocationProp properties = page_on(0);
    CUDA_ARRAY_DESCRIPTOR shape = {4 * KIB, bytes / (64 * KIB), CU_AD_FORMAT_FLOAT, 4};
    CUresult result = form == PLAIN ? cuda.memory_alloc(&block, bytes)
                      : form == PITCHED
                          ? cuda.pitched_alloc(&block, &(size_t){0}, MIB, bytes / MIB, 4)
                      : form == PAGE ? cuda.page_create(&page, bytes, &properties, 0)
                                     : cuda.array_create(&array, &shape);
    if (!result)
        CHECK_CUDA(form == PAGE    ? cuda.page_release(page)
                   : form == ARRAY ? cuda.array_destroy(array)
                                   : cuda.memory_free(block));
    return result;
}

TEST(idle_memory_of_the_programs_own_pool_gives_way_under_the_limit) {
    use_stranger_under("64MiB");
    CUmemoryPool pool = new_pool();
    CHECK_CUDA(cuda.pool_set_attribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                       &(cuuint64_t){UINT64_MAX}));
    CHECK_CUDA(cuda.device_set_pool(0, pool));
    for (enum form form = 0; form < FORMS; form++) {
        CHECK_CUDA(cuda.free_async(new_ordered(48 * MIB, NULL), NULL));
        CHECK_CUDA(cuda.context_synchronize());
        CHECK_CUDA(take_and_return(form, 48 * MIB));
    }
}

/* ---- The trace ------------------------------------------------------------------------------ */

/* From docs/trace-format.md. */
enum { FAILURE = 10, LEVEL = 11, OUTSIDE = 2 };
struct record {
    uint8_t type, flags;
    uint16_t a_low;
    uint32_t a_high;
    uint64_t b;
    uint32_t c, d;
};

/* The file is gone once it is open. There is no addr2line, which would take most of the time. */
static FILE *begin_trace(void) {
    char folder[] = "trace.XXXXXX";
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    setenv("PATH", "/nowhere", 1);
    CHECK_OK(tenure_set_option("trace_file", "trace"));
    CHECK_OK(tenure_free(new_block(KIB, TENURE_HOST, NULL), NULL));
    glob_t found;
    CHECK(glob("trace*", 0, NULL, &found) == 0);
    FILE *trace = fopen(found.gl_pathv[0], "r");
    CHECK(trace && setvbuf(trace, NULL, _IONBF, 0) == 0);
    CHECK(unlink(found.gl_pathv[0]) == 0 && chdir("..") == 0 && rmdir(folder) == 0);
    globfree(&found);
    return trace;
}

/* Zero matches any `c`. */
static size_t count_records(FILE *trace, uint8_t type, uint32_t c, struct record *last) {
    size_t count = 0;
    CHECK(fseek(trace, sizeof *last, SEEK_SET) == 0);
    for (struct record each; fread(&each, sizeof each, 1, trace) == 1 && each.type;) {
        if (each.type == type && (!c || each.c == c)) {
            *last = each;
            count++;
        }
    }
    return count;
}

static void check_failures_are_traced(const char *limit, size_t bytes, size_t bound) {
    use_stranger_under(limit);
    FILE *trace = begin_trace();
    CUmemoryPool pool = new_pool();
    struct record last = {0};
    for (enum form form = 0; form <= FORMS; form++) {
        CHECK_RESULT(form < FORMS ? take_and_return(form, bytes)
                                  : cuda.pool_alloc_async(&(CUdeviceptr){0}, bytes, pool, NULL),
                     CUDA_ERROR_OUT_OF_MEMORY);
        CHECK_EQUAL(count_records(trace, FAILURE, 0, &last), form + 1);
        CHECK_EQUAL(last.a_low + ((uint64_t)last.a_high << 16), bytes);
        CHECK_EQUAL(last.b, bound);
    }
    CHECK(fclose(trace) == 0);
}

TEST(what_the_limit_refuses_is_in_the_trace) {
    check_failures_are_traced("64MiB", 128 * MIB, 64 * MIB);
}

TEST(what_the_driver_has_no_room_for_is_in_the_trace) {
    check_failures_are_traced("none", 512 * MIB, 256 * MIB);
}

TEST(graph_node_that_the_limit_refuses_is_in_the_trace) {
    use_stranger_under("64MiB");
    FILE *trace = begin_trace();
    CUDA_MEM_ALLOC_NODE_PARAMS node = {.poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                     .location.type = CU_MEM_LOCATION_TYPE_DEVICE},
                                       .bytesize = 128 * MIB};
    CHECK_RESULT(hooks()->graph_add_allocation(NULL, NULL, NULL, NULL, 0, &node),
                 CUDA_ERROR_OUT_OF_MEMORY);
    struct record last = {0};
    CHECK(count_records(trace, FAILURE, 0, &last) == 1 && last.b == 64 * MIB);
    CHECK(fclose(trace) == 0);
}

TEST(memory_of_other_processes_is_in_the_trace) {
    use_stranger_under("none");
    FILE *trace = begin_trace();
    take_as_neighbour(32 * MIB);
    new_plain(2 * MIB);
    struct record last = {0};
    CHECK(count_records(trace, LEVEL, OUTSIDE, &last) && last.b >= 32 * MIB);
    CHECK(fclose(trace) == 0);
}

/* ---- Threads -------------------------------------------------------------------------------- */

static void *take_half_of_the_limit(void *unused) {
    use_device(0);
    for (unsigned turn = 0; turn < 400; turn++)
        CHECK_CUDA(take_and_return(turn % FORMS, 2 * MIB));
    return unused;
}

/* Tracing makes the counting of a block take long. */
TEST(threads_that_fit_the_limit_together_are_never_refused) {
    use_stranger_under("4MiB");
    CHECK(fclose(begin_trace()) == 0);
    pthread_t other;
    CHECK(pthread_create(&other, NULL, take_half_of_the_limit, NULL) == 0);
    take_half_of_the_limit(NULL);
    CHECK(pthread_join(other, NULL) == 0);
}

static void *take_most_of_the_limit(void *result) {
    use_device(0);
    *(CUresult *)result = take_and_return(PAGE, 48 * MIB);
    return NULL;
}

static void take_on_another_thread(void *result) {
    pthread_t other;
    CHECK(pthread_create(&other, NULL, take_most_of_the_limit, result) == 0);
    CHECK(pthread_join(other, NULL) == 0);
}

TEST(block_keeps_its_room_under_the_limit_until_the_driver_has_freed_it) {
    use_stranger_under("64MiB");
    CUdeviceptr block = new_plain(48 * MIB);
    CUresult meanwhile = CUDA_SUCCESS;
    CHECK_CUDA(cpu.pause("cuMemFree", 1, TENURE_CPU_BEFORE, take_on_another_thread, &meanwhile));
    CHECK_CUDA(cuda.memory_free(block));
    CHECK_RESULT(meanwhile, CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_CUDA(take_and_return(PAGE, 48 * MIB));
}

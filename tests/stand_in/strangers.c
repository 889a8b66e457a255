/* An unchanged program on a machine whose GPUs are not all peers. */
#include "stand_in/unchanged.h"

#include <stdlib.h>

#define BYTES (64 * KIB)

struct machine {
    const char *devices, *peer_group;
    const char *variable, *value; /* one more setting, or NULL */
    bool serves;
};

static void check_blocks(void *argument) {
    const struct machine *machine = argument;
    setenv("TENURE_CPU_DEVICES", machine->devices, 1);
    setenv("TENURE_CPU_PEER_GROUP", machine->peer_group, 1);
    setenv("TENURE_CPU_MEMORY", "1GiB", 1);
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

TEST(blocks_that_stay_the_drivers_obey_the_limit) {
    setenv("TENURE_CPU_PEER_GROUP", "1", 1);
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "64MiB"));
    CUdeviceptr first = new_plain(48 * MIB), second;
    CHECK_RESULT(cuda.memory_alloc(&second, 48 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_CUDA(cuda.memory_free(first));
    CHECK(!is_served(new_plain(48 * MIB)));
}

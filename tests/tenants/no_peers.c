/* Tenants on a machine whose GPUs are not all peers, with the stand-in and without it. */
#include "host/host.h"

#include <stdlib.h>

#define BYTES (64 * KIB)

static bool has_stand_in(void) {
    return getenv("TENURE_TEST_STAND_IN");
}

static void *unhooked(const char *name) {
    return has_stand_in() ? find_behind_stand_in(name) : find_driver_call(name, 12000);
}

static bool is_classic(const void *block) {
    CUcontext context = NULL;
    __typeof__(cuda.pointer_attribute) ask = unhooked("cuPointerGetAttribute");
    return !ask(&context, CU_POINTER_ATTRIBUTE_CONTEXT, (uintptr_t)block) && context;
}

static void *filled_on(int device, tenure_owner tenant, uint8_t value) {
    use_device(device);
    void *block = new_block_of(tenant, BYTES, TENURE_DEVICE, NULL);
    fill(block, BYTES, value, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    return block;
}

struct machine {
    const char *devices, *peer_group;
    const char *variable, *value; /* one more setting, or NULL */
    bool classic;
};

static void check_machine(void *argument) {
    const struct machine *machine = argument;
    simulate_devices(machine->devices, machine->peer_group);
    if (machine->variable)
        setenv(machine->variable, machine->value, 1);
    CHECK_EQUAL(is_classic(filled_on(0, new_tenant("library"), OLD)), machine->classic);
    tenure_device_info info = {.size = sizeof info};
    CHECK_OK(tenure_get_device_info(0, &info));
    CHECK_EQUAL(info.classic_tenants, machine->classic);
}

TEST(blocks_are_classic_only_where_some_gpu_may_not_reach_them) {
    /* Pages move only behind the stand-in's gate. */
    bool cannot_move = !has_stand_in();
    struct machine machines[] = {{"1", "1", .classic = false},
                                 {"9", "9", .classic = false},
                                 {"2", "1", .classic = true},
                                 {"3", "2", .classic = true},
                                 {"10", "10", .classic = true},
                                 {"2", "1", "TENURE_CHECK", "on", true},
                                 {"2", "1", "TENURE_DEVICE_BACKING", "mapped", false},
                                 {"2", "1", "TENURE_SPILL", "on", cannot_move},
                                 {"2", "1", "TENURE_PAUSE_IDLE", "5min", cannot_move}};
    for (size_t i = 0; i < COUNT_OF(machines); i++) {
        struct process process = process_start();
        RUN_IN(process, check_machine, &machines[i]);
        process_finish(process);
    }
}

/* That is what a graph's copy node, or any call that has no hook, relies on. */
TEST(driver_copies_between_two_libraries_unaided_also_in_a_graph) {
    simulate_devices("2", "1");
    void *target = filled_on(1, new_tenant("first"), 0);
    void *source = filled_on(0, new_tenant("second"), OLD);
    __typeof__(cuda.copy_async) copy = unhooked("cuMemcpyAsync");
    CUstream stream = new_stream();
    CHECK_CUDA(copy((uintptr_t)target, (uintptr_t)source, BYTES, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_FILLED(target, BYTES, OLD);

    begin_capture(stream);
    fill(source, BYTES, NEW, stream);
    CHECK_CUDA(copy((uintptr_t)target, (uintptr_t)source, BYTES, stream));
    CHECK_CUDA(cuda.graph_launch(end_capture(stream), stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_FILLED(target, BYTES, NEW);
    CHECK_EQUAL(stats_of(TENURE_PINNED, TENURE_ALL_DEVICES).reserved_bytes, 0);
}

TEST(other_callers_keep_pages_on_the_stream_that_a_tenant_uses) {
    simulate_devices("2", "1");
    use_device(0);
    tenure_owner tenant = new_tenant("library");
    CUstream stream = new_stream();
    for (int turn = 0; turn < 3; turn++) {
        void *tenants = new_block_of(tenant, BYTES, TENURE_DEVICE, stream);
        void *others = new_block(BYTES, TENURE_DEVICE, stream);
        CHECK(is_classic(tenants) && !is_classic(others));
        CHECK_OK(tenure_free(tenants, stream));
        CHECK_OK(tenure_free(others, stream));
    }
    check_every_kind_returned();
}

/* The driver would answer that the access is enabled already, which many programs take ill. */
TEST(program_enables_peer_access_itself_between_the_gpus_that_have_it) {
    simulate_devices("3", "2");
    tenure_owner tenant = new_tenant("library");
    void *earlier = filled_on(1, tenant, OLD);
    CHECK_OK(tenure_enable_peer_access(1, TENURE_ALL_DEVICES));
    filled_on(0, tenant, OLD);
    CUcontext holder = use_device(1);
    void *later = new_block_of(tenant, 8 * MIB, TENURE_DEVICE, NULL);
    use_device(0);
    CHECK_CUDA(cuda.context_enable_peer(holder, 0));
    fill(earlier, BYTES, NEW, NULL);
    fill(later, BYTES, NEW, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED(earlier, BYTES, NEW);
    CHECK_FILLED(later, BYTES, NEW);
}

TEST(blocks_are_classic_once_the_driver_has_refused_a_peer_that_it_offered) {
    setenv("TENURE_CPU_MAX_PEERS", "0", 1);
    tenure_owner tenant = new_tenant("library");
    CHECK(!is_classic(filled_on(0, tenant, OLD)));
    CHECK_OK(tenure_enable_peer_access(1, TENURE_ALL_DEVICES));
    CHECK(is_classic(filled_on(1, tenant, OLD)));
}

/* Copies, peers and imports between devices, whichever of them can reach each other. */
#include "host/host.h"

#include <stdlib.h>
#include <string.h>

static void *filled_on(int device, size_t bytes, uint32_t flags, uint8_t value) {
    use_device(device);
    void *block = new_block_with(bytes, TENURE_DEVICE, flags, NULL);
    fill(block, bytes, value, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    return block;
}

static void check_on(int device, const void *block, size_t bytes, uint8_t value) {
    use_device(device);
    CHECK_FILLED(block, bytes, value);
}

static void check_kernel_reaches(int device, void *block, size_t bytes) {
    use_device(device);
    fill(block, bytes, NEW, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED(block, bytes, NEW);
}

/* ---- Copies --------------------------------------------------------------------------------- */

TEST(copies_join_any_two_devices_on_any_devices_stream) {
    simulate_devices("3", "1");
    require_devices(2);
    int count;
    CHECK_CUDA(cuda.device_count(&count));
    count = count < 3 ? count : 3;
    uint8_t value = 0;
    for (int turn = 0; turn < count * count * count * 2; turn++) {
        int to = turn % count, from = turn / count % count, by = turn / count / count % count;
        void *source =
            filled_on(from, MIB, turn < count * count * count ? 0 : TENURE_CLASSIC, ++value);
        void *target = filled_on(to, MIB, 0, 0);
        CUcontext context = use_device(by);
        CHECK_OK(tenure_copy(target, source, MIB, NULL));
        CHECK(current_context() == context);
        CHECK_OK(tenure_synchronize(NULL));
        check_on(to, target, MIB, value);
        CHECK_OK(tenure_free(source, NULL));
        CHECK_OK(tenure_free(target, NULL));
    }
    check_every_kind_returned();
}

TEST(tenant_takes_its_classic_blocks_back_and_trims_them) {
    use_device(0);
    tenure_alloc_options options = {.size = sizeof options,
                                    .flags = TENURE_AS_TENANT | TENURE_CLASSIC,
                                    .owner = new_tenant("library")};
    CUstream stream = new_stream();
    void *first, *again, *elsewhere;
    CHECK_OK(tenure_alloc_with(&first, MIB, TENURE_DEVICE, stream, &options));
    CHECK_OK(tenure_free(first, stream));
    CHECK_OK(tenure_alloc_with(&elsewhere, MIB, TENURE_DEVICE, NULL, &options));
    CHECK_OK(tenure_alloc_with(&again, MIB, TENURE_DEVICE, stream, &options));
    CHECK(again == first && elsewhere != first);
    CHECK_EQUAL(tenant_info(options.owner, TENURE_DEVICE, 0).used_bytes, 2 * MIB);
    CHECK_OK(tenure_free(again, stream));
    CHECK_OK(tenure_free(elsewhere, NULL));
    CHECK_OK(tenure_tenant_trim(options.owner, TENURE_DEVICE, 0));
    CHECK_EQUAL(tenant_info(options.owner, TENURE_DEVICE, 0).reserved_bytes, 0);
    check_every_kind_returned();
}

TEST(host_memory_is_copied_under_another_device) {
    simulate_devices("2", "1");
    require_devices(2);
    size_t bytes = 20 * MIB;
    void *block = filled_on(1, bytes, 0, 0);
    use_device(0);
    tenure_kind kinds[] = {TENURE_HOST, TENURE_PINNED, TENURE_MANAGED};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        void *out = new_filled_block(bytes, kinds[i], 0, i + 1);
        void *back = new_filled_block(bytes, kinds[i], 0, 0);
        CHECK_OK(tenure_copy(block, out, bytes, NULL));
        CHECK_OK(tenure_copy(back, block, bytes, NULL));
        CHECK_OK(tenure_synchronize(NULL));
        CHECK_HOLDS(back, bytes, i + 1);
    }
}

TEST(copy_between_devices_keeps_its_place_in_the_stream_and_never_waits) {
    simulate_devices("2", "1");
    require_devices(2);
    void *far = filled_on(1, MIB, 0, 0);
    void *near = filled_on(0, MIB, 0, 0);
    CUstream stream = new_stream();
    struct gate gate = gate_close(stream, GATE_LONG);
    fill(near, MIB, OLD, stream);
    CHECK_OK(tenure_copy(far, near, MIB, stream));
    fill(near, MIB, NEW, stream);
    let_overtake(new_stream());
    CHECK(gate_open(gate));
    CHECK_OK(tenure_synchronize(stream));
    check_on(1, far, MIB, OLD);
}

TEST(free_on_the_unknown_stream_follows_a_copy_from_a_device_that_is_no_peer) {
    simulate_devices("2", "1");
    require_devices(2);
    use_small_pool();
    void *source = filled_on(0, POOL, 0, OLD);
    void *first = filled_on(1, POOL, 0, 0);
    use_device(0);
    CUstream stream = new_stream();
    gate_close(stream, GATE_BRIEF);
    CHECK_OK(tenure_copy(first, source, POOL, stream));
    use_device(1);
    CHECK_OK(tenure_free(first, TENURE_STREAM_UNKNOWN));
    void *second = filled_on(1, POOL, 0, NEW);
    CHECK_OK(tenure_synchronize(stream));
    CHECK_FILLED(second, POOL, NEW);
}

TEST(captured_copy_reaches_a_peer_and_a_device_that_is_none) {
    simulate_devices("3", "2");
    require_cpu_driver();
    void *stranger = filled_on(2, MIB, 0, 0);
    void *peer = filled_on(1, MIB, 0, 0);
    void *own = filled_on(0, MIB, 0, NEW);
    void *host = new_filled_block(MIB, TENURE_PINNED, 0, 0);
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_OK(tenure_copy(peer, own, MIB, stream));
    CHECK_OK(tenure_copy(stranger, peer, MIB, stream));
    CHECK_OK(tenure_copy(host, stranger, MIB, stream));
    CHECK_CUDA(cuda.graph_launch(end_capture(stream), stream));
    CHECK_OK(tenure_synchronize(stream));
    CHECK_HOLDS(host, MIB, NEW);
    check_on(1, peer, MIB, NEW);
}

/* ---- Peers ---------------------------------------------------------------------------------- */

TEST(ninth_peer_is_refused_at_once_and_costs_no_allocation) {
    simulate_devices("10", "10");
    require_cpu_driver();
    use_device(0);
    for (int peer = 1; peer <= 8; peer++)
        CHECK_OK(tenure_enable_peer_access(0, peer));
    CHECK_REFUSED(tenure_enable_peer_access(0, 9), TENURE_UNSUPPORTED, "eight peers");
    void *block = filled_on(0, MIB, 0, OLD);
    CHECK_REFUSED(tenure_enable_peer_access(0, 9), TENURE_UNSUPPORTED, "eight peers");
    void *far = filled_on(9, MIB, 0, 0);
    CHECK_OK(tenure_copy(far, block, MIB, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_FILLED(far, MIB, OLD);
    check_kernel_reaches(8, block, MIB);
}

TEST(peer_that_is_refused_later_costs_no_allocation) {
    setenv("TENURE_CPU_MAX_PEERS", "1", 1);
    simulate_devices("3", "3");
    require_cpu_driver();
    void *far = filled_on(2, MIB, 0, 0);
    use_device(0);
    /* With no room for a page, the driver cannot be asked. */
    CHECK_CUDA(cpu.fail("cuMemCreate", 1, CUDA_ERROR_OUT_OF_MEMORY, true));
    CHECK_OK(tenure_enable_peer_access(0, 1));
    CHECK_OK(tenure_enable_peer_access(0, 2));
    cpu.stop_failing();
    use_device(1);
    void *block = filled_on(0, MIB, 0, OLD);
    use_device(2);
    CHECK_OK(tenure_copy(far, block, MIB, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_FILLED(far, MIB, OLD);
    check_kernel_reaches(1, block, MIB);
}

TEST(all_devices_in_use_are_opened_as_far_as_they_can_be) {
    simulate_devices("4", "3");
    require_cpu_driver();
    void *earlier = filled_on(0, MIB, 0, OLD);
    use_device(1);
    CHECK_OK(tenure_enable_peer_access(1, TENURE_ALL_DEVICES));
    check_kernel_reaches(1, earlier, MIB);
    CHECK(!primary_is_active(2));
    void *later = filled_on(2, MIB, 0, OLD);
    check_on(3, filled_on(3, MIB, 0, OLD), MIB, OLD);
    check_kernel_reaches(0, later, MIB);
    check_kernel_reaches(1, later, MIB);
    check_kernel_reaches(2, earlier, MIB);
    CHECK_STATUS(tenure_enable_peer_access(4, TENURE_ALL_DEVICES), TENURE_NO_DEVICE);
}

TEST(devices_are_not_opened_unasked) {
    require_cpu_driver();
    void *block = filled_on(0, MIB, 0, OLD);
    filled_on(1, MIB, 0, OLD);
    fill(block, MIB, NEW, NULL);
    CHECK_RESULT(cuda.context_synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

/* ---- Imports -------------------------------------------------------------------------------- */

static struct parcel sent_from_device_0(void) {
    struct parcel parcel = {.kind = TENURE_DEVICE, .bytes = 3 * MIB, .value = OLD};
    RUN_IN(process_start(), parcel_create, &parcel);
    return parcel;
}

static tenure_status import_for(int device, struct parcel *parcel) {
    tenure_alloc_options options = {
        .size = sizeof options, .flags = TENURE_ON_DEVICE, .device = device};
    return tenure_import(&parcel->block, NULL, parcel->token, &options);
}

static void require_peers(void) {
    require_devices(2);
    int possible = 0;
    CHECK_CUDA(cuda.device_can_access_peer(&possible, 1, 0));
    if (!possible)
        skip("the GPUs have no peer access");
}

TEST(import_for_another_device_is_open_to_its_kernels) {
    struct parcel parcel = sent_from_device_0();
    require_peers();
    use_device(1);
    CHECK_OK(import_for(1, &parcel));
    CHECK_EQUAL(info_of(parcel.block).device, 0);
    CHECK_FILLED(parcel.block, parcel.bytes, OLD);
    check_kernel_reaches(1, parcel.block, parcel.bytes);
    parcel_free(&parcel);
    check_every_kind_returned();
}

TEST(import_for_a_device_that_is_no_peer_is_refused_but_can_be_copied) {
    simulate_devices("2", "1");
    struct parcel parcel = sent_from_device_0();
    require_cpu_driver();
    void *copy = filled_on(1, parcel.bytes, 0, 0);
    CHECK_REFUSED(import_for(1, &parcel), TENURE_UNSUPPORTED, "no path");
    CHECK_OK(tenure_import(&parcel.block, NULL, parcel.token, NULL));
    CHECK_OK(tenure_copy(copy, parcel.block, parcel.bytes, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_FILLED(copy, parcel.bytes, OLD);
    parcel_free(&parcel);
    CHECK_OK(tenure_free(copy, NULL));
    check_every_kind_returned();
}

TEST(imported_pages_are_open_to_the_current_device) {
    struct parcel parcel = sent_from_device_0();
    require_peers();
    use_device(1);
    CHECK_OK(tenure_import(&parcel.block, NULL, parcel.token, NULL));
    check_kernel_reaches(1, parcel.block, parcel.bytes);
}

TEST(imported_pages_follow_a_later_peer) {
    struct parcel parcel = sent_from_device_0();
    require_peers();
    parcel_open(&parcel);
    CHECK_OK(tenure_enable_peer_access(0, 1));
    check_kernel_reaches(1, parcel.block, parcel.bytes);
}

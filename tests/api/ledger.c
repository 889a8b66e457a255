/* Counts and the address query. */
#include "scenarios/scenario.h"

#include <string.h>

TEST(counts_follow_each_call_to_the_byte) {
    use_device(0);
    void *first = new_block(1000, TENURE_DEVICE, NULL);
    void *second = new_block(3 * MIB + 1, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(first, NULL));
    tenure_stats stats = stats_of(TENURE_DEVICE, 0);
    CHECK_EQUAL(stats.live_bytes, 3 * MIB + 1);
    CHECK_EQUAL(stats.live_blocks, 1);
    CHECK_EQUAL(stats.peak_live_bytes, 3 * MIB + 1001);
    CHECK_EQUAL(stats.allocations, 2);
    CHECK_EQUAL(stats.reserved_bytes, 6 * MIB);
    CHECK_EQUAL(stats.cached_bytes, 3 * MIB - 256);
    CHECK_EQUAL(stats_of(TENURE_HOST, 0).allocations, 0);

    CHECK_OK(tenure_free(second, TENURE_STREAM_UNKNOWN));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).waiting_bytes, 3 * MIB + 256);
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).waiting_bytes, 0);
    check_all_returned();
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes, 6 * MIB);
}

TEST(peaks_restart_from_the_present) {
    use_device(0);
    void *kept = new_block(500, TENURE_DEVICE, NULL);
    for (int i = 0; i < 3; i++)
        CHECK_OK(tenure_free(new_block(9000, TENURE_DEVICE, NULL), NULL));
    CHECK_OK(tenure_reset_peaks());
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_live_bytes, 500);
    CHECK_OK(tenure_free(new_block(8990, TENURE_DEVICE, NULL), NULL));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_live_bytes, 9490);
    CHECK_OK(tenure_free(kept, NULL));
}

TEST(devices_are_counted_apart_and_together) {
    require_devices(2);
    use_device(0);
    void *blocks[2];
    for (int device = 0; device < 2; device++) {
        tenure_alloc_options options = {
            .size = sizeof options, .flags = TENURE_ON_DEVICE, .device = device};
        CHECK_OK(tenure_alloc_with(&blocks[device], 100 + (size_t)device, TENURE_DEVICE, NULL,
                                   &options));
        CHECK_EQUAL(info_of(blocks[device]).device, device);
        CHECK_EQUAL(stats_of(TENURE_DEVICE, device).live_bytes, 100 + device);
    }
    CHECK_EQUAL(stats_of(TENURE_DEVICE, TENURE_ALL_DEVICES).live_bytes, 201);
    CHECK_OK(tenure_free(blocks[0], NULL));
    CHECK_OK(tenure_free(blocks[1], NULL));
    check_all_returned();
}

TEST(query_tells_every_sort_of_address) {
    use_device(0);
    const tenure_kind kinds[] = {TENURE_DEVICE, TENURE_HOST};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        char *block = new_block(9 * MIB + 5, kinds[i], NULL);
        tenure_address_info info = info_of(block + 9 * MIB + 4);
        CHECK_EQUAL(info.state, TENURE_ADDRESS_LIVE);
        CHECK_EQUAL(info.kind, kinds[i]);
        CHECK_EQUAL(info.device, kinds[i] == TENURE_HOST ? -1 : 0);
        CHECK(info.block == block && info.bytes == 9 * MIB + 5 && !info.adopted);
        CHECK_EQUAL(info_of(block + 9 * MIB + 5).state, TENURE_ADDRESS_IDLE);
        CHECK_OK(tenure_free(block, NULL));
        info = info_of(block);
        CHECK(info.state == TENURE_ADDRESS_IDLE && info.kind == kinds[i] && !info.block);
    }
    tenure_address_info info = info_of((char *)new_foreign_block(MIB) + 1);
    CHECK(info.state == TENURE_ADDRESS_FOREIGN && info.kind == TENURE_DEVICE && info.device == 0);
    CHECK_EQUAL(info_of(&info).state, TENURE_ADDRESS_UNKNOWN);
    CHECK_EQUAL(info_of(NULL).state, TENURE_ADDRESS_UNKNOWN);
    CHECK_EQUAL(info_of((void *)UINTPTR_MAX).state, TENURE_ADDRESS_UNKNOWN);
}

TEST(many_blocks_are_each_found_again) {
    enum { BLOCKS = 50000 };
    use_device(0);
    static char *blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = new_block(256 * (1 + i % 3), TENURE_DEVICE, NULL);
    CHECK_OK(tenure_check());
    for (size_t i = 0; i < BLOCKS; i += 97)
        CHECK(info_of(blocks[i] + 255).block == blocks[i]);
    /* The step is coprime to the count, so this frees each block once, in scattered order. */
    for (size_t i = 0; i < BLOCKS; i++)
        CHECK_OK(tenure_free(blocks[i * 7919 % BLOCKS], NULL));
    check_all_returned();
}

TEST(copy_moves_data_in_every_direction) {
    enum { BYTES = 100003 };
    use_device(0);
    tenure_stream stream = new_stream();
    static unsigned char input[BYTES];
    static unsigned char output[BYTES];
    for (size_t i = 0; i < BYTES; i++)
        input[i] = (unsigned char)(i * 31 % 251);
    void *chain[] = {input,
                     new_block(BYTES, TENURE_HOST, stream),
                     new_block(BYTES, TENURE_DEVICE, stream),
                     new_foreign_block(BYTES),
                     new_block(BYTES, TENURE_DEVICE, stream),
                     new_block(BYTES, TENURE_HOST, stream),
                     output};
    for (size_t i = 1; i < COUNT_OF(chain); i++)
        CHECK_OK(tenure_copy(chain[i], chain[i - 1], BYTES, stream));
    CHECK_OK(tenure_synchronize(stream));
    CHECK(memcmp(input, output, BYTES) == 0);
}

TEST(copy_refuses_overruns_and_freed_blocks) {
    use_device(0);
    static char host[2000];
    char *block = new_block(1000, TENURE_DEVICE, NULL);
    CHECK_STATUS(tenure_copy(block + 10, host, 991, NULL), TENURE_INVALID_ARGUMENT);
    CHECK_CONTAINS(tenure_last_error(), "ends after 990");
    CHECK_STATUS(tenure_copy(host, block, 1001, NULL), TENURE_INVALID_ARGUMENT);
    CHECK_OK(tenure_copy(block + 10, host, 990, NULL));
    CHECK_OK(tenure_free(block, NULL));
    CHECK_STATUS(tenure_copy(host, block, 1, NULL), TENURE_ALREADY_FREED);
    CHECK_STATUS(tenure_record_use(block, NULL), TENURE_ALREADY_FREED);
}

TEST(warm_calls_leave_the_driver_alone) {
    require_cpu_driver();
    use_device(0);
    tenure_stream streams[] = {NULL, NULL};
    CHECK_OK(tenure_stream_create(&streams[1]));
    uint64_t before = 0;
    for (int round = 0; round < 20; round++) {
        if (round == 4)
            before =
                cpu.calls("cuEventRecord") + cpu.calls("cuMemCreate") + cpu.calls("cuMemAlloc");
        for (size_t i = 0; i < COUNT_OF(streams); i++) {
            void *small = new_block(16 * KIB, TENURE_DEVICE, streams[i]);
            void *large = new_block(16 * MIB, TENURE_DEVICE, streams[i]);
            gate_close(streams[i], round == 0 ? GATE_BRIEF : 0);
            CHECK_OK(tenure_free(small, streams[i]));
            CHECK_OK(tenure_free(large, streams[i]));
        }
    }
    CHECK_EQUAL(cpu.calls("cuEventRecord") + cpu.calls("cuMemCreate") + cpu.calls("cuMemAlloc"),
                before);
}

TEST(resetting_peaks_lowers_each_owners_too) {
    tenure_owner owner;
    CHECK_OK(tenure_owner_create(&owner, "solver"));
    tenure_alloc_options options = {.size = sizeof options, .owner = owner};
    void *kept, *freed;
    CHECK_OK(tenure_alloc_with(&kept, KIB, TENURE_HOST, NULL, &options));
    CHECK_OK(tenure_alloc_with(&freed, MIB, TENURE_HOST, NULL, &options));
    CHECK_OK(tenure_free(freed, NULL));
    tenure_stats stats = {.size = sizeof stats};
    CHECK_OK(tenure_get_owner_stats(owner, TENURE_HOST, 0, &stats));
    CHECK_EQUAL(stats.peak_live_bytes, MIB + KIB);
    CHECK_OK(tenure_reset_peaks());
    CHECK_OK(tenure_get_owner_stats(owner, TENURE_HOST, 0, &stats));
    CHECK_EQUAL(stats.peak_live_bytes, KIB);
}

TEST(address_in_a_vacant_part_of_the_pool_is_no_block) {
    use_device(0);
    char *block = new_block_of(new_tenant("library"), 8 * MIB, TENURE_DEVICE, NULL);
    CHECK_EQUAL(info_of(block + MIB).state, TENURE_ADDRESS_LIVE);
    CHECK(info_of(block - 1).state != TENURE_ADDRESS_LIVE);
    CHECK(info_of(block + 4 * GIB).state != TENURE_ADDRESS_LIVE);
}

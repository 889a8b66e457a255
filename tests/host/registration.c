/* The caller's memory is pinned in place, counted, copied rightly, and let go completely. */
#include "host.h"
#include "system.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#define ARENA (32 * KIB)

struct range {
    size_t offset;
    size_t bytes;
};

static _Alignas(4096) uint8_t arena[ARENA];

static uint64_t pinned_bytes(void) {
    return stats_of(TENURE_REGISTERED, 0).live_bytes;
}

static tenure_status pin(struct range range) {
    return tenure_register(arena + range.offset, range.bytes, 0);
}

static tenure_status unpin(struct range range) {
    return tenure_unregister(arena + range.offset, range.bytes);
}

/* Copies the range to the device, to its place in a plain array, and from the device back. */
static void check_copies_of(struct range range) {
    static uint8_t expected[ARENA], seen[ARENA];
    static unsigned round;
    round++;
    for (size_t i = 0; i < ARENA; i++)
        arena[i] = expected[i] = (uint8_t)((i + round) % 251);
    uint8_t *start = arena + range.offset;
    void *device = new_block(range.bytes, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_copy(device, start, range.bytes, NULL));
    CHECK_OK(tenure_copy(seen, start, range.bytes, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    CHECK(memcmp(seen, start, range.bytes) == 0);

    memset(start, 0xff, range.bytes);
    CHECK_OK(tenure_copy(start, device, range.bytes, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    CHECK(memcmp(arena, expected, ARENA) == 0);
    CHECK_OK(tenure_free(device, NULL));
}

/* Each range, its unregistered neighbour, both together, and everything. */
static void check_copies_around(const struct range pair[2]) {
    for (size_t i = 0; i < 2; i++) {
        check_copies_of(pair[i]);
        check_copies_of((struct range){pair[i].offset + pair[i].bytes, 7});
        check_copies_of((struct range){pair[i].offset + 1, pair[i].bytes + 7});
        check_copies_of((struct range){pair[i].offset - 1, pair[i].bytes});
    }
    check_copies_of((struct range){0, ARENA});
    CHECK_CUDA(cuda.context_synchronize());
}

/* Registers both, and releases them in either order. */
static void check_pair(struct range first, struct range second, size_t together) {
    const struct range pair[] = {first, second};
    for (size_t leaver = 0; leaver < 2; leaver++) {
        CHECK_OK(pin(first));
        check_copies_around(pair);
        CHECK_OK(pin(second));
        CHECK_EQUAL(pinned_bytes(), together);
        check_copies_around(pair);

        struct range stayer = pair[1 - leaver];
        CHECK_OK(unpin(pair[leaver]));
        CHECK_EQUAL(pinned_bytes(), stayer.bytes);
        memset(arena, OLD, ARENA);
        CHECK_KERNEL_READS(arena + stayer.offset, stayer.bytes, OLD);
        check_copies_around(pair);

        CHECK_OK(unpin(stayer));
        CHECK_EQUAL(pinned_bytes(), 0);
        CHECK(!buffer_id(arena + first.offset) && !buffer_id(arena + second.offset));
        check_copies_around(pair);
    }
    CHECK_OK(tenure_check());
}

TEST(disjoint_ranges_at_odd_offsets_are_independent) {
    use_device(0);
    check_pair((struct range){3, 80}, (struct range){101, 20}, 100);
    check_pair((struct range){3, 80}, (struct range){83, 20}, 100);
    check_pair((struct range){4 * KIB, 4 * KIB}, (struct range){8 * KIB, 8 * KIB}, 12 * KIB);
}

TEST(range_within_a_registered_one_is_counted) {
    use_device(0);
    struct range outer = {5, 20 * KIB};
    check_pair(outer, outer, outer.bytes);
    check_pair(outer, (struct range){5, 100}, outer.bytes);
    check_pair(outer, (struct range){4 * KIB + 1, 8 * KIB}, outer.bytes);
}

TEST(only_inner_ranges_stay_pinned_after_the_outer_one) {
    use_device(0);
    struct range outer = {1, 30 * KIB};
    const struct range inner[] = {{100, 4 * KIB}, {2 * KIB, 4 * KIB}, {20 * KIB, 10}};
    memset(arena, OLD, ARENA);
    CHECK_OK(pin(outer));
    for (size_t i = 0; i < COUNT_OF(inner); i++)
        CHECK_OK(pin(inner[i]));
    CHECK_OK(unpin(outer));
    CHECK_EQUAL(pinned_bytes(), 6 * KIB - 100 + 10);
    CHECK(!info_of(arena + 12 * KIB).pinned);
    for (size_t i = 0; i < COUNT_OF(inner); i++) {
        CHECK(info_of(arena + inner[i].offset).pinned);
        CHECK_KERNEL_READS(arena + inner[i].offset, inner[i].bytes, OLD);
        CHECK_OK(unpin(inner[i]));
    }
    check_every_kind_returned();
}

TEST(partial_overlap_and_superset_are_refused_with_the_cause) {
    use_device(0);
    struct range held = {8 * KIB + 1, 8 * KIB};
    const struct range refused[] = {
        {4 * KIB, 8 * KIB}, {12 * KIB, 8 * KIB}, {1, 24 * KIB}, {held.offset, held.bytes + 1}};
    CHECK_OK(pin(held));
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        CHECK_STATUS(pin(refused[i]), TENURE_INVALID_ARGUMENT);
        CHECK_CONTAINS(tenure_last_error(), "overlap");
        CHECK_STATUS(unpin(refused[i]), TENURE_INVALID_ARGUMENT);
        CHECK_EQUAL(pinned_bytes(), held.bytes);
        check_copies_around((struct range[]){held, refused[i]});
    }
    CHECK_OK(unpin(held));
    check_every_kind_returned();
}

TEST(copy_is_right_when_both_sides_are_partly_registered) {
    use_device(0);
    const size_t half = ARENA / 2;
    const struct range pieces[] = {
        {0, 100}, {100, 5000}, {9000, 1}, {half + 50, 3000}, {half + 8000, half - 8000}};
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        CHECK_OK(pin(pieces[i]));
    for (size_t i = 0; i < ARENA; i++)
        arena[i] = i < half ? (uint8_t)(i % 251) : 0xff;
    CHECK_OK(tenure_copy(arena + half, arena, half, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    for (size_t i = 0; i < ARENA; i++)
        CHECK_EQUAL(arena[i], i % half % 251);
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        CHECK_OK(unpin(pieces[i]));
}

TEST(unregister_happens_at_once_even_while_clean_ups_are_deferred) {
    use_device(0);
    struct range all = {0, ARENA};
    CHECK_OK(tenure_defer_begin());
    for (int round = 0; round < 2; round++) {
        CHECK_OK(pin(all));
        CHECK(buffer_id(arena) && info_of(arena).pinned);
        CHECK_OK(unpin(all));
        CHECK(!buffer_id(arena) && !info_of(arena).pinned);
        CHECK_STATUS(unpin(all), TENURE_INVALID_ARGUMENT);
    }
    CHECK_OK(tenure_defer_end());
    check_every_kind_returned();
}

TEST(last_unregister_waits_for_a_queued_copy) {
    use_device(0);
    CUstream stream = new_stream();
    void *device = new_foreign_block(ARENA);
    memset(arena, OLD, ARENA);
    CHECK_OK(tenure_register(arena, ARENA, 0));
    gate_close(stream, GATE_BRIEF);
    CHECK_OK(tenure_copy(device, arena, ARENA, stream));
    CHECK_OK(tenure_unregister(arena, ARENA));
    memset(arena, NEW, ARENA);
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_FILLED(device, ARENA, OLD);
}

static void check_registers(void *start, size_t bytes, uint32_t flags, uint8_t value) {
    CHECK_OK(tenure_register(start, bytes, flags));
    CHECK_EQUAL(pinned_bytes(), bytes);
    CHECK_KERNEL_READS(start, bytes, value);
    check_uploads(start, bytes, value);
    CHECK_OK(tenure_unregister(start, bytes));
    CHECK_EQUAL(pinned_bytes(), 0);
    CHECK_EQUAL(buffer_id(start), 0);
}

TEST(new_mapping_at_an_old_address_uploads_its_own_bytes) {
    use_device(0);
    void *address = NULL;
    for (uint8_t value = 1; value <= 3; value++) {
        address = mmap(address, MIB, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
        CHECK(address != MAP_FAILED);
        check_registers(memset(address, value, MIB), MIB, 0, value);
    }
}

TEST(heap_memory_registers) {
    use_device(0);
    const size_t sizes[] = {1, 1001, POOL + 1};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        void *memory = malloc(sizes[i]);
        CHECK(memory);
        check_registers(memset(memory, OLD, sizes[i]), sizes[i], 0, OLD);
        free(memory);
    }
}

TEST(system_v_segment_registers_and_then_goes_away) {
    use_device(0);
    int segment = shmget(IPC_PRIVATE, POOL, 0600);
    CHECK(segment >= 0);
    void *memory = shmat(segment, NULL, 0);
    CHECK_EQUAL(shmctl(segment, IPC_RMID, NULL), 0);
    CHECK((intptr_t)memory != -1);
    check_registers(memset(memory, OLD, POOL), POOL, 0, OLD);
    CHECK_EQUAL(shmdt(memory), 0);
    struct shmid_ds state;
    CHECK_EQUAL(shmctl(segment, IPC_STAT, &state), -1);
}

TEST(posix_shared_memory_registers_and_then_goes_away) {
    use_device(0);
    char name[64];
    snprintf(name, sizeof name, "/tenure-test-%d", getpid());
    int file = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(file >= 0);
    CHECK_EQUAL(shm_unlink(name), 0);
    CHECK_EQUAL(ftruncate(file, POOL), 0);
    void *memory = mmap(NULL, POOL, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(memory != MAP_FAILED);
    int watch = watch_memory_file(getpid(), POOL);
    close(file);
    check_registers(memset(memory, OLD, POOL), POOL, 0, OLD);
    CHECK_EQUAL(munmap(memory, POOL), 0);
    check_memory_file_ends(watch);
}

TEST(read_only_file_mapping_registers) {
    use_device(0);
    FILE *file = tmpfile();
    CHECK(file);
    CHECK_EQUAL(fwrite(memset(arena, OLD, ARENA), 1, ARENA, file), ARENA);
    CHECK_EQUAL(fflush(file), 0);
    void *memory = mmap(NULL, ARENA, PROT_READ, MAP_SHARED, fileno(file), 0);
    CHECK(memory != MAP_FAILED);
    fclose(file);
    check_registers(memory, ARENA, TENURE_READ_ONLY, OLD);
}

TEST(tenure_blocks_register_according_to_their_kind) {
    use_device(0);
    const tenure_kind refused[] = {TENURE_HOST, TENURE_DEVICE, TENURE_MANAGED};
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        void *block = new_block(MIB, refused[i], NULL);
        CHECK_STATUS(tenure_register(block, MIB, 0), TENURE_INVALID_ARGUMENT);
        CHECK_STATUS(tenure_unregister(block, MIB), TENURE_INVALID_ARGUMENT);
    }
    char *pinned = new_filled_block(MIB, TENURE_PINNED, 0, OLD);
    CHECK_OK(tenure_register(pinned + 1, KIB, 0));
    CHECK_EQUAL(pinned_bytes(), 0);
    CHECK_OK(tenure_unregister(pinned + 1, KIB));
    CHECK_KERNEL_READS(pinned, MIB, OLD);
    check_registers(new_filled_block(MIB, TENURE_SHARED, 0, NEW), MIB, 0, NEW);
}

static void free_heap(void *block, size_t bytes, void *deleted) {
    CHECK(!buffer_id(block) && !buffer_id((char *)block + bytes - 1));
    free(block);
    *(bool *)deleted = true;
}

TEST(freeing_a_shared_or_adopted_block_ends_its_registrations) {
    use_device(0);
    bool deleted = false;
    char *blocks[] = {new_block(MIB, TENURE_SHARED, NULL), calloc(1, MIB)};
    CHECK_OK(tenure_adopt(blocks[1], MIB, TENURE_HOST, free_heap, &deleted, NULL));
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CHECK_OK(tenure_register(blocks[i], KIB, 0));
        CHECK_OK(tenure_register(blocks[i], KIB, 0));
        CHECK_OK(tenure_register(blocks[i] + MIB / 2, MIB / 2, 0));
        check_uploads(memset(blocks[i], OLD, MIB), MIB, OLD);
        CHECK_OK(tenure_free(blocks[i], NULL));
    }
    check_every_kind_returned();
    CHECK(deleted && !buffer_id(blocks[0]) && !buffer_id(blocks[0] + MIB / 2));
}

TEST(bad_ranges_and_flags_are_refused_and_pin_nothing) {
    use_device(0);
    CHECK_STATUS(tenure_register(NULL, KIB, 0), TENURE_INVALID_ARGUMENT);
    CHECK_STATUS(tenure_register(arena, SIZE_MAX, 0), TENURE_INVALID_ARGUMENT);
    CHECK_STATUS(tenure_register(arena, KIB, 1U << 30), TENURE_INVALID_ARGUMENT);
    CHECK_STATUS(tenure_unregister(arena, KIB), TENURE_INVALID_ARGUMENT);
    /* Linux maps nothing this low. */
    CHECK(tenure_register((void *)0x100, 1, 0) != TENURE_OK);
    char *shared = new_block(KIB, TENURE_SHARED, NULL);
    CHECK_STATUS(tenure_register(shared + 1, KIB, 0), TENURE_INVALID_ARGUMENT);
    CHECK_OK(tenure_free(shared, NULL));

    CHECK_OK(tenure_register(arena, KIB, 0));
    CHECK_STATUS(tenure_unregister(arena, KIB - 1), TENURE_INVALID_ARGUMENT);
    CHECK(tenure_free(arena, NULL) != TENURE_OK);
    CHECK_EQUAL(pinned_bytes(), KIB);
    CHECK_OK(tenure_unregister(arena, KIB));
    check_every_kind_returned();
}

TEST(registration_serves_and_ends_under_another_context) {
    use_device(0);
    CHECK_OK(tenure_register(memset(arena, OLD, ARENA), ARENA, 0));
    CUcontext other = new_context(0);
    CHECK_CUDA(cuda.context_set_current(other));
    CHECK_KERNEL_READS(arena, ARENA, OLD);
    CHECK_OK(tenure_unregister(arena, ARENA));
    CHECK(current_context() == other && !buffer_id(arena));
}

TEST(registration_can_be_repeated_and_ended_after_a_reset) {
    use_device(0);
    const struct range pair[] = {{1, 8 * KIB}, {16 * KIB, 8 * KIB}};
    CHECK_OK(pin(pair[0]));
    CHECK_OK(pin(pair[1]));
    reset_device();
    CHECK_OK(unpin(pair[1]));
    CHECK_OK(pin(pair[0]));
    CHECK_KERNEL_READS(arena + pair[0].offset, pair[0].bytes, 0);
    check_copies_around(pair);
    CHECK_OK(unpin(pair[0]));
    CHECK_OK(unpin(pair[0]));
    CHECK_EQUAL(buffer_id(arena + pair[0].offset), 0);
    check_every_kind_returned();
}

static void delete_nothing(void *block, size_t bytes, void *argument) {
    (void)block, (void)bytes, (void)argument;
}

static char heap[4 * MIB];

TEST(freeing_an_adopted_slice_leaves_the_registration_around_it) {
    use_device(0);
    CHECK_OK(tenure_register(heap, sizeof heap, 0));
    CHECK_OK(tenure_adopt(heap + MIB, KIB, TENURE_HOST, delete_nothing, NULL, NULL));
    CHECK_OK(tenure_free(heap + MIB, NULL));
    CHECK_OK(tenure_trim());
    CHECK(buffer_id(heap));
    CHECK_OK(tenure_unregister(heap, sizeof heap));
}

TEST(adoption_leaves_no_registration_behind) {
    use_device(0);
    CHECK_OK(tenure_adopt(heap, MIB, TENURE_HOST, NULL, NULL, NULL));
    CHECK_OK(tenure_register(heap, MIB, 0));
    CHECK_OK(tenure_free(heap, NULL));
    CHECK_OK(tenure_trim());
    CHECK(!buffer_id(heap));

    CHECK_OK(tenure_register(heap, MIB, 0));
    CHECK_OK(tenure_adopt(heap, MIB, TENURE_PINNED, NULL, NULL, NULL));
    CHECK_OK(tenure_unregister(heap, MIB));
    CHECK(!buffer_id(heap));
}

TEST(inner_range_that_cannot_be_pinned_again_is_reported) {
    require_cpu_driver();
    use_device(0);
    CHECK_OK(tenure_register(heap, sizeof heap, 0));
    CHECK_OK(tenure_register(heap + MIB, MIB, 0));
    CHECK_CUDA(cpu.fail("cuMemHostRegister", 1, CUDA_ERROR_OUT_OF_MEMORY, false));
    CHECK_STATUS(tenure_unregister(heap, sizeof heap), TENURE_DRIVER_ERROR);
    CHECK_CONTAINS(tenure_last_error(), "could not be pinned again");
    CHECK_OK(tenure_register(heap + MIB, MIB, 0));
    CHECK(buffer_id(heap + MIB));
}

TEST(range_that_cannot_be_pinned_as_asked_is_refused_with_the_cause) {
    use_device(0);
    static char read_only[4 * KIB];
    CHECK_OK(tenure_register(read_only, sizeof read_only, TENURE_READ_ONLY));
    CHECK_OK(tenure_register(read_only, KIB, TENURE_READ_ONLY));
    CHECK_REFUSED(tenure_register(read_only, KIB, 0), TENURE_INVALID_ARGUMENT, "for writing");

    void *freed = new_block(KIB, TENURE_PINNED, NULL);
    CHECK_OK(tenure_free(freed, NULL));
    CHECK_REFUSED(tenure_register(freed, KIB, 0), TENURE_ALREADY_FREED, "freed already");
    CHECK_EQUAL(stats_of(TENURE_REGISTERED, 0).live_bytes, sizeof read_only);
}

TEST(registering_a_pinned_block_after_a_reset_pins_it_or_fails) {
    use_device(0);
    if (!on_cpu_driver())
        skip("only the CPU driver can be made to fail");
    void *block = new_block(MIB, TENURE_PINNED, NULL);
    reset_device();
    CHECK_CUDA(cuda.context_set_current(NULL));
    CHECK_CUDA(cpu.fail("cuMemHostRegister", 1, CUDA_ERROR_OUT_OF_MEMORY, true));
    CHECK_STATUS(tenure_register(block, MIB, 0), TENURE_OUT_OF_MEMORY);
    cpu.stop_failing();
    use_device(0);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_CUDA(cpu.fail("cuMemHostRegister", 1, CUDA_ERROR_OUT_OF_MEMORY, false));
    CHECK_OK(tenure_register(block, MIB, 0));
    CHECK(buffer_id(block));
}

/* A process that borrows in order to resume keeps its lodged pages, unless a lender needs their
 * room. */
#include "host/kernel_files.h"
#include "stand_in/lodger.h"
#include "support/reader.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *taken;

static void take_70_mebibytes(void *unused) {
    (void)unused;
    use_device(0);
    taken = new_block(70 * MIB, TENURE_DEVICE, NULL);
}

static void cache_them(void *unused) {
    (void)unused;
    dropped(taken);
    CHECK_CUDA(cuda.context_synchronize());
}

static void *copy_late(void *ends) {
    const uintptr_t *to_and_from = ends;
    use_device(0);
    CHECK_CUDA(cuda.copy_async(to_and_from[0], to_and_from[1], ARRAY, NULL));
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    return NULL;
}

/* A borrower finds its neighbours under /proc too. */
static void show_host_with_sockets(const char *meminfo) {
    static char *sockets;
    FILE *file = fopen("/proc/net/unix", "r");
    CHECK(file && getdelim(&sockets, &(size_t){0}, 0, file) > 0 && !fclose(file));
    show_file("/proc/net", "unix", sockets);
    show_file("/proc", "meminfo", meminfo);
}

static void set_up_with_room_to_lodge(void) {
    set_up();
    show_file("/proc", "meminfo", "MemAvailable: 1048576 kB\n");
}

struct sleeper {
    void *live, *freed;
};

static struct sleeper lose_the_card_to(struct process *lender) {
    share_a_card("100MiB");
    *lender = process_start();
    set_up_with_room_to_lodge();
    struct sleeper sleeper = {.live = array(60 * MIB, NEW)};
    sleeper.freed = dropped(array(ARRAY, OLD));
    fall_idle();
    CHECK(lodged());
    RUN_IN(*lender, take_70_mebibytes, lender);
    return sleeper;
}

TEST(launch_that_wakes_a_borrower_on_a_short_host_finds_its_block) {
    struct process lender;
    struct sleeper sleeper = lose_the_card_to(&lender);
    RUN_IN(lender, cache_them, &lender);
    show_host_with_sockets("MemAvailable: 573440 kB\n");
    copy_late((uintptr_t[]){(uintptr_t)sleeper.live, (uintptr_t)sleeper.freed});
    process_finish(lender);
    CHECK_FILLED(sleeper.live, ARRAY, OLD);
}

static void drop_an_array_on_a_short_host(void *unused) {
    (void)unused;
    use_device(0);
    library = new_tenant("library");
    dropped(array(50 * MIB, OLD));
    show_file("/proc", "meminfo", "MemAvailable: 524288 kB\n");
}

static void see_80_mebibytes_more(void *unused) {
    (void)unused;
    show_file("/proc", "meminfo", "MemAvailable: 606208 kB\n");
}

static void *wake(void *live) {
    use_device(0);
    return written(live, ARRAY, OLD);
}

TEST(resume_gives_their_room_to_a_lender_that_needs_it) {
    share_a_card("200MiB");
    struct process lender = process_start(), other = process_start();
    set_up_with_room_to_lodge();
    void *live = array(100 * MIB, NEW);
    dropped(array(80 * MIB, OLD));
    fall_idle();
    CHECK(lodged());
    RUN_IN(other, take_70_mebibytes, &other);
    RUN_IN(lender, drop_an_array_on_a_short_host, &lender);
    show_host_with_sockets("MemAvailable: 524288 kB\n");
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, wake, live));
    await_their_end();
    RUN_IN(lender, see_80_mebibytes_more, &lender);
    pthread_join(thread, NULL);
    process_finish(lender);
    process_finish(other);
    CHECK_FILLED(live, ARRAY, OLD);
}

static void give_lender_their_room(void *lender) {
    CHECK_EQUAL(lodged(), 0);
    RUN_IN(*(struct process *)lender, see_80_mebibytes_more, (struct process *)lender);
}

static void drop_an_array_in_a_full_container(void *bytes) {
    use_device(0);
    library = new_tenant("library");
    dropped(array(*(size_t *)bytes, OLD));
    show_file("/proc/self", "cgroup", "0::/\n");
    show_file("/sys/fs/cgroup", "memory.max", "4294967296\n");
    show_file("/sys/fs/cgroup", "memory.current", "4026531840\n");
}

static struct sleeper pause_with(size_t live_bytes, size_t lodged_bytes) {
    set_up_with_room_to_lodge();
    struct sleeper sleeper = {.live = array(live_bytes, NEW)};
    sleeper.freed = dropped(array(lodged_bytes, OLD));
    CHECK_EQUAL(trim(), lodged_bytes);
    ask(control, "hold 1000");
    ask(control, "pause");
    CHECK(is_paused(control) && lodged());
    return sleeper;
}

/* The resume lacks 20 MiB of the card, and what the other process has dropped. */
static void check_ordered_resume(size_t own_bytes, size_t others_bytes) {
    share_a_card("200MiB");
    struct process lender = process_start(), other = process_start();
    struct sleeper sleeper = pause_with(100 * MIB, own_bytes);
    RUN_IN(other, take_70_mebibytes, &other);
    if (others_bytes)
        RUN_IN(other, drop_an_array_in_a_full_container, &others_bytes);
    RUN_IN(lender, drop_an_array_on_a_short_host, &lender);
    show_host_with_sockets("MemAvailable: 524288 kB\n");
    /* Each round of borrowing begins by naming the card. */
    CHECK_CUDA(cpu.pause("cuDeviceGetUuid", 2, TENURE_CPU_BEFORE, give_lender_their_room, &lender));
    CHECK_OK(tenure_resume());
    process_finish(lender);
    process_finish(other);
    CHECK_FILLED(sleeper.live, ARRAY, NEW);
}

TEST(ordered_resume_gives_their_room_to_a_lender_and_asks_again) {
    check_ordered_resume(80 * MIB, 0);
}

TEST(resume_gives_way_though_other_borrowers_have_to_as_well) {
    check_ordered_resume(16 * MIB, 0);
}

TEST(resume_gives_way_though_another_lender_cannot_be_helped) {
    check_ordered_resume(80 * MIB, 2 * MIB);
}

/* The resume is larger than the host could lodge, but lacks only 20 MiB. */
TEST(lender_in_a_full_container_ends_none_on_a_host_with_room) {
    share_a_card("580MiB");
    struct process lender = process_start();
    struct sleeper sleeper = pause_with(180 * MIB, 320 * MIB);
    RUN_IN(lender, drop_an_array_in_a_full_container, &(size_t){420 * MIB});
    show_host_with_sockets("MemAvailable: 614400 kB\n");
    CHECK_EQUAL(tenure_resume(), TENURE_OUT_OF_MEMORY);
    process_finish(lender);
    CHECK_OK(tenure_resume());
    check_usable(sleeper.freed, ARRAY, OLD);
}

static void *unwritten(size_t bytes) {
    return new_block_of(library, bytes, TENURE_DEVICE, NULL);
}

/* It leaves the host a quarter of 2360 MiB, which is more than the borrower would. */
static void lodge_until_560_mebibytes_are_left(void *unused) {
    (void)unused;
    CHECK(!setenv("TENURE_CONTROL", "on", 1));
    use_device(0);
    library = new_tenant("library");
    dropped(unwritten(1800 * MIB));
    control = connect_to(getpid());
    show_file("/proc", "meminfo", "MemAvailable: 2621440 kB\n");
    CHECK_EQUAL(trim(), 1800 * MIB);
    library = new_tenant("second library");
    unwritten(1760 * MIB);
    dropped(array(128 * MIB, OLD));
    show_file("/proc", "meminfo", "MemAvailable: 573440 kB\n");
}

static void see_320_mebibytes_more(void *unused) {
    (void)unused;
    show_file("/proc", "meminfo", "MemAvailable: 901120 kB\n");
}

static void give_full_lender_their_room(void *lender) {
    CHECK_EQUAL(lodged(), 0);
    RUN_IN(*(struct process *)lender, see_320_mebibytes_more, (struct process *)lender);
}

TEST(resume_gives_way_to_a_lender_that_has_lodged_much) {
    share_a_card("1900MiB");
    struct process lender = process_start();
    struct sleeper sleeper = pause_with(20 * MIB, 320 * MIB);
    RUN_IN(lender, lodge_until_560_mebibytes_are_left, &lender);
    show_host_with_sockets("MemAvailable: 573440 kB\n");
    CHECK_CUDA(
        cpu.pause("cuDeviceGetUuid", 2, TENURE_CPU_BEFORE, give_full_lender_their_room, &lender));
    CHECK_OK(tenure_resume());
    process_finish(lender);
    CHECK_FILLED(sleeper.live, ARRAY, NEW);
}

TEST(launch_that_waits_for_a_busy_card_on_a_short_host_finds_its_block) {
    struct process lender;
    struct sleeper sleeper = lose_the_card_to(&lender);
    show_host_with_sockets("MemAvailable: 573440 kB\n");
    uintptr_t ends[] = {(uintptr_t)sleeper.live, (uintptr_t)sleeper.freed};
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, copy_late, ends));
    CHECK_EVENTUALLY(strstr(ask(control, "counts"), "\"waits_for_room\":true"));
    RUN_IN(lender, cache_them, &lender);
    pthread_join(thread, NULL);
    process_finish(lender);
    CHECK_FILLED(sleeper.live, ARRAY, OLD);
}

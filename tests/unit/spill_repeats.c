/* Which launches of a job that spills go unread. */
#include "spill/repeats.h"
#include "support/harness.h"

#define BASE (UINT64_C(1) << 40)

/* Its arguments are an address and a number. */
static bool is_read(uint64_t offset, uint64_t number) {
    struct signature signature = {.start = BASE, .end = 2 * BASE};
    uint64_t arguments[] = {BASE + offset, number};
    repeats_sign(&signature, arguments, sizeof arguments);
    if (repeats_are_likely() && repeats_count(signature.hash))
        return false;
    repeats_note_quiet_launch();
    return true;
}

static size_t read_in_a_loop(size_t blocks, size_t turns) {
    size_t read = 0;
    for (size_t i = 0; i < blocks * turns; i++)
        read += is_read(i % blocks * MIB, i);
    return read;
}

TEST(long_loop_goes_unread_though_a_number_in_it_changes) {
    CHECK_EQUAL(read_in_a_loop(32, 1000), 2048 + 16 * 32);
}

TEST(launch_on_another_address_is_read_at_once) {
    read_in_a_loop(32, 1000);
    CHECK(!is_read(0, 0));
    CHECK(is_read(32 * MIB, 0));
}

TEST(phases_between_uses_of_the_host_are_read_whole) {
    for (int step = 0; step < 5; step++) {
        CHECK_EQUAL(read_in_a_loop(2, 1024), 2048);
        repeats_forget();
    }
}

TEST(counts_start_afresh_after_a_use_of_the_host) {
    read_in_a_loop(32, 1000);
    repeats_forget();
    CHECK_EQUAL(read_in_a_loop(32, 1000), 2048 + 16 * 32);
}

TEST(doubt_has_each_launch_read_once) {
    read_in_a_loop(32, 1000);
    repeats_doubt();
    CHECK_EQUAL(read_in_a_loop(32, 1000), 32);
}

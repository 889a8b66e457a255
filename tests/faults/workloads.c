/* Runs of calls that go on after a failure, so that a lasting fault also strikes the frees and
 * trims that follow it. */
#include "faults/fixture.h"

/* A failed allocation leaves NULL, which the frees ignore. */
static void *try_block(size_t bytes, tenure_kind kind, uint32_t flags, tenure_stream stream) {
    CHECK(allocate(bytes, kind, flags, stream) == TENURE_OK || *tenure_last_error());
    return block;
}

/* ---- Device memory -------------------------------------------------------------------------- */

static void a_limit(void) {
    a_new_context();
    CHECK_OK(tenure_set_option("device_limit", "12MiB"));
}

static void a_limit_on_slabs(void) {
    CHECK_OK(tenure_set_option("device_backing", "classic"));
    a_limit();
}

static tenure_status grow_stitch_borrow_and_trim(void) {
    void *blocks[6];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = try_block(2 * MIB, TENURE_DEVICE, 0, i % 2 ? first : NULL);
    if (blocks[0])
        tenure_record_use(blocks[0], second);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(tenure_free(blocks[i], i ? second : TENURE_STREAM_UNKNOWN));
    void *large = try_block(6 * MIB, TENURE_DEVICE, 0, first);
    CHECK_OK(tenure_check());
    CHECK_OK(tenure_free(large, first));
    CHECK_OK(tenure_trim());
    for (size_t i = 1; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(tenure_free(blocks[i], first));
    return TENURE_OK;
}

static void take_the_whole_limit(void) {
    /* A block whose fences could not be noted is lost. */
    if (!host_call_has_failed("mprotect"))
        CHECK_OK(tenure_free(new_block(12 * MIB, TENURE_DEVICE, NULL), NULL));
}

/* ---- Host memory ---------------------------------------------------------------------------- */

static char array[4 * KIB];

static void *try_import(const void *exported) {
    char token[TENURE_TOKEN_BYTES];
    void *import = NULL;
    if (exported && tenure_export(token, exported, sizeof array) == TENURE_OK)
        CHECK(tenure_import(&import, NULL, token, NULL) == TENURE_OK || !import);
    return import;
}

static void unregister_both(void) {
    tenure_unregister(array, sizeof array);
    tenure_unregister(array + 1, KIB);
}

static tenure_status pin_share_and_trim(void) {
    void *blocks[7];
    blocks[0] = try_block(sizeof array, TENURE_SHARED, 0, first);
    blocks[1] = try_block(sizeof array, TENURE_DEVICE, 0, first);
    blocks[2] = try_import(blocks[0]);
    blocks[3] = try_import(blocks[1]);
    blocks[4] = try_block(sizeof array, TENURE_PINNED, 0, first);
    blocks[5] = try_block(sizeof array, TENURE_PINNED, TENURE_WRITE_COMBINED, first);
    blocks[6] = try_block(sizeof array, TENURE_MANAGED, 0, first);
    if (blocks[0])
        tenure_register(blocks[0], sizeof array / 2, 0);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK_OK(tenure_free(blocks[i], i % 2 ? first : NULL));
    tenure_register(array, sizeof array, 0);
    tenure_register(array + 1, KIB, 0);
    unregister_both();
    return tenure_trim();
}

static void unregister_and_pin_again(void) {
    unregister_both();
    void *pinned = new_filled_block(sizeof array, TENURE_PINNED, 0, NEW);
    CHECK_KERNEL_READS(pinned, sizeof array, NEW);
    CHECK_OK(tenure_free(pinned, NULL));
}

const struct operation workloads[] = {
    OPERATION("", a_limit, grow_stitch_borrow_and_trim, take_the_whole_limit, WORKLOAD),
    OPERATION("", a_limit_on_slabs, grow_stitch_borrow_and_trim, take_the_whole_limit, WORKLOAD),
    OPERATION("", a_new_context, pin_share_and_trim, unregister_and_pin_again,
              WORKLOAD | CLOSES_AN_IMPORT),
    {0}};

/* Registering memory, and sharing it. A process imports its own tokens, so the faults strike the
 * exporter's thread too. */
#include "faults/fixture.h"

#include <string.h>

/* ---- Registrations -------------------------------------------------------------------------- */

static char array[BLOCK];
static unsigned releases;

static tenure_status register_array(void) {
    return tenure_register(array, BLOCK, 0);
}

static tenure_status unregister_array(void) {
    return tenure_unregister(array, BLOCK);
}

static void count_release(void *address, size_t bytes, void *unused) {
    (void)address, (void)bytes, (void)unused;
    releases++;
}

static tenure_status drop_array(void) {
    return tenure_unregister_later(array, BLOCK, count_release, NULL);
}

static void a_registration(void) {
    a_context();
    CHECK_OK(register_array());
}

static void a_dropped_part(void) {
    a_context();
    CHECK_OK(tenure_register(array + KIB, KIB, 0));
    CHECK_OK(tenure_unregister_later(array + KIB, KIB, count_release, NULL));
}

static void a_dropped_registration(void) {
    a_registration();
    CHECK_OK(drop_array());
}

static void a_registered_shared_block(void) {
    a_context();
    block = new_block(BLOCK, TENURE_SHARED, NULL);
    CHECK_OK(tenure_register(block, BLOCK, 0));
    free_all();
}

static void check_unpinned(void) {
    CHECK_STATUS(unregister_array(), TENURE_INVALID_ARGUMENT);
    CHECK_EQUAL(buffer_id(array), 0);
}

static void read_and_unregister(void) {
    use_device(0);
    CHECK_KERNEL_READS(array, BLOCK, 0);
    CHECK_OK(unregister_array());
    check_unpinned();
}

static void check_released_once(void) {
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(releases, 1);
    check_unpinned();
}

static void unregister_and_check_released(void) {
    read_and_unregister();
    check_released_once();
}

const struct operation registrations[] = {
    OPERATION("tenure_register", NULL, register_array, read_and_unregister, 0),
    OPERATION("tenure_register", a_dropped_part, register_array, unregister_and_check_released,
              TIDIES),
    OPERATION("tenure_unregister", a_registration, unregister_array, check_unpinned, 0),
    OPERATION("tenure_unregister_later", a_registration, drop_array, check_released_once, 0),
    OPERATION("tenure_trim", a_dropped_registration, tenure_trim, check_released_once, NEVER_FAILS),
    OPERATION("tenure_trim", a_registered_shared_block, tenure_trim, NULL, NEVER_FAILS),
    {0}};

/* ---- Sharing -------------------------------------------------------------------------------- */

static char token[TENURE_TOKEN_BYTES];
static size_t bytes;

static void create(tenure_kind kind, uint32_t flags, size_t size) {
    others[0] = new_block_with(bytes = size, kind, flags, NULL);
    ((char *)others[0])[bytes - 1] = OLD;
}

static tenure_status export(void) {
    tenure_status status = tenure_export(token, others[0], bytes);
    CHECK_EQUAL(!*token, status != TENURE_OK);
    return status;
}

static tenure_status import(void) {
    tenure_status status = tenure_import(&block, NULL, token, NULL);
    CHECK_EQUAL(!block, status != TENURE_OK);
    return status;
}

static void a_shared_block(void) {
    create(TENURE_SHARED, 0, BLOCK);
}

static void a_shared_token(void) {
    a_shared_block();
    CHECK_OK(export());
}

static void a_token_of_two_pages(void) {
    a_context();
    CHECK_OK(tenure_set_option("device_limit", "8MiB"));
    create(TENURE_DEVICE, 0, 4 * MIB);
    CHECK_OK(export());
}

/* An import that is open keeps the connection, so its end does not tidy up after the fault. */
static void a_token_beside_an_import(void) {
    a_token_of_two_pages();
    CHECK_OK(import());
    others[1] = block;
    block = NULL;
}

static void a_freed_import(void) {
    a_token_of_two_pages();
    CHECK_OK(import());
    CHECK_OK(tenure_free(block, NULL));
    block = NULL;
}

static void read_and_free_all(void) {
    CHECK_EQUAL(((char *)block)[bytes - 1], OLD);
    free_all();
}

static void import_and_free_all(void) {
    CHECK_OK(import());
    read_and_free_all();
}

const struct operation sharing[] = {
    OPERATION("tenure_export", a_shared_block, export, import_and_free_all, 0),
    OPERATION("tenure_import", a_shared_token, import, read_and_free_all, CLOSES_AN_IMPORT),
    OPERATION("tenure_import", a_token_of_two_pages, import, read_and_free_all, CLOSES_AN_IMPORT),
    OPERATION("tenure_import", a_token_beside_an_import, import, read_and_free_all,
              CLOSES_AN_IMPORT),
    OPERATION("tenure_trim", a_freed_import, tenure_trim, free_all, NEVER_FAILS | CLOSES_AN_IMPORT),
    {0}};

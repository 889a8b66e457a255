/* Ragged rows come to the host as offsets and values. */
#include "scenarios/scenario.h"

#include <stdlib.h>

static void *on_device(const void *bytes, size_t count) {
    void *block = new_block(count, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_copy(block, bytes, count, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    return block;
}

static int32_t *numbers_on_device(void) {
    int32_t numbers[64];
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = (int32_t)i;
    return on_device(numbers, sizeof numbers);
}

static void check_joined(int32_t *numbers) {
    tenure_row rows[] = {{numbers + 7, 2}, {NULL, 5}, {numbers, 0}, {numbers + 61, 3}};
    int64_t offsets[COUNT_OF(rows) + 1];
    void *values;
    CHECK_OK(tenure_clone_rows_to_host(&values, offsets, on_device(rows, sizeof rows),
                                       COUNT_OF(rows), sizeof *numbers, NULL));
    static const int64_t starts[] = {0, 2, 2, 2, 5}, joined[] = {7, 8, 61, 62, 63};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        CHECK_EQUAL(offsets[i], starts[i]);
        CHECK_EQUAL(((int32_t *)values)[i], joined[i]);
    }
    CHECK_OK(tenure_free(values, NULL));
}

TEST(rows_are_joined_in_their_order) {
    use_device(0);
    check_joined(numbers_on_device());
}

TEST(rows_may_lie_on_a_gpu_that_is_no_peer) {
    setenv("TENURE_CPU_PEER_GROUP", "1", 1);
    require_devices(2);
    use_device(1);
    int32_t *numbers = numbers_on_device();
    use_device(0);
    check_joined(numbers);
}

TEST(no_element_gives_no_block) {
    use_device(0);
    tenure_row rows[] = {{NULL, 3}, {numbers_on_device(), 0}};
    for (size_t count = 0; count <= COUNT_OF(rows); count++) {
        int64_t offsets[] = {-1, -1, -1};
        void *values = rows;
        CHECK_OK(tenure_clone_rows_to_host(&values, offsets, on_device(rows, sizeof rows), count, 4,
                                           NULL));
        CHECK(!values && !offsets[0] && !offsets[count]);
    }
}

static void check_refused(const tenure_row *rows, size_t count, size_t element_bytes,
                          tenure_status status, const char *cause) {
    int64_t offsets[3];
    void *values = offsets;
    CHECK_STATUS(tenure_clone_rows_to_host(&values, offsets, rows, count, element_bytes, NULL),
                 status);
    CHECK_CONTAINS(tenure_last_error(), cause);
    CHECK(!values);
    CHECK_EQUAL(stats_of(TENURE_HOST, TENURE_ALL_DEVICES).live_blocks, 0);
}

TEST(bad_row_is_named) {
    use_device(0);
    int32_t *numbers = numbers_on_device();
    static const int64_t counts[] = {65, -1, INT64_MAX, INT64_MIN};
    tenure_row rows[] = {{numbers, 1}, {numbers, 1}};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        rows[1].count = counts[i];
        check_refused(on_device(rows, sizeof rows), 2, 4, TENURE_INVALID_ARGUMENT,
                      "row 1 has a count");
    }
    rows[1] = (tenure_row){numbers_on_device(), 1};
    tenure_row *table = on_device(rows, sizeof rows);
    CHECK_OK(tenure_free(rows[1].data, NULL));
    check_refused(table, 2, 4, TENURE_UNKNOWN_POINTER, "the data of row 1");
}

TEST(bad_table_is_refused) {
    use_device(0);
    tenure_row row = {numbers_on_device(), 1};
    tenure_row *table = on_device(&row, sizeof row);
    check_refused(table, 1, 0, TENURE_INVALID_ARGUMENT, "a byte or more");
    check_refused(table, 2, 4, TENURE_INVALID_ARGUMENT, "has 2 rows");
    check_refused(table, SIZE_MAX, 4, TENURE_INVALID_ARGUMENT, "Check the count");
    CHECK_STATUS(tenure_clone_rows_to_host(NULL, (int64_t[2]){0}, table, 1, 4, NULL),
                 TENURE_INVALID_ARGUMENT);
    CHECK_STATUS(tenure_clone_rows_to_host(&(void *){0}, NULL, table, 1, 4, NULL),
                 TENURE_INVALID_ARGUMENT);
    CHECK_OK(tenure_free(table, NULL));
    check_refused(table, 1, 4, TENURE_UNKNOWN_POINTER, "no live block");
}

/* Arguments that are missing or out of range, call by call, and the texts that stand for values. */
#include "scenarios/scenario.h"

#include <string.h>

#define CHECK_INVALID(call, cause) CHECK_REFUSED(call, TENURE_INVALID_ARGUMENT, cause)

TEST(each_status_has_its_own_name) {
    for (tenure_status status = TENURE_OK; status <= TENURE_BUSY; status++) {
        CHECK_EQUAL(strncmp(tenure_status_name(status), "TENURE_", strlen("TENURE_")), 0);
        for (tenure_status earlier = TENURE_OK; earlier < status; earlier++)
            CHECK(strcmp(tenure_status_name(earlier), tenure_status_name(status)) != 0);
    }
    CHECK_CONTAINS(tenure_status_name(TENURE_STALE_TOKEN), "TENURE_STALE_TOKEN");
    CHECK_CONTAINS(tenure_status_name(TENURE_BUSY + 1), "no tenure_status");
}

static size_t walk_nothing(uint64_t *frames, size_t most) {
    (void)frames, (void)most;
    return 0;
}

static void read_nothing(size_t depth, tenure_frame *frame) {
    (void)depth, (void)frame;
}

TEST(null_argument_is_named) {
    char byte;
    tenure_owner owner;
    CHECK_INVALID(tenure_stream_create(NULL), "`stream` is NULL");
    CHECK_INVALID(tenure_add_pressure_handler(NULL, NULL), "`handler` is NULL");
    CHECK_INVALID(tenure_copy(&byte, NULL, 1, NULL), "`source` is NULL");
    CHECK_INVALID(tenure_owner_create(NULL, "solver"), "`owner` is NULL");
    CHECK_INVALID(tenure_owner_create(&owner, NULL), "`name` is NULL");
    CHECK_INVALID(tenure_set_option(NULL, "1"), "`name` is NULL");
    CHECK_INVALID(tenure_set_option("device_limit", NULL), "`value` is NULL");
    CHECK_INVALID(tenure_trace_set_stack_source(walk_nothing, NULL), "`read` is NULL");
    CHECK_INVALID(tenure_trace_set_stack_source(NULL, read_nothing), "`walk` is NULL");
    CHECK_INVALID(tenure_pipeline_create(NULL, NULL, 1, NULL), "`pipeline` is NULL");
    CHECK_INVALID(tenure_pipeline_next(NULL, NULL), "`pipeline` is NULL");
    CHECK_INVALID(tenure_pipeline_finish(NULL, NULL), "`pipeline` is NULL");
    CHECK_INVALID(tenure_unregister(NULL, 1), "cannot unregister NULL");
    CHECK_INVALID(tenure_unregister_later(NULL, 1, NULL, NULL), "cannot unregister NULL");
    CHECK_INVALID(tenure_adopt(NULL, 1, TENURE_HOST, NULL, NULL, NULL), "cannot adopt NULL");
    CHECK_INVALID(tenure_query(&byte, NULL), "tenure_address_info is NULL");
    CHECK_INVALID(tenure_get_option(0, NULL), "tenure_option_info is NULL");
    CHECK_INVALID(tenure_get_driver_info(NULL), "tenure_driver_info is NULL");
    CHECK_INVALID(tenure_get_device_info(0, NULL), "tenure_device_info is NULL");

    CHECK_OK(tenure_free_exact(NULL, 1, NULL));
    CHECK_OK(tenure_pipeline_destroy(NULL));
}

TEST(value_out_of_range_is_named) {
    char byte;
    tenure_stats stats = {.size = sizeof stats};
    CHECK_INVALID(tenure_get_stats(0, 0, &stats), "no kind");
    CHECK_INVALID(tenure_get_stats(TENURE_KERNEL + 1, 0, &stats), "no kind");
    CHECK_INVALID(tenure_get_stats(TENURE_HOST, 0, &(tenure_stats){.size = GIB}), "sizeof");
    CHECK_REFUSED(tenure_get_stats(TENURE_DEVICE, -2, &stats), TENURE_NO_DEVICE, "no device -2");
    CHECK_REFUSED(tenure_get_stats(TENURE_DEVICE, 999, &stats), TENURE_NO_DEVICE, "no device 999");
    CHECK_INVALID(tenure_get_owner_stats(0, TENURE_HOST, 0, &stats), "is no owner");
    CHECK_INVALID(tenure_get_option(tenure_option_count(), NULL), "there is no option");
    CHECK_INVALID(tenure_free_exact(&byte, 0, NULL), "generation 0");
    CHECK_INVALID(tenure_adopt(&byte, 1, 0, NULL, NULL, NULL), "none of those kinds");
    CHECK_INVALID(tenure_adopt(&byte, 1, TENURE_SHARED, NULL, NULL, NULL), "none of those kinds");
    CHECK_INVALID(tenure_copy(&byte, (void *)UINTPTR_MAX, 2, NULL), "cannot copy from");
    CHECK_INVALID(tenure_stream_wait(NULL, TENURE_STREAM_UNKNOWN), "two real streams");
    CHECK_INVALID(tenure_stream_wait(TENURE_STREAM_UNKNOWN, NULL), "two real streams");

    char name[65] = "";
    tenure_owner owner;
    CHECK_INVALID(tenure_owner_create(&owner, memset(name, 'x', 64)), "1 to 63 bytes");
    CHECK_OK(tenure_owner_create(&owner, name + 1));
}

TEST(flags_do_not_apply_to_adoptions_and_imports) {
    char byte, token[TENURE_TOKEN_BYTES];
    void *block;
    tenure_alloc_options options = {.size = sizeof options, .flags = TENURE_CLASSIC};
    CHECK_INVALID(tenure_adopt(&byte, 1, TENURE_HOST, NULL, NULL, &options), "to an adoption");
    CHECK_OK(tenure_export(token, NULL, 0));
    CHECK_INVALID(tenure_import(&block, NULL, token, &options), "to an import");
}

TEST(address_in_a_block_is_told_from_one_past_it) {
    char *block;
    uint64_t generation;
    tenure_alloc_options options = {.size = sizeof options, .generation = &generation};
    CHECK_OK(tenure_alloc_with((void **)&block, 100, TENURE_HOST, NULL, &options));
    CHECK_REFUSED(tenure_free_exact(block + 8, generation, NULL), TENURE_INTERIOR_POINTER,
                  "8 bytes into");
    CHECK_REFUSED(tenure_free_exact(block + 8, generation + 1, NULL), TENURE_ALREADY_FREED,
                  "a newer one");
    CHECK_REFUSED(tenure_free(block + 100, NULL), TENURE_UNKNOWN_POINTER, "past a block's end");
    CHECK_OK(tenure_free_exact(block, generation, NULL));
}

TEST(limit_takes_each_documented_form_and_no_other) {
    static const struct {
        const char *text;
        uint64_t bytes;
    } forms[] = {{"512MiB", 512 * MIB}, {"512M", 512 * MIB},
                 {"1.5GB", 1500000000}, {"0.250000000000000000GiB", 256 * MIB},
                 {"none", UINT64_MAX},  {"4096", 4096}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        CHECK_OK(tenure_set_option("device_limit", forms[i].text));
        CHECK_EQUAL(option_named("device_limit").number, forms[i].bytes);
    }
    static const char *const wrong[] = {
        "1.5", "1.GiB", "1 lot", "18446744073709551616", "99999999999999999999", "16777216TiB"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        CHECK_REFUSED(tenure_set_option("device_limit", wrong[i]), TENURE_INVALID_OPTION, wrong[i]);
    CHECK_EQUAL(option_named("device_limit").number, 4096);
}

/* Bad arguments, options and drivers: each gets a status and its cause, and changes nothing. */
#include "scenarios/scenario.h"

#include <stdlib.h>
#include <string.h>

TEST(huge_sizes_are_refused_at_once) {
    use_device(0);
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 255, SIZE_MAX / 2 + 1, (size_t)1 << 47,
                            (size_t)1 << 45};
    const tenure_kind kinds[] = {TENURE_DEVICE, TENURE_HOST};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        CHECK_OK(tenure_free(new_block(MIB, kinds[kind], NULL), NULL));
        tenure_stats before = stats_of(kinds[kind], 0);
        tenure_alloc_options options = {.size = sizeof options, .alignment = GIB};
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            void *block = &block;
            CHECK_REFUSED(tenure_alloc(&block, sizes[i], kinds[kind], NULL), TENURE_OUT_OF_MEMORY,
                          "more than");
            CHECK_STATUS(tenure_alloc_with(&block, sizes[i], kinds[kind], NULL, &options),
                         TENURE_OUT_OF_MEMORY);
            CHECK(!block);
        }
        tenure_stats after = stats_of(kinds[kind], 0);
        CHECK(memcmp(&before, &after, sizeof after) == 0);
    }
}

static tenure_status alloc_with(tenure_alloc_options options) {
    void *block;
    options.size = sizeof options;
    return tenure_alloc_with(&block, 1, TENURE_DEVICE, NULL, &options);
}

TEST(bad_arguments_are_named) {
    use_device(0);
    const tenure_status invalid = TENURE_INVALID_ARGUMENT;
    void *block;
    CHECK_REFUSED(tenure_alloc(NULL, 1, TENURE_DEVICE, NULL), invalid, "NULL");
    CHECK_REFUSED(tenure_alloc(&block, 1, (tenure_kind)0, NULL), invalid, "no kind");
    CHECK_REFUSED(alloc_with((tenure_alloc_options){.alignment = 2 * GIB}), invalid, "alignment");
    CHECK_REFUSED(alloc_with((tenure_alloc_options){.flags = 1 << 20}), invalid, "flags");
    CHECK_REFUSED(alloc_with((tenure_alloc_options){.device = 1}), invalid, "TENURE_ON_DEVICE");
    CHECK_REFUSED(alloc_with((tenure_alloc_options){.flags = TENURE_ON_DEVICE, .device = 99}),
                  TENURE_NO_DEVICE, "no device 99");
    CHECK_REFUSED(alloc_with((tenure_alloc_options){.flags = TENURE_ON_DEVICE, .device = -1}),
                  TENURE_NO_DEVICE, "no device -1");
    CHECK_REFUSED(tenure_copy(NULL, &block, 1, NULL), invalid, "target");
    CHECK_REFUSED(tenure_copy(&block, &block, SIZE_MAX, NULL), invalid, "that large");
    CHECK_REFUSED(tenure_copy(&block, &block, 1, TENURE_STREAM_UNKNOWN), invalid, "unknown");
    CHECK_REFUSED(tenure_stream_promise(NULL), invalid, "default stream");
    CHECK_REFUSED(tenure_stream_withdraw(new_stream()), invalid, "not promised");
    CHECK_REFUSED(tenure_stream_destroy(new_stream()), invalid, "tenure_stream_create");
    CHECK_REFUSED(tenure_enable_peer_access(0, 99), TENURE_NO_DEVICE, "99");
    tenure_owner owner;
    CHECK_REFUSED(tenure_owner_create(&owner, ""), invalid, "name");
    CHECK_EQUAL(stats_of(TENURE_DEVICE, TENURE_ALL_DEVICES).peak_reserved_bytes, 0);
}

TEST(structs_of_other_sizes_are_served_or_refused) {
    tenure_stats unset = {0};
    CHECK_REFUSED(tenure_get_stats(TENURE_HOST, 0, &unset), TENURE_INVALID_ARGUMENT, "sizeof");

    struct {
        tenure_alloc_options known;
        uint64_t later;
    } options = {.known.size = sizeof options};
    void *block;
    CHECK_OK(tenure_alloc_with(&block, 7, TENURE_HOST, NULL, &options.known));
    options.later = 1;
    CHECK_STATUS(tenure_alloc_with(&block, 7, TENURE_HOST, NULL, &options.known),
                 TENURE_UNSUPPORTED);

    struct {
        tenure_stats known;
        uint64_t later;
    } stats = {.known.size = sizeof stats, .later = 1};
    CHECK_OK(tenure_get_stats(TENURE_HOST, 0, &stats.known));
    CHECK(stats.known.live_bytes == 7 && stats.known.size == sizeof stats && stats.later == 0);
}

static const char *value_of(const char *name) {
    for (size_t i = 0; i < tenure_option_count(); i++) {
        tenure_option_info info = {.size = sizeof info};
        CHECK_OK(tenure_get_option(i, &info));
        if (strcmp(info.name, name) == 0)
            return info.value;
    }
    FAIL("there is no option %s", name);
}

TEST(bad_option_keeps_the_old_value) {
    CHECK_OK(tenure_set_option("device_limit", "1 GiB"));
    CHECK_REFUSED(tenure_set_option("device_limit", "lots"), TENURE_INVALID_OPTION, "\"lots\"");
    CHECK_REFUSED(tenure_set_option("device_limt", "1"), TENURE_INVALID_OPTION, "device_limit");
    CHECK_REFUSED(tenure_set_option("driver", "rocm"), TENURE_INVALID_OPTION, "cuda|cpu");
    CHECK(strcmp(value_of("device_limit"), "1 GiB") == 0);
}

TEST(bad_variable_stops_allocation_until_it_is_replaced) {
    use_device(0);
    CHECK_EQUAL(setenv("TENURE_DEVICE_LIMIT", "4 gigs", 1), 0);
    void *block;
    CHECK_REFUSED(tenure_alloc(&block, 1, TENURE_DEVICE, NULL), TENURE_INVALID_OPTION,
                  "TENURE_DEVICE_LIMIT is \"4 gigs\"");
    CHECK_STATUS(tenure_alloc(&block, 1, TENURE_HOST, NULL), TENURE_INVALID_OPTION);
    CHECK_OK(tenure_set_option("device_limit", "4GiB"));
    CHECK_OK(tenure_alloc(&block, 1, TENURE_DEVICE, NULL));
}

TEST(options_in_use_cannot_change) {
    use_device(0);
    new_block(1, TENURE_DEVICE, NULL);
    CHECK_REFUSED(tenure_set_option("driver", on_cpu_driver() ? "cuda" : "cpu"),
                  TENURE_INVALID_OPTION, "already in use");
    CHECK_STATUS(tenure_set_option("device_backing", "classic"), TENURE_INVALID_OPTION);
    CHECK_OK(tenure_set_option("device_backing", "auto"));
}

static void check_only_host_memory_works(tenure_status status, const char *cause) {
    void *block;
    CHECK_REFUSED(tenure_alloc(&block, 1, TENURE_DEVICE, NULL), status, cause);
    char *host = new_block(4, TENURE_HOST, NULL);
    CHECK_OK(tenure_copy(host, "abc", 4, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    CHECK(strcmp(host, "abc") == 0);
    CHECK_OK(tenure_free(host, NULL));
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(stats_of(TENURE_HOST, 0).reserved_bytes, 0);
}

TEST(missing_driver_is_named_and_the_cpu_driver_can_take_over) {
    CHECK_OK(tenure_set_option("driver", "cuda"));
    tenure_driver_info info = {.size = sizeof info};
    tenure_status status = tenure_get_driver_info(&info);
    if (status == TENURE_OK)
        skip("this machine has a GPU");
    CHECK(status == TENURE_NO_DRIVER || status == TENURE_NO_DEVICE);
    check_only_host_memory_works(status, "TENURE_DRIVER=cpu");
    CHECK_OK(tenure_set_option("driver", "cpu"));
    new_block(1, TENURE_DEVICE, NULL);
}

static void simulate(const char *variable, const char *value) {
    CHECK_EQUAL(setenv(variable, value, 1), 0);
    if (!on_cpu_driver())
        skip("it needs the CPU driver");
}

TEST(old_driver_is_named) {
    simulate("TENURE_CPU_VERSION", "11080");
    check_only_host_memory_works(TENURE_NO_DRIVER, "CUDA 11.8");
}

TEST(lack_of_a_gpu_is_named) {
    simulate("TENURE_CPU_DEVICES", "0");
    check_only_host_memory_works(TENURE_NO_DEVICE, "no GPU");
}

TEST(gpu_that_cannot_map_pages_gets_slabs) {
    simulate("TENURE_CPU_MAPPED_PAGES", "0");
    use_device(0);
    void *block;
    CHECK_OK(tenure_set_option("device_backing", "mapped"));
    CHECK_REFUSED(tenure_alloc(&block, 1, TENURE_DEVICE, NULL), TENURE_UNSUPPORTED, "classic");
    CHECK_OK(tenure_set_option("device_backing", "auto"));
    CHECK_OK(tenure_free(new_block(1, TENURE_DEVICE, NULL), NULL));
    CHECK_EQUAL(cpu.calls("cuMemAlloc"), 1);
    check_all_returned();
}

/* A program keeps working on a later release, whose structs are larger than its own. */
#include "scenarios/scenario.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A copy whose end is followed by a page that faults. */
static void *at_an_edge(const void *value, size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    return memcpy(pages + page - bytes, value, bytes);
}

#define NEW_STRUCT(type, ...)                                                                      \
    ((type *)at_an_edge(&(type){.size = sizeof(type), __VA_ARGS__}, sizeof(type)))

static void use_later_release(void) {
    use_device(0);
    tenure_driver_info *driver = NEW_STRUCT(tenure_driver_info);
    CHECK_OK(tenure_get_driver_info(driver));
    CHECK_CONTAINS(driver->library, "later_release");
}

TEST(answers_fill_only_the_fields_that_the_program_has) {
    use_later_release();
    tenure_owner owner = new_tenant("library");
    void *block = new_block_of(owner, KIB, TENURE_DEVICE, NULL);

    tenure_stats *stats = NEW_STRUCT(tenure_stats);
    CHECK_OK(tenure_get_stats(TENURE_DEVICE, 0, stats));
    CHECK(stats->size == sizeof *stats && stats->live_bytes == KIB && stats->allocations == 1);
    tenure_address_info *address = NEW_STRUCT(tenure_address_info);
    CHECK_OK(tenure_query(block, address));
    CHECK_EQUAL(address->owner, owner);
    tenure_tenant_info *tenant = NEW_STRUCT(tenure_tenant_info);
    CHECK_OK(tenure_tenant_get_info(owner, TENURE_DEVICE, 0, tenant));
    CHECK_EQUAL(tenant->used_bytes, KIB);
    tenure_option_info *option = NEW_STRUCT(tenure_option_info);
    CHECK_OK(tenure_get_option(0, option));
    CHECK_CONTAINS(option->variable, "TENURE_");
    tenure_device_info *device = NEW_STRUCT(tenure_device_info);
    CHECK_OK(tenure_get_device_info(0, device));
    CHECK(device->total_bytes);
    tenure_heap_info *heap = NEW_STRUCT(tenure_heap_info, .wrong_frees = 1);
    CHECK_OK(tenure_get_heap_info(0, heap));
    CHECK_EQUAL(heap->wrong_frees, 0);

    stats->size = offsetof(tenure_stats, spilled_bytes); /* as in the first release */
    stats->spilled_bytes = 1;
    CHECK_OK(tenure_get_stats(TENURE_DEVICE, 0, stats));
    CHECK_EQUAL(stats->spilled_bytes, 1);
    stats->size -= sizeof(uint64_t);
    CHECK_REFUSED(tenure_get_stats(TENURE_DEVICE, 0, stats), TENURE_INVALID_ARGUMENT, "`size`");
}

TEST(options_are_read_wherever_they_are_taken) {
    use_later_release();
    uint64_t generation = 0;
    tenure_alloc_options *options = NEW_STRUCT(tenure_alloc_options, .generation = &generation);
    void *block, *imported;
    CHECK_OK(tenure_alloc_with(&block, KIB, TENURE_SHARED, NULL, options));
    CHECK_EQUAL(generation, info_of(block).generation);
    char token[TENURE_TOKEN_BYTES];
    CHECK_OK(tenure_export(token, block, KIB));
    CHECK_OK(tenure_import(&imported, NULL, token, options));
    CHECK_EQUAL(generation, info_of(imported).generation);
    CHECK_OK(tenure_adopt(token, sizeof token, TENURE_HOST, NULL, NULL, options));
    CHECK_OK(tenure_free_exact(token, generation, NULL));
}

TEST(pipeline_reads_each_array) {
    static uint8_t input[64], output[64];
    use_later_release();
    tenure_pipeline_array arrays[] = {
        {sizeof *arrays, input, sizeof input, 1, .role = TENURE_PIPELINE_INPUT},
        {sizeof *arrays, output, sizeof output, 1, .role = TENURE_PIPELINE_OUTPUT}};
    tenure_pipeline *pipeline;
    CHECK_OK(tenure_pipeline_create(&pipeline, at_an_edge(arrays, sizeof arrays), COUNT_OF(arrays),
                                    NEW_STRUCT(tenure_pipeline_options, .chunk_rows = 16)));
    tenure_chunk *chunk = NEW_STRUCT(tenure_chunk);
    CHECK_OK(tenure_pipeline_next(pipeline, chunk));
    CHECK_EQUAL(chunk->rows, 16);
    CHECK_OK(tenure_pipeline_destroy(pipeline));
}

TEST(deep_copy_reads_each_type_and_field) {
    struct tree {
        struct tree *left, *right;
        int value;
    } leaf = {.value = 7}, root = {.right = &leaf};
    use_later_release();
    tenure_type *type =
        NEW_STRUCT(tenure_type, .name = "tree", .bytes = sizeof root, .field_count = 2);
    tenure_field fields[] = {
        {sizeof *fields, "left", offsetof(struct tree, left), .target = type},
        {sizeof *fields, "right", offsetof(struct tree, right), .target = type}};
    type->fields = at_an_edge(fields, sizeof fields);
    void *there, *back;
    CHECK_OK(
        tenure_clone_to_device(&there, &root, 1, type, NULL, NEW_STRUCT(tenure_alloc_options)));
    CHECK_OK(tenure_clone_to_host(&back, there, 1, type, NULL, NULL));
    CHECK_EQUAL(((struct tree *)back)->right->value, 7);
}

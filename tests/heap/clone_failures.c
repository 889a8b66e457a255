/* Deep copies that meet bad pointers, bad descriptions or a shortage: each says why, and loses
 * nothing. */
#include "heap/nodes.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static void check_refused(node *there, node damaged, tenure_status status, const char *text) {
    put(there, &damaged, sizeof damaged);
    void *back = there;
    CHECK_STATUS(tenure_clone_to_host(&back, there, 1, &node_type, NULL, NULL), status);
    CHECK_CONTAINS(tenure_last_error(), text);
    CHECK(!back);
    CHECK_STATUS(tenure_clone_free(there, 1, &node_type, NULL), status);
}

TEST(both_name_the_field_of_a_bad_device_pointer_and_lose_nothing) {
    tenure_heap heap = use_heap(2 * MIB);
    node *there = to_device(&(node){0}, 1, &node_type);
    struct job made = new_job(heap, 3, 64, 64);
    run(made, ALLOCATE);
    run(job_of(heap, made.blocks + 1, 1), FREE);
    char *text = made.blocks[0];
    fill(text, 64, 'x', NULL);
    void *freed = new_block(100, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(freed, NULL));
    CHECK_OK(tenure_free(made.blocks[2], NULL));

    void *offered;
    tenure_alloc_options offer = {.size = sizeof offer, .flags = TENURE_KERNEL_FREE};
    CHECK_OK(tenure_alloc_with(&offered, sizeof(node), TENURE_DEVICE, NULL, &offer));
    put(offered, &(node){0}, sizeof(node));
    run(job_of(heap, &offered, 1), FREE);

    void *const nowhere[] = {offered, made.blocks[1], made.blocks[2], freed,
                             heap,    &made,          (void *)8,      (void *)-8};
    for (size_t i = 0; i < COUNT_OF(nowhere); i++)
        check_refused(there, (node){.right = nowhere[i]}, TENURE_UNKNOWN_POINTER, "node.right in");
    check_refused(there, (node){.weights = (double *)text, .weight_count = 9},
                  TENURE_INVALID_ARGUMENT, "9 elements of 8 bytes, but its block ends after 64");
    check_refused(there, (node){.weights = (double *)text, .weight_count = -1},
                  TENURE_INVALID_ARGUMENT, "node.weights in");
    check_refused(there, (node){.left = (node *)(text + 32)}, TENURE_INVALID_ARGUMENT, "node.left");
    check_refused(there, (node){.name = text}, TENURE_INVALID_ARGUMENT, "node.name in");

    put(there, &(node){.weights = (double *)text, .weight_count = 8}, sizeof(node));
    CHECK_OK(tenure_clone_free(there, 1, &node_type, NULL));
    CHECK_STATUS(tenure_clone_free(there, 1, &node_type, NULL), TENURE_ALREADY_FREED);
    check_nothing_is_live();
}

TEST(bad_host_pointer_is_named_and_not_followed) {
    use_device(0);
    char *page = mmap(NULL, 128 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    void *device = new_block(100, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_EQUAL(mprotect(page + 64 * KIB, 64 * KIB, PROT_NONE), 0);
    memset(page, 'x', 64 * KIB);
    const node bad[] = {{.left = device},
                        {.left = (node *)8},
                        {.left = (node *)-8},
                        {.weights = (double *)page, .weight_count = 8193},
                        {.left = (node *)(page + 64 * KIB)},
                        {.name = page}};
    for (size_t i = 0; i < 2 * COUNT_OF(bad); i++) {
        if (i == COUNT_OF(bad))
            CHECK_EQUAL(munmap(page + 64 * KIB, 64 * KIB), 0);
        void *clone;
        CHECK(tenure_clone_to_device(&clone, &bad[i % COUNT_OF(bad)], 1, &node_type, NULL, NULL) !=
              TENURE_OK);
        CHECK_CONTAINS(tenure_last_error(), "node.");
    }
    CHECK_OK(tenure_free(device, NULL));
    check_nothing_is_live();
}

TEST(lack_of_descriptors_is_named_as_everywhere_else) {
    use_device(0);
    void *clone;
    static const node root;
    CHECK_OK(tenure_synchronize(NULL));
    struct rlimit limit;
    CHECK_EQUAL(getrlimit(RLIMIT_NOFILE, &limit), 0);
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);
    tenure_status status = tenure_clone_to_device(&clone, &root, 1, &node_type, NULL, NULL);
    CHECK_EQUAL(setrlimit(RLIMIT_NOFILE, &limit), 0);
    CHECK_EQUAL(status, TENURE_SYSTEM_ERROR);
    CHECK_CONTAINS(tenure_last_error(), "ulimit -n");
    check_nothing_is_live();
}

static void check_refused_on_host(node root, tenure_status status) {
    void *clone;
    CHECK_STATUS(tenure_clone_to_device(&clone, &root, 1, &node_type, NULL, NULL), status);
    CHECK_CONTAINS(tenure_last_error(), "node.");
}

TEST(node_that_straddles_pages_needs_both) {
    use_device(0);
    char *page = mmap(NULL, 128 * KIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    node *last = (node *)(page + 64 * KIB - sizeof(void *));
    last->id = 7;
    node root = {.left = last - 1, .right = last};
    node *back = round_trip(&root, 1, &node_type);
    CHECK_EQUAL(back->right->id, 7);
    CHECK_EQUAL(mprotect(page + 64 * KIB, 64 * KIB, PROT_NONE), 0);
    check_refused_on_host(root, TENURE_UNKNOWN_POINTER);
    CHECK_CONTAINS(tenure_last_error(), "node.right");
}

TEST(tenures_own_host_blocks_bound_their_counts_and_strings) {
    use_device(0);
    const tenure_kind kinds[] = {TENURE_HOST, TENURE_PINNED, TENURE_MANAGED};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        void *block = memset(new_block(40, kinds[i], NULL), 'x', 40);
        CHECK_OK(tenure_free(to_device(&(node){.weights = block, .weight_count = 5}, 1, &node_type),
                             NULL));
        check_refused_on_host((node){.weights = block, .weight_count = 6}, TENURE_INVALID_ARGUMENT);
        check_refused_on_host((node){.name = block}, TENURE_INVALID_ARGUMENT);
        CHECK_OK(tenure_free(block, NULL));
        check_refused_on_host((node){.weights = block, .weight_count = 1}, TENURE_UNKNOWN_POINTER);
    }
    check_nothing_is_live();
}

TEST(pointer_that_overlaps_another_field_is_refused) {
    use_device(0);
    const size_t size = sizeof(tenure_field);
    tenure_field fields[] = {{size, "late", .offset = 16, .element_bytes = 1, .count_bytes = 4},
                             {size, "early", .offset = 8, .element_bytes = 1, .count_bytes = 4}};
    uint64_t root[3] = {0};
    const tenure_type type = {sizeof type, "t", sizeof root, fields, COUNT_OF(fields)};
    CHECK_OK(tenure_free(to_device(root, 1, &type), NULL));

    void *clone;
    fields[1].pointers = 2;
    CHECK_REFUSED(tenure_clone_to_device(&clone, root, 1, &type, NULL, NULL),
                  TENURE_INVALID_ARGUMENT, "the field t.late overlaps the field t.early");
    fields[1].pointers = 1;
    fields[0].count_offset = 5;
    CHECK_REFUSED(tenure_clone_to_device(&clone, root, 1, &type, NULL, NULL),
                  TENURE_INVALID_ARGUMENT, "the field t.early overlaps the count of t.late");
}

TEST(bad_descriptions_and_arguments_are_refused) {
    use_device(0);
    const size_t size = sizeof(tenure_field);
    const tenure_field bad[] = {
        {size, "f", .offset = sizeof(node) - 4, .element_bytes = 1},
        {size, "f", .offset = SIZE_MAX, .element_bytes = 1},
        {size, "f", .element_bytes = 1, .pointers = SIZE_MAX / 8 + 2},
        {size, "f", .element_bytes = 1, .count_bytes = 3},
        {size, "f", .element_bytes = 1, .count_offset = sizeof(node), .count_bytes = 1},
        {size, "f", .element_bytes = 1, .count_bytes = 4, .count = 2},
        {size, "f", .target = &node_type, .flags = TENURE_STRING},
        {size, "f", .target = &node_type, .element_bytes = 4},
        {size, "f", .element_bytes = 1, .flags = 2},
        {size, "f", .offset = 0}};
    node root = {0};
    void *clone;
    tenure_type type = {sizeof type, "t", sizeof root, .field_count = 1};
    for (type.fields = bad; type.fields < bad + COUNT_OF(bad); type.fields++) {
        CHECK_STATUS(tenure_clone_to_device(&clone, &root, 1, &type, NULL, NULL),
                     TENURE_INVALID_ARGUMENT);
        CHECK_CONTAINS(tenure_last_error(), "the field t.f ");
    }
    const tenure_type types[] = {
        {0},
        {sizeof type, .bytes = 8},
        {sizeof type, "t", .bytes = 0},
        {sizeof type, "t", 8, .field_count = 1},
        {sizeof type, "t", 8, &(tenure_field){0}, 1},
        {sizeof type, "t", 8, &(tenure_field){size, .element_bytes = 1}, 1}};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        CHECK_STATUS(tenure_clone_to_device(&clone, &root, 1, &types[i], NULL, NULL),
                     TENURE_INVALID_ARGUMENT);

    CHECK_STATUS(tenure_clone_to_device(NULL, &root, 1, &node_type, NULL, NULL),
                 TENURE_INVALID_ARGUMENT);
    CHECK_STATUS(tenure_clone_to_device(&clone, &root, 1, NULL, NULL, NULL),
                 TENURE_INVALID_ARGUMENT);
    CHECK_STATUS(tenure_clone_to_device(&clone, &root, 1, &node_type, TENURE_STREAM_UNKNOWN, NULL),
                 TENURE_INVALID_ARGUMENT);
    CHECK(tenure_clone_to_device(&clone, &root, SIZE_MAX, &node_type, NULL, NULL) != TENURE_OK);
    CHECK_STATUS(tenure_clone_to_host(&clone, &root, 1, &node_type, NULL, NULL),
                 TENURE_UNKNOWN_POINTER);
    CHECK_STATUS(tenure_clone_free(&root, 1, &node_type, NULL), TENURE_UNKNOWN_POINTER);
    CHECK_STATUS(tenure_clone_free(&root, 0, &node_type, NULL), TENURE_INVALID_ARGUMENT);

    CHECK_OK(tenure_clone_to_device(&clone, NULL, 1, &node_type, NULL, NULL));
    CHECK(!clone);
    CHECK_OK(tenure_clone_to_host(&clone, &root, 0, &node_type, NULL, NULL));
    CHECK(!clone);
    CHECK_OK(tenure_clone_free(NULL, 1, &node_type, NULL));
    check_nothing_is_live();
}

TEST(both_work_with_no_context_current_and_lose_nothing_under_a_limit) {
    open_driver();
    CHECK_OK(tenure_set_option("device_limit", "8MiB"));
    node root = {.id = 4};
    node *back = round_trip(&root, 1, &node_type);
    CHECK(back->id == 4 && !current_context());
    CHECK_OK(tenure_free(back, NULL));

    root.weights = calloc(root.weight_count = 2 * MIB, sizeof(double));
    void *clone;
    CHECK_STATUS(tenure_clone_to_device(&clone, &root, 1, &node_type, NULL, options()),
                 TENURE_OUT_OF_MEMORY);
    free(root.weights);
    check_nothing_is_live();
}

static void allow_more_addresses(size_t bytes) {
    char pages[64];
    FILE *file = fopen("/proc/self/statm", "r");
    CHECK(file && fgets(pages, sizeof pages, file));
    fclose(file);
    struct rlimit limit;
    CHECK_EQUAL(getrlimit(RLIMIT_AS, &limit), 0);
    limit.rlim_cur = strtoull(pages, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE) + bytes;
    CHECK_EQUAL(setrlimit(RLIMIT_AS, &limit), 0);
}

TEST(large_clone_loses_nothing_when_host_memory_runs_out) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip("a sanitizer ends the process when it gets no addresses");
#endif
    enum { COUNT = 140000 };
    use_device(0);
    if (!on_cpu_driver())
        skip("the limit would starve the driver too");
    static node nodes[COUNT];
    for (size_t i = 1; i < COUNT; i++)
        nodes[i] = (node){.left = &nodes[i - 1], .id = (int)i};
    void *there = to_device(&nodes[COUNT - 1], 1, &node_type);
    CHECK_OK(tenure_free(round_trip(&nodes[COUNT - 1], 1, &node_type), NULL));
    for (int fetch = 0; fetch < 2; fetch++) {
        void *clone = NULL;
        size_t spare = MIB;
        for (; !clone; spare += MIB) {
            allow_more_addresses(spare);
            tenure_status status =
                fetch
                    ? tenure_clone_to_host(&clone, there, 1, &node_type, NULL, NULL)
                    : tenure_clone_to_device(&clone, &nodes[COUNT - 1], 1, &node_type, NULL, NULL);
            CHECK_EQUAL(status, clone ? TENURE_OK : TENURE_OUT_OF_MEMORY);
        }
        CHECK(spare > 4 * MIB && get(clone).id == COUNT - 1);
        CHECK_OK(tenure_free(clone, NULL));
    }
    CHECK_OK(tenure_free(there, NULL));
    check_nothing_is_live();
}

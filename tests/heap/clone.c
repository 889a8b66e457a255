/* Deep copy, there and back. Plain copies stand in for kernels that read and relink nodes. */
#include "heap/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

typedef struct node {
    struct node *left, *right;
    char *name;
    double *weights;
    int weight_count;
    int id;
} node;

static const tenure_type node_type;
static const tenure_field node_fields[] = {
    TENURE_POINTER_FIELD(node, left, &node_type), TENURE_POINTER_FIELD(node, right, &node_type),
    TENURE_STRING_FIELD(node, name), TENURE_ARRAY_FIELD(node, weights, NULL, weight_count)};
static const tenure_type node_type = TENURE_TYPE(node, node_fields);

/* The cases named both_* run a second time, with the argument "freeable". */
static const tenure_alloc_options *options(void) {
    static const tenure_alloc_options freeable = {.size = sizeof freeable,
                                                  .flags = TENURE_KERNEL_FREE};
    return strcmp(test_argument(), "freeable") == 0 ? &freeable : NULL;
}

static void *to_device(const void *root, size_t count, const tenure_type *type) {
    void *clone;
    CHECK_OK(tenure_clone_to_device(&clone, root, count, type, NULL, options()));
    CHECK_EQUAL(info_of(clone).kind, TENURE_DEVICE);
    return clone;
}

static void *to_host(const void *root, size_t count, const tenure_type *type) {
    void *clone;
    CHECK_OK(tenure_clone_to_host(&clone, root, count, type, NULL, NULL));
    CHECK_EQUAL(info_of(clone).kind, TENURE_HOST);
    return clone;
}

static void *round_trip(const void *root, size_t count, const tenure_type *type) {
    void *there = to_device(root, count, type);
    void *back = to_host(there, count, type);
    CHECK_OK(tenure_clone_free(there, count, type, NULL));
    return back;
}

static node get(const node *on_device) {
    node copy;
    read_back(&copy, on_device, sizeof copy);
    return copy;
}

static void put(void *on_device, const void *value, size_t bytes) {
    CHECK_CUDA(cuda.copy(device_address(on_device), device_address(value), bytes));
    CHECK_CUDA(cuda.stream_synchronize(NULL));
}

static void check_nothing_is_live(void) {
    CHECK_OK(tenure_synchronize(NULL));
    const tenure_kind kinds[] = {TENURE_DEVICE, TENURE_HOST, TENURE_KERNEL};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        CHECK_EQUAL(stats_of(kinds[i], 0).live_bytes, 0);
    CHECK_OK(tenure_check());
}

TEST(both_keep_nulls_sharing_cycles_strings_and_arrays) {
    use_device(0);
    double weights[] = {1.5, 2.5, 3.5};
    char name[] = "root and more";
    node shared = {.id = 3, .name = name + 9, .weights = weights + 1, .weight_count = 2};
    node child = {.id = 2, .right = &shared, .name = "", .weights = weights};
    node root = {&child, &shared, name, weights, 3, 1};
    shared.left = &root;

    node *there = to_device(&root, 1, &node_type);
    node seen = get(there);
    CHECK(seen.id == 1 && get(seen.left).id == 2 && get(seen.right).left == there);
    CHECK_EQUAL(info_of(seen.weights).kind, TENURE_DEVICE);

    node *back = to_host(there, 1, &node_type);
    CHECK(back->id == 1 && back->left->id == 2 && back->right->id == 3);
    CHECK(back->left->right == back->right && back->right->left == back && !back->left->left);
    CHECK(strcmp(back->name, name) == 0 && back->right->name == back->name + 9);
    CHECK(strcmp(back->left->name, "") == 0);
    CHECK(back->weights[2] == 3.5 && back->right->weights == back->weights + 1);
    CHECK(!back->left->weights); /* its count is zero */
    CHECK_EQUAL((uintptr_t)back->weights % _Alignof(double), 0);
    CHECK(root.left == &child);

    CHECK_OK(tenure_clone_free(there, 1, &node_type, NULL));
    CHECK_OK(tenure_free(back, NULL));
    check_nothing_is_live();
}

typedef struct vertex {
    struct vertex **edges;
    struct vertex *nearest[2];
    unsigned char degree;
    float (*position)[3];
} vertex;

static const tenure_type vertex_type;
static const tenure_field edge_field = {sizeof edge_field, "edge", .target = &vertex_type};
static const tenure_type edge_type = {sizeof edge_type, "edges", sizeof(vertex *), &edge_field, 1};
static const tenure_field vertex_fields[] = {
    TENURE_ARRAY_FIELD(vertex, edges, &edge_type, degree),
    {sizeof(tenure_field), "nearest", offsetof(vertex, nearest), &vertex_type, .pointers = 2},
    {sizeof(tenure_field), "position", offsetof(vertex, position), .element_bytes = sizeof(float),
     .count = 3}};
static const tenure_type vertex_type = TENURE_TYPE(vertex, vertex_fields);

TEST(both_keep_arrays_of_pointers_into_an_array) {
    enum { COUNT = 200 };
    use_device(0);
    static vertex graph[COUNT];
    static vertex *edges[COUNT][COUNT];
    static float positions[COUNT][3];
    for (size_t i = 0; i < COUNT; i++) {
        for (size_t j = 0; j < i; j++)
            edges[i][j] = j % 5 ? &graph[(i * j + 1) % COUNT] : NULL;
        positions[i][2] = (float)i;
        graph[i] = (vertex){edges[i], {&graph[i], &graph[i / 2]}, (unsigned char)i, &positions[i]};
    }
    vertex *back = round_trip(graph, COUNT, &vertex_type);
    for (size_t i = 0; i < COUNT; i++) {
        CHECK(back[i].nearest[0] == &back[i] && back[i].nearest[1] == &back[i / 2]);
        CHECK((*back[i].position)[2] == (float)i);
        for (size_t j = 0; j < i; j++)
            CHECK(back[i].edges[j] == (j % 5 ? &back[(i * j + 1) % COUNT] : NULL));
    }
    CHECK_OK(tenure_clone_free(back, COUNT, &vertex_type, NULL));
    check_nothing_is_live();
}

typedef struct member {
    struct member *all;
    size_t count;
} member;

static const tenure_type member_type;
static const tenure_field member_fields[] = {TENURE_ARRAY_FIELD(member, all, &member_type, count)};
static const tenure_type member_type = TENURE_TYPE(member, member_fields);

/* Looking through the array once for each pointer to it would take 10^10 steps. */
TEST(both_take_a_root_inside_an_array_that_all_members_share) {
    enum { COUNT = 100000 };
    use_device(0);
    static member members[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        members[i] = (member){members, COUNT};
    member *back = round_trip(&members[7], 1, &member_type);
    CHECK(back == back->all + 7 && back->all[COUNT - 1].all == back->all);
    CHECK_OK(tenure_clone_free(back, 1, &member_type, NULL));
    check_nothing_is_live();
}

TEST(both_take_a_long_shuffled_list_in_few_transfers) {
    use_device(0);
    size_t count = scaled(1 << 16, 1 << 20);
    node *nodes = calloc(count, sizeof *nodes);
    CHECK(nodes);
    for (size_t i = 0, place = 0; i < count; i++, place = (place * 5 + 1) % count)
        nodes[place] =
            (node){.left = i + 1 < count ? &nodes[(place * 5 + 1) % count] : NULL, .id = (int)i};
    uint64_t copies = on_cpu_driver() ? cpu.calls("cuMemcpyAsync") : 0;
    node *back = round_trip(nodes, 1, &node_type);
    CHECK(!on_cpu_driver() || cpu.calls("cuMemcpyAsync") - copies < 32);
    size_t length = 0;
    for (const node *each = back; each; each = each->left)
        CHECK_EQUAL(each->id, length++);
    CHECK_EQUAL(length, count);
    free(nodes);
    CHECK_OK(tenure_free(back, NULL));
    check_nothing_is_live();
}

/* Every `stride`th node changes places with another, and they lie on the stack, in static memory
 * and in the heap, so that their addresses differ in high bits and low. */
static void check_scattered_graph(size_t stride) {
    enum { COUNT = 3000, EACH = COUNT / 3 };
    static node in_static[2 * EACH];
    node on_stack[2 * EACH];
    node *in_heap = calloc(2 * (size_t)EACH, sizeof *in_heap);
    CHECK(in_heap);
    node *const homes[] = {in_static, in_heap, on_stack};
    static node *nodes[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        nodes[i] = &homes[i / EACH][i % EACH * 2];
    for (size_t i = 0; i < COUNT; i += stride) {
        node *moved = nodes[i];
        nodes[i] = nodes[i * 7919 % COUNT];
        nodes[i * 7919 % COUNT] = moved;
    }
    for (size_t i = 0; i < COUNT; i++)
        *nodes[i] = (node){.left = nodes[(i + 1) % COUNT],
                           .right = i % stride ? NULL : nodes[i / 2],
                           .weights = i % 3 ? NULL : (double *)8,
                           .id = (int)i};

    node *back = round_trip(nodes[0], 1, &node_type);
    node *each = back;
    for (size_t i = 0; i < COUNT; i++, each = each->left) {
        nodes[i] = each;
        CHECK(each->id == (int)i && !each->weights);
        CHECK(each->right == (i % stride ? NULL : nodes[i / 2]));
    }
    CHECK(each == back);
    free(in_heap);
    CHECK_OK(tenure_free(back, NULL));
}

TEST(both_keep_sharing_in_any_order_of_addresses) {
    use_device(0);
    const size_t strides[] = {1, 2, 97, 5000};
    for (size_t i = 0; i < COUNT_OF(strides); i++)
        check_scattered_graph(strides[i]);
    check_nothing_is_live();
}

TEST(both_take_arrays_and_strings_that_span_windows) {
    enum { WEIGHTS = 700000, LETTERS = 3 << 20 };
    use_device(0);
    node root = {
        .name = calloc(1, LETTERS + 1), .weights = calloc(WEIGHTS, sizeof(double)), WEIGHTS};
    CHECK(root.name && root.weights);
    memset(root.name, 'x', LETTERS);
    root.weights[WEIGHTS - 1] = 7;
    node *back = round_trip(&root, 1, &node_type);
    CHECK(strcmp(back->name, root.name) == 0 && back->weights[WEIGHTS - 1] == 7);
    free(root.name);
    free(root.weights);
}

TEST(both_keep_the_alignment_of_arrays) {
    use_device(0);
    static _Alignas(256) double weights[96];
    node leaves[] = {{.name = "a", .weights = weights + 32, .weight_count = 5},
                     {.name = "bc", .weights = weights + 64, .weight_count = 5}};
    node root = {&leaves[0], &leaves[1], .weights = weights + 8, .weight_count = 1};
    node *there = to_device(&root, 1, &node_type);
    node *back = to_host(there, 1, &node_type);
    const node roots[] = {get(there), *back};
    for (size_t i = 0; i < COUNT_OF(roots); i++) {
        CHECK_EQUAL((uintptr_t)roots[i].weights % 64, 0);
        CHECK_EQUAL((uintptr_t)(i ? *back->left : get(roots[i].left)).weights % 256, 0);
        CHECK_EQUAL((uintptr_t)(i ? *back->right : get(roots[i].right)).weights % 256, 0);
    }

    /* A pointer into an array does not move it off the start of its block. */
    root = (node){&leaves[0], .weights = weights + 31, .weight_count = 6};
    there = to_device(&root, 1, &node_type);
    CHECK(!options() || info_of(get(there).weights).block == get(there).weights);
}

TEST(both_bring_back_and_free_what_kernels_have_linked_in) {
    tenure_heap heap = use_heap(2 * MIB);
    node leaves[] = {{.id = 2}, {.id = 3}};
    node *there = to_device(&(node){&leaves[0], &leaves[1], .id = 1}, 1, &node_type);
    struct job made = new_job(heap, 2, sizeof(node), sizeof(node));
    run(made, ALLOCATE);
    void *offered;
    tenure_alloc_options offer = {.size = sizeof offer, .flags = TENURE_KERNEL_FREE};
    CHECK_OK(tenure_alloc_with(&offered, 3, TENURE_DEVICE, NULL, &offer));
    double *ordinary = new_block(sizeof(double), TENURE_DEVICE, NULL);
    double *foreign = new_foreign_block(sizeof(double));
    put(offered, "hi", 3);
    put(ordinary, &(double){4.5}, sizeof(double));
    put(foreign, &(double){5.5}, sizeof(double));
    node root = get(there);
    put(made.blocks[0], &(node){root.left, made.blocks[1], offered, ordinary, 1, 4}, sizeof(node));
    put(made.blocks[1], &(node){NULL, there, NULL, foreign, 1, 5}, sizeof(node));
    put(there, &(node){root.right, made.blocks[0], .id = 1}, sizeof(node));

    node *back = to_host(there, 1, &node_type);
    CHECK(back->left->id == 3 && back->right->id == 4 && back->right->left->id == 2);
    CHECK(back->right->right->right == back && strcmp(back->right->name, "hi") == 0);
    CHECK(*back->right->weights == 4.5 && *back->right->right->weights == 5.5);

    CHECK_OK(tenure_clone_free(there, 1, &node_type, NULL));
    CHECK_OK(tenure_free(ordinary, NULL));
    CHECK_OK(tenure_free(back, NULL));
    check_nothing_is_live();
}

TEST(kernels_free_single_nodes_and_the_clones_memory_goes_back) {
    tenure_heap heap = use_heap(0);
    tenure_alloc_options freeable = {.size = sizeof freeable, .flags = TENURE_KERNEL_FREE};
    static double weights[20000];
    node leaves[] = {{.id = 2, .weights = weights, .weight_count = COUNT_OF(weights)}, {.id = 3}};
    for (int round = 0; round < 3; round++) {
        void *there;
        CHECK_OK(tenure_clone_to_device(&there, &(node){&leaves[0], &leaves[1], .id = 1}, 1,
                                        &node_type, NULL, &freeable));
        CHECK_EQUAL(kernel_stats().live_blocks, 4);
        CHECK_EQUAL(heap_info_of(0).capacity_bytes, 2 * MIB);
        node root = get(there);
        run(job_of(heap, (void *[]){root.left, get(root.left).weights}, 2), FREE);
        CHECK_EQUAL(kernel_stats().live_bytes, 2 * 48);

        struct job more = new_job(heap, 3000, 40, 48);
        run(more, ALLOCATE);
        CHECK_EQUAL(granted(more), more.count);
        CHECK_EQUAL(get(root.right).id, 3);
        run(more, VERIFY | FREE);
        put(there, &(node){.right = root.right}, sizeof(node));
        CHECK_OK(tenure_clone_free(there, 1, &node_type, NULL));
        check_nothing_is_live();
    }
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(heap_info_of(0).capacity_bytes, 0);
}

static void *to_heap(const node *root, CUstream stream) {
    void *clone;
    tenure_alloc_options freeable = {.size = sizeof freeable, .flags = TENURE_KERNEL_FREE};
    CHECK_OK(tenure_clone_to_device(&clone, root, 1, &node_type, stream, &freeable));
    return clone;
}

TEST(live_clones_make_no_call_wait_for_the_device) {
    use_heap(0);
    CUstream stream = new_stream();
    CUstream other = new_stream();
    to_heap(&(node){0}, stream);
    struct gate gate = gate_close(other, GATE_LONG);
    to_heap(&(node){0}, stream);
    CHECK_OK(tenure_trim());
    CHECK(gate_open(gate));

    begin_capture(other); /* which Tenure has not seen */
    to_heap(&(node){0}, stream);
    end_capture(other);
}

TEST(clones_cost_no_more_for_those_alive_and_empty_ones_do_not_pile_up) {
    enum { ALIVE = 48, COPIES_EACH = 24 };
    use_heap(0);
    if (!on_cpu_driver())
        skip("only the CPU driver counts calls");
    cpu.copy_whole_words(false);
    uint64_t copies = cpu.calls("cuMemcpyAsync");
    for (int i = 0; i < ALIVE; i++)
        to_heap(&(node){0}, NULL);
    CHECK(cpu.calls("cuMemcpyAsync") - copies < ALIVE * COPIES_EACH);
    for (int i = 0; i < ALIVE / 2; i++)
        CHECK_OK(tenure_clone_free(to_heap(&(node){0}, NULL), 1, &node_type, NULL));
    CHECK(heap_info_of(0).capacity_bytes <= (ALIVE + ALIVE / 4) * 2 * MIB);
}

TEST(pressure_takes_an_empty_clones_memory_also_for_the_heaps_growth) {
    CHECK_OK(tenure_set_option("device_limit", "16MiB"));
    use_heap(0);
    static double weights[MIB];
    const node root = {.weights = weights, .weight_count = COUNT_OF(weights)};
    CHECK_OK(tenure_clone_free(to_heap(&root, NULL), 1, &node_type, NULL));
    void *block;
    CHECK_OK(tenure_defer_begin());
    CHECK_STATUS(tenure_alloc(&block, 10 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_OK(tenure_defer_end());
    CHECK_OK(tenure_free(new_block(10 * MIB, TENURE_DEVICE, NULL), NULL));

    node *there = to_heap(&root, NULL);
    CHECK_OK(tenure_free(get(there).weights, NULL));
    CHECK_OK(tenure_free(there, NULL));
    check_heap_is_empty(use_heap(10 * MIB));
}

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
    CHECK_STATUS(tenure_clone_to_device(&clone, root, 1, &type, NULL, NULL),
                 TENURE_INVALID_ARGUMENT);
    CHECK_CONTAINS(tenure_last_error(), "the field t.late overlaps the field t.early");
    fields[1].pointers = 1;
    fields[0].count_offset = 5;
    CHECK_STATUS(tenure_clone_to_device(&clone, root, 1, &type, NULL, NULL),
                 TENURE_INVALID_ARGUMENT);
    CHECK_CONTAINS(tenure_last_error(), "the field t.early overlaps the count of t.late");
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

TEST(both_follow_their_stream_and_refuse_a_capture) {
    use_device(0);
    CUstream stream = new_stream();
    node *there = to_device(&(node){.id = 1}, 1, &node_type);
    gate_close(stream, GATE_BRIEF);
    fill(&there->id, sizeof(int), 7, stream);
    void *clone;
    CHECK_OK(tenure_clone_to_host(&clone, there, 1, &node_type, stream, NULL));
    CHECK_EQUAL(((node *)clone)->id, 0x07070707);

    begin_capture(stream);
    CHECK_STATUS(tenure_clone_to_host(&clone, there, 1, &node_type, stream, NULL),
                 TENURE_CAPTURING);
    CHECK_STATUS(tenure_clone_to_device(&clone, &(node){0}, 1, &node_type, stream, options()),
                 TENURE_CAPTURING);
    CHECK_STATUS(tenure_clone_free(there, 1, &node_type, stream), TENURE_CAPTURING);
    CHECK_OK(tenure_clone_to_device(&clone, &(node){0}, 1, &node_type, new_stream(), options()));
    end_capture(stream);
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

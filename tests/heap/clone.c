/* Deep copy, there and back. */
#include "heap/nodes.h"

#include <stdio.h>
#include <stdlib.h>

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

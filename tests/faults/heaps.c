/* The in-kernel heap, and deep copies. */
#include "heap/launch.h"

#include "faults/fixture.h"

#include <string.h>

/* ---- The heap ------------------------------------------------------------------------------- */

static tenure_heap heap;
static struct job job;

static tenure_status resize_to_one_segment(void) {
    return tenure_heap_resize(&heap, 0, 2 * MIB);
}

static void a_kernels_block(void) {
    a_context();
    CHECK_OK(resize_to_one_segment());
    job = new_job(heap, 1, KIB, KIB);
    run(job, ALLOCATE);
}

static void a_second_segment(void) {
    a_context();
    CHECK_OK(resize_to_one_segment());
    CHECK_OK(tenure_heap_resize(NULL, 0, 4 * MIB));
}

static tenure_status free_on_the_host(void) {
    return tenure_free(job.blocks[0], first);
}

static void a_pending_free(void) {
    a_kernels_block();
    CHECK_OK(free_on_the_host());
}

static tenure_status clear(void) {
    return tenure_heap_clear(0);
}

static tenure_status synchronize(void) {
    return tenure_synchronize(first);
}

static tenure_status get_info(void) {
    tenure_heap_info info = {.size = sizeof info};
    tenure_status status = tenure_get_heap_info(0, &info);
    CHECK(status || (info.heap == heap && info.capacity_bytes == 2 * MIB));
    return status;
}

/* Where the heap cannot be read, the address is unknown, and never idle. */
static tenure_status query(void) {
    tenure_address_info info = {.size = sizeof info};
    tenure_status status = tenure_query(job.blocks[0], &info);
    CHECK(info.state == TENURE_ADDRESS_UNKNOWN ||
          (info.state == TENURE_ADDRESS_LIVE && info.kernel_made));
    return status;
}

static tenure_status allocate_for_a_kernel(void) {
    return allocate(KIB, TENURE_DEVICE, TENURE_KERNEL_FREE, NULL);
}

/* A block whose free could not be noted stays live, until the heap is cleared. */
static void clear_if_short_of_memory(void) {
    if (host_call_has_failed("calloc") || host_call_has_failed("mprotect"))
        CHECK_OK(tenure_heap_clear(0));
}

/* A kernel can have the whole of it in one block. */
static void check_empty_and_shrink(void) {
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    CHECK_EQUAL(heap_info_of(0).capacity_bytes, 2 * MIB);
    uint64_t before = kernel_stats().allocations;
    run(new_job(heap, 1, 2 * MIB, 2 * MIB), ALLOCATE | VERIFY | FREE);
    CHECK_EQUAL(kernel_stats().allocations, before + 1);
    CHECK_OK(tenure_heap_resize(NULL, 0, 0));
}

static void check_freed_and_shrink(void) {
    clear_if_short_of_memory();
    check_empty_and_shrink();
}

static void free_in_a_kernel(void) {
    run(job, VERIFY | FREE);
    check_empty_and_shrink();
}

static void free_the_offer_in_a_kernel(void) {
    run(job_of(heap_info_of(0).heap, &block, 1), FREE);
    CHECK_OK(tenure_synchronize(NULL));
}

static void blocks_of_many_sizes(void) {
    a_context();
    CHECK_OK(resize_to_one_segment());
    job = new_job(heap, 8, 100, 100 * KIB);
    run(job, ALLOCATE);
}

static tenure_status grow_offer_free_and_shrink(void) {
    tenure_heap_resize(NULL, 0, 4 * MIB);
    allocate_for_a_kernel();
    for (unsigned thread = 0; thread < job.count; thread += 2)
        CHECK_OK(tenure_free(job.blocks[thread], NULL));
    tenure_synchronize(NULL);
    tenure_heap_resize(NULL, 0, 2 * MIB);
    return TENURE_OK;
}

static void free_the_rest_in_a_kernel(void) {
    run(all_but_every(job, 2), VERIFY | FREE);
    free_the_offer_in_a_kernel();
    clear_if_short_of_memory();
    CHECK_OK(resize_to_one_segment());
    check_heap_is_empty(heap);
    CHECK_OK(tenure_heap_resize(NULL, 0, 0));
    CHECK(kernel_stats().reserved_bytes < MIB);
}

const struct operation heaps[] = {
    OPERATION("tenure_heap_resize", a_context, resize_to_one_segment, check_empty_and_shrink, 0),
    OPERATION("tenure_heap_resize", a_second_segment, resize_to_one_segment, check_empty_and_shrink,
              0),
    OPERATION("tenure_heap_clear", a_kernels_block, clear, check_empty_and_shrink, TIDIES),
    OPERATION("tenure_get_heap_info", a_kernels_block, get_info, free_in_a_kernel, 0),
    OPERATION("tenure_query", a_kernels_block, query, free_in_a_kernel, 0),
    OPERATION("tenure_free", a_kernels_block, free_on_the_host, check_freed_and_shrink,
              NEVER_FAILS),
    OPERATION("tenure_synchronize", a_pending_free, synchronize, check_empty_and_shrink, TIDIES),
    OPERATION("tenure_alloc_with", a_context, allocate_for_a_kernel, free_the_offer_in_a_kernel, 0),
    OPERATION("", blocks_of_many_sizes, grow_offer_free_and_shrink, free_the_rest_in_a_kernel,
              WORKLOAD),
    {0}};

/* ---- Clones --------------------------------------------------------------------------------- */

typedef struct node {
    struct node *next;
    char *name;
    struct node *children;
    size_t child_count;
} node;

static const tenure_type node_type;
static const tenure_field node_fields[] = {
    TENURE_POINTER_FIELD(node, next, &node_type), TENURE_STRING_FIELD(node, name),
    TENURE_ARRAY_FIELD(node, children, &node_type, child_count)};
static const tenure_type node_type = TENURE_TYPE(node, node_fields);

enum { BLOCKS_IN_A_CLONE = 3 };
static unsigned clones_made;
static node children[8];
static node root = {&root, "root", children, COUNT_OF(children)};
static tenure_alloc_options options = {.size = sizeof options};
static void *there, *back;

static tenure_status clone_to_device(void) {
    tenure_status status = tenure_clone_to_device(&there, &root, 1, &node_type, NULL, &options);
    CHECK_EQUAL(!there, status != TENURE_OK);
    clones_made += !status;
    return status;
}

static tenure_status clone_to_host(void) {
    return tenure_clone_to_host(&back, there, 1, &node_type, NULL, NULL);
}

static tenure_status free_clone(void) {
    return tenure_clone_free(there, 1, &node_type, NULL);
}

static void a_clone(void) {
    a_context();
    CHECK_OK(clone_to_device());
}

static void a_clone_in_the_heap(void) {
    options.flags = TENURE_KERNEL_FREE;
    a_clone();
}

/* On the CPU driver the host can read the device's copy in place. Freeing it by a walk would be
 * most of a try's time. */
static void compare_and_free(void) {
    const node *copy = back ? back : there;
    CHECK(copy != &root && copy->next == copy && strcmp(copy->name, "root") == 0 &&
          !copy->children[7].next);
    CHECK_OK(tenure_free(back, NULL));
    CHECK_EQUAL(kernel_stats().live_blocks, options.flags ? BLOCKS_IN_A_CLONE * clones_made : 0);
    CHECK_OK(options.flags ? tenure_heap_clear(0) : tenure_free(there, NULL));
}

static void *rows;
static int64_t offsets[3];

static void some_rows(void) {
    static const tenure_field fields[] = {
        {sizeof(tenure_field), "data", 0, NULL, 1, offsetof(tenure_row, count), 8, 0, 0, 0}};
    static const tenure_type type = TENURE_TYPE(tenure_row, fields);
    a_context();
    tenure_row both[] = {{"ragged", 6}, {" rows", 6}};
    CHECK_OK(tenure_clone_to_device(&rows, both, 2, &type, NULL, NULL));
}

static tenure_status clone_rows(void) {
    return tenure_clone_rows_to_host(&back, offsets, rows, 2, 1, NULL);
}

static void compare_rows_and_free(void) {
    CHECK(offsets[1] == 6 && offsets[2] == 12 && strcmp(back, "ragged rows") == 0);
    CHECK_OK(tenure_free(back, NULL));
    CHECK_OK(tenure_free(rows, NULL));
}

const struct operation clones[] = {
    OPERATION("tenure_clone_rows_to_host", some_rows, clone_rows, compare_rows_and_free, 0),
    OPERATION("tenure_clone_to_device", a_context, clone_to_device, compare_and_free, 0),
    OPERATION("tenure_clone_to_device", a_clone_in_the_heap, clone_to_device, compare_and_free, 0),
    OPERATION("tenure_clone_to_host", a_clone, clone_to_host, compare_and_free, 0),
    OPERATION("tenure_clone_to_host", a_clone_in_the_heap, clone_to_host, compare_and_free, 0),
    OPERATION("tenure_clone_free", a_clone_in_the_heap, free_clone, clear_if_short_of_memory, 0),
    {0}};

/* Allocating and freeing. */
#include "faults/fixture.h"

/* ---- Allocations ---------------------------------------------------------------------------- */

static tenure_status allocate_plainly(void) {
    return tenure_alloc(&block, BLOCK, TENURE_DEVICE, NULL);
}

/* What the first allocation learns about the device, it keeps. */
static void export_and_free_all(void) {
    CHECK_OK(tenure_export((char[TENURE_TOKEN_BYTES]){0}, block, BLOCK));
    use_and_free_all();
}

static tenure_status allocate_device(void) {
    return allocate(BLOCK, TENURE_DEVICE, 0, first);
}

static tenure_status allocate_pages(void) {
    return allocate(6 * MIB, TENURE_DEVICE, 0, first);
}

static tenure_status allocate_classic(void) {
    return allocate(BLOCK, TENURE_DEVICE, TENURE_CLASSIC, first);
}

static tenure_status allocate_host(void) {
    return allocate(BLOCK, TENURE_HOST, 0, NULL);
}

static tenure_status allocate_pinned(void) {
    return allocate(BLOCK, TENURE_PINNED, 0, first);
}

static tenure_status allocate_huge_pages(void) {
    return allocate(BLOCK, TENURE_PINNED, TENURE_HUGE_PAGES, NULL);
}

static tenure_status allocate_write_combined(void) {
    return allocate(BLOCK, TENURE_PINNED, TENURE_WRITE_COMBINED, NULL);
}

static tenure_status allocate_managed(void) {
    return allocate(BLOCK, TENURE_MANAGED, 0, NULL);
}

static tenure_status allocate_shared(void) {
    return allocate(BLOCK, TENURE_SHARED, 0, first);
}

/* The limit is reserved, and every other page is free behind `second`. */
static void scattered_pages(void) {
    a_context();
    CHECK_OK(tenure_set_option("device_limit", "12MiB"));
    for (size_t i = 0; i < 6; i++)
        others[i] = new_block(2 * MIB, TENURE_DEVICE, i % 2 ? first : second);
    for (size_t i = 0; i < 6; i += 2) {
        CHECK_OK(tenure_free(others[i], second));
        others[i] = NULL;
    }
}

static void scattered_slabs(void) {
    CHECK_OK(tenure_set_option("device_backing", "classic"));
    scattered_pages();
}

static struct gate gate;

static void a_full_pool_behind_a_kernel(void) {
    a_context();
    CHECK_OK(tenure_set_option("device_limit", "6MiB"));
    void *all = new_block(6 * MIB, TENURE_DEVICE, second);
    CHECK_OK(tenure_free(new_block(1, TENURE_HOST, first), first));
    gate = gate_close(second, 2);
    CHECK_OK(tenure_free(all, second));
}

static void a_pinned_limit_that_is_freed(void) {
    a_context();
    CHECK_OK(tenure_set_option("pinned_limit", "2MiB"));
    CHECK_OK(tenure_free(new_block(2 * MIB, TENURE_PINNED, second), second));
}

static void a_reset(void) {
    a_context();
    others[0] = new_block_with(BLOCK, TENURE_DEVICE, TENURE_CLASSIC, NULL);
    others[1] = new_block(BLOCK, TENURE_PINNED, NULL);
    CHECK_CUDA(cuda.primary_reset(0));
    a_new_context();
}

#define WITH "tenure_alloc_with"
const struct operation allocations[] = {
    OPERATION("tenure_alloc", NULL, allocate_plainly, export_and_free_all, 0),
    OPERATION(WITH, NULL, allocate_host, use_and_free_all, 0),
    OPERATION(WITH, NULL, allocate_shared, use_and_free_all, 0),
    OPERATION(WITH, a_context, allocate_pages, use_and_free_all, 0),
    OPERATION(WITH, a_context, allocate_classic, use_and_free_all, 0),
    OPERATION(WITH, a_context, allocate_pinned, use_and_free_all, 0),
    OPERATION(WITH, a_context, allocate_huge_pages, use_and_free_all, 0),
    OPERATION(WITH, a_context, allocate_write_combined, use_and_free_all, 0),
    OPERATION(WITH, a_context, allocate_managed, use_and_free_all, 0),
    OPERATION(WITH, scattered_pages, allocate_pages, use_and_free_all, 0),
    OPERATION(WITH, scattered_slabs, allocate_pages, use_and_free_all, 0),
    OPERATION(WITH, a_full_pool_behind_a_kernel, allocate_pages, use_and_free_all, 0),
    OPERATION(WITH, a_pinned_limit_that_is_freed, allocate_pinned, use_and_free_all, 0),
    OPERATION(WITH, a_reset, allocate_classic, use_and_free_all, TIDIES),
    OPERATION(WITH, a_reset, allocate_pinned, use_and_free_all, 0),
    OPERATION(WITH, a_capture, allocate_device, end_graph_and_free_all, 0),
    OPERATION(WITH, a_capture, allocate_shared, end_graph_and_free_all, 0),
    {0}};

/* ---- Frees ---------------------------------------------------------------------------------- */

static tenure_owner owner;
static uint64_t generation;

static void a_block_in_use_on(const CUstream *stream) {
    a_context();
    CHECK_OK(tenure_owner_create(&owner, "solver"));
    tenure_alloc_options options = {
        .size = sizeof options, .owner = owner, .generation = &generation};
    CHECK_OK(tenure_alloc_with(&block, 2 * MIB, TENURE_DEVICE, first, &options));
    gate = gate_close(*stream, GATE_LONG);
    fill(block, 1, OLD, *stream);
}

static void a_use_on_its_stream(void) {
    a_block_in_use_on(&first);
}

static void a_use_on_another(void) {
    a_block_in_use_on(&second);
}

static void a_use_and_no_context(void) {
    a_block_in_use_on(&(CUstream){NULL});
    CHECK_CUDA(cuda.context_set_current(NULL));
}

static tenure_status free_on_its_stream(void) {
    return tenure_free(block, first);
}

static tenure_status free_on_another(void) {
    return tenure_free_exact(block, generation, second);
}

static tenure_status free_on_the_default(void) {
    return tenure_free(block, NULL);
}

static tenure_status free_on_the_unknown(void) {
    return tenure_free(block, TENURE_STREAM_UNKNOWN);
}

static tenure_status release_owner(void) {
    return tenure_owner_release(owner, second);
}

static tenure_status destroy_owner(void) {
    return tenure_owner_destroy(owner, second);
}

static tenure_status record_use(void) {
    return tenure_record_use(block, second);
}

static tenure_status record_default_use(void) {
    return tenure_record_use(block, NULL);
}

static void check_no_early_reuse(void) {
    use_device(0);
    CHECK_EQUAL(info_of(block).state, TENURE_ADDRESS_IDLE);
    void *next = new_block(2 * MIB, TENURE_DEVICE, TENURE_STREAM_UNKNOWN);
    CHECK(next != block);
    CHECK(gate_open(gate));
    CHECK_OK(tenure_free(next, NULL));
}

static void free_and_check_no_early_reuse(void) {
    CHECK_OK(tenure_free(block, first));
    check_no_early_reuse();
}

static tenure_status free_captured(void) {
    void *captured = others[0];
    others[0] = NULL;
    return tenure_free(captured, first);
}

const struct operation frees[] = {
    OPERATION("tenure_free", a_use_on_its_stream, free_on_its_stream, check_no_early_reuse,
              NEVER_FAILS),
    OPERATION("tenure_free_exact", a_use_on_another, free_on_another, check_no_early_reuse,
              NEVER_FAILS),
    OPERATION("tenure_free", a_use_on_another, free_on_the_unknown, check_no_early_reuse,
              NEVER_FAILS),
    OPERATION("tenure_free", a_use_and_no_context, free_on_the_default, check_no_early_reuse,
              NEVER_FAILS),
    OPERATION("tenure_free", a_capture, free_captured, end_graph_and_free_all,
              NEVER_FAILS | FREES_IN_A_CAPTURE),
    OPERATION("tenure_owner_release", a_use_on_another, release_owner, check_no_early_reuse,
              NEVER_FAILS),
    OPERATION("tenure_owner_destroy", a_use_on_another, destroy_owner, check_no_early_reuse,
              NEVER_FAILS),
    OPERATION("tenure_record_use", a_use_on_another, record_use, free_and_check_no_early_reuse, 0),
    OPERATION("tenure_record_use", a_use_and_no_context, record_default_use,
              free_and_check_no_early_reuse, 0),
    {0}};

/* Giving memory back, adopting it, and asking about it and about the system. */
#include "faults/fixture.h"

#include <string.h>

/* Pages that a view maps too, and a slab of each sort. */
static void idle_memory_of_each_kind(void) {
    a_context();
    CHECK_OK(tenure_set_option("device_limit", "6MiB"));
    void *pages[3];
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        pages[i] = new_block(2 * MIB, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(pages[0], NULL));
    CHECK_OK(tenure_free(pages[2], NULL));
    CHECK_OK(tenure_free(new_block(4 * MIB, TENURE_DEVICE, NULL), NULL));
    others[0] = pages[1];
    for (tenure_kind kind = TENURE_HOST; kind <= TENURE_SHARED; kind++)
        CHECK_OK(tenure_free(new_block(BLOCK, kind, NULL), NULL));
}

static void an_idle_page(void) {
    a_device_block();
    CHECK_OK(tenure_free(block, first));
}

static tenure_status lower_the_limit(void) {
    return tenure_set_option("device_limit", "0");
}

static void blocks_of_both_backings(void) {
    a_device_block();
    others[0] = new_block_with(BLOCK, TENURE_DEVICE, TENURE_CLASSIC, NULL);
}

static tenure_status enable_peer(void) {
    return tenure_enable_peer_access(0, 1);
}

static void write_from_the_peer(void) {
    use_device(1);
    fill(block, BLOCK, NEW, NULL);
    fill(others[0], BLOCK, NEW, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    free_all();
}

static tenure_kind foreign_kind;
static unsigned deletions;

static void delete_block(void *address, size_t bytes, void *unused) {
    (void)bytes, (void)unused;
    deletions++;
    CHECK_CUDA(cuda.memory_free(device_address(address)));
}

static void a_foreign_block(void) {
    a_new_context();
    foreign_kind = TENURE_DEVICE;
    block = new_foreign_block(BLOCK);
}

static void a_foreign_managed_block(void) {
    a_context();
    foreign_kind = TENURE_MANAGED;
    CUdeviceptr address;
    CHECK_CUDA(cuda.managed_alloc(&address, BLOCK, CU_MEM_ATTACH_GLOBAL));
    block = (void *)address;
}

static tenure_status adopt(void) {
    return tenure_adopt(block, BLOCK, foreign_kind, delete_block, NULL, NULL);
}

static void check_deleted_once(void) {
    CHECK_EQUAL(deletions, 0);
    free_all();
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(deletions, 1);
}

/* Where the driver does not say, the address is unknown. */
static tenure_status query_foreign(void) {
    tenure_address_info info = {.size = sizeof info};
    tenure_status status = tenure_query(block, &info);
    CHECK(info.state == TENURE_ADDRESS_UNKNOWN ||
          (info.state == TENURE_ADDRESS_FOREIGN && info.kind == foreign_kind));
    return status;
}

static void check_foreign(void) {
    CHECK_EQUAL(info_of(block).state, TENURE_ADDRESS_FOREIGN);
}

static void a_pinned_block_after_a_reset(void) {
    a_context();
    block = new_block(BLOCK, TENURE_PINNED, NULL);
    reset_device();
}

static tenure_status query_own(void) {
    tenure_address_info info = {.size = sizeof info};
    tenure_status status = tenure_query(block, &info);
    CHECK(status || (info.state == TENURE_ADDRESS_LIVE && info.bytes == BLOCK));
    return status;
}

static tenure_owner owner;

static tenure_status create_owner(void) {
    return tenure_owner_create(&owner, "solver");
}

static void destroy_owner(void) {
    CHECK_OK(tenure_owner_destroy(owner, NULL));
}

static void an_owned_slab(void) {
    a_context();
    CHECK_OK(create_owner());
    tenure_alloc_options options = {
        .size = sizeof options, .flags = TENURE_CLASSIC, .owner = owner};
    CHECK_OK(tenure_alloc_with(&block, BLOCK, TENURE_DEVICE, NULL, &options));
}

static tenure_status get_stats(void) {
    tenure_stats stats = {.size = sizeof stats};
    tenure_status status = tenure_get_stats(TENURE_DEVICE, 0, &stats);
    CHECK(status || stats.live_bytes == BLOCK);
    return status;
}

static tenure_status get_owner_stats(void) {
    tenure_stats stats = {.size = sizeof stats};
    tenure_status status = tenure_get_owner_stats(owner, TENURE_DEVICE, 0, &stats);
    CHECK(status || stats.live_bytes == BLOCK);
    return status;
}

static tenure_status get_named_stats(void) {
    tenure_stats stats = {.size = sizeof stats};
    tenure_status status =
        tenure_get_named_stats("nobody's", TENURE_DEVICE, TENURE_ALL_DEVICES, &stats);
    CHECK_EQUAL(stats.live_bytes, 0);
    return status;
}

static void free_nothing(tenure_kind kind, int device, size_t bytes, void *argument) {
    (void)kind, (void)device, (void)bytes, (void)argument;
}

static tenure_status add_handler(void) {
    return tenure_add_pressure_handler(free_nothing, NULL);
}

static void remove_one_handler(void) {
    CHECK_OK(tenure_remove_pressure_handler(free_nothing, NULL));
    CHECK_STATUS(tenure_remove_pressure_handler(free_nothing, NULL), TENURE_INVALID_ARGUMENT);
}

static tenure_status get_driver_info(void) {
    tenure_driver_info info = {.size = sizeof info};
    tenure_status status = tenure_get_driver_info(&info);
    CHECK(status || (info.device_count == 2 && strcmp(info.name, "cpu") == 0));
    return status;
}

static tenure_status get_device_info(void) {
    tenure_device_info info = {.size = sizeof info};
    tenure_status status = tenure_get_device_info(0, &info);
    CHECK(status || (info.total_bytes && info.page_bytes && info.peers == 2));
    return status;
}

static void a_handler(void) {
    a_device_block();
    CHECK_OK(add_handler());
}

static tenure_status read_and_set_books(void) {
    CHECK(*tenure_status_name(TENURE_OK) && tenure_last_error() && *tenure_version());
    CHECK_OK(tenure_get_option(tenure_option_count() - 1,
                               &(tenure_option_info){.size = sizeof(tenure_option_info)}));
    CHECK_OK(tenure_defer_begin());
    CHECK_OK(tenure_defer_end());
    CHECK_OK(tenure_remove_pressure_handler(free_nothing, NULL));
    CHECK_OK(tenure_trace_set_stack_source(NULL, NULL));
    return tenure_reset_peaks();
}

const struct operation upkeep[] = {
    OPERATION("tenure_trim", idle_memory_of_each_kind, tenure_trim, free_all, NEVER_FAILS),
    OPERATION("tenure_set_option", an_idle_page, lower_the_limit, NULL, NEVER_FAILS),
    OPERATION("tenure_enable_peer_access", blocks_of_both_backings, enable_peer,
              write_from_the_peer, 0),
    OPERATION("tenure_enable_peer_access", a_context, enable_peer, NULL, CLOSES_AN_IMPORT),
    OPERATION("tenure_adopt", a_foreign_block, adopt, check_deleted_once, 0),
    OPERATION("tenure_adopt", a_foreign_managed_block, adopt, check_deleted_once, 0),
    OPERATION("tenure_query", a_foreign_block, query_foreign, check_foreign, NEVER_FAILS),
    OPERATION("tenure_query", a_pinned_block_after_a_reset, query_own, use_and_free_all, 0),
    OPERATION("tenure_owner_create", NULL, create_owner, destroy_owner, 0),
    OPERATION("tenure_get_stats", an_owned_slab, get_stats, destroy_owner, 0),
    OPERATION("tenure_get_named_stats", an_owned_slab, get_named_stats, destroy_owner,
              NEEDS_NOTHING),
    OPERATION("tenure_get_owner_stats", an_owned_slab, get_owner_stats, destroy_owner, 0),
    OPERATION("tenure_add_pressure_handler", NULL, add_handler, remove_one_handler, 0),
    OPERATION("tenure_get_driver_info", NULL, get_driver_info, NULL, 0),
    OPERATION("tenure_get_device_info", NULL, get_device_info, NULL, 0),
    OPERATION("tenure_status_name tenure_last_error tenure_version tenure_option_count "
              "tenure_get_option tenure_defer_begin tenure_defer_end tenure_reset_peaks "
              "tenure_remove_pressure_handler tenure_trace_set_stack_source",
              a_handler, read_and_set_books, free_all, NEEDS_NOTHING),
    {0}};

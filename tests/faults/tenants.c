/* Tenants' blocks, and taking them back. */
#include "faults/fixture.h"

static tenure_owner tenant;
static CUgraphExec earlier_graph;

static void a_tenant(void) {
    a_context();
    tenant = new_tenant("library");
}

static tenure_status allocate_as_tenant(void) {
    return alloc_as(tenant, &block, BLOCK, TENURE_DEVICE, first);
}

static void a_tenants_block(void) {
    a_tenant();
    CHECK_OK(allocate_as_tenant());
    CHECK_OK(tenure_record_use(block, NULL));
}

static tenure_status free_tenants_block(void) {
    tenure_status status = tenure_free(block, first);
    block = NULL;
    return status;
}

static void a_tenants_idle_block(void) {
    a_tenants_block();
    CHECK_OK(free_tenants_block());
}

static tenure_status settle(void) {
    return tenure_tenant_settle(tenant, TENURE_DEVICE, 0);
}

static tenure_status trim(void) {
    return tenure_tenant_trim(tenant, TENURE_DEVICE, 0);
}

static tenure_status set_limit(void) {
    return tenure_tenant_set_limit(tenant, 0, GIB, TENURE_BOUND_RESERVED);
}

static tenure_status read_counts(void) {
    tenure_tenant_info info = {.size = sizeof info};
    tenure_status status = tenure_tenant_get_info(tenant, TENURE_DEVICE, TENURE_ALL_DEVICES, &info);
    CHECK_EQUAL(info.used_bytes, BLOCK);
    return status ? status : tenure_tenant_reset_peak(tenant, TENURE_DEVICE, TENURE_ALL_DEVICES);
}

static void a_tenants_capture(void) {
    a_tenant();
    begin_capture(first);
}

static void a_capture_after_another(void) {
    a_tenants_capture();
    CHECK_OK(allocate_as_tenant());
    CHECK_OK(free_tenants_block());
    earlier_graph = end_capture(first);
    begin_capture(first);
}

static void end_both_graphs_and_free_all(void) {
    end_graph_and_free_all();
    CHECK_CUDA(cuda.executable_destroy(earlier_graph));
}

static void a_tenants_temporary(void) {
    a_tenants_capture();
    CHECK_OK(allocate_as_tenant());
}

const struct operation tenants[] = {
    OPERATION("tenure_alloc_with", a_tenant, allocate_as_tenant, use_and_free_all, 0),
    OPERATION("tenure_free", a_tenants_block, free_tenants_block, NULL, NEVER_FAILS),
    OPERATION("tenure_alloc_with", a_tenants_capture, allocate_as_tenant, end_graph_and_free_all,
              0),
    OPERATION("tenure_alloc_with", a_capture_after_another, allocate_as_tenant,
              end_both_graphs_and_free_all, 0),
    OPERATION("tenure_free", a_tenants_temporary, free_tenants_block, end_graph_and_free_all,
              NEVER_FAILS | FREES_IN_A_CAPTURE),
    OPERATION("tenure_tenant_settle", a_tenants_idle_block, settle, NULL, 0),
    OPERATION("tenure_tenant_trim", a_tenants_idle_block, trim, NULL, 0),
    OPERATION("tenure_tenant_set_limit", a_tenant, set_limit, NULL, 0),
    OPERATION("tenure_tenant_get_info tenure_tenant_reset_peak", a_tenants_block, read_counts,
              free_all, NEEDS_NOTHING),
    {0}};

/* A new stream that gets a destroyed one's handle also gets the blocks that a tenant freed there,
 * once the old stream's work has ended. */
#include "late_write.h"

TEST(heir_gets_no_block_that_the_old_stream_still_writes) {
    use_roomy_pool();
    tenure_owner tenant = new_tenant("library");
    CUstream old = new_stream(), writer = new_stream();
    void *block = new_block_of(tenant, LARGE, TENURE_DEVICE, old);
    struct gate gate = free_behind_late_write(block, LARGE, old);
    CHECK_CUDA(cuda.stream_destroy(old));

    /* On a GPU the heir's own work can queue behind the old stream's, so another stream writes. */
    CUstream heir = new_stream_with_handle(old);
    check_write_misses(gate, new_block_of(tenant, LARGE, TENURE_DEVICE, heir), LARGE, writer);
}

TEST(heir_gets_the_blocks_though_a_busy_stream_has_the_old_timeline) {
    use_roomy_pool();
    tenure_owner tenant = new_tenant("library");
    CUstream old = new_stream(), stranger = new_stream();
    make_next_to_be_rebound(old);
    void *block = new_block_of(tenant, LARGE, TENURE_DEVICE, old);
    CHECK_OK(tenure_free(block, old));
    CHECK_OK(tenure_synchronize(old));
    struct gate gate = free_behind_late_write(device_block(SMALL, stranger), SMALL, stranger);
    CHECK_CUDA(cuda.stream_destroy(old));

    CHECK(new_block_of(tenant, LARGE, TENURE_DEVICE, new_stream_with_handle(old)) == block);
    CHECK(gate_open(gate));
}

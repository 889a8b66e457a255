/* A process that has UCX or MPI in it gets device memory that those can send. */
#include "stand_in/unchanged.h"

#include <dlfcn.h>
#include <stdlib.h>

static void *load(const char *name) {
    void *library = dlopen(name, RTLD_NOW);
    CHECK(library);
    return library;
}

/* The driver's own answer, which is what a transport gets where there is no stand-in. */
static bool is_classic(void *block) {
    PFN_cuPointerGetAttribute_v4000 ask = through_stand_in()
                                              ? find_behind_stand_in("cuPointerGetAttribute")
                                              : (void *)cuda.pointer_attribute;
    unsigned capable = 0;
    CHECK_CUDA(ask(&capable, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, (uintptr_t)block));
    return capable;
}

static bool next_block_is_classic(tenure_owner owner, size_t bytes) {
    void *block = owner ? new_block_of(owner, bytes, TENURE_DEVICE, NULL)
                        : new_block(bytes, TENURE_DEVICE, NULL);
    bool classic = is_classic(block);
    CHECK_OK(tenure_free(block, NULL));
    return classic;
}

TEST(ucx_gets_classic_memory) {
    load("./libucp-0123abcd.so");
    use_device(0);
    CHECK(next_block_is_classic(0, 200 * MIB));
    CHECK(next_block_is_classic(new_tenant("library"), KIB));
    CHECK_STATUS(tenure_set_option("device_backing", "mapped"), TENURE_INVALID_OPTION);
    check_all_returned();
}

TEST(user_can_insist_on_pages) {
    load("./libucp-0123abcd.so");
    CHECK_OK(tenure_set_option("device_backing", "mapped"));
    use_device(0);
    CHECK(!next_block_is_classic(0, MIB));
}

TEST(idle_pages_are_not_used_once_ucx_has_come) {
    use_device(0);
    tenure_owner tenant = new_tenant("library");
    for (int round = 0; round < 3; round++)
        CHECK(!next_block_is_classic(tenant, KIB) && !next_block_is_classic(0, 8 * MIB));
    void *old = new_block_of(tenant, KIB, TENURE_DEVICE, NULL);
    load("./libucp-0123abcd.so");
    CHECK_OK(tenure_set_option("device_backing", "auto"));
    CHECK(next_block_is_classic(tenant, KIB));
    CHECK_OK(tenure_free(old, NULL));
    for (int round = 0; round < 3; round++)
        CHECK(next_block_is_classic(tenant, KIB) && next_block_is_classic(0, 8 * MIB));
    check_all_returned();
}

TEST(mpi_that_is_only_linked_keeps_the_pages) {
    CHECK(!unsetenv("SLURM_PROCID"));
    load("./libmpi_for_tests.so");
    use_device(0);
    CHECK(!next_block_is_classic(0, MIB));
}

TEST(rank_of_an_mpi_job_gets_classic_memory) {
    CHECK(!setenv("PMIX_RANK", "0", 1));
    load("./libmpi_for_tests.so");
    use_device(0);
    CHECK(next_block_is_classic(0, MIB));
}

TEST(rank_under_mpirun_gets_it_before_it_loads_mpi) {
    CHECK(!setenv("OMPI_COMM_WORLD_SIZE", "2", 1));
    use_device(0);
    CHECK(next_block_is_classic(0, MIB));
}

TEST(rank_of_another_launcher_gets_it_early_only_without_the_stand_in) {
    CHECK(!setenv("PMI_RANK", "1", 1));
    use_device(0);
    CHECK_EQUAL(next_block_is_classic(0, MIB), !through_stand_in());
}

TEST(one_of_several_slurm_tasks_gets_it_early_only_without_the_stand_in) {
    CHECK(!setenv("SLURM_STEP_NUM_TASKS", "2", 1));
    use_device(0);
    CHECK_EQUAL(next_block_is_classic(0, MIB), !through_stand_in());
}

TEST(only_task_of_a_slurm_step_keeps_the_pages) {
    CHECK(!setenv("SLURM_STEP_NUM_TASKS", "1", 1));
    use_device(0);
    CHECK(!next_block_is_classic(0, MIB));
}

TEST(heap_keeps_its_pages_beside_ucx) {
    load("./libucp-0123abcd.so");
    use_device(0);
    CHECK(next_block_is_classic(0, MIB));
    tenure_heap heap;
    CHECK_OK(tenure_heap_resize(&heap, 0, 8 * MIB));
    reset_device();
    CHECK_OK(tenure_check());
}

static PFN_cuMemAlloc_v3020 go_on_allocating;
static PFN_cuMemFree_v3020 go_on_freeing;
static size_t bytes_seen;

static CUresult see_alloc(CUdeviceptr *block, size_t bytes) {
    CUresult result = go_on_allocating(block, bytes);
    bytes_seen += result ? 0 : bytes;
    return result;
}

static CUresult see_free(CUdeviceptr block) {
    CUdeviceptr start = 0;
    size_t bytes = 0;
    CHECK_CUDA(cuda.memory_range(&start, &bytes, block));
    CHECK_EQUAL(start, block);
    bytes_seen -= bytes;
    return go_on_freeing(block);
}

TEST(patched_stand_in_shows_ucx_all_device_memory) {
    void *(*patch)(void *, void *) = dlsym(load("./libucp-0123abcd.so"), "mock_patch");
    use_device(0);
    void *stand_in = load("libcuda.so.1");
    CHECK((go_on_allocating = patch(dlsym(stand_in, "cuMemAlloc_v2"), see_alloc)));
    CHECK((go_on_freeing = patch(dlsym(stand_in, "cuMemFree_v2"), see_free)));

    CUdeviceptr plain = new_plain(4 * MIB), other = new_plain(2 * MIB);
    CUdeviceptr ordered = new_ordered(MIB, NULL);
    CHECK(!is_served(plain) && !is_served(ordered));
    CHECK_CUDA(cuda.free_async(ordered, NULL));
    CHECK_EQUAL(bytes_seen, 6 * MIB);
    CHECK_EQUAL(live_bytes_of("program"), 6 * MIB);
    void *tensor = new_block_of(new_tenant("library"), 100 * MIB, TENURE_DEVICE, NULL);
    CHECK_EQUAL(bytes_seen, 106 * MIB);
    CHECK_EQUAL(live_bytes_of("program"), 6 * MIB);

    CHECK_CUDA(cuda.memory_free(plain));
    CHECK_OK(tenure_free((void *)other, NULL));
    CHECK_OK(tenure_free(tensor, NULL));
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(bytes_seen, 0);
}

/* Memory that the host can touch: what can be registered, and what becomes of it. */
#include "pages.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/vfs.h>
#include <unistd.h>

enum {
    EVERYWHERE = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP,
    READ_ONLY = EVERYWHERE | CU_MEMHOSTREGISTER_READ_ONLY,
    WRITABLE = PROT_READ | PROT_WRITE,
    NOBODY = 65534
};

static char *map_file(int file, int protection, int flags) {
    char *start = mmap(NULL, MIB, protection, flags, file, 0);
    CHECK(start != MAP_FAILED);
    return start;
}

static char *map_private(int protection) {
    return map_file(-1, protection, MAP_PRIVATE | MAP_ANONYMOUS);
}

static CUresult try_register(void *start, unsigned flags) {
    CUresult result = cuda.host_register(start, MIB, flags);
    if (result == CUDA_SUCCESS)
        CHECK_CUDA(cuda.host_unregister(start));
    return result;
}

static bool is_known(const void *address) {
    unsigned type = 0;
    return cuda.pointer_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                  device_address(address)) == CUDA_SUCCESS;
}

static void check_extent(const char *inside, const char *start, size_t bytes) {
    CUdeviceptr address = device_address(inside);
    CUdeviceptr starts[2] = {0};
    size_t sizes[2] = {0};
    CHECK_CUDA(cuda.pointer_attribute(&starts[0], CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address));
    CHECK_CUDA(cuda.pointer_attribute(&sizes[0], CU_POINTER_ATTRIBUTE_RANGE_SIZE, address));
    CHECK_CUDA(cuda.memory_range(&starts[1], &sizes[1], address));
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        CHECK_EQUAL(starts[i], device_address(start));
        CHECK_EQUAL(sizes[i], bytes);
    }
}

TEST(unaligned_registration_is_reported_to_the_byte) {
    use_device(0);
    char *start = map_private(WRITABLE) + 5000;
    CHECK_CUDA(cuda.host_register(start, 10001, EVERYWHERE));
    check_extent(start, start, 10001);
    check_extent(start + 10000, start, 10001);
    CHECK(!is_known(start - 1));
    CHECK(!is_known(start + 10001));
}

TEST(copy_that_starts_unregistered_may_enter_or_cross_a_registration) {
    use_device(0);
    char *host = map_private(WRITABLE);
    CUdeviceptr block = new_mapping(PAGE);
    CHECK_CUDA(cuda.host_register(host + 5000, 10001, EVERYWHERE));
    const struct {
        size_t offset;
        size_t bytes;
    } copies[] = {{0, 6000}, {4990, 20}, {4990, 20000}, {15001, 100}, {0, MIB}};
    for (size_t i = 0; i < COUNT_OF(copies); i++) {
        char *start = host + copies[i].offset;
        size_t bytes = copies[i].bytes;
        memset(start, (int)i + 1, bytes);
        CHECK_CUDA(cuda.copy(block, device_address(start), bytes));
        memset(start, 0, bytes);
        CHECK_CUDA(cuda.copy(device_address(start), block, bytes));
        CHECK_EQUAL(start[0], i + 1);
        CHECK(memcmp(start, start + 1, bytes - 1) == 0);
    }
}

TEST(registration_needs_the_access_that_it_grants) {
    use_device(0);
    char *readable = map_private(PROT_READ);
    CHECK_RESULT(try_register(readable, EVERYWHERE), CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(try_register(readable, READ_ONLY));
    CHECK_RESULT(try_register(map_private(PROT_NONE), READ_ONLY), CUDA_ERROR_INVALID_VALUE);
    char *holed = map_private(WRITABLE);
    CHECK_EQUAL(munmap(holed + MIB / 2, (size_t)getpagesize()), 0);
    CHECK_RESULT(try_register(holed, EVERYWHERE), CUDA_ERROR_INVALID_VALUE);
}

TEST(mapping_past_the_end_of_its_file_is_refused) {
    use_device(0);
    int file = memfd_create("test", 0);
    CHECK_EQUAL(ftruncate(file, MIB / 2), 0);
    CHECK_RESULT(try_register(map_file(file, WRITABLE, MAP_SHARED), EVERYWHERE),
                 CUDA_ERROR_INVALID_VALUE);
}

TEST(read_only_registration_is_a_source_but_no_target) {
    use_device(0);
    char *host = memset(map_private(WRITABLE), 5, MIB);
    CUdeviceptr block = new_mapping(PAGE);
    CHECK_CUDA(cuda.host_register(host, MIB, READ_ONLY));
    CHECK_CUDA(cuda.copy(block, device_address(host), MIB));
    CHECK_RESULT(cuda.copy_async(device_address(host), block, MIB, NULL), CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(cuda.set_bytes_async(device_address(host), 1, MIB, NULL),
                 CUDA_ERROR_INVALID_VALUE);
    CHECK_FILLED((void *)block, MIB, 5);
}

TEST(shared_memory_of_every_kind_registers) {
    use_device(0);
    int files[] = {memfd_create("test", 0), open("/dev/shm", O_TMPFILE | O_RDWR, 0600)};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        CHECK_EQUAL(ftruncate(files[i], MIB), 0);
        CHECK_CUDA(try_register(map_file(files[i], WRITABLE, MAP_SHARED), EVERYWHERE));
    }
    int segment = shmget(IPC_PRIVATE, MIB, 0600);
    void *attached = shmat(segment, NULL, 0);
    CHECK_EQUAL(shmctl(segment, IPC_RMID, NULL), 0);
    CHECK_CUDA(try_register(attached, EVERYWHERE));
}

TEST(disk_file_registers_unless_the_device_could_write_to_it) {
    use_device(0);
    char name[] = "registered-XXXXXX";
    int file = mkstemp(name);
    struct statfs system;
    CHECK(file >= 0 && unlink(name) == 0 && fstatfs(file, &system) == 0);
    if (system.f_type == TMPFS_MAGIC)
        skip("the working directory is not on a disk");
    CHECK_EQUAL(ftruncate(file, MIB), 0);
    CHECK_RESULT(try_register(map_file(file, WRITABLE, MAP_SHARED), EVERYWHERE),
                 CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(try_register(map_file(file, WRITABLE, MAP_PRIVATE), EVERYWHERE));
    CHECK_CUDA(try_register(map_file(file, PROT_READ, MAP_SHARED), READ_ONLY));
}

TEST(locked_memory_limit_does_not_stop_pinning) {
    struct rlimit limit = {0, 0};
    CHECK_EQUAL(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    use_device(0);
    if (geteuid() == 0)
        CHECK_EQUAL(seteuid(NOBODY), 0);
    void *block = NULL;
    CHECK_CUDA(try_register(map_private(WRITABLE), EVERYWHERE));
    CHECK_CUDA(cuda.host_alloc(&block, 64 * MIB, 0));
    CHECK_EQUAL(seteuid(getuid()), 0);
}

TEST(portable_registration_ends_from_any_context_or_with_its_own) {
    use_device(0);
    char *host = map_private(WRITABLE);
    CUcontext owner = new_context(0);
    for (int round = 0; round < 2; round++) {
        CHECK_CUDA(cuda.context_push(owner));
        CHECK_CUDA(cuda.host_register(host, MIB, EVERYWHERE));
        CHECK_CUDA(cuda.context_pop(&owner));
        CHECK_RESULT(try_register(host, EVERYWHERE), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        CHECK_CUDA(round == 0 ? cuda.host_unregister(host) : cuda.context_destroy(owner));
        CHECK_RESULT(cuda.host_unregister(host), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    }
    CHECK_CUDA(cuda.host_register(host, MIB, EVERYWHERE));
    fill_now(device_address(host), MIB, 1);
    CHECK_EQUAL(host[MIB - 1], 1);
}

TEST(kernels_reach_a_registration_at_its_own_address) {
    use_device(0);
    CHECK_EQUAL(attribute_of_device(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
                1);
    char *host = map_private(WRITABLE);
    CUdeviceptr mapped = 0;
    CHECK_CUDA(cuda.host_register(host, MIB, EVERYWHERE));
    CHECK_CUDA(
        cuda.pointer_attribute(&mapped, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, device_address(host)));
    CHECK_EQUAL(mapped, device_address(host));
}

TEST(host_writes_managed_memory_while_a_kernel_runs) {
    use_device(0);
    CHECK_EQUAL(attribute_of_device(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS), 1);
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.managed_alloc(&block, KIB, CU_MEM_ATTACH_GLOBAL));
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    memset((void *)block, 5, KIB);
    CHECK(gate_open(gate));
    CHECK_FILLED((void *)block, KIB, 5);
}

TEST(write_combined_block_serves_every_context_until_its_own_dies) {
    CUcontext owner = new_context(0);
    unsigned asked =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    unsigned flags = 0;
    void *block = NULL;
    CHECK_CUDA(cuda.context_set_current(owner));
    CHECK_CUDA(cuda.host_alloc(&block, MIB, asked));
    CHECK_CUDA(cuda.host_flags(&flags, block));
    CHECK_EQUAL(flags, asked);
    use_device(0);
    memset(block, 2, MIB);
    CUdeviceptr target = new_mapping(PAGE);
    CHECK_CUDA(cuda.copy(target, device_address(block), MIB));
    CHECK_FILLED((void *)target, MIB, 2);
    CHECK_CUDA(cuda.context_destroy(owner));
    CHECK(!is_known(block));
}

TEST(managed_block_serves_both_sides_until_its_context_dies) {
    use_device(0);
    CHECK_EQUAL(attribute_of_device(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY), 1);
    CUdeviceptr freed = 0;
    CUdeviceptr block = 0;
    unsigned managed = 0;
    CHECK_CUDA(cuda.managed_alloc(&freed, MIB, CU_MEM_ATTACH_GLOBAL));
    CHECK_CUDA(cuda.managed_alloc(&block, 1000, CU_MEM_ATTACH_GLOBAL));
    CHECK_CUDA(cuda.memory_free(freed));
    CHECK(!is_known((void *)freed));
    CHECK_CUDA(cuda.pointer_attribute(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, block + 1));
    CHECK_EQUAL(managed, 1);
    char *host = (char *)block;
    check_extent(host + 1, host, 1000);
    fill_now(block, 1000, 3);
    CHECK_EQUAL(host[999], 3);
    memset(host, 4, 1000);
    CHECK_FILLED(host, 1000, 4);
    CHECK_CUDA(cuda.primary_reset(0));
    CHECK(!is_known(host));
}

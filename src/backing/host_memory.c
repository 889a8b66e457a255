#include "backing/host_memory.h"

#include "backing/control_group.h"
#include "backing/host_frames.h"
#include "backing/kernel_file.h"
#include "backing/numa.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

size_t host_total_bytes(enum swap swap) {
    struct sysinfo machine = {0};
    sysinfo(&machine);
    return ((size_t)machine.totalram + (swap == WITH_SWAP ? machine.totalswap : 0)) *
           machine.mem_unit;
}

size_t host_available_bytes(enum swap swap) {
    uint64_t kibibytes =
        kernel_file_number("/proc", "meminfo", "MemAvailable:", host_total_bytes(NO_SWAP) / KIB);
    uint64_t bytes = smaller(kibibytes * KIB, numa_room());
    if (swap == WITH_SWAP)
        bytes += kernel_file_number("/proc", "meminfo", "SwapFree:", 0) * KIB;
    return smaller(bytes, control_group_room());
}

size_t host_pinnable_bytes(struct context *context) {
    (void)context;
    return host_available_bytes(NO_SWAP) + host_frames_stocked_bytes();
}

tenure_status host_check_available(size_t bytes, enum swap swap) {
    size_t available = host_available_bytes(swap);
    if (bytes > available && host_frames_stocked_bytes()) {
        host_frames_empty_stocks();
        available = host_available_bytes(swap);
    }
    if (bytes <= available)
        return TENURE_OK;
    return fail(TENURE_OUT_OF_MEMORY,
                "%s of host memory is needed, but only %s is available. Free memory, or %s",
                SIZE_TEXT(bytes), SIZE_TEXT(available),
                numa_room() < bytes ? "bind the process to more NUMA nodes"
                                    : "raise the container's limit");
}

size_t host_page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

tenure_status host_reserve(size_t bytes, size_t alignment, uintptr_t *address) {
    alignment = larger(alignment, host_page_bytes());
    char *mapped = mmap(NULL, bytes + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return fail(TENURE_OUT_OF_MEMORY, "cannot reserve %s of addresses; check `ulimit -v`",
                    SIZE_TEXT(bytes));
    *address = round_up((uintptr_t)mapped, alignment);
    size_t head = *address - (uintptr_t)mapped;
    if (head)
        munmap(mapped, head);
    munmap(mapped + head + bytes, alignment - head);
    return TENURE_OK;
}

CUresult host_pin(uintptr_t address, size_t bytes, bool read_only) {
    return cuda.host_register((void *)address, bytes,
                              CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                                  (read_only ? CU_MEMHOSTREGISTER_READ_ONLY : 0));
}

tenure_status host_fail_to_pin(CUresult result, const char *call, size_t bytes) {
    error_set("cannot pin %s: %s failed with %s", SIZE_TEXT(bytes), call,
              driver_result_name(result));
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY &&
        (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_OPERATING_SYSTEM))
        error_append(". The locked-memory limit is %s; raise it with `ulimit -l`",
                     SIZE_TEXT(limit.rlim_cur));
    return result == CUDA_ERROR_OUT_OF_MEMORY ? TENURE_OUT_OF_MEMORY : TENURE_DRIVER_ERROR;
}

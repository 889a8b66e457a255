#include "support/harness.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct cuda_calls cuda;
struct cpu_controls cpu;

static PFN_cuGetProcAddress_v12000 get_proc_address;

bool on_cpu_driver(void) {
    const char *name = getenv("TENURE_DRIVER");
    return name && strcmp(name, "cpu") == 0;
}

bool fences_are_ignored(void) {
    return on_cpu_driver() && getenv("TENURE_TEST_IGNORE_FENCES");
}

/* Searches upwards from the program, as a sanitizer's dlopen() ignores the program's run path. */
static const char *find_built(const char *name) {
    static char path[2 * PATH_MAX];
    char folder[PATH_MAX] = "";
    CHECK(readlink("/proc/self/exe", folder, sizeof folder - 1) > 0);
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        snprintf(path, sizeof path, "%s/%s", folder, name);
        if (access(path, F_OK) == 0)
            return path;
    }
    FAIL("%s is in no folder above this program", name);
}

static void *open_or_fail(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        FAIL("%s", dlerror());
    return library;
}

static void *open_cpu_library(void) {
    return open_or_fail(find_built("libtenure_cpu_driver.so"));
}

bool through_stand_in(void) {
    return getenv("TENURE_TEST_STAND_IN");
}

static void *driver_behind;

static void note_drivers_path(void *path) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    struct link_map *map;
    if (driver && !dlinfo(driver, RTLD_DI_LINKMAP, &map))
        snprintf(path, PATH_MAX, "%s", map->l_name);
}

/* A child looks, since the stand-in serves no process that has loaded NVIDIA's driver before it. */
static const char *find_driver(void) {
    if (on_cpu_driver()) {
        open_cpu_library();
        return find_built("libtenure_cpu_driver.so");
    }
    char *path = mmap(NULL, PATH_MAX, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(path != MAP_FAILED && run_in_child(note_drivers_path, path) == 0);
    if (!*path)
        skip("no CUDA driver");
    return path;
}

/* Its folder of links is needed only while it is being loaded, and when it loads Tenure. */
static void *open_stand_in(const char *driver) {
    char folder[] = "/tmp/tenure-test-XXXXXX";
    char own[sizeof folder + NAME_MAX], behind[sizeof folder + NAME_MAX];
    CHECK(mkdtemp(folder));
    snprintf(own, sizeof own, "%s/libcuda.so.1", folder);
    snprintf(behind, sizeof behind, "%s/libtenure_driver.so", folder);
    char *target = realpath(driver, NULL);
    CHECK(target && symlink(target, behind) == 0);
    free(target);
    CHECK_EQUAL(symlink(find_built("libtenure_stand_in.so"), own), 0);
    void *stand_in = open_or_fail(own);
    driver_behind = open_or_fail(behind);
    open_or_fail(find_built("libtenure.so.0"));
    CHECK(unlink(own) == 0 && unlink(behind) == 0 && rmdir(folder) == 0);
    return stand_in;
}

void load_cpu_controls(void) {
    void *library = open_cpu_library();
#define LOAD_CONTROL(name)                                                                         \
    cpu.name = (__typeof__(cpu.name))dlsym(library, "tenure_cpu_" #name);                          \
    CHECK(cpu.name);
    CPU_CONTROLS(LOAD_CONTROL)
    cpu.ignore_fences(fences_are_ignored());
}

void *find_driver_call(const char *name, int version) {
    void *function = NULL;
    CUresult result = get_proc_address(name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
    return result == CUDA_SUCCESS ? function : NULL;
}

void *find_per_thread_call(const char *name, int version) {
    void *function = NULL;
    CHECK_CUDA(get_proc_address(name, &function, version,
                                CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL));
    return function;
}

static void load_calls(void) {
    void *library = through_stand_in() ? open_stand_in(find_driver())
                    : on_cpu_driver()  ? open_cpu_library()
                                       : dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        skip("no CUDA driver");
    get_proc_address = (PFN_cuGetProcAddress_v12000)dlsym(library, "cuGetProcAddress_v2");
    if (!get_proc_address)
        skip("the CUDA driver is older than 12.0");
#define LOAD_CALL(function, name, version, suffix)                                                 \
    cuda.function = (PFN_##name##_v##version)find_driver_call(#name, version);
    CPU_CALLS(LOAD_CALL)
}

void load_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_calls);
}

void open_driver(void) {
    load_driver();
    CUresult result = cuda.init(0);
    if (!on_cpu_driver() && (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY))
        skip("no GPU");
    CHECK_CUDA(result);
}

const char *result_name(CUresult result) {
    const char *name = NULL;
    if (cuda.error_name)
        cuda.error_name(result, &name);
    return name ? name : "an unknown result";
}

void require_cpu_driver(void) {
    if (!on_cpu_driver())
        skip("needs the CPU driver");
    open_driver();
}

void require_devices(int count) {
    open_driver();
    int present = 0;
    CHECK_CUDA(cuda.device_count(&present));
    if (present < count)
        skip("needs more GPUs");
}

CUcontext use_device(int device) {
    require_devices(device + 1);
    CUcontext context = NULL;
    CHECK_CUDA(cuda.primary_retain(&context, device));
    CHECK_CUDA(cuda.context_set_current(context));
    return context;
}

CUcontext new_context(int device) {
    require_devices(device + 1);
    CUcontext context = NULL;
    CHECK_CUDA(cuda.context_create(&context, 0, device));
    CHECK_CUDA(cuda.context_pop(&context));
    return context;
}

CUcontext current_context(void) {
    CUcontext context = NULL;
    CHECK_CUDA(cuda.context_current(&context));
    return context;
}

int attribute_of_device(CUdevice_attribute attribute) {
    int value = 0;
    CHECK_CUDA(cuda.device_attribute(&value, attribute, 0));
    return value;
}

bool primary_is_active(int device) {
    unsigned flags = 0;
    int active = 0;
    CHECK_CUDA(cuda.primary_state(device, &flags, &active));
    return active;
}

CUstream new_stream(void) {
    CUstream stream = NULL;
    CHECK_CUDA(cuda.stream_create(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUevent new_event(void) {
    CUevent event = NULL;
    CHECK_CUDA(cuda.event_create(&event, CU_EVENT_DISABLE_TIMING));
    return event;
}

void fill(void *block, size_t bytes, uint8_t value, CUstream stream) {
    CHECK_CUDA(cuda.set_bytes_async(device_address(block), value, bytes, stream));
}

void read_back(void *target, const void *source, size_t bytes) {
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.copy_async(device_address(target), device_address(source), bytes, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_CUDA(cuda.stream_destroy(stream));
}

void *find_behind_stand_in(const char *symbol) {
    void *(*find_original)(const char *) = find_driver_call("tenure_find_original", 12000);
    CHECK(find_original);
    return find_original(symbol);
}

void *driver_behind_stand_in(void) {
    CHECK(driver_behind);
    return driver_behind;
}

void *find_in_drivers_file(const char *symbol) {
    return dlsym(driver_behind_stand_in(), symbol);
}

void simulate_devices(const char *count, const char *peer_group) {
    setenv("TENURE_CPU_DEVICES", count, 1);
    setenv("TENURE_CPU_PEER_GROUP", peer_group, 1);
    setenv("TENURE_CPU_MEMORY", "1GiB", 1);
}

#include "driver/driver.h"

#include "base/options.h"
#include "base/thread.h"
#include "driver/behind.h"
#include "driver/gated_calls.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { OLDEST_VERSION = 12000 };
enum need { OPTIONAL, REQUIRED };

struct library {
    char path[PATH_MAX];
    void *handle, *front;
    int version;
    struct driver_calls calls;
};

/* Each is filled once, under the lock. */
static struct library libraries[DRIVER_CPU + 1];
static _Atomic bool tried[DRIVER_CPU + 1], loaded[DRIVER_CPU + 1];
static const struct library *started;

struct driver_calls driver_table;
_Atomic bool driver_ready;
static _Atomic unsigned initialisations; /* that have succeeded or are under way */
static _Atomic bool forked;

/* It is never held across dlopen() or cuInit(). Those wait for the loader, which may be running a
 * constructor that allocates. So threads that start the driver at once each do all of the work. */
STATIC_LOCK(start_lock, LOCK_DRIVER)

static char cpu_path[PATH_MAX];
static _Atomic bool cpu_path_is_known;

/* A child that is forked in the middle of a dlopen() can crash in its own. So forks and the loading
 * of the driver take turns. Either may hold a lock that the other needs, so neither waits long. */
enum { TURN_MILLISECONDS = 1000 };
static _Atomic unsigned loads, forks;

static void before_fork(void) {
    forks++;
    uint64_t end = clock_milliseconds() + TURN_MILLISECONDS;
    for (unsigned round = 0; loads && clock_milliseconds() < end;)
        back_off(&round);
}

static void begin_load(void) {
    uint64_t end = clock_milliseconds() + TURN_MILLISECONDS;
    for (unsigned round = 0;; back_off(&round)) {
        loads++;
        if (!forks || clock_milliseconds() >= end)
            return;
        loads--;
    }
}

static void after_fork_in_parent(void) {
    forks--;
}

static void after_fork_in_child(void) {
    loads = forks = 0;
    atomic_store(&forked, atomic_load(&initialisations) != 0);
    atomic_store(&driver_ready, false);
}

AT_LOAD(watch_forks) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* The CPU driver lies beside this library. */
static void locate_cpu_driver(char path[PATH_MAX]) {
    char own[PATH_MAX];
    Dl_info info;
    const char *slash = NULL;
    if (dladdr(libraries, &info) && realpath(info.dli_fname, own))
        slash = strrchr(own, '/');
    (void)snprintf(path, PATH_MAX, "%.*slibtenure_cpu_driver.so",
                   slash ? (int)(slash + 1 - own) : 0, own);
}

/* Before the program can call chdir(). */
__attribute__((constructor)) static void note_cpu_path(void) {
    locate_cpu_driver(cpu_path);
    store_release(&cpu_path_is_known, true);
}

static void choose_path(uint64_t choice, char path[PATH_MAX]) {
    if (choice == DRIVER_CPU && !load_acquire(&cpu_path_is_known))
        locate_cpu_driver(path);
    else
        (void)snprintf(path, PATH_MAX, "%s", choice == DRIVER_CPU ? cpu_path : "libcuda.so.1");
}

static tenure_status find_calls(struct library *library, PFN_cuGetProcAddress_v12000 find) {
    static const struct {
        size_t offset;
        const char *name;
        int version;
        enum need need;
    } wanted[] = {
#define DESCRIBE(field, name, version, need)                                                       \
    {offsetof(struct driver_calls, field), #name, version, need},
        DRIVER_CALLS(DESCRIBE)
#undef DESCRIBE
    };
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        void *call = NULL;
        if (wanted[i].version > library->version ||
            find(wanted[i].name, &call, wanted[i].version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, NULL))
            call = NULL;
        if (!call && wanted[i].need == REQUIRED)
            return fail(TENURE_NO_DRIVER, "%s has no %s; install a current NVIDIA driver",
                        library->path, wanted[i].name);
        memcpy((char *)&library->calls + wanted[i].offset, &call, sizeof call);
    }
    return TENURE_OK;
}

/* The driver behind the library, if that is the stand-in; else NULL. */
static void *look_behind(void *handle) {
    void *(*driver)(void) = handle ? dlsym(handle, "tenure_stand_in_driver") : NULL;
    return driver ? driver() : NULL;
}

static void *find_libcuda(void) {
    return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
}

/* Tenure's own calls must not come back to it through the stand-in. A program that has a CPU driver
 * behind that must share it with Tenure, whichever copy lies beside this library. */
static void *open_handle(uint64_t choice, const char *path) {
    void *behind = choice == DRIVER_CPU ? look_behind(find_libcuda()) : NULL;
    if (behind && dlsym(behind, "tenure_cpu_calls"))
        return behind;
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    return (behind = look_behind(handle)) ? behind : handle;
}

static tenure_status open_library(uint64_t choice, struct library *library) {
    choose_path(choice, library->path);
    void *handle = library->handle = open_handle(choice, library->path);
    if (!handle)
        return fail(TENURE_NO_DRIVER, "cannot load the CUDA driver (%s). %s", dlerror(),
                    choice == DRIVER_CPU
                        ? "The CPU driver belongs in the same folder as libtenure.so"
                        : "Install NVIDIA's driver, or set TENURE_DRIVER=cpu to simulate a GPU");

    void *front = find_libcuda();
    library->front = front == handle || look_behind(front) == handle ? front : NULL;

    PFN_cuDriverGetVersion_v2020 get_version = dlsym(handle, "cuDriverGetVersion");
    PFN_cuGetProcAddress_v12000 find = dlsym(handle, "cuGetProcAddress_v2");
    if (!get_version || get_version(&library->version))
        return fail(TENURE_NO_DRIVER,
                    "%s is a stub or is broken: it does not give its version. Install NVIDIA's "
                    "driver, or set TENURE_DRIVER=cpu to simulate a GPU",
                    library->path);
    if (library->version < OLDEST_VERSION || !find)
        return fail(TENURE_NO_DRIVER,
                    "the driver is too old: it supports CUDA %d.%d, and Tenure needs 12.0. Install "
                    "NVIDIA's driver 525 or later",
                    library->version / 1000, library->version % 1000 / 10);
    original_call *original = NULL;
    if (!find(WAY_BEHIND_STAND_IN, (void **)&original, OLDEST_VERSION, 0, NULL) && original)
        find = original("cuGetProcAddress_v2");
    return find_calls(library, find);
}

static tenure_status load(uint64_t choice) {
    if (load_acquire(&loaded[choice]))
        return TENURE_OK;
    struct library library = {0};
    begin_load();
    tenure_status status = open_library(choice, &library);
    loads--;
    if (status)
        return status;
    lock_acquire(&start_lock);
    if (!load_relaxed(&loaded[choice]))
        libraries[choice] = library;
    store_release(&loaded[choice], true);
    lock_release(&start_lock);
    return TENURE_OK;
}

static const char *result_name(const struct driver_calls *calls, CUresult result) {
    const char *name = NULL;
    return calls->error_name(result, &name) == CUDA_SUCCESS && name ? name : "an unknown error";
}

static tenure_status initialise(const struct library *library) {
    atomic_fetch_add(&initialisations, 1);
    CUresult result = library->calls.init(0);
    if (result == CUDA_SUCCESS)
        return TENURE_OK;
    atomic_fetch_sub(&initialisations, 1);
    if (result == CUDA_ERROR_NO_DEVICE)
        return fail(TENURE_NO_DEVICE, "the driver finds no GPU. Check CUDA_VISIBLE_DEVICES, or set "
                                      "TENURE_DRIVER=cpu to simulate one");
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        return fail(TENURE_FORKED,
                    "cuInit failed with CUDA_ERROR_NOT_INITIALIZED, as it does after "
                    "a fork of a process that used CUDA. Spawn the child instead");
    return fail(TENURE_NO_DRIVER, "%s does not start: cuInit failed with %s", library->path,
                result_name(&library->calls, result));
}

static tenure_status start(void) {
    PUT_OFF_CANCELLING();
    while (!driver_is_ready()) {
        uint64_t choice = option_value(OPTION_DRIVER);
        struct library *library = &libraries[choice];
        tenure_status status = load(choice);
        if (status || (status = initialise(library)))
            return status;
        lock_acquire(&start_lock);
        if (!driver_is_ready() && option_fix(OPTION_DRIVER, choice)) {
            driver_table = library->calls;
            gated_calls_install(&driver_table);
            started = library;
            store_release(&driver_ready, true);
        }
        lock_release(&start_lock);
    }
    return TENURE_OK;
}

tenure_status driver_start(void) {
    if (driver_is_ready())
        return TENURE_OK;
    if (atomic_load(&forked))
        return fail(TENURE_FORKED, "CUDA cannot be used after a fork of a process that used it. "
                                   "Spawn the child instead, or fork before the first use");
    tenure_status status = options_check();
    return status ? status : start();
}

bool driver_was_forked(void) {
    return atomic_load(&forked);
}

bool driver_is_in_use(void) {
    if (driver_is_ready())
        return true;
    if (atomic_load(&forked))
        return false;
    uint64_t choice = option_value(OPTION_DRIVER);
    if (!load_acquire(&tried[choice])) {
        load(choice);
        store_release(&tried[choice], true);
    }
    /* Unlike most calls, this one tells an uninitialised driver from a thread with no context. */
    int count;
    return load_acquire(&loaded[choice]) &&
           libraries[choice].calls.device_count(&count) == CUDA_SUCCESS &&
           driver_start() == TENURE_OK;
}

const char *driver_name(void) {
    return !started ? "none" : started == &libraries[DRIVER_CPU] ? "cpu" : "cuda";
}

const char *driver_library(void) {
    return started->path;
}

const void *driver_handle(void) {
    return started->handle;
}

void *driver_front(void) {
    return started->front;
}

int driver_version(void) {
    return started->version;
}

const char *driver_result_name(CUresult result) {
    return result_name(&driver_table, result);
}

CUstreamCaptureMode driver_relax(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuda.exchange_capture_mode(&mode);
    return mode;
}

void driver_unrelax(CUstreamCaptureMode mode) {
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        cuda.exchange_capture_mode(&mode);
}

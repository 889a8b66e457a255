#include "backing/transport.h"

#include "base/libraries.h"
#include "base/options.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

_Atomic(const char *) transport_found;
_Thread_local bool own_slab_call;
bool (*transport_place_hooks)(void);

/* A look that needs a thread comes this rarely. A transport takes longer to load and start. */
enum { SLOW_LOOK_NANOSECONDS = 1000000 };

static _Atomic unsigned long long loads_seen;
static _Atomic uint64_t next_slow_look;
static _Atomic bool in_doubt, had_pages_before;

static struct {
    _Atomic(PFN_cuMemAlloc_v3020) alloc;
    _Atomic(PFN_cuMemAllocManaged_v6000) alloc_managed;
    _Atomic(PFN_cuMemFree_v3020) free;
} stand_in;

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static bool has_mpi_launcher(void) {
    return getenv("PMIX_RANK") || getenv("PMI_RANK") || getenv("PALS_RANKID");
}

/* Some builds of PyTorch link MPI, which has no peer unless a launcher has started the process. */
static bool is_a_rank(void) {
    return has_mpi_launcher() || getenv("SLURM_PROCID");
}

static bool is_one_of_slurms_tasks(void) {
    const char *tasks = getenv("SLURM_STEP_NUM_TASKS");
    return tasks && strcmp(tasks, "1") != 0;
}

/* Under Open MPI's own launcher the library is sure to come. Under the others it only may. But it
 * may ask the runtime about the blocks from before, whose calls only the stand-in sees. */
static bool expects_mpi(void) {
    return getenv("OMPI_COMM_WORLD_SIZE") ||
           (!load_relaxed(&stand_in.free) && (has_mpi_launcher() || is_one_of_slurms_tasks()));
}

struct search {
    unsigned long long loads;
    const char *found;
};

/* A wheel's copy of a library has a hash in its name, so only the start is compared. */
bool transport_is_ucx(const char *path) {
    const char *name = basename(path);
    return starts_with(name, "libucp.") || starts_with(name, "libucp-") ||
           starts_with(name, "libuct_cuda") || starts_with(name, "libnixl");
}

static int try_library(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    search->loads = library->dlpi_adds;
    if (search->loads == load_acquire(&loads_seen))
        return 1;
    const char *name = basename(library->dlpi_name);
    if (transport_is_ucx(name))
        search->found = "UCX";
    else if (!*name ? expects_mpi() : starts_with(name, "libmpi") && is_a_rank())
        search->found = "MPI";
    return search->found != NULL;
}

static const char *settle_on(const char *name, uint64_t choice) {
    const char *none = NULL;
    if (atomic_compare_exchange_strong(&transport_found, &none, name))
        option_fix(OPTION_DEVICE_BACKING, choice);
    return load_acquire(&transport_found);
}

const char *transport_look(void) {
    const char *found = load_acquire(&transport_found);
    uint64_t choice = option_value(OPTION_DEVICE_BACKING);
    if (found || choice == BACKING_MAPPED)
        return found;
    bool slow = libraries_walk_is_slow();
    if (slow && clock_nanoseconds() < next_slow_look)
        return NULL;
    struct search search = {0};
    bool busy = libraries_walk(try_library, &search) == LIBRARIES_BUSY;
    if (search.found)
        return settle_on(search.found, choice);
    if (slow) {
        in_doubt = busy;
        next_slow_look = clock_nanoseconds() + SLOW_LOOK_NANOSECONDS;
    }
    store_release(&loads_seen, search.loads);
    return load_acquire(&transport_found);
}

bool transport_may_be_there(void) {
    return transport_look() || (in_doubt && libraries_walk_is_slow());
}

/* It may not be attached yet, but will be by the transport's first call. */
static bool has_stand_in(void) {
    return load_relaxed(&stand_in.free) ||
           (option_value(OPTION_INTERCEPT) == INTERCEPT_ON && driver_front() != driver_handle());
}

/* The hooks come first, so that a library which the look misses is bound to them. */
bool transport_needs_classic(void) {
    bool covered = option_value(OPTION_DEVICE_BACKING) != BACKING_AUTO || !driver_front() ||
                   has_stand_in() || transport_place_hooks();
    return transport_look() || !covered;
}

void transport_note_pages(void) {
    if (!load_relaxed(&had_pages_before))
        had_pages_before = true;
}

bool transport_is_late_ucx(void) {
    const char *found = transport_found;
    return found && had_pages_before && strcmp(found, "UCX") == 0;
}

void transport_note_stand_in(void) {
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return;
    stand_in.alloc = dlsym(library, "cuMemAlloc_v2");
    stand_in.alloc_managed = dlsym(library, "cuMemAllocManaged");
    stand_in.free = dlsym(library, "cuMemFree_v2");
}

/* A call through the stand-in attaches it if that has not happened, which no lock may be held for.
 * So it is used only once it has been attached. */
static bool begin_call(void) {
    return own_slab_call = stand_in.free != NULL;
}

static CUresult end_call(CUresult result) {
    own_slab_call = false;
    return result;
}

CUresult slab_call_alloc(CUdeviceptr *address, size_t bytes) {
    return end_call((begin_call() ? stand_in.alloc : cuda.memory_alloc)(address, bytes));
}

CUresult slab_call_alloc_managed(CUdeviceptr *address, size_t bytes) {
    return end_call((begin_call() ? stand_in.alloc_managed
                                  : cuda.managed_alloc)(address, bytes, CU_MEM_ATTACH_GLOBAL));
}

CUresult slab_call_free(CUdeviceptr address) {
    return end_call((begin_call() ? stand_in.free : cuda.memory_free)(address));
}

/* A program of the driver's API that knows nothing of Tenure. It does what its arguments name, and
 * the tests find each line by its comment.
 *
 * With LINKED it is linked to libcuda.so.1. Otherwise it opens that and asks for each call, as the
 * CUDA runtime does. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MIB = 1 << 20, BYTES = 1000, VERSION_ASKED = 12000, NO_DRIVER = 3 };

#ifdef LINKED
#define DRIVER(name) name
#else
#define DRIVER(name) ((__typeof__(&name))find(#name))

static void *find(const char *name) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(&cuGetProcAddress) ask = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    void *call = NULL;
    if (!ask || ask(name, &call, VERSION_ASKED, CU_GET_PROC_ADDRESS_DEFAULT, NULL) || !call)
        exit(NO_DRIVER);
    return call;
}
#endif

#define NEED(condition)                                                                            \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d fails\n", __LINE__), exit(EXIT_FAILURE)))

static void round_trip(void) {
    CUdeviceptr block;
    unsigned char *pinned;
    NEED(!DRIVER(cuMemAlloc)(&block, 3 * MIB));
    NEED(!DRIVER(cuMemHostAlloc)((void **)&pinned, MIB, 0));
    NEED(!DRIVER(cuMemsetD8Async)(block, 7, 3 * MIB, NULL));
    NEED(!DRIVER(cuMemcpy)((CUdeviceptr)pinned, block + 2 * MIB, MIB));
    NEED(pinned[0] == 7 && pinned[MIB - 1] == 7);
    NEED(!DRIVER(cuMemFreeHost)(pinned));
    NEED(!DRIVER(cuMemFree)(block));
}

/* Prints the total, and how much it gets in steps of 2 MiB. Both are in MiB. */
static void fill(void) {
    enum { STEP = 2 * MIB, MOST_STEPS = 64 };
    CUdeviceptr blocks[MOST_STEPS];
    CUresult result = CUDA_SUCCESS;
    size_t free_bytes, total_bytes, count = 0;
    NEED(!DRIVER(cuMemGetInfo)(&free_bytes, &total_bytes));
    while (count < MOST_STEPS && !(result = DRIVER(cuMemAlloc)(&blocks[count], STEP)))
        count++;
    NEED(result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
    printf("%zu %zu\n", total_bytes / MIB, count * STEP / MIB);
    while (count)
        NEED(!DRIVER(cuMemFree)(blocks[--count]));
}

static void leak(void) {
    CUdeviceptr block;
    NEED(!DRIVER(cuMemAlloc)(&block, BYTES)); /* leak */
}

static void overrun(void) {
    CUdeviceptr block;
    NEED(!DRIVER(cuMemAlloc)(&block, BYTES)); /* overrun */
    NEED(!DRIVER(cuMemsetD8Async)(block + BYTES, 1, 1, NULL));
    NEED(!DRIVER(cuMemFree)(block));
}

static void free_wrongly(void) {
    CUdeviceptr block;
    NEED(!DRIVER(cuMemAlloc)(&block, BYTES));                       /* freed wrongly */
    NEED(DRIVER(cuMemFree)(block + 8) == CUDA_ERROR_INVALID_VALUE); /* inner free */
    NEED(!DRIVER(cuMemFree)(block));
    NEED(DRIVER(cuMemFree)(block) == CUDA_ERROR_INVALID_VALUE); /* second free */
}

/* Memory that has no address of its own. */
static void make_pages(void) {
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
    CUmemGenericAllocationHandle pages;
    NEED(!DRIVER(cuMemCreate)(&pages, 8 * MIB, &properties, 0)); /* pages */
    round_trip();
    NEED(!DRIVER(cuMemRelease)(pages));
    NEED(!DRIVER(cuMemCreate)(&pages, 2 * MIB, &properties, 0)); /* leaked pages */
}

static void die(void) {
    _exit(EXIT_SUCCESS);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } steps[] = {{"copy", round_trip}, {"fill", fill},         {"leak", leak},       {"die", die},
                 {"overrun", overrun}, {"free", free_wrongly}, {"pages", make_pages}};
    CUcontext context;
    if (DRIVER(cuInit)(0))
        return NO_DRIVER;
    NEED(!DRIVER(cuDevicePrimaryCtxRetain)(&context, 0));
    NEED(!DRIVER(cuCtxSetCurrent)(context));
    for (int word = 1; word < argc; word++)
        for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
            if (strcmp(argv[word], steps[i].name) == 0)
                steps[i].run();
    return EXIT_SUCCESS;
}

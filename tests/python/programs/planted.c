/* Commits the faults that its argument names. The tests find each line by its comment. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <tenure/tenure.h>

enum { BYTES = 1000, CUDA_VERSION_ASKED = 12000 };

static void need(int condition) {
    if (!condition)
        exit(2);
}

#ifdef __CUDACC__

__global__ void store(char *address) {
    *address = 1;
}

static void start(void) {
    need(cudaFree(NULL) == cudaSuccess);
}

static void write_on_device(char *address) {
    store<<<1, 1>>>(address);
    need(cudaDeviceSynchronize() == cudaSuccess);
}

#else

static void *driver_call(const char *name) {
    int (*find)(const char *, void **, int, uint64_t, void *);
    void *call = NULL;
    *(void **)&find = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    need(find && find(name, &call, CUDA_VERSION_ASKED, 0, NULL) == 0 && call);
    return call;
}

static void start(void) {
    void *context = NULL;
    need(((int (*)(unsigned))driver_call("cuInit"))(0) == 0);
    need(((int (*)(void **, int))driver_call("cuDevicePrimaryCtxRetain"))(&context, 0) == 0);
    need(((int (*)(void *))driver_call("cuCtxSetCurrent"))(context) == 0);
}

static void write_on_device(char *address) {
    void *fill = driver_call("cuMemsetD8Async");
    need(((int (*)(char *, unsigned char, size_t, void *))fill)(address, 1, 1, NULL) == 0);
}

#endif

int main(int argc, char **argv) {
    const char *faults = argc > 1 ? argv[1] : "";
    void *kept;
    void *twice;
    void *small;
    void *stale;
    start();
    need(!tenure_alloc(&kept, BYTES, TENURE_DEVICE, NULL));  /* leak */
    need(!tenure_alloc(&twice, BYTES, TENURE_PINNED, NULL)); /* repeated free */
    need(!tenure_alloc(&small, BYTES, TENURE_DEVICE, NULL)); /* overrun */
    need(!tenure_alloc(&stale, BYTES, TENURE_DEVICE, NULL)); /* write after free */

    write_on_device((char *)small + (strstr(faults, "overrun") ? BYTES : BYTES - 1));
    need(!tenure_free(small, NULL));

    need(!tenure_free(stale, NULL)); /* stale from here */
    if (strstr(faults, "write after free"))
        write_on_device((char *)stale + 7);

    need(!tenure_free(twice, NULL)); /* first free */
    need(!tenure_alloc(&small, BYTES, TENURE_PINNED, NULL));
    if (strstr(faults, "repeated free"))
        need(tenure_free(twice, NULL) == TENURE_ALREADY_FREED); /* second free */
    need(!tenure_free(small, NULL));

    if (!strstr(faults, "leak"))
        need(!tenure_free(kept, NULL));
    return 0;
}

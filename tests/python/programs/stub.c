/* Like the toolkit's stub, it gives programs names to link to, and every call fails.
 * With OLD it is like a driver from before CUDA 12.0 instead, which has threads. */
#include <pthread.h>

enum { STUB_LIBRARY = 34 };

#define FAILING(name)                                                                              \
    int name(void) {                                                                               \
        return STUB_LIBRARY;                                                                       \
    }

FAILING(cuInit)
FAILING(cuCtxSetCurrent)
FAILING(cuDevicePrimaryCtxRetain)
FAILING(cuDriverGetVersion)
FAILING(cuMemAlloc_v2)
FAILING(cuMemCreate)
FAILING(cuMemFree_v2)
FAILING(cuMemFreeHost)
FAILING(cuMemGetInfo_v2)
FAILING(cuMemHostAlloc)
FAILING(cuMemRelease)
FAILING(cuMemcpy)
FAILING(cuMemsetD8Async)

#ifdef OLD
int cuGetProcAddress(pthread_mutex_t *lock) {
    return pthread_mutex_lock(lock);
}
#else
FAILING(cuGetProcAddress_v2)
#endif

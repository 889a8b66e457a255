/* The `_ptsz` and `_ptds` symbols, in which the default stream is the calling thread's. */
#ifndef TENURE_CPU_DRIVER_PER_THREAD_H
#define TENURE_CPU_DRIVER_PER_THREAD_H

typedef void (*any_function)(void);

/* The per-thread form of an exported function, or NULL if it has none. Needs no lock. */
any_function per_thread_twin(any_function plain);

#endif

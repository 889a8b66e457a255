/* All that the heap needs from a machine: atomics, warp operations and a way to pause.
 *
 * On a GPU they are PTX. On the CPU they are the compiler's atomics, and each thread is a warp of
 * one lane, unless the includer defines TNR_OWN_WARPS and supplies the warp operations itself.
 *
 * Atomics are relaxed unless their name says otherwise, and each returns the old value. */
#ifndef TENURE_HEAP_MACHINE_H
#define TENURE_HEAP_MACHINE_H

#include "layout.h"

#ifdef __CUDACC__

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "Tenure's heap needs compute capability 7.0 or later"
#endif

/* Unrolling costs registers, so only loops of independent loads get any. It costs fewer if the loop
 * steps a pointer than if it indexes one. */
#define TNR_FOR _Pragma("unroll 1") for
#define TNR_FOR_UNROLLED _Pragma("unroll 4") for

#define TNR_LOAD(name, type, constraint, instruction)                                              \
    TNR_INLINE type name(const type *word) {                                                       \
        type value;                                                                                \
        asm volatile(instruction " %0, [%1];" : "=" constraint(value) : "l"(word) : "memory");     \
        return value;                                                                              \
    }

#define TNR_ATOMIC(name, instruction)                                                              \
    TNR_INLINE tnr_u64 name(tnr_u64 *word, tnr_u64 value) {                                        \
        tnr_u64 old;                                                                               \
        asm volatile(instruction " %0, [%1], %2;" : "=l"(old) : "l"(word), "l"(value) : "memory"); \
        return old;                                                                                \
    }

/* These go past the L1 cache, and see the host's writes too. */
TNR_LOAD(tnr_load, tnr_u64, "l", "ld.relaxed.sys.global.u64")
TNR_LOAD(tnr_load32, tnr_u32, "r", "ld.relaxed.sys.global.u32")
TNR_LOAD(tnr_load_acquire, tnr_u64, "l", "ld.acquire.sys.global.u64")
TNR_LOAD(tnr_load32_acquire, tnr_u32, "r", "ld.acquire.sys.global.u32")
/* These may be served from it, with any value that the word has had since the kernel began. */
TNR_LOAD(tnr_recall, tnr_u64, "l", "ld.relaxed.cta.global.u64")
TNR_LOAD(tnr_recall32, tnr_u32, "r", "ld.relaxed.cta.global.u32")

TNR_ATOMIC(tnr_add, "atom.relaxed.gpu.global.add.u64")
TNR_ATOMIC(tnr_or, "atom.relaxed.gpu.global.or.b64")
TNR_ATOMIC(tnr_and, "atom.relaxed.gpu.global.and.b64")
TNR_ATOMIC(tnr_add_acquire, "atom.acquire.gpu.global.add.u64")
TNR_ATOMIC(tnr_or_acquire, "atom.acquire.gpu.global.or.b64")
TNR_ATOMIC(tnr_add_release, "atom.release.gpu.global.add.u64")
TNR_ATOMIC(tnr_and_release, "atom.release.gpu.global.and.b64")
TNR_ATOMIC(tnr_swap_release, "atom.release.gpu.global.exch.b64")
TNR_ATOMIC(tnr_add_for_host, "atom.release.sys.global.add.u64")
/* For host memory, where PCIe has no atomics of system scope. The host only reads the word. */
TNR_ATOMIC(tnr_swap_for_host, "fence.acq_rel.sys; atom.relaxed.gpu.global.exch.b64")

TNR_INLINE tnr_u64 tnr_compare_swap_acquire(tnr_u64 *word, tnr_u64 expected, tnr_u64 value) {
    tnr_u64 old;
    asm volatile("atom.acquire.gpu.global.cas.b64 %0, [%1], %2, %3;"
                 : "=l"(old)
                 : "l"(word), "l"(expected), "l"(value)
                 : "memory");
    return old;
}

TNR_INLINE void tnr_store(tnr_u64 *word, tnr_u64 value) {
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

TNR_INLINE void tnr_fence(void) {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

/* From 32 ns in the first round to 2 us. */
TNR_INLINE void tnr_pause(tnr_u32 round) {
    asm volatile("nanosleep.u32 %0;" ::"r"(32U << tnr_min(round, 6)));
}

/* Keeps the compiler from working things out from a value early, and holding them in registers. */
#define tnr_forget(value) asm volatile("" : "+r"(value))

TNR_INLINE tnr_u32 tnr_bit_count(tnr_u32 bits) {
    return (tnr_u32)__popc(bits);
}

TNR_INLINE tnr_u32 tnr_lowest_bit(tnr_u64 bits) {
    return (tnr_u32)__ffsll((long long)bits) - 1;
}

#define TNR_REGISTER(name, special)                                                                \
    TNR_INLINE tnr_u32 name(void) {                                                                \
        tnr_u32 value;                                                                             \
        asm volatile("mov.u32 %0, %%" special ";" : "=r"(value));                                  \
        return value;                                                                              \
    }

TNR_REGISTER(tnr_processor, "smid")
TNR_REGISTER(tnr_warp, "warpid")
TNR_REGISTER(tnr_lane, "laneid")
TNR_REGISTER(tnr_clock, "clock")

/* The lanes that happen to be here together. Each of them then makes the same calls below. */
TNR_INLINE tnr_u32 tnr_lanes(void) {
    return __activemask();
}

TNR_INLINE tnr_u32 tnr_match(tnr_u32 lanes, tnr_u64 key) {
    return __match_any_sync(lanes, key);
}

TNR_INLINE tnr_u32 tnr_ballot(tnr_u32 lanes, int vote) {
    return __ballot_sync(lanes, vote);
}

TNR_INLINE tnr_u64 tnr_shuffle(tnr_u32 lanes, tnr_u64 value, tnr_u32 from) {
    return __shfl_sync(lanes, value, (int)from);
}

/* The only one of them that orders memory between the lanes. */
TNR_INLINE void tnr_meet(tnr_u32 lanes) {
    __syncwarp(lanes);
}

#else /* the CPU */

#include <sched.h>

#define TNR_FOR for
#define TNR_FOR_UNROLLED for

#define tnr_load(word) __atomic_load_n(word, __ATOMIC_RELAXED)
#define tnr_load_acquire(word) __atomic_load_n(word, __ATOMIC_ACQUIRE)
#define tnr_load32 tnr_load
#define tnr_load32_acquire tnr_load_acquire
/* On a GPU, what is reached through such a word is then read past the cache. A CPU has to ask. */
#define tnr_recall tnr_load_acquire
#define tnr_recall32 tnr_load_acquire

#define tnr_add(word, value) __atomic_fetch_add(word, value, __ATOMIC_RELAXED)
#define tnr_or(word, value) __atomic_fetch_or(word, value, __ATOMIC_RELAXED)
#define tnr_and(word, value) __atomic_fetch_and(word, value, __ATOMIC_RELAXED)
#define tnr_add_acquire(word, value) __atomic_fetch_add(word, value, __ATOMIC_ACQUIRE)
#define tnr_or_acquire(word, value) __atomic_fetch_or(word, value, __ATOMIC_ACQUIRE)
#define tnr_add_release(word, value) __atomic_fetch_add(word, value, __ATOMIC_RELEASE)
#define tnr_and_release(word, value) __atomic_fetch_and(word, value, __ATOMIC_RELEASE)
#define tnr_swap_release(word, value) __atomic_exchange_n(word, value, __ATOMIC_RELEASE)
#define tnr_add_for_host tnr_add_release
#define tnr_swap_for_host tnr_swap_release
#define tnr_store(word, value) __atomic_store_n(word, value, __ATOMIC_RELAXED)

TNR_INLINE tnr_u64 tnr_compare_swap_acquire(tnr_u64 *word, tnr_u64 expected, tnr_u64 value) {
    __atomic_compare_exchange_n(word, &expected, value, 0, __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE);
    return expected;
}

/* ThreadSanitizer refuses fences. No block's bytes depend on one. */
#ifdef __SANITIZE_THREAD__
#define tnr_fence() __atomic_signal_fence(__ATOMIC_ACQ_REL)
#else
#define tnr_fence() __atomic_thread_fence(__ATOMIC_ACQ_REL)
#endif

#define tnr_pause(round) ((void)(round), sched_yield())
#define tnr_forget(value) ((void)0)
#define tnr_bit_count(bits) ((tnr_u32)__builtin_popcount(bits))
#define tnr_lowest_bit(bits) ((tnr_u32)__builtin_ctzll(bits))

static __thread tnr_u32 tnr_ticks;
#define tnr_clock() (tnr_ticks++)
#define tnr_processor() tnr_scatter((tnr_u64)&tnr_ticks)
#define tnr_warp() 0U

#ifndef TNR_OWN_WARPS
#define tnr_lane() 0U
#define tnr_lanes() 1U
#define tnr_match(lanes, key) ((void)(key), lanes)
#define tnr_ballot(lanes, vote) ((vote) ? (lanes) : 0)
#define tnr_shuffle(lanes, value, from) ((void)(from), value)
#define tnr_meet(lanes) ((void)(lanes))
#endif

#endif

TNR_INLINE tnr_u32 tnr_random(void) {
    tnr_u32 thread = tnr_processor() << 12 ^ tnr_warp() << 5 ^ tnr_lane();
    return tnr_scatter((tnr_u64)thread << 32 | tnr_clock());
}

/* The first set bit at or after `start`, else the first of all. */
TNR_INLINE tnr_u32 tnr_pick_bit(tnr_u64 bits, tnr_u32 start) {
    tnr_u64 later = bits >> start << start;
    return tnr_lowest_bit(later ? later : bits);
}

#endif

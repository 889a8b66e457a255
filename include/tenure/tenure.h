/* Tenure: one owner for a CUDA program's memory.
 *
 * No set-up call is needed, and every function may be called from any thread. A call that fails
 * returns a status, leaves its cause in tenure_last_error() and changes nothing. A stream passed to
 * a call must be alive; where it is gone or not known, pass TENURE_STREAM_UNKNOWN.
 *
 * Every struct starts with its own size, so that later releases can add fields:
 *
 *     tenure_stats stats = {.size = sizeof stats};
 */
#ifndef TENURE_TENURE_H
#define TENURE_TENURE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENURE_VERSION "0.1.0"

/* Tells GCC that a call does not read the memory, which may therefore be uninitialised. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__) && !defined(__CUDACC__)
#define TENURE_UNREAD_(argument) __attribute__((access(none, argument)))
#else
#define TENURE_UNREAD_(argument)
#endif

/* ---- Statuses ------------------------------------------------------------------------------- */

typedef enum tenure_status {
    TENURE_OK = 0,
    TENURE_OUT_OF_MEMORY = 1,
    TENURE_INVALID_ARGUMENT = 2,
    TENURE_INVALID_OPTION = 3,   /* a bad name or value, in a call or a TENURE_* variable */
    TENURE_UNKNOWN_POINTER = 4,  /* neither Tenure nor the driver knows the address */
    TENURE_INTERIOR_POINTER = 5, /* inside a block, but not its start */
    TENURE_ALREADY_FREED = 6,
    TENURE_FOREIGN_POINTER = 7, /* CUDA memory of another allocator */
    TENURE_NO_DRIVER = 8,       /* missing, or older than CUDA 12.0 */
    TENURE_NO_DEVICE = 9,
    TENURE_UNSUPPORTED = 10,
    TENURE_CAPTURING = 11, /* refused, because the call would break a graph capture */
    TENURE_FORKED = 12,    /* CUDA cannot be used in the child of a process that used it */
    TENURE_DRIVER_ERROR = 13,
    TENURE_CORRUPT = 14,       /* tenure_check() found a fault */
    TENURE_BAD_TOKEN = 15,     /* the text is not a token, or is damaged */
    TENURE_STALE_TOKEN = 16,   /* its block has been freed, or its process has ended */
    TENURE_ACCESS_DENIED = 17, /* the other process is another user's */
    TENURE_SYSTEM_ERROR = 18,  /* a system call failed, for lack of descriptors for example */
    TENURE_BUSY = 19           /* a pause has given up waiting for work to end */
} tenure_status;

/* The status as it is spelled above. */
const char *tenure_status_name(tenure_status status);

/* Why this thread's last failed call failed: the cause, the figures and what to do. Read it
 * before the thread's next call, which may replace it even if it succeeds. */
const char *tenure_last_error(void);

/* The version of the library that is loaded. */
const char *tenure_version(void);

/* ---- Streams -------------------------------------------------------------------------------- */

/* A CUstream or a cudaStream_t. NULL is the default stream. */
typedef struct CUstream_st *tenure_stream;

#define TENURE_STREAM_LEGACY ((tenure_stream)0x1)
#define TENURE_STREAM_PER_THREAD ((tenure_stream)0x2)
/* Any stream of the context: a block from it is idle, and one freed on it waits for all work. */
#define TENURE_STREAM_UNKNOWN ((tenure_stream)0xf)

/* Promises that the stream and its context stay alive until the promise is withdrawn, which makes
 * frees on it several times cheaper. Promises nest. */
tenure_status tenure_stream_promise(tenure_stream stream);
tenure_status tenure_stream_withdraw(tenure_stream stream);

/* A non-blocking stream that is promised until tenure_stream_destroy(). */
tenure_status tenure_stream_create(tenure_stream *stream);
tenure_status tenure_stream_destroy(tenure_stream stream);

/* Makes the work that follows on `stream` wait for what is queued on `earlier` so far, without
 * blocking the host. Neither may be capturing. */
tenure_status tenure_stream_wait(tenure_stream stream, tenure_stream earlier);

/* Waits for the stream (for the whole context, given the unknown stream), then runs the deferred
 * clean-ups that are ready and settles the in-kernel heaps. A wrong free that those have ignored
 * is returned here, once, with all of that done. */
tenure_status tenure_synchronize(tenure_stream stream);

/* ---- Allocating and freeing ----------------------------------------------------------------- */

typedef enum tenure_kind {
    TENURE_DEVICE = 1,     /* GPU memory, usable from every context on its device */
    TENURE_HOST = 2,       /* pageable CPU memory; needs no driver */
    TENURE_PINNED = 3,     /* page-locked CPU memory that kernels of every context can reach */
    TENURE_MANAGED = 4,    /* unified memory; dies with the allocating context */
    TENURE_SHARED = 5,     /* pageable CPU memory that other processes can map; needs no driver */
    TENURE_REGISTERED = 6, /* for counts only: the bytes that tenure_register() has pinned */
    TENURE_KERNEL = 7      /* for counts only: a device's in-kernel heap */
} tenure_kind;

/* A named group of blocks. Zero is no owner. */
typedef uint64_t tenure_owner;

enum tenure_alloc_flags {
    /* Use the `device` field instead of the stream's device. Pinned memory is placed near it. */
    TENURE_ON_DEVICE = 1 << 0,
    /* Device memory from cuMemAlloc slabs, for RDMA and cuIpc handles. It dies with its context. */
    TENURE_CLASSIC = 1 << 1,
    /* Pinned memory that is several times faster to get, but that a forked child must not touch. */
    TENURE_HUGE_PAGES = 1 << 2,
    /* Pinned memory that the CPU writes fast and reads very slowly. It dies with its context, and
     * kernels need its address from cuMemHostGetDevicePointer(). */
    TENURE_WRITE_COMBINED = 1 << 3,
    /* Device memory that a kernel may free too, with tenure_heap_free(). It is never reused in
     * stream order, and never takes memory that is. */
    TENURE_KERNEL_FREE = 1 << 4,
    /* The block follows the rules of a library's own pool: see "Tenants". It needs an owner. */
    TENURE_AS_TENANT = 1 << 5
};

/* Zero is the default of every field. */
typedef struct tenure_alloc_options {
    size_t size;
    uint32_t flags;
    int32_t device;
    size_t alignment; /* a power of two up to 1 GiB; blocks are aligned to 256 at least */
    tenure_owner owner;
    uint64_t *generation; /* if set, receives the block's generation for tenure_free_exact() */
    const char *tag;      /* a label for the block in a trace; it is copied */
} tenure_alloc_options;

/* Allocates a block for work queued on `stream` from now on. Any kind but device memory is also
 * ready for the CPU at once. Zero bytes give NULL and TENURE_OK; a failure gives NULL too. */
tenure_status tenure_alloc(void **block, size_t bytes, tenure_kind kind, tenure_stream stream);
tenure_status tenure_alloc_with(void **block, size_t bytes, tenure_kind kind, tenure_stream stream,
                                const tenure_alloc_options *options);

/* Frees a block of any kind, behind the work queued on `stream` so far. Never waits for the GPU.
 * NULL is ignored; any other wrong pointer gets its own status and does no harm. */
tenure_status tenure_free(void *block, tenure_stream stream);

/* The same, but only if the address still holds the block of that generation, so that a repeated
 * free is caught even after the address has been handed out again. */
tenure_status tenure_free_exact(void *block, uint64_t generation, tenure_stream stream);

/* Declares that the work queued so far on a second stream uses the block that holds `address`, so
 * that its free waits for that work too. Call it after queueing the work. On a legacy default or
 * promised stream, it also covers what is queued between now and the free. */
tenure_status tenure_record_use(const void *address, tenure_stream stream);

/* Copies in any direction, in stream order, by the fastest route. A range that overruns one of
 * Tenure's blocks, or lies in freed memory, is refused.
 *
 * Pageable memory is read or written by the time this returns, which may mean waiting for the
 * stream. For any other kind the copy is only queued: synchronize before the CPU reads the target
 * or changes the source. For Tenure's blocks outside device memory, the copy is a declared use. */
tenure_status tenure_copy(void *target, const void *source, size_t bytes, tenure_stream stream);

/* Lets kernels on device `peer` reach Tenure's blocks on `device`, present and future. Where the
 * device has `classic_tenants`, their blocks are left to the driver's own call for peer access.
 *
 * Given TENURE_ALL_DEVICES as the peer, `device` and every device on which Tenure has or later gets
 * memory are opened to each other. A pair that cannot be opened is then no error. */
tenure_status tenure_enable_peer_access(int device, int peer);

/* ---- Arrays larger than the device ---------------------------------------------------------- */

enum tenure_pipeline_role { TENURE_PIPELINE_INPUT = 1 << 0, TENURE_PIPELINE_OUTPUT = 1 << 1 };

/* Rows that lie one after another, in any kind of memory. */
typedef struct tenure_pipeline_array {
    size_t size;
    const void *data; /* written to, if it is an output */
    size_t rows;      /* the same for all of a pipeline's arrays */
    size_t row_bytes;
    size_t halo_rows; /* of an input, on each side of a chunk; zeros beyond the array's ends */
    uint64_t role;    /* both, for an array that is changed in place */
} tenure_pipeline_array;

/* Zero is the default of every field. */
typedef struct tenure_pipeline_options {
    size_t size;
    size_t budget_bytes;  /* of device memory; by default, half of what is free */
    size_t chunk_rows;    /* by default chosen for speed, within the budget */
    tenure_stream stream; /* that the caller's kernels run on */
} tenure_pipeline_options;

typedef struct tenure_chunk {
    size_t size;
    size_t index;
    size_t first_row;
    size_t rows;         /* zero after the last chunk */
    void *const *arrays; /* the chunk of each array on the device, from the start of its halo */
    tenure_stream stream;
} tenure_chunk;

/* For one thread at a time, or on the per-thread stream for its maker alone. Leave its arrays
 * alone, and its stream alive, until it has finished. */
typedef struct tenure_pipeline tenure_pipeline;

/* Checks the arrays and allocates all buffers. `options` may be NULL. */
tenure_status tenure_pipeline_create(tenure_pipeline **pipeline,
                                     const tenure_pipeline_array *arrays, size_t count,
                                     const tenure_pipeline_options *options);

/* Sends the last chunk's outputs home behind the work queued on the stream, and gives the next,
 * for the work that follows there. After the last chunk, or a failure, the pipeline has finished.
 */
tenure_status tenure_pipeline_next(tenure_pipeline *pipeline, tenure_chunk *chunk);

/* Ends it early, if it has not ended, and waits for all its work. The outputs are complete in their
 * first `*finished_rows` rows (which may be NULL); a chunk that was given last is not among them.
 */
tenure_status tenure_pipeline_finish(tenure_pipeline *pipeline, size_t *finished_rows);

/* Finishes it, and frees its buffers. NULL is ignored. */
tenure_status tenure_pipeline_destroy(tenure_pipeline *pipeline);

/* ---- Registering the caller's memory -------------------------------------------------------- */

enum tenure_register_flags {
    TENURE_READ_ONLY = 1 << 0 /* the GPU only reads it, as a read-only mapping requires */
};

/* Pins memory in place, for every context and for kernels: the heap, any shared memory, or a
 * read-only file mapping. A range within a registered one is counted and costs nothing; any other
 * overlap is refused. Freeing a shared or adopted block ends the registrations in it. The
 * pinning dies with the context that first registered it; registering again renews it. */
tenure_status tenure_register(const void *address, size_t bytes, uint32_t flags) TENURE_UNREAD_(1);

/* Ends one registration of exactly this range. The last one waits for the device, and afterwards
 * nothing keeps the memory alive. */
tenure_status tenure_unregister(const void *address, size_t bytes) TENURE_UNREAD_(1);

typedef void (*tenure_deleter)(void *block, size_t bytes, void *argument);

/* The same as a deferred clean-up, for a collector, which must not wait. Keep the memory until
 * `release` (which may be NULL) is called. Registering the range again before then takes the
 * registration back, and calls `release` at once. */
tenure_status tenure_unregister_later(const void *address, size_t bytes, tenure_deleter release,
                                      void *argument) TENURE_UNREAD_(1);

/* ---- Sharing with other processes ----------------------------------------------------------- */

/* Holds a token, which is printable text, with its terminating zero. */
#define TENURE_TOKEN_BYTES 96

/* Makes a token for some bytes of a shared or device block. Any process of the same user can import
 * it, any number of times, until the block is freed or this process ends. The first export starts a
 * thread. Finish the work that writes the bytes before another process reads them. */
tenure_status tenure_export(char token[TENURE_TOKEN_BYTES], const void *address, size_t bytes);

/* Maps a token's bytes as a block of this process, which tenure_free() closes as a deferred
 * clean-up. They are not reused while it is open, whatever the exporter does. `bytes` may be NULL.
 * Of the options, `owner`, `generation` and `tag` apply, and TENURE_ON_DEVICE: the import then
 * fails unless that device's kernels can be given access to device memory, on whichever GPU it
 * lies. */
tenure_status tenure_import(void **block, size_t *bytes, const char *token,
                            const tenure_alloc_options *options);

/* ---- The in-kernel heap --------------------------------------------------------------------- */

/* What kernels pass to the calls of <tenure/device.h>. A device has one, until the process ends. */
typedef struct tenure_heap_root *tenure_heap;

/* Sets how many bytes kernels can allocate on a device; live blocks stay where they are. Shrinking
 * waits for the device, and gives back those segments, of up to 128 MiB, that are empty. `handle`
 * may be NULL. */
tenure_status tenure_heap_resize(tenure_heap *handle, int device, size_t bytes);

/* Waits for the device, and frees every block in its heap. Blocks with TENURE_KERNEL_FREE lie
 * outside it, and stay. No other thread may launch kernels that use the heap meanwhile. */
tenure_status tenure_heap_clear(int device);

typedef struct tenure_heap_info {
    size_t size;
    tenure_heap heap; /* NULL if the device has none yet */
    uint64_t capacity_bytes;
    uint64_t failed_allocations; /* this and the next since the process began */
    uint64_t wrong_frees;
} tenure_heap_info;

/* Like the counts of TENURE_KERNEL, this covers the kernels that have finished. */
tenure_status tenure_get_heap_info(int device, tenure_heap_info *info);

/* ---- Deep copy ------------------------------------------------------------------------------ */

typedef struct tenure_type tenure_type;

enum tenure_field_flags {
    TENURE_STRING = 1 << 0 /* it points to bytes that end with a zero */
};

/* A pointer in a struct. Zero is the default of every field but the first two. */
typedef struct tenure_field {
    size_t size;
    const char *name; /* for errors */
    size_t offset;
    const tenure_type *target; /* what it points to; may be NULL if that holds no pointer */
    size_t element_bytes;      /* the size of that; may be zero if there is a `target` */
    size_t count_offset;       /* of the integer in the same struct that counts the elements */
    size_t count_bytes;        /* 1, 2, 4 or 8; zero if there is no such integer */
    size_t count;              /* then this many elements; zero means 1 */
    size_t pointers;           /* in a row, as in `node *children[8]`; zero means 1 */
    uint32_t flags;
} tenure_field;

/* A struct and its pointers. It is read during a call, and needs no registering. */
struct tenure_type {
    size_t size;
    const char *name; /* for errors */
    size_t bytes;
    const tenure_field *fields;
    size_t field_count;
};

/* Initialisers for the usual cases, in C and C++. `fields` is an array. */
#define TENURE_TYPE(type, fields)                                                                  \
    { sizeof(tenure_type), #type, sizeof(type), fields, sizeof(fields) / sizeof *(fields) }
#define TENURE_POINTER_FIELD(type, field, target) TENURE_FIELD_(type, field, target, 0, 0, 0)
#define TENURE_ARRAY_FIELD(type, field, target, count_field)                                       \
    TENURE_FIELD_(type, field, target, offsetof(type, count_field),                                \
                  sizeof(((type *)0)->count_field), 0)
#define TENURE_STRING_FIELD(type, field) TENURE_FIELD_(type, field, NULL, 0, 0, TENURE_STRING)
#define TENURE_FIELD_(type, field, target, count_offset, count_bytes, flags)                       \
    {                                                                                              \
        sizeof(tenure_field), #field, offsetof(type, field), target, sizeof *((type *)0)->field,   \
            count_offset, count_bytes, 0, 0, flags                                                 \
    }

/* Copies `count` structs at `root`, and all that they reach, from the host into one device block.
 * NULLs, shared children and cycles are kept. With TENURE_KERNEL_FREE among the options, each node
 * is a block of the in-kernel heap instead. All of these calls wait for `stream`. */
tenure_status tenure_clone_to_device(void **clone, const void *root, size_t count,
                                     const tenure_type *type, tenure_stream stream,
                                     const tenure_alloc_options *options);

/* The other way, into one host block. The structure may lie in any memory that kernels reach. */
tenure_status tenure_clone_to_host(void **clone, const void *root, size_t count,
                                   const tenure_type *type, tenure_stream stream,
                                   const tenure_alloc_options *options);

typedef struct tenure_row {
    void *data;
    int64_t count;
} tenure_row;

/* Joins `count` rows of plain elements, which lie as for tenure_clone_to_host(), in one host block.
 * `offsets` gets `count` + 1 numbers: the element at which each row starts, and the last ends. With
 * no element there is no block. A row whose data is NULL has none. */
tenure_status tenure_clone_rows_to_host(void **values, int64_t *offsets, const tenure_row *rows,
                                        size_t count, size_t element_bytes, tenure_stream stream);

/* Frees the block that holds `root`. On a device, it also frees every block that the structure
 * reaches and that a kernel could free. */
tenure_status tenure_clone_free(void *root, size_t count, const tenure_type *type,
                                tenure_stream stream);

/* ---- Giving memory back --------------------------------------------------------------------- */

/* Waits for the work behind freed blocks, runs the deferred clean-ups, and returns idle pages to
 * the driver and the system. While a capture is known it does not wait. */
tenure_status tenure_trim(void);

/* Asked to free `bytes` of a kind before an allocation fails. It runs on the allocating thread with
 * no lock held, and may call Tenure. `device` is -1 for all kinds but device memory. */
typedef void (*tenure_pressure_handler)(tenure_kind kind, int device, size_t bytes, void *argument);

tenure_status tenure_add_pressure_handler(tenure_pressure_handler handler, void *argument);
/* Returns once no other thread is running the handler. */
tenure_status tenure_remove_pressure_handler(tenure_pressure_handler handler, void *argument);

/* Between these two, which nest, no thread starts a clean-up that may stall the device. */
tenure_status tenure_defer_begin(void);
tenure_status tenure_defer_end(void);

/* ---- Lifetimes ------------------------------------------------------------------------------ */

/* Takes over another allocator's block: it is counted, and tenure_free() frees it. The deleter is a
 * deferred clean-up. It runs after the block's work, under the context that the block came from,
 * and is skipped if that context has died. Of the options, `owner`, `generation` and `tag` apply.
 * The kind is any but shared. */
tenure_status tenure_adopt(void *block, size_t bytes, tenure_kind kind, tenure_deleter deleter,
                           void *argument, const tenure_alloc_options *options);

/* The name, of 1 to 63 bytes, is copied. */
tenure_status tenure_owner_create(tenure_owner *owner, const char *name);
/* Frees all of the owner's blocks on `stream`. The owner can be used again. */
tenure_status tenure_owner_release(tenure_owner owner, tenure_stream stream);
/* Releases the owner's blocks, and ends the owner. */
tenure_status tenure_owner_destroy(tenure_owner owner, tenure_stream stream);

/* ---- Tenants -------------------------------------------------------------------------------- */

/* For adapters, which put Tenure in the place of a library's pool. Programs use such blocks on
 * streams that they never name. So a block with TENURE_AS_TENANT, once freed, stays its owner's:
 *
 *   - Device memory is reused only on the stream that allocated it, and pinned and managed memory
 *     on any, for sizes that round up to the same power of two. That waits for the declared
 *     uses, and for nothing else.
 *   - A block that was allocated on the unknown stream is not reused at all.
 *   - Device memory that is allocated and freed within a capture serves that capture and later
 *     ones on the same stream, so those graphs must not run at once. Nothing else gets it until
 *     all that had it have ended. Other kinds are their graph's, as any caller's would be.
 *
 * It passes to others, or back to the driver, only after a wait for all work on the device. That
 * wait breaks no capture, and happens when memory runs out, in tenure_trim() and in the two calls
 * below. The stream of the free matters only if it is capturing. `device` is as for the counts. */

/* Waits, if the owner has freed blocks of that kind, and lets anyone use them. */
tenure_status tenure_tenant_settle(tenure_owner owner, tenure_kind kind, int device);
/* The same if that frees a page, and gives back the idle memory of that kind that no other tenant
 * holds. */
tenure_status tenure_tenant_trim(tenure_owner owner, tenure_kind kind, int device);

/* At either limit the tenant's freed blocks are taken back before it gets more memory. */
typedef enum tenure_tenant_bound {
    TENURE_BOUND_USED = 0,    /* an allocation fails if `used_bytes` would pass the limit */
    TENURE_BOUND_RESERVED = 1 /* and also if it would make `reserved_bytes` pass it */
} tenure_tenant_bound;

/* Limits a tenant's memory on one device. UINT64_MAX is no limit. */
tenure_status tenure_tenant_set_limit(tenure_owner owner, int device, uint64_t bytes,
                                      tenure_tenant_bound bound);

typedef struct tenure_tenant_info {
    size_t size;
    uint64_t used_bytes;     /* the owner's live blocks, in steps of their alignment, up to 512 */
    uint64_t idle_blocks;    /* freed, and still its own; neighbours count as one */
    uint64_t waiting_bytes;  /* freed, but held for a declared use, a graph or a child */
    uint64_t reserved_bytes; /* all of those, and what it has left idle in partly live pages */
    uint64_t peak_reserved_bytes;
    uint64_t growths;  /* how often it has made the pool grow */
    uint64_t releases; /* how often it has given memory back */
    uint64_t retries;  /* how often it has had to wait for memory */
} tenure_tenant_info;

tenure_status tenure_tenant_get_info(tenure_owner owner, tenure_kind kind, int device,
                                     tenure_tenant_info *info);
/* Lowers that one peak to the present value. */
tenure_status tenure_tenant_reset_peak(tenure_owner owner, tenure_kind kind, int device);

/* ---- Pausing -------------------------------------------------------------------------------- */

typedef struct tenure_pause_info {
    size_t size;
    uint64_t saved_bytes;     /* moved to the host */
    uint64_t discarded_bytes; /* given up without a copy */
    uint64_t staying_bytes;   /* still on the cards, since they cannot move */
} tenure_pause_info;

/* Moves the process's device memory to the host, and gives the cards back. Any thread's next call
 * that needs it resumes the process, and waits for room if it has to. It needs the stand-in for the
 * driver. `info` may be NULL. */
tenure_status tenure_pause(tenure_pause_info *info);
/* Brings all of it back to the same addresses. Without room for that, the process stays paused. */
tenure_status tenure_resume(void);

/* Device blocks that this thread allocates between these two, through any library, are not worth
 * saving: after a pause each byte is either as it was or zero. The calls nest. */
tenure_status tenure_discardable_begin(void);
tenure_status tenure_discardable_end(void);

/* ---- The ledger ----------------------------------------------------------------------------- */

#define TENURE_ALL_DEVICES (-1)

/* reserved = live + cached + waiting + the padding that rounds each live block up to 256 bytes. */
typedef struct tenure_stats {
    size_t size;
    uint64_t live_bytes; /* as asked for */
    uint64_t live_blocks;
    uint64_t peak_live_bytes;
    uint64_t cached_bytes;   /* idle, and kept for reuse */
    uint64_t waiting_bytes;  /* freed, but held for other streams, a graph or a deleter */
    uint64_t reserved_bytes; /* taken from the driver or the system, or adopted */
    uint64_t peak_reserved_bytes;
    uint64_t allocations; /* since the process began */
    uint64_t
        spilled_bytes; /* the part of `reserved_bytes` that the option `spill` has on the host */
    uint64_t peak_spilled_bytes;
    uint64_t spill_moved_bytes; /* between the card and the host, both ways */
    uint64_t
        spill_nanoseconds; /* those moves, and an estimate of what kernels lost on host pages */
} tenure_stats;

/* The counts of one kind on one device. TENURE_ALL_DEVICES adds up each field, peaks included.
 * Only device memory and the in-kernel heap heed `device`. */
tenure_status tenure_get_stats(tenure_kind kind, int device, tenure_stats *stats);
/* The same for one owner's blocks. Idle memory has no owner, so those fields are zero. */
tenure_status tenure_get_owner_stats(tenure_owner owner, tenure_kind kind, int device,
                                     tenure_stats *stats);
/* The sum over all owners with that name, which is how to ask for a library that the stand-in
 * serves, such as "cuBLAS". A name that no owner has gives zeros. */
tenure_status tenure_get_named_stats(const char *name, tenure_kind kind, int device,
                                     tenure_stats *stats);
/* Lowers every peak to the present value. */
tenure_status tenure_reset_peaks(void);

typedef enum tenure_address_state {
    TENURE_ADDRESS_UNKNOWN = 0,
    TENURE_ADDRESS_LIVE = 1,   /* in a live block */
    TENURE_ADDRESS_IDLE = 2,   /* Tenure's, but in no live block */
    TENURE_ADDRESS_FOREIGN = 3 /* CUDA memory of another allocator */
} tenure_address_state;

typedef struct tenure_address_info {
    size_t size;
    tenure_address_state state;
    tenure_kind kind; /* zero if unknown */
    int32_t device;   /* -1 unless it is device memory */
    uint32_t adopted;
    uint32_t imported;
    uint32_t pinned; /* page-locked right now, by whoever */
    void *block;     /* this and the rest are zero unless the state is live */
    size_t bytes;
    tenure_owner owner;
    uint64_t generation;
    uint32_t kernel_made; /* in the in-kernel heap: `bytes` is rounded up, and `generation` zero */
    uint32_t kernel_free; /* a kernel may free it */
    uint64_t orphaned; /* the context that allocated it has died, and that context's streams too */
} tenure_address_info;

/* Says what any address is. An unknown address is an answer, not a failure. */
tenure_status tenure_query(const void *address, tenure_address_info *info) TENURE_UNREAD_(1);

/* Walks every pool and verifies its structure and counts. It takes time in proportion to the number
 * of blocks, and is meant for tests. A fault is TENURE_CORRUPT, with its description. Under the
 * option `check`, it also looks for overruns and writes after free. */
tenure_status tenure_check(void);

/* ---- Traces --------------------------------------------------------------------------------- */

/* Labels this moment in the trace, if one is being recorded. The label "exit" is for a language's
 * runtime: the program's own work has ended, so the summary and the report take "at exit" from
 * here. */
tenure_status tenure_trace_mark(const char *label);

typedef struct tenure_frame {
    size_t size;
    const char *file; /* NULL leaves the frame out; both texts are copied at once */
    const char *function;
    uint64_t line;
} tenure_frame;

/* Writes a number for each of the calling thread's frames, innermost first, and returns how many.
 * The same number must always mean the same line. */
typedef size_t (*tenure_stack_walker)(uint64_t *frames, size_t most);
/* Describes a frame of that walk whose number is new. */
typedef void (*tenure_frame_reader)(size_t depth, tenure_frame *frame);

/* For a language's runtime: call sites come from these and not from machine code. They run under a
 * lock, and may neither wait nor call Tenure. Once this returns, the earlier ones are not running.
 */
tenure_status tenure_trace_set_stack_source(tenure_stack_walker walk, tenure_frame_reader read);

/* ---- Options and the system ----------------------------------------------------------------- */

/* Sets an option by name, over its variable: tenure_set_option("device_limit", "4GiB"). */
tenure_status tenure_set_option(const char *name, const char *value);

typedef struct tenure_option_info {
    size_t size;
    const char *name;     /* "device_limit" */
    const char *variable; /* "TENURE_DEVICE_LIMIT" */
    const char *default_value;
    const char *help;
    const char *value; /* in force; valid until the thread's next call */
    uint64_t
        number; /* that value, if it is a size or a count; UINT64_MAX for none or a percentage */
} tenure_option_info;

size_t tenure_option_count(void);
tenure_status tenure_get_option(size_t index, tenure_option_info *info);

typedef struct tenure_driver_info {
    size_t size;
    const char *name;    /* "cuda" or "cpu" */
    const char *library; /* as given to dlopen() */
    int32_t version;     /* 12040 is CUDA 12.4 */
    int32_t device_count;
    uint32_t context_fences; /* unknown-stream frees are fenced without blocking */
    uint64_t intercepting;   /* the program's own calls to the driver come through Tenure */
} tenure_driver_info;

typedef struct tenure_device_info {
    size_t size;
    char name[128];
    uint64_t total_bytes;
    uint64_t page_bytes; /* the smallest page; zero if the device cannot map pages */
    uint64_t peers;      /* bit N is set if device N can be given access to this one */
    int32_t compute_major;
    int32_t compute_minor;
    uint64_t classic_tenants; /* tenants get classic blocks, since some GPU cannot reach pages */
} tenure_device_info;

/* These start the driver, but create no context. */
tenure_status tenure_get_driver_info(tenure_driver_info *info);
tenure_status tenure_get_device_info(int device, tenure_device_info *info);

#ifdef __cplusplus
}
#endif

/* In code compiled for per-thread default streams, NULL means that stream, as it does in CUDA. */
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
static inline tenure_stream tenure_per_thread_(tenure_stream stream) {
    return stream ? stream : TENURE_STREAM_PER_THREAD;
}
#define tenure_alloc(b, n, k, s) tenure_alloc(b, n, k, tenure_per_thread_(s))
#define tenure_alloc_with(b, n, k, s, ...)                                                         \
    tenure_alloc_with(b, n, k, tenure_per_thread_(s), __VA_ARGS__)
#define tenure_free(b, s) tenure_free(b, tenure_per_thread_(s))
#define tenure_free_exact(b, g, s) tenure_free_exact(b, g, tenure_per_thread_(s))
#define tenure_record_use(a, s) tenure_record_use(a, tenure_per_thread_(s))
#define tenure_copy(t, f, n, s) tenure_copy(t, f, n, tenure_per_thread_(s))
#define tenure_stream_wait(s, e) tenure_stream_wait(tenure_per_thread_(s), tenure_per_thread_(e))
#define tenure_synchronize(s) tenure_synchronize(tenure_per_thread_(s))
#define tenure_clone_to_device(c, r, n, t, s, ...)                                                 \
    tenure_clone_to_device(c, r, n, t, tenure_per_thread_(s), __VA_ARGS__)
#define tenure_clone_to_host(c, r, n, t, s, ...)                                                   \
    tenure_clone_to_host(c, r, n, t, tenure_per_thread_(s), __VA_ARGS__)
#define tenure_clone_rows_to_host(v, o, r, n, b, s)                                                \
    tenure_clone_rows_to_host(v, o, r, n, b, tenure_per_thread_(s))
#define tenure_clone_free(r, n, t, s) tenure_clone_free(r, n, t, tenure_per_thread_(s))
#define tenure_owner_release(o, s) tenure_owner_release(o, tenure_per_thread_(s))
#define tenure_owner_destroy(o, s) tenure_owner_destroy(o, tenure_per_thread_(s))
#endif

#endif

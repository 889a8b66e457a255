#include "graph.h"

#include "stream.h"
#include "work.h"

#include <stdlib.h>
#include <time.h>

enum { MAX_HANDLES = 1 << 16 };

/* Long enough that a caller who expects the destructor to have run already is found out. */
static const struct timespec destructor_delay = {.tv_nsec = 200000};

struct CUuserObject_st {
    struct handle handle;
    CUhostFn destroy;
    void *argument;
    size_t caller_references;
    size_t graph_references;
};

/* What a graph shares with its executables and their running launches. */
struct recording {
    size_t references;
    struct work *operations;
    size_t operation_count;
    CUuserObject *objects;
    size_t object_count;
    struct graph_memory memory;
    size_t executable_count;
};

struct CUgraph_st {
    struct handle handle;
    struct recording *recording;
};

struct CUgraphExec_st {
    struct handle handle;
    struct recording *recording;
    struct point last_launch;
    bool auto_free;
};

static struct handles objects = {.item_bytes = sizeof(struct CUuserObject_st),
                                 .capacity = MAX_HANDLES};
static struct handles graphs = {.item_bytes = sizeof(struct CUgraph_st), .capacity = MAX_HANDLES};
static struct handles executables = {.item_bytes = sizeof(struct CUgraphExec_st),
                                     .capacity = MAX_HANDLES};

static CUresult check(struct handles *table, const void *value) {
    if (!value)
        return CUDA_ERROR_INVALID_VALUE;
    if (!handle_find(table, value))
        return violation(CUDA_ERROR_INVALID_VALUE,
                         "the graph, executable or user object is dead or never existed");
    return CUDA_SUCCESS;
}

static void run_destructor(const struct work *work, CUcontext context) {
    (void)context;
    driver_unlock();
    nanosleep(&destructor_delay, NULL);
    work->function(work->argument);
    driver_lock();
}

static void destroy_if_unused(CUuserObject object) {
    static struct queue *destructors;
    if (object->caller_references || object->graph_references)
        return;
    if (!destructors)
        destructors = queue_create(NULL, QUEUE_NON_BLOCKING);
    queue_add(destructors, &(struct work){.run = run_destructor,
                                          .function = object->destroy,
                                          .argument = object->argument});
    handle_close(&objects, object);
}

static void release_recording(void *argument) {
    struct recording *recording = argument;
    if (--recording->references > 0)
        return;
    for (size_t i = 0; i < recording->object_count; i++) {
        recording->objects[i]->graph_references--;
        destroy_if_unused(recording->objects[i]);
    }
    graph_memory_clear(&recording->memory);
    free((void *)recording->objects);
    free(recording->operations);
    free(recording);
}

CUgraph graph_open(void) {
    CUgraph graph = handle_open(&graphs);
    if (!graph)
        return NULL;
    graph->recording = allocate(sizeof *graph->recording);
    graph->recording->references = 1;
    return graph;
}

void graph_append(CUgraph graph, const struct work *work) {
    struct recording *recording = graph->recording;
    recording->operations =
        reallocate(recording->operations, (recording->operation_count + 1) * sizeof *work);
    recording->operations[recording->operation_count++] = *work;
}

struct graph_memory *graph_memory_of(CUgraph graph) {
    return &graph->recording->memory;
}

void graph_close(CUgraph graph) {
    release_recording(graph->recording);
    handle_close(&graphs, graph);
}

CUresult cu_graph_destroy(CUgraph graph) {
    ENTER(graph_destroy);
    TRY(check(&graphs, graph));
    if (capture_builds(graph))
        return CUDA_ERROR_ILLEGAL_STATE;
    graph_close(graph);
    return CUDA_SUCCESS;
}

CUresult cu_graph_instantiate(CUgraphExec *result, CUgraph graph, unsigned long long flags) {
    ENTER(graph_instantiate);
    CUcontext context;
    TRY(context_get(&context));
    TRY(check(&graphs, graph));
    if (!result || (flags & ~(unsigned long long)CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH))
        return CUDA_ERROR_INVALID_VALUE;
    if (capture_builds(graph))
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    /* Two executables would use the same addresses. */
    if (graph->recording->memory.count > 0 && graph->recording->executable_count > 0)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUgraphExec executable = handle_open(&executables);
    if (!executable)
        return CUDA_ERROR_OUT_OF_MEMORY;
    executable->recording = graph->recording;
    executable->recording->references++;
    executable->recording->executable_count++;
    executable->auto_free = flags != 0;
    *result = executable;
    return CUDA_SUCCESS;
}

CUresult cu_executable_destroy(CUgraphExec executable) {
    ENTER(executable_destroy);
    TRY(check(&executables, executable));
    TRY(capture_refuse_unsafe());
    point_drop(executable->last_launch);
    executable->recording->executable_count--;
    release_recording(executable->recording);
    handle_close(&executables, executable);
    return CUDA_SUCCESS;
}

CUresult cu_graph_upload(CUgraphExec executable, CUstream stream) {
    ENTER(graph_upload);
    TRY(work_prepare(&stream));
    TRY(check(&executables, executable));
    TRY(capture_refuse_on(stream));
    TRY(graph_memory_upload(&executable->recording->memory));
    queue_add_wait(stream->queue, executable->last_launch);
    return CUDA_SUCCESS;
}

CUresult cu_graph_launch(CUgraphExec executable, CUstream stream) {
    ENTER(graph_launch);
    TRY(work_prepare(&stream));
    TRY(check(&executables, executable));
    TRY(capture_refuse_on(stream));
    struct recording *recording = executable->recording;
    TRY(graph_memory_launch(&recording->memory, executable->auto_free));
    /* One executable never runs twice at once, even on different streams. */
    queue_add_wait(stream->queue, executable->last_launch);
    for (size_t i = 0; i < recording->operation_count; i++)
        queue_add(stream->queue, &recording->operations[i]);
    recording->references++;
    queue_add(
        stream->queue,
        &(struct work){.run = run_nothing, .dispose = release_recording, .argument = recording});
    point_drop(executable->last_launch);
    executable->last_launch = queue_mark(stream->queue);
    return CUDA_SUCCESS;
}

CUresult cu_user_object_create(CUuserObject *result, void *argument, CUhostFn destroy,
                               unsigned references, unsigned flags) {
    ENTER(user_object_create);
    if (!result || !destroy || references == 0 || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        return CUDA_ERROR_INVALID_VALUE;
    CUuserObject object = handle_open(&objects);
    if (!object)
        return CUDA_ERROR_OUT_OF_MEMORY;
    object->destroy = destroy;
    object->argument = argument;
    object->caller_references = references;
    *result = object;
    return CUDA_SUCCESS;
}

static CUresult take_caller_references(CUuserObject object, unsigned count) {
    if (count > object->caller_references)
        return violation(CUDA_ERROR_INVALID_VALUE, "the caller does not own that reference");
    object->caller_references -= count;
    return CUDA_SUCCESS;
}

CUresult cu_user_object_release(CUuserObject object, unsigned count) {
    ENTER(user_object_release);
    TRY(check(&objects, object));
    if (count == 0)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(take_caller_references(object, count));
    destroy_if_unused(object);
    return CUDA_SUCCESS;
}

CUresult cu_graph_retain_user_object(CUgraph graph, CUuserObject object, unsigned count,
                                     unsigned flags) {
    ENTER(graph_retain_user_object);
    TRY(check(&graphs, graph));
    TRY(check(&objects, object));
    if (count == 0 || (flags & ~(unsigned)CU_GRAPH_USER_OBJECT_MOVE))
        return CUDA_ERROR_INVALID_VALUE;
    if (flags)
        TRY(take_caller_references(object, count));
    struct recording *recording = graph->recording;
    recording->objects = (CUuserObject *)reallocate(
        (void *)recording->objects, (recording->object_count + 1) * sizeof(CUuserObject));
    recording->objects[recording->object_count++] = object;
    object->graph_references++;
    return CUDA_SUCCESS;
}

/* How contexts begin and end, and what ends with them. */
#include "support/harness.h"

static unsigned long long current_id(void) {
    unsigned long long id = 0;
    CHECK_CUDA(cuda.context_id(NULL, &id));
    return id;
}

static CUresult buffer_id(unsigned long long *id, const void *address) {
    return cuda.pointer_attribute(id, CU_POINTER_ATTRIBUTE_BUFFER_ID, device_address(address));
}

TEST(calls_are_found_before_init_but_refuse_to_run) {
    load_driver();
    int count = 0;
    CUresult result = cuda.device_count(&count);
    CHECK(!find_driver_call("cudaMalloc", 12000));
    CHECK(!find_driver_call("cuCtxRecordEvent", 12000));
    open_driver();
    CHECK_RESULT(result, CUDA_ERROR_NOT_INITIALIZED);
    CHECK(!current_context());
    CHECK(!primary_is_active(0));
}

TEST(contexts_form_a_stack) {
    CUcontext primary = use_device(0);
    CUcontext other = new_context(0);
    CHECK(current_context() == primary);
    CHECK_CUDA(cuda.context_push(other));
    CHECK(current_context() == other);
    CHECK_CUDA(cuda.context_destroy(other));
    CUcontext popped = NULL;
    CHECK_CUDA(cuda.context_pop(&popped));
    CHECK(popped == primary);
    CHECK_RESULT(cuda.context_pop(&popped), CUDA_ERROR_INVALID_CONTEXT);
}

TEST(reset_keeps_the_primary_handle_and_changes_its_id) {
    CUcontext primary = use_device(0);
    unsigned long long before = current_id();
    unsigned long long id = 0;
    CHECK_CUDA(cuda.primary_reset(0));
    CHECK(!primary_is_active(0));
    CHECK(current_context() == primary);
    CHECK_RESULT(cuda.context_id(NULL, &id), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CHECK_RESULT(cuda.context_id(primary, &id), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CHECK_CUDA(cuda.context_push(primary));
    CHECK(use_device(0) == primary);
    CHECK(current_id() != before);
}

TEST(last_release_ends_the_primary_context_and_reset_releases_nothing) {
    use_device(0);
    CHECK_CUDA(cuda.primary_reset(0));
    use_device(0);
    CHECK_CUDA(cuda.primary_release(0));
    CHECK(primary_is_active(0));
    CHECK_CUDA(cuda.primary_release(0));
    CHECK(!primary_is_active(0));
}

TEST(no_other_context_gets_the_handle_of_an_ended_primary) {
    CUcontext primary = use_device(0);
    CHECK_CUDA(cuda.primary_release(0));
    CHECK(!primary_is_active(0));
    unsigned long long id;
    CHECK_RESULT(cuda.context_id(primary, &id), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CHECK(new_context(0) != primary);
    CHECK(use_device(0) == primary);
}

/* Leaves the current context by `end`, and asks about its memory with no context and from a new
 * one. */
static void check_memory_dies(void (*end)(void)) {
    static char marker[8];
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, MIB));
    CHECK_CUDA(cuda.host_register(marker, sizeof marker, CU_MEMHOSTREGISTER_PORTABLE));
    unsigned long long first = 0;
    unsigned long long id = 0;
    CHECK_CUDA(buffer_id(&first, marker));
    CHECK_CUDA(buffer_id(&id, (void *)block));
    CHECK(id != first);

    end();
    CHECK_RESULT(buffer_id(&id, marker), CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(buffer_id(&id, (void *)block), CUDA_ERROR_INVALID_VALUE);
    use_device(0);
    CHECK_RESULT(buffer_id(&id, marker), CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(cuda.host_register(marker, sizeof marker, 0));
    CHECK_CUDA(buffer_id(&id, marker));
    CHECK(id != first);
}

static void destroy_current(void) {
    CHECK_CUDA(cuda.context_destroy(current_context()));
}

static void reset_primary(void) {
    CHECK_CUDA(cuda.primary_reset(0));
}

TEST(blocks_and_markers_die_with_a_destroyed_context) {
    CUcontext context = new_context(0);
    CHECK_CUDA(cuda.context_push(context));
    check_memory_dies(destroy_current);
}

TEST(blocks_and_markers_die_with_a_reset) {
    use_device(0);
    check_memory_dies(reset_primary);
}

TEST(markers_on_one_page_follow_their_own_contexts) {
    static _Alignas(64) char markers[2][8];
    use_device(0);
    CHECK_CUDA(cuda.host_register(markers[0], sizeof markers[0], 0));
    unsigned long long before = 0;
    unsigned long long id = 0;
    CHECK_CUDA(buffer_id(&before, markers[0]));
    CHECK_CUDA(cuda.context_push(new_context(0)));
    CHECK_CUDA(cuda.host_register(markers[1], sizeof markers[1], 0));
    CHECK_CUDA(buffer_id(&id, markers[1]));
    CHECK(id != before);
    destroy_current();
    CHECK_RESULT(buffer_id(&id, markers[1]), CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(buffer_id(&id, markers[0]));
    CHECK_EQUAL(id, before);
}

TEST(destroying_a_context_waits_for_its_work) {
    CUcontext context = new_context(0);
    CHECK_CUDA(cuda.context_push(context));
    struct gate gate = gate_close(new_stream(), GATE_BRIEF);
    destroy_current();
    CHECK(!gate_open(gate));
}

TEST(reset_waits_for_the_contexts_work) {
    use_device(0);
    struct gate gate = gate_close(new_stream(), GATE_BRIEF);
    reset_primary();
    CHECK(!gate_open(gate));
}

TEST(kernel_fault_sticks_to_its_context) {
    use_device(0);
    CUstream stream = new_stream();
    launch_fault(stream);
    CHECK_RESULT(cuda.stream_synchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
    CHECK_RESULT(cuda.context_synchronize(), CUDA_ERROR_LAUNCH_FAILED);
    CUdeviceptr block = 0;
    CHECK_RESULT(cuda.memory_alloc(&block, MIB), CUDA_ERROR_LAUNCH_FAILED);
    CHECK_CUDA(cuda.primary_reset(0));
}

static void call_from_child(void *unused) {
    (void)unused;
    CUdeviceptr block = 0;
    CHECK_RESULT(cuda.memory_alloc(&block, MIB), CUDA_ERROR_NOT_INITIALIZED);
    CHECK_RESULT(cuda.init(0), CUDA_ERROR_NOT_INITIALIZED);
    if (on_cpu_driver())
        CHECK_EQUAL(cpu.violations(), 2);
}

TEST(forked_child_is_refused) {
    use_device(0);
    CHECK_EQUAL(run_in_child(call_from_child, NULL), 0);
    CHECK_CUDA(cuda.context_synchronize());
}

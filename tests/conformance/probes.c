#include "probes.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define HOST_BYTES (4 * KIB)

static CUgraphExec new_executable(CUdeviceptr block, CUstream stream) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    fill((void *)block, KIB, 1, stream);
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    CHECK_CUDA(cuda.graph_instantiate(&executable, graph, 0));
    CHECK_CUDA(cuda.graph_destroy(graph));
    return executable;
}

struct props new_props(unsigned stream_flags) {
    struct props props = {.context = current_context(),
                          .other_stream = new_stream(),
                          .finished = new_event(),
                          .fresh = new_event(),
                          .mapped = new_mapping(PAGE),
                          .closed = reserve(PAGE),
                          .vacant = reserve(PAGE),
                          .page = new_exportable_page(PAGE)};
    props.exported = export_page(props.page);
    CHECK_CUDA(cuda.stream_create(&props.stream, stream_flags));
    CHECK_CUDA(cuda.memory_alloc(&props.classic, PAGE));
    map_new_page(props.closed, PAGE);
    props.executable = new_executable(props.classic, props.stream);
    props.registered =
        mmap(NULL, 2 * HOST_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(props.registered != MAP_FAILED);
    props.unregistered = props.registered + HOST_BYTES;
    CHECK_CUDA(cuda.host_register(props.registered, HOST_BYTES, 0));
    CHECK_CUDA(cuda.event_record(props.finished, props.other_stream));
    CHECK_CUDA(cuda.context_synchronize());
    return props;
}

static void do_nothing(void *unused) {
    (void)unused;
}

static CUresult create_user_object(void) {
    CUuserObject object = NULL;
    return cuda.user_object_create(&object, NULL, do_nothing, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
}

static CUresult push_and_pop(CUcontext context) {
    CUresult result = cuda.context_push(context);
    return result ? result : cuda.context_pop(&context);
}

static CUresult ask_type(CUdeviceptr address, unsigned expected) {
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = ~expected;
    CUresult result = cuda.pointer_attributes(1, &name, (void *[]){&type}, address);
    CHECK(result || type == expected);
    return result;
}

#define PROBE(text, call)                                                                          \
    if (strcmp(name, text) == 0)                                                                   \
    return call

CUresult run_probe(const char *name, const struct props *props) {
    CUstreamCaptureStatus status;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    unsigned long long number;
    size_t sizes[2];
    CUcontext context;
    CUdevice device;
    CUstream stream;
    CUevent event;
    CUdeviceptr address;
    CUipcMemHandle handle;
    void *block;
    int descriptor;

    PROBE("context id", cuda.context_id(NULL, &number));
    PROBE("context id by handle", cuda.context_id(props->context, &number));
    PROBE("push and pop", push_and_pop(props->context));
    PROBE("context device", cuda.context_device(&device));
    PROBE("context synchronize", cuda.context_synchronize());
    PROBE("context record", cuda.context_record_event
                                ? cuda.context_record_event(props->context, props->fresh)
                                : (skip("needs a 12.5 driver"), CUDA_SUCCESS));
    PROBE("exchange mode", cuda.exchange_capture_mode(&mode));
    PROBE("user object", create_user_object());
    PROBE("executable destroy", cuda.executable_destroy(props->executable));

    PROBE("stream create", cuda.stream_create(&stream, CU_STREAM_NON_BLOCKING));
    PROBE("is capturing", cuda.stream_is_capturing(props->stream, &status));
    PROBE("capture info", cuda.stream_capture_info(props->stream, &status, NULL, NULL, NULL, NULL));
    PROBE("stream id", cuda.stream_id(props->stream, &number));
    PROBE("stream context", cuda.stream_context(props->stream, &context));
    PROBE("stream synchronize", cuda.stream_synchronize(props->stream));
    PROBE("record", cuda.event_record(props->fresh, props->stream));
    PROBE("wait finished", cuda.stream_wait_event(props->stream, props->finished, 0));
    PROBE("wait unrecorded", cuda.stream_wait_event(props->stream, props->fresh, 0));
    PROBE("copy", cuda.copy_async(props->mapped, props->classic, KIB, props->stream));
    PROBE("upload pageable",
          cuda.copy_async(props->mapped, device_address(props->unregistered), KIB, props->stream));

    PROBE("other id", cuda.stream_id(props->other_stream, &number));
    PROBE("other record", cuda.event_record(props->fresh, props->other_stream));
    PROBE("other wait", cuda.stream_wait_event(props->other_stream, props->finished, 0));
    PROBE("other query", cuda.stream_query(props->other_stream));
    PROBE("other synchronize", cuda.stream_synchronize(props->other_stream));
    PROBE("other destroy", cuda.stream_destroy(props->other_stream));

    PROBE("legacy is capturing", cuda.stream_is_capturing(CU_STREAM_LEGACY, &status));
    PROBE("legacy id", cuda.stream_id(CU_STREAM_LEGACY, &number));
    PROBE("legacy context", cuda.stream_context(CU_STREAM_LEGACY, &context));
    PROBE("legacy record", cuda.event_record(props->fresh, CU_STREAM_LEGACY));
    PROBE("legacy wait", cuda.stream_wait_event(CU_STREAM_LEGACY, props->finished, 0));
    PROBE("per-thread is capturing", cuda.stream_is_capturing(CU_STREAM_PER_THREAD, &status));
    PROBE("per-thread id", cuda.stream_id(CU_STREAM_PER_THREAD, &number));

    PROBE("event create", cuda.event_create(&event, CU_EVENT_DISABLE_TIMING));
    PROBE("event destroy", cuda.event_destroy(props->finished));
    PROBE("event query", cuda.event_query(props->finished));
    PROBE("event synchronize", cuda.event_synchronize(props->finished));

    PROBE("memory info", cuda.memory_info(&sizes[0], &sizes[1]));
    PROBE("memory alloc", cuda.memory_alloc(&address, PAGE));
    PROBE("memory free", cuda.memory_free(props->classic));
    PROBE("memory range", cuda.memory_range(&address, sizes, props->classic));
    PROBE("managed alloc", cuda.managed_alloc(&address, PAGE, CU_MEM_ATTACH_GLOBAL));
    PROBE("host alloc", cuda.host_alloc(&block, HOST_BYTES, 0));
    PROBE("legacy handle", cuda.slab_export(&handle, props->classic));
    PROBE("register", cuda.host_register(props->unregistered, HOST_BYTES, 0));
    PROBE("unregister", cuda.host_unregister(props->registered));
    PROBE("marker id", cuda.pointer_attribute(&number, CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                              device_address(props->registered)));
    PROBE("classic type", ask_type(props->classic, CU_MEMORYTYPE_DEVICE));
    PROBE("pageable type", ask_type(device_address(props->unregistered), 0));
    PROBE("classic owner",
          cuda.pointer_attribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, props->classic));

    PROBE("granularity",
          cuda.page_granularity(sizes, &on_first_device, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    PROBE("reserve", cuda.address_reserve(&address, PAGE, 0, 0, 0));
    PROBE("address free", cuda.address_free(props->vacant, PAGE));
    PROBE("page create", cuda.page_create(&number, PAGE, &on_first_device, 0));
    PROBE("page export", cuda.page_export(&descriptor, props->page, BY_DESCRIPTOR, 0));
    PROBE("page import", import_page(&number, props->exported));
    PROBE("page release", cuda.page_release(props->page));
    PROBE("map", cuda.page_map(props->vacant, PAGE, 0, props->page, 0));
    PROBE("set access", allow(props->closed, PAGE, 0));
    PROBE("unmap", cuda.page_unmap(props->mapped, PAGE));
    FAIL("there is no probe called %s", name);
}

bool same_result(const char *probe, const char *situation, CUresult actual, CUresult expected) {
    if (actual != expected)
        fprintf(stderr, "%s, %s: %s, not %s\n", probe, situation, result_name(actual),
                result_name(expected));
    return actual == expected;
}

/* How calls are found, and what the other signatures of a name do. */
#include "cpu_driver/variants.h"
#include "support/harness.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define PER_THREAD CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
#define VARIANT(function, name, version) ((__typeof__(cu_##function) *)require(#name, version, 0))
#define TWIN(function, name) ((__typeof__(cuda.function))require(#name, 12000, PER_THREAD))

#define CALL_ROW(function, name, version, suffix) {#name, version, #name suffix},
#define VARIANT_ROW(function, name, version, suffix, parameters) {#name, version, #name suffix},
static const struct {
    const char *name;
    int version;
    const char *symbol;
} rows[] = {CPU_CALLS(CALL_ROW) CPU_VARIANTS(VARIANT_ROW)};

static CUresult find(const char *name, void **address, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult *status) {
    load_driver();
    __typeof__(cu_find) *function = find_driver_call("cuGetProcAddress", 12000);
    return function(name, address, version, flags, status);
}

static void *require(const char *name, int version, cuuint64_t flags) {
    void *address = NULL;
    if (find(name, &address, version, flags, NULL) != CUDA_SUCCESS)
        skip("needs a newer driver");
    CHECK(address);
    return address;
}

static const char *symbol_at(void *address) {
    Dl_info info;
    CHECK(dladdr(address, &info) && info.dli_saddr == address);
    return info.dli_sname;
}

/* An address has one name, so this also shows that no two symbols share an address. */
TEST(each_answer_is_the_exported_symbol) {
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        void *address = NULL;
        if (find(rows[i].name, &address, rows[i].version, 0, NULL) != CUDA_SUCCESS)
            continue; /* newer than the driver */
        if (through_stand_in() && strstr("cuCtxSynchronize_v2 cuMemAdvise_v2", rows[i].symbol))
            continue; /* which it hooks without exporting them */
        if (strcmp(symbol_at(address), rows[i].symbol) != 0)
            FAIL("%s was found for %s", symbol_at(address), rows[i].symbol);
    }
}

static void *twin_beside(void *plain, const char *symbol, const char *suffix) {
    Dl_info info;
    CHECK(dladdr(plain, &info));
    void *library = dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    CHECK(library);
    char name[128];
    snprintf(name, sizeof name, "%s%s", symbol, suffix);
    return dlsym(library, name);
}

TEST(per_thread_flag_gives_the_twin_where_there_is_one) {
    size_t twins = 0;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        void *plain = NULL;
        if (find(rows[i].name, &plain, 12000, 0, NULL) != CUDA_SUCCESS || !plain)
            continue;
        void *twin = twin_beside(plain, symbol_at(plain), "_ptsz");
        if (!twin)
            twin = twin_beside(plain, symbol_at(plain), "_ptds");
        twins += twin != NULL;
        if (require(rows[i].name, 12000, PER_THREAD) != (twin ? twin : plain))
            FAIL("the per-thread form of %s is wrong", rows[i].name);
    }
    CHECK(twins > 20);
}

static void expect_missing(const char *name, int version, cuuint64_t flags,
                           CUdriverProcAddressQueryResult expected) {
    void *address = &address;
    CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SUCCESS;
    CHECK_CUDA(find(name, &address, version, flags, &status));
    CHECK(!address);
    CHECK_EQUAL(status, expected);
    CHECK_RESULT(VARIANT(find_v1, cuGetProcAddress, 11030)(name, &address, version, flags),
                 CUDA_ERROR_NOT_FOUND);
}

TEST(missing_call_is_an_error_only_in_the_first_signature) {
    expect_missing("", 12000, 0, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    expect_missing("cuMemAlloc_v2", 12000, 0, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    expect_missing("cuCtxGetId", 11000, 0, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    expect_missing("cuStreamQuery", 2000, PER_THREAD, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    void *address = NULL;
    CHECK_RESULT(find("cuInit", &address, 99000, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(find("cuInit", &address, 12000, 4, NULL), CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(VARIANT(find_v1, cuGetProcAddress, 11030)("cuInit", &address, 2000, 0));
    CHECK(address == (void *)cuda.init);
}

TEST(stream_zero_is_the_threads_own_in_a_twin) {
    use_device(0);
    unsigned long long own = 0, legacy = 0, id = 0;
    CHECK_CUDA(cuda.stream_id(CU_STREAM_PER_THREAD, &own));
    CHECK_CUDA(cuda.stream_id(NULL, &legacy));
    CHECK_CUDA(TWIN(stream_id, cuStreamGetId)(NULL, &id));
    CHECK_EQUAL(id, own);
    CHECK_CUDA(TWIN(stream_id, cuStreamGetId)(CU_STREAM_LEGACY, &id));
    CHECK_EQUAL(id, legacy);
}

/* The legacy stream would wait for the blocking stream, and the thread's own does not. */
TEST(twin_with_no_stream_runs_on_the_threads_own) {
    use_device(0);
    CUdeviceptr block = 0;
    CUstream blocking = NULL;
    uint32_t seen = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, KIB));
    CHECK_CUDA(cuda.stream_create(&blocking, CU_STREAM_DEFAULT));
    CHECK_CUDA(cuda.set_words(block, 1, 1));
    CHECK_CUDA(cuda.context_synchronize());
    struct gate gate = gate_close(blocking, GATE_LONG);
    CHECK_CUDA(TWIN(set_words, cuMemsetD32)(block, 7, 1));
    CHECK_CUDA(TWIN(download, cuMemcpyDtoH)(&seen, block, sizeof seen));
    CHECK_EQUAL(seen, 7);
    CHECK(gate_open(gate));
}

TEST(copies_with_a_direction_carry_their_bytes) {
    use_device(0);
    CUdeviceptr block = 0;
    char text[8] = "";
    CHECK_CUDA(cuda.memory_alloc(&block, KIB));
    CHECK_CUDA(cuda.set_bytes(block, 0, KIB));
    CHECK_CUDA(cuda.upload(block, "a", 1));
    CHECK_CUDA(cuda.upload_async(block + 1, "b", 1, NULL));
    CHECK_CUDA(cuda.copy_on_device(block + 2, block, 2));
    CHECK_CUDA(cuda.copy_on_device_async(block + 4, block + 1, 1, NULL));
    CHECK_CUDA(cuda.download_async(text, block, 3, NULL));
    CHECK_CUDA(cuda.download(text + 3, block + 3, 3));
    CHECK(strcmp(text, "ababb") == 0);
}

TEST(stream_reports_its_flags_and_a_priority_within_the_range) {
    use_device(0);
    int least = 1, greatest = 1, priority = 1;
    unsigned flags = 0;
    CUstream stream = NULL;
    CHECK_CUDA(cuda.context_priority_range(&least, &greatest));
    CHECK_CUDA(cuda.stream_create_with_priority(&stream, CU_STREAM_NON_BLOCKING, greatest - 1));
    CHECK_CUDA(cuda.stream_priority(stream, &priority));
    CHECK_EQUAL(priority, greatest);
    CHECK_CUDA(cuda.stream_flags(stream, &flags));
    CHECK_EQUAL(flags, CU_STREAM_NON_BLOCKING);
}

TEST(later_signatures_describe_a_capture) {
    CUcontext context = use_device(0), owner = NULL;
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, KIB));
    CUstream stream = new_stream();
    CUgreenCtx green = (CUgreenCtx)stream;
    CHECK_CUDA(VARIANT(stream_context_v2, cuStreamGetCtx, 12050)(stream, &owner, &green));
    CHECK(owner == context && !green);

    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    fill((void *)block, KIB, 1, stream);
    fill((void *)block, KIB, 2, stream);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode *last = NULL;
    const CUgraphEdgeData *edges = NULL;
    size_t count = 0;
    CHECK_CUDA(VARIANT(stream_capture_info_v3, cuStreamGetCaptureInfo,
                       12030)(stream, &status, NULL, NULL, &last, &edges, &count));
    CHECK(count == 1 && edges[0].type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT);
    CUgraphNode first = NULL;
    CUgraphEdgeData edge = {.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    CHECK_CUDA(VARIANT(node_dependencies_v2, cuGraphNodeGetDependencies, 12030)(last[0], &first,
                                                                                &edge, &count));
    CHECK(first && first != last[0] && edge.type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT);
}

TEST(later_signatures_create_and_name_a_context) {
    open_driver();
    CUcontext first = NULL, second = NULL;
    CHECK_CUDA(VARIANT(context_create_v3, cuCtxCreate, 11040)(&first, NULL, 0, 0, 0));
    CHECK_CUDA(VARIANT(context_create_v4, cuCtxCreate, 12050)(&second, NULL, 0, 0));
    CHECK(current_context() == second && second != first);
    CHECK_CUDA(cuda.context_detach(second));
    CHECK_CUDA(cuda.context_set_current(NULL));

    CUdevice device = -1;
    CHECK_CUDA(VARIANT(context_device_v2, cuCtxGetDevice, 13000)(&device, first));
    CHECK_EQUAL(device, 0);
    CHECK_CUDA(VARIANT(context_synchronize_v2, cuCtxSynchronize, 13000)(first));
    CHECK_RESULT(VARIANT(context_synchronize_v2, cuCtxSynchronize, 13000)(NULL),
                 CUDA_ERROR_INVALID_CONTEXT);
}

TEST(first_signatures_end_the_primary_context) {
    use_device(0);
    CHECK_CUDA(VARIANT(primary_release_v1, cuDevicePrimaryCtxRelease, 7000)(0));
    CHECK(!primary_is_active(0));
    use_device(0);
    CHECK_CUDA(VARIANT(primary_reset_v1, cuDevicePrimaryCtxReset, 7000)(0));
    CHECK(!primary_is_active(0));
}

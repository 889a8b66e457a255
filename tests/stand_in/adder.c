#include "stand_in/adder.h"

#include <stdlib.h>

#define STRIDE (4 * KIB)
enum { THREADS = 256, MOST_POINTERS = 4096 };

static const char source[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".visible .entry adder(.param .u64 block, .param .u64 bytes, .param .u64 pointer) {\n"
    "    .reg .pred given, past;\n"
    "    .reg .u32 group, thread;\n"
    "    .reg .u64 start, size, from, offset, word;\n"
    "    ld.param.u64 start, [block];\n"
    "    ld.param.u64 size, [bytes];\n"
    "    ld.param.u64 from, [pointer];\n"
    "    setp.ne.u64 given, from, 0;\n"
    "    @given ld.global.u64 start, [from];\n"
    "    mov.u32 group, %ctaid.x;\n"
    "    mov.u32 thread, %tid.x;\n"
    "    mad.lo.u32 thread, group, 256, thread;\n"
    "    mul.wide.u32 offset, thread, 4096;\n"
    "    setp.ge.u64 past, offset, size;\n"
    "    @past ret;\n"
    "    add.u64 start, start, offset;\n"
    "    ld.global.u64 word, [start];\n"
    "    add.u64 word, word, 1;\n"
    "    st.global.u64 [start], word;\n"
    "    ret;\n"
    "}\n";

static void add(const uint64_t *arguments) {
    char *start = (char *)(arguments[2] ? *(const uint64_t *)arguments[2] : arguments[0]);
    for (size_t offset = 0; offset < arguments[1]; offset += STRIDE)
        ++*(uint64_t *)(start + offset);
}

size_t bytes_on_host(CUdeviceptr address, size_t bytes) {
    PFN_cuPointerGetAttribute_v4000 ask = find_behind_stand_in("cuPointerGetAttribute");
    size_t sum = 0;
    for (size_t offset = 0; offset < bytes; offset += MIB) {
        unsigned type = 0;
        ask(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address + offset);
        sum += type == CU_MEMORYTYPE_HOST ? MIB : 0;
    }
    return sum;
}

static uint64_t time_of_streaming(const uint64_t *arguments) {
    (void)arguments;
    return 1;
}

static uint64_t time_of_rereading(const uint64_t *arguments) {
    return 1 + 10000 * bytes_on_host(arguments[0], arguments[0] ? arguments[1] : 0);
}

static CUfunction functions[2];
static CUdeviceptr pointers;
static _Atomic size_t pointers_used;

void adder_load(void) {
    static struct tenure_cpu_kernel kernels[] = {{add, time_of_streaming, 3, false},
                                                 {add, time_of_rereading, 3, true}};
    pointers = (uintptr_t)new_pinned(MOST_POINTERS * sizeof pointers, CU_MEMHOSTALLOC_DEVICEMAP);
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        functions[i] = (CUfunction)&kernels[i];
        if (on_cpu_driver())
            continue;
        CUmodule module = NULL;
        PFN_cuModuleLoadData_v2000 load = find_driver_call("cuModuleLoadData", 2000);
        PFN_cuModuleGetFunction_v2000 get = find_driver_call("cuModuleGetFunction", 2000);
        CHECK_CUDA(load(&module, source));
        CHECK_CUDA(get(&functions[i], module, "adder"));
    }
}

struct sum sum_in(CUdeviceptr block, size_t bytes) {
    CHECK_CUDA(cuda.set_bytes(block, 0, bytes));
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    return (struct sum){block, bytes, 0};
}

void sum_add(struct sum *sum, enum appetite appetite, enum naming naming, CUstream stream) {
    uint64_t words[] = {sum->block, sum->bytes, 0};
    if (naming == THROUGH_MEMORY) {
        size_t place = pointers_used++;
        CHECK(place < MOST_POINTERS);
        ((CUdeviceptr *)pointers)[place] = sum->block;
        words[0] = 0;
        words[2] = pointers + place * sizeof pointers;
    }
    size_t bytes = sizeof words;
    void *each[] = {&words[0], &words[1], &words[2]};
    void *packed[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, words, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                      CU_LAUNCH_PARAM_END};
    unsigned groups = (unsigned)(sum->bytes / STRIDE / THREADS + 1);
    CHECK_CUDA(cuda.launch_kernel(functions[appetite], groups, 1, 1, THREADS, 1, 1, 0, stream,
                                  naming == IN_A_BUFFER ? NULL : each,
                                  naming == IN_A_BUFFER ? packed : NULL));
    sum->value++;
}

void check_sum(struct sum sum) {
    uint64_t *words = malloc(sum.bytes);
    CHECK(words);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_CUDA(cuda.download(words, sum.block, sum.bytes));
    for (size_t i = 0; i < sum.bytes / sizeof *words; i += STRIDE / sizeof *words) {
        CHECK_EQUAL(words[i], sum.value);
        CHECK_EQUAL(words[i + 1], 0);
    }
    free(words);
}

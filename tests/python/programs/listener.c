/* Stands in for a profiler: NVTX loads it, and it prints each range as that begins and ends. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>

static int begin(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range) {
    (void)domain;
    return printf("%s\n", range->message.ascii);
}

static int end(nvtxDomainHandle_t domain) {
    (void)domain;
    return printf("end\n");
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable calls;
    unsigned count;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &calls, &count);
    *calls[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)begin;
    *calls[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)end;
    return 1;
}

/* A library that is named as UCX's CUDA module is, and is bound to the driver as it is loaded. */
#include <cuda.h>

CUresult mock_open(CUdeviceptr *block, CUipcMemHandle handle);
CUresult mock_open(CUdeviceptr *block, CUipcMemHandle handle) {
    return cuIpcOpenMemHandle(block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

CUresult mock_close(CUdeviceptr block);
CUresult mock_close(CUdeviceptr block) {
    return cuIpcCloseMemHandle(block);
}

/* It returns a flag, so that its frame stays on the stack. */
int mock_get(CUipcMemHandle *handle, CUdeviceptr block);
int mock_get(CUipcMemHandle *handle, CUdeviceptr block) {
    return cuIpcGetMemHandle(handle, block) == CUDA_SUCCESS;
}

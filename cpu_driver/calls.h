/* Every call that the CPU driver models: CALL(function, name, version, suffix).
 *
 * `version` brought the signature that is implemented. The function is cu_FUNCTION in the source,
 * and is exported under the real driver's symbol, which is the name and the suffix. The
 * declarations take their types from cudaTypedefs.h, so the compiler checks each definition against
 * NVIDIA's. variants.h has the other signatures of these names. */
#ifndef TENURE_CPU_DRIVER_CALLS_H
#define TENURE_CPU_DRIVER_CALLS_H

#include <cudaTypedefs.h>

#define CPU_CALLS(CALL)                                                                            \
    CALL(init, cuInit, 2000, "")                                                                   \
    CALL(error_name, cuGetErrorName, 6000, "")                                                     \
    CALL(error_string, cuGetErrorString, 6000, "")                                                 \
    CALL(device_count, cuDeviceGetCount, 2000, "")                                                 \
    CALL(device_get, cuDeviceGet, 2000, "")                                                        \
    CALL(device_name, cuDeviceGetName, 2000, "")                                                   \
    CALL(device_uuid, cuDeviceGetUuid, 11040, "_v2")                                               \
    CALL(device_total_memory, cuDeviceTotalMem, 3020, "_v2")                                       \
    CALL(device_attribute, cuDeviceGetAttribute, 2000, "")                                         \
    CALL(device_capability, cuDeviceComputeCapability, 2000, "")                                   \
    CALL(device_can_access_peer, cuDeviceCanAccessPeer, 4000, "")                                  \
    CALL(primary_retain, cuDevicePrimaryCtxRetain, 7000, "")                                       \
    CALL(primary_release, cuDevicePrimaryCtxRelease, 11000, "_v2")                                 \
    CALL(primary_reset, cuDevicePrimaryCtxReset, 11000, "_v2")                                     \
    CALL(primary_state, cuDevicePrimaryCtxGetState, 7000, "")                                      \
    CALL(context_create, cuCtxCreate, 3020, "_v2")                                                 \
    CALL(context_destroy, cuCtxDestroy, 4000, "_v2")                                               \
    CALL(context_detach, cuCtxDetach, 2000, "")                                                    \
    CALL(green_create, cuGreenCtxCreate, 12040, "")                                                \
    CALL(green_destroy, cuGreenCtxDestroy, 12040, "")                                              \
    CALL(context_of_green, cuCtxFromGreenCtx, 12040, "")                                           \
    CALL(context_current, cuCtxGetCurrent, 4000, "")                                               \
    CALL(context_set_current, cuCtxSetCurrent, 4000, "")                                           \
    CALL(context_push, cuCtxPushCurrent, 4000, "_v2")                                              \
    CALL(context_pop, cuCtxPopCurrent, 4000, "_v2")                                                \
    CALL(context_id, cuCtxGetId, 12000, "")                                                        \
    CALL(context_device, cuCtxGetDevice, 2000, "")                                                 \
    CALL(context_synchronize, cuCtxSynchronize, 2000, "")                                          \
    CALL(context_flags, cuCtxGetFlags, 7000, "")                                                   \
    CALL(context_set_flags, cuCtxSetFlags, 12010, "")                                              \
    CALL(context_enable_peer, cuCtxEnablePeerAccess, 4000, "")                                     \
    CALL(context_disable_peer, cuCtxDisablePeerAccess, 4000, "")                                   \
    CALL(context_record_event, cuCtxRecordEvent, 12050, "")                                        \
    CALL(context_priority_range, cuCtxGetStreamPriorityRange, 5050, "")                            \
    CALL(stream_create, cuStreamCreate, 2000, "")                                                  \
    CALL(stream_create_with_priority, cuStreamCreateWithPriority, 5050, "")                        \
    CALL(stream_destroy, cuStreamDestroy, 4000, "_v2")                                             \
    CALL(stream_query, cuStreamQuery, 2000, "")                                                    \
    CALL(stream_synchronize, cuStreamSynchronize, 2000, "")                                        \
    CALL(stream_id, cuStreamGetId, 12000, "")                                                      \
    CALL(stream_flags, cuStreamGetFlags, 5050, "")                                                 \
    CALL(stream_priority, cuStreamGetPriority, 5050, "")                                           \
    CALL(stream_context, cuStreamGetCtx, 9020, "")                                                 \
    CALL(stream_wait_event, cuStreamWaitEvent, 3020, "")                                           \
    CALL(stream_begin_capture, cuStreamBeginCapture, 10010, "_v2")                                 \
    CALL(stream_end_capture, cuStreamEndCapture, 10000, "")                                        \
    CALL(stream_is_capturing, cuStreamIsCapturing, 10000, "")                                      \
    CALL(stream_capture_info, cuStreamGetCaptureInfo, 11030, "_v2")                                \
    CALL(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010, "")                      \
    CALL(event_create, cuEventCreate, 2000, "")                                                    \
    CALL(event_destroy, cuEventDestroy, 4000, "_v2")                                               \
    CALL(event_record, cuEventRecord, 2000, "")                                                    \
    CALL(event_query, cuEventQuery, 2000, "")                                                      \
    CALL(event_elapsed, cuEventElapsedTime, 2000, "")                                              \
    CALL(event_synchronize, cuEventSynchronize, 2000, "")                                          \
    CALL(node_dependencies, cuGraphNodeGetDependencies, 10000, "")                                 \
    CALL(graph_instantiate, cuGraphInstantiateWithFlags, 11040, "")                                \
    CALL(graph_launch, cuGraphLaunch, 10000, "")                                                   \
    CALL(graph_upload, cuGraphUpload, 11010, "")                                                   \
    CALL(graph_destroy, cuGraphDestroy, 10000, "")                                                 \
    CALL(executable_destroy, cuGraphExecDestroy, 10000, "")                                        \
    CALL(graph_memory_attribute, cuDeviceGetGraphMemAttribute, 11040, "")                          \
    CALL(graph_memory_set_attribute, cuDeviceSetGraphMemAttribute, 11040, "")                      \
    CALL(graph_memory_trim, cuDeviceGraphMemTrim, 11040, "")                                       \
    CALL(graph_retain_user_object, cuGraphRetainUserObject, 11030, "")                             \
    CALL(user_object_create, cuUserObjectCreate, 11030, "")                                        \
    CALL(user_object_release, cuUserObjectRelease, 11030, "")                                      \
    CALL(memory_info, cuMemGetInfo, 3020, "_v2")                                                   \
    CALL(memory_alloc, cuMemAlloc, 3020, "_v2")                                                    \
    CALL(pitched_alloc, cuMemAllocPitch, 3020, "_v2")                                              \
    CALL(memory_free, cuMemFree, 3020, "_v2")                                                      \
    CALL(memory_range, cuMemGetAddressRange, 3020, "_v2")                                          \
    CALL(managed_alloc, cuMemAllocManaged, 6000, "")                                               \
    CALL(managed_attach, cuStreamAttachMemAsync, 6000, "")                                         \
    CALL(managed_advise, cuMemAdvise, 8000, "")                                                    \
    CALL(alloc_async, cuMemAllocAsync, 11020, "")                                                  \
    CALL(pool_alloc_async, cuMemAllocFromPoolAsync, 11020, "")                                     \
    CALL(free_async, cuMemFreeAsync, 11020, "")                                                    \
    CALL(device_default_pool, cuDeviceGetDefaultMemPool, 11020, "")                                \
    CALL(device_pool, cuDeviceGetMemPool, 11020, "")                                               \
    CALL(device_set_pool, cuDeviceSetMemPool, 11020, "")                                           \
    CALL(pool_create, cuMemPoolCreate, 11020, "")                                                  \
    CALL(pool_destroy, cuMemPoolDestroy, 11020, "")                                                \
    CALL(pool_attribute, cuMemPoolGetAttribute, 11020, "")                                         \
    CALL(pool_set_attribute, cuMemPoolSetAttribute, 11020, "")                                     \
    CALL(pool_trim, cuMemPoolTrimTo, 11020, "")                                                    \
    CALL(pool_access, cuMemPoolGetAccess, 11020, "")                                               \
    CALL(pool_set_access, cuMemPoolSetAccess, 11020, "")                                           \
    CALL(host_alloc, cuMemHostAlloc, 2020, "")                                                     \
    CALL(host_alloc_plain, cuMemAllocHost, 3020, "_v2")                                            \
    CALL(host_free, cuMemFreeHost, 2000, "")                                                       \
    CALL(host_flags, cuMemHostGetFlags, 2030, "")                                                  \
    CALL(host_device_pointer, cuMemHostGetDevicePointer, 3020, "_v2")                              \
    CALL(host_register, cuMemHostRegister, 6050, "_v2")                                            \
    CALL(host_unregister, cuMemHostUnregister, 4000, "")                                           \
    CALL(pointer_attribute, cuPointerGetAttribute, 4000, "")                                       \
    CALL(pointer_attributes, cuPointerGetAttributes, 7000, "")                                     \
    CALL(pointer_set_attribute, cuPointerSetAttribute, 6000, "")                                   \
    CALL(array_create, cuArrayCreate, 3020, "_v2")                                                 \
    CALL(array_create_3d, cuArray3DCreate, 3020, "_v2")                                            \
    CALL(array_describe, cuArray3DGetDescriptor, 3020, "_v2")                                      \
    CALL(array_destroy, cuArrayDestroy, 2000, "")                                                  \
    CALL(mipmap_create, cuMipmappedArrayCreate, 5000, "")                                          \
    CALL(mipmap_destroy, cuMipmappedArrayDestroy, 5000, "")                                        \
    CALL(copy, cuMemcpy, 4000, "")                                                                 \
    CALL(copy_async, cuMemcpyAsync, 4000, "")                                                      \
    CALL(upload, cuMemcpyHtoD, 3020, "_v2")                                                        \
    CALL(upload_async, cuMemcpyHtoDAsync, 3020, "_v2")                                             \
    CALL(download, cuMemcpyDtoH, 3020, "_v2")                                                      \
    CALL(download_async, cuMemcpyDtoHAsync, 3020, "_v2")                                           \
    CALL(copy_on_device, cuMemcpyDtoD, 3020, "_v2")                                                \
    CALL(copy_on_device_async, cuMemcpyDtoDAsync, 3020, "_v2")                                     \
    CALL(copy_peer_async, cuMemcpyPeerAsync, 4000, "")                                             \
    CALL(copy_2d, cuMemcpy2D, 3020, "_v2")                                                         \
    CALL(copy_2d_unaligned, cuMemcpy2DUnaligned, 3020, "_v2")                                      \
    CALL(copy_2d_async, cuMemcpy2DAsync, 3020, "_v2")                                              \
    CALL(copy_3d, cuMemcpy3D, 3020, "_v2")                                                         \
    CALL(copy_3d_async, cuMemcpy3DAsync, 3020, "_v2")                                              \
    CALL(copy_3d_peer_async, cuMemcpy3DPeerAsync, 4000, "")                                        \
    CALL(set_bytes, cuMemsetD8, 3020, "_v2")                                                       \
    CALL(set_words, cuMemsetD32, 3020, "_v2")                                                      \
    CALL(set_bytes_async, cuMemsetD8Async, 3020, "")                                               \
    CALL(set_words_async, cuMemsetD32Async, 3020, "")                                              \
    CALL(launch_kernel, cuLaunchKernel, 4000, "")                                                  \
    CALL(function_parameter, cuFuncGetParamInfo, 12040, "")                                        \
    CALL(kernel_parameter, cuKernelGetParamInfo, 12040, "")                                        \
    CALL(launch_host_function, cuLaunchHostFunc, 10000, "")                                        \
    CALL(page_granularity, cuMemGetAllocationGranularity, 10020, "")                               \
    CALL(address_reserve, cuMemAddressReserve, 10020, "")                                          \
    CALL(address_free, cuMemAddressFree, 10020, "")                                                \
    CALL(page_create, cuMemCreate, 10020, "")                                                      \
    CALL(page_retain, cuMemRetainAllocationHandle, 11000, "")                                      \
    CALL(page_release, cuMemRelease, 10020, "")                                                    \
    CALL(page_map, cuMemMap, 10020, "")                                                            \
    CALL(page_unmap, cuMemUnmap, 10020, "")                                                        \
    CALL(page_set_access, cuMemSetAccess, 10020, "")                                               \
    CALL(page_export, cuMemExportToShareableHandle, 10020, "")                                     \
    CALL(page_import, cuMemImportFromShareableHandle, 10020, "")                                   \
    CALL(slab_export, cuIpcGetMemHandle, 4010, "")                                                 \
    CALL(slab_import, cuIpcOpenMemHandle, 11000, "_v2")                                            \
    CALL(slab_close, cuIpcCloseMemHandle, 4010, "")

#define CALL_INDEX(function, name, version, suffix) CALL_##function,
enum call { CPU_CALLS(CALL_INDEX) CALL_COUNT };
#undef CALL_INDEX

#define CALL_DECLARATION(function, name, version, suffix)                                          \
    extern __typeof__(*(PFN_##name##_v##version)0) cu_##function __asm__(#name suffix);
CPU_CALLS(CALL_DECLARATION)
#undef CALL_DECLARATION

#endif

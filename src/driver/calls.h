/* Every CUDA driver call that Tenure makes: CALL(field, name, version, need).
 *
 * The version pins the signature, through cudaTypedefs.h and cuGetProcAddress alike. A driver
 * without a REQUIRED call is refused; an OPTIONAL one is NULL where it is missing. */
#ifndef TENURE_DRIVER_CALLS_H
#define TENURE_DRIVER_CALLS_H

#define DRIVER_CALLS(CALL)                                                                         \
    CALL(init, cuInit, 2000, REQUIRED)                                                             \
    CALL(error_name, cuGetErrorName, 6000, REQUIRED)                                               \
    CALL(device_count, cuDeviceGetCount, 2000, REQUIRED)                                           \
    CALL(device_get, cuDeviceGet, 2000, REQUIRED)                                                  \
    CALL(device_name, cuDeviceGetName, 2000, REQUIRED)                                             \
    CALL(device_uuid, cuDeviceGetUuid, 11040, REQUIRED)                                            \
    CALL(device_total_memory, cuDeviceTotalMem, 3020, REQUIRED)                                    \
    CALL(device_attribute, cuDeviceGetAttribute, 2000, REQUIRED)                                   \
    CALL(device_can_access_peer, cuDeviceCanAccessPeer, 4000, REQUIRED)                            \
    CALL(primary_retain, cuDevicePrimaryCtxRetain, 7000, REQUIRED)                                 \
    CALL(primary_release, cuDevicePrimaryCtxRelease, 11000, REQUIRED)                              \
    CALL(primary_state, cuDevicePrimaryCtxGetState, 7000, REQUIRED)                                \
    CALL(context_create, cuCtxCreate, 3020, OPTIONAL)                                              \
    CALL(context_current, cuCtxGetCurrent, 4000, REQUIRED)                                         \
    CALL(context_id, cuCtxGetId, 12000, REQUIRED)                                                  \
    CALL(context_device, cuCtxGetDevice, 2000, REQUIRED)                                           \
    CALL(context_push, cuCtxPushCurrent, 4000, REQUIRED)                                           \
    CALL(context_pop, cuCtxPopCurrent, 4000, REQUIRED)                                             \
    CALL(context_synchronize, cuCtxSynchronize, 2000, REQUIRED)                                    \
    CALL(context_enable_peer, cuCtxEnablePeerAccess, 4000, REQUIRED)                               \
    CALL(context_record_event, cuCtxRecordEvent, 12050, OPTIONAL)                                  \
    CALL(context_flags, cuCtxGetFlags, 7000, OPTIONAL)                                             \
    CALL(context_set_flags, cuCtxSetFlags, 12010, OPTIONAL)                                        \
    CALL(context_disable_peer, cuCtxDisablePeerAccess, 4000, OPTIONAL)                             \
    CALL(context_of_green, cuCtxFromGreenCtx, 12040, OPTIONAL)                                     \
    CALL(stream_create, cuStreamCreate, 2000, REQUIRED)                                            \
    CALL(stream_destroy, cuStreamDestroy, 4000, REQUIRED)                                          \
    CALL(stream_query, cuStreamQuery, 2000, REQUIRED)                                              \
    CALL(stream_synchronize, cuStreamSynchronize, 2000, REQUIRED)                                  \
    CALL(stream_id, cuStreamGetId, 12000, REQUIRED)                                                \
    CALL(stream_context, cuStreamGetCtx, 9020, REQUIRED)                                           \
    CALL(stream_is_capturing, cuStreamIsCapturing, 10000, REQUIRED)                                \
    CALL(stream_capture_info, cuStreamGetCaptureInfo, 11030, REQUIRED)                             \
    CALL(stream_wait_event, cuStreamWaitEvent, 3020, REQUIRED)                                     \
    CALL(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 10010, REQUIRED)                \
    CALL(event_create, cuEventCreate, 2000, REQUIRED)                                              \
    CALL(event_destroy, cuEventDestroy, 4000, REQUIRED)                                            \
    CALL(event_record, cuEventRecord, 2000, REQUIRED)                                              \
    CALL(event_query, cuEventQuery, 2000, REQUIRED)                                                \
    CALL(event_synchronize, cuEventSynchronize, 2000, REQUIRED)                                    \
    CALL(event_elapsed, cuEventElapsedTime, 2000, OPTIONAL)                                        \
    CALL(function_parameter, cuFuncGetParamInfo, 12040, OPTIONAL)                                  \
    CALL(kernel_parameter, cuKernelGetParamInfo, 12040, OPTIONAL)                                  \
    CALL(user_object_create, cuUserObjectCreate, 11030, REQUIRED)                                  \
    CALL(user_object_release, cuUserObjectRelease, 11030, REQUIRED)                                \
    CALL(graph_retain_user_object, cuGraphRetainUserObject, 11030, REQUIRED)                       \
    CALL(node_dependencies, cuGraphNodeGetDependencies, 10000, REQUIRED)                           \
    CALL(memory_info, cuMemGetInfo, 3020, REQUIRED)                                                \
    CALL(memory_alloc, cuMemAlloc, 3020, REQUIRED)                                                 \
    CALL(memory_free, cuMemFree, 3020, REQUIRED)                                                   \
    CALL(managed_alloc, cuMemAllocManaged, 6000, REQUIRED)                                         \
    CALL(host_alloc, cuMemHostAlloc, 2020, REQUIRED)                                               \
    CALL(host_free, cuMemFreeHost, 2000, REQUIRED)                                                 \
    CALL(host_unregister, cuMemHostUnregister, 4000, REQUIRED)                                     \
    CALL(host_register, cuMemHostRegister, 6050, REQUIRED)                                         \
    CALL(array_describe, cuArray3DGetDescriptor, 3020, OPTIONAL)                                   \
    CALL(default_pool, cuDeviceGetDefaultMemPool, 11020, OPTIONAL)                                 \
    CALL(current_pool, cuDeviceGetMemPool, 11020, OPTIONAL)                                        \
    CALL(pool_attribute, cuMemPoolGetAttribute, 11020, OPTIONAL)                                   \
    CALL(pool_trim, cuMemPoolTrimTo, 11020, OPTIONAL)                                              \
    CALL(graph_memory_attribute, cuDeviceGetGraphMemAttribute, 11040, OPTIONAL)                    \
    CALL(graph_memory_trim, cuDeviceGraphMemTrim, 11040, OPTIONAL)                                 \
    CALL(pointer_attribute, cuPointerGetAttribute, 4000, REQUIRED)                                 \
    CALL(pointer_attributes, cuPointerGetAttributes, 7000, REQUIRED)                               \
    CALL(copy, cuMemcpy, 4000, REQUIRED)                                                           \
    CALL(copy_async, cuMemcpyAsync, 4000, REQUIRED)                                                \
    CALL(copy_peer_async, cuMemcpyPeerAsync, 4000, REQUIRED)                                       \
    CALL(copy_3d_async, cuMemcpy3DAsync, 3020, REQUIRED)                                           \
    CALL(copy_3d_peer_async, cuMemcpy3DPeerAsync, 4000, REQUIRED)                                  \
    CALL(set_bytes_async, cuMemsetD8Async, 3020, REQUIRED)                                         \
    CALL(page_granularity, cuMemGetAllocationGranularity, 10020, REQUIRED)                         \
    CALL(address_reserve, cuMemAddressReserve, 10020, REQUIRED)                                    \
    CALL(address_free, cuMemAddressFree, 10020, REQUIRED)                                          \
    CALL(page_create, cuMemCreate, 10020, REQUIRED)                                                \
    CALL(page_release, cuMemRelease, 10020, REQUIRED)                                              \
    CALL(page_map, cuMemMap, 10020, REQUIRED)                                                      \
    CALL(page_unmap, cuMemUnmap, 10020, REQUIRED)                                                  \
    CALL(page_export, cuMemExportToShareableHandle, 10020, REQUIRED)                               \
    CALL(page_import, cuMemImportFromShareableHandle, 10020, REQUIRED)                             \
    CALL(slab_export, cuIpcGetMemHandle, 4010, REQUIRED)                                           \
    CALL(slab_import, cuIpcOpenMemHandle, 11000, REQUIRED)                                         \
    CALL(slab_close, cuIpcCloseMemHandle, 4010, REQUIRED)                                          \
    CALL(page_set_access, cuMemSetAccess, 10020, REQUIRED)

#endif

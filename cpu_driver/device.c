#include "device.h"

#include "card.h"
#include "peers.h"

#include <stdio.h>
#include <string.h>

/* Devices pass for the generation whose driver was measured. */
enum { COMPUTE_MAJOR = 9, COMPUTE_MINOR = 0, TEXTURE_PITCH_ALIGNMENT = 32 };

/* A domain that real machines are unlikely to have, so that the system knows of no such device. */
enum { PCI_DOMAIN = 0x7e00 };

static size_t taken_bytes[MAX_DEVICES];

CUresult device_check(CUdevice device) {
    return device >= 0 && device < settings()->device_count ? CUDA_SUCCESS
                                                            : CUDA_ERROR_INVALID_DEVICE;
}

size_t device_free_bytes(CUdevice device) {
    size_t taken = taken_bytes[device] + card_taken_by_others(device);
    return taken < settings()->device_bytes ? settings()->device_bytes - taken : 0;
}

CUresult device_charge(CUdevice device, size_t bytes) {
    if (bytes > device_free_bytes(device) || !card_take(device, taken_bytes[device] + bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    taken_bytes[device] += bytes;
    return CUDA_SUCCESS;
}

void device_refund(CUdevice device, size_t bytes) {
    taken_bytes[device] -= bytes;
    card_take(device, taken_bytes[device]);
}

void device_grant(uint64_t *readers, uint64_t *writers, const CUmemAccessDesc *access) {
    uint64_t device = device_bit(access->location.id);
    *readers &= ~device;
    *writers &= ~device;
    if (access->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
        *readers |= device;
    if (access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        *writers |= device;
}

CUresult cu_init(unsigned flags) {
    static bool started;
    ENTER(init);
    if (flags != 0 || !settings()->valid)
        return CUDA_ERROR_INVALID_VALUE;
    if (settings()->device_count == 0)
        return CUDA_ERROR_NO_DEVICE;
    if (!started && !card_join())
        return CUDA_ERROR_INVALID_VALUE;
    if (!started)
        driver_start();
    started = true;
    return CUDA_SUCCESS;
}

CUresult cu_device_count(int *count) {
    ADMIT(device_count);
    if (!count)
        return CUDA_ERROR_INVALID_VALUE;
    *count = settings()->device_count;
    return CUDA_SUCCESS;
}

CUresult cu_device_get(CUdevice *device, int ordinal) {
    ADMIT(device_get);
    if (!device)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cu_device_name(char *name, int length, CUdevice device) {
    ADMIT(device_name);
    if (!name || length <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(device));
    (void)snprintf(name, (size_t)length, "Tenure CPU device %d", device);
    return CUDA_SUCCESS;
}

CUresult cu_device_uuid(CUuuid *uuid, CUdevice device) {
    ADMIT(device_uuid);
    if (!uuid)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(device));
    memcpy(uuid->bytes, "Tenure CPU GPU ", sizeof uuid->bytes);
    for (size_t i = 0; i < sizeof(uint64_t); i++)
        uuid->bytes[i] = (char)(uuid->bytes[i] ^ (card_number() >> 8 * i));
    uuid->bytes[sizeof uuid->bytes - 1] = (char)device;
    return CUDA_SUCCESS;
}

CUresult cu_device_total_memory(size_t *bytes, CUdevice device) {
    ADMIT(device_total_memory);
    if (!bytes)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(device));
    *bytes = settings()->device_bytes;
    return CUDA_SUCCESS;
}

static int attribute_value(CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return COMPUTE_MAJOR;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return COMPUTE_MINOR;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
        return TEXTURE_ALIGNMENT;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT:
        return TEXTURE_PITCH_ALIGNMENT;
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
        return PCI_DOMAIN;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return device + 1;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        return settings()->mapped_pages;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
        return settings()->rdma;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
        return settings()->rdma && settings()->mapped_pages;
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
        return !settings()->wsl;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
        return 1;
    default:
        return 0;
    }
}

CUresult cu_device_attribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ADMIT(device_attribute);
    if (!value || attribute < 1 || attribute >= CU_DEVICE_ATTRIBUTE_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(device));
    *value = attribute_value(attribute, device);
    return CUDA_SUCCESS;
}

CUresult cu_device_capability(int *major, int *minor, CUdevice device) {
    ADMIT(device_capability);
    if (!major || !minor)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(device));
    *major = COMPUTE_MAJOR;
    *minor = COMPUTE_MINOR;
    return CUDA_SUCCESS;
}

CUresult cu_device_can_access_peer(int *can, CUdevice device, CUdevice peer) {
    ADMIT(device_can_access_peer);
    if (!can)
        return CUDA_ERROR_INVALID_VALUE;
    TRY(device_check(device));
    TRY(device_check(peer));
    *can = peers_have_a_path(device, peer);
    return CUDA_SUCCESS;
}

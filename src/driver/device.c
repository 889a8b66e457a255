#include "driver/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

tenure_status device_count(int *count) {
    tenure_status status = driver_start();
    if (status)
        return status;
    CUresult result = cuda.device_count(count);
    if (result)
        return driver_fail(result, "cuDeviceGetCount");
    *count = (int)smaller((uint64_t)*count, MAX_DEVICES);
    return TENURE_OK;
}

tenure_status device_handle(int device, CUdevice *handle) {
    int count;
    tenure_status status = device_count(&count);
    if (status)
        return status;
    if (device < 0 || device >= count)
        return fail(TENURE_NO_DEVICE, "there is no device %d: the driver shows %d, numbered from 0",
                    device, count);
    return driver_check(cuda.device_get(handle, device), "cuDeviceGet");
}

tenure_status device_of_handle(CUdevice handle, int *device) {
    for (*device = 0;; ++*device) {
        CUdevice candidate;
        tenure_status status = device_handle(*device, &candidate);
        if (status || candidate == handle)
            return status;
    }
}

tenure_status device_uuid(int device, CUuuid *uuid) {
    CUdevice handle;
    tenure_status status = device_handle(device, &handle);
    if (status)
        return status;
    return driver_check(cuda.device_uuid(uuid, handle), "cuDeviceGetUuid");
}

tenure_status device_of_uuid(const CUuuid *uuid, int *device) {
    int count;
    tenure_status status = device_count(&count);
    for (*device = 0; !status && *device < count; ++*device) {
        CUuuid candidate;
        if (!(status = device_uuid(*device, &candidate)) && !memcmp(&candidate, uuid, sizeof *uuid))
            return TENURE_OK;
    }
    return status ? status
                  : fail(TENURE_NO_DEVICE, "the memory is on a GPU that this process does not see. "
                                           "Check CUDA_VISIBLE_DEVICES");
}

int device_attribute(int device, CUdevice_attribute attribute) {
    CUdevice handle;
    int value;
    return cuda.device_get(&handle, device) || cuda.device_attribute(&value, attribute, handle)
               ? 0
               : value;
}

SLOW_PATH static tenure_status ask_about_registered(bool *reach) {
    int count;
    tenure_status status = device_count(&count);
    *reach = true;
    for (int device = 0; !status && *reach && device < count; device++) {
        CUdevice handle;
        int can = 0;
        if (!(status = device_handle(device, &handle)))
            status = driver_check(
                cuda.device_attribute(
                    &can, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, handle),
                "cuDeviceGetAttribute");
        *reach = can;
    }
    return status;
}

tenure_status devices_reach_registered(bool *reach) {
    enum { UNASKED, NO, YES };
    static _Atomic uint8_t answer;
    if (UNLIKELY(load_relaxed(&answer) == UNASKED)) {
        tenure_status status = ask_about_registered(reach);
        if (status)
            return status;
        store_relaxed(&answer, *reach ? YES : NO);
    }
    *reach = load_relaxed(&answer) == YES;
    return TENURE_OK;
}

SLOW_PATH static int read_node(int device) {
    char text[64];
    (void)snprintf(text, sizeof text, "/sys/bus/pci/devices/%04x:%02x:%02x.0/numa_node",
                   device_attribute(device, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                   device_attribute(device, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                   device_attribute(device, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID));
    FILE *file = fopen(text, "re");
    if (!file)
        return -1;
    int node = fgets(text, sizeof text, file) ? (int)strtol(text, NULL, 10) : -1;
    (void)fclose(file);
    return node < 0 ? -1 : node;
}

int device_node(int device) {
    enum { OFFSET = 2 }; /* so that zero means "not read yet" */
    static _Atomic int nodes[MAX_DEVICES];
    if (UNLIKELY(!load_relaxed(&nodes[device])))
        store_relaxed(&nodes[device], read_node(device) + OFFSET);
    return load_relaxed(&nodes[device]) - OFFSET;
}

CUmemAllocationProp device_page_properties(int device) {
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}};
}

static CUresult read_attributes(int device, CUdevice handle, tenure_device_info *info) {
    size_t total = 0;
    size_t page = 0;
    int maps_pages = 0;
    CUresult result;
    if ((result = cuda.device_name(info->name, sizeof info->name, handle)) ||
        (result = cuda.device_total_memory(&total, handle)) ||
        (result = cuda.device_attribute(&info->compute_major,
                                        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)) ||
        (result = cuda.device_attribute(&info->compute_minor,
                                        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)) ||
        (result = cuda.device_attribute(
             &maps_pages, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, handle)))
        return result;
    if (maps_pages) {
        CUmemAllocationProp properties = device_page_properties(device);
        result = cuda.page_granularity(&page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    }
    info->total_bytes = total;
    info->page_bytes = is_power_of_two(page) ? page : 0;
    return result;
}

static CUresult read_peers(int device, CUdevice handle, int count, uint64_t *peers) {
    *peers = 0;
    for (int peer = 0; peer < count; peer++) {
        CUdevice peer_handle;
        int can = 0;
        CUresult result = cuda.device_get(&peer_handle, peer);
        if (!result && peer != device)
            result = cuda.device_can_access_peer(&can, peer_handle, handle);
        if (result)
            return result;
        *peers |= (uint64_t)(can != 0) << peer;
    }
    return CUDA_SUCCESS;
}

tenure_status device_describe(int device, tenure_device_info *info) {
    CUdevice handle;
    int count;
    tenure_status status = device_handle(device, &handle);
    if (status || (status = device_count(&count)))
        return status;
    CUresult result = read_attributes(device, handle, info);
    if (result || (result = read_peers(device, handle, count, &info->peers)))
        return driver_fail(result, "reading the device's attributes");
    return TENURE_OK;
}

bool device_has_company(void) {
    static _Atomic int known;
    int count = load_relaxed(&known);
    if (UNLIKELY(!count) && device_count(&count) == TENURE_OK)
        store_relaxed(&known, count);
    return count > 1;
}

bool devices_are_peers(int first, int second) {
    CUdevice one, other;
    int there = 0, back = 0;
    return !cuda.device_get(&one, first) && !cuda.device_get(&other, second) &&
           !cuda.device_can_access_peer(&there, one, other) &&
           !cuda.device_can_access_peer(&back, other, one) && there && back;
}

SLOW_PATH static bool find_stranger(int device) {
    enum { MOST_PEERS = 8 }; /* on PCIe */
    int count;
    if (device_count(&count) || count - 1 > MOST_PEERS)
        return true;
    for (int other = 0; other < count; other++)
        if (other != device && !devices_are_peers(device, other))
            return true;
    return false;
}

bool device_has_strangers(int device) {
    enum { UNASKED, NO, YES };
    static _Atomic uint8_t answers[MAX_DEVICES];
    if (UNLIKELY(load_relaxed(&answers[device]) == UNASKED))
        store_relaxed(&answers[device], device_has_company() && find_stranger(device) ? YES : NO);
    return load_relaxed(&answers[device]) == YES;
}

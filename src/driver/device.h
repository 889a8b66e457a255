/* What each GPU is and can do. Asking creates no context. */
#ifndef TENURE_DRIVER_DEVICE_H
#define TENURE_DRIVER_DEVICE_H

#include "driver/driver.h"

enum { MAX_DEVICES = 64 }; /* a set of devices fits in one word */

#define NO_DEVICE (-1)

/* These start the driver, and refuse a device that does not exist. */
tenure_status device_count(int *count);
/* Whether there are several. It is cheap. */
bool device_has_company(void);
tenure_status device_handle(int device, CUdevice *handle);
tenure_status device_describe(int device, tenure_device_info *info);

/* Whether each can be given access to the other's memory. Not if the driver does not say. */
bool devices_are_peers(int first, int second);
/* Whether some device is no peer of this one, or there are more than it can have. It is cheap. */
bool device_has_strangers(int device);

/* The device that has this handle. */
tenure_status device_of_handle(CUdevice handle, int *device);

/* Devices are numbered differently from process to process, but keep these. */
tenure_status device_uuid(int device, CUuuid *uuid);
tenure_status device_of_uuid(const CUuuid *uuid, int *device);

/* Zero if the driver does not say. */
int device_attribute(int device, CUdevice_attribute attribute);

/* Whether kernels on every device can use registered memory by its host address. On WSL2 they
 * cannot. The driver has started. */
tenure_status devices_reach_registered(bool *reach);

/* The NUMA node that the device is attached to, or -1. */
int device_node(int device);

/* What a mapped page on the device is created with. */
CUmemAllocationProp device_page_properties(int device);

#endif

/* Which devices can reach each other's memory, and the connections that they have made.
 *
 * Any kind of access connects two devices, both ways, until the process ends. */
#ifndef TENURE_CPU_DRIVER_PEERS_H
#define TENURE_CPU_DRIVER_PEERS_H

#include "entry.h"

/* False for a device and itself. Needs no lock. */
bool peers_have_a_path(CUdevice device, CUdevice peer);

/* Fails with `no_path`, or if either has all the peers that it can have. A device needs no
 * connection to itself. */
CUresult peers_connect(CUdevice device, CUdevice peer, CUresult no_path);

/* Connects each device that is to be given access with the one that holds the memory. */
CUresult peers_connect_all(CUdevice holder, const CUmemAccessDesc *access, size_t count);

#endif

#include "driver/nvml.h"

#include "base/options.h"
#include "driver/device.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_PROCESSES = 128 };
#define NOT_AVAILABLE UINT64_MAX

/* NVML's nvmlProcessInfo_v2_t. */
struct process {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned gpu_instance, compute_instance;
};

/* Each returns zero for success. */
static int (*find_card)(const char *uuid, void **card);
static int (*list_processes)(void *card, unsigned *count, struct process *processes);

static bool load(void) {
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return false;
    int (*start)(void) = (int (*)(void))dlsym(library, "nvmlInit_v2");
    find_card = (int (*)(const char *, void **))dlsym(library, "nvmlDeviceGetHandleByUUID");
    list_processes = (int (*)(void *, unsigned *, struct process *))dlsym(
        library, "nvmlDeviceGetComputeRunningProcesses_v2");
    return start && find_card && list_processes && start() == 0;
}

/* Other threads go without meanwhile: one could be in a constructor, which the loader waits for. */
static bool is_loaded(void) {
    static _Atomic bool begun, loaded;
    if (!atomic_exchange(&begun, true))
        store_release(&loaded, option_value(OPTION_DRIVER) != DRIVER_CPU && load());
    return load_acquire(&loaded);
}

/* NVML numbers the cards in its own way, whatever CUDA_VISIBLE_DEVICES says. */
static bool card_of(int device, void **card) {
    CUuuid uuid;
    if (device_uuid(device, &uuid))
        return false;
    char text[sizeof "GPU-01234567-0123-0123-0123-0123456789ab"] = "GPU";
    size_t length = sizeof "GPU" - 1;
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        bool starts_a_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%02x",
                                   starts_a_group ? "-" : "", (unsigned char)uuid.bytes[i]);
    }
    return find_card(text, card) == 0;
}

bool nvml_read_own_bytes(int device, uint64_t *bytes) {
    void *card;
    struct process processes[MOST_PROCESSES];
    unsigned count = MOST_PROCESSES;
    if (!is_loaded() || !card_of(device, &card) || list_processes(card, &count, processes))
        return false;
    /* In a container the ids may be the host's. But this process has a context, so if only one is
     * listed, that is it. */
    unsigned matches = 0;
    for (unsigned i = 0; i < count; i++)
        if (count == 1 || processes[i].pid == (unsigned)getpid()) {
            *bytes = processes[i].used_bytes;
            matches++;
        }
    return matches == 1 && *bytes != NOT_AVAILABLE;
}

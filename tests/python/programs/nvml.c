/* Stands for libnvidia-ml.so.1. It lists this process with OWN_BYTES, and OTHERS more. With
 * HIDDEN_IDS it has another id for this one, as a container's host does. */
#include <string.h>
#include <unistd.h>

struct process {
    unsigned pid;
    unsigned long long used_bytes;
    unsigned gpu_instance, compute_instance;
};

int nvmlInit_v2(void) {
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **card) {
    *card = card;
    return strlen(uuid) != strlen("GPU-01234567-0123-0123-0123-0123456789ab") || uuid[27] != '-';
}

int nvmlDeviceGetComputeRunningProcesses_v2(void *card, unsigned *count, struct process *list) {
    (void)card;
    for (*count = 0; *count < OTHERS; ++*count)
        list[*count] = (struct process){(unsigned)getppid(), 1, 0, 0};
    list[(*count)++] = (struct process){(unsigned)getpid() + HIDDEN_IDS, OWN_BYTES, 0, 0};
    return 0;
}

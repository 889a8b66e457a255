/* Finding a call by its name and version. It works before cuInit and in a forked child. */
#include "per_thread.h"
#include "settings.h"
#include "variants.h"

#include <string.h>

/* The version that brought per-thread default streams. */
enum { PER_THREAD_VERSION = 7000 };

#define CALL_ENTRY(function, name, version, suffix) {#name, version, (any_function)cu_##function},
#define VARIANT_ENTRY(function, name, version, suffix, parameters)                                 \
    {#name, version, (any_function)cu_##function},
static const struct entry {
    const char *name;
    int version;
    any_function function;
} entries[] = {CPU_CALLS(CALL_ENTRY) CPU_VARIANTS(VARIANT_ENTRY)};

CUresult cu_driver_version(int *version) {
    if (!version)
        return CUDA_ERROR_INVALID_VALUE;
    *version = settings()->version;
    return CUDA_SUCCESS;
}

/* The tables are private to NVIDIA's libraries. NVRTC calls this without looking whether it is
 * there, and carries on when it is refused. */
CUresult cu_export_table(const void **table, const CUuuid *id) {
    (void)id;
    if (table)
        *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* Stands for every call that is not modelled, as cuda.core refuses a driver that lacks any. The
 * caller removes the arguments in the C ABIs of Linux, so one signature does for all. */
static CUresult not_modelled(void) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* The real driver finds nothing under a name that has a suffix. */
static bool could_name_a_call(const char *name) {
    return strncmp(name, "cu", 2) == 0 && name[2] >= 'A' && name[2] <= 'Z' && !strchr(name, '_');
}

/* Gives the latest signature that the version knows. */
static CUdriverProcAddressQueryResult find(const char *name, int version, any_function *function) {
    const struct entry *latest = NULL;
    bool modelled = false;
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
        const struct entry *entry = &entries[i];
        if (strcmp(entry->name, name) != 0)
            continue;
        modelled = true;
        if (entry->version <= version && (!latest || entry->version > latest->version))
            latest = entry;
    }
    if (modelled && !latest)
        return CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    if (!could_name_a_call(name))
        return CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    *function = latest ? latest->function : (any_function)not_modelled;
    return CU_GET_PROC_ADDRESS_SUCCESS;
}

CUresult cu_find(const char *name, void **address, int version, cuuint64_t flags,
                 CUdriverProcAddressQueryResult *status) {
    cuuint64_t known =
        CU_GET_PROC_ADDRESS_LEGACY_STREAM | CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    if (!name || !address || (flags & ~known) || version > settings()->version)
        return CUDA_ERROR_INVALID_VALUE;
    any_function function = NULL;
    CUdriverProcAddressQueryResult outcome = find(name, version, &function);
    any_function twin =
        flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? per_thread_twin(function) : NULL;
    if (twin && version < PER_THREAD_VERSION) {
        outcome = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
        function = NULL;
    } else if (twin) {
        function = twin;
    }
    memcpy((void *)address, (const void *)&function, sizeof *address);
    if (status)
        *status = outcome;
    return CUDA_SUCCESS;
}

CUresult cu_find_v1(const char *name, void **address, int version, cuuint64_t flags) {
    void *found = NULL;
    CUresult result = cu_find(name, address ? &found : NULL, version, flags, NULL);
    if (result != CUDA_SUCCESS)
        return result;
    if (!found)
        return CUDA_ERROR_NOT_FOUND;
    *address = found;
    return CUDA_SUCCESS;
}

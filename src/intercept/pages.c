/* The hooks on the program's own mapped pages, which are passed on and counted. A page lives until
 * its handle has been released and its last mapping has gone. */
#include "base/map.h"
#include "intercept/attach.h"
#include "intercept/counted.h"
#include "intercept/library.h"
#include "intercept/pledge.h"

#include <stdlib.h>

struct own_page {
    CUmemGenericAllocationHandle handle;
    uintptr_t counted_at;
    size_t references;
};

/* One of a page that is not counted has a record too, so that an unmap can step over it. */
struct mapping {
    size_t bytes;
    struct own_page *page;
};

/* Under counted_lock(), by handle and by address. */
static struct map pages, mappings;

static void *find(const struct map *map, uint64_t key) {
    const uint64_t *value = key ? map_find(map, key) : NULL;
    return value ? (void *)(uintptr_t)*value : NULL;
}

/* Takes the record, which may be NULL, and frees it if it cannot be entered. */
static bool enter(struct map *map, uint64_t key, void *record) {
    uint64_t *value = record && key ? map_add(map, key) : NULL;
    if (value)
        *value = (uintptr_t)record;
    else
        free(record);
    return value;
}

static void drop(struct own_page *page) {
    if (!page || --page->references)
        return;
    if (find(&pages, page->handle) == page)
        map_remove(&pages, page->handle);
    counted_remove(page->counted_at);
    free(page);
}

static void add_page(CUmemGenericAllocationHandle handle, struct manner manner, int device,
                     struct pledge *pledge) {
    struct own_page *page = malloc(sizeof *page);
    counted_lock();
    if (enter(&pages, handle, page))
        *page = (struct own_page){handle, counted_add(manner, device, pledge->bytes, pledge), 1};
    counted_unlock();
}

CUresult hook_page_create(page_create_call *pass_on, const void *caller,
                          CUmemGenericAllocationHandle *handle, size_t bytes,
                          const CUmemAllocationProp *properties, unsigned long long flags) {
    if (!properties || properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return pass_on(handle, bytes, properties, flags);
    int count, device = properties->location.id;
    struct pledge pledge;
    if (device_count(&count) || device < 0 || device >= count)
        return pass_on(handle, bytes, properties, flags);
    struct manner manner = {.library = library_of(caller, EXACTLY)};
    if (!pledge_open(&pledge, TENURE_DEVICE, device, bytes))
        return counted_outcome(manner, TENURE_DEVICE, device, bytes, CUDA_ERROR_OUT_OF_MEMORY);
    CUresult result;
    do
        result = pass_on(handle, bytes, properties, flags);
    while (pledge_retry(&pledge, result));
    if (!result)
        add_page(*handle, manner, device, &pledge);
    pledge_close(&pledge);
    return counted_outcome(manner, TENURE_DEVICE, device, bytes, result);
}

CUresult hook_page_release(page_release_call *pass_on, CUmemGenericAllocationHandle handle) {
    counted_lock();
    CUresult result = pass_on(handle);
    if (!result)
        drop(find(&pages, handle));
    counted_unlock();
    return result;
}

/* A block from cuMemAlloc has no such handle, and one of Tenure's may lie in several pages. */
CUresult hook_page_retain(page_retain_call *pass_on, CUmemGenericAllocationHandle *handle,
                          void *address) {
    if (known_at((uintptr_t)address).is != THE_DRIVERS)
        return CUDA_ERROR_INVALID_VALUE;
    counted_lock();
    CUresult result = pass_on(handle, address);
    struct own_page *page = result ? NULL : find(&pages, *handle);
    if (page)
        page->references++;
    counted_unlock();
    return result;
}

CUresult hook_page_map(page_map_call *pass_on, CUdeviceptr address, size_t bytes, size_t offset,
                       CUmemGenericAllocationHandle handle, unsigned long long flags) {
    counted_lock();
    CUresult result = pass_on(address, bytes, offset, handle, flags);
    struct mapping *mapping = result ? NULL : malloc(sizeof *mapping);
    if (enter(&mappings, address, mapping)) {
        *mapping = (struct mapping){bytes, find(&pages, handle)};
        if (mapping->page)
            mapping->page->references++;
    }
    counted_unlock();
    return result;
}

static void remove_mapping(uintptr_t address, struct mapping *mapping) {
    map_remove(&mappings, address);
    drop(mapping->page);
    free(mapping);
}

/* The mappings usually lie side by side. Past a gap, all are looked at. */
static void remove_mappings(uintptr_t address, uintptr_t end) {
    for (struct mapping *mapping; address < end && (mapping = find(&mappings, address));) {
        size_t bytes = mapping->bytes;
        remove_mapping(address, mapping);
        address += bytes;
    }
    for (size_t i = 0; address < end && i < mappings.capacity;) {
        struct map_entry entry = mappings.entries[i];
        if (entry.key >= address && entry.key < end)
            remove_mapping(entry.key, (struct mapping *)(uintptr_t)entry.value);
        else
            i++;
    }
}

CUresult hook_page_unmap(page_unmap_call *pass_on, CUdeviceptr address, size_t bytes) {
    counted_lock();
    CUresult result = pass_on(address, bytes);
    if (!result)
        remove_mappings(address, address + bytes);
    counted_unlock();
    return result;
}

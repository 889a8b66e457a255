#include "trace/origins.h"

#include "base/map.h"
#include "trace/file.h"

enum { ONLY_COUNTED = 256 };
/* Room for each stack on a few threads and streams, and then some. */
enum { REMEMBERED_PER_STACK = 16, LEAST_REMEMBERED = 4096 };
enum sort { OWNER = 1, CALL, ORIGIN };

/* By a hash of what they stand for, as in sites.c. */
static struct map numbers;
static uint32_t call_count, origin_count;
static tenure_owner last_owner;
static uint32_t last_name;

static uint32_t recall(uint64_t key) {
    const uint64_t *known = map_find(&numbers, key | 1);
    return known ? (uint32_t)*known : 0;
}

static uint32_t remember(uint64_t key, uint32_t number) {
    if (numbers.count >= LEAST_REMEMBERED + (size_t)REMEMBERED_PER_STACK * sites_stack_count())
        map_clear(&numbers);
    uint64_t *entry = map_add(&numbers, key | 1);
    if (entry)
        *entry = number;
    return number;
}

static uint32_t define(uint64_t key, uint32_t *count, struct record record) {
    if (*count == UINT32_MAX)
        return 0;
    file_add(record);
    return remember(key, ++*count);
}

static uint64_t key_of_call(enum sort sort, struct call call) {
    uint64_t key = sites_mix(sites_mix(sort, 0), (uint64_t)call.thread << 32 | call.stack);
    return sites_mix(key, call.stream);
}

static uint32_t name_of(tenure_owner owner) {
    if (owner == last_owner)
        return last_name;
    uint64_t key = sites_mix(sites_mix(OWNER, 0), owner);
    uint32_t text = owner ? recall(key) : 0;
    last_name = text || !owner ? text : remember(key, sites_text(owner_name(owner).text));
    last_owner = last_name ? owner : 0;
    return last_name;
}

struct origin origins_describe(struct call call, const struct account *account,
                               const struct request *request, bool only_counted) {
    uint32_t owner = name_of(request->owner);
    return (struct origin){.call = call,
                           .owner = owner,
                           .tag = sites_text(request->tag),
                           .device = (int16_t)account->device,
                           .kind = (uint8_t)account->kind,
                           .only_counted = only_counted};
}

uint32_t origins_call_number(struct call call) {
    uint64_t key = key_of_call(CALL, call);
    uint32_t number = recall(key);
    return number
               ? number
               : define(key, &call_count,
                        (struct record){RECORD_CALL, 0, call.thread, call.stream, .c = call.stack});
}

uint32_t origins_number(struct origin origin) {
    uint64_t device = (uint64_t)(origin.device + 1) + (origin.only_counted ? ONLY_COUNTED : 0);
    uint64_t key = key_of_call(ORIGIN, origin.call);
    key = sites_mix(key, (uint64_t)origin.owner << 32 | origin.tag);
    key = sites_mix(key, device << 8 | origin.kind);
    uint32_t number = recall(key);
    if (number)
        return number;
    uint32_t call = origins_call_number(origin.call);
    return define(
        key, &origin_count,
        (struct record){RECORD_ORIGIN, origin.kind, device, call, origin.owner, origin.tag});
}

uint32_t origins_count(void) {
    return origin_count;
}

void origins_forget(void) {
    map_clear(&numbers);
    call_count = origin_count = last_name = 0;
    last_owner = 0;
}

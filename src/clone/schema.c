#include "clone/schema.h"

#include "base/map.h"
#include "base/sized.h"
#include "placement/block.h"

#include <stdlib.h>

struct reading {
    struct schema *schema;
    struct map numbers; /* of the types that have a shape */
};

static tenure_status read_type(tenure_type *type, const tenure_type *theirs) {
    tenure_status status = sized_read(type, theirs, tenure_type);
    if (status)
        return status;
    if (!type->name)
        return fail(TENURE_INVALID_ARGUMENT, "a tenure_type has no name; errors need one");
    if (!type->bytes || type->bytes > BLOCK_MAX_BYTES)
        return fail(TENURE_INVALID_ARGUMENT, "the type %s has %zu bytes; set `bytes` to its size",
                    type->name, type->bytes);
    if (type->field_count > type->bytes / sizeof(void *) || (type->field_count && !type->fields))
        return fail(TENURE_INVALID_ARGUMENT,
                    "the type %s has %zu bytes, and cannot have %zu fields at %p. Check `fields` "
                    "and `field_count`",
                    type->name, type->bytes, type->field_count, (const void *)type->fields);
    return TENURE_OK;
}

static tenure_status number_of(struct reading *reading, const tenure_type *theirs,
                               const tenure_type *type, uint16_t *number) {
    struct schema *schema = reading->schema;
    uint64_t *known = map_add(&reading->numbers, (uintptr_t)theirs);
    if (!known)
        return fail_bookkeeping();
    if (!*known) {
        if (schema->count > UINT16_MAX)
            return fail(TENURE_UNSUPPORTED, "a structure can have %d types at most", UINT16_MAX);
        struct shape *shapes = realloc(schema->shapes, (schema->count + 1) * sizeof *shapes);
        if (!shapes)
            return fail_bookkeeping();
        schema->shapes = shapes;
        shapes[schema->count] = (struct shape){.type = *type, .bytes = type->bytes};
        *known = schema->count++;
    }
    *number = (uint16_t)*known;
    return TENURE_OK;
}

static bool fits(size_t offset, size_t count, size_t bytes, const tenure_type *type) {
    return offset <= type->bytes && count <= (type->bytes - offset) / bytes;
}

/* What is wrong with the field, or NULL. */
static const char *fault_of(const tenure_field *field, const tenure_type *target,
                            const tenure_type *type) {
    bool string = field->flags & TENURE_STRING;
    if (field->flags & ~(uint32_t)TENURE_STRING)
        return "has flags that are no tenure_field_flags";
    if (!fits(field->offset, larger(field->pointers, 1), sizeof(void *), type))
        return "does not fit in its type. Check `offset` and `pointers`";
    if (field->count_bytes > sizeof(uint64_t) || (field->count_bytes & (field->count_bytes - 1)))
        return "has a count that is not of 1, 2, 4 or 8 bytes";
    if (field->count_bytes && !fits(field->count_offset, 1, field->count_bytes, type))
        return "has a count that lies outside its type. Check `count_offset`";
    if (field->count_bytes && field->count)
        return "has both a count field and a fixed count; set one";
    if (string && (field->target || field->count_bytes || field->count || field->element_bytes > 1))
        return "is a string, which has no type or count";
    if (field->target && field->element_bytes && field->element_bytes != target->bytes)
        return "has `element_bytes` that differ from its target's size; it may be the wrong type";
    if (!string && !field->target && !field->element_bytes)
        return "does not say what it points to; set `target` or `element_bytes`";
    return NULL;
}

static tenure_status read_link(struct reading *reading, const tenure_type *type,
                               const tenure_field *theirs, struct link *link) {
    tenure_field *field = &link->field;
    tenure_type target = {0};
    tenure_status status = sized_read(field, theirs, tenure_field);
    if (status || (field->target && (status = read_type(&target, field->target))))
        return status;
    if (!field->name)
        return fail(TENURE_INVALID_ARGUMENT, "a field of %s has no name; errors need one",
                    type->name);
    const char *fault = fault_of(field, &target, type);
    if (fault)
        return fail(TENURE_INVALID_ARGUMENT, "the field %s.%s %s", type->name, field->name, fault);

    field->pointers = larger(field->pointers, 1);
    field->count = larger(field->count, 1);
    field->element_bytes = field->target ? target.bytes : larger(field->element_bytes, 1);
    if (!field->count_bytes && !(field->flags & TENURE_STRING) &&
        field->count <= BLOCK_MAX_BYTES / field->element_bytes)
        link->bytes = field->count * field->element_bytes;
    return target.field_count ? number_of(reading, field->target, &target, &link->target)
                              : TENURE_OK;
}

/* The bytes of a field's pointers, or of its count. */
struct claim {
    size_t start, end;
    const char *name;
    bool is_count;
};

static int compare_claims(const void *first, const void *second) {
    const struct claim *one = first;
    const struct claim *other = second;
    return (one->start > other->start) - (one->start < other->start);
}

/* Each pointer is rewritten in the copy, which would lose another field's block or change a count.
 * Counts may share their bytes. */
static tenure_status check_overlaps(const tenure_type *type, const struct link *links) {
    struct claim *claims = calloc(2 * type->field_count + 1, sizeof *claims);
    if (!claims)
        return fail_bookkeeping();
    size_t count = 0;
    for (size_t i = 0; i < type->field_count; i++) {
        const tenure_field *field = &links[i].field;
        size_t end = field->offset + field->pointers * sizeof(void *);
        claims[count++] = (struct claim){field->offset, end, field->name, false};
        end = field->count_offset + field->count_bytes;
        if (field->count_bytes)
            claims[count++] = (struct claim){field->count_offset, end, field->name, true};
    }
    qsort(claims, count, sizeof *claims, compare_claims);

    tenure_status status = TENURE_OK;
    const struct claim *furthest = claims;
    for (const struct claim *each = claims + 1; each < claims + count && !status; each++) {
        if (each->start < furthest->end && !(each->is_count && furthest->is_count))
            status = fail(TENURE_INVALID_ARGUMENT,
                          "the %s %s.%s overlaps the %s %s.%s. Check `offset`, `pointers` and "
                          "`count_offset`",
                          each->is_count ? "count of" : "field", type->name, each->name,
                          furthest->is_count ? "count of" : "field", type->name, furthest->name);
        if (each->end > furthest->end)
            furthest = each;
    }
    free(claims);
    return status;
}

static tenure_status read_shape(struct reading *reading, size_t number) {
    const tenure_type copy = reading->schema->shapes[number].type; /* the shapes may move */
    const tenure_type *type = &copy;
    struct link *links = calloc(type->field_count + 1, sizeof *links);
    tenure_status status = links ? TENURE_OK : fail_bookkeeping();
    reading->schema->shapes[number].links = links;
    reading->schema->shapes[number].links_end = links ? links + type->field_count : NULL;
    /* The fields of another release have another size, so each says where the next is. */
    const tenure_field *field = type->fields;
    for (size_t i = 0; i < type->field_count && !status; i++)
        if (!(status = read_link(reading, type, field, &links[i])))
            field = (const tenure_field *)((const char *)field + field->size);
    return status ? status : check_overlaps(type, links);
}

tenure_status schema_read(struct schema *schema, const tenure_type *root) {
    struct reading reading = {.schema = schema};
    tenure_type type;
    tenure_status status = read_type(&type, root);
    if (status)
        return status;
    if (!(schema->shapes = calloc(1, sizeof *schema->shapes)))
        return fail_bookkeeping();
    schema->count = 1;
    uint16_t number;
    status = number_of(&reading, root, &type, &number);
    for (size_t next = 1; next < schema->count && !status; next++)
        status = read_shape(&reading, next);
    map_clear(&reading.numbers);
    return status;
}

void schema_clear(struct schema *schema) {
    for (size_t number = 0; number < schema->count; number++)
        free(schema->shapes[number].links);
    free(schema->shapes);
}

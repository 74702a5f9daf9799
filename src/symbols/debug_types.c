/* Searching debug data by name: for the layout of structs, to read an RTOS's task list out of a
 * target's memory, and for functions that have no symbol. */
#include "symbols/debug_info.h"

#include "base/names.h"

#include <dwarf.h>

/* Types refer to each other, in a hostile file without end. */
enum {
    MAX_MEMBERS_VISITED = 100000
};

struct query {
    const char *type, *member;
    struct member_layout *layout;
    int members_visited;
};

/* The type of `entry`, less typedefs and qualifiers. */
static bool type_of(Dwarf_Die *entry, Dwarf_Die *type)
{
    Dwarf_Attribute attribute;
    return dwarf_formref_die(dwarf_attr_integrate(entry, DW_AT_type, &attribute), type) &&
           dwarf_peel_type(type, type) == 0;
}

/* False for a virtual base, whose place is known only at run time. */
static bool offset_of(Dwarf_Die *member, Dwarf_Word *offset)
{
    Dwarf_Attribute attribute;
    Dwarf_Op *steps;
    size_t count;
    *offset = 0;
    if (!dwarf_attr(member, DW_AT_data_member_location, &attribute))
        return !dwarf_hasattr(member, DW_AT_declaration); /* a union's member, or a static one */
    if (dwarf_getlocation(&attribute, &steps, &count) != 0 || count != 1 ||
        steps->atom != DW_OP_plus_uconst)
        return false;
    *offset = steps->number;
    return true;
}

static bool find_in_type(struct query *query, Dwarf_Die *type, uint64_t base, int depth)
{
    Dwarf_Die child, inner;
    DEBUG_EACH_CHILD(type, child)
    {
        int tag = dwarf_tag(&child);
        Dwarf_Word offset, size;
        if (++query->members_visited > MAX_MEMBERS_VISITED)
            return false;
        if ((tag != DW_TAG_member && tag != DW_TAG_inheritance) || !offset_of(&child, &offset) ||
            !type_of(&child, &inner))
            continue;
        const char *name = dwarf_diename(&child);
        if (name && g_str_equal(name, query->member)) {
            *query->layout = (struct member_layout){
                .offset = base + offset,
                .size = dwarf_aggregate_size(&inner, &size) == 0 ? size : 0,
                .is_pointer = dwarf_tag(&inner) == DW_TAG_pointer_type,
            };
            return true;
        }
        if (!name && depth < MAX_DEBUG_DEPTH &&
            find_in_type(query, &inner, base + offset, depth + 1))
            return true;
    }
    return false;
}

/* A type that is only declared has no size. */
static bool measure_type(struct query *query, Dwarf_Die *type)
{
    Dwarf_Word size;
    if (dwarf_aggregate_size(type, &size) != 0)
        return false;
    *query->layout = (struct member_layout){.size = size};
    return true;
}

static bool find_in_scope(struct query *query, Dwarf_Die *scope, int depth)
{
    Dwarf_Die child, type;
    DEBUG_EACH_CHILD(scope, child)
    {
        int tag = dwarf_tag(&child);
        if (tag == DW_TAG_namespace && depth < MAX_DEBUG_DEPTH &&
            find_in_scope(query, &child, depth + 1))
            return true;
        if ((tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type ||
             tag == DW_TAG_typedef) &&
            g_strcmp0(dwarf_diename(&child), query->type) == 0 &&
            dwarf_peel_type(&child, &type) == 0 &&
            (query->member ? find_in_type(query, &type, 0, 0) : measure_type(query, &type)))
            return true;
    }
    return false;
}

bool debug_find_member(Dwarf *dwarf, const char *type, const char *member,
                       struct member_layout *layout)
{
    struct query query = {type, member, layout, 0};
    Dwarf_CU *unit = NULL;
    Dwarf_Die content;
    while (dwarf_get_units(dwarf, unit, &unit, NULL, NULL, NULL, NULL) == 0)
        if (debug_unit_content(unit, &content) && find_in_scope(&query, &content, 0))
            return true;
    return false;
}

static bool has_inlined_in(Dwarf_Die *scope, const char *pattern, int depth)
{
    Dwarf_Die child;
    DEBUG_EACH_CHILD(scope, child)
    {
        int tag = dwarf_tag(&child);
        const char *name =
            tag == DW_TAG_subprogram && dwarf_func_inline(&child) ? dwarf_diename(&child) : NULL;
        if ((name && name_matches(pattern, name)) ||
            (tag == DW_TAG_namespace && depth < MAX_DEBUG_DEPTH &&
             has_inlined_in(&child, pattern, depth + 1)))
            return true;
    }
    return false;
}

bool debug_has_inlined(Dwarf *dwarf, const char *pattern)
{
    Dwarf_CU *unit = NULL;
    Dwarf_Die content;
    while (dwarf_get_units(dwarf, unit, &unit, NULL, NULL, NULL, NULL) == 0)
        if (debug_unit_content(unit, &content) && has_inlined_in(&content, pattern, 0))
            return true;
    return false;
}

/* NUMA nodes and the PCI tree, from hwloc. It is loaded at run time, so only its exported functions
 * can be used, and none of the inline helpers that call them. */
#include <dlfcn.h>
#include <hwloc.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/library.h"
#include "topology/sources.h"

#define FUNCTIONS(X)                         \
    X(hwloc_bitmap_next)                     \
    X(hwloc_distances_get_by_name)           \
    X(hwloc_distances_release)               \
    X(hwloc_get_obj_by_depth)                \
    X(hwloc_topology_destroy)                \
    X(hwloc_topology_init)                   \
    X(hwloc_topology_load)                   \
    X(hwloc_topology_set_components)         \
    X(hwloc_topology_set_flags)              \
    X(hwloc_topology_set_io_types_filter)    \
    X(hwloc_topology_set_cache_types_filter) \
    X(hwloc_topology_set_xmlbuffer)

/* Tutti's own copy has a name of its own, so that it stands in for no other. */
static const char bundled_name[] = "libtutti-hwloc.so.15";

struct walk {
    FUNCTIONS(TUTTI_FUNCTION_POINTER)
    hwloc_topology_t topology;
    struct tutti_machine *machine;
};

static void copy_info(const struct hwloc_obj *object, const char *name, char *text, size_t capacity)
{
    for (unsigned index = 0; index < object->infos_count; index++) {
        if (strcmp(object->infos[index].name, name) == 0) {
            snprintf(text, capacity, "%s", object->infos[index].value);
        }
    }
}

static void set_bus_id(struct tutti_pci *pci, const struct hwloc_obj *device)
{
    const struct hwloc_pcidev_attr_s *address = &device->attr->pcidev;
    tutti_format_bus_id(pci, address->domain, address->bus, address->dev, address->func);
}

/* One device may have several children, one for each API that sees it. */
static tutti_status add_device(struct tutti_machine *machine, const struct hwloc_obj *device,
                               struct tutti_pci pci, struct tutti_error *error)
{
    int gpus = machine->gpu_count;
    int nics = machine->nic_count;
    set_bus_id(&pci, device);
    /* hwloc also finds switches through NVML, and their PCI identity may then be blank. */
    if (device->subtype != NULL && strcmp(device->subtype, "NVSwitch") == 0) {
        return tutti_machine_add_device(machine, &pci, TUTTI_CLASS_NVSWITCH, TUTTI_NVIDIA, error);
    }
    TUTTI_TRY(tutti_machine_add_device(machine, &pci, device->attr->pcidev.class_id,
                                       device->attr->pcidev.vendor_id, error));
    for (hwloc_obj_t child = device->io_first_child; child != NULL; child = child->next_sibling) {
        if (machine->gpu_count > gpus) {
            struct tutti_gpu *gpu = &machine->gpus[gpus];
            copy_info(child, "GPUModel", gpu->pci.name, sizeof gpu->pci.name);
            copy_info(child, "NVIDIAUUID", gpu->uuid, sizeof gpu->uuid);
        } else if (machine->nic_count > nics && child->type == HWLOC_OBJ_OS_DEVICE) {
            struct tutti_nic *nic = &machine->nics[nics];
            bool rdma = child->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS;
            if (child->name != NULL && (rdma || nic->pci.name[0] == '\0')) {
                snprintf(nic->pci.name, sizeof nic->pci.name, "%s", child->name);
            }
            nic->rdma |= rdma;
        }
    }
    return TUTTI_OK;
}

static tutti_status add_numa(const struct walk *walk, const struct hwloc_obj *node,
                             struct tutti_error *error)
{
    struct tutti_numa numa = {.number = (int)node->os_index};
    int cpu = -1;
    while ((cpu = walk->hwloc_bitmap_next(node->cpuset, cpu)) >= 0 && cpu < CPU_SETSIZE) {
        CPU_SET(cpu, &numa.cpus);
    }
    return tutti_machine_add_numa(walk->machine, numa, error);
}

/* `above` holds the NUMA node and the bridges on the way here. */
static tutti_status visit(const struct walk *walk, const struct hwloc_obj *object,
                          struct tutti_pci above, struct tutti_error *error)
{
    if (object->type == HWLOC_OBJ_PCI_DEVICE) {
        return add_device(walk->machine, object, above, error);
    }
    if (object->type == HWLOC_OBJ_NUMANODE) {
        return add_numa(walk, object, error);
    }
    if (object->type == HWLOC_OBJ_BRIDGE && above.depth < TUTTI_BRIDGE_LIMIT) {
        above.bridges[above.depth++] = (uint32_t)object->gp_index;
    } else if (object->nodeset != NULL) {
        int first = walk->hwloc_bitmap_next(object->nodeset, -1);
        bool spans_several =
            object->parent == NULL && walk->hwloc_bitmap_next(object->nodeset, first) >= 0;
        above.numa = spans_several ? TUTTI_NONE : first;
    }
    hwloc_obj_t families[] = {object->memory_first_child, object->first_child,
                              object->io_first_child};
    for (size_t family = 0; family < TUTTI_COUNT(families); family++) {
        for (hwloc_obj_t child = families[family]; child != NULL; child = child->next_sibling) {
            TUTTI_TRY(visit(walk, child, above, error));
        }
    }
    return TUTTI_OK;
}

static int gpu_of(const struct tutti_machine *machine, const struct hwloc_obj *object)
{
    struct tutti_pci pci;
    if (object != NULL && object->type == HWLOC_OBJ_OS_DEVICE) {
        object = object->parent;
    }
    if (object == NULL || object->type != HWLOC_OBJ_PCI_DEVICE) {
        return TUTTI_NONE;
    }
    set_bus_id(&pci, object);
    return tutti_machine_gpu_at(machine, pci.bus_id);
}

/* The matrix has rows for GPUs, for switches, and for CPUs that have NVLink. */
static void add_links(const struct walk *walk)
{
    struct tutti_machine *machine = walk->machine;
    struct hwloc_distances_s *matrix;
    unsigned count = 1;
    if (walk->hwloc_distances_get_by_name(walk->topology, "NVLinkBandwidth", &count, &matrix, 0) !=
            0 ||
        count == 0) {
        return;
    }
    for (unsigned cell = 0; cell < matrix->nbobjs * matrix->nbobjs; cell++) {
        const struct hwloc_obj *far_end = matrix->objs[cell % matrix->nbobjs];
        int from = gpu_of(machine, matrix->objs[cell / matrix->nbobjs]);
        int to = gpu_of(machine, far_end);
        if (from == TUTTI_NONE || from == to || matrix->values[cell] == 0) {
            continue;
        }
        if (to != TUTTI_NONE) {
            machine->gpus[from].nvlinks |= (uint64_t)1 << to;
        } else if (far_end != NULL && far_end->type == HWLOC_OBJ_PCI_DEVICE) {
            machine->gpus[from].on_switch = true;
        }
    }
    machine->links_known = true;
    walk->hwloc_distances_release(walk->topology, matrix);
}

static tutti_status load(const struct walk *walk, const char *xml, struct tutti_error *error)
{
    /* The x86 component would move the calling thread to each CPU in turn. The others would start
     * GPU drivers, and NVML is asked directly. */
    static const char *const unwanted[] = {"x86", "cuda", "nvml",     "opencl",
                                           "gl",  "rsmi", "levelzero"};
    for (size_t index = 0; index < TUTTI_COUNT(unwanted); index++) {
        walk->hwloc_topology_set_components(
            walk->topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[index]);
    }
    walk->hwloc_topology_set_flags(walk->topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    walk->hwloc_topology_set_cache_types_filter(walk->topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    walk->hwloc_topology_set_io_types_filter(walk->topology, HWLOC_TYPE_FILTER_KEEP_ALL);
    if ((xml != NULL &&
         walk->hwloc_topology_set_xmlbuffer(walk->topology, xml, (int)strlen(xml) + 1) != 0) ||
        walk->hwloc_topology_load(walk->topology) != 0) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "hwloc cannot load this topology%s",
                          xml != NULL ? "; HWLOC_XML_VERBOSE=1 makes it say why" : "");
    }
    TUTTI_TRY(visit(walk, walk->hwloc_get_obj_by_depth(walk->topology, 0, 0),
                    (struct tutti_pci){.numa = TUTTI_NONE}, error));
    add_links(walk);
    return TUTTI_OK;
}

/* The path of the copy beside the file that holds this code, or else just its name. The loader
 * would not look there if that file was loaded through a symbolic link, as it is under Bazel. */
static const char *find_bundled(char path[static PATH_MAX])
{
    Dl_info own;
    if (dladdr(bundled_name, &own) == 0 || strchr(own.dli_fname, '/') == NULL ||
        realpath(own.dli_fname, path) == NULL) {
        return bundled_name;
    }
    *strrchr(path, '/') = '\0';
    tutti_append(path, PATH_MAX, "/%s", bundled_name);
    return access(path, F_OK) == 0 ? path : bundled_name;
}

static tutti_status load_library(struct walk *walk, struct tutti_error *error)
{
#define SYMBOL(function) {#function, (void *)&walk->function},
    const struct tutti_symbol symbols[] = {FUNCTIONS(SYMBOL)};
    struct tutti_error of_bundled;
    struct tutti_error of_system;
    char path[PATH_MAX];
    if (tutti_library_load(find_bundled(path), symbols, TUTTI_COUNT(symbols), &of_bundled) ==
            TUTTI_OK ||
        tutti_library_load("libhwloc.so.15", symbols, TUTTI_COUNT(symbols), &of_system) ==
            TUTTI_OK) {
        return TUTTI_OK;
    }
    return TUTTI_FAIL(error, TUTTI_ERROR_SYSTEM,
                      "hwloc is missing: put %s beside libtutti.so.0, or install hwloc 2 (%s; %s)",
                      bundled_name, of_bundled.text, of_system.text);
}

tutti_status tutti_source_hwloc(struct tutti_machine *machine, const char *xml,
                                struct tutti_error *error)
{
    struct walk walk = {.machine = machine};
    TUTTI_TRY(load_library(&walk, error));
    if (walk.hwloc_topology_init(&walk.topology) != 0) {
        return TUTTI_FAIL_ERRNO(error, "starting hwloc");
    }
    tutti_status status = load(&walk, xml, error);
    walk.hwloc_topology_destroy(walk.topology);
    return status;
}

/* NCCL's topology format: <cpu> elements that hold nested <pci> elements. Cloud images ship such
 * files because a virtual machine hides its PCI switches. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "topology/sources.h"

static const char *attribute(const char **attributes, const char *name)
{
    while (attributes[0] != NULL && strcmp(attributes[0], name) != 0) {
        attributes += 2;
    }
    return attributes[0] != NULL ? attributes[1] : NULL;
}

static tutti_status refuse(const char *name, const char *text, const char *expected,
                           struct tutti_error *error)
{
    return text == NULL ? TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "%s is missing, expected %s",
                                     name, expected)
                        : TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT, "%s is \"%.80s\", expected %s",
                                     name, text, expected);
}

static bool is_blank(const char *text)
{
    return text[strspn(text, " ")] == '\0';
}

/* Leaves the value alone if the attribute is absent or empty. */
static tutti_status read_number(const char **attributes, const char *name, int base, long *value,
                                struct tutti_error *error)
{
    const char *text = attribute(attributes, name);
    char *end;
    if (text == NULL || is_blank(text)) {
        return TUTTI_OK;
    }
    *value = strtol(text, &end, base);
    return is_blank(end) && *value >= -1 && *value <= 0xffffff
               ? TUTTI_OK
               : refuse(name, text, base == 16 ? "a number such as 0x030200" : "a small integer",
                        error);
}

static tutti_status read_bus_id(const char **attributes, const char *name, struct tutti_pci *pci,
                                struct tutti_error *error)
{
    const char *text = attribute(attributes, name);
    unsigned parts[4];
    int used = 0;
    if (text == NULL ||
        sscanf(text, "%8x:%2x:%2x.%1x%n", &parts[0], &parts[1], &parts[2], &parts[3], &used) != 4 ||
        !is_blank(text + used)) {
        return refuse(name, text, "a PCI address such as 0000:3b:00.0", error);
    }
    tutti_format_bus_id(pci, parts[0], parts[1], parts[2], parts[3]);
    return TUTTI_OK;
}

/* A mask is 32-bit words in hexadecimal, the highest first, with commas between them. */
static tutti_status read_affinity(const char *text, cpu_set_t *cpus, struct tutti_error *error)
{
    size_t word = 0;
    size_t bit = 0;
    for (size_t at = text != NULL ? strlen(text) : 0; at-- > 0;) {
        char digit[] = {text[at], '\0'};
        if (text[at] == ',') {
            word += 32;
            bit = word;
        } else if (isxdigit((unsigned char)text[at])) {
            for (long bits = strtol(digit, NULL, 16), place = 0; place < 4; place++, bit++) {
                if (bits >> place & 1) {
                    CPU_SET(bit, cpus);
                }
            }
        } else if (text[at] != ' ') {
            return refuse("affinity", text, "a CPU mask such as 000000ff,ffff0000", error);
        }
    }
    return TUTTI_OK;
}

static tutti_status open_cpu(struct tutti_nccl_reader *reader, const char **attributes,
                             struct tutti_error *error)
{
    struct tutti_numa numa = {.number = TUTTI_NONE};
    long number = -2;
    TUTTI_TRY(read_number(attributes, "numaid", 10, &number, error));
    if (number == -2) {
        return refuse("numaid", NULL, "the number of a NUMA node", error);
    }
    TUTTI_TRY(read_affinity(attribute(attributes, "affinity"), &numa.cpus, error));
    numa.number = (int)number;
    reader->pci.numa = numa.number;
    return number >= 0 ? tutti_machine_add_numa(reader->machine, numa, error) : TUTTI_OK;
}

static tutti_status open_pci(struct tutti_nccl_reader *reader, const char **attributes,
                             struct tutti_error *error)
{
    struct tutti_pci *pci = &reader->pci;
    long class = 0;
    long vendor = TUTTI_NVIDIA; /* some files give none */
    TUTTI_TRY(read_bus_id(attributes, "busid", pci, error));
    TUTTI_TRY(read_number(attributes, "class", 16, &class, error));
    TUTTI_TRY(read_number(attributes, "vendor", 16, &vendor, error));
    TUTTI_TRY(tutti_machine_add_device(reader->machine, pci, (unsigned)class >> 8,
                                       vendor == 0 ? TUTTI_NVIDIA : (unsigned)vendor, error));
    if (pci->depth == TUTTI_BRIDGE_LIMIT) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "<pci> elements are nested more than %d deep, which is the limit",
                          TUTTI_BRIDGE_LIMIT);
    }
    pci->bridges[pci->depth++] = ++reader->elements;
    return TUTTI_OK;
}

static tutti_status open_nvlink(struct tutti_nccl_reader *reader, const char **attributes,
                                struct tutti_error *error)
{
    int gpu = tutti_machine_gpu_at(reader->machine, reader->pci.bus_id);
    struct tutti_pci target = {.bus_id = ""};
    long class = 0;
    TUTTI_TRY(read_number(attributes, "tclass", 16, &class, error));
    bool to_switch = class >> 8 == TUTTI_CLASS_NVSWITCH;
    if (gpu == TUTTI_NONE || reader->link_count == (int)TUTTI_COUNT(reader->links)) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "<nvlink> must be inside a GPU's <pci>, and there can be at most %zu",
                          TUTTI_COUNT(reader->links));
    }
    /* A virtual machine hides the switches, and NCCL then writes an address that is none. */
    if (!to_switch) {
        TUTTI_TRY(read_bus_id(attributes, "target", &target, error));
    }
    reader->machine->gpus[gpu].on_switch |= to_switch;
    reader->machine->links_known = true;
    reader->links[reader->link_count].gpu = gpu;
    memcpy(reader->links[reader->link_count++].target, target.bus_id, sizeof target.bus_id);
    return TUTTI_OK;
}

static void open_net(const struct tutti_nccl_reader *reader, const char **attributes)
{
    struct tutti_machine *machine = reader->machine;
    const char *name = attribute(attributes, "name");
    for (int nic = 0; nic < machine->nic_count && name != NULL; nic++) {
        struct tutti_pci *pci = &machine->nics[nic].pci;
        if (strcmp(pci->bus_id, reader->pci.bus_id) == 0 && reader->pci.depth > 0) {
            snprintf(pci->name, sizeof pci->name, "%s", name);
        }
    }
}

tutti_status tutti_nccl_reader_open(struct tutti_nccl_reader *reader, const char *element,
                                    const char **attributes, struct tutti_error *error)
{
    if (strcmp(element, "system") == 0) {
        reader->pci.numa = TUTTI_NONE;
    } else if (strcmp(element, "cpu") == 0) {
        return open_cpu(reader, attributes, error);
    } else if (strcmp(element, "pci") == 0) {
        return open_pci(reader, attributes, error);
    } else if (strcmp(element, "nvlink") == 0) {
        return open_nvlink(reader, attributes, error);
    } else if (strcmp(element, "net") == 0) {
        open_net(reader, attributes);
    }
    return TUTTI_OK;
}

void tutti_nccl_reader_close(struct tutti_nccl_reader *reader, const char *element)
{
    if (strcmp(element, "pci") == 0) {
        reader->pci.depth--;
    } else if (strcmp(element, "cpu") == 0) {
        reader->pci.numa = TUTTI_NONE;
    }
    /* A link may name a GPU that comes later in the file. */
    for (int link = 0; link < reader->link_count && strcmp(element, "system") == 0; link++) {
        int peer = tutti_machine_gpu_at(reader->machine, reader->links[link].target);
        if (peer != TUTTI_NONE) {
            reader->machine->gpus[reader->links[link].gpu].nvlinks |= (uint64_t)1 << peer;
        }
    }
}

/* NCCL's topology format: <cpu> elements that hold nested <pci> elements. Cloud images ship such
 * files because a virtual machine hides its PCI switches, and NCCL_TOPO_DUMP_FILE writes them. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "topology/sources.h"

/* Sets the numbers of this file's bridges apart from hwloc's. */
#define FIRST_BRIDGE 0x80000000U

enum {
    CLASS_CPU = 0x068001 /* NCCL's class for the far end of an NVLink to a CPU */
};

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
    if (pci->depth > 0) {       /* the parent has a child, so it is a bridge */
        struct tutti_pci parent = *pci;
        tutti_machine_classify(reader->machine, &parent);
    }
    TUTTI_TRY(read_bus_id(attributes, "busid", pci, error));
    TUTTI_TRY(read_number(attributes, "class", 16, &class, error));
    TUTTI_TRY(read_number(attributes, "vendor", 16, &vendor, error));
    TUTTI_TRY(tutti_machine_add_device(reader->machine, pci, (unsigned)class >> 8,
                                       vendor == 0 ? TUTTI_NVIDIA : (unsigned)vendor, error));
    if (class == 0) {
        TUTTI_TRY(tutti_machine_add_unclassified(reader->machine, pci, error));
    }
    if (pci->depth == TUTTI_BRIDGE_LIMIT) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "<pci> elements are nested more than %d deep, which is the limit",
                          TUTTI_BRIDGE_LIMIT);
    }
    memcpy(reader->bus_ids[pci->depth], pci->bus_id, sizeof pci->bus_id);
    pci->bridges[pci->depth++] = FIRST_BRIDGE + reader->elements++;
    return TUTTI_OK;
}

/* The device that the innermost <pci> stands for. Outside any, the bus id is empty. */
static struct tutti_pci current_device(const struct tutti_nccl_reader *reader)
{
    struct tutti_pci pci = reader->pci;
    pci.depth -= pci.depth > 0;
    return pci;
}

/* A <gpu> makes its <pci> a GPU, whatever class that has. */
static tutti_status open_gpu(const struct tutti_nccl_reader *reader, struct tutti_error *error)
{
    struct tutti_pci pci = current_device(reader);
    if (pci.bus_id[0] == '\0' || tutti_machine_gpu_at(reader->machine, pci.bus_id) != TUTTI_NONE) {
        return TUTTI_OK;
    }
    return tutti_machine_add_device(reader->machine, &pci, TUTTI_CLASS_GPU, TUTTI_NVIDIA, error);
}

static bool is_gpu_class(long class)
{
    return class >> 16 == TUTTI_CLASS_GPU >> 8 || class == TUTTI_CLASS_GPU >> 8;
}

static tutti_status open_nvlink(struct tutti_nccl_reader *reader, const char **attributes,
                                struct tutti_error *error)
{
    struct tutti_nccl_link link = {.gpu =
                                       tutti_machine_gpu_at(reader->machine, reader->pci.bus_id)};
    struct tutti_pci target = {.bus_id = ""};
    struct tutti_error ignored;
    TUTTI_TRY(read_number(attributes, "tclass", 16, &link.class, error));
    if (link.gpu == TUTTI_NONE || reader->link_count == (int)TUTTI_COUNT(reader->links)) {
        return TUTTI_FAIL(error, TUTTI_ERROR_ARGUMENT,
                          "<nvlink> must be inside a GPU's <pci>, and there can be at most %zu",
                          TUTTI_COUNT(reader->links));
    }
    /* A virtual machine hides the switches, and NCCL then writes an address that is none. */
    if (is_gpu_class(link.class) || (link.class == 0 && attribute(attributes, "target") == NULL)) {
        TUTTI_TRY(read_bus_id(attributes, "target", &target, error));
    } else {
        read_bus_id(attributes, "target", &target, &ignored);
    }
    memcpy(link.target, target.bus_id, sizeof link.target);
    reader->links[reader->link_count++] = link;
    reader->machine->links_known = true;
    return TUTTI_OK;
}

/* Each name is a NIC, though NCCL repeats it for each port. The first takes the entry that its
 * <pci> has made, if that has a NIC's class. */
static tutti_status add_net(struct tutti_machine *machine, const struct tutti_nic *net,
                            struct tutti_error *error)
{
    struct tutti_nic *nic = machine->nics;
    while (nic < machine->nics + machine->nic_count &&
           (strcmp(nic->pci.bus_id, net->pci.bus_id) != 0 ||
            (nic->pci.name[0] != '\0' && strcmp(nic->pci.name, net->pci.name) != 0))) {
        nic++;
    }
    if (nic == machine->nics + machine->nic_count) {
        TUTTI_TRY(tutti_machine_add_device(machine, &net->pci, TUTTI_CLASS_ETHERNET, 0, error));
    }
    memcpy(nic->pci.name, net->pci.name, sizeof nic->pci.name);
    nic->rdma |= net->rdma;
    nic->megabits = net->megabits > nic->megabits ? net->megabits : nic->megabits;
    return TUTTI_OK;
}

/* RDMA ports are numbered from 1, and NCCL gives a socket's interface port 0. It joins the names of
 * NICs that it has merged with plus signs. */
static tutti_status open_net(const struct tutti_nccl_reader *reader, const char **attributes,
                             struct tutti_error *error)
{
    struct tutti_nic net = {.pci = current_device(reader)};
    const char *names = attribute(attributes, "name");
    long port = 0;
    long gpudirect = 0;
    long speed = 0;
    TUTTI_TRY(read_number(attributes, "port", 10, &port, error));
    TUTTI_TRY(read_number(attributes, "gdr", 10, &gpudirect, error));
    TUTTI_TRY(read_number(attributes, "speed", 10, &speed, error));
    net.rdma = port > 0 || gpudirect > 0;
    net.megabits = speed > 0 ? (int)speed : 0;
    while (names != NULL && names[0] != '\0') {
        int length = (int)strcspn(names, "+");
        snprintf(net.pci.name, sizeof net.pci.name, "%.*s", length, names);
        TUTTI_TRY(add_net(reader->machine, &net, error));
        names += length + (names[length] == '+');
    }
    return TUTTI_OK;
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
    } else if (strcmp(element, "gpu") == 0) {
        return open_gpu(reader, error);
    } else if (strcmp(element, "nvlink") == 0) {
        return open_nvlink(reader, attributes, error);
    } else if (strcmp(element, "net") == 0) {
        return open_net(reader, attributes, error);
    }
    return TUTTI_OK;
}

/* As for NCCL, a far end that is neither a GPU nor a CPU is a switch. */
static bool leads_to_switch(const struct tutti_machine *machine, const struct tutti_nccl_link *link)
{
    return link->class == 0 ? tutti_machine_gpu_at(machine, link->target) == TUTTI_NONE
                            : !is_gpu_class(link->class) && link->class != CLASS_CPU;
}

/* This comes last, since a link may name a GPU that comes later in the file. */
static void add_links(const struct tutti_nccl_reader *reader)
{
    struct tutti_machine *machine = reader->machine;
    int switches = 0;
    for (int index = 0; index < reader->link_count; index++) {
        const struct tutti_nccl_link *link = &reader->links[index];
        int peer = tutti_machine_gpu_at(machine, link->target);
        if (leads_to_switch(machine, link)) {
            int first = 0;
            while (strcmp(reader->links[first].target, link->target) != 0) {
                first++;
            }
            switches += first == index;
            machine->gpus[link->gpu].on_switch = true;
        } else if (peer != TUTTI_NONE) {
            machine->gpus[link->gpu].nvlinks |= (uint64_t)1 << peer;
        }
    }
    machine->switch_count = switches > machine->switch_count ? switches : machine->switch_count;
}

void tutti_nccl_reader_close(struct tutti_nccl_reader *reader, const char *element)
{
    struct tutti_pci *pci = &reader->pci;
    if (strcmp(element, "pci") == 0 && pci->depth > 0) {
        pci->depth--;
        snprintf(pci->bus_id, sizeof pci->bus_id, "%.19s",
                 pci->depth > 0 ? reader->bus_ids[pci->depth - 1] : "");
    } else if (strcmp(element, "cpu") == 0) {
        pci->numa = TUTTI_NONE;
    } else if (strcmp(element, "system") == 0) {
        add_links(reader);
    }
}

/* Looks for the fabrics' devices in sysfs, and for their plugins in the settings. */
#include "multinode/rdma/other_fabrics.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

#include "base/settings.h"

static bool exists(const char *sysfs, const char *pattern)
{
    char path[PATH_MAX];
    glob_t found;
    snprintf(path, sizeof path, "%s/%s", sysfs, pattern);
    bool is_there = glob(path, GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return is_there;
}

const char *tutti_other_fabric(const char *sysfs)
{
    const char *plugin = tutti_setting_text(TUTTI_SET_NET_PLUGIN);
    if (tutti_setting_value(TUTTI_SET_NETWORK) == TUTTI_NETWORK_TCP) {
        return NULL;
    }
    /* A driver's folder has a link for each of its devices, which is named by the bus id. */
    if (exists(sysfs, "bus/pci/drivers/efa/*:*")) {
        return "AWS's EFA";
    }
    if (exists(sysfs, "class/cxi/cxi*")) {
        return "HPE's Slingshot";
    }
    if (tutti_setting_text(TUTTI_SET_TCPXO_INTERFACES) != NULL) {
        return "Google's GPUDirect-TCPXO";
    }
    if (tutti_setting_text(TUTTI_SET_TCPX_INTERFACES) != NULL) {
        return "Google's GPUDirect-TCPX";
    }
    return plugin != NULL && strcasecmp(plugin, "none") != 0 ? "the plugin in NCCL_NET_PLUGIN"
                                                             : NULL;
}

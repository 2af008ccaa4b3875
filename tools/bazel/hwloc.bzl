"""Copies hwloc to where Tutti looks for it at run time."""

load("@tutti_system//:hwloc.bzl", "HWLOC_FILES")

# hwloc loads every plugin that it finds. Those are linked to the system's hwloc, and crash when
# another copy calls them. So the library's two strings that say where plugins are, a folder and the
# name of a variable, are emptied: a zero replaces the first byte. Tutti needs no plugin.
_WITHOUT_PLUGINS = r"LC_ALL=C sed -z -E 's,^(/(.*/hwloc)|H(WLOC_PLUGINS_PATH))$$,\x00\2\3,' $< >$@"

def copy_of_hwloc(name, folder = ""):
    """The library and its licence, or no file if this machine has no hwloc.

    Args:
      name: of the file group.
      folder: in this package, with a slash at its end.
    """
    for file in HWLOC_FILES:
        native.genrule(
            name = name + "_" + file,
            srcs = ["@tutti_system//:" + file],
            outs = [folder + file],
            cmd = _WITHOUT_PLUGINS if ".so." in file else "cp $< $@",
        )
    native.filegroup(name = name, srcs = [folder + file for file in HWLOC_FILES])

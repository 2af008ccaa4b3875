"""Copies hwloc to where Tutti looks for it at run time."""

load("@tutti_system//:hwloc.bzl", "HWLOC_FILES")

# The process may have another hwloc, as MPI programs do, and two copies crash if one calls the other.
# Each of these edits replaces bytes of the library in place.
_EDITS = [
    # The copy's calls of its own functions must reach its own. DT_SYMBOLIC says so, and takes the
    # place of DT_RELACOUNT, which is only a hint to the loader.
    r"s,^\xf9\xff\xff\x6f$$,\x10\x00\x00\x00,",
    # Plugins are linked to the system's hwloc, and Tutti needs none. A zero empties the two strings
    # that say where they are: a folder and the name of a variable.
    r"s,^(/(.*/hwloc)|H(WLOC_PLUGINS_PATH))$$,\x00\2\3,",
]

_ISOLATE = "LC_ALL=C sed -z -E '%s' $< >$@" % ";".join(_EDITS)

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
            cmd = _ISOLATE if ".so." in file else "cp $< $@",
        )
    native.filegroup(name = name, srcs = [folder + file for file in HWLOC_FILES])

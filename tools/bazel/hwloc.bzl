"""Copies hwloc to where Tutti looks for it at run time."""

load("@tutti_system//:hwloc.bzl", "HWLOC_FILES")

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
            cmd = "cp $< $@",
        )
    native.filegroup(name = name, srcs = [folder + file for file in HWLOC_FILES])

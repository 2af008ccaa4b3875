load("//tools/bazel:c.bzl", "tutti_shared_library", "tutti_test")

package(default_testonly = True)

# name: (the file, and the edit that plants the bug). The edited file takes the original's place,
# since the linker then has no need of that one.
BUGS = {
    "early_bind": ("//ipc/memory:multicast.c", "/wait until all have been/,+3d"),
    "no_grant": ("//ipc/memory:segment.c", "s/mapped) == mapping->parts/mapped) > mapping->parts/"),
}

[
    (
        genrule(
            name = name,
            srcs = [source],
            outs = [name + ".c"],
            cmd = "sed '%s' $< >$@ && ! cmp -s $< $@" % edit,
        ),
        tutti_shared_library(
            name = "lib%s.so" % name,
            srcs = [name + ".c"],
            linkopts = ["-Wl,-rpath,$$ORIGIN/../../runtime"],  # for hwloc
            exports = "//runtime:exports.lds",
            deps = [
                "//ipc/memory",
                "//runtime/api",
            ],
        ),
    )
    for name, (source, edit) in BUGS.items()
]

tutti_test(
    name = "planted_test",
    data = ["lib%s.so" % name for name in BUGS] + [
        "//tests:conformance_test",
        "//tests/sim",
        "//tests/sim:drops_a_wait/libcuda.so.1",
    ],
    tags = ["no-sanitizer"],
    deps = ["//tests/support"],
)

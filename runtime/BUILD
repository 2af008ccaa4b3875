load("//tools/bazel:c.bzl", "tutti_library", "tutti_shared_library")
load("//tools/bazel:hwloc.bzl", "copy_of_hwloc")

exports_files(
    ["exports.lds"],
    visibility = ["//tests/planted:__pkg__"],
)

# The parts that the tutti command needs too. They make no driver call.
PLAIN = [
    "health/status_page",
]

tutti_library(
    name = "plain",
    srcs = [name + ".c" for name in PLAIN],
    hdrs = [name + ".h" for name in PLAIN],
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//base",
        "//runtime/plan",
    ],
)

tutti_library(
    name = "runtime",
    srcs = glob(
        ["**/*.c"],
        exclude = [name + ".c" for name in PLAIN],
    ),
    hdrs = glob(
        ["**/*.h"],
        exclude = [name + ".h" for name in PLAIN],
    ),
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":plain",
        "//base",
        "//ipc/memory",
        "//kernels",
        "//multinode/bridge",
        "//topology",
    ],
    alwayslink = True,
)

tutti_shared_library(
    name = "libtutti.so.0",
    linkopts = ["-Wl,-rpath,$$ORIGIN"],  # for a bundled hwloc
    visibility = ["//visibility:public"],
    exports = "exports.lds",
    deps = [":runtime"],
)

alias(
    name = "libtutti.so",
    actual = ":libtutti.so.0",
    visibility = ["//visibility:public"],
)

# libtutti.so.0 loads the copy that lies beside it.
copy_of_hwloc(name = "hwloc")

# What programs depend on.
tutti_library(
    name = "tutti",
    srcs = [":libtutti.so.0"],
    data = [":hwloc"],
    visibility = ["//visibility:public"],
    deps = ["//include"],
)

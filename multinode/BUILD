load("//tools/bazel:c.bzl", "tutti_library")

tutti_library(
    name = "multinode",
    srcs = glob(["**/*.c"]),
    hdrs = glob(["**/*.h"]),
    visibility = [
        "//runtime:__pkg__",
        "//tests:__subpackages__",
        "//tools/doctor:__pkg__",
    ],
    deps = [
        "//base",
        "//ipc",
        "//kernels:interface",
    ],
)

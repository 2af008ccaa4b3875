load("//tools/bazel:c.bzl", "tutti_library", "tutti_package", "tutti_test")

filegroup(
    name = "headers",
    srcs = glob(["*.h"]),
    visibility = ["//kernels:__pkg__"],
)

tutti_package(
    visibility = [
        "//kernels:__pkg__",
        "//kernels/protocols:__pkg__",
        "//kernels/sync:__pkg__",
        "//multinode/bridge:__pkg__",
        "//runtime:__subpackages__",
    ],
    deps = ["//include"],
)

# All that the machines may see.
tutti_library(
    name = "types",
    hdrs = ["types.h"],
    visibility = ["//kernels/machine:__subpackages__"],
    deps = ["//include"],
)

tutti_test(
    name = "route_test",
    deps = [
        ":abi",
        "//tests/support",
    ],
)

load("//tools/bazel:c.bzl", "tutti_package")

filegroup(
    name = "headers",
    srcs = glob(["*.h"]),
    visibility = ["//kernels:__pkg__"],
)

tutti_package(
    visibility = ["//kernels/protocols:__pkg__"],
    deps = [
        "//kernels/abi",
        "//kernels/machine",
    ],
)

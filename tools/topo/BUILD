load("//tools/bazel:c.bzl", "tutti_library")

tutti_library(
    name = "topo",
    srcs = glob(["*.c"]),
    hdrs = ["topo.h"],
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//tools/common",
        "//topology",
    ],
)

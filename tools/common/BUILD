load("//tools/bazel:c.bzl", "tutti_library")

tutti_library(
    name = "common",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools:__subpackages__"],
    deps = ["//base"],
)

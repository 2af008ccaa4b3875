load("//tools/bazel:c.bzl", "tutti_library")

tutti_library(
    name = "bench",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-lm"],
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//base",
        "//tools/common",
    ],
)

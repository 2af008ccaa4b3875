load("//tools/bazel:c.bzl", "tutti_library")

tutti_library(
    name = "validate",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests/tools:__pkg__",
        "//tools/cli:__pkg__",
    ],
    deps = [
        "//base",
        "//tools/bench",
        "//tools/common",
        "//tools/doctor",
        "//tools/topo",
    ],
)

load("//tools/bazel:c.bzl", "tutti_library")

tutti_library(
    name = "status",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tools/cli:__pkg__"],
    deps = [
        "//base",
        "//runtime/health:status_page",
        "//tools/common",
    ],
)

load("//tools/bazel:c.bzl", "tutti_library")

tutti_library(
    name = "bench",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["bench.h"],
    ),
    hdrs = ["bench.h"],
    linkopts = ["-lm"],
    visibility = ["//tools/cli:__pkg__"],
    deps = [
        "//base",
        "//tools/cli:support",
    ],
)

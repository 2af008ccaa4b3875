load("//tools/bazel:c.bzl", "tutti_library")

exports_files(
    glob(["**/*.c"]),
    visibility = ["//tests/planted:__pkg__"],
)

tutti_library(
    name = "ipc",
    srcs = glob(["**/*.c"]),
    hdrs = glob(["**/*.h"]),
    visibility = [
        "//multinode:__pkg__",
        "//runtime:__pkg__",
        "//tests:__subpackages__",
        "//tools/doctor:__pkg__",
    ],
    deps = ["//base"],
)

load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    visibility = [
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

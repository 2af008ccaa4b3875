load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    visibility = [
        "//runtime/comm:__pkg__",
    ],
    deps = [
        "//base",
        "//multinode/tcp",
        "//runtime/health",
        "//runtime/overlap",
        "//runtime/plan",
    ],
)

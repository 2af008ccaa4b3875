load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    visibility = [
        "//ipc/memory:__pkg__",
        "//multinode:__subpackages__",
        "//runtime:__subpackages__",
    ],
    deps = [
        "//base",
    ],
)

load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    visibility = [
        "//multinode:__subpackages__",
        "//runtime:__subpackages__",
        "//tools/doctor:__pkg__",
    ],
    deps = [
        "//base",
        "//ipc/sockets",
    ],
)

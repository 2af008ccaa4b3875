load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    visibility = [
        "//multinode/rdma:__pkg__",
        "//runtime:__subpackages__",
    ],
    deps = [
        "//base",
        "//ipc/sockets",
        "//multinode/tcp",
    ],
)

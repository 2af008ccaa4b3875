load("//tools/bazel:c.bzl", "tutti_package", "tutti_test")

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

tutti_test(
    name = "frame_test",
    deps = [
        ":sockets",
        "//tests/support",
    ],
)

tutti_test(
    name = "mesh_test",
    env = {"TUTTI_BACKEND": "host"},
    deps = [
        ":sockets",
        "//tests/support",
    ],
)

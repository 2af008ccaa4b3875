load("//tools/bazel:c.bzl", "tutti_package", "tutti_test")

tutti_package(
    visibility = [
        "//runtime/comm:__pkg__",
        "//runtime/domain:__pkg__",
        "//runtime/launch:__pkg__",
        "//runtime/members:__pkg__",
        "//runtime/net:__pkg__",
        "//runtime/overlap:__pkg__",
    ],
    deps = [
        "//base",
        "//ipc/memory",
        "//kernels",
        "//topology",
    ],
)

tutti_test(
    name = "pool_test",
    deps = [
        ":device",
        "//tests/support",
    ],
)

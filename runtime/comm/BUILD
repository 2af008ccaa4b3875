load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    visibility = [
        "//runtime/api:__pkg__",
    ],
    deps = [
        "//base",
        "//multinode/rendezvous",
        "//multinode/tcp",
        "//runtime/device",
        "//runtime/launch",
        "//runtime/net",
    ],
)

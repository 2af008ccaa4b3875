load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    visibility = [
        "//runtime:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//base",
        "//kernels/abi",
        "//multinode/rendezvous",
    ],
)

load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    visibility = [
        "//runtime/api:__pkg__",
        "//runtime/comm:__pkg__",
    ],
    deps = [
        "//base",
        "//kernels/abi",
        "//runtime/device",
        "//runtime/domain",
        "//runtime/net",
        "//runtime/plan",
    ],
)

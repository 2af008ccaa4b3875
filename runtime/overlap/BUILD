load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    visibility = [
        "//runtime:__pkg__",
    ],
    deps = [
        "//ipc/memory",
        "//kernels/abi",
        "//runtime/device",
        "//runtime/members",
        "//runtime/plan",
    ],
)

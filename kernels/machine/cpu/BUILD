load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    copts = [
        "-O3",
        "-fno-trapping-math",
    ],
    visibility = ["//kernels/machine:__pkg__"],
    deps = ["//kernels/abi:types"],
)

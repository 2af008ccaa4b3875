load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    linkopts = ["-lm"],
    visibility = ["//tools:__subpackages__"],
    deps = [
        "//base",
        "//tools/common",
    ],
)

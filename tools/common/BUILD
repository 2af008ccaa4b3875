load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    visibility = ["//tools:__subpackages__"],
    deps = ["//base"],
)

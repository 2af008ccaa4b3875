load("//tools/bazel:c.bzl", "tutti_package")

tutti_package(
    visibility = ["//tools/cli:__pkg__"],
    deps = [
        "//base",
        "//runtime/health:status_page",
        "//tools/common",
    ],
)

load("//tools/bazel:c.bzl", "tutti_library", "tutti_shared_library")

exports_files(
    ["exports.lds"],
    visibility = ["//tests/planted:__pkg__"],
)

tutti_library(
    name = "runtime",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//base",
        "//ipc",
        "//kernels",
        "//multinode",
        "//topology",
    ],
    alwayslink = True,
)

tutti_shared_library(
    name = "libtutti.so",
    visibility = ["//visibility:public"],
    exports = "exports.lds",
    deps = [":runtime"],
)

# What programs depend on.
tutti_library(
    name = "tutti",
    srcs = [":libtutti.so"],
    visibility = ["//visibility:public"],
    deps = ["//include"],
)

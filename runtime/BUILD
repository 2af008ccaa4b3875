load("//tools/bazel:c.bzl", "tutti_library", "tutti_shared_library")

exports_files(
    ["exports.lds"],
    visibility = ["//tests/planted:__pkg__"],
)

tutti_library(
    name = "runtime",
    visibility = ["//tests/planted:__pkg__"],
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = glob(["*.h"]),
    deps = [
        "//base",
        "//ipc",
        "//kernels",
        "//topology",
    ],
    alwayslink = True,
)

tutti_shared_library(
    name = "libtutti.so",
    exports = "exports.lds",
    visibility = ["//visibility:public"],
    deps = [":runtime"],
)

# What programs depend on.
tutti_library(
    name = "tutti",
    srcs = [":libtutti.so"],
    visibility = ["//visibility:public"],
    deps = ["//include"],
)

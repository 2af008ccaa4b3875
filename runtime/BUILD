load("//tools/bazel:c.bzl", "tutti_library", "tutti_shared_library")

exports_files(
    ["exports.lds"],
    visibility = ["//tests/planted:__pkg__"],
)

LOGBOOK = [
    "logbook",
    "request",
]

# What tutti status needs to read a job from outside.
tutti_library(
    name = "logbook",
    srcs = [name + ".c" for name in LOGBOOK],
    hdrs = [name + ".h" for name in LOGBOOK],
    visibility = ["//tools/status:__pkg__"],
    deps = [
        "//base",
        "//kernels:interface",
    ],
)

tutti_library(
    name = "runtime",
    srcs = glob(
        ["*.c"],
        exclude = [name + ".c" for name in LOGBOOK],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = [name + ".h" for name in LOGBOOK],
    ),
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":logbook",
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

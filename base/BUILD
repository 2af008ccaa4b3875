load("//tools/bazel:c.bzl", "tutti_library")

tutti_library(
    name = "base",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    visibility = ["//:__subpackages__"],
    deps = [
        "//include",
        "@tutti_cuda//:headers",
        "@tutti_system//:ibverbs",
        "@tutti_system//:liburing",
    ],
)

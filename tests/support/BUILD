load("//tools/bazel:c.bzl", "tutti_library")

package(default_visibility = ["//:__subpackages__"])

alias(
    name = "cmocka",
    actual = "@tutti_testing//:cmocka",
)

tutti_library(
    name = "support",
    testonly = True,
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    linkopts = ["-lm"],
    deps = [
        ":cmocka",
        "//base",
        "//runtime:tutti",
        "//tests/sim:control",
    ],
)

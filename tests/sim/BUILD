load("//tools/bazel:c.bzl", "tutti_binary", "tutti_library", "tutti_shared_library")

package(
    default_testonly = True,
    default_visibility = ["//tests:__subpackages__"],
)

# Its fibers would confuse the sanitizers, and it is the library that they are to watch.
# Each access of a kernel reads a thread-local variable, which must not cost a call.
OPTIONS = [
    "-fno-sanitize=all",
    "-ftls-model=initial-exec",
]

tutti_library(
    name = "control",
    hdrs = [
        "control.h",
        "model.h",
    ],
)

tutti_library(
    name = "driver",
    srcs = glob(
        ["*.c"],
        exclude = [
            "nvml.c",
            "protocols.c",
        ],
    ) + [
        "driver.h",
        "threads.h",
    ],
    hdrs = ["machine.h"],
    copts = OPTIONS,
    linkopts = ["-pthread"],
    deps = [
        ":control",
        "//base:cuda_release",
        "//kernels:cpu_protocols",
    ],
    alwayslink = True,
)

tutti_shared_library(
    name = "libcuda.so.1",
    srcs = ["protocols.c"],
    copts = OPTIONS,
    exports = "exports.lds",
    deps = [":driver"],
)

tutti_binary(
    name = "drops_a_wait/libcuda.so.1",
    srcs = ["protocols.c"],
    copts = OPTIONS + [
        "-DSIM_DROPS_A_WAIT",
    ],
    linkshared = True,
    deps = [":driver"],
)

tutti_shared_library(
    name = "libnvidia-ml.so.1",
    srcs = ["nvml.c"],
    exports = "exports.lds",
    deps = [
        ":control",
        "//base",
    ],
)

filegroup(
    name = "sim",
    srcs = [
        ":libcuda.so.1",
        ":libnvidia-ml.so.1",
    ],
)

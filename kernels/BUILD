load("//tools/bazel:c.bzl", "tutti_library")
load("//tools/bazel:fatbin.bzl", "tutti_fatbin")

package(default_visibility = [
    "//runtime:__subpackages__",
    "//tests:__subpackages__",
])

PROTOCOLS = glob(["**/*.h"])

# The protocols' source with the CPU's primitives.
tutti_library(
    name = "cpu_protocols",
    srcs = ["machine/cpu/reduce.c"],
    copts = [
        "-O3",
        "-fno-trapping-math",
    ],
    textual_hdrs = PROTOCOLS,
    deps = ["//kernels/abi"],
)

tutti_fatbin(
    name = "gpu",
    src = "gpu_entries.cu",
    hdrs = PROTOCOLS + glob(["machine/gpu/*.cuh"]) + [
        "//include:tutti.h",
        "//kernels/abi:headers",
    ],
    symbol = "tutti_fatbin",
)

tutti_library(
    name = "kernels",
    srcs = [
        "cpu_entries.c",
        "gpu_fatbin.c",
    ],
    deps = [":cpu_protocols"],
)

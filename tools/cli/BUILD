load("//tools/bazel:c.bzl", "tutti_binary", "tutti_library")

tutti_library(
    name = "support",
    srcs = [
        "mps.c",
        "support.c",
    ],
    hdrs = ["support.h"],
    visibility = ["//tools:__subpackages__"],
    deps = ["//base"],
)

tutti_binary(
    name = "tutti",
    srcs = [
        "commands.h",
        "costs.c",
        "doctor.c",
        "main.c",
        "run.c",
        "settings.c",
        "status.c",
        "topo.c",
    ],
    linkopts = ["-Wl,-rpath,$$ORIGIN/../lib"],  # for a bundled hwloc
    visibility = ["//visibility:public"],
    deps = [
        ":support",
        "//base",
        "//runtime:plain",
        "//tools/bench",
        "//tools/doctor",
        "//tools/proof",
        "//tools/status",
        "//tools/topo",
    ],
)

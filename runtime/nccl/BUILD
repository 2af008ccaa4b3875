load("//tools/bazel:c.bzl", "tutti_library", "tutti_shared_library")

exports_files(
    ["unsupported.c"],
    visibility = ["//tests/tools:__pkg__"],
)

# An adapter from NCCL's ABI to tutti.h. It uses nothing else of the library.
tutti_shared_library(
    name = "libnccl.so.2",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    linkopts = ["-Wl,-rpath,$$ORIGIN:$$ORIGIN/.."],
    visibility = ["//visibility:public"],
    exports = "exports.lds",
    deps = ["//runtime:tutti"],
)

tutti_library(
    name = "nccl",
    srcs = [":libnccl.so.2"],
    visibility = ["//visibility:public"],
    deps = ["//runtime:tutti"],
)

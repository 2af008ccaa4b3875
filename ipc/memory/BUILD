load("//tools/bazel:c.bzl", "tutti_package")

exports_files(
    [
        "multicast.c",
        "segment.c",
    ],
    visibility = ["//tests/planted:__pkg__"],
)

tutti_package(
    visibility = [
        "//runtime:__subpackages__",
        "//tools/doctor:__pkg__",
    ],
    deps = [
        "//base",
        "//ipc/sockets",
    ],
)

load("//tools/bazel:c.bzl", "tutti_test")

tutti_test(
    name = "conformance_test",
    deps = ["//tests/support"],
)

filegroup(
    name = "portable",
    testonly = True,
    srcs = [":conformance_test"],
)

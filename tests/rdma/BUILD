load("//tools/bazel:c.bzl", "tutti_test")

# ./dev test --all runs it in a guest.
tutti_test(
    name = "rdma_test",
    tags = ["manual"],
    deps = ["//tests/support"],
)

load("//tests:backends.bzl", "backend_test")
load("//tools/bazel:c.bzl", "tutti_library")

package(default_visibility = ["//tests:__pkg__"])

tutti_library(
    name = "nccl",
    srcs = ["//runtime/nccl:libnccl.so.2"],
    deps = ["@tutti_cuda//:nccl_header"],
)

backend_test(
    name = "abi_test",
    deps = [":nccl"],
)

tutti_library(
    name = "calls",
    testonly = True,
    hdrs = ["calls.h"],
    deps = ["//runtime/nccl"],
)

backend_test(
    name = "destroy_test",
    host = False,
    deps = [":calls"],
)

backend_test(
    name = "order_test",
    deps = [":calls"],
)

backend_test(
    name = "grow_test",
    threads = True,
    deps = [":calls"],
)

backend_test(
    name = "handles_test",
    deps = [":calls"],
)

backend_test(
    name = "suspension_test",
    computes = True,
    deps = [":calls"],
)

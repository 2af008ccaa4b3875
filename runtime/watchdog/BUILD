load("//tools/bazel:c.bzl", "tutti_package", "tutti_test")

tutti_package(
    visibility = [
        "//runtime/comm:__pkg__",
    ],
    deps = [
        "//base",
        "//multinode/tcp",
        "//runtime/health",
        "//runtime/overlap",
        "//runtime/plan",
    ],
)

tutti_test(
    name = "hang_report_test",
    size = "small",
    deps = [
        ":watchdog",
        "//tests/support",
    ],
)

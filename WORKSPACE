workspace(name = "tutti")

load("//tools/bazel:dependencies.bzl", "tutti_dependencies", "tutti_test_dependencies")

tutti_dependencies()

tutti_test_dependencies()

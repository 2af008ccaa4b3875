load("//tools/bazel:c.bzl", "tutti_library")

exports_files(["tutti.h"])

# The public header is the vocabulary of every layer, so it depends on none of them.
tutti_library(
    name = "include",
    hdrs = ["tutti.h"],
    includes = ["."],
    visibility = ["//:__subpackages__"],
)

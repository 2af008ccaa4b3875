filegroup(
    name = "frameworks",
    srcs = glob(["*.py"]),
    visibility = ["//tests:__pkg__"],
)

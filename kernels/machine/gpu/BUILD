# Only nvcc reads these, so there is no C library.
filegroup(
    name = "headers",
    srcs = glob(["*.cuh"]),
    visibility = ["//kernels:__pkg__"],
)

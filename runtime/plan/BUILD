load("//tools/bazel:c.bzl", "tutti_package", "tutti_test")

tutti_package(
    visibility = [
        "//runtime:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//base",
        "//kernels/abi",
        "//multinode/rendezvous",
    ],
)

[
    tutti_test(
        name = name + "_test",
        tags = ["slow"] if name == "hierarchy" else [],
        deps = [
            ":plan",
            "//tests/support",
        ],
    )
    for name in [
        "costs",
        "heap_layout",
        "hierarchy",
        "plan",
        "signature",
    ]
]

package(default_visibility = ["//visibility:public"])

exports_files(["README.md"])

alias(
    name = "tutti",
    actual = "//runtime:tutti",
)

# The three folders of dist/. Their files find each other by relative paths.
[
    genrule(
        name = "copy_" + path.replace("/", "_"),
        srcs = [source],
        outs = ["bundle/" + path],
        cmd = "cp $< $@",
    )
    for path, source in {
        "bin/tutti": "//tools/cli:tutti",
        "include/tutti.h": "//include:tutti.h",
        "lib/libnccl.so.2": "//runtime/nccl:libnccl.so.2",
        "lib/libtutti.so": "//runtime:libtutti.so",
    }.items()
]

filegroup(
    name = "bin",
    srcs = ["bundle/bin/tutti"],
)

filegroup(
    name = "include",
    srcs = ["bundle/include/tutti.h"],
)

filegroup(
    name = "lib",
    srcs = [
        "bundle/lib/libnccl.so.2",
        "bundle/lib/libtutti.so",
    ],
)

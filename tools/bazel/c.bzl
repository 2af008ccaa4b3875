"""C targets with the project's dialect and warnings."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

_COPTS = [
    "-std=c11",
    "-D_GNU_SOURCE",
    "-Wall",
    "-Wextra",
    "-Wshadow",
    "-Wmissing-prototypes",
    # A fused multiply-add would round differently from the GPU.
    "-ffp-contract=off",
]

def tutti_library(name, copts = [], **kwargs):
    cc_library(name = name, copts = _COPTS + copts, linkstatic = True, **kwargs)

def tutti_package(deps, visibility, **kwargs):
    """The folder's C files as one library, which is named after the folder. Tests are left out."""
    tutti_library(
        name = native.package_name().split("/")[-1],
        srcs = native.glob(["*.c"], exclude = ["*_test.c"], allow_empty = True),
        hdrs = native.glob(["*.h"], allow_empty = True),
        visibility = visibility + ["//tests:__subpackages__"],
        deps = deps,
        **kwargs
    )

def tutti_binary(name, copts = [], **kwargs):
    cc_binary(name = name, copts = _COPTS + copts, **kwargs)

def tutti_shared_library(name, exports, deps = [], linkopts = [], **kwargs):
    """A shared library whose SONAME is its name, and which exports what a version script lists."""
    tutti_binary(
        name = name,
        linkshared = True,
        deps = deps + [exports],
        linkopts = linkopts + [
            "-Wl,-soname," + name,
            "-Wl,--version-script=$(location %s)" % exports,
            "-Wl,-Bsymbolic-functions",
            # Its threads may outlive a dlclose.
            "-Wl,-z,nodelete",
        ],
        **kwargs
    )

def tutti_test(name, srcs = None, deps = [], linkopts = [], **kwargs):
    """A cmocka test. In dist/ it finds its libraries in ../lib and beside itself."""
    cc_test(
        name = name,
        srcs = [name + ".c"] if srcs == None else srcs,
        copts = _COPTS,
        linkstatic = True,
        linkopts = linkopts + ["-Wl,-rpath,$$ORIGIN/../lib:$$ORIGIN"],
        deps = deps + ["//tests/support:cmocka"],
        **kwargs
    )

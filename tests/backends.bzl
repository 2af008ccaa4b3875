"""Builds a test once, and runs it on several back ends."""

load("//tools/bazel:c.bzl", "tutti_library", "tutti_test")

def simulated(machine, data = []):
    """The attributes that make a test run on that simulated machine."""
    return {
        "data": ["//tests/sim"] + data,
        "env": {
            "LD_LIBRARY_PATH": "tests/sim",
            "SIM_MACHINE": machine,
            "TEST_RANKS": "2,3,8",
        },
    }

def backend_test(name, host = True, machines = ["hgx"], deps = [], data = [], tags = [], threads = False, nodes = None, quick_machines = 1):
    """Makes NAME, which takes whatever back end it finds, and NAME_MACHINE for each machine.

    Args:
      name: the test, whose source is NAME.c.
      host: whether it is of use on the host back end.
      machines: the simulated machines to run it on. The sanitizers use only the first.
      deps: beside the support library.
      data: for all of them.
      tags: for all of them.
      threads: whether TSan is to run it on the host.
      nodes: variables that spread its ranks over nodes, for NAME_nodes and NAME_nodes_hgx.
      quick_machines: how many of the machines ./dev test uses without --all.
    """
    tutti_library(
        name = name + "_main",
        testonly = True,
        srcs = [name + ".c"],
        deps = deps + ["//tests/support"],
        alwayslink = True,
    )
    common = {"deps": [name + "_main"], "srcs": [], "data": data, "timeout": "long"}
    tutti_test(
        name = name,
        env = {"TUTTI_BACKEND": "host"},
        tags = tags + (["threads"] if threads else []) + ([] if host else ["manual"]),
        **common
    )
    for index, machine in enumerate(machines):
        tutti_test(
            name = name + "_" + machine,
            tags = tags + (["no-sanitizer"] if index > 0 else []) + (["thorough"] if index >= quick_machines else []),
            **(common | simulated(machine, data))
        )
    if nodes:
        hgx = simulated("hgx", data)
        tutti_test(name = name + "_nodes", env = {"TUTTI_BACKEND": "host"} | nodes, tags = tags, **common)
        tutti_test(
            name = name + "_nodes_hgx",
            tags = tags + ["no-sanitizer", "slow"],
            **(common | hgx | {"env": hgx["env"] | nodes})
        )

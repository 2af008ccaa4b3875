"""Compiles CUDA source to a fatbin, and wraps it as a C array for cuModuleLoadData."""

load("@tutti_cuda//:toolkit.bzl", "ARCHITECTURES", "NVCC")

def tutti_fatbin(name, src, hdrs, symbol):
    """Makes NAME.fatbin and NAME_fatbin.c. The newest architecture also gets PTX.

    Args:
      name: the base name of the outputs.
      src: the .cu file.
      hdrs: all that it includes from this repository.
      symbol: the name of the array.
    """
    targets = ["-gencode=arch=compute_{0},code=sm_{0}".format(arch) for arch in ARCHITECTURES]
    targets.append("-gencode=arch=compute_{0},code=compute_{0}".format(ARCHITECTURES[-1]))
    root = Label("//:BUILD").workspace_root or "."
    native.genrule(
        name = name + "_compile",
        srcs = [src] + hdrs,
        outs = [name + ".fatbin"],
        cmd = " ".join(
            [NVCC, "-fatbin -std=c++20 -O3 --fmad=false --threads 2 -I{0} -I{0}/include".format(root)] + targets +
            ["-o $@ $(location %s)" % src],
        ),
    )
    native.genrule(
        name = name + "_embed",
        srcs = [name + ".fatbin"],
        outs = [name + "_fatbin.c"],
        cmd = """
            echo '_Alignas(16) const unsigned long long %s[] = {' >$@
            od -An -v -tx8 $< | sed -E 's/([0-9a-f]{16})/0x\\1u,/g' >>$@
            echo '};' >>$@
        """ % symbol,
    )

"""Builds the libraries and the command, and puts them in the wheel."""

import platform
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def _glibc_minor(files: list[Path]) -> int:
    """Of the oldest glibc that has all that the files need."""
    versions = subprocess.check_output(["readelf", "--version-info", *files], text=True)
    return max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", versions))


class NativeFiles(BuildHookInterface):  # type: ignore[type-arg]  # their number varies by release
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        prefix = Path(self._folder.name)
        self._install(prefix)
        files = [each for each in prefix.rglob("*") if each.is_file() and not each.is_symlink()]
        for file in files:
            if not {"cmake", "pkgconfig", "python"} & set(file.relative_to(prefix).parts):
                build_data["force_include"][str(file)] = f"tutti/_native/{file.relative_to(prefix)}"
        binaries = [each for each in files if ".so" in each.suffixes or each.parent.name == "bin"]
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-manylinux_2_{_glibc_minor(binaries)}_{platform.machine()}"

    def _install(self, prefix: Path) -> None:
        """pip's own clone is soon gone, so its Bazel server and outputs must not stay."""
        dev = Path(self.root) / "dev"
        is_fresh = not (Path(self.root) / ".dev").exists()
        try:
            subprocess.run([dev, "install", prefix], check=True)
        finally:
            if is_fresh:
                subprocess.run([dev, "bazel", "clean", "--expunge"], check=False)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()

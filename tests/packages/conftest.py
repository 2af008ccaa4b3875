"""What the tests install from: a git repository, and the files of ./dev release."""

import shutil

import pytest
from outside import ROOT, run


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The URL and the commit of a git repository with the working tree's files."""
    folder = tmp_path_factory.mktemp("origin")
    listing = run("git", "ls-files", "--cached", "--others", "--exclude-standard", folder=ROOT)
    for name in listing.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *arguments)
    return folder.as_uri(), run(*git, "rev-parse", "HEAD").strip()


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    run(ROOT / "dev", "release")
    return shutil.copytree(ROOT / "dist" / "release", tmp_path_factory.mktemp("all") / "release")

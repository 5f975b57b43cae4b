"""Read access to pinned git commits and Debian packages, downloaded or in a local mirror."""

import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from tools.datasets.errors import SourceError
from tools.datasets.specification import DebianOrigin, GitOrigin, Origin

GIT_URL = "https://github.com/{repository}.git"


class Archive(Protocol):
    def list_paths(self) -> list[str]:
        """Return the paths of all regular files, sorted."""

    def read_files(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield each of `paths` with its content, in any order."""


def open_archive(origin: Origin, cache_directory: Path, mirror_directory: Path | None) -> Archive:
    """Open `origin` in `mirror_directory` if given, and otherwise download it into `cache_directory`."""
    if isinstance(origin, GitOrigin):
        if mirror_directory is None:
            return GitArchive.from_remote(origin, cache_directory / origin.repository)
        return GitArchive.from_clone(origin, mirror_directory / origin.repository)
    path = (mirror_directory or cache_directory) / f"{origin.package}_{origin.version}_all.deb"
    if not path.exists():
        if mirror_directory is not None:
            raise SourceError(f"The mirror has no {path}.")
        _download_package(origin, path)
    return DebianArchive(path)


class GitArchive:
    """The tree of one commit. A partial clone downloads only the files that are read."""

    def __init__(self, git_directory: Path, commit: str, is_partial: bool) -> None:
        self._git_directory = git_directory
        self._is_partial = is_partial
        self._object_ids: dict[str, str] = {}
        for entry in _run_git(git_directory, "ls-tree", "-r", "-z", commit).split(b"\0")[:-1]:
            header, path = entry.decode(errors="replace").split("\t", 1)
            mode, _, object_id = header.split()
            if mode.startswith("100"):  # excludes symbolic links and submodules
                self._object_ids[path] = object_id

    @classmethod
    def from_clone(cls, origin: GitOrigin, directory: Path) -> "GitArchive":
        if not directory.is_dir():
            raise SourceError(f"The mirror has no clone of {origin.repository} at {directory}.")
        git_directory = directory / ".git" if (directory / ".git").exists() else directory
        return cls(git_directory, origin.commit, is_partial=False)

    @classmethod
    def from_remote(cls, origin: GitOrigin, directory: Path) -> "GitArchive":
        directory.mkdir(parents=True, exist_ok=True)
        reference = f"refs/pinned/{origin.commit}"
        _run_git(directory, "init", "--quiet", "--bare")
        _run_git(directory, "config", "remote.origin.url", GIT_URL.format(repository=origin.repository))
        if not _run_git(directory, "for-each-ref", reference):
            options = ["--depth=1", "--filter=blob:none", "--no-tags"]
            _run_git(directory, "fetch", *options, "origin", f"{origin.commit}:{reference}")
        return cls(directory, origin.commit, is_partial=True)

    def list_paths(self) -> list[str]:
        return sorted(self._object_ids)

    def read_files(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        if self._is_partial:
            self._fetch_objects({self._object_ids[path] for path in paths})
        for path in paths:
            yield path, _run_git(self._git_directory, "cat-file", "blob", self._object_ids[path])

    def _fetch_objects(self, object_ids: set[str]) -> None:
        """Download the missing objects in one request; git's lazy fetch would make one request for each."""
        listing = _run_git(self._git_directory, "rev-list", "--objects", "--all", "--missing=print").split()
        missing = {word[1:].decode() for word in listing if word.startswith(b"?")} & object_ids
        if missing:
            command = ["-c", "fetch.negotiationAlgorithm=noop", "fetch", "--no-tags", "--filter=blob:none"]
            stdin = "".join(f"{object_id}\n" for object_id in sorted(missing)).encode()
            _run_git(self._git_directory, *command, "--stdin", "origin", stdin=stdin)


class DebianArchive:
    """The files that a .deb installs, by absolute path."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def list_paths(self) -> list[str]:
        with self._open_tar() as archive:
            return sorted(member.name.removeprefix(".") for member in archive if member.isfile())

    def read_files(self, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        if not paths:
            return
        with self._open_tar() as archive:
            for path in paths:
                if file := archive.extractfile(f".{path}"):
                    yield path, file.read()

    @contextmanager
    def _open_tar(self) -> Iterator[tarfile.TarFile]:
        with tempfile.TemporaryFile() as file:
            file.write(_run_command(["dpkg-deb", "--fsys-tarfile", str(self._path)]))
            file.seek(0)
            with tarfile.open(fileobj=file) as archive:
                yield archive


def _download_package(origin: DebianOrigin, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        _run_command(["apt-get", "download", f"{origin.package}={origin.version}"], directory=directory)
        next(Path(directory).glob("*.deb")).replace(path)


def _run_git(git_directory: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    return _run_command(["git", f"--git-dir={git_directory}", *arguments], stdin)


def _run_command(command: list[str], stdin: bytes = b"", directory: str | None = None) -> bytes:
    # Without this variable, git asks for a password when a repository has been deleted.
    environment = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
    try:
        result = subprocess.run(command, input=stdin, capture_output=True, cwd=directory, env=environment)
    except FileNotFoundError as error:
        raise SourceError(f"{command[0]} is not installed.") from error
    if result.returncode:
        raise SourceError(f"`{' '.join(command)}` failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout

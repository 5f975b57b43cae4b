"""Project-wide rules. import-linter checks the import order, as pyproject.toml declares it."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent


def test_requirements_agree_with_the_package():
    declared = map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    listed = [Requirement(line) for line in lines if not line.startswith("#")]
    for expected, installed in zip(declared, listed, strict=True):
        pin = str(installed.specifier).removeprefix("==")
        assert expected == installed or (expected.name == installed.name and pin in expected.specifier)


def test_assets_are_small_and_credited():
    assets = ROOT / "assets"
    assert sum(path.stat().st_size for path in assets.rglob("*")) < 55e6
    for directory, page in ("examples", "CREDITS.md"), ("weights", "weights/README.md"):
        text = (assets / page).read_text(encoding="utf-8")
        files = [path.name for path in (assets / directory).iterdir() if path.suffix not in (".json", ".md")]
        assert files
        assert [name for name in files if name not in text] == []


def list_anchors(page_path):
    headings = re.findall(r"^#+ (.*)", page_path.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_in_the_manual_resolve():
    page_paths = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("assets/**/*.md")]
    for page_path in page_paths:
        for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page_path.read_text(encoding="utf-8")):
            relative_path, _, anchor = link.partition("#")
            target_path = page_path.parent / (relative_path or page_path.name)
            assert target_path.exists(), f"{page_path.name}: {link}"
            assert not anchor or anchor in list_anchors(target_path), f"{page_path.name}: {link}"

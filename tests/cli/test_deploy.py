"""`avdemo deploy` against a mock of the Hub's client."""

import shutil
import tomllib
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest
from huggingface_hub import HfApi, SpaceCard
from huggingface_hub.utils import filter_repo_objects
from packaging.specifiers import SpecifierSet

from avdemo.cli import deploy, main, server_commands
from avdemo.cli.deploy import PROJECT_ROOT
from avdemo.runtime import DEFAULT_HUB_MODELS, Runtime
from avdemo.settings import PRECOMPUTED_DIRECTORY
from avdemo.ui import examples, warmup
from avdemo.ui.app import build_app
from tests.fakes import create_fake_runtime

BUNDLED_RECORDS = [record for record in examples.EXAMPLE_RECORDS if "url" not in record]
WARM_WITH_PROGRESS_BAR = server_commands._warm_with_progress_bar
PRIVATE_FILES = [
    ".env",
    "talk.mp4",
    "results/talk/overlay.mp4",
    ".venv/lib/a.py",
    "assets/.DS_Store",
    "avdemo/a.pyc",
]


@pytest.fixture
def space_card():
    return SpaceCard((PROJECT_ROOT / "README.md").read_text(encoding="utf-8")).data.to_dict()


@pytest.fixture
def hub(monkeypatch):
    hub = create_autospec(HfApi, instance=True)
    hub.create_repo.return_value = SimpleNamespace(repo_id="owner/demo")
    monkeypatch.setattr(deploy, "get_token", lambda: "token")
    monkeypatch.setattr(deploy, "HfApi", lambda: hub)
    monkeypatch.setattr(server_commands, "_warm_with_progress_bar", lambda *arguments: [])
    return hub


def test_the_space_card_preloads_the_pinned_encoders(space_card):
    assert space_card["preload_from_hub"] == [
        f"{model.spec.repo_id} {','.join(model.file_names)} {model.spec.revision}"
        for model in DEFAULT_HUB_MODELS
    ]


def test_the_space_card_is_valid_for_the_package(space_card):
    project = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())["project"]
    (gradio_requirement,) = (text for text in project["dependencies"] if text.startswith("gradio>"))
    assert space_card["python_version"] in SpecifierSet(project["requires-python"])
    assert space_card["sdk_version"] in SpecifierSet(gradio_requirement.removeprefix("gradio"))
    assert (PROJECT_ROOT / space_card["app_file"]).exists()
    assert len(space_card["short_description"]) <= 60


def test_deploying_without_a_token_says_how_to_log_in(hub, monkeypatch, capsys):
    monkeypatch.setattr(deploy, "get_token", lambda: None)
    assert main(["deploy", "owner/demo"]) == 1
    assert "hf auth login" in capsys.readouterr().err


def test_deploying_uploads_every_file_of_the_app_and_no_private_one(hub):
    assert main(["deploy", "owner/demo", "--hardware", "cpu-basic"]) == 0
    assert hub.create_repo.call_args.kwargs["space_hardware"] == "cpu-basic"
    required_files = ["app.py", "requirements.txt", "README.md"]
    required_files += [
        path.relative_to(PROJECT_ROOT).as_posix()
        for directory in ("avdemo", "assets")
        for path in (PROJECT_ROOT / directory).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    ]
    keywords = hub.upload_folder.call_args.kwargs
    patterns = {name: keywords[name] for name in ("allow_patterns", "ignore_patterns")}
    assert list(filter_repo_objects(required_files + PRIVATE_FILES, **patterns)) == required_files


@pytest.mark.slow
def test_the_uploaded_features_leave_nothing_to_encode(
    hub, runtime, fake_weights_directory, monkeypatch, tmp_path
):
    monkeypatch.setattr(server_commands, "_warm_with_progress_bar", WARM_WITH_PROGRESS_BAR)
    monkeypatch.setattr(examples, "EXAMPLE_RECORDS", BUNDLED_RECORDS[:1])
    monkeypatch.setattr(warmup, "build_app", partial(build_app, tab_names=["Locate"]))
    hub.upload_folder.side_effect = lambda folder_path, path_in_repo="", **keywords: (
        path_in_repo and shutil.copytree(folder_path, tmp_path / path_in_repo)
    )
    assert main(["deploy", "owner/demo"], runtime) == 0

    fakes = create_fake_runtime(tmp_path / "cache", fake_weights_directory)
    image_encoder, audio_encoder = fakes.encoders.image, fakes.encoders.audio
    settings = replace(fakes.settings, precomputed_directory=tmp_path / PRECOMPUTED_DIRECTORY.name)
    assert (
        main(
            ["warm"],
            Runtime(
                settings,
                image_encoder=image_encoder,
                audio_encoder=audio_encoder,
                sentence_encoder=fakes.encoders.sentence,
                speech_recognizer=fakes.encoders.speech,
            ),
        )
        == 0
    )
    assert image_encoder.batch_sizes == audio_encoder.batch_sizes == []


@pytest.mark.parametrize("is_private", [False, True])
def test_private_deployment_uploads_only_to_a_private_space(hub, capsys, is_private):
    hub.space_info.return_value = SimpleNamespace(private=is_private)
    assert main(["deploy", "owner/demo", "--private"]) == (0 if is_private else 1)
    assert hub.upload_folder.called == is_private
    assert ("owner/demo exists and is public" in capsys.readouterr().err) != is_private

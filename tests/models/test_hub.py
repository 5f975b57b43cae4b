import errno
import shutil

import pytest

import avdemo
from avdemo.models import hub
from avdemo.models.base import EncoderSpec
from avdemo.models.device import FALLBACK_PLACEMENT
from avdemo.models.minilm import MINILM

UNCACHED_MODEL = hub.HubModel(EncoderSpec("owner/not-downloaded", "0" * 40, 1), ("config.json",))
pytestmark = pytest.mark.model


def mock_downloads(monkeypatch, outcomes):
    """Make each download return or raise the next of `outcomes`, which it removes from that list."""

    def download_file(*arguments, **keywords):
        outcome = outcomes.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(hub, "hf_hub_download", download_file)
    monkeypatch.setattr(hub, "FIRST_RETRY_DELAY_SECONDS", 0)


def test_failed_download_is_retried(monkeypatch, tmp_path):
    mock_downloads(monkeypatch, [ConnectionError("reset"), tmp_path / "config.json"])
    assert UNCACHED_MODEL.download_files() == tmp_path


def test_persistent_failure_names_its_cause(monkeypatch):
    mock_downloads(monkeypatch, [ConnectionError("reset by peer")] * hub.DOWNLOAD_ATTEMPTS)
    with pytest.raises(avdemo.ModelError, match=r"owner/not-downloaded.*ConnectionError: reset by peer"):
        UNCACHED_MODEL.download_files()


def test_full_disk_is_named_and_not_retried(monkeypatch, tmp_path):
    mock_downloads(monkeypatch, [OSError(errno.ENOSPC, "No space"), tmp_path / "config.json"])
    with pytest.raises(avdemo.ModelError, match="disk is full"):
        UNCACHED_MODEL.download_files()


def test_cached_model_needs_no_network(monkeypatch):
    directory = MINILM.download_files()
    monkeypatch.setattr(hub, "hf_hub_download", None)
    assert MINILM.download_files() == directory


def test_damaged_download_says_how_to_remove_it(monkeypatch, tmp_path):
    shutil.copy(MINILM.download_files() / "config.json", tmp_path)
    (tmp_path / "model.safetensors").write_text("half a download")
    monkeypatch.setattr(hub.HubModel, "download_files", lambda self: tmp_path)
    with pytest.raises(avdemo.ModelError, match="hf cache rm model/sentence-transformers"):
        MINILM.load_network("BertModel", FALLBACK_PLACEMENT)

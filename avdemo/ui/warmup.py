"""`avdemo warm`: run every tab on every listed clip, so that the page then works from the cache, offline."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from avdemo.errors import AvdemoError, DamagedFileError, InputError
from avdemo.models.base import EncoderRole
from avdemo.runtime import DEFAULT_HUB_MODELS, Runtime, resolve_runtime
from avdemo.tasks.curiosity.emulator import is_emulator_installed
from avdemo.ui import session_files
from avdemo.ui.app import build_app
from avdemo.ui.examples import ExampleEntry
from avdemo.ui.jobs import JobContext
from avdemo.ui.selection import ClipSelection
from avdemo.ui.tab_controller import TabController

QUERY_TAB_NAME = "Moments"
WARMUP_QUERY = "a dog barks"  # makes Moments use every modality


class WarmupResult(NamedTuple):
    title: str
    tab_names: list[str]  # of the tabs that accept the clip; 360°, for example, refuses a flat video
    error: str = ""  # why no tab does


def warm_caches(
    examples: Sequence[ExampleEntry],
    on_step: Callable[[str], object],
    runtime: Runtime | None = None,
    output_directory: Path | None = None,
) -> Iterator[WarmupResult]:
    """Yield a result for each example, and then one for the tabs that take no clip.

    After the last result, `output_directory` gets the features that were used, as precomputed features.

    Raises:
        AvdemoError: After the last result, if the cache has evicted any file that the tabs used.
    """
    _download_encoders(runtime)
    runtime = resolve_runtime(runtime)
    _, controllers = build_app(runtime=runtime)
    clip_tabs = {name: tab for name, tab in controllers.items() if tab.uses_selection}
    game_tabs = {name: tab for name, tab in controllers.items() if not tab.uses_selection}
    query_tabs = {name: tab for name, tab in clip_tabs.items() if name == QUERY_TAB_NAME}
    used_paths = set[Path]()

    def warm_tabs(title: str, selection: ClipSelection, tabs: dict[str, TabController]) -> WarmupResult:
        tab_names = []
        first_error = ""
        for name, controller in tabs.items():
            on_step(f"{title}, in {name}")
            job = JobContext(runtime)
            try:
                controller.warm_cache(selection, job)
            except DamagedFileError as error:
                return WarmupResult(title, [], str(error))
            except InputError as error:
                first_error = first_error or str(error)
            else:
                tab_names.append(name)
                used_paths.update(_find_previews(job.view["video_url"]))
        return WarmupResult(title, tab_names, "" if tab_names else first_error)

    cache = runtime.features.cache
    with cache.record_keys() as used_keys:
        for example in examples:
            suggestions = [text for name, text in example.selection.suggestions if name == QUERY_TAB_NAME]
            for query in filter(None, [example.selection.query, *suggestions]):  # each may need its own crops
                warm_tabs(example.title, replace(example.selection, query=query), query_tabs)
            yield warm_tabs(example.title, replace(example.selection, query=WARMUP_QUERY), clip_tabs)
        if is_emulator_installed():
            yield warm_tabs("The first game", ClipSelection(Path()), game_tabs)
    used_paths.update(cache.writable.get_path(key.exact) for key in used_keys)
    _check_files_exist(used_paths, cache.writable.directory)
    if output_directory:
        cache.copy_as_precomputed(used_keys, output_directory)


def _download_encoders(runtime: Runtime | None) -> None:
    """Download even the encoders that no example needs. An Encoder downloads its files when it loads."""
    if runtime is None:
        for hub_model in DEFAULT_HUB_MODELS:
            hub_model.download_files()
    else:
        for role in EncoderRole:
            runtime.encoders.get_encoder(role).load()


def _find_previews(video_url: str) -> list[Path]:
    return [path for path in session_files.get_preview_directory().glob("*") if path.name in video_url]


def _check_files_exist(paths: set[Path], feature_directory: Path) -> None:
    evicted_paths = [path for path in paths if not path.exists()]
    if not evicted_paths:
        return
    has_evicted_features = any(path.parent == feature_directory for path in evicted_paths)
    remedy = "raise AVDEMO_CACHE_GB" if has_evicted_features else "convert them to H.264 MP4"
    raise AvdemoError(
        f"Not ready: the cache evicted {len(evicted_paths):,} of the {len(paths):,} warmed files; "
        f"warm fewer clips, free some disk space, or {remedy}."
    )

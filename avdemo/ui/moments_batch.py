"""The Moments tab's search of several videos, whose moments are ranked in one list."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from avdemo.errors import InputError
from avdemo.features.keyframes import load_keyframes
from avdemo.media import Clip, MediaType, load
from avdemo.progress import Progress, scale_progress
from avdemo.tasks.grounding.moment import write_ranking
from avdemo.tasks.grounding.ranking import CANDIDATE_COUNT
from avdemo.tasks.grounding.result import Moments
from avdemo.ui import player
from avdemo.ui.jobs import JobContext
from avdemo.ui.limits import LIMITS
from avdemo.ui.moments_view import create_moments_view, list_scored_cards
from avdemo.ui.selection import ClipSelection
from avdemo.ui.view import Card

MAX_CARDS = 60

type ClipSearch = Callable[[Clip, Progress], Moments]


@dataclass
class BatchResults:
    names: list[str] = field(default_factory=list)  # the user's, of each result
    results: list[Moments] = field(default_factory=list)
    cards: list[Card] = field(default_factory=list)  # best first
    errors: list[str] = field(default_factory=list)  # of the files that were skipped

    def describe(self) -> str:
        match_count = sum(bool(result.moments) for result in self.results)
        description = f"“{self.results[0].query}” is found in {match_count} of {len(self.results)} files."
        return f"{description} Skipped {len(self.errors)}: {self.errors[0]}" if self.errors else description

    def write_ranking(self, path: Path) -> None:
        ranking = [
            (name, moment)
            for name, result in zip(self.names, self.results, strict=True)
            for moment in result.moments
        ]
        write_ranking(path, self.results[0].query, sorted(ranking, key=lambda entry: -entry[1].score))


def is_batch(selection: ClipSelection) -> bool:
    """Several photos are one slideshow, and no batch."""
    return bool(selection.batch_paths) and not selection.extra_photos


def search_batch(job: JobContext, selection: ClipSelection, search_clip: ClipSearch) -> BatchResults:
    """Search each file whole, and show the ranking after each. A file that cannot be searched is skipped."""
    batch = BatchResults()
    progress = job.start_stage(f"Searching {len(selection.batch_paths)} files")
    scored_cards: list[tuple[float, Card]] = []
    files = list(zip(selection.batch_paths, selection.get_batch_names(), strict=True))
    for number, (path, name) in enumerate(files):
        try:
            clip = load(path)
            LIMITS.check_duration(name, clip.duration)
            result = search_clip(
                clip, scale_progress(progress, number / len(files), (number + 1) / len(files))
            )
        except InputError as error:
            batch.errors.append(str(error).replace(path.name, name, 1))
            continue
        keyframes = load_keyframes(job.runtime.features, clip) if clip.media_type is MediaType.video else None
        scored_cards += [
            (score, card | Card(title=f"{name} · {card['title']}", clip_index=len(batch.results)))
            for score, card in list_scored_cards(result, keyframes)
        ]
        batch.names.append(name)
        batch.results.append(result)
        scored_cards.sort(key=lambda entry: -entry[0])
        batch.cards = _select_cards(batch, [card for _, card in scored_cards])
        job.update_view(result_cards=batch.cards)
    if not batch.results:
        raise InputError(batch.errors[0])
    return batch


def show_batch_result(job: JobContext, batch: BatchResults, index: int) -> None:
    """Load file `index` into the player, with its timeline and the cards of all the files."""
    result = batch.results[index]
    player.show_clip(result.clip, job)
    status = f"{batch.describe()} Showing {batch.names[index]}."
    view = create_moments_view(result, None, [], has_ranks=False)
    job.update_view(**view | {"result_cards": batch.cards, "status": status})


def _select_cards(batch: BatchResults, ranked_cards: list[Card]) -> list[Card]:
    """Return the matches, or if no file has any, the nearest candidates."""
    matches = [card for card in ranked_cards if batch.results[card["clip_index"]].moments]
    return matches[:MAX_CARDS] or ranked_cards[:CANDIDATE_COUNT]

"""The Moments tab's view of a video's chapters and shots."""

from avdemo.core.timecode import format_time
from avdemo.media import encode_jpeg
from avdemo.tasks.events.result import Events
from avdemo.ui import player
from avdemo.ui.view import View


def create_events_view(events: Events) -> View:
    cards = []
    chapter_spans = []
    for number, event in enumerate(events.events, 1):
        span = (event.start, event.end)
        cards.append(
            player.create_card(span, event.thumbnail, str(number), format_time(event.start), event.title)
        )
        chapter_spans.append((*span, f"{number} {event.title}".rstrip(), False))
    shot_spans = [
        (shot.start, shot.end, f"{number} ({shot.transition})" if shot.transition else str(number), False)
        for number, shot in enumerate(events.shots, 1)
    ]
    return {
        "chapter_cards": cards,
        "similarity_image_url": player.publish_image(encode_jpeg(events.draw_matrix(), 95)),
        "tracks": [
            player.create_span_track("Chapters", chapter_spans),
            player.create_span_track("Shots", shot_spans),
        ],
    }

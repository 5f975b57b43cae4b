import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from avdemo.visualization.source_colors import SOURCE_COLORS, ColorAssigner

FRAME_LABELS = st.lists(st.integers(0, 30), max_size=4, unique=True).map(
    lambda numbers: [f"person {number}" for number in numbers] + [""] * (4 - len(numbers))
)


def add_frames(assigner, frames):
    labels = np.array(frames, object).reshape(-1, 4)
    assigner.add_frames(labels, np.ones(labels.shape))
    return dict(assigner.colors)


@given(st.lists(FRAME_LABELS, max_size=30), st.lists(FRAME_LABELS, max_size=30))
def test_colors_never_change_and_do_not_depend_on_the_chunks(first_frames, second_frames):
    assigner = ColorAssigner()
    first_colors = add_frames(assigner, first_frames)
    final_colors = add_frames(assigner, second_frames)
    assert first_colors.items() <= final_colors.items()
    assert final_colors == add_frames(ColorAssigner(), first_frames + second_frames)
    assert len(set(final_colors.values())) == min(len(final_colors), len(SOURCE_COLORS))


def test_a_new_label_shares_no_color_with_a_dominant_or_simultaneous_source():
    frames = [["speech", "", "", ""]] * 100 + [[str(number), "", "", ""] for number in range(20)]
    colors = add_frames(ColorAssigner(), [*frames, ["new", "17", "18", "19"]])
    assert list(colors.values()).count(colors["speech"]) == 1
    assert colors["new"] not in [colors[label] for label in ("17", "18", "19")]


def test_an_initial_color_is_kept_and_not_assigned_again():
    colors = add_frames(ColorAssigner({"dog": SOURCE_COLORS[0]}), [["cat", "", "", ""], ["dog", "", "", ""]])
    assert colors == {"dog": SOURCE_COLORS[0], "cat": SOURCE_COLORS[1]}

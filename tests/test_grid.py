from itertools import islice, pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from diffusers_gridvid.grid.layout import Layout, prefill
from diffusers_gridvid.grid.plans import Planner
from diffusers_gridvid.grid.steps import GAPS_BY_HALVES_AND_THIRDS, GAPS_BY_THIRDS, Copy, Given, Step, split_span

PAPER = Planner(4, 0, GAPS_BY_THIRDS)
WARPING = [Planner(4, 1, longest_warp=3), Planner(4, 2, longest_warp=9)]
FAST = st.sampled_from([Planner(4, 1), Planner(4, 2), Planner(16, 2, (1,)), Planner(9, 1, (1,)), *WARPING])


def walk(plan, planner, count=None):
    """The steps up to `count` finished frames. Checks that each reads only what the executor still holds."""
    made, finished, steps = set(), 0, []
    for step in plan:
        if isinstance(step, Step):
            read, new = [*step.previous, *(step.frames[c] for c in step.known)], [step.frames[c] for c in step.new]
        else:
            read, new = [step.source] if isinstance(step, Copy) else [], [step.frame]
        assert all(frame in made and frame >= finished - planner.reach - 1 for frame in read), step
        assert not made & set(new), step
        made.update(new)
        steps.append(step)
        while finished in made:
            finished += 1
        if count and finished >= count:
            break
    return steps, finished


@given(st.integers(1, 5), st.integers(1, 9), st.integers(1, 9), st.integers(0, 3))
def test_unpacking_mirrors_packing(side, height, width, margin):
    layout, cells = Layout(side, height, width, margin), torch.rand(side**2, 2, 3, height, width)
    assert torch.equal(torch.stack(layout.unpack(layout.pack(list(cells)))), cells)


def test_the_papers_canvas():
    grid = Layout(2, 254, 254, 2).pack([torch.full((254, 254), float(n)) for n in range(4)])
    assert grid.shape == (512, 512)
    assert [grid[y, x].item() for y, x in ((253, 253), (0, 258), (258, 0), (511, 511))] == [0, 1, 2, 3]
    assert (grid[254:258] == -1).all() and (grid[:, 254:258] == -1).all()
    assert Layout(4, 126, 126, 2).canvas == (512, 512) and Layout(2, 510, 510, 2).canvas == (1024, 1024)


def test_prefill_weighs_by_time():
    cells = torch.tensor([[0.0, 99, 99, 6], [0, 99, 6, 6]]).T
    filled = prefill(cells[..., None, None, None], cells != 99)
    assert filled.squeeze().T.tolist() == [[0, 2, 4, 6], [0, 3, 6, 6]]


def test_the_papers_plan():
    steps, _ = walk(PAPER.video(None), PAPER, 64)
    assert [(s.role, s.frames, s.previous) for s in steps[:4]] == [
        ("key", (0, 9, 18, 27), ()),
        ("coarse", (0, 3, 6, 9), ()),
        ("fine", (0, 1, 2, 3), ()),
        ("fine", (3, 4, 5, 6), (0, 1, 2, 3)),
    ]
    assert steps[13] == Step("next_key", (36, 45, 54, 63), (), (0, 1, 2, 3), (0, 9, 18, 27))
    assert steps[14].frames == (27, 30, 33, 36) and len(steps) == 13 + 17


@given(FAST | st.just(PAPER), st.integers(1, 200), st.lists(st.integers(1, 200), unique=True, max_size=4))
def test_a_short_plan_starts_a_long_one(planner, count, changes):
    short, finished = walk(planner.video(count, changes=changes), planner, count)
    assert finished >= count and short == list(islice(planner.video(None, changes=changes), len(short)))


@given(FAST, st.integers(0, 40), st.integers(17, 300), st.booleans())
def test_endings_land_on_the_right_frame(planner, given_count, more, loop):
    count = given_count + more
    ending = {"loop": True} if loop else {"last": "end"}
    steps, finished = walk(planner.video(count, start=range(given_count), **ending), planner)
    assert finished == count + loop
    assert (Copy(count, 0) if loop else Given(count - 1, "end")) in steps


@given(FAST | st.just(PAPER), st.integers(28, 90))
def test_continuing_keeps_the_stride(planner, count):
    steps, _ = walk(planner.video(None, start=range(count)), planner, count + 50)
    assert steps[count].start == count - 1 + planner.stride


@given(st.integers(24, 5000))
def test_gaps_are_nearly_even(span):
    gaps = list(split_span(span, GAPS_BY_HALVES_AND_THIRDS, 3))
    assert sum(gaps) == span and max(gaps) / min(gaps) <= 1.5


@given(st.lists(st.booleans(), max_size=12), st.sampled_from([2, 3, 4, 6, 8, 9]))
def test_slow_motion_never_draws_across_a_cut(cuts, factor):
    steps, finished = walk(Planner().slow_motion(enumerate([False, *cuts]), factor), Planner())
    assert finished == len(cuts) * factor + 1
    for step in (step for step in steps if isinstance(step, Step)):
        first, last = min(step.frames + step.previous), max(step.frames)
        assert not any(cut and first < (index + 1) * factor <= last + factor - 1 for index, cut in enumerate(cuts))


@given(FAST | st.just(PAPER), st.lists(st.integers(1, 60), min_size=1, max_size=3))
def test_an_edit_puts_each_key_frame_back_where_it_was(planner, lengths):
    bounds = [sum(lengths[:index]) for index in range(len(lengths) + 1)]
    shots = [range(*pair) for pair in pairwise(bounds)]
    steps, finished = walk(planner.redraw(shots, lambda keys: iter(list(keys))), planner)
    keys = {step.frame: step.content for step in steps if isinstance(step, Given)}
    assert finished == sum(lengths) and list(keys) == list(keys.values())
    assert all(shot[0] in keys and shot[-1] in keys for shot in shots)


def test_an_ending_needs_room():
    with pytest.raises(ValueError, match="at least 4 frames"):
        list(Planner().video(3, start=["first"], last="last"))

"""Plans: lazy sequences of steps that together give every frame of a video."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count, groupby, islice, pairwise

from .steps import (
    GAPS_BY_HALVES_AND_THIRDS,
    KEY_STRIDE,
    Copy,
    Given,
    Plan,
    Step,
    split_span,
    warp_step,
    window,
)


@dataclass(frozen=True)
class Planner:
    """Writes plans for one kind of checkpoint."""

    cells: int = 4
    """In a key grid."""
    held: int = 2
    """Key frames that the next key grid holds. With 0 it is given the whole previous key grid instead (3.4)."""
    gaps: tuple[int, ...] = GAPS_BY_HALVES_AND_THIRDS
    """The gaps that windows can fill, largest first. The largest is the key stride."""
    longest_warp: float = 0
    """Gaps up to this long are warped, and get no window."""

    @property
    def stride(self) -> int:
        return self.gaps[0]

    @property
    def reach(self) -> int:
        """How far behind the newest finished frame a step may look."""
        return max(KEY_STRIDE, self.cells, ((self.held or self.cells) - 1) * self.stride)

    def video[Content](
        self,
        num_frames: int | None,
        *,
        start: Iterable[Content] = (),
        key_frames: Sequence[Content] = (),
        last: Content | None = None,
        loop: bool = False,
        changes: Sequence[int] = (),
    ) -> Plan[Content]:
        """A video that goes on from `start` or from its first `key_frames`, and may end on `last` or close a loop.

        `changes` are the frames at which the prompt changes. Unless the video has an ending the plan has no end, and
        the caller stops: that is why a short video is the start of a long one.
        """
        plan = self._video(num_frames, start, key_frames, last, loop, changes)
        return _repeat_first_frame(plan, num_frames) if loop and num_frames else plan

    def slow_motion[Content](self, frames: Iterable[tuple[Content, bool]], factor: int) -> Plan[Content]:
        """`factor - 1` new frames in every gap. `frames` pairs each frame with whether a cut comes before it."""
        since = 0
        for index, (content, cut) in enumerate(frames):
            end = index * factor
            yield Given(end, content)
            if cut:  # Nothing lies between two shots, so the earlier one lingers.
                yield from (Copy(frame, frame - 1) for frame in range(end - factor + 1, end))
                since = end
            elif index:
                yield from self.fill((end - factor, end), since)

    def redraw[Source, Content](
        self, shots: Iterable[Iterable[Source]], edit: Callable[[Iterator[Source]], Iterator[Content]]
    ) -> Plan[Content]:
        """Each shot's key frames pass through `edit`, and the frames between them are drawn anew (3.5)."""
        position = -1
        for shot in shots:
            gaps: deque[int] = deque()
            since = position + 1
            for content in edit(self._pick_key_frames(iter(shot), gaps)):
                before, position = position, position + gaps.popleft()
                yield Given(position, content)
                yield from self.fill((before, position), since)

    def fill(self, known: Iterable[int], since: int = 0) -> Iterator[Step]:
        """Every frame between the `known` ones, depth first, so that frames complete in order (3.3).

        `since` is the shot's first frame.
        """
        for start, end in pairwise(known):
            gap = end - start
            if 1 < gap <= self.longest_warp:
                yield warp_step(start, end)
            elif gap > 1:
                parts = 3 if gap % 3 == 0 else 2
                yield window(start, gap // parts, parts, since)
                yield from self.fill(range(start, end + 1, gap // parts), since)

    def _video[Content](
        self,
        num_frames: int | None,
        start: Iterable[Content],
        key_frames: Sequence[Content],
        last: Content | None,
        loop: bool,
        changes: Sequence[int],
    ) -> Plan[Content]:
        given = 0
        for content in start:
            if given > 0 and given + 1 == num_frames:
                raise ValueError(f"num_frames={num_frames} counts the given frames too, and leaves none to draw.")
            yield Given(given, content)
            given += 1
        keys = [index * self.stride for index in range(len(key_frames))] or self._keys_among(given)
        has_ending = loop or last is not None
        times = self._times_to_end(keys, num_frames, loop) if has_ending and num_frames else None

        if key_frames:
            yield from map(Given, keys, key_frames)
            yield from self.fill(keys)
        if times is None:
            yield from self._advance(keys, count(keys[-1] + self.stride if keys else 0, self.stride), changes)
            return

        # The last key grid is a bridge: it holds the ending in its last cell, and a key frame in its first.
        bridge = tuple(times[-self.cells :])
        if last is not None:
            yield Given(bridge[-1], last)
        yield from self._advance(keys, (time for time in times if time <= bridge[0] and time not in keys), changes)
        yield Step("key", bridge, known=(0, self.cells - 1), new=tuple(range(1, self.cells - 1)))
        yield from self.fill(bridge)

    def _keys_among(self, given: int) -> list[int]:
        """Which of `given` frames serve as the latest key frames: the last, and every stride back from it."""
        if not self.held and 0 < given <= self.reach:
            raise ValueError(f"This checkpoint continues only videos of at least {self.reach + 1} frames.")
        return list(range((given - 1) % self.stride, given, self.stride)[-self.cells :])

    def _times_to_end(self, keys: list[int], num_frames: int, loop: bool) -> list[int]:
        """Key frames from the last of `keys` to the ending. A loop ends one frame after the video does."""
        origin = keys[-1] if keys else 0
        end = num_frames if loop else num_frames - 1
        fewest_gaps = self.cells - 1
        if loop and origin == 0:
            fewest_gaps += 1  # A loop must get away from its start before the bridge leads back to it.
        if (missing := origin + fewest_gaps - end) > 0:
            raise ValueError(f"This ending needs at least {num_frames + missing} frames in all.")
        return list(accumulate(split_span(end - origin, self.gaps, fewest_gaps), initial=origin))

    def _advance(self, keys: list[int], times: Iterator[int], changes: Sequence[int]) -> Iterator[Step]:
        """Key grids that draw `times` after the finished `keys`, each followed by its in-betweens."""
        changes = sorted(changes)
        for _, same_prompt in groupby(times, key=lambda frame: bisect_right(changes, frame)):
            for first in same_prompt:
                # Two held cells carry a motion on. A new prompt may ask for another, so its first grid holds one.
                changed = bool(keys) and any(keys[-1] < change <= first for change in changes)
                held = keys[-(1 if changed else self.held) :] if self.held else []
                new = [first, *islice(same_prompt, self.cells - len(held) - 1)]  # noqa: B031 (it goes on from `first`)
                yield self._key_grid(keys, held, new)
                yield from self.fill([*keys[-1:], *new])
                keys = [*keys, *new][-self.cells :]

    def _key_grid(self, keys: list[int], held: list[int], new: list[int]) -> Step:
        used = len(held) + len(new)
        unused = islice(count(new[-1] + self.stride, self.stride), self.cells - used)
        frames, kept = (*held, *new, *unused), tuple(range(len(held), used))
        if keys and not held:
            previous = [keys[0]] * (self.cells - len(keys)) + keys
            return Step("next_key", frames, (), kept, tuple(previous))
        return Step("key", frames, tuple(range(len(held))), kept)

    def _pick_key_frames[Source](self, shot: Iterator[Source], gaps: deque[int]) -> Iterator[Source]:
        """A shot's first and last frames and enough between. Appends to `gaps` each one's distance from the last."""
        run = [next(shot)]
        while run:
            parts = list(split_span(len(run), self.gaps))
            gaps.extend(parts)
            yield from (run[end - 1] for end in accumulate(parts))
            run = list(islice(shot, self.stride))


def animate[Content](pictures: Sequence[Content], span: int) -> Plan[Content]:
    """`pictures` spread evenly from frame 0 to frame `span`, with warped frames between them."""
    if span < len(pictures) - 1:
        raise ValueError("num_frames must leave a frame for each cell of the key grid.")
    times = [round(index * span / (len(pictures) - 1)) for index in range(len(pictures))]
    yield from map(Given, times, pictures)
    yield from (warp_step(start, end) for start, end in pairwise(times) if end - start > 1)


def _repeat_first_frame[Content](plan: Plan[Content], at: int) -> Plan[Content]:
    """Copies frame 0 as soon as it exists, since the executor soon forgets it."""
    for step in plan:
        yield step
        if (step.start if isinstance(step, Step) else step.frame) == 0:
            yield Copy(at, 0)

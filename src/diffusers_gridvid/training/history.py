"""What each network's weights really saw. Cards and messages are written from this, and never from the settings."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Lesson(NamedTuple):
    """A stretch of training on one set of data."""

    digest: str
    """Changes with any clip or caption."""
    data: str
    """In words, for the card."""
    last_step: int = 0


UNRECORDED = Lesson("", "data that was not recorded")
History = Sequence[Lesson]


def extend(history: History, lesson: Lesson, step: int) -> list[Lesson]:
    goes_on = bool(history) and history[-1]._replace(last_step=0) == lesson
    return [*(history[:-1] if goes_on else history), lesson._replace(last_step=step)]


def describe(histories: Mapping[str, History]) -> str:
    """The data behind all these networks, in a phrase if it never changed."""
    lessons = {(lesson.digest, lesson.data) for history in histories.values() for lesson in history}
    if len(lessons) <= 1:
        return "".join(data for _, data in lessons)
    return "; ".join(
        f"{name} saw " + ", then ".join(f"{lesson.data} up to step {lesson.last_step:,}" for lesson in history)
        for name, history in histories.items()
        if history
    )


def explain_finished(histories: Mapping[str, History], now: Lesson) -> str:
    """Why these networks take no more steps, and how to make them."""
    steps = {name: history[-1].last_step if history else 0 for name, history in histories.items()}
    digests = {history[-1].digest for history in histories.values() if history} - {now.digest}
    taken = ", ".join(f"{name} has had {count:,} steps" for name, count in steps.items())
    unseen = ""
    if digests - {UNRECORDED.digest}:
        unseen = " The clips or captions have changed since, and those weights have not seen the change."
    elif digests:
        unseen = " If the clips or captions have changed since, those weights have not seen the change."
    most = max(steps.values())
    return (
        f"Not trained again: {taken}, which is all that was asked.{unseen} To train on, pass --steps "
        f"{most + max(most // 2, 1)} or any number over {most}. To start again, choose another output folder."
    )

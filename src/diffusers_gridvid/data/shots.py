"""The index of cached shots that training draws from."""

import random
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from .cache import FrameCache
from .clip import Clip, Opens, Use

_ENDING_LENGTHS = 28, 10  # A key grid, or else a coarse window.
_MOST_ENDINGS, _MOST_GIVEN = 4, 0.2
_MOST_ALIKE = 64


@dataclass(frozen=True)
class Span:
    """The evenly spaced frames that an example takes from a shot."""

    stride: int
    count: int
    """Frames, `stride` apart."""
    use: Use | None = None

    def met_by(self, length: int, spacing: int, opens: Opens, only: Use | None) -> bool:
        if self.count > 1 and self.stride % spacing:
            return False
        if (self.use == "opening" and opens == "never") or (self.use and only and self.use != only):
            return False
        return (self.count - 1) * self.stride // spacing < length


class Shot(NamedTuple):
    key: str
    number: int
    length: int
    spacing: int
    opens: Opens
    only: Use | None
    caption: str
    start: int = 0
    """Where it begins in the cached shot, of which it may be the end alone."""


class ShotIndex:
    """Lives in a temporary SQLite file, so that memory stays the same however many clips there are."""

    def __init__(self, cache: FrameCache, rank: int = 0, ranks: int = 1) -> None:
        self.cache, self.rank, self.ranks = cache, rank, ranks
        self._db = sqlite3.connect("", check_same_thread=False)  # The loader's thread reads it.
        self._db.execute(f"CREATE TABLE shots ({', '.join(Shot._fields)})")
        self._db.execute("CREATE INDEX captions ON shots (caption)")
        self._pools: dict[Span, tuple[str, int]] = {}

    def add(self, clip: Clip, lengths: list[int]) -> None:
        key = self.cache.key(clip)
        facts = clip.spacing, clip.opens, clip.only, clip.caption
        self._insert([Shot(key, number, length, *facts) for number, length in enumerate(lengths)])

    def give_endings(self, other: ShotIndex, keep: int) -> None:
        """Move the ends of the few longest shots to `other`. Each keeps at least `keep` frames."""
        spare = _MOST_GIVEN * self._db.execute("SELECT total(length) FROM shots").fetchone()[0]
        query = (
            "SELECT rowid, * FROM shots WHERE spacing = 1 AND opens = 'anywhere' ORDER BY length DESC, rowid LIMIT ?"
        )
        for row, *fields in self._db.execute(query, (_MOST_ENDINGS,)).fetchall():
            shot = Shot(*fields)
            if length := next((n for n in _ENDING_LENGTHS if n <= min(spare, shot.length - keep)), 0):
                self._db.execute("UPDATE shots SET length = length - ? WHERE rowid = ?", (length, row))
                other._insert([shot._replace(length=length, start=shot.length - length)])
                spare -= length
        self._pools.clear()

    def count(self, span: Span) -> int:
        return self._pool(span)[1]

    def pick(self, span: Span, rng: random.Random) -> Shot:
        """A shot that meets `span`. Processes draw from disjoint shares, unless there are fewer shots than they."""
        table, count = self._pool(span)
        row = rng.randrange(self.rank % count, count, self.ranks) + 1
        query = f"SELECT shots.* FROM {table} JOIN shots ON shots.rowid = shot WHERE {table}.rowid = ?"
        return Shot(*self._db.execute(query, (row,)).fetchone())

    def pick_like(self, shot: Shot, rng: random.Random) -> Shot:
        """One with the same caption that can serve whatever `shot` can. It may be `shot` itself."""
        query = "SELECT * FROM shots WHERE caption = ? AND spacing = ? AND opens = ? AND only IS ? AND length >= ?"
        rows = self._db.execute(query, (shot.caption, shot.spacing, shot.opens, shot.only, shot.length))
        return Shot(*rng.choice(rows.fetchmany(_MOST_ALIKE)))

    def read(self, shot: Shot, indices: Sequence[int]) -> torch.Tensor:
        return self.cache.read(shot.key, shot.number, [shot.start + index for index in indices])

    def _insert(self, shots: list[Shot]) -> None:
        self._db.executemany("INSERT INTO shots VALUES (?, ?, ?, ?, ?, ?, ?, ?)", shots)
        self._pools.clear()

    def _pool(self, span: Span) -> tuple[str, int]:
        if span not in self._pools:
            table = f"pool{len(self._pools)}"
            self._db.execute(f"DROP TABLE IF EXISTS {table}")
            self._db.execute(f"CREATE TABLE {table} (shot)")
            rows = self._db.execute("SELECT rowid, length, spacing, opens, only FROM shots")
            met = ((row,) for row, *facts in rows if span.met_by(*facts))
            self._pools[span] = table, self._db.executemany(f"INSERT INTO {table} VALUES (?)", met).rowcount
        return self._pools[span]

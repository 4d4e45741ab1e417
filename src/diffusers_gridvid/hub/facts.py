"""What a card says that the weights do not: kept beside them in `card.json`."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from huggingface_hub import ModelCard
from huggingface_hub.errors import EntryNotFoundError

FACTS_FORMAT = 1
_FILE = "card.json"


@dataclass(frozen=True)
class Facts:
    data: str = ""
    steps: dict[str, int] = field(default_factory=dict)
    prompts: list[str] = field(default_factory=list)
    """For the card's samples."""
    base_model: str | None = None
    """A Hub id, never a local path."""
    licence: str | None = None
    notes: list[str] = field(default_factory=list)
    """Measurements, each a sentence."""
    format: int = FACTS_FORMAT

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Facts:
        """Empty for a checkpoint that the trainer did not write."""
        stored = json.loads((folder / _FILE).read_bytes()) if (folder / _FILE).exists() else {}
        if stored.get("format", FACTS_FORMAT) > FACTS_FORMAT:
            raise ValueError(f"{folder / _FILE} was written by a newer diffusers-gridvid. Upgrade to read it.")
        return cls(**stored)


def inherit_from_base(base: str) -> tuple[str | None, str | None]:
    """The Hub id to credit as `base_model`, and the licence that the base's card states."""
    if base in ("scratch", "starter"):
        return None, "apache-2.0" if base == "starter" else None
    local = Path(base).exists()
    folder = Path(base) if Path(base).is_dir() else Path(base).parent
    if local and not (folder / "README.md").exists():
        return None, None
    with suppress(OSError, EntryNotFoundError):  # A card without a licence must not cost a finished run.
        data = ModelCard.load(folder / "README.md" if local else base, ignore_metadata_errors=True).data
        return data.get("base_model") if local else base, data.get("license")
    return None if local else base, None

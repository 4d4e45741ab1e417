"""Tells from a table's column names which column names the files, and which holds the captions."""

import re
from collections.abc import Sequence

# The Hub's layout, WebVid, OpenVid and VideoUFO, and the usual other names. Earlier ones win.
_FILE_NAMES = (
    *("file_name", "videoid", "video", "filename", "file", "path", "video_path", "video_id", "video_name"),
    *("video_file", "file_path", "filepath", "media_path", "clip", "clip_name", "clip_path", "clip_id"),
)
_VAGUE_FILE_NAMES = ("name", "id")  # Either may be the file's name, or a title or row number.
_CAPTION_NAMES = ("text", "caption", "brief_caption", "prompt", "description", "sentence", "desc", "cap")
_CAPTION_WORD = "(caption|prompt|description|text)"
# Such as video_caption, prompt_text, caption_en and caption2.
_QUALIFIED_CAPTION = re.compile(rf"([a-z]+_){{0,2}}{_CAPTION_WORD}(_(?!id|no|nr)[a-z]{{2}}|_english|_?\d+)?")


def describe_needs(need_files: bool) -> str:
    captions = "a column of captions, named text, caption, prompt or description"
    return f"it needs {captions}" + (", and one of files, named file_name, video, path or id." if need_files else ".")


def file_columns(names: Sequence[str]) -> list[int]:
    """The columns that may name a file, the likeliest first."""
    plain, captions = [_plain(name) for name in names], caption_columns(names)
    found = [plain.index(name) for name in (*_FILE_NAMES, *_VAGUE_FILE_NAMES) if name in plain]
    return [column for column in found if column not in captions]


def caption_columns(names: Sequence[str]) -> list[int]:
    """The column of captions, or all of those that have an equal claim to be it."""
    plain = [_plain(name) for name in names]
    for known in _CAPTION_NAMES:
        if known in plain:
            return [column for column, name in enumerate(plain) if name == known]
    qualified = [
        column
        for column, name in enumerate(plain)
        if _QUALIFIED_CAPTION.fullmatch(name) and not name.startswith(("neg", "num_", "n_", "has_"))
    ]
    if not qualified and {"videoid", "name"} <= set(plain):  # WebVid alone calls its captions `name`.
        return [plain.index("name")]
    return qualified


def is_vague(name: str) -> bool:
    return _plain(name) in _VAGUE_FILE_NAMES


def is_usual_caption(name: str) -> bool:
    return _plain(name) in _CAPTION_NAMES


def _plain(name: str) -> str:
    """In lower case and in the singular, with underscores between words."""
    words = re.split(r"[\s_()-]+", name.casefold())
    return "_".join(word.removesuffix("s") for word in words if word not in ("", "s"))

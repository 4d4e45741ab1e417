"""Where a repo goes: the Hub, in one commit, or a folder."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id

from ..media.files import claim
from .record import PROGRAMS, RECORD, Contents, list_files, record_of, update_folder

_BUNDLE = re.compile(r"gridvid_[0-9a-f]{12}\.py")


class Destination:
    """Checked when it is made, so that a missing token or a refusal costs no rendering."""

    def __init__(
        self, repo: str, kind: str, public: bool, folder: Path | None = None, hardware: str | None = None
    ) -> None:
        """`kind` is "model" or "space", and `hardware` is for a Space that does not exist yet."""
        validate_repo_id(repo)
        if "/" not in repo:
            raise ValueError(f"Name the repo as OWNER/{repo}.")
        self.repo, self.kind, self.public, self.folder, self.hardware = repo, kind, public, folder, hardware
        self._api = HfApi()
        self.address = str(folder or f"{self._api.endpoint}/{'spaces/' * (kind == 'space')}{repo}")
        self.contents = self._inspect_hub() if folder is None else _inspect_folder(folder)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder to build the repo in. It has the same name each time, so a rerun clears a killed one's."""
        digest = hashlib.sha256(repr((Path.home(), self.folder and self.folder.resolve(), self.address)).encode())
        with claim(Path(tempfile.gettempdir(), f"gridvid-publish-{digest.hexdigest()[:16]}")) as staged:
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir(mode=0o700)
            try:
                yield staged
            finally:
                shutil.rmtree(staged)

    def receive(self, staged: Path) -> None:
        files, card = list_files(staged), (staged / "README.md").read_text(encoding="utf-8")
        for name in sorted(filter(_may_be_theirs, files.keys() & self.contents.theirs)):
            print(f"{name} in {self.address} was edited or added there, so it stays. Delete it to get a new one.")
            del files[name]
        stale = self.contents.stale(files, card)
        if self.folder:
            update_folder(self.folder, files, self.contents, stale)
            return
        stale.update(filter(_BUNDLE.fullmatch, self.contents.names - files.keys()))
        operations: list[Any] = [
            *(CommitOperationAdd(name, file) for name, file in files.items()),
            CommitOperationAdd(RECORD, record_of(files)),
            *map(CommitOperationDelete, sorted(stale)),
        ]
        with self._explained():
            if not self.contents.names:
                space: Any = {"space_sdk": "gradio", "space_hardware": self.hardware} if self.kind == "space" else {}
                self._api.create_repo(self.repo, repo_type=self.kind, private=not self.public, exist_ok=True, **space)
            self._api.create_commit(self.repo, operations, commit_message="Publish with gridvid", repo_type=self.kind)
            if self.public:
                self._api.update_repo_settings(self.repo, private=False, repo_type=self.kind)

    def _inspect_hub(self) -> Contents:
        if not get_token():
            raise PermissionError("There is no Hub token. Run `hf auth login`, or set HF_TOKEN.")
        with self._explained():
            self._api.whoami()
            try:
                info: Any = self._api.repo_info(self.repo, repo_type=self.kind)
            except RepositoryNotFoundError:
                return Contents()
            if not info.private and not self.public:
                raise ValueError(f"{self.repo} exists and is public. Pass --public to upload to it.")

            def fetch(name: str) -> Path:
                return Path(self._api.hf_hub_download(self.repo, name, repo_type=self.kind, revision=info.sha))

            return Contents.read((sibling.rfilename for sibling in info.siblings or ()), fetch, _may_be_theirs)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (HfHubHTTPError, httpx.HTTPError, RuntimeError) as error:  # The client wraps failed uploads in the last.
            cause = error if hasattr(error, "response") else error.__cause__ or error
            status = getattr(getattr(cause, "response", None), "status_code", 500)
            if status < 500:
                reason = getattr(cause, "server_message", None) or "check that the token may write there"
                raise PermissionError(f"The Hub refused {self.repo} ({status}): {reason}") from error
            raise ConnectionError(
                f"The connection to the Hub broke ({type(cause).__name__}). Run the same command again to finish."
            ) from error


def _inspect_folder(folder: Path) -> Contents:
    """It may hold an earlier dry run, whole or cut short, and nothing else."""
    contents = Contents.of_folder(folder)
    if folder.is_file() or contents.theirs:
        stranger = min(contents.theirs, default=folder.name)
        raise FileExistsError(f"{folder} is not empty: {stranger} is not from a dry run. Choose a new folder.")
    return contents


def _may_be_theirs(name: str) -> bool:
    """The weights and their configs are what the user asked to replace, and the card has a seal of its own."""
    return name.startswith("samples/") or name in PROGRAMS

"""Where a repo goes: the Hub, in one commit, or a folder."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id

# What an earlier upload of ours may have left, and a new one replaces. Anything else in the repo is its owner's.
_OURS = ("gridvid_*.py", "samples/*", "*unet/*", "vae/*", "text_encoder*/*", "tokenizer*/*", "*scheduler/*", "warp/*")


class Destination:
    """Checked when it is made, so that a missing token or a refusal costs no rendering."""

    def __init__(self, repo: str, kind: str, public: bool, folder: Path | None = None) -> None:
        validate_repo_id(repo)
        if "/" not in repo:
            raise ValueError(f"Name the repo as OWNER/{repo}.")
        self.repo, self.kind, self.public, self.folder = repo, kind, public, folder
        self.card: str | None = None
        """The README that is there now."""
        self._api, self._files = HfApi(), list[str]()
        self.address = str(folder or f"{self._api.endpoint}/{'spaces/' * (kind == 'space')}{repo}")
        if folder is None:
            self._inspect()
        elif folder.is_file() or (folder.exists() and any(folder.iterdir())):
            raise FileExistsError(f"{folder} is not empty. Choose an empty or new folder.")

    def receive(self, staged: Path) -> None:
        if self.folder:
            shutil.copytree(staged, self.folder, dirs_exist_ok=True)
            return
        files = {file.relative_to(staged).as_posix(): file for file in sorted(staged.rglob("*")) if file.is_file()}
        stale = [name for name in self._files if name not in files and any(fnmatch(name, ours) for ours in _OURS)]
        operations: list[Any] = [
            *(CommitOperationAdd(name, file) for name, file in files.items()),
            *map(CommitOperationDelete, stale),
        ]
        with self._explained():
            sdk = "gradio" if self.kind == "space" else None
            self._api.create_repo(self.repo, repo_type=self.kind, private=not self.public, exist_ok=True, space_sdk=sdk)
            self._api.create_commit(self.repo, operations, commit_message="Publish with gridvid", repo_type=self.kind)
            if self.public:
                self._api.update_repo_settings(self.repo, private=False, repo_type=self.kind)

    def _inspect(self) -> None:
        if not get_token():
            raise PermissionError("There is no Hub token. Run `hf auth login`, or set HF_TOKEN.")
        with self._explained():
            self._api.whoami()
            try:
                info: Any = self._api.repo_info(self.repo, repo_type=self.kind)
            except RepositoryNotFoundError:
                return
            if not info.private and not self.public:
                raise ValueError(f"{self.repo} exists and is public. Pass --public to upload to it.")
            self._files = [sibling.rfilename for sibling in info.siblings or ()]
            if "README.md" in self._files:
                readme = self._api.hf_hub_download(self.repo, "README.md", repo_type=self.kind, revision=info.sha)
                self.card = Path(readme).read_text(encoding="utf-8")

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

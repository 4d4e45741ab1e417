import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from diffusers_gridvid.media.files import BusyError, claim, claim_free_name, is_scratch, locked, replacing, sweep


@contextmanager
def killed_inside(context):
    """Another process is inside `context()` for as long as this lasts, and is then killed."""
    ready, tell = os.pipe()
    if not (child := os.fork()):
        try:
            with context() as path:
                path.touch()
                os.write(tell, b".")
                signal.pause()
        finally:
            os._exit(1)
    os.close(tell)
    try:
        assert os.read(ready, 1)
        yield
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


@contextmanager
def file_size_limit(size):
    """Writes past `size` fail half done, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    def write(name, fail=False):
        with replacing(tmp_path / "model") as draft:
            (draft / name).mkdir(parents=True)
            if fail:
                raise KeyboardInterrupt

    write("first")
    write("second")
    with pytest.raises(KeyboardInterrupt):
        write("third", fail=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "second"]


def test_a_draft_is_removed_only_once_its_process_is_dead(tmp_path):
    with killed_inside(lambda: replacing(tmp_path / "a.json")):
        sweep(tmp_path)
        assert [is_scratch(draft) for draft in tmp_path.rglob("a.json")] == [True]
    with replacing(tmp_path / "b.json") as draft:
        draft.touch()
    assert list(tmp_path.iterdir()) == [tmp_path / "b.json"]


@pytest.mark.parametrize("hold", [locked, claim])
def test_a_killed_process_frees_its_lock(hold, tmp_path):
    with killed_inside(lambda: hold(tmp_path / "run")), pytest.raises(BusyError, match="run"), hold(tmp_path / "run"):
        pass
    with hold(tmp_path / "run"), hold(tmp_path / "run"):
        pass
    assert list(tmp_path.rglob("*")) == [tmp_path / "run"]


def test_no_two_get_the_same_free_name(tmp_path):
    def write(number):
        with claim_free_name(tmp_path / "a.txt") as path, replacing(path) as draft:
            draft.write_text(str(number))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(24)))
    assert sorted(int(file.read_text()) for file in tmp_path.iterdir()) == list(range(24))

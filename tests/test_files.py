"""Writing a file changes its content and nothing else."""

import os

import pytest

from tilekit import TilekitError
from tilekit.files import write_atomic


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_stays_a_link(exists, tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    link.symlink_to(real.name)
    if exists:
        real.write_text("old")
    assert write_atomic(link, "new") == link and link.is_symlink() and real.read_text() == "new"


def test_a_private_file_stays_private_and_a_read_only_one_stays_whole(tmp_path):
    path = write_atomic(tmp_path / "plan.json", "old")
    path.chmod(0o600)
    assert write_atomic(path, "new").stat().st_mode & 0o777 == 0o600
    path.chmod(0o444)
    with pytest.raises(TilekitError, match="read-only"):
        write_atomic(path, "newer")
    assert path.read_text() == "new"


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert write_atomic(tmp_path / "pipe", "through").is_fifo() and reader.read() == "through"


def test_an_interrupted_write_leaves_only_the_old_file(tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    path = write_atomic(tmp_path / "plan.json", "old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_atomic(path, "new")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"

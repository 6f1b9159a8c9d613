"""The progress line, which only a terminal gets."""

import os
import pty
import select
import subprocess

from conftest import BINARY


def read_until(terminal, wanted):
    shown = b""
    while wanted not in shown:
        assert select.select([terminal], [], [], 30)[0], shown
        shown += os.read(terminal, 4096)
    return shown


def test_long_work_shows_progress_and_wipes_it(tmp_path):
    os.mkfifo(model := tmp_path / "model.weft")  # Reading lasts until the test has seen the line.
    terminal, other_end = pty.openpty()
    command = [BINARY, "opt", model, "-o", tmp_path / "out.weft"]
    with subprocess.Popen(command, stdout=other_end, stderr=other_end) as process:
        try:
            shown = read_until(terminal, b"weft: reading the model")
        finally:
            model.write_text("weft 1 input %x: f32[2] output %x end")
        shown += read_until(terminal, b"nodes became")
    os.close(terminal)
    os.close(other_end)
    assert process.returncode == 0
    assert b"\r\x1b[K0 nodes became" in shown

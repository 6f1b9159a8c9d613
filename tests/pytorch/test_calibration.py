"""bench/calibrate.py. Nothing here depends on the times that it measures."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("target", ["torch-cpu", "cpu"])
def test_the_script_writes_a_config_and_a_report(target, binary, weft, tmp_path):
    if not Path(binary).with_name("weft_calibrate").exists():
        pytest.skip("the benchmarks are not built")
    config = tmp_path / "costs.json"
    command = [ROOT / "bench/calibrate.py", "--target", target, "--seconds", "0", "--weft", binary, "-o", config]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "8 x linear with bias on f32[2, 16]" in done.stderr
    assert "The typical error is" in done.stderr
    assert "refused" not in done.stderr
    assert json.loads(config.read_text())["cost_model"]["fuses_neighbours"] == (target == "cpu")
    weft("opt", ROOT / "examples/towers.pt2", "-o", tmp_path / "out.weft", "--target", target, "--config", config)

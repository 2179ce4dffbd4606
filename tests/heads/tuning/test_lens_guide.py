import re
import shlex
from pathlib import Path

import pytest
from astropy.table import Table
from PIL import Image

GUIDE = Path(__file__).parents[3] / "docs" / "finding-lenses.md"


@pytest.mark.slow
def test_the_lens_guide_runs_as_it_is_written(run, monkeypatch, capsys):
    printed = ""
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        if language == "python":
            exec(block, {})
            recall = float(re.search(r"Recall: ([\d.]+)% of 100", capsys.readouterr().out)[1])
            continue
        for command, *arguments in map(shlex.split, block.replace("\\\n", "").splitlines()):
            if command == "export":
                monkeypatch.setenv(*arguments[0].split("="))
            else:
                printed += run(command, *arguments).out
    matrix = printed.partition("auc, by test set\n")[2].splitlines()[1:4]
    assert [row.split()[0] for row in matrix] == ["demo.store", "demo-blurred.store", "demo.store"]
    assert all(float(score) > 0.6 for row in matrix for score in row.split()[-2:])
    assert recall > 20
    assert Image.open("cost.png").width > 500
    candidates = Table.read("candidates.fits")
    assert len(candidates) == 20
    assert list(candidates["p_lens"]) == sorted(candidates["p_lens"], reverse=True)
    assert all(149 < ra < 151 for ra in candidates["ra"])

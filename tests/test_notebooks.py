"""The notebooks, and what dsgp shows in Jupyter."""

import re
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

import dsgp

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


#: For each notebook, what its text claims, as code to run after its last cell.
CLAIMS = {
    "1": """
assert abs(after.noise_variance_**0.5 - 0.25) < 0.03  # the points have crossed the gap
found = pd.DataFrame(table)
objective, nlpd = found.loc["objective"], found.loc["test nlpd"]
assert objective.vfe < objective.tight < objective.exact < min(objective.fitc, objective.dtc)
assert abs(nlpd.tight - nlpd.exact) < 0.02 and found.sor["std at x = 30"] < 1e-3
""",
    "2": """
assert abs(scores["rmse"] - 0.5) < 0.01 and abs(scores["coverage95"] - 0.95) < 0.005
assert {"dsgp-scan", "dsgp-first-pass", "dsgp-second-pass"} <= set(names)
assert all(re.fullmatch("dsgp(-[a-z]+)+", name) for name in names)
""",
    "3": """
assert np.ptp(table["mean rmse"]) < 1 and np.allclose(below, levels, atol=0.05)
assert abs(chance - late) < 0.02
""",
    "4": """
found = pd.DataFrame(log).T.mean()
assert found["updated", "rmse"] < found["forecast", "rmse"]
assert abs(found["updated", "coverage95"] - 0.95) < 0.03
""",
    "5": """
assert 0.88 < covered < 0.995 and np.all(np.abs(found["mean"] - actual) < 3 * found["std"])
assert abs(warm.mean() - (truth > 27).mean()) < 3 * warm.std()
""",
    "6": """
assert rmse.forecast < rmse.last_week / 2 and covered > 0.88
""",
}


def execute(notebook, folder):
    """Run it in a fresh kernel, and return what it displayed, updates included."""
    shown = []

    class Recorder(NotebookClient):
        def process_message(self, message, *others):
            if "display_data" in message["msg_type"]:
                shown.append(message["content"]["data"])
            return super().process_message(message, *others)

    Recorder(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return shown


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def pictures(notebook):
    return sum("image/png" in output.get("data", ()) for output in outputs(notebook))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_reads_well_without_being_run(path, tmp_path):
    notebook = nbformat.read(path, 4)
    stored, text = pictures(notebook), path.read_text(encoding="utf-8")
    assert stored > 0
    assert path.stat().st_size < 400_000
    assert not re.search(r"(?<![\w/+])/(tmp|home|root|work|Users)/", text)

    notebook.cells.append(nbformat.v4.new_code_cell("import re" + CLAIMS[path.name[0]]))
    execute(notebook, tmp_path)
    assert pictures(notebook) == stored
    assert not list(tmp_path.iterdir())


def test_progress_in_jupyter_is_one_display_that_ends_empty(tmp_path):
    code = """
import numpy as np, dsgp, dsgp.progress
dsgp.progress._DELAY = dsgp.progress._FRAME = 0
x = np.linspace(0, 5, 200)[:, None]
gp = dsgp.SparseGP(5, max_iter=3).fit(x, np.sin(x[:, 0]) + np.cos(40 * x[:, 0]))
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    *_, last, _ = shown = execute(notebook, tmp_path)
    words = r"all rows.*, objective -\d\.\d+ a row; \d\d:\d\d spent"
    assert any(re.search(words, each["text/html"]) for each in shown)
    assert any(re.search(r"about \d\d:\d\d left", each["text/html"]) for each in shown)
    assert "<progress value=" in last["text/html"]
    assert [any(output.data.values()) for output in outputs(notebook)] == [False]


def test_the_summary_of_a_wide_model_lists_the_strongest_and_folds_the_rest():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 100))).add_prefix("<c")
    gp = dsgp.SparseGP(5, trend="linear", max_iter=0).fit(frame, 9 * frame["<c70"])
    listed, folded = gp.summary()._repr_html_().split("<details>")
    assert re.findall(r">&lt;c(\d+)</td>", listed)[0] == "70"
    assert [part.count("</td></tr>") for part in (listed, folded)] == [6 + 16, 84]
    assert "and 84 more, of relevance 0.00 or less" in gp.summary()
    assert max(map(len, gp.summary().splitlines())) <= 96

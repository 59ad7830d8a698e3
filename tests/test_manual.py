"""The manual's commands and examples work as they are written, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nnlib
from tests.support.compare import slow_after
from tests.support.editing import edit
from tests.support.spark import spark_session

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run_commands(commands):
    """What they would install is here already."""
    lines = [line for block in commands for line in block.splitlines()]
    script = "\n".join(line for line in lines if "pip install" not in line and not line.startswith("make "))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "SPARK_LOCAL_IP": "127.0.0.1"}
    done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines().count("done") == script.count("DMLScript"), done.stdout  # SystemDS always exits 0
    return done.stdout


EDITING = "docs/editing.md"
DATAFRAMES = "docs/dataframes.md"
RUNNING = [page for page in PAGES if blocks(page, "(?:sh|python)") and page not in ("docs/gpu.md", EDITING, DATAFRAMES)]


@pytest.mark.parametrize("page", slow_after(1, RUNNING))
def test_a_page_runs(page):
    Path("examples").symlink_to(ROOT / "examples")
    assert re.search(r"ring\.png\s+0\.9\d+\s+0 ring\n", run_commands(blocks("README.md", "sh")))
    if page != "README.md":
        run_commands(blocks(page, "sh"))
    for block in blocks(page, "python"):
        exec(block, {})


def test_photographs_give_a_fine_tuned_model():
    Path("examples").symlink_to(ROOT / "examples")
    assert re.search(r"0_384\.jpg\s+\S+\s+1 grass\n", run_commands(blocks("docs/data.md", "sh")))
    held_out = nnlib.data.image_folder("build/photos/val")
    assert nnlib.load("textures_dml").evaluate(held_out, loss="sparse_categorical_crossentropy")["accuracy"] > 0.75


@pytest.mark.slow
def test_the_edits_apply_between_the_commands():
    Path("examples").symlink_to(ROOT / "examples")
    for language, block in re.findall("```(sh|diff)\n(.*?)```", (ROOT / EDITING).read_text(), re.DOTALL):
        if language == "sh":
            run_commands([block])
        else:
            versions = ("".join(line[1:] for line in block.splitlines(True) if line[0] != sign) for sign in "+-")
            edit(tuple(versions), path="edited_dml/model.py")
    assert nnlib.load("edited_dml").params["extra/kernel"].shape == (16, 16, 5, 5)


@pytest.mark.slow
def test_the_dataframes_are_scored_in_the_users_session(tmp_path, capsys):
    Path("examples").symlink_to(ROOT / "examples")
    run_commands(blocks(DATAFRAMES, "sh"))
    with spark_session("local[1]", tmp_path, {}):
        exec(*blocks(DATAFRAMES, "python"), {})
    assert re.search(r"101\|\s*Halle, Saale\|.*\|\s*\[\d+\.\d+\]\|", capsys.readouterr().out)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).replace(" ", "-").lower() for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_its_links_lead_somewhere(page):
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / page).read_text())
    targets = [((ROOT / page).parent / (file or Path(page).name), anchor) for file, anchor in links]
    assert [path.name for path, _ in targets if not path.exists()] == []
    assert [(path.name, anchor) for path, anchor in targets if anchor and anchor not in anchors(path)] == []

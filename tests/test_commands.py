"""What holds for every command and package."""

import ast
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

COMMANDS = [
    *(f"pipeline.{name}" for name in ("build_records", "bulk_infer", "run")),
    *(
        f"srn_tf.{name}"
        for name in (
            "train",
            "evaluate",
            "report",
            "predict",
            "export",
            "configs",
            "review",
            "serve",
        )
    ),
    "tfrecords_tools",
]


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_flag_errors_import_nothing_slow(command):
    for flag, status, text in (
        ("--help", 0, f"Example:\n  python -m {command}"),
        ("--nope", 1, "error: "),
    ):
        arguments = [sys.executable, "-X", "importtime", "-m", command, flag]
        done = subprocess.run(arguments, capture_output=True, text=True, cwd=ROOT, check=False)
        assert done.returncode == status and text in done.stdout + done.stderr
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert not imported & {"tensorflow", "keras", "apache_beam", "matplotlib", "scipy"}


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("tfrecords_tools", {"srn_tf", "pipeline", "tensorflow", "keras", "apache_beam"}),
        ("srn_tf", {"pipeline", "apache_beam"}),
    ],
)
def test_imports_run_one_way(package, forbidden):
    nodes = [
        n for path in (ROOT / package).rglob("*.py") for n in ast.walk(ast.parse(path.read_bytes()))
    ]
    names = [n.module for n in nodes if isinstance(n, ast.ImportFrom)]
    names += [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    assert not {name.partition(".")[0] for name in names} & forbidden


def test_training_imports_neither_the_evaluation_nor_the_report():
    sources = "".join(path.read_text() for path in (ROOT / "srn_tf/training").glob("*.py"))
    assert "srn_tf.evaluation" not in sources and "srn_tf.report" not in sources


def test_help_into_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "pipeline.run", "--help"]
    done = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE, cwd=ROOT, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_using_the_classifier_leaves_pillow_and_warnings_alone():
    program = """
import io, warnings, numpy, fsspec
from PIL import Image
before = Image.MAX_IMAGE_PIXELS, list(warnings.filters)
from srn_tf import Classifier
from tfrecords_tools.images import decoding
Image.MAX_IMAGE_PIXELS, limit = 10, Image.MAX_IMAGE_PIXELS
Image.new("L", (9, 9), 7).save(file := io.BytesIO(), "TIFF", compression="tiff_lzw")
assert decoding.load(file.getvalue(), 4).max() == 7 and Image.MAX_IMAGE_PIXELS == 10
assert (limit, warnings.filters) == before
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)

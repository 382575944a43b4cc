"""What holds for every command and package."""

import ast
import subprocess
import sys

import pytest

from tests.helpers import ROOT

COMMANDS = [
    *(f"pipeline.{name}" for name in ("build_records", "bulk_infer", "run")),
    *(f"srn_tf.{name}" for name in ("train", "evaluate", "report", "predict", "export", "configs")),
    "tfrecords_tools",
]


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

"""Sets up `.venv` if need be, then runs the main job or the tests. Needs only Python and pip.

python quickstart.py run [flags of pipeline.run]
python quickstart.py test [arguments of pytest]
"""

import os
import pathlib
import subprocess
import sys
import venv

ROOT = pathlib.Path(__file__).resolve().parent
JOBS = {"run": ("", "pipeline.run"), "test": ("[test]", "pytest")}


def set_up(extra: str) -> pathlib.Path:
    """Installs the checkout in `.venv`, unless that is done, and returns its interpreter."""
    folder = ROOT / ".venv"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    done, wanted = folder / f"installed{extra}", (ROOT / "setup.py").read_bytes()
    if not done.exists() or done.read_bytes() != wanted:
        print(f"Installing into {folder}; this takes a few minutes, once.", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        install = [str(python), "-m", "pip", "install", "--quiet", "--editable", f".{extra}"]
        if subprocess.call(install, cwd=ROOT, stdout=sys.stderr):
            sys.exit("error: the installation failed; pip gives the reason above")
        done.write_bytes(wanted)
    return python


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("error: srn-tf needs Python 3.11 or later")
    if len(sys.argv) < 2 or sys.argv[1] not in JOBS:
        sys.exit(__doc__)
    if sys.version_info >= (3, 15):
        sys.exit("error: TensorFlow has no release for this Python; use 3.11 to 3.14")
    extra, module = JOBS[sys.argv[1]]
    interpreter = str(set_up(extra))
    if module == "pytest":
        os.chdir(ROOT)
    words = [interpreter, "-m", module, *sys.argv[2:]]
    if os.name == "nt":  # There, `execv` returns at once, and splits arguments at their spaces.
        sys.exit(subprocess.call(words))
    os.execv(interpreter, words)

"""Packs the running code for workers on Dataflow, Flink or Spark, however it was installed."""

import importlib.metadata
import importlib.resources
import importlib.util
import pathlib
import shutil

_PACKAGES = ("tfrecords_tools", "srn_tf", "pipeline")
_FILE_SYSTEMS = ("s3fs", "gcsfs", "adlfs")
"""Workers get those that are installed here, since they read the same paths."""


def pack(folder: str, on_dataflow: bool = False) -> str:
    """Writes a source archive that pip can install into `folder`, and returns its path."""
    root = pathlib.Path(folder, "srn_tf_worker")
    for package in _PACKAGES:
        origin = str(importlib.resources.files(package))
        shutil.copytree(origin, root / package, ignore=shutil.ignore_patterns("__pycache__"))
    needs = [r for r in importlib.metadata.requires("srn-tf") or [] if "extra ==" not in r]
    needs += [name for name in _FILE_SYSTEMS if importlib.util.find_spec(name)]
    needs += ["apache-beam[gcp]", "gcsfs"] if on_dataflow else []
    (root / "setup.py").write_text(
        "import setuptools\n"
        f"setuptools.setup(name='srn-tf', version={importlib.metadata.version('srn-tf')!r}, "
        f"packages=setuptools.find_packages(), install_requires={needs!r})\n"
    )
    return shutil.make_archive(str(root), "gztar", folder, root.name)

"""Packaging. BUILD_NOTES.md says why each dependency is here."""

import pathlib

import setuptools

setuptools.setup(
    name="srn-tf",
    version="0.1.0",
    description="Few-shot image classification, from a folder of photos to TF Serving",
    long_description=pathlib.Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=setuptools.find_packages(include=["tfrecords_tools*", "srn_tf*", "pipeline*"]),
    package_data={"srn_tf": ["configs/*.flags", "report/*.html"]},
    install_requires=[
        "absl-py>=2.5,<3",
        "ai-edge-litert>=2,<3",
        "apache-beam>=2.79,<3",
        "filelock>=4.7,<5",
        "fsspec>=2026.9",
        "google-crc32c>=1.9,<2",
        "huggingface-hub>=2.9,<3",
        "importlib-resources>=7.1,<8",
        "jinja2>=3.1.6,<4",
        "keras>=3.15.1,<3.16",
        "keras-hub>=0.32,<0.33",
        "matplotlib>=3.11,<4",
        "numpy>=2.4,<3",
        "pillow>=13,<14",
        "pillow-heif>=1.9,<2",
        "safetensors>=0.8",
        "scikit-learn>=1.9,<2",
        "scipy>=1.17,<2",
        "tensorboard>=2.22,<3",
        "tensorflow>=2.22.1,<2.23",
        "tensorflow-datasets>=4.9.10,<5",
        "tqdm>=4.70,<5",
    ],
    extras_require={
        "gpu": ["tensorflow[and-cuda]"],
        "dask": ["apache-beam[dask]"],
        "test": [
            "apache-beam[dask]",
            "hypothesis",
            "mypy",
            "pytest",
            "ruff",
            "tensorflow-serving-api",
        ],
    },
)

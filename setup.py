from pathlib import Path

from setuptools import find_packages, setup

TRAIN = ['h5py>=3.16,<4; python_version < "3.15"', "open_clip_torch>=4.3,<5", "wordfreq>=3.1,<4"]
EVAL = ["lvis==0.5.3"]
BENCHMARK = ["trackers>=2.6,<3"]
APP = ["starlette>=1.11,<2", "uvicorn>=0.59,<1"]
EXPORT = ["onnxscript>=0.7,<1"]
MMDET = ["motmetrics>=1.4,<2", "seaborn>=0.13.2"]  # mmdet's visualizer and SORT trackers
DEV = [
    "playwright>=1.66,<2",
    "import-linter",
    "mypy",
    "pytest",
    "pytest-xdist",
    "ruff",
    "scikit-video==1.1.11",
    "trackeval>=1.3,<2",
]

setup(
    name="ovtr",
    version="0.3.0",
    description="Track anything you can name, or let it name things for you",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.14",
    package_dir={"": "projects", "ovtr.configs": "configs"},
    packages=[*find_packages("projects"), "ovtr.configs"],
    package_data={
        "ovtr": ["py.typed", "assets/*", "assets/app/*", "weights/*"],
        "ovtr.configs": ["**/*.py", "*.yml"],
    },
    install_requires=[
        "av>=19,<20",
        "certifi",
        "filelock>=4.7",
        "huggingface_hub>=2.10,<3",
        "jinja2>=3.1",
        "lap>=0.5.14",  # for mmdet's trackers
        "matplotlib>=3.11",
        "mmcv-lite==2.1.0",
        "mmdet==3.3.0",
        "mmengine>=0.10.7,<1",
        "msgspec>=0.23,<1",
        "numpy>=2.6,<3",
        "onnx>=1.24,<2",
        'onnxruntime>=1.32,<2; python_version < "3.15"',  # it has no build for 3.15
        "pillow>=13",
        "pillow-heif>=1.9",
        "platformdirs>=4",
        "protobuf>=7.37",  # with sentencepiece, for SigLIP's tokenizer
        "pycocotools>=2.0.11",
        "pyyaml>=6",
        "safetensors>=0.8",
        "scipy>=1.18,<2",
        "sentencepiece>=0.2",
        "shapely>=2.2,<3",
        "supervision>=0.34,<1",
        "timm>=1.1,<2",  # DETR's backbone in transformers
        "torch>=2.16",
        "torchvision>=0.29.2",
        "tqdm>=4.70",
        "transformers>=5.27,<6",
    ],
    extras_require={
        "app": APP,
        "mmdet": MMDET,
        "export": EXPORT,
        "all": EXPORT + MMDET + APP + TRAIN + EVAL + BENCHMARK,
        "demo": ["scikit-video==1.1.11"],
        "dev": EXPORT + MMDET + APP + TRAIN + EVAL + BENCHMARK + DEV,
    },
    entry_points={"console_scripts": ["ovtr = ovtr.cli.main:main"]},
)

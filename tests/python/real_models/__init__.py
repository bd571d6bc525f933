"""Published architectures, exported with dynamic axes.

`text`, `speech` and `vision` need PyTorch, and write a model's ONNX files into a folder. `uses` drives those files as
an application would, and needs only NumPy. If INGOT_TEST_EXPORTS names a folder, the files are kept there.
"""

import importlib
import os
import tempfile
from pathlib import Path

# The module that has the function of that name, which exports the model.
MODULES = {
    "gpt2": "text",
    "t5": "text",
    "whisper": "speech",
    "wav2vec2": "speech",
    "piper": "speech",
    "silero_vad": "speech",
    "detr": "vision",
    "dinov2": "vision",
    "mask_rcnn": "vision",
    "ssd": "vision",
}
# Those that have a test of their own.
OTHERS = {"flan_t5": "text"}
ONLY_SEEDED = ("mask_rcnn", "ssd")


def exported(name, weights, scratch):
    """The folder of the model's files. `weights` is "trained" or "seeded"."""
    root = Path(os.environ.get("INGOT_TEST_EXPORTS") or scratch)
    folder = root / f"{name}-{weights}"
    if not folder.exists():
        root.mkdir(parents=True, exist_ok=True)
        export = getattr(importlib.import_module(f"real_models.{(MODULES | OTHERS)[name]}"), name)
        with tempfile.TemporaryDirectory(dir=root) as unfinished:
            files = Path(unfinished, "files")
            files.mkdir()
            export(files, weights == "trained")
            files.rename(folder)
    return folder

"""Wrote this folder. It runs only in a checkout of 98bb9df, the release that has format 1: ``python write.py OUT``."""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from ignite.engine import Events

from monai_ext.__main__ import main
from monai_ext.bundle import open_bundle
from monai_ext.data.phantoms import write_phantoms

RUNS = json.loads(Path(__file__).with_name("runs.json").read_text())
os.chdir(sys.argv[1])
for name, run in RUNS.items():
    data, folder = Path("data", run["bundle"]), Path("runs", name)
    if not data.exists():
        task = open_bundle(run["bundle"]).parser.get_parsed_content("task")
        write_phantoms(task, data, 5, (40, 32, 1) if task.flat else (30, 26, 5), prefix="phantom")
    workflow = open_bundle(run["bundle"], run["configs"], dataset_dir=data, output_dir=folder, **run["settings"])
    if name == "interrupted":
        trainer = workflow.parser.get_parsed_content("train::trainer")
        trainer.add_event_handler(Events.EPOCH_STARTED(once=2), lambda: 1 / 0)
        with suppress(RuntimeError):
            workflow.run()
    else:
        workflow.run()
        where = {"dataset_dir": data, "ckpt": folder, "device": "cpu", "amp": False}
        open_bundle(run["bundle"], ["inference.json"], output_dir=f"masks/{name}", **where).run()
        open_bundle(run["bundle"], ["train.json", "evaluate.json"], output_dir=folder / "test", **where).run()
main(["export", "runs/brats_mgf", "--output_dir", "export"])
for pattern in ("report.html", "details.json", ".lock", "model.ts", "model.onnx", "LICENSE"):
    for path in Path().rglob(pattern):
        path.unlink()
for path in (*Path().glob("runs/*/tensorboard"), Path("export/monai_ext")):
    shutil.rmtree(path)

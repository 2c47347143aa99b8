from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import tensordb_command


@tensordb_command("infer", "tensordb infer inputs --model resnet.onnx -o golden")
@click.argument("inputs", type=options.PATH)
@options.model("The ONNX or MindIR model to run.", required=True)
@options.output("DIR")
@options.no_checksums
@options.workers
@options.overwrite
@options.resume
@options.as_json
def command(inputs: Path, model: Path, output: Path, as_json: bool, **flags: Any) -> None:
    """Run a model on an export, on the CPU, and write its results as DIR/<stem>_<k>.bin.

    These are the golden results for 'tensordb compare'. ONNX needs the onnx extra, and MindIR the
    mindspore extra.
    """
    from tensordb.cli.writing import execute, tell
    from tensordb.converters.output import Execution
    from tensordb.evaluation.infer.inference import inference_job, with_outputs

    job = inference_job(inputs, model, output, flags["workers"], flags["checksums"])
    report = with_outputs(execute(job, Execution(job.workers, flags["overwrite"], flags["resume"])))
    tell(report, as_json)
    if not (as_json or console.is_quiet()):
        outputs = enumerate(report.schema)
        console.say(console.table([(f"*_{k}.bin", c.name, c.layout) for k, c in outputs], "  "))

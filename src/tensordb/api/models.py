"""`tensordb.infer` and `compare`: running a model on the CPU, and judging a device by that."""

from __future__ import annotations

from collections.abc import Mapping

from tensordb.converters.job import PathText, SchemaArgument
from tensordb.converters.report import Report
from tensordb.core.options import as_texts, check_int
from tensordb.core.urls import user_path
from tensordb.engine.flow import OnProgress
from tensordb.evaluation.compare import comparison
from tensordb.evaluation.compare.report import Comparison
from tensordb.evaluation.infer.inference import inference_job, with_outputs


def infer(
    inputs: PathText,
    model: PathText,
    output: PathText,
    *,
    workers: int | None = None,
    checksums: bool = True,
    overwrite: bool = False,
    resume: bool = False,
    progress: OnProgress | None = None,
) -> Report:
    """Run a model on an export, on the CPU, and write its results as ``<stem>_<k>.bin``.

    Args:
        inputs: The folder of an export.
        model: An ONNX file, which needs the onnx extra, or a MindIR file, which needs mindspore.
        output: The folder to write. It appears complete or not at all.
        workers: How many threads the model may use. By default, its library decides.
        checksums: Whether the export's checksums are checked.
        overwrite: Replace earlier results.
        resume: Continue a run that was stopped, and do nothing if it has finished.
        progress: Called with the number of files that are done, and their total.

    Example:
        >>> _ = tensordb.write({"x": np.ones((6, 4))}, "inputs", "bin", model="model.onnx")
        >>> tensordb.infer("inputs", "model.onnx", "golden").schema.names
        ('logits', 'total')
    """
    threads = check_int(workers, "workers")
    job = inference_job(user_path(inputs), user_path(model), user_path(output), threads, checksums)
    return with_outputs(job.run(overwrite=overwrite, resume=resume, progress=progress))


def compare(
    results: PathText,
    golden: PathText,
    model: PathText | None = None,
    *,
    minimum: Mapping[str, float] | None = None,
    maximum: Mapping[str, float] | None = None,
    worst: int = 5,
    common: bool = False,
    schema: SchemaArgument | None = None,
    workers: int | None = None,
    progress: OnProgress | None = None,
) -> Comparison:
    """Compare a device's results with golden ones. The verdict is the result's ``ok``.

    Args:
        results: The folder of ``.bin``, ``.npy`` or ``.txt`` files that the runner wrote.
        golden: The same from `infer`, or from any other runner.
        model: The model, for the outputs' layouts. By default, those that `infer` recorded.
        minimum: Marks for ``cosine`` and ``top_class``. By default, a cosine of 0.99.
        maximum: Marks for ``relative_error``, ``kl`` and ``max_error``. By default, 0.05 for the
            first and 0.005 for the second.
        worst: How many of the worst files to list for each output.
        common: Leave out the inputs that only one folder has, which are otherwise an error.
        schema: What the files hold, as in ``"result=float16"`` or ``"golden_1=int32"``.
        workers: How many processes to use. By default, one for each core.
        progress: Called with the number of files that are done, and their total.

    Example:
        >>> from pathlib import Path
        >>> for folder, dtype in (("device", "float16"), ("golden", "float32")):
        ...     Path(folder).mkdir()
        ...     np.array([0.1, 0.7, 0.2], dtype).tofile(f"{folder}/cat_0.bin")
        >>> found = tensordb.compare("device", "golden")
        >>> found.ok, found.outputs[0]["top_class"]
        (True, 1.0)
    """
    return comparison.compare(
        user_path(results),
        user_path(golden),
        model=None if model is None else user_path(model),
        schema=as_texts(schema),
        minimum=minimum or {},
        maximum=maximum or {},
        worst=check_int(worst, "worst") or 0,
        common=common,
        workers=check_int(workers, "workers"),
        progress=progress,
    )

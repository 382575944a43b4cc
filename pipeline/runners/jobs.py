"""Runs a linear Beam pipeline over small task names. The tasks write their own output files.

That shape needs no shuffle, side outputs or metrics, which not every runner has.
"""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any

from pipeline.runners import local, shipping
from tfrecords_tools.common.errors import UserError

# `DirectRunner` would download a Prism binary, so it stands for the runner that needs none.
_LOCAL_RUNNERS = ("", "directrunner", "fnapirunner")
_JOB_SERVER_RUNNERS = ("flink", "spark", "portable")


def _options(arguments: Sequence[str]) -> Any:
    from apache_beam.options.pipeline_options import PipelineOptions

    if "dask" in " ".join(arguments).lower():
        try:
            import apache_beam.runners.dask.dask_runner  # noqa: F401  (It declares --dask_*.)
        except ImportError as error:
            raise UserError("DaskRunner needs srn-tf's `dask` extra") from error
    return PipelineOptions(list(arguments))


def _runner_name(options: Any) -> str:
    from apache_beam.options.pipeline_options import StandardOptions

    return str(options.view_as(StandardOptions).runner or "").rpartition(".")[2].lower()


def check_options(arguments: Sequence[str]) -> None:
    """Refuses what is neither our flag nor Beam's. Beam itself would drop a misspelt flag."""
    if not arguments:
        return
    unknown = list(arguments)
    if any(word.startswith(("--runner", "--direct_")) for word in arguments):
        options = _options(arguments)
        if _runner_name(options).startswith(_JOB_SERVER_RUNNERS):
            return  # Their job server declares further options, and checks them.
        every = options.get_all_options(retain_unknown_options=True)
        unknown = [f"--{name}" for name in every.keys() - _options([]).get_all_options().keys()]
    if unknown:
        raise UserError(f"unknown flag {unknown[0]} (see --help; Beam's options need --runner)")


def run_pipeline(tasks: Sequence[str], transform: Any, arguments: Sequence[str]) -> None:
    """Applies a Beam transform to `tasks`, on the runner that `arguments` choose."""
    import apache_beam as beam
    from apache_beam.options.pipeline_options import SetupOptions, StandardOptions

    kind = _runner_name(_options(arguments))
    with tempfile.TemporaryDirectory() as scratch:
        if kind in _LOCAL_RUNNERS:
            from apache_beam.runners.portability.fn_api_runner import FnApiRunner

            runner, options = FnApiRunner(), _options(arguments)
        elif kind.startswith("dask"):
            from apache_beam.runners.dask.dask_runner import DaskRunner

            # Left alone, Dask puts 128 tasks in a partition, and so on one worker.
            sized = any(word.startswith(("--dask_npart", "--dask_part")) for word in arguments)
            extra = [] if sized else ["--dask_partition_size=1"]
            runner, options = DaskRunner(), _options([*arguments, *extra])
        else:
            options = _options(arguments)
            runner = options.view_as(StandardOptions).runner
            setup = options.view_as(SetupOptions)
            package = shipping.pack(scratch, on_dataflow=kind.startswith("dataflow"))
            setup.extra_packages = [*(setup.extra_packages or []), package]
        try:
            pipeline = beam.Pipeline(runner, options)
            _ = pipeline | beam.Create(tasks) | transform
            result = pipeline.run()
            state = result.wait_until_finish()
        except Exception as error:  # Runners wrap a worker's error and its traceback in their own.
            reason = (str(error).strip() or repr(error)).splitlines()[-1]
            raise UserError(f"the Beam job failed: {reason}") from error
        if kind.startswith("dask"):
            result.client.close()
    if state != "DONE":
        raise UserError(f"the Beam job ended in the state {state}")


def run_each(work: Callable[[str], None], tasks: Sequence[str], arguments: Sequence[str]) -> None:
    """Calls `work` on each task in a Beam job; with no Beam options, on all local cores."""
    if not tasks:
        return
    with local.worker_pool([] if arguments else tasks, work) as pooled:
        import apache_beam as beam

        run_pipeline(tasks, beam.Map(local.wait_for if pooled else work), arguments)

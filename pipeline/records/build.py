"""Builds records. Shards are made aside and moved in; the manifest is replaced last."""

import dataclasses
import logging
import posixpath
from collections.abc import Mapping, Sequence

from pipeline.records import plans, splits
from pipeline.records.config import SourceConfig
from pipeline.runners import jobs
from pipeline.sources import find_dataset
from pipeline.sources.source import Request, Source, Spool
from tfrecords_tools import manifest, shards
from tfrecords_tools.common import csv_files, files, outputs
from tfrecords_tools.common.errors import UserError, some
from tfrecords_tools.images import folders
from tfrecords_tools.manifest import Manifest
from tfrecords_tools.records import Records

_logger = logging.getLogger(__name__)

_STAGING, _SKIPPED = ".building", "skipped.csv"


@dataclasses.dataclass(frozen=True)
class BuildOptions:
    """What a pipeline asks of a build.

    Attributes:
        exclude: see `Request`.
        keep_unlisted: keep classes that `--split_dir` omits, in a split of their own.
        holds_out_test: see `Request`.
    """

    exclude: Mapping[str, str]
    keep_unlisted: bool = False
    holds_out_test: bool = False


def check_source(config: SourceConfig, output_dir: files.PathLike) -> None:
    """Refuses a source that cannot work, before anything is created."""
    if find_dataset(config.dataset).needs_source and not config.source:
        raise UserError(f"--source is required with --dataset={config.dataset}")
    if config.source and not files.exists(files.absolute(config.source)):
        raise UserError(f"--source={config.source} does not exist")
    if config.source and files.absolute(config.source) == files.absolute(output_dir):
        raise UserError("the output folder must not be the source itself")
    if config.crop and config.dataset != "cub":
        raise UserError("--crop works only with --dataset=cub")
    if config.split_dir:
        splits.read_split_dir(files.absolute(config.split_dir))


def _earlier_splits(output: str) -> dict[str, str]:
    """What the last build assigned. Reading its manifest also proves that the file is ours."""
    if files.exists(f"{output}/{manifest.FILE}"):
        return Manifest.read(output).assigned
    if files.exists(f"{output}/{_SKIPPED}") and not files.exists(f"{output}/{_STAGING}"):
        raise UserError(f"{output} holds a {_SKIPPED} that is not ours; choose another folder")
    return {}


def _read_source(config: SourceConfig, staging: str, options: BuildOptions) -> Source:
    root = files.absolute(config.source) if config.source else ""
    with files.filesystem(staging).open(f"{staging}/spool", "wb") as file:
        request = Request(
            root,
            config.dataset,
            Spool(f"{staging}/spool", file),
            config,
            config.crop,
            bool(config.split_dir),
            options.exclude,
            options.holds_out_test,
        )
        source = find_dataset(config.dataset).read(request)
    if not source.classes:
        raise UserError(f"{config.source or config.dataset} holds no labelled images")
    folders.require_choice(source.classes)
    count, names = sum(map(len, source.classes.values())), sorted(source.classes)
    _logger.info("Found %d classes and %d images: %s", len(names), count, some(names))
    return source


def _reusable(stem: str, size: int) -> bool:
    """Whether an earlier build left this shard whole. Unreadable files get another chance."""
    try:
        return not shards.verify_shard(stem, size).skipped
    except UserError:
        return False


def _check_failures(total: int, skipped: list[list[str]], listing: str) -> None:
    """Videos and raw files beside the photos are listed, but do not count as failures."""
    failed = [row for row in skipped if folders.suffix(row[0]) in folders.IMAGE_SUFFIXES]
    failed += [row for row in skipped if row[0].endswith("]")]  # Images inside an archive.
    tried = total - len(skipped) + len(failed)
    if 2 * len(failed) >= tried or len(failed) > max(20, 0.1 * tried):
        raise UserError(
            f"too many files are unreadable: {len(skipped)} of {total}, such as "
            f"{skipped[0][0]} ({skipped[0][1]}); all are listed in {listing}"
        )


def _commit(output: str, staged: list[str], result: Manifest) -> None:
    system, staging = files.filesystem(output), f"{output}/{_STAGING}"
    for name in staged:
        outputs.move(f"{staging}/{name}", f"{output}/{name}")
    result.write(output)
    live = {name for split in result.shards.values() for name in split}
    for name in map(posixpath.basename, system.ls(output, detail=False)):
        if shards.FILE_NAME.fullmatch(name) and name.partition(".")[0] not in live:
            system.rm_file(f"{output}/{name}")
    outputs.remove_tree(staging)


def _write_shards(
    output: str, source: Source, planned: dict[str, plans.Plan], size: int, beam: Sequence[str]
) -> dict[str, str]:
    """Makes each shard that is not already whole. Returns shard name -> the folder it is in."""
    staging = f"{output}/{_STAGING}"
    places = {name: output if _reusable(f"{output}/{name}", size) else staging for name in planned}
    stems = []
    for name, plan in sorted(planned.items(), key=lambda item: -len(item[1])):
        if places[name] == staging and not _reusable(f"{staging}/{name}", size):
            plans.save_plan(f"{staging}/{name}", source.root, size, plan)
            stems.append(f"{staging}/{name}")
    jobs.run_each(plans.write_planned_shard, stems, beam)
    return places


def _build(config: SourceConfig, output: str, beam: Sequence[str], options: BuildOptions) -> None:
    earlier = _earlier_splits(output)
    staging = f"{output}/{_STAGING}"
    outputs.make_folder(staging)
    source = _read_source(config, staging, options)
    if config.split_dir:
        listed = splits.read_split_dir(files.absolute(config.split_dir))
        assigned = splits.match_listed(source, listed)
    else:
        assigned, earlier = splits.split_classes(source, earlier, config.split_seed)
    members: dict[str, list[str]] = {split: [] for split in manifest.SPLITS}
    for name in source.classes:
        members.setdefault(assigned.get(name, manifest.UNLISTED), []).append(name)
    if not options.keep_unlisted:
        source.left_out += [f"{n}: in no split" for n in members.pop(manifest.UNLISTED, [])]

    size = config.image_size or find_dataset(config.dataset).image_size
    planned = {s: plans.plan_shards(source, names, s, size) for s, names in members.items()}
    every_plan = {name: plan for split in planned.values() for name, plan in split.items()}
    places = _write_shards(output, source, every_plan, size, beam)

    checksums, skipped, present = {}, [], set[str]()
    for name, folder in places.items():
        index = shards.ShardIndex.read(f"{folder}/{name}")
        checksums[name] = index.checksum()
        skipped += index.skipped
        present.update(index.classes)
    csv_files.replace_csv(f"{staging}/{_SKIPPED}", [["path", "reason"], *sorted(skipped)])
    _check_failures(sum(map(len, every_plan.values())), skipped, f"{staging}/{_SKIPPED}")
    wanted = (name for names in members.values() for name in names)
    source.left_out += [f"{name}: no readable image" for name in wanted if name not in present]
    if source.left_out:
        _logger.warning("Left out: %s", some(source.left_out, 10))

    staged = [f for name, at in places.items() if at == staging for f in shards.shard_files(name)]
    result = Manifest(
        dataset=config.dataset,
        namespace=source.namespace,
        image_size=size,
        crop=config.crop,
        shards={split: {n: checksums[n] for n in names} for split, names in planned.items()},
        skipped=len(skipped),
        left_out=source.left_out,
        assigned=earlier,
    )
    _commit(output, [*staged, _SKIPPED], result)


def build_records(
    config: SourceConfig,
    output_dir: files.PathLike,
    beam: Sequence[str] = (),
    options: BuildOptions | None = None,
) -> Records:
    """Brings the records in `output_dir` up to date with the source, redoing only what changed.

    Args:
        config: the source.
        output_dir: where the records go. Files that are not ours are left alone.
        beam: Beam's own options.
        options: by default, only `output_dir` is passed over.
    """
    check_source(config, output_dir)
    jobs.check_options(beam)
    output = files.absolute(output_dir)
    outputs.make_folder(output)
    with outputs.locked(output):
        _build(config, output, beam, options or BuildOptions({output: "the output folder"}))
    return Records(output)

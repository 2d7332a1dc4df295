"""One run of `walnut count`, from the photographs to the summaries."""

import sys
from contextlib import closing
from importlib import import_module
from threading import Thread

from walnut_edge.common import parallel
from walnut_edge.detect.results import caveat, printable
from walnut_edge.detect.scale import Scanner
from walnut_edge.errors import WalnutError, complain
from walnut_edge.survey import report, tables
from walnut_edge.survey.census import Census, VideoCount
from walnut_edge.survey.count_folder import (
    CSV,
    GEOJSON,
    NUTS_GEOJSON,
    REPORT,
    TOTALS,
    TOTALS_GEOJSON,
    CountFolder,
)
from walnut_edge.survey.counter import DISK_FULL, PhotoCount, PhotoCounter, PhotoFailure
from walnut_edge.survey.results import CountingModel, Results, TotalsRequest, make_results
from walnut_edge.survey.totals import Counts


def count_into(
    folder: CountFolder, counter: PhotoCounter, scanner: Scanner, workers: int, request: TotalsRequest
) -> Results:
    """Counts every photograph and video, works out the totals, and writes the summaries."""
    model = CountingModel(scanner.detector.info, counter.model_sha256, scanner.least_score)
    try:
        with folder.lock():
            folder.check_summaries()
            # A new folder needs no plan, which would read every photograph once more.
            if not folder.is_new() and (earlier := folder.make_room(counter.plan())):
                complain(f"the earlier results in {folder.path} were moved to {earlier}")
            results = make_results(Counts(*count_all(counter, workers)), model, request)
            write_summaries(folder, results)
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise WalnutError(
            f"{printable(error.filename or folder.path)}: the disk is full. The counts so far are saved: "
            "free some space, and run the same command to go on"
        ) from error
    return results


def write_summaries(folder: CountFolder, results: Results) -> None:
    folder.write_summary(CSV, tables.counts_csv(results.counts.rows))
    folder.write_summary(GEOJSON, tables.counts_geojson(results.counts.photographs))
    folder.write_summary(TOTALS, tables.totals_csv(results.rows))
    folder.write_summary(TOTALS_GEOJSON, tables.totals_geojson(results.rows))
    folder.write_summary(NUTS_GEOJSON, tables.nuts_geojson(results.counts.nuts, results.rows))
    folder.write_summary(REPORT, report.render_report(folder.path, results))


def count_all(counter: PhotoCounter, workers: int) -> tuple[list[PhotoCount | PhotoFailure], Census]:
    """Counts every file, and then each nut once. Returns a row for each photograph and each failure."""
    rows: list[PhotoCount | PhotoFailure] = []
    videos, views = [], []
    # SciPy takes as long to load as a photograph does to count, so it loads meanwhile.
    loading = Thread(target=import_module, args=["walnut_edge.survey.relate"])
    loading.start()
    with closing(parallel.in_order(counter.count, counter.paths, workers)) as futures:
        for number, future in enumerate(futures, 1):
            row, own_views = future.result()
            views += own_views
            if isinstance(row, PhotoFailure):
                complain(f"{row.path}: {row.cause}")
                rows.append(row)
                continue
            if isinstance(row, VideoCount):
                outcome, warning = f"{row.key_frames} key frames", ""
                videos.append(row)
            else:
                outcome, warning = str(row.count), caveat(row.truncated, row.blind)
                rows.append(row)
            notes = " (already counted)" * row.reused + warning
            print(f"[{number}/{len(counter.paths)}] {row.path}: {outcome}{notes}", file=sys.stderr)
    loading.join()
    from walnut_edge.survey.relate import take_census

    return rows, take_census(views, videos, parallel.usable_cores())

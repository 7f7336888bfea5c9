"""Train, score and log every run of an experiment file. Run it again to finish what is left."""

from argparse import ArgumentParser
from pathlib import Path

from dddmvc.cli.options import path, setting
from dddmvc.cli.scoring import add_scorers, chosen_scorers, once_each


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("file", help="such as configs/experiments/rewind.yaml")
    parser.add_argument(
        "--data", type=path, action="append", help="the speech to train on; repeat it for more folders"
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--pairs", type=path, action="append", help="a pairs file to score on; repeatable")
    where.add_argument("--corpus", type=path, action="append", help="or a folder of speakers; repeatable")
    parser.add_argument("--output", type=path, help="a folder for the results (default: runs/FILE)")
    parser.add_argument(
        "--set", type=setting, action="append", default=[], metavar="KEY=VALUE", help="for every run"
    )
    parser.add_argument(
        "--gpus",
        nargs="+",
        default=[],
        metavar="INDEX",
        help="spread the runs over these; 0,1 2,3 gives each run two",
    )
    add_scorers(parser)
    options = parser.parse_args(arguments)

    from dddmvc.evaluation.ablation import Experiment
    from dddmvc.evaluation.grid import TRAINING_DATA, read_grid
    from dddmvc.evaluation.report import PAGE

    # A list is an axis of the grid, so each test set is scored apart. A tuple is one value.
    places = {
        TRAINING_DATA: tuple(map(str, options.data or ())),
        "protocol.pairs": list(map(str, options.pairs or ())),
        "protocol.corpus": list(map(str, options.corpus or ())),
    }
    given = {key: paths if len(paths) > 1 else paths[0] for key, paths in places.items() if paths}
    overrides = once_each(options.set, "a list such as [1,2] makes a run of each")
    variants = read_grid(options.file, given | overrides)
    folder = options.output or Path("runs") / Path(options.file).stem
    print(
        Experiment(folder, chosen_scorers(options), options.project, options.gpus).run(variants, options.file)
    )
    print(f"\nThe page is {folder / PAGE}")

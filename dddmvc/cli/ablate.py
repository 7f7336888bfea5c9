"""Train, score and log every run of an experiment file. Run it again to finish what is left."""

from argparse import ArgumentParser
from pathlib import Path

from dddmvc.cli.options import add_scorers, path, setting


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("file", help="such as configs/experiments/rewind.yaml")
    parser.add_argument("--data", type=path, help="the speech to train on, if the runs train")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--pairs", type=path, help="the pairs file to score on")
    where.add_argument("--corpus", type=path, help="or a folder of speakers")
    parser.add_argument("--output", type=path, help="a folder for the results (default: runs/FILE)")
    parser.add_argument(
        "--set", type=setting, action="append", default=[], metavar="KEY=VALUE", help="for every run"
    )
    parser.add_argument("--gpus", nargs="+", default=[], metavar="INDEX", help="spread the runs over these")
    add_scorers(parser)
    options = parser.parse_args(arguments)

    from dddmvc.evaluation.ablation import Experiment
    from dddmvc.evaluation.grid import read_grid
    from dddmvc.evaluation.scorers import Scorers

    places = {
        "train.data.root": options.data,
        "protocol.pairs": options.pairs,
        "protocol.corpus": options.corpus,
    }
    variants = read_grid(
        options.file, {key: str(value) for key, value in places.items() if value} | dict(options.set)
    )
    folder = options.output or Path("runs") / Path(options.file).stem
    scorers = Scorers(options.recogniser, options.verifier, options.cache)
    print(Experiment(folder, scorers, options.project).run(variants, options.gpus))
    print(f"\nThe page is {folder / 'report.html'}")

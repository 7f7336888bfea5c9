"""Make a model from the official DDDM-VC or Diff-HierVC checkpoints, whose licence is non-commercial."""

import logging
from argparse import ArgumentParser

from dddmvc.cli.options import path


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("--model", type=path, required=True, help="model_base.pth or model_diffhier.pth")
    parser.add_argument("--vocoder", type=path, required=True, help="voc_ckpt.pth or voc_hifigan.pth")
    parser.add_argument("--f0-vqvae", type=path, help="f0_vqvae.pth, for DDDM-VC")
    parser.add_argument("--output", type=path, required=True, help="a new folder for the model")
    parser.add_argument("--encoder", help="a local copy of XLS-R 300M (default: download it when first used)")
    options = parser.parse_args(arguments)

    from dddmvc.weights.official import import_official

    import_official(options.model, options.vocoder, options.f0_vqvae, options.encoder).save(options.output)
    logging.getLogger(__name__).info("Wrote %s", options.output)

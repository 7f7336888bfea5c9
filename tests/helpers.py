"""Small real parts and synthetic speech for the tests."""

import csv
from pathlib import Path

import torch
import yaml

from dddmvc.audio.encode import save
from dddmvc.audio.frames import frame_mask
from dddmvc.backbones import Batch
from dddmvc.cli import main
from dddmvc.features.content import quiet_transformers
from dddmvc.features.mel import log_mel
from dddmvc.vocoders.synthesis import pulse_train

ROOT = Path(__file__).parents[1]
SOURCE, REFERENCE = ROOT / "examples" / "source.flac", ROOT / "examples" / "reference.flac"
SOURCE_TEXT = "The lighthouse keeper counted seven ships before the fog rolled in from the north."


def dddmvc(*arguments):
    main([str(argument) for argument in arguments])


def logged(stage, column):
    """A column of the CSV logs of every launch."""
    files = sorted(stage.glob("csv/*/metrics.csv"))
    rows = [row for path in files for row in csv.DictReader(path.read_text().splitlines())]
    return [float(row[column]) for row in rows if row.get(column)]


def shaken(network):
    """With no layer left at zero, as after training."""
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return network.eval()


def as_batch(tensors, encoder, warp=0.0):
    """As one process would train on it, with the global random numbers."""
    items = len(tensors["mask"])
    return Batch(
        tensors,
        lambda sampler, *shape: sampler(items, *shape),
        lambda values, mask: (values * mask).sum() / mask.sum(),
        lambda values: values[None],
        torch.default_generator,
        lambda: encoder,
        warp,
    )


def batch_of(lengths, encoder, references=False, **more):
    """Hums of so many frames, each at its own pitch."""
    mask, hz = frame_mask(torch.tensor(lengths), max(lengths)), 110 + 90 * torch.arange(len(lengths))
    wave = torch.stack([hum(max(lengths) / 50, float(f0)) for f0 in hz]) * mask.repeat_interleave(320, 1)
    contour = torch.stack(torch.broadcast_tensors(hz[:, None, None], torch.ones(*mask.shape, 4)), -1)
    crop = {"wave": wave, "mask": mask, "contour": contour, "pitch": torch.randn(*mask.shape, 4)} | more
    crop |= {f"reference_{name}": value for name, value in crop.items() if references}
    return as_batch(crop | {"mel": log_mel(wave)}, encoder)


def hum(seconds, hz=140.0, seed=0):
    """A voiced sound with a wandering pitch, a falling spectrum and a little breath."""
    t = torch.arange(int(seconds * 200) + 1) / 200
    pulses = pulse_train((hz * (1 + 0.1 * torch.sin(5 * t + seed)))[None])[0, : round(seconds * 16000)]
    tilt = 1 / (1 + torch.fft.rfftfreq(len(pulses), 1 / 16000) / 300) ** 1.5
    breath = torch.randn(len(pulses), generator=torch.Generator().manual_seed(seed))
    return 0.3 * torch.fft.irfft(torch.fft.rfft(pulses) * tilt, len(pulses)) + 0.001 * breath


def write_corpus(root, speakers=4, takes=3):
    """Utterances of 0.6 to 1.8 s, so that some crops are padded."""
    for s in range(speakers):
        for take in range(takes):
            save(
                root / f"speaker{s}" / f"{take}.wav", hum(0.6 + 0.6 * take, 100 + 35 * s, seed=10 * s + take)
            )
    return root


def random_encoder(folder, width, blocks, kind="Wav2Vec2", stable=True):
    import transformers

    config = getattr(transformers, f"{kind}Config")(
        hidden_size=width,
        num_hidden_layers=blocks,
        num_attention_heads=2,
        intermediate_size=32,
        conv_dim=[16] * 7,
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        do_stable_layer_norm=stable,
        feat_extract_norm="layer" if stable else "group",
    )
    with quiet_transformers():
        getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    return folder


def random_whisper(folder, width=32, blocks=3):
    import transformers

    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("attention_heads", 2), ("ffn_dim", 32))
    }
    config = transformers.WhisperConfig(
        d_model=width, encoder_layers=blocks, decoder_layers=1, init_std=0.2, **sizes
    )
    with quiet_transformers():
        transformers.WhisperModel(config).save_pretrained(folder)
    return folder


def tiny_data(folder, encoder, corpus):
    """An overlay that trains any preset on the CPU, with a tiny encoder."""
    features = {"encoder": str(encoder), "block": 2}
    return {
        "data": {
            "root": str(corpus),
            "cache": str(folder / "cache"),
            "features": features,
            "validation_batches": 1,
        },
        "trainer": {
            "accelerator": "cpu",
            "precision": "32-true",
            "log_every_n_steps": 1,
            "enable_progress_bar": False,
        },
    }


def tiny_arguments(folder, encoder, corpus):
    """The compact preset and `robust`, with an overlay that shrinks everything in it."""
    small = {"width": 16, "style_width": 16}
    reader = small | {"blocks": 2}
    denoiser = {"init_args": small | {"blocks": 2}}
    vocoder = {"width": 64, "blocks": 1, "fine_width": 16, "fine_blocks": 1, "bands": 16}
    steps = {"max_steps": 4, "val_check_interval": 2}
    stage = {"trainer": steps, "data": {"batch_size": 4}}
    overlay = tiny_data(folder, encoder, corpus) | {
        "stages": {
            "pitch": stage | {"model": {"network": {"width": 8, "latent_width": 8}}},
            "vocoder": {
                "trainer": steps,
                "data": {"batch_size": 4, "cropping": {"frames": 36}},
                "model": {"network": {"init_args": vocoder}, "discriminator": None},
            },
            "dddm": {
                "trainer": steps,
                "data": {"batch_size": 4, "cropping": {"frames": 40, "reference_frames": 40}},
                "model": {
                    "calibrate_every": 2,
                    "network": {
                        "calibration": {"init_args": {"prior_widths": [16, 16], "width": 16}},
                        "speaker_encoder": {"width": 16},
                        "source_prior": {"init_args": small},
                        "filter_prior": {"init_args": reader | {"attend_before": [1]}},
                        "restorer": {"init_args": reader},
                        "source_denoiser": denoiser,
                        "filter_denoiser": {"init_args": reader | {"attend_before": [1]}},
                    },
                },
            },
        },
    }
    (folder / "tiny.yaml").write_text(yaml.safe_dump(overlay))
    return ["--config", "compact", "--config", "robust", "--config", str(folder / "tiny.yaml")]


STAGES = ("pitch", "vocoder", "dddm")
"""Those of `compact` and `paper`."""

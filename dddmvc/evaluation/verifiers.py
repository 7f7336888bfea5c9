"""Speaker verifiers: each turns a clip into an embedding."""

import warnings
from functools import partial
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from huggingface_hub import hf_hub_download
from torch import Tensor

from dddmvc.audio.frames import SAMPLE_RATE
from dddmvc.common.files import local
from dddmvc.evaluation.judges import (
    Judge,
    Score,
    at_least,
    at_peak,
    contents,
    each,
    loading,
    onnx_session,
    release,
    revision,
)


def verifier(name: str) -> Judge:
    """`resemblyzer`, an ONNX file, a speechbrain model or a transformers x-vector model."""
    title = f"verifier {name}"
    if name == "resemblyzer":
        return Judge(title, [release(name)], _resemblyzer)
    with loading(title):
        if name.lower().endswith(".onnx"):
            file = _onnx_file(name)
            return Judge(title, [contents(file)], partial(_filterbank_model, file))
        if name.startswith("speechbrain/"):
            return Judge(title, [revision(name, "hyperparams.yaml")], partial(_speechbrain, name))
        return Judge(title, [revision(name)], partial(_x_vector, str(local(name))))


def _onnx_file(name: str) -> Path:
    """A file here, or OWNER/REPOSITORY/FILE on the Hugging Face Hub."""
    parts = name.split("/", 2)
    if local(name).exists() or len(parts) < 3 or local(parts[0]).is_dir():
        return local(name)
    return Path(hf_hub_download(f"{parts[0]}/{parts[1]}", parts[2]))


def _filterbank_model(file: Path) -> Score:
    """A model from (1, frames, bands) Kaldi filterbanks, less their mean, to an embedding."""
    from torchaudio.compliance.kaldi import fbank

    session = onnx_session(file)
    given, *others = session.get_inputs()
    if others or len(given.shape) != 3 or isinstance(given.shape[1], int):
        raise ValueError("it should have one input, shaped (batch, any number of frames, bands)")
    bands = given.shape[2] if isinstance(given.shape[2], int) else 80
    # WeSpeaker names its input `feats`, and trains on 16-bit values through a Hamming window.
    scale, window = (32768, "hamming") if given.name == "feats" else (1, "povey")

    def embed(wave: Tensor) -> object:
        bank = fbank(scale * at_least(at_peak(wave), 0.25)[None], num_mel_bins=bands, window_type=window)
        return session.run(None, {given.name: (bank - bank.mean(0))[None].numpy()})[0].flatten()

    return each(embed)


def _resemblyzer() -> Score:
    with warnings.catch_warnings(action="ignore"):
        from resemblyzer import VoiceEncoder, preprocess_wav
    # The weights come with its code, in a format so old that PyTorch reads it only on trust.
    shipped = torch.load(str(files("resemblyzer") / "pretrained.pt"), "cpu", weights_only=False)
    with TemporaryDirectory() as folder:
        torch.save({"model_state": shipped["model_state"]}, weights := Path(folder, "weights.pt"))
        encoder = VoiceEncoder("cpu", verbose=False, weights_fpath=weights)
    return each(lambda w: encoder.embed_utterance(preprocess_wav(w.numpy()) if w.any() else w.numpy()))


def _speechbrain(name: str) -> Score:
    from speechbrain.inference.speaker import EncoderClassifier

    model = EncoderClassifier.from_hparams(source=name)
    return each(lambda wave: model.encode_batch(wave[None]).flatten())


def _x_vector(name: str) -> Score:
    from transformers import AutoFeatureExtractor, AutoModelForAudioXVector

    prepare = AutoFeatureExtractor.from_pretrained(name)
    model = AutoModelForAudioXVector.from_pretrained(name)

    def embed(wave: Tensor) -> object:
        inputs = prepare(at_least(wave, 0.5).numpy(), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return model(**inputs).embeddings[0]

    return each(embed)

"""Where each of our tensors lies in an official checkpoint.

Rules are (pattern, replacement) pairs, applied in order to our name to give theirs.
"""

import re
from collections.abc import Callable

Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]

_WEIGHT_NORM: Rules = [
    (r"parametrizations\.weight\.original0$", "weight_g"),
    (r"parametrizations\.weight\.original1$", "weight_v"),
]

_LEVEL = {"first": "0", "second": "1", "attention": "2", "resample": "3.conv"}

_STYLE_ENCODER: Rules = [
    (r"^speaker_encoder\.encoder\.spectral\.1", "speaker_encoder.encoder.spectral.3"),
    (r"(temporal\.\d)", r"\1.conv1"),
    (r"attention\.0\.(\w)\w*", r"slf_attn.conv_\1"),
    (r"^speaker_encoder\.encoder\.out", "speaker_encoder.encoder.fc"),
    (r"^speaker_encoder\.encoder", "encoder.emb_g"),
]

_WAVENET: Rules = [
    (r"wavenet\.condition", "wavenet.enc.cond_layer"),
    (r"wavenet\.gates", "wavenet.enc.in_layers"),
    (r"wavenet\.mixes", "wavenet.enc.res_skip_layers"),
    (r"wavenet\.out", "wavenet.proj"),
    *_WEIGHT_NORM,
]

UNET: Rules = [
    (r"denoiser\.time", "denoiser.mlp"),
    (r"denoiser\.condition", "denoiser.cond_block"),
    (r"denoiser\.last", "denoiser.final_block"),
    (r"denoiser\.out", "denoiser.final_conv"),
    (r"\.conv\.", ".block.0."),
    (r"\.norm\.", ".block.1."),
    (r"\.first\.block", ".block1.block"),
    (r"\.second\.block(?=\.)", ".block2.block"),
    (r"\.time\.", ".mlp.1."),
    (r"\.shortcut\.", ".res_conv."),
    (r"attention\.gate", "attention.fn.g"),
    (r"attention\.(qkv|out)", r"attention.fn.fn.to_\1"),
    (r"\.(down|up)\.(\d)\.(\w+)", lambda m: f".{m[1]}s.{m[2]}.{_LEVEL[m[3]]}"),
    (r"middle_first", "mid_block1"),
    (r"middle_second", "mid_block2"),
    (r"middle_attention", "mid_attn"),
]

DDDM: Rules = [
    *_STYLE_ENCODER,
    *_WAVENET,
    *UNET,
    (r"^source_prior\.embed", "encoder.emb_f0"),
    (r"^filter_prior\.embed", "encoder.emb_c"),
    (r"^([sf])\w+_prior\.wavenet", r"encoder.dec_\1"),
    (r"^source_denoiser", "decoder.estimator_src"),
    (r"^filter_denoiser", "decoder.estimator_ftr"),
]

_PITCH_LAYER = {
    "dilated": "dilated_conv",
    "time": "diffusion_projection",
    "condition": "conditioner_projection",
    "out": "output_projection",
}
DIFF_HIERVC: Rules = [
    (
        r"^diff_pitch\.denoiser\.layers\.(\d+)\.(\w+)",
        lambda m: f"diff_pitch.denoiser.residual_layers.{m[1]}.{_PITCH_LAYER[m[2]]}",
    ),
    (r"^diff_pitch\.denoiser\.embed", "diff_pitch.denoiser.input_projection.0"),
    (r"^diff_pitch\.denoiser\.skip", "diff_pitch.denoiser.skip_projection.0"),
    (r"^diff_pitch\.denoiser\.out", "f0_dec.estimator_f0.output_projection"),
    (r"^diff_voice\.source", "encoder.mel_enc_f.wavenet"),
    (r"^diff_voice\.filter", "encoder.mel_enc_c.wavenet"),
    (r"^diff_pitch\.wavenet", "encoder.f0_enc.wavenet"),
    *_STYLE_ENCODER,
    *_WAVENET,
    *UNET,
    (r"\.wavenet", ""),
    (r"^diff_pitch\.embed_content", "encoder.emb_c_f0"),
    (r"^diff_pitch\.embed_pitch", "encoder.emb_norm_f0"),
    (r"^diff_pitch\.out", "encoder.proj"),
    (r"^diff_pitch\.denoiser", "f0_dec.estimator_f0"),
    (r"^diff_voice\.embed_content", "encoder.emb_c"),
    (r"^diff_voice\.embed_pitch", "encoder.emb_f0"),
    (r"^diff_voice\.denoiser", "mel_dec.estimator"),
    (r"\.final_", ".z_final_"),
    (r"rebuild_last", "m_final_block"),
    (r"rebuild_out", "m_final_conv"),
]

_HIFIGAN: Rules = [
    (r"^project", "lin_pre"),
    (r"^first", "conv_pre"),
    (r"^last", "conv_post"),
    (r"^up", "ups"),
    (r"^blocks", "resblocks"),
    (r"dilated", "convs1"),
    (r"plain", "convs2"),
    *_WEIGHT_NORM,
]
VOCODER: Rules = [*_HIFIGAN, (r"^", "dec.")]
KNN_VOCODER = _HIFIGAN
DISCRIMINATOR: Rules = [(r"^scales", "discriminators"), (r"\.out\.", ".conv_post."), *_WEIGHT_NORM]


def _vqvae_layer(match: re.Match[str]) -> str:
    """Ours are in one flat list. Theirs nest each level's resampling and its four units."""
    side, index = match[1], int(match[2])
    prefix = f"{side}.level_blocks.0.model"
    if side == "encoder":
        level, place = divmod(index, 5)
        return f"{prefix}.{level}" + ("" if level == 4 else f".1.model.{place - 1}" if place else ".0")
    if index in (0, 21):
        return "decoder.out" if index else f"{prefix}.0"
    level, place = divmod(index - 1, 5)
    return f"{prefix}.{level + 1}" + (".1" if place == 4 else f".0.model.{place}")


VQVAE: Rules = [
    (r"^(encoder|decoder)\.(\d+)", _vqvae_layer),
    (r"dilated", "model.1"),
    (r"mix", "model.3"),
    (r"^codebook\.vectors", "vq.level_blocks.0.k"),
]


def official_name(name: str, rules: Rules) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name

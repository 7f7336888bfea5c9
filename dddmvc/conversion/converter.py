"""`VoiceConverter`: speech in, the same speech in another voice out."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from dddmvc.audio.decode import Audio
from dddmvc.audio.frames import SAMPLE_RATE, full_mask
from dddmvc.backbones.base import Backbone
from dddmvc.backbones.batch import Speech
from dddmvc.common.devices import Precision, choose_device, use_bfloat16
from dddmvc.common.errors import SettingError, require_range
from dddmvc.common.files import PathLike
from dddmvc.conversion.source import Progress, SourceAudio, Wave, check_controls, seeded, steered
from dddmvc.conversion.voice import Analysis, Voice
from dddmvc.features.content import ContentEncoder
from dddmvc.features.mel import N_MELS, log_mel, quieten_pauses
from dddmvc.features.pitch import PitchRange, moments, transpose, with_hz, z_score
from dddmvc.networks.layers import fold_weight_norm
from dddmvc.vocoders.base import Vocoder
from dddmvc.weights.container import checksum
from dddmvc.weights.parts import Model

VoiceLike = Voice | Audio | Sequence[Audio]
log = logging.getLogger(__name__)


class VoiceConverter:
    """Zero-shot voice conversion. Results are mono, at `sample_rate` unless another is asked for."""

    sample_rate = SAMPLE_RATE

    @torch.inference_mode(False)
    def __init__(
        self, model: Model, device: str | torch.device | None = None, precision: Precision = "auto"
    ) -> None:
        self.device = choose_device(device)
        self.bfloat16 = use_bfloat16(precision, self.device, model.backbone.bfloat16)
        self.features = model.backbone.features
        self.training_speakers = sorted({*model.backbone.speakers, *model.vocoder.speakers})
        self.backbone: Backbone[Any] = model.backbone.frozen(Backbone).for_converting(
            self.device, self.bfloat16
        )
        self.vocoder = fold_weight_norm(model.vocoder.frozen(Vocoder)).to(self.device)
        self._prepared: WeakKeyDictionary[Voice, tuple[Backbone[Any], Any]] = WeakKeyDictionary()
        self._remade: WeakKeyDictionary[Voice, Voice] = WeakKeyDictionary()

    @classmethod
    @torch.inference_mode(False)
    def from_pretrained(
        cls,
        model: PathLike = "compact",
        device: str | torch.device | None = None,
        precision: Precision = "auto",
    ) -> VoiceConverter:
        """Load the bundled model, or a model's or a training run's folder.

        Args:
            model: `compact`, or a folder.
            device: By default a GPU if there is one.
            precision: `auto` is bfloat16 if the hardware has it and the model was trained in it.
        """
        return cls(Model.load(model), device, precision)

    @property
    def output_rate(self) -> int:
        """The vocoder's own rate, which holds all of its bandwidth."""
        return self.vocoder.sample_rate

    @cached_property
    def encoder(self) -> ContentEncoder:
        return ContentEncoder(self.features).for_device(self.device, self.bfloat16)

    @torch.inference_mode(False)
    def voice(self, reference: VoiceLike, adapt: bool = False) -> Voice:
        """Analyse reference speech once, for any number of conversions.

        Args:
            reference: Audio, a folder of it, several of either, or a saved `.voice` file.
                A voice that another model made is made again for this one.
            adapt: Also fit the model to it, which takes a few seconds. The model is not changed.
        """
        if adapt and not self.backbone.adaptable():
            raise SettingError(f"a {type(self.backbone).__name__} model cannot be adapted to a voice")
        voice = self._own(
            reference if isinstance(reference, Voice) else Voice.read(reference, self._analysis)
        )
        style = self._prepare(voice)[1]
        if not adapt or voice.adaptation:
            return voice
        with torch.enable_grad():
            changes = {
                k: v.cpu().half() for k, v in self.backbone.adapt(self._reference(voice), style).items()
            }
        return replace(voice, adaptation=changes, adapted_from=self._checksum)

    @torch.no_grad()
    def convert(
        self,
        source: Audio,
        voice: VoiceLike,
        *,
        seed: int = 0,
        pitch_shift: float = 0.0,
        keep_pitch: bool = False,
        speed: float = 1.0,
        blend: VoiceLike | None = None,
        blend_weight: float = 0.5,
        rate: int = SAMPLE_RATE,
        progress: Progress = False,
        **sampling: Any,
    ) -> Wave:
        """Say `source` in `voice`, with the source's duration and loudness.

        Args:
            source: A path, or (samples, rate).
            voice: A `Voice`, or anything that `voice` takes.
            seed: The same seed gives the same result on the same machine.
            pitch_shift: Semitones to add.
            keep_pitch: Keep the source's pitch instead of moving it to the voice's range.
            speed: Speaking rate; 2 halves the duration.
            blend: A second voice to mix in.
            blend_weight: Its share, from 0 to 1.
            rate: Of the result. `output_rate` keeps all that the vocoder makes.
            progress: Show a bar for a long source, or tell a function the share that is done.
            sampling: Any of `diffusion.sampling.Sampling`, such as `steps`. By default the model's.
        """
        how = self.backbone.sampling.changed(**sampling)
        self.backbone.check(how)
        reads_pitch = self.vocoder.needs_pitch or self.backbone.needs_pitch
        check_controls(pitch_shift, keep_pitch, speed, rate, reads_pitch)
        require_range("blend weight", blend_weight, 0, 1)
        audio = SourceAudio.read(source, self.features.pitch_tracker)
        voices = [(self.voice(voice), 1.0)]
        if blend is not None:
            voices = [(voices[0][0], 1 - blend_weight), (self.voice(blend), blend_weight)]

        target = PitchRange.mix([(each.pitch, weight) for each, weight in voices])
        contour = steered(audio.contour, target, pitch_shift, keep_pitch)
        pitch = z_score(audio.contour, moments(audio.contour))
        generator = seeded(seed)

        def convert_chunk(wave: Tensor, frames: slice) -> Tensor:
            """(T, M + 8): the mel, and the contour that it is to be voiced with."""
            wave = wave.to(self.device)
            mel = log_mel(wave)
            content = self._content(wave) if self.backbone.needs_content else mel[:, :0]
            speech = self._speech(mel, content, pitch[frames], contour[frames], wave)
            if self.backbone.generates_pitch and not keep_pitch:
                hz = self._blend(
                    lambda b, s: b.generate_pitch(speech, s, how, generator)[..., 0].log(), voices, generator
                )
                speech = speech._replace(contour=transpose(with_hz(speech.contour, hz.exp()), pitch_shift))
            mel = self._blend(
                lambda backbone, style: backbone.convert(speech, style, how, generator), voices, generator
            )
            return torch.cat([quieten_pauses(mel[0], how.pause_db), speech.contour[0].flatten(1)], 1)

        converted = audio.map(convert_chunk, progress)
        del audio
        contour = converted.frames[:, N_MELS:].reshape(contour.shape)
        converted = replace(converted, frames=converted.frames[:, :N_MELS].contiguous())
        return converted.render(contour, self.vocoder, generator, speed, rate)

    def _blend(
        self,
        make: Callable[[Backbone[Any], Any], Tensor],
        voices: list[tuple[Voice, float]],
        generator: torch.Generator,
    ) -> Tensor:
        """The weighted mean of what is made for each voice, from the same noise."""
        state, terms = generator.get_state(), []
        for voice, weight in voices:
            generator.set_state(state)
            terms.append(weight * make(*self._prepare(voice)))
        return torch.stack(terms).sum(0)

    @torch.no_grad()
    def _content(self, wave: Tensor) -> Tensor:
        """(L,) -> (T, D)."""
        return self.encoder.encode(self.backbone.cleaned(wave[None].to(self.device))[0])

    def _speech(
        self, mel: Tensor, content: Tensor, pitch: Tensor, contour: Tensor, wave: Tensor | None
    ) -> Speech:
        """A batch of one, on the device."""
        mel, content, pitch, contour = (
            x[None].to(self.device, torch.float32) for x in (mel, content, pitch, contour)
        )
        wave = None if wave is None else wave[None].to(self.device, torch.float32)
        return Speech(mel, content, pitch, contour, full_mask(mel), wave)

    @torch.no_grad()
    def _prepare(self, voice: Voice) -> tuple[Backbone[Any], Any]:
        """The network that speaks a voice, and the voice's style."""
        if voice not in self._prepared:
            backbone = self.backbone.adapted(voice.adaptation) if voice.adaptation else self.backbone
            self._prepared[voice] = backbone, backbone.style(self._reference(voice))
        return self._prepared[voice]

    def _reference(self, voice: Voice) -> Speech:
        pitch = z_score(voice.contour, moments(voice.contour))
        return self._speech(voice.mel, voice.content, pitch, voice.contour, voice.wave)

    def _own(self, voice: Voice) -> Voice:
        """The voice with all that this model reads and, if it was adapted, adapted to this model."""
        complete = voice.serves(self._analysis)
        if complete and (not voice.adapted_from or voice.adapted_from == self._checksum):
            return voice
        if voice not in self._remade:
            log.info("The voice was made with another model, so it is made again for this one")
            plain = replace(voice, adaptation={}, adapted_from=None)
            if not complete:
                plain = plain.analysed_again(self._analysis, self.vocoder)
            self._remade[voice] = self.voice(
                plain, adapt=bool(voice.adaptation and self.backbone.adaptable())
            )
        return self._remade[voice]

    @property
    def _analysis(self) -> Analysis:
        encode = self._content if self.backbone.needs_content else None
        return Analysis(self.features, encode, self.backbone.needs_wave)

    @cached_property
    def _checksum(self) -> str:
        """Of the weights that adaptation changes."""
        return checksum(self.backbone.adaptable())

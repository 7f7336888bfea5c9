"""`VoiceConverter`: speech in, the same speech in another voice out."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from dddmvc import adaptation
from dddmvc.audio.decode import Audio
from dddmvc.audio.frames import SAMPLE_RATE, full_mask
from dddmvc.devices import Precision, choose_device, use_bfloat16
from dddmvc.diffusion.samplers import SamplerName
from dddmvc.errors import require_range
from dddmvc.features.content import ContentEncoder
from dddmvc.features.mel import log_mel, quieten_pauses
from dddmvc.features.pitch import PitchRange, moments, z_score
from dddmvc.files import PathLike
from dddmvc.model import DDDM, Sampling
from dddmvc.networks.layers import fold_weight_norm
from dddmvc.networks.priors import Speech
from dddmvc.networks.speaker import Style
from dddmvc.networks.vocoder import Vocoder
from dddmvc.networks.vqvae import PitchVQVAE
from dddmvc.source import Progress, Source, Wave, check_controls, seeded, steered
from dddmvc.voice import Voice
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
        self.bfloat16 = use_bfloat16(precision, self.device, model.dddm.bfloat16)
        self.features = model.dddm.features
        self.training_speakers = sorted(
            {*model.pitch.speakers, *model.vocoder.speakers, *model.dddm.speakers}
        )
        self.vqvae = model.pitch.frozen(PitchVQVAE).to(self.device)
        self.dddm = model.dddm.frozen(DDDM).to(self.device)
        self.vocoder = fold_weight_norm(model.vocoder.frozen(Vocoder)).to(self.device)
        for denoiser in self.dddm.denoisers:
            denoiser.specialise(self.bfloat16)
        self._prepared: WeakKeyDictionary[Voice, tuple[DDDM, Style]] = WeakKeyDictionary()
        self._remade: WeakKeyDictionary[Voice, Voice] = WeakKeyDictionary()

    @classmethod
    @torch.inference_mode(False)
    def from_pretrained(
        cls,
        model: PathLike = "compact",
        device: str | torch.device | None = None,
        precision: Precision = "auto",
    ) -> "VoiceConverter":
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
            adapt: Also fit the priors to it, which takes a few seconds. The model is not changed.
        """
        voice = self._own(
            reference
            if isinstance(reference, Voice)
            else Voice.read(reference, self.features, lambda: self.encoder)
        )
        style = self._prepare(voice)[1]
        if not adapt or voice.adaptation:
            return voice
        with torch.enable_grad():
            changes = adaptation.adapt(self.dddm, *self._reference(voice), style, self.bfloat16)
        return replace(voice, adaptation=changes, adapted_from=self._checksum)

    @torch.no_grad()
    def convert(
        self,
        source: Audio,
        voice: VoiceLike,
        *,
        steps: int | None = None,
        sampler: SamplerName | None = None,
        temperature: float | None = None,
        guidance: float | None = None,
        pause_db: float | None = None,
        seed: int = 0,
        pitch_shift: float = 0.0,
        keep_pitch: bool = False,
        speed: float = 1.0,
        blend: VoiceLike | None = None,
        blend_weight: float = 0.5,
        rate: int = SAMPLE_RATE,
        progress: Progress = False,
    ) -> Wave:
        """Say `source` in `voice`, with the source's duration and loudness.

        Args:
            source: A path, or (samples, rate).
            voice: A `Voice`, or anything that `voice` takes.
            steps: Diffusion steps; 0 gives the priors alone. By default the model's.
            sampler: `ml`, `em` or `pf`. By default the model's.
            temperature: Scales the diffusion's noise. By default the model's.
            guidance: Pushes the result away from an average voice. By default the model's.
            pause_db: Turns down the room noise in pauses. By default the model's.
            seed: The same seed gives the same result on the same machine.
            pitch_shift: Semitones to add.
            keep_pitch: Keep the source's pitch instead of moving it to the voice's range.
            speed: Speaking rate; 2 halves the duration.
            blend: A second voice to mix in.
            blend_weight: Its share, from 0 to 1.
            rate: Of the result. `output_rate` keeps all that the vocoder makes.
            progress: Show a bar for a long source, or tell a function the share that is done.
        """
        how = self.dddm.sampling.changed(
            steps=steps, sampler=sampler, temperature=temperature, guidance=guidance, pause_db=pause_db
        )
        reads_pitch = self.vocoder.needs_pitch or self.dddm.source_prior.needs_pitch
        check_controls(pitch_shift, keep_pitch, speed, rate, reads_pitch)
        require_range("blend weight", blend_weight, 0, 1)
        audio = Source.read(source, self.features.pitch_tracker)
        voices = [(self.voice(voice), 1.0)]
        if blend is not None:
            voices = [(voices[0][0], 1 - blend_weight), (self.voice(blend), blend_weight)]

        target = PitchRange.mix([(each.pitch, weight) for each, weight in voices])
        contour = steered(audio.contour, target, pitch_shift, keep_pitch)
        pitch = z_score(audio.contour, moments(audio.contour))
        generator = seeded(seed)

        def convert_chunk(wave: Tensor, frames: slice) -> Tensor:
            wave = wave[None].to(self.device)
            speech = self._speech(self.encoder(wave), pitch[frames], contour[frames])
            return self._mel(speech, log_mel(wave), voices, how, generator)

        converted = audio.map(convert_chunk, progress)
        del audio
        return converted.render(contour, self.vocoder, generator, speed, rate)

    def _mel(
        self,
        speech: Speech,
        source_mel: Tensor,
        voices: list[tuple[Voice, float]],
        how: Sampling,
        generator: torch.Generator,
    ) -> Tensor:
        """(T, M): the weighted mean of the conversions to each voice, which share their noise."""
        state, mel = generator.get_state(), torch.zeros_like(source_mel)
        for voice, weight in voices:
            dddm, style = self._prepare(voice)
            priors = dddm.priors(speech, style)
            generator.set_state(state)
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
                mel += weight * dddm.convert(priors, source_mel, style, speech, how, generator)
        return quieten_pauses(mel[0], how.pause_db)

    def _speech(self, content: Tensor, pitch: Tensor, contour: Tensor) -> Speech:
        mask = full_mask(content)
        return Speech(
            content, self.vqvae(pitch[None].to(self.device), mask), contour[None].to(self.device), mask
        )

    @torch.no_grad()
    def _prepare(self, voice: Voice) -> tuple[DDDM, Style]:
        """The network that speaks a voice, and the voice's style."""
        if voice not in self._prepared:
            dddm = adaptation.adaptable(self.dddm) if voice.adaptation else self.dddm
            for name, change in voice.adaptation.items():
                dddm.get_parameter(name).add_(change.to(self.device))
            self._prepared[voice] = dddm, dddm.style(*self._reference(voice))
        return self._prepared[voice]

    def _reference(self, voice: Voice) -> tuple[Tensor, Speech]:
        mel, content = (x[None].to(self.device, torch.float32) for x in (voice.mel, voice.content))
        speech = self._speech(content, z_score(voice.contour, moments(voice.contour)), voice.contour)
        return self.dddm.restored(mel, speech), speech

    def _own(self, voice: Voice) -> Voice:
        """The voice with this model's features and, if it was adapted, adapted to this model."""
        same_features = voice.features == self.features
        if same_features and (not voice.adapted_from or voice.adapted_from == self._checksum):
            return voice
        if voice not in self._remade:
            log.info("The voice was made with another model, so it is made again for this one")
            plain = replace(voice, adaptation={}, adapted_from=None)
            if not same_features:
                plain = plain.encoded_again(self.features, self.encoder, self.vocoder)
            self._remade[voice] = self.voice(plain, adapt=bool(voice.adaptation))
        return self._remade[voice]

    @cached_property
    def _checksum(self) -> str:
        """Of the weights that adaptation changes."""
        return checksum(adaptation.adapted_parameters(self.dddm))

# Diff-HierVC at its published size, with REWIND's speaker encoder. It is set up for LibriTTS, on GPUs.
data:
  features: {encoder: facebook/wav2vec2-xls-r-300m, block: 12, pitch_tracker: yaapt}
  validation_speakers: 10
trainer:
  precision: 32-true
  val_check_interval: 5000
  max_steps: 1000000
checkpoint_every: 2000

stages:
  vocoder:
    model:
      network: {class_path: HiFiGAN}
      discriminator: {width: 32}
      optimisation: {lr: 2.0e-4}
    data:
      batch_size: 16
      cropping: {frames: 32}

  diff-hiervc:
    model:
      network:
        speaker_encoder: {width: 256, attention_layers: 2, fusion: cross_attention}
        diff_pitch: {steps: 30}
        diff_voice:
          denoiser: {class_path: MaskedPriorUNet}
      optimisation: {lr: 5.0e-5}
    data:
      batch_size: 32
      cropping: {frames: 112, pitch_statistics: utterance}

# DDDM-VC at its published size, with REWIND's speaker encoder. It is set up for LibriTTS, on GPUs.
data:
  features:
    encoder: facebook/wav2vec2-xls-r-300m
    block: 12
    pitch_tracker: yaapt
  validation_speakers: 10
trainer:
  precision: 32-true
  val_check_interval: 5000
checkpoint_every: 2000

stages:
  pitch:
    model:
      network: {codes: 20}
      optimisation: {lr: 2.0e-4, ema_decay: 0.9}
    data:
      batch_size: 16
      cropping: {frames: 52}
    trainer: {max_steps: 100000}

  vocoder:
    model:
      network: {class_path: HiFiGAN}
      discriminator: {width: 32}
      optimisation: {lr: 2.0e-4}
    data:
      batch_size: 16
      cropping: {frames: 32}
    trainer: {max_steps: 1000000}

  dddm:
    model:
      network:
        speaker_encoder: {width: 256, attention_layers: 2, fusion: cross_attention}
        source_prior: {class_path: WaveNetSourcePrior}
        filter_prior: {class_path: WaveNetFilterPrior}
        source_denoiser: {class_path: UNet}
        filter_denoiser: {class_path: UNet}
      optimisation: {lr: 5.0e-5}
      mixup: 0.5
    data:
      batch_size: 32
      # No content is cached: every crop is perturbed and encoded on the GPU.
      # `variants: 4` caches four perturbed copies instead; docs/training.md has the disk cost.
      cropping: {frames: 112, variants: 0}
    trainer: {max_steps: 1000000}

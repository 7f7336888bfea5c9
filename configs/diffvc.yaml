# DiffVC at its published size, on the project's mel, with REWIND's speaker encoder in place of GE2E.
# With --data.alignments DIR, the average voice is that of phones. Without, it is that of the content's units.
data:
  features: {encoder: openai/whisper-base, block: 5, pitch_tracker: swiftf0}
  validation_speakers: 10
trainer:
  precision: 32-true
  val_check_interval: 5000
checkpoint_every: 2000

stages:
  average_voice:
    model:
      network: {units: 100}
      optimisation: &adam {lr: 5.0e-4, betas: [0.9, 0.999], weight_decay: 0.0, final_lr_ratio: 1.0, clip_norm: 1.0}
    data:
      batch_size: 128
      cropping: {frames: 128}
    trainer: {max_steps: 350000}

  vocoder:
    model:
      network: {class_path: HiFiGAN}
      discriminator: {width: 32}
      optimisation: {lr: 2.0e-4}
    data:
      batch_size: 16
      cropping: {frames: 32}
    trainer: {max_steps: 1000000}

  diffvc:
    model:
      network:
        speaker_encoder: {width: 256, attention_layers: 2, fusion: cross_attention}
        reference_block: {width: 128, time_width: 256}
        denoiser:
          class_path: UNet
          init_args: {width: 256, style_width: 384, condition_width: 128}
        steps: 30
      optimisation: {<<: *adam, lr: 1.0e-4}
    data:
      batch_size: 32
      cropping: {frames: 128, reference_frames: 128}
    trainer: {max_steps: 500000}

# The baselines' bundled vocoder:
# python -m linear_baselines train --config configs/linear-compact.yaml --data.root DIR
data:
  features:
    encoder: facebook/wav2vec2-base-960h
    block: 3
    pitch_tracker: swiftf0
  validation_speakers: 12
  recordings_per_speaker: 16

stages:
  vocoder:
    model:
      network:
        class_path: HarmonicNoiseVocoder
        init_args: {input_width: 768, width: 256, blocks: 4, postfilter: 0.2}
      frames: content
      resolutions: [[256, 64, 32], [512, 128, 64], [1024, 256, 128]]
      mel_weight: 1.0
      optimisation:
        lr: 2.0e-3
        betas: [0.9, 0.99]
        weight_decay: 0.02
        muon: true
        warmup_steps: 100
        decay_share: 0.6
        final_lr_ratio: 0.02
        clip_norm: 2.0
        ema_decay: 0.995
    data:
      batch_size: 24
      cropping: {frames: 40, content: true, balance_speakers: true}
    trainer: {max_steps: 4000, val_check_interval: 500}

# The baselines' bundled vocoder:
# python -m linear_baselines train --config configs/linear-compact.yaml --data.root DIR
data:
  features:
    encoder: facebook/wav2vec2-base-960h
    block: 3
    pitch_tracker: swiftf0
  validation_speakers: 20
  recordings_per_speaker: 16

stages:
  vocoder:
    model:
      network:
        class_path: GlottalVocoder
        init_args: {input_width: 768, sample_rate: 24000, width: 256, blocks: 4, fine_width: 96, fine_blocks: 1, clarity_db: 6.0}
      frames: content
      resolutions: [[96, 24, 16], [192, 48, 40], [768, 192, 128], [1536, 384, 160]]
      energy_score: true
      mel_weight: 1.0
      optimisation:
        lr: 2.0e-3
        betas: [0.9, 0.99]
        weight_decay: 0.02
        muon: true
        warmup_steps: 100
        decay_share: 0.7
        final_lr_ratio: 0.02
        clip_norm: 2.0
        ema_decay: 0.995
    data:
      batch_size: 10
      cropping: {frames: 24, content: true, balance_speakers: true, balance_exponent: 0.75}
    trainer: {max_steps: 5000, val_check_interval: 1000}

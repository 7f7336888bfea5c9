# The bundled model's recipe. It trains on a CPU.
data:
  features:
    encoder: facebook/wav2vec2-base-960h
    block: 8
    pitch_tracker: swiftf0
  validation_speakers: 80

stages:
  pitch:
    model:
      network: {codes: 20}
      optimisation: {lr: 2.0e-3, warmup_steps: 50, final_lr_ratio: 0.02, clip_norm: 1.0, ema_decay: 0.9}
    data:
      batch_size: 16
      cropping: {frames: 52, pitch_statistics: utterance}
    trainer: {max_steps: 1500, val_check_interval: 500, precision: 32-true}

  vocoder:
    model:
      network:
        class_path: GlottalVocoder
        init_args: {sample_rate: 24000, width: 320, blocks: 6, fine_width: 128, fine_blocks: 3, clicks: true, clarity_db: 6.0}
      resolutions: [[96, 24, 16], [192, 48, 40], [768, 192, 128], [1536, 384, 160]]
      energy_score: true
      mel_weight: 20.0
      optimisation: &muon
        lr: 1.2e-3
        betas: [0.8, 0.99]
        weight_decay: 0.02
        muon: true
        warmup_steps: 100
        decay_share: 0.7
        final_lr_ratio: 0.02
        clip_norm: 20.0
        ema_decay: 0.998
    data:
      batch_size: 8
      cropping: {frames: 32, balance_speakers: true, balance_exponent: 0.75}
    trainer: {max_steps: 11000, val_check_interval: 2000}

  dddm:
    model:
      network:
        restorer:
          class_path: Restorer
          init_args: {content_width: 0, width: 160, blocks: 6, noise_floor: -5.0, overshoot: 0.15}
        speaker_encoder: {width: 128, attention_layers: 2, fusion: cross_attention, dropout: 0.0}
        source_prior:
          class_path: ConvSourcePrior
          init_args: {width: 96, blocks: 2}
        filter_prior:
          class_path: ConvFilterPrior
          init_args: {width: 256, blocks: 5, attend_before: [1, 3]}
        source_denoiser: &denoiser
          class_path: ConvDenoiser
          init_args: {width: 128, blocks: 3}
        filter_denoiser: *denoiser
        calibration:
          class_path: Calibration
          init_args: {prior_widths: [96, 256], width: 256, trust: 1.5}
        preconditioned: true
        steps: 3
        sampler: ml
        temperature: 0.6
        guidance: 0.7
        exemplar_share: 0.3
        contrast: 0.25
      mixup: 0.15
      calibrate_every: 4
      damage: 0.3
      optimisation:
        <<: *muon
        lr: 2.0e-3
        betas: [0.9, 0.99]
        weight_decay: 0.05
        clip_norm: 2.0
        decay_share: 0.75
    data:
      batch_size: 16
      cropping:
        frames: 128
        reference_frames: 176
        content: true
        warp: 0.75
        balance_speakers: true
        pitch_statistics: utterance
    trainer: {max_steps: 8800, val_check_interval: 500}

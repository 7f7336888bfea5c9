# The bundled model's recipe.
data:
  features:
    encoder: openai/whisper-base
    block: 5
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
        init_args: {sample_rate: 24000, width: 384, blocks: 5, fine_width: 192, fine_blocks: 3}
      resolutions: [[96, 24, 16], [192, 48, 40], [768, 192, 128], [1536, 384, 160]]
      energy_score: true
      mel_weight: 20.0
      discriminator: {width: 32, n_ffts: [192, 512, 1280], exponent: 0.3}
      feature_weight: 0.0
      optimisation: &muon
        lr: 1.5e-3
        betas: [0.8, 0.99]
        weight_decay: 0.02
        muon: true
        warmup_steps: 100
        decay_share: 0.5
        final_lr_ratio: 0.02
        clip_norm: 20.0
        ema_decay: 0.998
    data:
      batch_size: 24
      cropping: {frames: 40, balance_speakers: true, balance_exponent: 0.75}
    trainer: {max_steps: 12000, val_check_interval: 1000}

  dddm:
    model:
      network:
        restorer:
          class_path: Restorer
          init_args: {width: 192, blocks: 4, style_width: 192, noise_floor: -6.7}
        speaker_encoder: {width: 192, attention_layers: 2, fusion: cross_attention, dropout: 0.0}
        source_prior:
          class_path: ConvSourcePrior
          init_args: {width: 128, blocks: 2, style_width: 192}
        filter_prior:
          class_path: ConvFilterPrior
          init_args: {width: 384, blocks: 7, attend_before: [1, 3, 5], style_width: 192}
        source_denoiser:
          class_path: ConvDenoiser
          init_args: {width: 128, blocks: 3, attend_before: [1], style_width: 192}
        filter_denoiser:
          class_path: ConvDenoiser
          init_args: {width: 320, blocks: 6, attend_before: [1, 3], style_width: 192, content_width: 512}  # Any but 0 becomes the encoder's.
        calibration:
          class_path: Calibration
          init_args: {prior_widths: [128, 384], width: 256, trust: 2.0}
        preconditioned: true
        steps: 6
        sampler: ml
        temperature: 0.6
        guidance: 0.7
      mixup: 0.15
      calibrate_every: 2
      damage: 0.4
      self_conversion: true
      content_dropout: 0.05
      optimisation:
        <<: *muon
        lr: 2.0e-3
        betas: [0.9, 0.99]
        weight_decay: 0.05
        decay_share: 0.75
        clip_norm: 2.0
    data:
      batch_size: 64
      cropping:
        frames: 160
        reference_frames: 320
        warp: 0.7
        balance_speakers: true
        balance_exponent: 0.75
        pitch_statistics: utterance
    trainer: {max_steps: 12000, val_check_interval: 1000}

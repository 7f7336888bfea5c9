# A larger DDDM for rough recordings and other languages. It needs a GPU, and no weights ship for it:
# --config compact --config robust --parts compact --data.root DIR
data:
  features: {encoder: openai/whisper-base, block: 4}

stages:
  dddm:
    model:
      network:
        restorer:
          class_path: Restorer
          init_args: {content_width: 512, width: 192, blocks: 4, style_width: 192, noise_floor: -6.7}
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
          init_args: {width: 320, blocks: 6, attend_before: [1, 3], style_width: 192, content_width: 512}
        calibration:
          class_path: Calibration
          init_args: {prior_widths: [128, 384], width: 256, trust: 2.0}
        exemplar_share: 0.0
        contrast: 0.0
      calibrate_every: 2
      damage: 0.4
      self_conversion: true
      content_dropout: 0.05
    data:
      batch_size: 64
      cropping:
        frames: 160
        reference_frames: 320
        content: false
        warp: 0.7
        balance_exponent: 0.75
    trainer: {max_steps: 12000, val_check_interval: 1000}

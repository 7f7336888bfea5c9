# An overlay on `compact`: a narrower DDDM and a short run, for comparisons on a CPU.
stages:
  dddm:
    model:
      network:
        calibration: null
        filter_prior:
          init_args: {width: 128, blocks: 4}
        source_denoiser: &denoiser
          init_args: {width: 96, blocks: 2}
        filter_denoiser: *denoiser
      optimisation: {lr: 4.0e-3, warmup_steps: 20, decay_share: 0.6}
    data:
      batch_size: 12
      cropping: {frames: 64, reference_frames: 96}
      validation_batches: 4
    trainer: {max_steps: 400, val_check_interval: 400, enable_progress_bar: false}

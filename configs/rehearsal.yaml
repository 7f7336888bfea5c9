# An overlay that takes two steps of every stage on two CPU processes, and saves nothing:
# --config paper --config rehearsal --data.root DIR
stages:
  pitch: &brief
    data: {batch_size: 1}
    trainer: {fast_dev_run: 2, accelerator: cpu, devices: 2, precision: 32-true}
  average_voice: *brief
  vocoder: *brief
  backbone: *brief

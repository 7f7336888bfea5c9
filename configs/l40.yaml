# An overlay for L40 and L40S cards: --config configs/paper.yaml --config configs/l40.yaml
data:
  workers: 8
tf32: true
trainer:
  benchmark: true  # cuDNN picks its kernels once, since every step has the same shapes.
  accelerator: cuda
  devices: auto
  precision: bf16-mixed
  strategy:
    class_path: lightning.pytorch.strategies.DDPStrategy
    dict_kwargs:
      broadcast_buffers: false  # Every rank computes the same ones.
      gradient_as_bucket_view: true

stages:
  pitch:
    trainer: {precision: 32-true}
  vocoder:
    data: {batch_size: 32}
  backbone:
    data: {batch_size: 32}

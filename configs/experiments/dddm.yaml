# What each piece of the diffusion does: sampling on the bundled model, structure on short equal runs.
base:
  protocol.limit: 10
runs:
  - name: bundled
  - {name: priors alone, system.steps: 0}
  - system.steps: [1, 2, 12, 30]
  - {name: no guidance, system.guidance: 0}
  - {name: 30 steps, system.steps: 30, system.sampler: [em, pf]}
  - &short {name: "short, two denoisers", train.config: "compact,experiments/budget/short", train.parts: compact}
  - {<<: *short, name: "short, priors alone", system.steps: 0}
  - {<<: *short, name: "short, one denoiser", train.model.network.source_denoiser: null}
  - {<<: *short, name: "short, no mixup", train.model.mixup: 0, system.guidance: 0}

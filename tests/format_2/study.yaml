title: One variant, on phantoms
bundle: auto_seg
settings:
  device: cpu
  amp: false
  epochs: 30
  learning_rate: 0.03
variants:
  narrow:
    network_def::channels: [8, 8]

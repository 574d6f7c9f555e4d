title: brats_mgf against MONAI's DynUNet and SegResNet
bundle: brats_mgf
folds: [0, 1, 2, 3, 4]
variants:
  default: {}
  DynUNet:
    configs: variants/dynunet.json
    network_def::deep_supervision: true
    network_def::deep_supr_num: 2
    drop_sequences: 0
    criterion::decay: 0.5
    criterion::mean: true
  SegResNet:
    configs: variants/segresnet_ds.json
    drop_sequences: 0
    criterion::decay: 0.5
    criterion::mean: true

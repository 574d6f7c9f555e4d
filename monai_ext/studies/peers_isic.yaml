title: isic_attention_unet against MONAI's DynUNet and SegResNet
bundle: isic_attention_unet
folds: [0, 1, 2, 3, 4]
variants:
  default: {}
  DynUNet:
    configs: variants/dynunet.json
    network_def::deep_supervision: true
    network_def::deep_supr_num: 2
  SegResNet:
    configs: variants/segresnet_ds.json

from monai_ext.config import open_bundle


def build_component(bundle, config_id, **overrides):
    """Return one component of a bundle's training config, by default for the data in the working directory."""
    overrides = {"dataset_dir": ".", "device": "cpu"} | overrides
    return open_bundle(bundle, **overrides).parser.get_parsed_content(config_id)

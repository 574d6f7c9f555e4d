"""The public data sets of the accuracy benchmarks. docs/benchmarks.md describes their files."""

import tarfile
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks.environment import BRATS, BUS, ISIC, LIVER
from monai_ext.io.nifti import write_nifti
from monai_ext.io.scan_reader import read_image


class PublicDataset(NamedTuple):
    """A data set's paths, relative to the data root, and the bundle that was designed for it, if any."""

    directory_name: str
    datalist_name: str | None = None
    dedicated_bundle: str | None = None

    def make_data_overrides(self, data_root):
        """Return the config overrides that select this data set."""
        overrides = {"dataset_dir": data_root / self.directory_name}
        if self.datalist_name:
            overrides["datalist"] = data_root / self.datalist_name
        return overrides


PUBLIC_DATASETS = {
    "hippocampus": PublicDataset("hippocampus", "hippocampus_folds.csv"),
    "hippocampus_pairs": PublicDataset("hippocampus", "hippocampus_pairs.csv"),
    "sarcoma_pet": PublicDataset("sarcoma_pet"),
    "sarcoma_mr": PublicDataset("sarcoma_mr"),
    "brats_thin": PublicDataset("brats_thin", dedicated_bundle=BRATS),
    "liver_small": PublicDataset("liver_small", "liver_small_groups.csv", dedicated_bundle=LIVER),
    "busi": PublicDataset("busi", dedicated_bundle=BUS),
    "isic": PublicDataset("isic", dedicated_bundle=ISIC),
}


def unpack_chaos(data_root, output_directory):
    """Extract the CHAOS CT series, convert its PNG masks to one NIfTI label, and return ``output_directory``."""
    with tarfile.open(data_root / "liver_dicom.tar.xz") as archive:
        archive.extractall(output_directory, filter="data")
    series_directory = next(output_directory.glob("*/DICOM_anon"))
    mask_paths = sorted(output_directory.glob("*/Ground/*.png"), reverse=True)  # they are numbered from the top slice
    mask_slices = [np.asarray(Image.open(path)).T > 0 for path in mask_paths]
    label = np.stack(mask_slices, -1).astype(np.uint8)
    write_nifti(series_directory.with_name("DICOM_anon_seg.nii.gz"), label, read_image(series_directory).grid)
    return output_directory

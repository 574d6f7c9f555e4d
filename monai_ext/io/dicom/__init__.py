"""Reading DICOM images, and the attributes of DICOM objects that are derived from them."""

"""DICOM files from pixel arrays, for synthetic data and for public sets that come as pictures."""

from io import BytesIO
from typing import Any

import imagecodecs
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate


def radiograph_dataset(pixels: NDArray[Any], patient_id: str, exam_id: str, *, inverted: bool = False) -> Dataset:
    """An uncompressed frontal chest CR of `pixels`, which are bone bright and either uint8 or 12 bits in uint16."""
    bits = 8 if pixels.itemsize == 1 else 12
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
    for tag in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        setattr(dataset, tag, uid.generate_uid(entropy_srcs=[tag, patient_id, exam_id]))
    dataset.PatientID = patient_id
    dataset.Modality = "CR"
    dataset.BodyPartExamined = "CHEST"
    dataset.ViewPosition = "AP"
    stored = (1 << bits) - 1 - pixels if inverted else pixels
    dataset.set_pixel_data(stored, "MONOCHROME1" if inverted else "MONOCHROME2", bits, generate_instance_uid=False)
    return dataset


def compress_lossless(dataset: Dataset) -> None:
    """Recode as JPEG lossless, the syntax in which most archives keep radiographs."""
    frame = imagecodecs.jpeg8_encode(dataset.pixel_array, lossless=True, predictor=1, bitspersample=dataset.BitsStored)
    set_frame(dataset, bytes(frame), uid.JPEGLosslessSV1)


def set_frame(dataset: Dataset, frame: bytes, syntax: uid.UID) -> None:
    dataset.PixelData = encapsulate([frame])
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax


def encoded(dataset: Dataset) -> bytes:
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()

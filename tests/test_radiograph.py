from io import BytesIO

import gdcm
import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import Dataset, uid
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from forewarn_models.phantom import chest_phantom
from forewarn_models.radiograph import RefusedImageError, preprocess
from forewarn_models.radiograph.writing import compress_lossless, encoded, radiograph_dataset, set_frame
from forewarn_schemas.recipe import Preprocessing

PIXELS = chest_phantom(np.random.default_rng(0), 0.5, 128, 128)
SAME_SIZE = Preprocessing(size=128)


def dataset(pixels=PIXELS, inverted=False, **tags):
    result = radiograph_dataset(pixels, "SECRET", "x", inverted=inverted)
    for tag, value in tags.items():
        if value is None:
            delattr(result, tag)
        else:
            setattr(result, tag, value)
    return result


def tensor(source):
    return preprocess(source if isinstance(source, bytes) else encoded(source), SAME_SIZE)


def normalised(values):
    return (values - values.min()) / np.ptp(values.astype(float)) * 65535


def refusal(source):
    with pytest.raises(RefusedImageError) as caught:
        tensor(source)
    assert "SECRET" not in str(caught.value)
    return caught.value.reason


def by_gdcm(syntax, folder):
    source, target = folder / "in.dcm", folder / "out.dcm"
    dataset().save_as(source, enforce_file_format=True)
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(source))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.GetTSType(str(syntax))))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(target))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    assert pydicom.dcmread(target).file_meta.TransferSyntaxUID == syntax
    return target.read_bytes()


def picture(pixels, format, **options):
    buffer = BytesIO()
    Image.fromarray(pixels).save(buffer, format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.RLELossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_files_written_by_gdcm_give_the_same_tensor_and_half_of_one_gives_none(syntax, tmp_path):
    content = by_gdcm(syntax, tmp_path)
    assert np.array_equal(tensor(content), tensor(dataset()))
    assert refusal(content[: len(content) // 2]) == "cut_short"


def test_every_other_encoding_of_an_image_gives_the_same_tensor():
    deflated, htj2k, signed = dataset(), dataset(), dataset(RescaleSlope=2, RescaleIntercept=-7)
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    set_frame(htj2k, bytes(imagecodecs.htj2k_encode(PIXELS, reversible=True)), uid.HTJ2KLossless)
    signed.set_pixel_data(PIXELS.astype(np.int16) - 2048, "MONOCHROME2", 12)
    padded = dataset(np.pad(PIXELS, [(5, 9), (20, 3)], constant_values=4095))
    padded.add_new("PixelPaddingValue", "US", 4095)
    encodings = [
        deflated,
        htj2k,
        signed,
        padded,
        dataset(inverted=True),
        dataset(inverted=True, PresentationLUTShape="INVERSE"),
        dataset(PixelData=(PIXELS | 0x8000).tobytes()),
        dataset(np.pad(PIXELS, [(30, 2), (0, 11)])),
        dataset(ViewPosition=None, BodyPartExamined=None),
        picture(PIXELS * 16, "PNG"),
    ]
    assert np.abs(tensor(dataset()) - normalised(PIXELS)).max() <= 0.5
    assert [np.array_equal(tensor(encoding), tensor(dataset())) for encoding in encodings] == [True] * len(encodings)


def test_lossy_files_come_close():
    eight_bit = (PIXELS >> 4).astype(np.uint8)
    extended = dataset()
    set_frame(extended, bytes(imagecodecs.jpeg8_encode(PIXELS, level=98, bitspersample=12)), uid.JPEGExtended12Bit)
    for source in (extended, picture(eight_bit, "JPEG", quality=98), picture(np.dstack([eight_bit] * 3), "PNG")):
        assert np.abs(tensor(source) - normalised(PIXELS)).mean() < 0.01 * 65535


@given(
    st.integers(1200, 2400),
    st.integers(2500, 6000),
    st.sampled_from(["LINEAR", "LINEAR_EXACT", "SIGMOID"]),
    st.sampled_from([1, 1.25]),
    st.booleans(),
)
def test_windowing_agrees_with_pydicom(centre, width, function, slope, inverted):
    tags = {"WindowCenter": centre, "WindowWidth": width + 2000, "VOILUTFunction": function}
    source = dataset(inverted=inverted, RescaleSlope=slope, RescaleIntercept=-100, **tags)
    shown = apply_voi_lut(apply_modality_lut(source.pixel_array, source), source)
    expected = normalised(-shown if inverted else shown)
    if expected[[0, -1]].max(axis=1).min() > 0 and expected[:, [0, -1]].max(axis=0).min() > 0:  # no black border
        assert np.abs(tensor(source) - expected).max() <= 1


def test_a_table_and_a_window_are_not_both_applied():
    table = np.rint(np.sqrt(np.arange(4096) / 4095) * 65535).astype("<u2")
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [4096, 0, 16])
    item.add_new("LUTData", "OW", table.tobytes())
    source = dataset(VOILUTSequence=[item], WindowCenter=2000, WindowWidth=500)
    assert np.abs(tensor(source) - normalised(table[PIXELS])).max() <= 1


def test_the_centre_is_cropped_and_never_stretched():
    wide = np.hstack([PIXELS[:, 40:60], PIXELS, PIXELS[:, 40:60]])
    assert np.array_equal(tensor(dataset(wide)), tensor(dataset()))


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"ViewPosition": "LL"}, "not_frontal"),
        ({"ViewPosition": None, "SeriesDescription": "Chest lateral"}, "not_frontal"),
        ({"BodyPartExamined": "KNEE"}, "other_body_part"),
        ({"Modality": "CT"}, "other_modality"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "for_processing"),
        ({"PresentationLUTShape": "INVERSE"}, "contradictory"),
        ({"Rows": 100}, "contradictory"),
        ({"WindowCenter": 2000, "WindowWidth": 0}, "contradictory"),
        ({"WindowCenter": 20000, "WindowWidth": 10}, "flat"),
        ({"PixelData": bytes(PIXELS.nbytes)}, "flat"),
        ({"NumberOfFrames": 2}, "multi_frame"),
        ({"Rows": 60000, "Columns": 60000}, "too_large"),
    ],
)
def test_an_image_out_of_scope_gets_a_reason(tags, reason):
    assert refusal(dataset(**tags)) == reason


def test_a_jpeg_stream_cut_inside_a_whole_file_is_refused():
    source = dataset()
    compress_lossless(source)
    frame = next(pydicom.encaps.generate_frames(source.PixelData, number_of_frames=1))
    for ending in (b"", b"\xff\xd9"):
        set_frame(source, frame[: len(frame) // 4 * 2] + ending, uid.JPEGLosslessSV1)
        assert refusal(source) in ("cut_short", "contradictory")


def test_other_files_get_a_reason():
    colour = np.random.default_rng(0).integers(0, 255, (64, 64, 3), dtype=np.uint8)
    files = (b"", b"SECRET report", picture(PIXELS, "PNG")[:4000], picture(colour, "PNG"))
    assert [refusal(file) for file in files] == ["cut_short", "unreadable", "cut_short", "not_greyscale"]


def test_real_files_from_other_scanners(shared):
    files = {path.stem: path.read_bytes() for path in (shared / "data" / "dicom").rglob("*.dcm")}
    for name in ("RG1_J2KI", "nih_cxr14_dx"):
        image = tensor(files[name])
        assert image[40:90, 58:70].mean() > 1.2 * image[40:70, 30:45].mean()  # the spine is brighter than a lung
    assert refusal(files["RG3_J2KI"]) == "other_body_part"

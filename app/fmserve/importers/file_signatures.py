"""Telling from its first bytes that a file is not what the user called it, so that the message can say what it is."""

import re

from fmserve.errors import InputError
from fmserve.files import Stream

PYTORCH_PICKLE = (
    "this is a PyTorch pickle, and loading a pickle can run code. Where you trust it, convert it with these lines, "
    "and give the result to `fmserve import torchfm`, `deepctr` or `fuxictr`:\n"
    "    import torch, safetensors.torch\n"
    "    saved = torch.load(PATH, map_location='cpu', weights_only=False)\n"
    "    state = saved.state_dict() if isinstance(saved, torch.nn.Module) else saved\n"
    "    safetensors.torch.save_file({key: value.clone() for key, value in state.items()}, 'model.safetensors')"
)
_PICKLE = (
    "this is a pickle, and loading a pickle can run code. Where you trust it, load it yourself, save its weights "
    "with numpy.savez(path, w0=w0, w=w, V=V), and use `fmserve import npz`"
)

LIBFFM_TEXT = rb"(\xef\xbb\xbf)?n \d+\s+m "
# The first pattern that matches decides. Each leads to a format or to a refusal.
_FORMATS = {
    rb"(\xef\xbb\xbf)?#(global bias|unary interactions|pairwise interactions)": "libfm",
    rb"(\xef\xbb\xbf)?bias: |[\x02\x03\x06]\0{7}(fm|ffm|linear)": "xlearn",
    rb"(\xef\xbb\xbf)?bias [-\d]|\x01\0{7}[\x04\x08]\0{7}": "alphafm",
    rb".{3}\0{5}\{\"": "torchfm",  # Or another state dict: its reader knows the others' keys.
    rb"PK\x03\x04(?!.{26}[\w .-]*/data\.pkl)": "npz",
    LIBFFM_TEXT: "libffm",
    # Its binary file has no magic number: n, then few fields, a small k and a flag, none of the counts 0.
    rb"(?!\0{4}).{4}(?!\0\0)..\0\0(?!\0\0).[\0-\x0f]\0\0[\0\x01]": "libffm",
}
_REFUSALS = {
    rb"\Z": "byte 0: the file is empty",
    rb"PK\x03\x04|\x80\x02\x8a\x0al\xfc\x9cF": PYTORCH_PICKLE,
    rb"\x89HDF": "this is an HDF5 file, as Keras saves. Of DeepCTR's models, only DeepCTR-Torch's are imported",
    rb"\x80[\x02-\x05]|\([dl]p\d|c[\w.]+\n\w+\n": _PICKLE,
    rb"PAR1": "this is a Parquet file. Give `fmserve import spark` the whole folder that Spark saved",
    rb"\x93NUMPY": "this is a single array. Save all three with numpy.savez(path, w0=w0, w=w, V=V)",
}


def expect_format(stream: Stream, expected: str) -> None:
    """A file that looks like nothing known passes, since its reader can name the place where it goes wrong."""
    head = stream.peek(512)[:512]
    for pattern, found in _FORMATS.items():
        if re.match(pattern, head, re.DOTALL):
            if found != expected and not (found == "torchfm" and expected in ("deepctr", "fuxictr")):
                command = f"`fmserve import {found}`" + (" or `deepctr`" if found == "torchfm" else "")
                raise InputError(f"this file is in the format {found}, not {expected}. Use {command}")
            return
    for pattern, refusal in _REFUSALS.items():
        if re.match(pattern, head, re.DOTALL):
            raise InputError(refusal)

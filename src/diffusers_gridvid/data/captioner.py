"""Writes captions for clips that have none, with an image captioner from transformers."""

from itertools import islice
from pathlib import Path

import torch
from tqdm.auto import tqdm
from transformers import AutoModelForImageTextToText, AutoProcessor

from ..devices import best_dtype
from ..media.files import replacing
from ..media.read import VideoError, read_video
from .sources import find_uncaptioned
from .tables import tidy

_REQUEST = "Describe the subject, the action and the setting in one short sentence."
_MOST_TOKENS, _MOST_SECONDS, _LONGEST_SIDE = 48, 10, 512


def write_captions(data: Path, model: str, device: torch.device) -> None:
    """A .txt beside each uncaptioned clip in `data`, from one of its frames. No caption is ever replaced."""
    files = list(find_uncaptioned(data))
    if not files:
        return
    try:
        processor = AutoProcessor.from_pretrained(model, trust_remote_code=False)
        network = AutoModelForImageTextToText.from_pretrained(
            model, dtype=best_dtype(device), use_safetensors=True, trust_remote_code=False
        ).to(device)
    except (OSError, ValueError, ImportError) as error:
        reason = str(error).strip().splitlines()[0]
        raise ValueError(f"{model} cannot be loaded as an image captioner: {reason}") from error
    prompt, written = None, 0
    if processor.chat_template:  # The others caption a picture unasked.
        content = [{"type": "image"}, {"type": "text", "text": _REQUEST}]
        prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    if hasattr(processor.image_processor, "do_image_splitting"):  # Tiles of a small frame cost much and add nothing.
        processor.image_processor.do_image_splitting = False
    for file in tqdm(files, "captions", unit=" clips", mininterval=1):
        sidecar = file.with_suffix(".txt")
        if sidecar.exists() and sidecar.read_bytes().strip():  # Another clip has the same stem.
            continue
        try:
            frames = list(islice(read_video(file, 1), _MOST_SECONDS))
        except VideoError:  # It is named when the clips are prepared.
            continue
        frame = frames[len(frames) // 2]
        frame.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        inputs = processor(images=[frame], text=prompt, return_tensors="pt").to(device, network.dtype)
        tokens = network.generate(**inputs, max_new_tokens=_MOST_TOKENS, do_sample=False)[0]
        answer = tokens[inputs["input_ids"].shape[1] :] if prompt and not network.config.is_encoder_decoder else tokens
        with replacing(sidecar) as draft:
            draft.write_text(tidy(processor.decode(answer, skip_special_tokens=True)) + "\n", encoding="utf-8")
        written += 1
    print(f"{model} wrote {written:,} captions, each in a .txt beside its clip. It saw one frame: add the motion.")

"""The feature networks behind the metrics. One that cannot be had is reported, and never replaced by another."""

import string
from dataclasses import dataclass, field
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoTokenizer, PreTrainedTokenizerFast

from ..data.clip import file_identity
from ..devices import best_dtype

# A source is a path, or REPO@REVISION on the Hub. I3D and C3D are ONNX files, REPO@REVISION:FILE on the Hub. They
# have no default, because their usual releases are pickles.
DEFAULT_SOURCES: dict[str, str | None] = {
    "dino": "facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "siglip": "google/siglip-base-patch16-224@7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    # Its main branch holds only pickles. This revision appears to add safetensors, but has not been tried.
    "clip": "openai/clip-vit-base-patch32@c237dc49a33fc61debc9276459120b7eac67e7ef",
    "i3d": None,
    "c3d": None,
}
BLOCK_FRAMES = 16
"""What I3D and C3D see at once."""
_SIGLIP_TOKENS = 64
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_OPENAI = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def square(frames: torch.Tensor, side: int, mode: str = "bicubic") -> torch.Tensor:
    """The centre square of `(F, C, H, W)`, at `side` pixels."""
    height, width = frames.shape[2:]
    short = min(height, width)
    centre = frames.narrow(2, (height - short) // 2, short).narrow(3, (width - short) // 2, short)
    return _squeeze(centre, side, mode)


def _squeeze(frames: torch.Tensor, side: int, mode: str = "bicubic") -> torch.Tensor:
    return torch.nn.functional.interpolate(frames, (side, side), mode=mode, antialias=True).clamp(0, 1)


class _ImageNetwork:
    _statistics: tuple[tuple[float, ...], ...]

    def __init__(self, source: str, device: torch.device) -> None:
        name, _, revision = (source, "", "") if Path(source).exists() else source.partition("@")
        self.location = {"pretrained_model_name_or_path": name, "revision": revision or None}
        dtype = best_dtype(device) if device.type == "cpu" else torch.float32
        self.model = AutoModel.from_pretrained(**self.location, dtype=dtype, use_safetensors=True).to(device)

    def _inputs(self, frames: torch.Tensor) -> torch.Tensor:
        mean, spread = (torch.tensor(values).view(3, 1, 1) for values in self._statistics)
        return ((square(frames, 224) - mean) / spread).to(self.model.device, self.model.dtype)


class Dino(_ImageNetwork):
    """DINOv2, which says how alike two pictures look."""

    _statistics = _IMAGENET

    @torch.no_grad()
    def tokens(self, frames: torch.Tensor) -> torch.Tensor:
        """`(F, tokens, width)`: the whole frame's feature, then each patch's."""
        return self.model(self._inputs(frames)).last_hidden_state.float().cpu()

    def distance(self, tokens: torch.Tensor, truth: torch.Tensor) -> float:
        """The mean cosine distance between patches in the same place."""
        return 1 - torch.cosine_similarity(tokens[:, 1:], truth[:, 1:], dim=-1).mean().item()


class ClipNetwork(_ImageNetwork):
    """OpenAI's CLIP, for the paper's CLIPSIM."""

    _statistics = _OPENAI

    def __init__(self, source: str, device: torch.device) -> None:
        super().__init__(source, device)
        self.tokenizer = AutoTokenizer.from_pretrained(**self.location)

    @torch.no_grad()
    def similarity(self, frames: torch.Tensor, caption: str) -> torch.Tensor:
        """Each frame's cosine similarity to `caption`."""
        text = self.tokenizer([caption], truncation=True, return_tensors="pt").to(self.model.device)
        output = self.model(**text, pixel_values=self._inputs(frames))
        return torch.cosine_similarity(output.image_embeds.float(), output.text_embeds.float()).cpu()


class Siglip(_ImageNetwork):
    """SigLIP, which places pictures and captions in one space. Its embeddings are given at unit length."""

    def __init__(self, source: str, device: torch.device) -> None:
        super().__init__(source, device)
        # From tokenizer.json, because SigLIP's own tokenizer class needs the sentencepiece package.
        self.tokenizer = PreTrainedTokenizerFast.from_pretrained(**self.location)

    def _inputs(self, frames: torch.Tensor) -> torch.Tensor:
        """It was trained on whole pictures, squeezed to a square, from -1 to 1."""
        side = self.model.config.vision_config.image_size
        return (_squeeze(frames, side) * 2 - 1).to(self.model.device, self.model.dtype)

    @torch.no_grad()
    def embed_frames(self, frames: torch.Tensor) -> torch.Tensor:
        pooled = self.model.vision_model(pixel_values=self._inputs(frames)).pooler_output
        return torch.nn.functional.normalize(pooled.float()).cpu()

    @torch.no_grad()
    def embed_caption(self, caption: str) -> torch.Tensor:
        """It was trained without punctuation, padded to 64 tokens, and with no attention mask."""
        plain = caption.lower().translate(str.maketrans("", "", string.punctuation))
        text = self.tokenizer(
            [plain], padding="max_length", truncation=True, max_length=_SIGLIP_TOKENS, return_tensors="pt"
        )
        pooled = self.model.text_model(input_ids=text.input_ids.to(self.model.device)).pooler_output
        return torch.nn.functional.normalize(pooled.float()).cpu()


class VideoClassifier:
    """An ONNX graph from `(1, 3, 16, side, side)`, RGB from -1 to 1, to logits."""

    def __init__(self, source: str, side: int, classes: int) -> None:
        import onnxruntime

        if not Path(source).exists() and "@" in source:
            repo, _, rest = source.partition("@")
            revision, _, file = rest.partition(":")
            source = hf_hub_download(repo, file, revision=revision)
        if not Path(source).is_file() or not source.endswith(".onnx"):
            raise ValueError(f"{source} is not an .onnx file.")
        self.session, self.side = onnxruntime.InferenceSession(source), side
        if (found := self(torch.zeros(BLOCK_FRAMES, 3, side, side)).shape[1]) != classes:
            raise ValueError(f"{source} gives {found} logits, not {classes}.")

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        video = square(frames, self.side, "bilinear").transpose(0, 1)[None] * 2 - 1
        return torch.from_numpy(self.session.run(None, {self.session.get_inputs()[0].name: video.numpy()})[0])


@dataclass
class Networks:
    """The networks that one evaluation has."""

    dino: Dino | None = None
    siglip: Siglip | None = None
    clip: ClipNetwork | None = None
    i3d: VideoClassifier | None = None
    c3d: VideoClassifier | None = None
    sources: dict[str, str] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    """Why each of the others was not loaded."""
    identities: list[str] = field(default_factory=list)
    """These change when the weights in a local source do."""

    @classmethod
    def load(cls, chosen: dict[str, str], device: torch.device) -> Networks:
        """`chosen` overrides the default sources, and "none" turns one off. A chosen source must load."""
        loaders = {
            "dino": lambda source: Dino(source, device),
            "siglip": lambda source: Siglip(source, device),
            "clip": lambda source: ClipNetwork(source, device),
            "i3d": lambda source: VideoClassifier(source, side=224, classes=400),
            "c3d": lambda source: VideoClassifier(source, side=112, classes=101),
        }
        networks = cls()
        for name, default in DEFAULT_SOURCES.items():
            source = chosen.get(name, default)
            if source is None or source == "none":
                networks.missing[name] = f"no {name} network was given (--{name})"
                continue
            try:
                setattr(networks, name, loaders[name](source))
            except OSError:
                if name in chosen:
                    raise
                repo = source.partition("@")[0]
                networks.missing[name] = f"{repo} could not be loaded as safetensors (--{name} takes a folder)"
                continue
            networks.sources[name] = source
            files = [Path(source), *sorted(Path(source).glob("*"))]
            networks.identities += [file_identity(file) for file in files if file.is_file()]
        return networks

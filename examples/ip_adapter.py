"""Let a picture steer the key frames.

For an SD 1.5 fine-tune: pipe.load_ip_adapter("h94/IP-Adapter", "models", "ip-adapter_sd15.safetensors")
None ships for the starter, so this one is made on the spot and changes nothing. benchmarks/add_ons.py trains one.
"""

import torch
from transformers import CLIPImageProcessorPil, CLIPVisionConfig, CLIPVisionModelWithProjection

from diffusers_gridvid import load_pipeline, write_video

pipe = load_pipeline(dtype=torch.float32)
picture = pipe("a car moving left at sunset", 1).frames[0][0]

config = CLIPVisionConfig(hidden_size=48, num_hidden_layers=1, projection_dim=64)
encoder = CLIPVisionModelWithProjection(config).to(pipe.device)
pipe.register_modules(image_encoder=encoder, feature_extractor=CLIPImageProcessorPil())
projection = {"proj.weight": (256, 64), "proj.bias": (256,), "norm.weight": (64,), "norm.bias": (64,)}
weights = {
    "image_proj": {name: torch.zeros(shape) for name, shape in projection.items()},
    "ip_adapter": {f"1.to_{part}_ip.weight": torch.zeros(176, 64) for part in "kv"},
}
pipe.load_ip_adapter(weights, None, None, image_encoder_folder=None)

write_video(pipe.stream("a turtle moving right at sunset", ip_adapter_image=picture), "ip-adapter.mp4", overwrite=True)

"""Trains a small add-on of each kind for the starter's key UNet, and draws with them through `gridvid generate`.

python benchmarks/add_ons.py FOLDER [lora] [embedding] [controlnet] [ip-adapter]

Each is saved as diffusers saves it, and leaves a video named after it in FOLDER.
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from accelerate import Accelerator
from common import MIXED_PRECISION, gridvid, report, seeded
from diffusers import ControlNetModel, DDPMScheduler
from peft import LoraConfig
from peft.utils import get_peft_model_state_dict
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from transformers import CLIPImageProcessorPil, CLIPVisionConfig, CLIPVisionModelWithProjection

from diffusers_gridvid import load_pipeline, read_video, write_video
from diffusers_gridvid.engine.frames import stack_frames, to_signal
from diffusers_gridvid.sprites.judge import SpriteJudge
from diffusers_gridvid.sprites.takes import Take, opening_take
from diffusers_gridvid.sprites.vocabulary import MOTIONS, SCENES
from diffusers_gridvid.sprites.world import SpriteWorld
from diffusers_gridvid.training.config import Budget, build_config
from diffusers_gridvid.training.trainer import Task, Trainer

FOLDER, WORLD, KEYS = Path(sys.argv[1]), SpriteWorld.from_emoji(), (0, 9, 18, 27)


class AddOnTask(Task):
    """The loss at heavy noise of the starter's two passes: the first cell alone, and the grid that holds it.

    `example` gives a prompt, four frames, and what `predict` also takes.
    """

    def __init__(self, pipe, networks, example, predict, pure_share=0.2):
        super().__init__()
        self.pure_share = pure_share
        self.networks, self.example, self.predict = torch.nn.ModuleList(networks), example, predict
        self.codec, self.embed = pipe.make_codec(), pipe.embed
        self.schedule = DDPMScheduler.from_config(pipe.scheduler.config)

    def timestep(self, rng):
        return 999 if rng.random() < self.pure_share else int(1000 * rng.random() ** 0.4)

    def draw(self, size, rng, progress):
        prompts, frames, extras = zip(*(self.example(rng) for _ in range(size)), strict=True)
        count = rng.choice((1, 1, len(KEYS)))
        return {
            "prompts": list(prompts),
            "pixels": to_signal(torch.stack([stack_frames(cells[:count]) for cells in frames], dim=1)),
            "extras": torch.stack(extras) if extras[0] is not None else None,
            "timesteps": torch.tensor([self.timestep(rng) for _ in range(size)]),
            "noise": torch.randn(size, *self.codec.grid_shape, generator=seeded(rng.getrandbits(63))),
        }

    def forward(self, prompts, pixels, extras, timesteps, noise):
        with torch.no_grad():
            clean = self.codec.to_grid(torch.stack([self.codec.encode(cell) for cell in pixels]))
        noise = noise[..., : clean.shape[2], : clean.shape[3]]
        held = torch.zeros_like(clean, dtype=torch.bool)
        if len(pixels) > 1:
            held[..., : clean.shape[2] // 2, : clean.shape[3] // 2] = True
        noisy = torch.where(held, clean, self.schedule.add_noise(clean, noise, timesteps))
        velocity = self.predict((noisy, timesteps, self.embed(prompts).states), extras).sample.float()
        return (velocity - self.schedule.get_velocity(clean, noise, timesteps))[~held].square().mean()


def frozen_starter():
    pipe = load_pipeline(device="cpu", dtype=torch.float32).to(ACCELERATOR.device)
    for part in (pipe.unet, pipe.vae, pipe.text_encoder):
        part.requires_grad_(False)
    pipe.unet.conv_in.register_forward_hook(lambda *call: call[-1].requires_grad_())  # See `choose_trainable`.
    return pipe


def fit(name, task, steps, rate, optimizer="muon"):
    config = build_config(["fast", "small"], {"base": "starter", "ema_decay": 0, "optimizer": optimizer})
    stage = Budget(steps=steps, batch_size=8, learning_rate=rate)
    Trainer(task, stage, config, ACCELERATOR, FOLDER / "training" / f"{name}.safetensors").run()


def save(weights, path):
    save_file({key: weight.detach().cpu().contiguous() for key, weight in weights.items()}, path)
    return path


def any_take(rng, subjects):
    return opening_take(rng.choice(subjects), rng.choice(list(MOTIONS)), rng.choice(list(SCENES)), rng)


def key_frames(take):
    return [WORLD.render(take, frame) for frame in KEYS]


def lora():
    """Teaches one path, whatever the seed: along the ground."""
    pipe = frozen_starter()
    pipe.unet.add_adapter(LoraConfig(r=8, lora_alpha=8, target_modules=["conv1", "conv2", "time_emb_proj"]))

    def example(rng):
        take = Take("fox", "left", rng.choice(list(SCENES)), x=88, y=88)
        return take.caption(), key_frames(take), None

    fit("lora", AddOnTask(pipe, [pipe.unet], example, lambda inputs, _: pipe.unet(*inputs)), 200, 3e-3, "adamw")
    weights = {f"unet.{key}": weight for key, weight in get_peft_model_state_dict(pipe.unet).items()}
    return ["a fox moving left in a meadow", "--lora", save(weights, FOLDER / "lora.safetensors")]


def embedding():
    """Learns a token from pictures of the panda."""
    pipe = frozen_starter()
    token = torch.nn.Embedding(1, pipe.text_encoder.config.hidden_size)
    token.weight.data = pipe.text_encoder.get_input_embeddings().weight.mean(0, keepdim=True)
    pipe.load_textual_inversion({"<pet>": token.weight[0].detach()})
    number = pipe.tokenizer.convert_tokens_to_ids("<pet>")
    pipe.text_encoder.get_input_embeddings().register_forward_hook(
        lambda _, inputs, output: torch.where(inputs[0][..., None] == number, token.weight, output)
    )

    def example(rng):
        take = any_take(rng, ["panda"])
        return take.caption().replace("panda", "<pet>"), key_frames(take), None

    fit("embedding", AddOnTask(pipe, [token], example, lambda inputs, _: pipe.unet(*inputs)), 150, 2e-2, "adamw")
    file = save({"<pet>": token.weight[0]}, FOLDER / "embedding.safetensors")
    return ["a <pet> moving right in the snow", "--embedding", file]


def spot(x, y):
    image = Image.new("RGB", (128, 128))
    ImageDraw.Draw(image).circle((x, y), 24, "white")
    return image


def controlnet():
    """Puts the subject where a white spot is."""
    pipe = frozen_starter()
    network = ControlNetModel.from_unet(  # Its time embedding cannot be as narrow as the starter's, so it starts anew.
        pipe.unet, conditioning_embedding_out_channels=(4, 8, 16, 32), load_weights_from_unet=False
    )

    def example(rng):
        take = Take(rng.choice(list(WORLD.tiles)), "left", rng.choice(list(SCENES)))
        takes = [replace(take, x=rng.randrange(40, 89, 8), y=rng.randrange(40, 89, 8)) for _ in KEYS]
        control = pipe.recipe.layout.pack(list(stack_frames(spot(t.x, t.y) for t in takes) / 255))
        return take.caption(), [WORLD.render(each, 0) for each in takes], control

    def predict(inputs, control):
        control = control[..., : 8 * inputs[0].shape[2], : 8 * inputs[0].shape[3]]  # The first cell may be alone.
        down, mid = network(*inputs, controlnet_cond=control, return_dict=False)
        return pipe.unet(*inputs, down_block_additional_residuals=down, mid_block_additional_residual=mid)

    fit("controlnet", AddOnTask(pipe, [network], example, predict), 600, 2e-3)
    network.save_pretrained(FOLDER / "controlnet")
    path = write_video([spot(x, 48) for x in (88, 72, 56, 72)], FOLDER / "control", overwrite=True)
    return ["a pumpkin moving left at night", "--controlnet", FOLDER / "controlnet", "--control", path]


def ip_adapter():
    """Takes the scene from a picture."""
    pipe, processor = frozen_starter(), CLIPImageProcessorPil()
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    encoder = CLIPVisionModelWithProjection(CLIPVisionConfig(**sizes, patch_size=56, projection_dim=32))
    width, inner = pipe.unet.config.cross_attention_dim, pipe.unet.config.block_out_channels[-1]
    projection = {"proj.weight": 0.1 * torch.randn(4 * width, 32), "proj.bias": torch.zeros(4 * width)}
    projection |= {"norm.weight": torch.ones(width), "norm.bias": torch.zeros(width)}
    adapter = {"1.to_k_ip.weight": 0.1 * torch.randn(inner, width), "1.to_v_ip.weight": torch.zeros(inner, width)}
    pipe.register_modules(image_encoder=encoder, feature_extractor=processor)
    pipe.load_ip_adapter({"image_proj": projection, "ip_adapter": adapter}, None, None, image_encoder_folder=None)
    projector = pipe.unet.encoder_hid_proj.image_projection_layers[0]
    attention = pipe.unet.mid_block.attentions[0].transformer_blocks[0].attn2.processor

    def example(rng):
        take = any_take(rng, list(WORLD.tiles))
        picture = WORLD.render(replace(any_take(rng, list(WORLD.tiles)), scene=take.scene), 9)
        return take.caption(scene=False), key_frames(take), processor(picture, return_tensors="pt").pixel_values[0]

    def predict(inputs, pictures):
        return pipe.unet(*inputs, added_cond_kwargs={"image_embeds": [encoder(pictures).image_embeds[:, None]]})

    networks = [part.requires_grad_() for part in (encoder, projector, attention)]
    # Mostly on pure noise: with any less, the grid itself gives the scene away.
    fit("ip-adapter", AddOnTask(pipe, networks, example, predict, pure_share=0.7), 400, 2e-2)
    encoder.save_pretrained(FOLDER / "image_encoder")
    weights = {f"image_proj.{key.replace('image_embeds', 'proj')}": w for key, w in projector.state_dict().items()}
    weights |= {f"ip_adapter.1.{key.replace('.0.', '.')}": w for key, w in attention.state_dict().items()}
    WORLD.render(Take("car", "left", "underwater"), 9).save(FOLDER / "picture.png")
    file = save(weights, FOLDER / "ip-adapter.safetensors")
    return ["a turtle moving right", "--ip-adapter", file, "--ip-adapter-image", FOLDER / "picture.png"]


ACCELERATOR = Accelerator(mixed_precision=MIXED_PRECISION)
CASES = {"lora": lora, "embedding": embedding, "controlnet": controlnet, "ip-adapter": ip_adapter}
for name in sys.argv[2:] or CASES:
    torch.manual_seed(0)
    video = FOLDER / f"{name}.mp4"
    status = gridvid("generate", *CASES[name](), "--seed", 0, "-o", video, "--overwrite").status
    keys = map(SpriteJudge(WORLD).sight, list(read_video(video))[::9])
    report(name, status=status, key_frames=[f"{key.subject} at {key.x},{key.y}, {key.scene}" for key in keys])

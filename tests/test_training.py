import json
import random
import shutil
import socket
import subprocess
import sys
from itertools import pairwise

import pytest
import torch
from accelerate import Accelerator
from diffusers import AutoencoderKL, DDIMScheduler
from miniatures import base_parts, grid_pipeline, moving_square, safety_parts, seeded, stock_pipeline
from PIL import Image
from safetensors.torch import save_file
from single_file import original_weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_runs import QUICK, SMALL, changed, weights

from diffusers_gridvid import STARTER, load_pipeline, write_video
from diffusers_gridvid.data.clip import Clip
from diffusers_gridvid.data.prepare import prepare
from diffusers_gridvid.pipelines.adapter import widen
from diffusers_gridvid.pipelines.parts import LATENT_SCALE_KEY
from diffusers_gridvid.training import state
from diffusers_gridvid.training.config import Budget, build_config, parse_setting
from diffusers_gridvid.training.examples import STILL_PATTERNS, Examples, Pattern, patterns_by_network
from diffusers_gridvid.training.state import State
from diffusers_gridvid.training.tasks.denoising import DenoisingTask
from diffusers_gridvid.training.tasks.distillation import DistillationTask


def test_a_widened_unet_starts_with_the_bases_output():
    unet, inputs = base_parts()["unet"], (torch.randn(1, 12, 8, 8), 500, torch.randn(1, 77, 16))
    before = unet(inputs[0][:, :4], *inputs[1:]).sample
    widen(unet, labelled=True)
    assert torch.allclose(before, unet(*inputs, class_labels=torch.tensor([1])).sample, atol=1e-5)


@pytest.mark.parametrize(
    "config", [{}, {"recipe": "paper"}, {"xl": True, "first_cell_first": True}], ids=["fast", "paper", "xl"]
)
def test_training_and_inference_build_the_same_inputs_for_every_pattern(config, tmp_path):
    pipe = grid_pipeline(**config)
    grid, budget = pipe.grid_config, Budget(steps=1, batch_size=1, learning_rate=1, caption_dropout=0, image_dropout=0)
    frames = moving_square(64, grid.size)
    vae = pipe.vae if pipe.recipe.codec_class.cells_are_latents else None
    shots = prepare(lambda: [Clip("a", "a cat", "", lambda fps: frames)], tmp_path, grid, vae, Accelerator()).training
    seen = []
    for unet in pipe.unets:
        unet.register_forward_pre_hook(lambda _, args, keywords: seen.append(keywords), with_kwargs=True)
    call = pipe._start_call("a cat", {"num_inference_steps": 1, "guidance_scale": 1})
    drawers = pipe.recipe.make_drawers(call, pipe._networks("default"))
    given = {number: call.given(frame) for number, frame in enumerate(frames)}
    from_the_start = random.Random(0)
    from_the_start.randrange = lambda *args: 0

    for network, patterns in patterns_by_network(pipe.recipe).items():
        stage = pipe.key_stage if network == "key" else pipe.interpolation_stage
        examples = Examples(shots, [Pattern(pattern.step, 1) for pattern in patterns])
        task, taken = (
            DenoisingTask(stage, examples, budget),
            [examples.take(p, from_the_start) for p in examples.patterns],
        )
        assert len(taken) == len(patterns)
        for cells in {len(example.cells) for example in taken}:
            grids = task._stack([example for example in taken if len(example.cells) == cells], random.Random(0))
            _, scored, training = task.inputs(grids)
            for row, step in enumerate(grids.steps):
                seen.clear()
                with torch.no_grad():
                    drawers[step.role].draw(step, given)
                inference = seen[0]
                assert inference["sample"].shape[1:] == training["sample"].shape[1:]
                # All but the noise: a window's extra channels, or a key grid's held cells. The cache is fp16.
                shown = [
                    sample[4:] if network != "key" else sample * ~scored[row]
                    for sample in (inference["sample"][-1], training["sample"][row])
                ]
                assert torch.allclose(*shown, rtol=2e-3, atol=1e-3) and shown[0].any() == bool(
                    step.known or step.previous
                )
                one, other = ({**keywords, **keywords["added_cond_kwargs"]} for keywords in (inference, training))
                for name in ("encoder_hidden_states", "class_labels", "text_embeds", "time_ids"):
                    assert one.get(name) is other.get(name) or torch.equal(one[name][-1], other[name][row]), name


def test_a_small_model_learns_in_a_given_vaes_latents_first_cell_first(train, stock_folder, tmp_path):
    arguments = "--vae", stock_folder / "vae", "--first-cell-first", "--batch-size", 6
    train(*arguments, base="scratch", size=["--width", 64, "--height", 48])
    assert not changed(weights("out", "vae"), weights(stock_folder, "vae"))
    assert not (tmp_path / "out/training/vae.safetensors").exists()
    pipe = load_pipeline("out")
    assert pipe.grid_config.first_cell_first and pipe.sampling().in_betweens == "mixed"
    assert pipe("a square", 5).frames[0][-1].size == (64, 48)
    assert "--base scratch" in train(*arguments, output="other", fails=True)


def test_a_tiny_model_learns_to_draw_its_clips(train, tmp_path):
    frame = Image.new("RGB", (32, 32), (30, 70, 220))
    write_video([frame] * 30, tmp_path / "data" / "blue.mp4")
    (tmp_path / "data" / "blue.txt").write_text("blue")
    scheduler = DDIMScheduler(
        beta_schedule="squaredcos_cap_v2", prediction_type="v_prediction", timestep_spacing="trailing"
    )
    stock_pipeline(vae=AutoencoderKL.from_pretrained(STARTER, subfolder="vae"), scheduler=scheduler).save_pretrained(
        "base"
    )

    def error(steps):
        train("--steps", steps, "--batch-size", 8, "--learning-rate", 0.02, data="data", base="base")
        options = {"in_betweens": "diffusion", "guidance_scale": 1, "interpolation_steps": 2, "generator": seeded()}
        pipe = load_pipeline("out", dtype=torch.float32)
        drawn, true = (pipe("blue", 10, output_type="latent", image=image, **options).frames for image in (None, frame))
        return (drawn - true[:, :, :1]).square().mean((0, 1, 3, 4)) / true[:, :, 0].square().mean()

    before, after = error(1), error(200)
    assert before.min() > 0.5 and after.max() < 0.1
    log = EventAccumulator("out/training/logs").Reload()
    for network in ("key", "interpolation"):
        losses = [event.value for event in log.Scalars(f"{network}/loss")]
        assert losses[-1] < losses[0] / 4


def test_distillation_asks_for_the_one_step_that_lands_where_the_guided_teacher_does(pipe, tmp_path):
    clips = [Clip("a", "a cat", "", lambda fps: moving_square(28))]
    shots = prepare(lambda: clips, tmp_path, pipe.grid_config, pipe.vae, Accelerator()).training
    teacher, examples = base_parts()["unet"], Examples(shots, patterns_by_network(pipe.recipe)["key"][:1])
    task = DistillationTask(pipe.key_stage, examples, Budget(steps=1, batch_size=1, learning_rate=1), teacher, 3)
    (grids,) = task.draw(1, random.Random(0), 0)["shapes"]
    grids = grids._replace(timesteps=torch.tensor([749]))
    start = latents = task.inputs(grids)[2]["sample"]
    ddim = DDIMScheduler.from_config(pipe.scheduler.config, timestep_spacing="trailing", clip_sample=False)
    with torch.no_grad():
        for now, then in pairwise([749, 687, 624, 562, 499]):
            plain, prompted = (teacher(latents, now, pipe.embed([text]).states).sample for text in ("", "a cat"))
            noise, kept = plain + 3 * (prompted - plain), ddim.alphas_cumprod[now]
            latents = ddim.add_noise((latents - (1 - kept).sqrt() * noise) / kept.sqrt(), noise, torch.tensor(then))
        ddim.set_timesteps(4)
        at_0, at_1 = (ddim.step(torch.full_like(start, output), 749, start).prev_sample for output in (0, 1))
        untrained = task([grids])
        pipe.unet.conv_out.register_forward_hook(lambda *_: (latents - at_0) / (at_1 - at_0))
        assert task([grids]) < 1e-4 * untrained


def test_from_a_folder_and_a_base_to_a_checkpoint(train, gridvid, tmp_path):
    stock_pipeline(**safety_parts(False)).save_pretrained("base")
    (tmp_path / "base" / "README.md").write_text("---\nlicense: creativeml-openrail-m\n---")
    settings = (
        "calibration_gaps=1",
        "presets.default.in_betweens=diffusion",
        "judge=none",
        "card_samples=1",
        "sample_every=2",
        "micro_batch_size=1",
        "gradient_checkpointing=true",
    )
    printed = train(*(part for s in settings for part in ("--set", s)), "--turbo-steps", 2, base="base")
    assert "On held-back footage" in printed and "The warp has distance" in printed
    assert 'in_betweens="warp" did best. The default is "diffusion" all the same' in printed
    pipe = load_pipeline("out")
    assert pipe.safety_checker is not None and pipe.grid_config.domain is None
    assert "interpolation_steps" in pipe.grid_config.presets["default"]
    assert changed(weights("out"), weights("out", "turbo_unet"))
    assert [unet.config[LATENT_SCALE_KEY] for unet in pipe.unets] == [0.18215] * 3
    assert "license: creativeml-openrail-m" in (tmp_path / "out" / "README.md").read_text()
    assert len(list(tmp_path.glob("out/training/samples/*.mp4"))) == 2 and any(
        tmp_path.glob("out/training/logs/events*")
    )
    for preset in ("default", "turbo"):
        gridvid("generate", "anything at all", "--model", "out", "--frames", 3, "--preset", preset)


@pytest.mark.parametrize(
    ("arguments", "unets", "size"),
    [
        (["--recipe", "paper"], {"unet", "interpolation_unet", "fine_unet", "next_key_unet"}, (30, 30)),
        (["--grid", 4, "--width", 16, "--height", 16], {"unet"}, (16, 16)),
        (
            ["--no-previous-grid", "--width", 64, "--mixed-precision", "bf16", "--lora-rank", 2, "--turbo-steps", 1],
            {"unet", "interpolation_unet", "turbo_unet"},
            (64, 32),
        ),
    ],
)
def test_recipes_and_layouts(train, arguments, unets, size):
    train(*arguments)
    pipe = load_pipeline("out", dtype=torch.float32)
    assert {name for name, part in pipe.components.items() if name.endswith("unet") and part} == unets
    assert pipe("a cat", 30, interpolation_steps=1).frames[0][-1].size == size


def test_a_single_file_base(train, stock_folder, tmp_path):
    folder = shutil.copytree(stock_folder, tmp_path / "single", ignore=shutil.ignore_patterns("*.safetensors"))
    save_file(original_weights(), folder / "model.safetensors")
    train(base=folder / "model.safetensors")
    assert not changed(weights("out", "vae"), weights(stock_folder, "vae"))
    (folder / "model.ckpt").touch()
    assert "Pickled" in train(base=folder / "model.ckpt", fails=True)


def test_sdxl(train):
    stock_pipeline(xl=True).save_pretrained("base")
    train(base="base")
    assert len(load_pipeline("out")("a cat", 3).frames[0]) == 3


def test_lora_reaches_convolutions_and_trains_the_ends_fully(train, stock_folder, tmp_path):
    train("--lora-rank", 2)
    trained = State.load(tmp_path / "out/training/interpolation.safetensors").weights
    assert {name.split(".")[1] for name in trained if "lora" not in name} == {"conv_in", "conv_out", "class_embedding"}
    assert weights("out").keys() == weights(stock_folder).keys()
    assert "mid_block.resnets.0.conv1.weight" in changed(weights("out"), weights(stock_folder))


@pytest.mark.parametrize(
    ("part", "frozen", "free"), [("convolutions", ".conv1.", ".attn1."), ("attention", ".attn1.", ".conv1.")]
)
def test_freezing(train, stock_folder, part, frozen, free):
    train("--freeze", part)
    names = changed(weights("out"), weights(stock_folder))
    assert any(free in name for name in names) and not any(frozen in name for name in names)


def test_a_4x4_model_learns_from_sprites(train, sprite_folder):
    train("--grid", 4, "--set", "sprite_clips=3", data=f"sprites:{sprite_folder}")
    pipe = load_pipeline("out")
    assert pipe.interpolation_unet is None and len(pipe.key_grid("a kite").frames[0]) == 16


def test_the_key_unet_learns_the_schedule_that_it_is_sampled_on(train, monkeypatch):
    learnt, build = [], DenoisingTask.__init__

    def spy(task, *parts):
        build(task, *parts)
        learnt.append(task.schedule.alphas_cumprod)

    def schedules(folder):
        pipe = load_pipeline(folder)
        return torch.stack([pipe.scheduler.alphas_cumprod, pipe.interpolation_scheduler.alphas_cumprod])

    monkeypatch.setattr(DenoisingTask, "__init__", spy)
    train("--set", "betas=[0.001, 0.015]")
    assert torch.equal(schedules("out"), torch.stack(learnt))
    assert torch.allclose(learnt[0], (1 - torch.linspace(0.001, 0.015, 1000)).cumprod(0))
    assert "betas was" in train("--set", "betas=[0.001, 0.02]", fails=True)
    train(base="out", output="tuned")
    assert torch.equal(schedules("tuned"), schedules("out"))


def test_a_ghost_is_a_fainter_video_with_the_same_caption(tmp_path):
    pipe = grid_pipeline()
    clips = [
        Clip(colour, caption, colour, lambda fps, colour=colour: moving_square(1, pipe.grid_config.size, colour))
        for colour, caption in (("red", "a cat"), ("blue", "a cat"), ("green", "a dog"))
    ]
    shots = prepare(lambda: clips, tmp_path, pipe.grid_config, pipe.vae, Accelerator()).training
    examples, rng = Examples(shots, STILL_PATTERNS), random.Random(0)
    (drawn,) = examples.draw(60, rng, ghost_share=1)
    assert {example.caption for example in drawn if not example.ghost.equal(example.cells)} == {"a cat"}

    budgets = (Budget(steps=1, batch_size=1, learning_rate=1, ghost_share=share) for share in (0, 1))
    tasks = [DenoisingTask(pipe.key_stage, examples, budget) for budget in budgets]
    plain, haunted = (task._stack(drawn, random.Random(0)) for task in tasks)
    signal = tasks[0].schedule.alphas_cumprod[plain.timesteps].sqrt().view(-1, 1, 1, 1)
    added = (haunted.noise - plain.noise) * (1 - signal**2).sqrt() / signal  # To the picture under the noise.
    whole = torch.cat([example.ghost - example.cells for example in drawn])
    assert added.any() and (added * whole >= 0).all() and (added.abs() <= whole.abs() / 2 + 1e-4).all()


@pytest.fixture
def lone_cell_task(tmp_path):
    pipe = grid_pipeline(first_cell_first=True)
    clips = [Clip("a", "a cat", "", lambda fps: moving_square(28, pipe.grid_config.size))]
    shots = prepare(lambda: clips, tmp_path, pipe.grid_config, pipe.vae, Accelerator()).training
    budget = Budget(steps=1, batch_size=1, learning_rate=1, ghost_share=1)
    return DenoisingTask(pipe.key_stage, Examples(shots, patterns_by_network(pipe.recipe)["key"]), budget)


def test_every_batch_has_the_same_shapes_unless_it_is_too_small_for_both_kinds(lone_cell_task):
    def shapes(size):
        batches = (lone_cell_task.draw(size, random.Random(seed), 0)["shapes"] for seed in range(20))
        return {tuple(grids.cells.shape[:2] for grids in batch) for batch in batches}

    assert shapes(10) == {((1, 6), (4, 4))}
    assert shapes(1) == {((1, 1),), ((4, 1),)}


def test_drawing_a_batch_needs_nothing_that_has_moved_to_the_gpu(lone_cell_task):
    before = lone_cell_task.draw(4, random.Random(0), 0)["shapes"][0]
    elsewhere = torch.zeros(1, device="meta")
    lone_cell_task.schedule.add_noise(elsewhere, elsewhere, elsewhere.long())
    assert lone_cell_task.draw(4, random.Random(0), 0)["shapes"][0].noise.equal(before.noise)


def test_a_remembered_caption_is_encoded_as_a_new_one_is(lone_cell_task):
    for captions in (["a cat", "", "a cat"], ["a dog", "a cat", ""]):
        expected = lone_cell_task.pipe.embed(captions).states
        assert torch.allclose(lone_cell_task._embed(captions).states, expected, atol=1e-5)


def test_the_paper_recipe_learns_from_sprites(train, sprite_folder):
    train("--recipe", "paper", "--set", "sprite_clips=23", data=f"sprites:{sprite_folder}")
    assert len(load_pipeline("out")("a kite", 1).frames[0]) == 1


def test_a_sprite_world_from_scratch_declares_its_domain_until_it_is_fine_tuned(train, sprite_folder):
    train("--set", "sprite_clips=24", data=f"sprites:{sprite_folder}", base="scratch")
    with pytest.raises(ValueError, match="only these: kite, nut, tent"):
        load_pipeline("out")("a fox")
    train("--steps", 1, base="out", output="tuned")
    assert len(load_pipeline("tuned")("a fox", 1).frames[0]) == 1


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_a_run_killed_while_saving_ends_as_an_unbroken_one(train, optimizer, monkeypatch):
    arguments = "--steps", 5, "--set", "save_every=2", "--set", f"optimizer={optimizer}"
    train(*arguments, output="unbroken")
    saves, save = [], state.save_file

    def die_halfway(tensors, path, facts):
        saves.append(path)
        if len(saves) in (2, 6):
            path.write_bytes(b"half a file")
            raise KeyboardInterrupt
        save(tensors, path, facts)

    monkeypatch.setattr(state, "save_file", die_halfway)
    for fails in (True, True, False):
        train(*arguments, fails=fails)
    for name in ("unet", "interpolation_unet"):
        assert not changed(weights("out", name), weights("unbroken", name))


def test_a_bad_loss_stops_before_it_spoils_the_state(train, tmp_path, monkeypatch):
    train("--only", "key")
    before = (tmp_path / "out/training/key.safetensors").read_bytes()
    forward = DenoisingTask.forward
    monkeypatch.setattr(DenoisingTask, "forward", lambda self, **batch: forward(self, **batch) * float("nan"))
    assert "not finite at step 3" in train("--steps", 4, "--set", "save_every=1", fails=True)
    assert (tmp_path / "out/training/key.safetensors").read_bytes() == before


def test_a_folder_that_holds_something_else_is_refused(train, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not a training run" in train(output=".", fails=True)
    train("--only", "key")
    assert "seed was 0" in train("--seed", 1, fails=True)


def test_clips_that_are_too_short_fail_before_a_base_is_trained(train, tmp_path):
    assert "a higher --fps" in train("--fps", 2, base="scratch", fails=True)
    assert not (tmp_path / "out/training/vae.safetensors").exists()
    assert "Done" in train("--only", "key")


def test_a_dry_run_reports_and_trains_nothing(train, clip_folder, tmp_path):
    data = shutil.copytree(clip_folder, tmp_path / "data")
    (data / "red.mp4").write_bytes(b"not a video")
    (data / "blue.txt").unlink()
    report = train("--dry-run", data=data)
    for line in (
        "Rejected red.mp4: it is not a video",
        "Rejected blue.mp4: it has no caption",
        "key: 2 clips",
        "disk:",
        "memory:",
        "time:",
    ):
        assert line in report
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["dry-run.png"]
    assert "28 frames without a scene cut" in train("--fps", 2, data=data, output="slow", fails=True)
    for caption in data.glob("*.txt"):
        caption.unlink()
    assert "no usable clip" in train("--dry-run", data=data, fails=True)


def test_settings_layer_and_are_checked():
    paper = build_config(["paper"], {"base": "x"})
    assert [(s.steps, s.batch_size) for s in map(paper.stage, ("key", "fine"))] == [(82000, 28), (54000, 20)]
    config = build_config(["fast"], {"base": "x", "every_stage": {"steps": 7}}, parse_setting("stages.key.steps=9"))
    assert [config.stage(name).steps for name in ("key", "interpolation", "turbo")] == [9, 7, 0]
    with pytest.raises(ValueError, match=r"stages\.key\.step: extra inputs"):
        build_config(["fast"], {"base": "x"}, parse_setting("stages.key.step=9"))


TWO_PROCESSES = """
import json, os, sys
from diffusers_gridvid.cli import main
from diffusers_gridvid.training.trainer import Trainer

advance, record = Trainer.advance, {"captions": []}

def spy(self, batches):
    record["captions"] += [text for batch in batches for grids in batch["shapes"] for text in grids.captions if text]
    loss = advance(self, batches)
    record[self.path.stem] = [weight.double().sum().item() for weight in self.weights.values()]
    json.dump(record, open(f"rank{os.environ['RANK']}.json", "w"))
    return loss

Trainer.advance = spy
sys.exit(main(sys.argv[1:]))
"""


def test_two_processes_see_disjoint_data_and_keep_equal_weights(clip_folder, stock_folder, tmp_path):
    (tmp_path / "spy.py").write_text(TWO_PROCESSES)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    launcher += ["--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
    arguments = [
        "train",
        clip_folder,
        "-o",
        "out",
        "--base",
        stock_folder,
        *QUICK,
        *SMALL,
        "--batch-size",
        8,
        "--set",
        "micro_batch_size=2",
    ]
    command = [sys.executable, *launcher, "spy.py", *map(str, arguments)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr[-3000:]
    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first["captions"] and second["captions"] and not set(first.pop("captions")) & set(second.pop("captions"))
    assert first == second and first.keys() == {"key", "interpolation"}
    assert len(load_pipeline(tmp_path / "out")("a cat", 2, generator=seeded()).frames[0]) == 2

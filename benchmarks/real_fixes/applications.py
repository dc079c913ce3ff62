"""Applications for blind trials, each of which can be run with changes that hetsim names.

usage: python applications.py NAME [CHANGE...]

With `--time`, it prints the median time of a step, and else it runs on for `hetsim record`.
Each application returns its model, its batches, and its loss as a function of the two.
"""

import itertools
import re
import statistics
import sys
import time

import numpy as np
import torch
from torch.nn import functional


def batch_size(usual, changes):
    return usual * (2 if "batch:2" in changes else 1)


def loaded(dataset, size, changes):
    settings = [each.removeprefix("loader:") for each in changes if each.startswith("loader:")]
    workers = sum(int(each) for each in settings if each.isdigit())
    options = {"num_workers": workers, "pin_memory": "pin_memory" in settings}
    return iter(torch.utils.data.DataLoader(dataset, batch_size(size, changes), **options))


def speech(changes):
    """Fine-tuning a small Whisper."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    words = 51_904 if "aligned" in changes else 51_865
    config = WhisperConfig(vocab_size=words, encoder_layers=3, decoder_layers=2, use_cache=False)
    size = batch_size(12, changes)
    batch = torch.rand(size, 80, 3000).cuda(), torch.randint(50_000, (size, 96)).cuda()
    return (
        WhisperForConditionalGeneration(config),
        itertools.repeat(batch),
        lambda forward, sound, text: forward(input_features=sound, labels=text).loss,
    )


def denoiser(changes):
    """Training a U-Net with group normalisation."""

    def block(before, after):
        layers = (torch.nn.Conv2d(before, after, 3, padding=1), torch.nn.GroupNorm(8, after))
        return torch.nn.Sequential(*layers, torch.nn.SiLU())

    class UNet(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.down = torch.nn.ModuleList(
                block(*pair) for pair in ((3, 96), (96, 192), (192, 384))
            )
            self.up = torch.nn.ModuleList(
                block(*pair) for pair in ((768, 192), (384, 96), (192, 96))
            )
            self.middle, self.out = block(384, 384), torch.nn.Conv2d(96, 3, 1)

        def forward(self, x):
            skipped = []
            for layer in self.down:
                skipped.append(layer(x))
                x = functional.avg_pool2d(skipped[-1], 2)
            x = self.middle(x)
            for layer in self.up:
                x = layer(torch.cat([functional.interpolate(x, scale_factor=2), skipped.pop()], 1))
            return self.out(x)

    layout = torch.channels_last if "channels_last" in changes else torch.contiguous_format
    images = torch.rand(batch_size(48, changes), 3, 128, 128).cuda().to(memory_format=layout)
    return (
        UNet().to(memory_format=layout),
        itertools.repeat([images]),
        lambda forward, images: functional.mse_loss(forward(images), images),
    )


class _Clicks(torch.utils.data.Dataset):
    def __len__(self):
        return 10**8

    def __getitem__(self, index):
        items = [hash((index, slot)) % 200_000 for slot in range(26)]
        return torch.tensor(items), torch.tensor([(index % n) / n for n in range(2, 15)])


def recommender(changes):
    """Embeddings and a perceptron, on rows that Python puts together."""

    padding = 3 if "aligned" in changes else 0

    class Ranker(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.items = torch.nn.Embedding(200_000, 64)
            sizes = ((26 * 64 + 13 + padding, 2048), (2048, 1024), (1024, 512))
            hidden = (
                layer for pair in sizes for layer in (torch.nn.Linear(*pair), torch.nn.ReLU())
            )
            self.top = torch.nn.Sequential(*hidden, torch.nn.Linear(512, 1))

        def forward(self, items, counts):
            counts = functional.pad(counts, (0, padding)) if padding else counts
            return self.top(torch.cat([self.items(items).flatten(1), counts], 1))

    rows = loaded(_Clicks(), 2048, changes)
    return Ranker(), rows, lambda forward, *batch: forward(*batch).square().mean()


def translator(changes):
    """Training PyTorch's own Transformer on short sentences."""

    class Translator(torch.nn.Module):
        def __init__(self):
            super().__init__()
            words = 24_064 if "aligned" in changes else 24_003
            self.embedding, self.head = torch.nn.Embedding(words, 512), torch.nn.Linear(512, words)
            self.core = torch.nn.Transformer(512, 8, 3, 3, 2048, batch_first=True)
            self.register_buffer("mask", self.core.generate_square_subsequent_mask(48))

        def forward(self, source, target):
            sentences = self.embedding(source), self.embedding(target)
            return self.head(self.core(*sentences, tgt_mask=self.mask, tgt_is_causal=True))

    def loss_of(forward, source, target):
        scores = forward(source, target).flatten(0, 1)
        return functional.cross_entropy(scores, target.flatten(), label_smoothing=0.1)

    batch = torch.randint(24_000, (2, batch_size(96, changes), 48)).cuda().unbind()
    return Translator(), itertools.repeat(batch), loss_of


def classifier(changes):
    """Training a shallow ConvNeXt from timm."""
    import timm

    layout = torch.channels_last if "channels_last" in changes else torch.contiguous_format
    size = batch_size(96, changes)
    images = torch.rand(size, 3, 224, 224).cuda().to(memory_format=layout)
    return (
        timm.create_model("convnext_tiny", depths=(2, 2, 3, 1)).to(memory_format=layout),
        itertools.repeat((images, torch.randint(1000, (size,)).cuda())),
        lambda forward, images, labels: functional.cross_entropy(forward(images), labels),
    )


class _Utterances(torch.utils.data.Dataset):
    def __len__(self):
        return 10**8

    def __getitem__(self, index):
        sound = np.random.default_rng(index).standard_normal(16_000)
        frames = np.lib.stride_tricks.sliding_window_view(sound, 400)[::160] * np.hanning(400)
        spectrum = np.log1p(abs(np.fft.rfft(frames))[:, :96])
        return spectrum[None].astype(np.float32), index % 36


def listener(changes):
    """Spotting keywords with a ResNet, in spectrograms that NumPy computes."""
    from torchvision.models import resnet18

    model = resnet18(num_classes=36)
    model.conv1 = torch.nn.Conv2d(1, 64, 5, 1, 2, bias=False)
    layout = torch.channels_last if "channels_last" in changes else torch.contiguous_format
    return (
        model.to(memory_format=layout),
        loaded(_Utterances(), 128, changes),
        lambda forward, spectra, words: functional.cross_entropy(forward(spectra), words),
    )


def as_graph(train, example):
    """Captures a whole step, as PyTorch's manual does, and replays it on each batch."""
    inputs = [each.cuda() for each in example]
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            train(*inputs)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = train(*inputs)

    def replay(*batch):
        for static, fresh in zip(inputs, batch, strict=True):
            static.copy_(fresh)
        graph.replay()
        return loss

    return replay


def main(name, *changes):
    model, batches, loss_of = globals()[name](changes)
    model.cuda()
    torch.backends.cuda.matmul.allow_tf32 = "precision:tf32" in changes
    forward = torch.compile(model) if "compile" in changes else model
    is_fused, is_graph = "fused_optimizer" in changes, "graphs" in changes
    optimiser = torch.optim.AdamW(
        model.parameters(), 1e-5, fused=is_fused or None, capturable=is_graph
    )

    def train(*batch):
        batch = [each.cuda(non_blocking="loader:pin_memory" in changes) for each in batch]
        with torch.autocast("cuda", torch.bfloat16, enabled="precision:bfloat16" in changes):
            loss = loss_of(forward, *batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss

    work = as_graph(train, next(batches)) if is_graph else train

    def timed(steps):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            loss = work(*next(batches))
            if "drop_waits" not in changes:
                loss.item()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    if "--time" not in changes:
        timed(10_000)
    timed(3)
    torch.cuda.empty_cache()  # The other programs of the trial share this GPU.
    print("ready", flush=True)
    sys.stdin.readline()  # They may still be compiling.
    has_workers = any(re.fullmatch(r"loader:\d+", each) for each in changes)
    step = timed(48 if has_workers else 4)  # uses up what workers made
    steps = 32 if has_workers else max(round(0.3 / step), 4)
    rounds = [timed(steps) for _ in range(5)]
    print(statistics.median(rounds), min(rounds), max(rounds), flush=True)
    if path := sys.stdin.readline().strip():
        with torch.profiler.profile(record_shapes=True) as profile:
            timed(3)
        profile.export_chrome_trace(path)


if __name__ == "__main__":
    main(*sys.argv[1:])

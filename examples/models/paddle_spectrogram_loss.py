"""A vocoder's multi-resolution spectrogram loss on a bfloat16 waveform, in Paddle.

Stock Paddle can neither pad nor frame bfloat16 on a CPU, so "off" casts the waveform to float32
first. "On" casts only the frames. Paddle's float32 kernels do the rest in both.
"""

import argparse
import statistics
import time

import numpy as np
import paddle
from paddle.nn import functional

import halfulp.paddle

SAMPLE_RATE = 24_000
# The frame length and the hop.
RESOLUTIONS = [(512, 50), (1024, 120), (2048, 240)]


def voices(rng, batch, samples):
    """Gliding tones with harmonics, over noise."""
    pitch = np.linspace(*rng.uniform(90, 300, (2, batch)), samples, axis=1)
    phase = 2 * np.pi * np.cumsum(pitch, axis=1) / SAMPLE_RATE
    tones = sum(np.sin(k * phase) / k for k in range(1, 9))
    return paddle.to_tensor(0.2 * tones + 0.02 * rng.standard_normal(tones.shape), "float32")


def frames_of(wave, dtype):
    """Centred frames at each resolution, cut in `dtype`, in a dtype that the FFT takes."""
    wave = wave.astype(dtype).unsqueeze(1)
    for length, hop in RESOLUTIONS:
        padded = functional.pad(wave, [length // 2] * 2, "reflect").squeeze(1)
        frames = paddle.signal.frame(padded, length, hop)
        yield frames.astype("float32") if dtype == "bfloat16" else frames


def magnitudes(frames):
    window = paddle.to_tensor(np.hanning(frames.shape[1]), frames.dtype)
    spectrum = paddle.as_real(paddle.fft.rfft(frames.transpose([0, 2, 1]) * window))
    return (spectrum.square().sum(-1) + 1e-7).sqrt()


class Experiment:
    def __init__(self, wave, target, dtype):
        self.dtype = dtype
        self.wave = wave.detach()
        self.wave.stop_gradient = False
        self.wanted = [magnitudes(frames) for frames in frames_of(target, dtype)]
        self.ones = [paddle.ones_like(frames) for frames in frames_of(target, dtype)]

    def step(self):
        """The loss and its gradient: spectral convergence, plus the distance of the logarithms."""
        loss = 0
        for frames, wanted in zip(frames_of(self.wave, self.dtype), self.wanted, strict=True):
            got = magnitudes(frames)
            loss += paddle.linalg.norm(got - wanted) / paddle.linalg.norm(wanted)
            loss += (got.log() - wanted.log()).abs().mean()
        return loss, paddle.grad(loss, self.wave)[0]

    def framing(self):
        """Only the step's pad, frame and casts, forward and backward."""
        paddle.grad(list(frames_of(self.wave, self.dtype)), self.wave, self.ones)


def milliseconds(calls, rounds):
    """Medians, with the calls taking turns."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, seen in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            seen.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(seen) for seen in times]


def compare(batch, samples, rounds):
    """For "off" and "on": the loss, the two times, and the gradient's relative error."""
    halfulp.paddle.enable()
    rng = np.random.default_rng(0)
    wave, target = (voices(rng, batch, samples).astype("bfloat16") for _ in range(2))
    exact = Experiment(wave.astype("float64"), target, "float64").step()[1]
    runs = {"off": Experiment(wave, target, "float32"), "on": Experiment(wave, target, "bfloat16")}
    rows = {}
    for name, run in runs.items():
        loss, gradient = run.step()
        error = paddle.linalg.norm(gradient.astype("float64") - exact) / paddle.linalg.norm(exact)
        rows[name] = {"loss": loss.item(), "gradient error": error.item()}
    for column, method in [("framing, ms", "framing"), ("step, ms", "step")]:
        times = milliseconds([getattr(run, method) for run in runs.values()], rounds)
        for row, taken in zip(rows.values(), times, strict=True):
            row[column] = taken
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--samples", type=int, default=SAMPLE_RATE)
    parser.add_argument("--rounds", type=int, default=11)
    rows = compare(**vars(parser.parse_args()))
    print(" " * 4, *(f"{column:>15}" for column in rows["on"]))
    for name, row in rows.items():
        print(f"{name:4}", *(f"{value:15.4g}" for value in row.values()))


if __name__ == "__main__":
    main()

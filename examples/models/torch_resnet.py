"""A pretrained ResNet-18 in bfloat16 on a photograph: inference, and a training step."""

import skimage.data
import timm
import torch
from torch.nn import functional
from torch_comparison import compare, options

import halfulp


def crops(size, count):
    """Squares from across a photograph of a cat, as the network expects them."""
    photo = torch.from_numpy(skimage.data.chelsea() / 255).permute(2, 0, 1)
    side, width = photo.shape[1:]
    starts = [(width - side) * (i + 1) // (count + 1) for i in range(count)]
    squares = torch.stack([photo[:, :, start : start + side] for start in starts])
    mean, std = (
        torch.tensor(values).view(3, 1, 1)
        for values in (timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    )
    return (functional.interpolate(squares, size, mode="bilinear", antialias=True) - mean) / std


def main(small, rounds):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).bfloat16().eval()
    with halfulp.torch.enabled(), torch.inference_mode():
        label = model(crops(128 if small else 224, 1).bfloat16()).argmax().item()
    print("The photograph shows:", timm.data.ImageNetInfo().index_to_description(label))
    if small:  # Without bfloat16 instructions, the wide layers take seconds to train.
        model.layer2 = model.layer3 = model.layer4 = torch.nn.Identity()
        model.fc = torch.nn.Linear(64, 1000)
    x = crops(32, 2) if small else crops(224, 1)
    x = x.contiguous(memory_format=torch.channels_last)
    compare(f"ResNet-18 on {list(x.shape)}", model, x, torch.full((len(x),), label), rounds)


if __name__ == "__main__":
    main(**vars(options(__doc__)))

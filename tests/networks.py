"""Small networks with every kind of layer, and the plain result that engines are held to."""

import torch

from lookonce.models.network import Network

ODD_LAYERS = """[net]\nwidth=72\nheight=40
[conv]\nfilters=8\nsize=5\nstride=2\npad=1\nactivation=relu\nbatch_normalize=1
[max]\nsize=3\nstride=2
[conv]\nfilters=8\nsize=3\npad=1\ngroups=4
[dropout]\nprobability=.5
[route]\nlayers=-1,1
[upsample]
[max]\nsize=2\nstride=2
[conv]\nfilters=16\nsize=3\npad=1\ngroups=16\nactivation=relu
[shortcut]\nfrom=-2\nactivation=leaky
[reorg]\nstride=2
[conv]\nfilters=12\nactivation=linear
[region]\nanchors=1,1,2,3\nnum=2\nclasses=1\nsoftmax=1"""

MOBILE = """[net]\nwidth=64\nheight=64
[conv]\nfilters=16\nsize=3\nstride=2\npad=1\nactivation=relu6\nbatch_normalize=1
[conv]\nfilters=40\nsize=3\npad=1\nactivation=leaky\nbatch_normalize=1
[max]\nsize=2\nstride=2
[conv]\nfilters=40\nsize=5\npad=1\ngroups=40\nactivation=relu6\nbatch_normalize=1
[shortcut]\nfrom=-2
[conv]\nfilters=24\nsize=3\npad=1\nactivation=leaky\nbatch_normalize=1
[max]\nsize=2\nstride=2
[conv]\nfilters=16\nactivation=linear
[region]\nanchors=1,1,2,3\nnum=2\nclasses=3\nsoftmax=1"""

PASSTHROUGH = """[net]\nwidth=96\nheight=96
[conv]\nfilters=8\nsize=3\npad=1\nactivation=leaky\nbatch_normalize=1
[max]\nsize=2\nstride=2
[conv]\nfilters=8\nsize=3\npad=1\nactivation=leaky\nbatch_normalize=1
[max]\nsize=2\nstride=2
[route]\nlayers=-2
[reorg]\nstride=2
[route]\nlayers=-1,-3
[conv]\nfilters=16\nactivation=linear
[region]\nanchors=1,1,2,3\nnum=2\nclasses=3\nsoftmax=1"""

SMALL_V1 = """[net]\nwidth=64\nheight=64
[conv]\nfilters=8\nsize=3\nstride=2\npad=1\nactivation=leaky\nbatch_normalize=1
[max]\nsize=2\nstride=2
[conv]\nfilters=16\nsize=3\nstride=2\npad=1\nactivation=leaky\nbatch_normalize=1
[local]\nfilters=8\nsize=3\nstride=2\npad=1\nactivation=leaky
[connected]\noutput=128\nactivation=leaky\nbatch_normalize=1
[dropout]\nprobability=.05
[connected]\noutput=117\nactivation=linear
[detection]\nclasses=3\ncoords=4\nside=3\nnum=2\nsqrt=1"""


def noise(model, count):
    width, height = model.architecture.input_size
    return torch.randint(0, 256, (count, height, width, 3), generator=torch.Generator().manual_seed(0)).byte()


def plain_output(model, pixels):
    return Network(model.architecture, model.weights)(pixels.permute(0, 3, 1, 2) / 255)


def error(actual, expected):
    return float((actual.float().cpu() - expected).abs().max() / expected.std())

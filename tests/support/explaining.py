"""A network whose attributions are against a background that a test chooses."""

import copy

import torch


def with_background(network, windows, rows):
    network = copy.deepcopy(network)
    network.set_background([tuple(torch.from_numpy(each[rows]) for each in windows)])
    return network

"""The peer of the learned detector: a pretrained ResNet-18 (stages 1 to 3), fine-tuned to a centre heatmap."""

import cv2
import numpy as np
import timm
import torch
from torch import nn
from torch.nn import functional

from gpuinvariants.learning.scoring import Detections

STEP_COUNT = 900
BATCH_SIZE = 12
CROP_SIZE = 128
STRIDE = 4
HEAD_WIDTH = 64
LEARNING_RATE = 1e-3
OBJECT_CROP_FRACTION = 0.7
MIN_SCORE = 0.35
IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_DEVIATION = np.float32([0.229, 0.224, 0.225])


class HeatmapNetwork(nn.Module):
    """At a stride of 4: a logit for each class, and the log radius in cells."""

    def __init__(self, class_count, pretrained):
        super().__init__()
        self.backbone = timm.create_model("resnet18", pretrained=pretrained, features_only=True, out_indices=(1, 2, 3))
        self.laterals = nn.ModuleList(
            nn.Conv2d(width, HEAD_WIDTH, 1) for width in self.backbone.feature_info.channels()
        )
        self.head = nn.Sequential(
            nn.Conv2d(HEAD_WIDTH, HEAD_WIDTH, 3, padding=1), nn.ReLU(), nn.Conv2d(HEAD_WIDTH, class_count + 1, 1)
        )
        nn.init.constant_(self.head[-1].bias[:class_count], -4)

    def forward(self, images):
        maps = [lateral(values) for lateral, values in zip(self.laterals, self.backbone(images), strict=True)]
        return self.head(sum(functional.interpolate(values, maps[0].shape[2:], mode="bilinear") for values in maps))


def read_scaled_image(field, scale):
    image = cv2.imread(str(field.paths[0]), cv2.IMREAD_COLOR_RGB)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def convert_images(images):
    """(n, y, x, 3) values up to 255, as the network's input."""
    return torch.from_numpy((np.float32(images) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION).permute(0, 3, 1, 2)


def draw_crop(image, objects, class_count, rng):
    """Return an augmented crop and its (y, x, classes + 1) targets. `objects` are rows of y, x, radius and class."""
    max_corner = np.array(image.shape[:2]) - CROP_SIZE
    corner = rng.integers(max_corner + 1)
    if len(objects) and rng.random() < OBJECT_CROP_FRACTION:
        corner = (rng.choice(objects)[:2] - rng.uniform(0.1, 0.9, 2) * CROP_SIZE).astype(int).clip(0, max_corner)
    targets = np.zeros((CROP_SIZE // STRIDE, CROP_SIZE // STRIDE, class_count + 1), np.float32)
    rows, columns = np.indices(targets.shape[:2])
    for y, x, radius, class_index in objects:
        row, column = (np.array([y, x]) - corner) // STRIDE
        sigma = max(radius / STRIDE / 3, 0.6)
        peak = np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / (2 * sigma**2))
        np.maximum(targets[..., int(class_index)], peak, out=targets[..., int(class_index)])
        targets[peak > 0.5, -1] = np.log(radius / STRIDE)
    crop = image[corner[0] : corner[0] + CROP_SIZE, corner[1] : corner[1] + CROP_SIZE] * rng.uniform(0.8, 1.2)
    turn_count = rng.integers(4)
    direction = rng.choice([-1, 1])
    return [np.rot90(values, turn_count)[::direction] for values in (crop, targets)]


def compute_loss(outputs, targets):
    """The focal loss of the heatmap, plus the radius's absolute error near the centres."""
    logits, heatmap = outputs[:, :-1], targets[:, :-1]
    scores = logits.sigmoid()
    is_centre = heatmap == 1
    positive_loss = -((1 - scores) ** 2) * functional.logsigmoid(logits)
    negative_loss = -((1 - heatmap) ** 4) * scores**2 * functional.logsigmoid(-logits)
    focal_loss = torch.where(is_centre, positive_loss, negative_loss).sum() / is_centre.sum().clamp(min=1)
    has_radius = heatmap.amax(dim=1) > 0.5
    return focal_loss + ((outputs[:, -1] - targets[:, -1]).abs() * has_radius).sum() / has_radius.sum().clamp(min=1)


def train_network(fields, classes, scale, step_count=STEP_COUNT, pretrained=True):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    images = [read_scaled_image(field, scale) for field in fields]
    object_tables = [
        np.column_stack([(field.centres + 0.5) * scale, field.radii * scale, np.searchsorted(classes, field.labels)])
        for field in fields
    ]
    network = HeatmapNetwork(len(classes), pretrained).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=step_count)
    for _ in range(step_count):
        indices = rng.integers(len(images), size=BATCH_SIZE)
        examples = [draw_crop(images[index], object_tables[index], len(classes), rng) for index in indices]
        crops, targets = map(np.array, zip(*examples, strict=True))
        optimizer.zero_grad()
        compute_loss(network(convert_images(crops)), torch.from_numpy(targets).permute(0, 3, 1, 2)).backward()
        optimizer.step()
        schedule.step()
    return network.eval()


def decode_outputs(outputs, classes, scale):
    """Return the local maxima of one image's (classes + 1, y, x) outputs."""
    scores, class_indices = outputs[:-1].sigmoid().max(dim=0)
    is_peak = (scores > MIN_SCORE) & (scores == functional.max_pool2d(scores[None], 3, stride=1, padding=1)[0])
    centres = (is_peak.nonzero().numpy() + 0.5) * STRIDE / scale - 0.5
    radii = outputs[-1][is_peak].exp().numpy() * STRIDE / scale
    return Detections(centres, radii, np.array(classes)[class_indices[is_peak].numpy()])

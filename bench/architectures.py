"""Exports the models of docs/performance.md, with random weights, as archives for the other benchmarks.

Each is written twice: as `torch.export` gives it, and as NAME.core.pt2 in core ATen. The last four need torchvision
and transformers.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from parallel import BilinearInteractions, Towers, perceptron
from torch import Tensor, nn

Model = tuple[nn.Module, Tensor]


class GatedExperts(nn.Module):
    """A multi-gate mixture of experts: each task weighs the same experts with a gate of its own."""

    def __init__(self, experts: int, tasks: int, width: int) -> None:
        super().__init__()
        self.experts = nn.ModuleList(perceptron(width, 32, 16) for _ in range(experts))
        self.gates = nn.ModuleList(nn.Linear(width, experts) for _ in range(tasks))
        self.tasks = nn.ModuleList(perceptron(16, 8, 4) for _ in range(tasks))

    def forward(self, x: Tensor) -> list[Tensor]:
        opinions = torch.stack([expert(x) for expert in self.experts], dim=1)
        mixtures = (torch.matmul(gate(x).softmax(1).unsqueeze(1), opinions).squeeze(1) for gate in self.gates)
        return [task(mixture) for task, mixture in zip(self.tasks, mixtures, strict=True)]


class HiddenStates(nn.Module):
    """Returns a plain tensor, so that loading the archive does not need transformers."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Tensor:
        return self.model(ids).last_hidden_state


def vision_model(name: str, **options: bool) -> Model:
    import torchvision

    return torchvision.models.get_model(name, **options), torch.randn(1, 3, 64, 64)


def text_model(name: str, **options: int) -> Model:
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(name, vocab_size=128, use_cache=False, **sizes, **options)
    return HiddenStates(transformers.AutoModel.from_config(config)), torch.randint(128, (2, 12))


MODELS: dict[str, Callable[[], Model]] = {
    "small_towers": lambda: (Towers(32, 16), torch.randn(8, 32 * 16)),
    "towers": lambda: (Towers(64, 128), torch.randn(256, 64 * 128)),
    "fibinet": lambda: (BilinearInteractions(26, 8, top=(32, 16)), torch.randn(16, 26, 8)),
    "mmoe": lambda: (GatedExperts(8, 3, 48), torch.randn(8, 48)),
    "resnet18": partial(vision_model, "resnet18"),
    "googlenet": partial(vision_model, "googlenet", aux_logits=False, init_weights=True),
    "bert": partial(text_model, "bert"),
    "llama": partial(text_model, "llama", num_key_value_heads=2),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        torch.manual_seed(0)
        model, x = MODELS[name]()
        program = torch.export.export(model.eval(), (x,))
        torch.export.save(program, options.folder / f"{name}.pt2")
        torch.export.save(program.run_decompositions(), options.folder / f"{name}.core.pt2")


if __name__ == "__main__":
    main()

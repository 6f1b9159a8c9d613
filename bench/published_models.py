"""Models from other people's packages, which requirements.txt lists. All but SmolLM2 have random weights.

A package is imported only when one of its models is built, so that a run from cached archives starts quickly.
"""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

SPARSE, DENSE, VOCABULARY, EMBEDDING = 26, 13, 1000, 16


@dataclass
class Model:
    module: nn.Module
    calls: list[tuple[Any, ...]]  # The arguments of each call to time. The model is exported on the first.
    dynamic_shapes: Any = None


class Adapted(nn.Module):
    """Calls a module through a function, so that its archive takes and returns plain tensors."""

    def __init__(self, module: nn.Module, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.module, self.function = module, function

    def forward(self, *inputs: Any) -> Tensor:
        return self.function(self.module, *inputs)


def skip_initialiser(package: str) -> None:
    """Lets a package's modules be imported without its `__init__`, which loads trainers or looks for updates."""
    if package not in sys.modules and (spec := importlib.util.find_spec(package)):
        sys.modules[package] = importlib.util.module_from_spec(spec)


@torch.no_grad()
def as_if_trained(module: nn.Module, embedding_deviation: float = 0.5) -> nn.Module:
    """Fresh embeddings are nearly zero and fresh batch norms do nothing, which would hide a wrong result."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            for scale in (layer.weight, layer.running_var):
                scale.uniform_(0.7, 1.3)
            for shift in (layer.bias, layer.running_mean):
                shift.normal_(std=0.1)
        elif isinstance(layer, nn.Embedding):
            layer.weight.normal_(std=embedding_deviation)
    return module.eval()


# torch-rechub's models take a dictionary with a tensor for each feature.


def rechub_features(sparse: int = SPARSE, dense: int = DENSE, vocabulary: int = VOCABULARY) -> list[Any]:
    skip_initialiser("torch_rechub")
    from torch_rechub.basic.features import DenseFeature, SparseFeature

    tables = [SparseFeature(f"s{i}", vocabulary, EMBEDDING) for i in range(sparse)]
    return tables + [DenseFeature(f"d{i}") for i in range(dense)]


def rechub_batch(rows: int, sparse: int = SPARSE, dense: int = DENSE) -> dict[str, Tensor]:
    ids = {f"s{i}": torch.randint(VOCABULARY, (rows,)) for i in range(sparse)}
    return ids | {f"d{i}": torch.rand(rows) for i in range(dense)}


def rechub_model(module: nn.Module, batch: Callable[[int], dict[str, Tensor]] = rechub_batch) -> Model:
    calls, rows = [(batch(size),) for size in (32, 1, 7, 2048)], Dim("rows", min=1, max=4096)
    return Model(as_if_trained(module), calls, ({name: {0: rows} for name in calls[0][0]},))


def rechub_ple() -> Model:
    features = rechub_features()
    from torch_rechub.models.multi_task import PLE

    return rechub_model(PLE(features, ["classification"] * 3, 2, 3, 3, {"dims": [64, 32]}, [{"dims": [16]}] * 3))


def rechub_ple_train() -> Model:
    return Model(rechub_ple().module.train(), [(rechub_batch(64),)])


def rechub_aitm() -> Model:
    features = rechub_features()
    from torch_rechub.models.multi_task import AITM

    return rechub_model(AITM(features, 4, {"dims": [64, 32]}, [{"dims": [16]}] * 4))


def rechub_deepffm() -> Model:
    """Twelve fields, each with an embedding for every other field, and a product for each pair."""
    fields = 12
    linear, crossed = rechub_features(fields, 0), rechub_features(fields, 0, VOCABULARY * fields)
    from torch_rechub.models.ranking import DeepFFM

    module = DeepFFM(linear, crossed, EMBEDDING, {"dims": [64, 32]})
    # The first-order term sums 192 embeddings, and would saturate the sigmoid if they were as large as the others.
    model = rechub_model(module, lambda rows: rechub_batch(rows, fields, 0))
    as_if_trained(module.linear_embedding, 0.05)
    return model


def rechub_din() -> Model:
    """Four histories of 20 items, each with an attention network of its own."""
    features = rechub_features(8, 0)
    from torch_rechub.basic.features import SequenceFeature
    from torch_rechub.models.ranking import DIN

    histories = [SequenceFeature(f"h{i}", VOCABULARY, EMBEDDING, "concat", shared_with=f"s{i}") for i in range(4)]

    def batch(rows: int) -> dict[str, Tensor]:
        return rechub_batch(rows, 8, 0) | {each.name: torch.randint(VOCABULARY, (rows, 20)) for each in histories}

    return rechub_model(DIN(features[4:], histories, features[:4], {"dims": [64, 32]}, {"dims": [32]}), batch)


# DeepCTR's models take one matrix, in which the ids are floats.


def deepctr_model(name: str, column_lists: int, embedding_deviation: float = 0.3, **options: object) -> Model:
    """`column_lists` is 2 for a model with a linear part beside its deep part, and otherwise 1."""
    skip_initialiser("deepctr_torch")
    from deepctr_torch import inputs, models

    columns = [inputs.SparseFeat(f"s{i}", VOCABULARY, EMBEDDING) for i in range(SPARSE)]
    columns += [inputs.DenseFeat(f"d{i}", 1) for i in range(DENSE)]
    module = getattr(models, name)(*[columns] * column_lists, init_std=0.05, **options)
    calls = [
        (torch.cat([torch.randint(VOCABULARY, (rows, SPARSE)).float(), torch.rand(rows, DENSE)], dim=1),)
        for rows in (32, 2, 7, 2048)
    ]
    return Model(as_if_trained(module, embedding_deviation), calls, ({0: Dim("rows", min=2, max=4096)},))


THREE_TASKS: dict[str, Any] = {"task_types": ("binary",) * 3, "task_names": ("a", "b", "c"), "dnn_use_bn": True}


def deepctr_dcnmix() -> Model:
    return deepctr_model("DCNMix", 2, cross_num=3, num_experts=4, low_rank=32)


def deepctr_mmoe() -> Model:
    return deepctr_model("MMOE", 1, 0.5, num_experts=8, expert_dnn_hidden_units=(128, 64), **THREE_TASKS)


def deepctr_ple() -> Model:
    return deepctr_model("PLE", 1, 0.5, specific_expert_num=2, expert_dnn_hidden_units=(64, 32), **THREE_TASKS)


def deepctr_fibinet() -> Model:
    """A linear for each field, applied once for each pair of fields."""
    return deepctr_model("FiBiNET", 2, bilinear_type="each", dnn_hidden_units=(32, 32))


def deepctr_autoint() -> Model:
    return deepctr_model("AutoInt", 2)


def pt2e_mmoe() -> Model:
    """DeepCTR's MMoE, statically quantised to int8 by torchao."""
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    model = deepctr_mmoe()
    sample = model.calls[0]
    quantiser = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    observed = quantize_pt2e.prepare_pt2e(torch.export.export(model.module, sample).module(), quantiser)
    observed(*sample)
    return Model(quantize_pt2e.convert_pt2e(observed), [sample])


def bsroformer_bands() -> Model:
    """The band split and the mask estimator of BS-RoFormer, on its 62 bands in stereo."""
    skip_initialiser("bs_roformer")
    from bs_roformer.bs_roformer import DEFAULT_FREQS_PER_BANDS, BandSplit, MaskEstimator

    bands = tuple(4 * frequencies for frequencies in DEFAULT_FREQS_PER_BANDS)
    module = nn.Sequential(BandSplit(64, bands), MaskEstimator(64, bands, depth=2))
    calls = [(torch.randn(1, frames, sum(bands)),) for frames in (16, 3, 256)]
    return Model(module.eval(), calls, ({1: Dim("frames", min=2, max=1024)},))


def small_language_model(name: str, layers: int, width: int, inner: int) -> nn.Module:
    import transformers

    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(name, vocab_size=VOCABULARY, **sizes, **heads)
    return transformers.AutoModelForCausalLM.from_config(config)


def on_prompts(module: nn.Module, count: int) -> Model:
    logits = Adapted(module, lambda module, ids: module(input_ids=ids, use_cache=False).logits)
    return Model(logits.eval(), [(torch.randint(VOCABULARY, (1, 8)),) for _ in range(count)])


def peft_lora3() -> Model:
    """A small Llama with three active adapters on each projection."""
    import peft

    def adapter() -> peft.LoraConfig:
        return peft.LoraConfig(r=8, lora_alpha=16, init_lora_weights=False, target_modules=r".*_proj")

    names = ["a", "b", "c"]
    module = peft.get_peft_model(small_language_model("llama", 4, 256, 688), adapter(), names[0])
    for name in names[1:]:
        module.add_adapter(name, adapter())
    module.base_model.set_adapter(names)
    return on_prompts(module, 1)


def mixtral_tiny() -> Model:
    """The second prompt goes to other experts than the one that the model is exported on."""
    return on_prompts(small_language_model("mixtral", 2, 128, 256), 2)


def smollm2_decode() -> Model:
    """Four steps of decoding with a static cache. The weights are downloaded."""
    import transformers
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    cache = {"batch_size": 1, "max_cache_len": 256}
    module = transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    module.generation_config = transformers.GenerationConfig(
        use_cache=True, cache_implementation="static", max_length=256, cache_config=cache
    )
    step = Adapted(
        TorchExportableModuleWithStaticCache(module, **cache),
        lambda module, ids, position: module(input_ids=ids, cache_position=position),
    )
    calls = [(torch.tensor([[token]]), torch.tensor([i])) for i, token in enumerate((504, 107, 114, 121))]
    return Model(step.eval(), calls)


class Ensemble(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self]).mean(0)


def vit_ensemble() -> Model:
    from timm.models.vision_transformer import VisionTransformer

    sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 64, "depth": 3, "num_heads": 4, "num_classes": 10}
    return Model(Ensemble(VisionTransformer(**sizes) for _ in range(5)).eval(), [(torch.randn(1, 3, 32, 32),)])


def on_images(module: nn.Module, side: int) -> Model:
    calls = [(torch.randn(images, 3, side, side),) for images in (2, 1, 16)]
    return Model(as_if_trained(module), calls, ({0: Dim("images", min=1, max=64)},))


def resnet_ensemble() -> Model:
    """Four narrow ResNets from timm."""
    from timm.models.resnet import BasicBlock, ResNet

    members = (ResNet(BasicBlock, (1, 1, 1, 1), 10, channels=(16, 24, 32, 64)) for _ in range(4))
    return on_images(Ensemble(members), 64)


def timm_inception_next() -> Model:
    """Each block splits its channels among three depthwise convolutions of different shapes."""
    from timm.models.inception_next import MetaNeXt

    return on_images(MetaNeXt(num_classes=10, depths=(1, 1, 2, 1), dims=(32, 64, 96, 128), ls_init_value=0.5), 64)


def geometric_hetero() -> Model:
    """Two layers of PyTorch Geometric's HeteroConv, with a SAGE convolution for each of nine relations."""
    from torch_geometric.nn import HeteroConv, SAGEConv

    kinds = ("user", "item", "tag")
    relations = [(source, "to", target) for source in kinds for target in kinds]

    def propagate(layers: nn.ModuleList, features: list[Tensor], edges: list[Tensor]) -> Tensor:
        x, graph = dict(zip(kinds, features, strict=True)), dict(zip(relations, edges, strict=True))
        for layer in layers:
            x = {kind: value.relu() for kind, value in layer(x, graph).items()}
        return torch.cat([x[kind] for kind in kinds])

    layers = nn.ModuleList(HeteroConv({relation: SAGEConv(32, 32) for relation in relations}) for _ in range(2))
    calls = [
        ([torch.randn(nodes, 32) for _ in kinds], [torch.randint(nodes, (2, 4 * nodes)) for _ in relations])
        for nodes in (50, 5, 2000)
    ]
    shapes = (([{0: Dim("nodes", min=2)}] * len(kinds), [{1: Dim("edges", min=2)}] * len(relations)),)
    return Model(Adapted(layers, propagate).eval(), calls, shapes)


MODELS: dict[str, Callable[[], Model]] = {
    build.__name__: build
    for build in (
        rechub_ple,
        rechub_ple_train,
        rechub_aitm,
        rechub_deepffm,
        rechub_din,
        deepctr_dcnmix,
        deepctr_mmoe,
        deepctr_ple,
        deepctr_fibinet,
        deepctr_autoint,
        pt2e_mmoe,
        bsroformer_bands,
        peft_lora3,
        mixtral_tiny,
        smollm2_decode,
        vit_ensemble,
        resnet_ensemble,
        timm_inception_next,
        geometric_hetero,
    )
}

# These are optimised with --training. The others are optimised twice, live and frozen.
IN_TRAINING = {"rechub_ple_train"}

# These archives load only after the module that registers their ops is imported.
CUSTOM_OPS = {"pt2e_mmoe": "torch.ao.quantization.fx._decomposed", "mixtral_tiny": "transformers.integrations.moe"}

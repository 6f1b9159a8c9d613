"""Lends the memory of tensors to weft as the payloads of an archive, and makes tensors of the payloads that return."""

import ctypes
import json
import mmap
from collections.abc import Mapping

import torch
from torch import Tensor, UntypedStorage
from torch._subclasses import FakeTensor

from weft._bridge.decoder import device_from
from weft._bridge.encoder import TypeEncoder
from weft._bridge.schema import DTYPE_CODES, DTYPES, Json, is_plain
from weft._native import Error, Memory

# The `state_dict` is in the first folder, and all other tensors are in the second.
STATE, CONSTANTS = "weights", "constants"


def _config_file(folder: str) -> str:
    return f"data/{folder}/model_{folder}_config.json"


def has_data(tensor: Tensor) -> bool:
    return not (tensor.is_meta or isinstance(tensor, FakeTensor))


def memory_of(storage: UntypedStorage) -> Memory:
    return Memory(storage.data_ptr(), storage.nbytes(), storage)


def _stand_in(size: int) -> Memory:
    """Returns zeros that take no memory. Their address tells weft which weights are tied."""
    if size == 0:
        return Memory(b"")
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0))
    return Memory(ctypes.addressof(ctypes.c_char.from_buffer(pages)), size, pages)


class Weights:
    """The storages that one graph borrows.

    weft reads a weight only to fold it or to verify, which `are_read` announces. Only then is a storage that lies on a
    GPU copied to the host. With `are_copied`, weft gets copies of all storages.
    """

    def __init__(self, *, are_read: bool, are_copied: bool = False) -> None:
        self._are_read = are_read or are_copied
        self._are_copied = are_copied
        self._lent: dict[int, tuple[UntypedStorage, Memory]] = {}
        self._made: dict[tuple[int, torch.device], UntypedStorage] = {}

    def lend(self, tensor: Tensor) -> Memory:
        storage = tensor.untyped_storage()
        if storage._cdata not in self._lent:
            if has_data(tensor) and (tensor.is_cpu or self._are_read):
                memory = memory_of(storage.clone() if self._are_copied and tensor.is_cpu else storage.cpu())
            else:
                # To the reader, an empty payload means that the weight has no data.
                memory = _stand_in(0 if self._are_read else storage.nbytes())
            self._lent[storage._cdata] = storage, memory
            self._made[memory.address, tensor.device] = storage
        return self._lent[storage._cdata][1]

    def files(self, folder: str, tensors: Mapping[str, Tensor], types: TypeEncoder) -> dict[str, Memory]:
        """Returns the files of one folder of the archive."""
        files, entries = {}, {}
        for name, tensor in tensors.items():
            path = str(tensor.untyped_storage()._cdata)
            files[f"data/{folder}/{path}"] = self.lend(tensor)
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            entries[name] = {"path_name": path, "is_param": is_parameter, "tensor_meta": types.tensor(tensor)}
        return {**files, _config_file(folder): Memory(json.dumps({"config": entries}).encode())}

    def stored(self, name: str, tensor: Tensor) -> tuple[int, list[int], Memory]:
        """Returns the dtype's code, the sizes and the row-major elements of a tensor of a checkpoint."""
        if not is_plain(tensor) or not has_data(tensor):
            raise Error(f"{name!r} in the checkpoint is not a plain tensor with data")
        tensor = tensor.detach().contiguous()
        storage = self.lend(tensor)
        start = storage.address + tensor.storage_offset() * tensor.itemsize
        return DTYPE_CODES[tensor.dtype], list(tensor.shape), Memory(start, tensor.nbytes, storage)

    def stop_sharing(self) -> None:
        """Makes `read` copy the storages that were lent, instead of viewing them."""
        self._made.clear()

    def on_gpu(self) -> list[tuple[Memory, Memory]]:
        """Returns what weft was lent for each storage on a GPU, together with the storage's own memory."""
        return [(lent, memory_of(storage)) for storage, lent in self._lent.values() if storage.device.type == "cuda"]

    def read(self, folder: str, files: Mapping[str, Memory], known: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Returns the tensors of one folder. A weight that has a `known` name is that very tensor."""
        entries = json.loads(bytes(files[_config_file(folder)]))["config"]
        return {
            name: known[name] if name in known else self._tensor(entry, files[f"data/{folder}/{entry['path_name']}"])
            for name, entry in entries.items()
        }

    @torch.inference_mode(False)  # An inference tensor could never be used with grad mode on.
    def _tensor(self, entry: Json, payload: Memory) -> Tensor:
        meta = entry["tensor_meta"]
        device = device_from(meta["device"])
        storage = self._made.get((payload.address, device))
        if storage is None or storage.nbytes() < payload.size:
            copy = UntypedStorage(payload.size)
            ctypes.memmove(copy.data_ptr(), payload.address, payload.size)
            storage = self._made[payload.address, device] = copy.to(device=device)
        sizes, strides = ([size["as_int"] for size in meta[key]] for key in ("sizes", "strides"))
        tensor = torch.empty(0, dtype=DTYPES[meta["dtype"]], device=device)
        tensor.set_(storage, meta["storage_offset"]["as_int"], sizes, strides)
        return torch.nn.Parameter(tensor, meta["requires_grad"]) if entry["is_param"] else tensor

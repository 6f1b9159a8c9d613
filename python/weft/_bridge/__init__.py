"""Takes FX graphs to weft and back.

A graph crosses as the files of a `.pt2` archive, which stay in memory. PyTorch's own serialiser is not used for that:
it is private, it copies the weights, it refuses much that `torch.compile` captures, and it takes about as long as an
export. Here whatever weft has no notation for stays in Python, and crosses as an index into `Origin`.
"""

"""Writes features.onnx, a small model with followed, mapped and carried nodes of many kinds. Run it in this folder."""

import onnx
import onnx.parser

TEXT = """<ir_version: 10, opset_import: ["": 20]>
g (float[n, 2, 4] x, int64[n] i, bool c) => (float[n, ?] y, float[?, ?, ?, ?] z, int64[?, ?] k)
<float[4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[4, 2] v = {8, 7, 6, 5, 4, 3, 2, 1}, float[2] b = {1, -1},
 float[1, 1, 1, 2] f = {1, 2}, float[4] scales = {1, 1, 2, 2}, float h = {0.5}, int64 o = {0}, int64[1] a = {0},
 int64[1] m = {-1}, int64[1] e = {1}, int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}> {
  A, B = Split<axis = 1, num_outputs = 2>(x)
  C = MatMul(A, w)  D = MatMul(B, v)  E = Sigmoid(C)  F = Mul(C, E)  G = Sigmoid(D)  H = Mul(D, G)
  I = Concat<axis = 1>(F, H)  J = LayerNormalization(I, b, b)
  K = Shape(J)  L = Gather(K, o)  M = Unsqueeze(L, a)  N = Concat<axis = 0>(M, m)  O = Reshape(J, N)
  P = Gemm<alpha = 2.0>(O, w, b)  Q = Gather(v, i)  R = Add(P, Q)  S = Softmax(R)  T = Slice(S, a, e, e)
  U = Cast<to = 1>(L)  V = Div(T, U)  W = ReduceMean(V, e)  X = Clip(W, , h)
  y = If(c) <then_branch = t () => (float[n, 1] r) { r = Identity(X) },
             else_branch = u () => (float[n, 1] r) { r = Neg(T) }>
  Y = Unsqueeze(x, e)  Z = Conv<strides = [1, 1]>(Y, f)  p = Pad(Z, pads)  q = MaxPool<kernel_shape = [2, 2]>(p)
  s = Resize(q, , scales)  z = Transpose<perm = [0, 2, 3, 1]>(s)
  k = ArgMax<axis = 1>(R)
}"""

model = onnx.parser.parse_model(TEXT)
onnx.checker.check_model(model, full_check=True)
onnx.save(model, "features.onnx")

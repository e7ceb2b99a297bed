"""The calls under autocast that `recorder.training` records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

# Braces hold the shape of a tensor of the first type, and angle brackets one of the second.
_CALLS = """
    F.conv1d({2,8,9}, <8,8,3>); F.conv2d({2,8,9,9}, <8,8,3,3>, <8>); {8,8} @ <8,8>
    F.conv3d({1,2,5,5,5}, <2,2,3,3,3>); F.conv2d({2,8,9,9}, <8,8,3,3>, padding='same')
    F.conv_tbc({9,2,8}, <3,8,8>, <8>); F.conv_transpose1d({2,8,9}, <8,8,3>); {8,8}.mm(<8,8>)
    F.conv_transpose2d({2,8,5,5}, <8,8,3,3>); F.conv_transpose3d({1,2,3,3,3}, <2,2,3,3,3>)
    torch.convolution({2,8,9}, <8,8,3>, None, [1], [0], [1], False, [0], 1); {8,8}.mv(<8>)
    torch._convolution({2,8,9}, <8,8,3>, None, [1], [0], [1], False, [0], 1, *[False] * 4)
    F.prelu({4,8}, <8>); {8}.addmm(<8,8>, {8,8}); {8}.addmv(<8,8>, {8}); {8,8}.addr(<8>, {8})
    torch.einsum('ij,kj->ik', {8,8}, <8,8>); torch.linalg.vecdot({4,8}, <4,8>)
    F.linear({2,32,64}, <64,64>, <64>); {8,8}.addbmm(<2,8,8>, {2,8,8}); {2,8,8}.bmm(<2,8,8>)
    {2,8,8}.baddbmm(<2,8,8>, {2,8,8}); torch.chain_matmul({8,8}, <8,8>, {8,8})
    torch.linalg.multi_dot([{8,8}, <8,8>, {8,8}]); torch.gru_cell({2,8}, {2,8}, <24,8>, <24,8>)
    torch.lstm_cell({2,8}, [{2,8}, {2,8}], <32,8>, <32,8>); torch.tensordot({8,8}, <8,8>, 1)
    torch.rnn_tanh_cell({2,8}, {2,8}, <8,8>, <8,8>); torch.rnn_relu_cell({2,8}, {2,8}, <8,8>, <8,8>)
    F.scaled_dot_product_attention({1,2,16,64}, <1,2,16,64>, {1,2,16,64})
    torch.nn.LSTM(8, 8).to(device)({3,2,8})[0]; torch.nn.GRU(8, 8).to(device)({3,2,8})[0]
    torch.nn.RNN(8, 8).to(device)({3,2,8})[0]; {9}.acos(); {9}.asin(); {9}.cosh(); {9}.erfinv()
    {99}.exp(); {99}.expm1(); {99}.log(); {9}.log10(); {99}.log2(); {99}.log1p(); {9}.sinh()
    {99}.reciprocal(); {99}.rsqrt(); {9}.tan(); {99} ** 3; {99} ** <99>; 1.7 ** {99}; 1 / {99}
    F.softplus({99}); F.layer_norm({4,64}, [64], <64>, <64>); F.rms_norm({4,64}, [64], <64>)
    torch.native_layer_norm({4,64}, [64], <64>, None, 1e-5); F.group_norm({2,8,4}, 2, <8>)
    torch.frobenius_norm({4,8}, [0, 1]); torch.nuclear_norm({4,8}); F.kl_div({4,8}, <4,8>)
    torch.nuclear_norm({4,8}, [0, 1]); F.cosine_similarity({4,8}, <4,8>); F.l1_loss({9}, <9>)
    F.poisson_nll_loss({9}, <9>); F.cosine_embedding_loss({4,8}, <4,8>, <4>.sign())
    F.nll_loss({40,8}, ints(s64, 8, 40)); F.nll_loss({2,8,3,3}, ints(s64, 8, 2, 3, 3))
    F.hinge_embedding_loss({9}, <9>.sign()); F.smooth_l1_loss({9}, <9>); F.huber_loss({9}, <9>)
    F.mse_loss({9}, <9>); F.margin_ranking_loss({9}, <9>, <9>.sign()); {9}.dist(<9>)
    F.multilabel_margin_loss({4,8}, ints(s64, 8, 4, 8)); F.soft_margin_loss({9}, <9>.sign())
    F.triplet_margin_loss({4,8}, <4,8>, {4,8}); F.multi_margin_loss({4,8}, ints(s64, 8, 4))
    F.binary_cross_entropy_with_logits({9}, <9>.sigmoid()); F.pdist({4,8}); {4,8}.logsumexp(1)
    F.binary_cross_entropy({9}.sigmoid(), <9>.sigmoid()); torch.cdist({4,8}, <4,8>)
    {4,8}.renorm(2, 0, 1); F.interpolate({1,2,4}, 7); F.interpolate({1,2,4,4}, 7)
    F.interpolate({1,2,4,4,4}, 7); F.interpolate({1,2,4}, 7, mode='nearest-exact')
    F.interpolate({1,2,4,4}, 7, mode='nearest-exact'); F.interpolate({1,2,4}, 7, mode='linear')
    F.interpolate({1,2,4,4,4}, 7, mode='nearest-exact'); F.interpolate({1,2,4,4}, 7, mode='bicubic')
    F.interpolate({1,2,4,4}, 7, mode='bilinear'); F.interpolate({1,2,4,4,4}, 7, mode='trilinear')
    F.interpolate({1,2,4,4}, 3, mode='bilinear', antialias=True); {9}.prod(); {4,8}.prod(1)
    F.interpolate({1,2,4,4}, 3, mode='bicubic', antialias=True); {4,8}.cumprod(1); {4,99}.cumsum(1)
    {4,99}.softmax(1); {4,99}.log_softmax(1); {4,3000}.softmax(1); {4,3000}.log_softmax(1)
    {4,99}.softmax(0); {4,99}.softmax(1, f16); {4,99}.sum(); {4,99}.sum(1); {4,99}.sum(dtype=f16)
    torch.linalg.vector_norm({4,99}); torch.linalg.matrix_norm({4,8}); {4,99}.norm(dim=1)
    torch.linalg.matrix_norm({4,8}, 1); torch.ops.aten.norm.Scalar({99}); ints(s32, 9, 9).sum()
    torch.ops.aten.norm.ScalarOpt_dim({4,99}, 1, [1]); {99}.addcdiv(<99>, {99}); {9}.atan2(<9>)
    {99}.addcmul(<99>, {99}); F.bilinear({4,8}, <4,8>, {2,8,8}); {4,3}.cross(<4,3>, 1)
    {9}.dot(<9>); {9}.vdot(<9>); F.grid_sample({1,2,4,4}, <1,3,3,2>, align_corners=False)
    {9}.index_put([distinct(9, 4)], <4>); {9}.scatter_add(0, distinct(9, 4), <4>)
    F.cross_entropy({40,99}, ints(s64, 99, 40)); F.gelu({99}); {4,99}.mean(1); {99}.sigmoid()
    torch.cat([{9}, <9>]); torch.stack([{9}, <9>]); {4,4}.trace(); F.pad({1,2,9}, (1, 1), 'reflect')
    F.max_pool3d({1,1,4,4,4}, 2); {99}.exp_(); F.normalize({4,99}); {99}.square(); {99} * <99>
    {8,8}.double() @ <8,8>.double(); ints(s64, 9, 9) ** 2; {9}.cpu().exp(); {9} ** torch.tensor(2.0)
"""


def calls() -> Iterator[str]:
    kinds = ("f16 f32 f32", "f16 f16 f16", "f16 f16 f32", "bf16 bf16 f32", "f16 bf16 bf16")
    for lower, first, second in map(str.split, kinds):
        brackets = {"{": f"normal({first}, ", "}": ")", "<": f"normal({second}, ", ">": ")"}
        for call in _CALLS.strip().replace("\n", ";").split(";"):
            call = call.strip().translate(str.maketrans(brackets)).replace("-)", "->")
            yield f"cast(device, {lower}, lambda: {call})"


def cast(device: str, dtype: Any, call: Callable[[], Any]) -> Any:
    with torch.autocast(device, dtype):
        return call()

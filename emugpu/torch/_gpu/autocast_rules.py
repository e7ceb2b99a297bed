"""How a GPU's autocast converts the arguments of each operator that has a rule."""

from __future__ import annotations

from typing import Literal

Rule = Literal["lower", "f16", "f32", "f32 result", "widest", "banned"]

_OVERLOADS: dict[Rule, str] = {
    "lower": """
        addbmm addmm addmv addr baddbmm bmm chain_matmul einsum linalg_multi_dot linalg_vecdot
        linear matmul mm mv prelu scaled_dot_product_attention _scaled_dot_product_flash_attention
        conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d.input conv_transpose3d.input
        convolution _convolution _convolution.deprecated cudnn_convolution
        cudnn_convolution_transpose gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell
        _thnn_fused_gru_cell _thnn_fused_lstm_cell
    """,
    # These reach cuDNN, whose rule takes f16 whatever type was asked for.
    "f16": """
        gru.data gru.input lstm.data lstm.input rnn_relu.data rnn_relu.input rnn_tanh.data
        rnn_tanh.input
    """,
    "f32": """
        acos asin cosh erfinv exp expm1 log log10 log1p log2 logsumexp pow.Scalar pow.Tensor_Scalar
        pow.Tensor_Tensor reciprocal rsqrt sinh softplus tan
        group_norm layer_norm native_layer_norm rms_norm
        cdist cosine_similarity dist frobenius_norm.dim norm.Scalar norm.ScalarOpt_dim nuclear_norm
        nuclear_norm.dim pdist renorm
        binary_cross_entropy_with_logits cosine_embedding_loss hinge_embedding_loss huber_loss
        kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss
        nll_loss nll_loss2d poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss
        upsample_bicubic2d upsample_bilinear2d upsample_linear1d upsample_nearest1d
        upsample_nearest2d upsample_nearest3d upsample_trilinear3d _upsample_bicubic2d_aa
        _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
        _upsample_nearest_exact3d
    """,
    "f32 result": """
        cumprod cumsum linalg_matrix_norm linalg_matrix_norm.str_ord linalg_vector_norm
        log_softmax.int prod prod.dim_int softmax.int sum sum.dim_IntList
    """,
    "widest": """
        addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
    """,
    "banned": "binary_cross_entropy",
}

RULES = {f"aten::{name}": rule for rule, names in _OVERLOADS.items() for name in names.split()}

"""The runs behind the roots in `reviews.toml`. Each review names the cases that fail and those that pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, randn

from suite import case
from suite.ops._kit import Built, Fn


def _integers(*shape: int) -> Tensor:
    return torch.randint(0, 9, shape, dtype=torch.int32)


def _with_weight(
    op: Callable[..., Tensor], weight: Sequence[int], shape: Sequence[int], **options: Any
) -> Built:
    return Fn(lambda x, weight: op(x, weight, **options), weight=randn(*weight)), (randn(*shape),)


def _alone(op: Callable[..., Any], x: Tensor, **options: Any) -> Built:
    return Fn(lambda x: op(x, **options)), (x,)


def _index_add(axis: int, shape: Sequence[int]) -> Built:
    def add(x: Tensor, index: Tensor, source: Tensor) -> Tensor:
        return torch.index_add(x, axis, index, source)

    return Fn(add, index=torch.tensor([3, 1]), source=randn(2, 2, 2, 2)), (randn(*shape),)


def _returned_constant(*, is_returned: bool) -> Built:
    def scale(x: Tensor) -> tuple[Tensor, ...]:
        half = torch.full_like(x, 0.5)
        return (half.abs() * x, half) if is_returned else (half.abs() * x,)

    return Fn(scale), (randn(2),)


def _power_of(base: Tensor) -> Built:
    return Fn(lambda x, base: torch.pow(base, x), base=base), (torch.rand(3, 6) * 2,)


def _stft(*, window_is_input: bool) -> Built:
    def spectrum(x: Tensor, window: Tensor) -> Tensor:
        return torch.view_as_real(torch.stft(x, 16, window=window, center=False, return_complex=True))

    window = torch.rand(16)
    if window_is_input:
        return Fn(spectrum), (randn(1, 16), window)
    return Fn(spectrum, window=window), (randn(1, 16),)


def _joined(join: Callable[..., Tensor], x: Tensor, factor: float) -> Built:
    return Fn(lambda x, y: join([x, y], -1)), (x, factor * x.flip(0))


def _through_rank_six(*shape: int) -> Built:
    def shuffle(x: Tensor) -> Tensor:
        return x.reshape(1, 8, 8, 7, 7, 64).permute(0, 5, 1, 3, 2, 4).reshape(shape)

    return Fn(shuffle), (randn(1, 64, 49, 64),)


def _rows(pick: Callable[[Tensor, Tensor], Tensor]) -> Built:
    return Fn(pick, rows=torch.tensor([5, 0, 7, 1, 4, 2, 6, 3, 0, 5, 1, 7, 2])), (randn(8, 2, 3),)


def _fractions() -> Tensor:
    # Rounding and truncating give the same integers for these.
    return torch.arange(8.0) + 0.3


_conv = partial(_with_weight, F.conv2d)
_deconv = partial(_with_weight, F.conv_transpose3d)

_EXPERIMENTS: dict[str, Callable[[], Built]] = {
    "padding_of_a_kernel": lambda: _conv([2, 2, 3, 3], [2, 2, 2, 2], padding=3),
    "padding_under_a_kernel": lambda: _conv([2, 2, 9, 9], [2, 2, 8, 8], padding=4),
    "depthwise_multiplier_2": lambda: _conv([12, 1, 3, 3], [1, 6, 9, 9], stride=3, groups=6),
    "depthwise_multiplier_1": lambda: _conv([6, 1, 3, 3], [1, 6, 9, 9], stride=3, groups=6),
    "deconv_unequal_strides": lambda: _deconv([2, 3, 2, 2, 2], [1, 2, 2, 1, 3], stride=[3, 3, 2]),
    "deconv_equal_strides": lambda: _deconv([2, 3, 2, 2, 2], [1, 2, 2, 1, 3], stride=[3, 2, 2]),
    "deconv_unequal_strides_error": lambda: _deconv([4, 1, 2, 1, 4], [1, 4, 3, 1, 4], stride=[2, 1, 3]),
    "deconv_equal_strides_error": lambda: _deconv([4, 1, 2, 1, 4], [1, 4, 3, 1, 4], stride=[2, 3, 3]),
    "max_pool_one_column": lambda: _alone(F.max_pool2d, randn(1, 1, 4, 6), kernel_size=[2, 1], stride=2),
    "max_pool_two_columns": lambda: _alone(F.max_pool2d, randn(1, 1, 4, 6), kernel_size=[4, 2], stride=2),
    "avg_pool_one_channel": lambda: _alone(lambda x: F.avg_pool2d(x, 3, 1, 1), randn(1, 1, 16, 16)),
    "avg_pool_three_channels": lambda: _alone(lambda x: F.avg_pool2d(x, 3, 1, 1), randn(1, 3, 16, 16)),
    "widen_at_rank_5": lambda: _alone(lambda x: x.reshape(3, 2, 2, 2, 2).long(), _integers(3, 4, 2, 2)),
    "widen_at_rank_4": lambda: _alone(lambda x: x.reshape(6, 2, 2, 2).long(), _integers(3, 4, 2, 2)),
    "unfold_to_rank_5": lambda: _alone(lambda x: x.unfold(2, 3, 1), randn(2, 1, 4, 6)),
    "unfold_to_rank_4": lambda: _alone(lambda x: x.unfold(1, 3, 1), randn(2, 4, 6)),
    "index_add_on_axis_3": lambda: _index_add(3, [2, 2, 2, 4]),
    "index_add_on_axis_2": lambda: _index_add(2, [2, 2, 4, 2]),
    "constant_returned": lambda: _returned_constant(is_returned=True),
    "constant_not_returned": lambda: _returned_constant(is_returned=False),
    "topk_with_indices": lambda: _alone(lambda x: tuple(x.topk(2)), randn(3, 8)),
    "topk_values_alone": lambda: _alone(lambda x: x.topk(2).values, randn(3, 8)),
    "cast_there_and_back": lambda: _alone(lambda x: x - x.int().float(), _fractions()),
    "cast_there": lambda: _alone(lambda x: x.int(), _fractions()),
    "power_of_one_base": lambda: _power_of(torch.tensor([3.0])),
    "power_of_many_bases": lambda: _power_of(torch.rand(3, 6) + 2),
    "stft_window_as_input": lambda: _stft(window_is_input=True),
    "stft_window_as_constant": lambda: _stft(window_is_input=False),
    "isinf_float32": lambda: _alone(torch.isinf, torch.tensor([[1, torch.inf, 2, 3]])),
    "isinf_float16": lambda: _alone(torch.isinf, torch.tensor([[1, torch.inf, 2, 3]]).half()),
    "rms_norm_of_1": lambda: _alone(F.rms_norm, randn(3, 1, 8, 1), normalized_shape=[1]),
    "rms_norm_of_2": lambda: _alone(F.rms_norm, randn(3, 1, 8, 2), normalized_shape=[2]),
    "stack_of_two_ranges": lambda: _joined(torch.stack, randn(2, 3, 4), 3),
    "stack_of_one_range": lambda: _joined(torch.stack, randn(2, 3, 4), 1),
    "cat_of_two_ranges": lambda: _joined(torch.cat, randn(2, 3, 4, 1), 3),
    "rank_6_to_rank_6": lambda: _through_rank_six(1, 64, 7, 8, 7, 8),
    "rank_6_to_rank_4": lambda: _through_rank_six(1, 64, 56, 56),
    "rows_by_index": lambda: _rows(lambda x, rows: x[rows]),
    "rows_by_index_select": lambda: _rows(lambda x, rows: x.index_select(0, rows)),
    "group_norm_batch_of_2": lambda: _alone(F.group_norm, randn(2, 6, 8) * randn(2, 1, 1), num_groups=2),
    "group_norm_batch_of_1": lambda: _alone(F.group_norm, randn(1, 6, 8), num_groups=2),
    "group_norm_at_rank_4": lambda: _alone(F.group_norm, randn(2, 6, 4, 2) * randn(2, 1, 1, 1), num_groups=2),
    "log_softmax_of_65": lambda: _alone(F.log_softmax, randn(4, 65), dim=-1),
    "log_softmax_of_64": lambda: _alone(F.log_softmax, randn(4, 64), dim=-1),
    "log_softmax_of_66": lambda: _alone(F.log_softmax, randn(4, 66), dim=-1),
}


@case(grid={"name": list(_EXPERIMENTS)})
def experiment(name: str) -> Built:
    return _EXPERIMENTS[name]()

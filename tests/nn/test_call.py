"""A call decides once, costs few Python calls, and never uses anything stale."""

import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch.utils.checkpoint import checkpoint
from torch_geometric.utils import to_undirected

from pyg_spectral import Graph, convert, filters, nn
from pyg_spectral.evaluate.plan import Maps, Order, plan

NODES = 40


def inputs(seed=0):
    torch.manual_seed(seed)
    index, weight = to_undirected(torch.randint(NODES, (2, 120)), torch.rand(120) + 0.5)
    return torch.randn(NODES, 6), index, weight


def python_calls(run):
    """The names of the Python functions that a warm call of `run` enters."""
    run(), run()
    names, before = [], sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        run()
    finally:
        sys.setprofile(before)
    return names[1:]


@pytest.mark.parametrize(("kind", "most"), [(pyg.GCNConv, 45), (pyg.SAGEConv, 55)])
@pytest.mark.parametrize("training", [False, True])
def test_a_warm_call_is_short_and_reads_the_mode_once(kind, most, training):
    (x, index, _), layer = inputs(), convert(kind(6, 6))
    x.requires_grad_()
    with torch.set_grad_enabled(training):
        names = python_calls(lambda: layer(x, index))
    assert names.count("read_mode") == 1
    assert "plan" not in names
    assert len(names) <= most + 3 * training  # for the node of autograd


def test_a_formula_expands_again_only_when_its_numbers_change():
    (x, index, _), layer = inputs(), nn.FilterProp(filters.Heat(1.0, learnable=False))
    assert "_expand" not in python_calls(lambda: layer(x, index))
    own = nn.FilterProp(filters.Function(lambda values: (-values).exp()))
    assert "_expand" in python_calls(lambda: own(x, index))


@pytest.mark.parametrize(
    "make", [lambda: nn.GCNConv(6, 4), lambda: nn.ChebConv(6, 4, 3), lambda: nn.GraphConv(6, 4)]
)
def test_a_call_changes_no_attribute(make):
    layer = make()
    before = dict(vars(layer))
    layer(*inputs())
    assert vars(layer).keys() == before.keys()
    assert all(vars(layer)[name] is value for name, value in before.items())


def filtering(**options):
    return nn.FilterConv(6, 4, filters.Heat(1.0, **options))


def shift_messages(layer, *_):
    layer.register_message_forward_hook(lambda module, arguments, out: out + 1)


def double_the_map(layer, *_):
    layer.lin.register_forward_hook(lambda module, arguments, out: 2 * out)


def renumber(index):
    index.copy_((index + 1) % NODES)


def own_numbers(layer):
    return next(iter(layer.filter.state_dict(keep_vars=True).values()))


def setting(name, value):
    return lambda layer, *_: setattr(layer, name, value)


ANY_LAYER = {
    "a hook on messages": shift_messages,
    "a hook on the map": double_the_map,
    "weights in place": lambda layer, *_: layer.lin.weight.mul_(2),
    "weights through .data": lambda layer, *_: layer.lin.weight.data.mul_(2),
    "another map": lambda layer, *_: setattr(layer, "lin", pyg.Linear(6, 4, bias=False)),
    "no bias": lambda layer, *_: layer.register_parameter("bias", None),
    "edges in place": lambda layer, index, weight: renumber(index),
    "edges through .data": lambda layer, index, weight: renumber(index.data),
    "edges through NumPy": lambda layer, index, weight: renumber(torch.from_numpy(index.numpy())),
    "edge weights in place": lambda layer, index, weight: weight.square_(),
    "edge weights through .data": lambda layer, index, weight: weight.data.square_(),
}
GCN = {
    "improved": setting("improved", True),
    "normalize": setting("normalize", False),
    "add_self_loops": setting("add_self_loops", False),
    "normalization": setting("normalization", "rw"),
    "aggr": lambda layer, *_: vars(layer).update(vars(nn.GCNConv(6, 4, aggr="max"))),
}
FILTERING = {
    "numbers in place": lambda layer, *_: own_numbers(layer).add_(2),
    "numbers through .data": lambda layer, *_: own_numbers(layer).data.add_(2),
    "numbers replaced": lambda layer, *_: setattr(
        own_numbers(layer), "data", own_numbers(layer).data + 2
    ),
    "another filter": lambda layer, *_: setattr(layer, "filter", filters.Heat(3.0)),
    "a hook on the filter": lambda layer, *_: layer.filter.register_forward_hook(
        lambda module, arguments, out: 2 * out
    ),
    "degree": setting("degree", 1),
    "tolerance": setting("tolerance", 0.3),
}
CASES = [
    *(
        pytest.param(lambda: nn.GCNConv(6, 4), change, id=f"GCNConv, {name}")
        for name, change in (ANY_LAYER | GCN).items()
    ),
    *(
        pytest.param(
            lambda learns=learns: filtering(learnable=learns), change, id=f"Heat {learns}, {name}"
        )
        for name, change in (ANY_LAYER | FILTERING).items()
        for learns in (False, True)
    ),
]


@pytest.mark.parametrize(("make", "change"), CASES)
@pytest.mark.parametrize("training", [False, True])
def test_a_change_between_two_calls_takes_effect(make, change, training):
    (x, index, weight), layer = inputs(), make()
    torch.nn.init.normal_(layer.bias)
    unused, its_graph = deepcopy(layer), (index.clone(), weight.clone())
    with torch.set_grad_enabled(training):
        before = layer(x, index, weight)
        for arguments in ((layer, index, weight), (unused, *its_graph)):
            torch.manual_seed(1)
            with torch.no_grad():
                change(*arguments)
        after = layer(x, index, weight)
        torch.testing.assert_close(after, unused(x, *its_graph))
    assert not torch.allclose(after, before)


@pytest.mark.parametrize("make", [lambda: nn.GCNConv(6, 4), filtering])
def test_a_change_of_type_takes_effect(make):
    (x, index, weight), layer = inputs(), make()
    unused = deepcopy(layer).double()
    layer(x, index, weight)
    expected = unused(x.double(), index.clone(), weight.clone())
    torch.testing.assert_close(layer.double()(x.double(), index, weight), expected)


def test_a_change_in_a_closure_takes_effect():
    (x, index, _), time = inputs(), [1.0]
    layer = nn.FilterProp(filters.Function(lambda values: (-time[0] * values).exp()))
    layer(x, index)
    time[0] = 4.0
    expected = nn.FilterProp(filters.Heat(4.0))(x, index)
    torch.testing.assert_close(layer(x, index), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("value", [0.1, np.float64(0.1), torch.tensor(0.1)])
def test_a_changed_option_of_a_filter_takes_effect(value):
    (x, index, _), layer = inputs(), nn.FilterProp(filters.BandPass(high=1.0, softness=0.3))
    layer.filter.softness = 3 * value
    layer(x, index)
    layer.filter.softness = value
    expected = nn.FilterProp(filters.BandPass(high=1.0, softness=0.1))(x, index)
    torch.testing.assert_close(layer(x, index), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("learnable", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_filters_gradient_survives_evaluation_and_checkpoints(learnable, reentrant):
    (x, index, _), layer = inputs(), filtering(learnable=learnable)
    time, _ = layer.filter.t.requires_grad_(), x.requires_grad_()
    for _ in range(2):
        time.data += 0.5
        time.grad = None
        checkpoint(layer, x, index, use_reentrant=reentrant).square().sum().backward()
        with torch.no_grad():
            layer(x, index)
        (expected,) = torch.autograd.grad(layer(x, index).square().sum(), time)
        torch.testing.assert_close(time.grad, expected)


def test_a_bias_that_became_a_buffer_is_still_added():
    (x, index, _), layer = inputs(), pyg.SAGEConv(6, 4)
    del layer.lin_l.bias
    layer.lin_l.register_buffer("bias", torch.ones(4))
    expected = layer(x, index)
    torch.testing.assert_close(convert(layer)(x, index), expected)


@pytest.mark.parametrize("kind", [nn.GCNConv, nn.SAGEConv])
def test_a_hook_may_call_its_function_in_another_mode(kind):
    (x, index, _), layer, seen = inputs(), kind(6, 4), []

    def hook(module, arguments):
        with torch.enable_grad():
            seen.append(arguments[0](torch.ones_like(x, requires_grad=True)).requires_grad)

    layer.register_message_and_aggregate_forward_pre_hook(hook)
    with torch.no_grad():
        layer(x, index)
    assert seen == [True]


def test_a_mean_refuses_to_reverse_a_sample():
    x, index, _ = inputs()
    sample = Graph(index, degree=torch.full((NODES,), 50.0))
    with pytest.raises(ValueError, match="sampled graph"):
        nn.SAGEConv(6, 4, flow="target_to_source")(x, sample)


def test_threads_that_share_a_layer_each_get_their_own_result():
    layer = nn.FilterProp(filters.Heat(1.0, learnable=False), normalization=None)

    def work(case):
        x, index, weight = case
        found = []
        for _ in range(4):  # Each graph and each scale needs another interval and degree.
            weight.data.mul_(1.3)
            found.append(layer(x, index, weight))
        return torch.stack(found)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(work, [inputs(seed) for seed in range(8)]))
    finally:
        sys.setswitchinterval(interval)
    for seed, found in enumerate(together):
        torch.testing.assert_close(found, work(inputs(seed)), atol=1e-4, rtol=0)


ORDINARY = {
    "maps": Maps.MATRIX,
    "inputs": 64,
    "outputs": 64,
    "terms": 2,
    "coefficient_axes": 0,
    "reorderable": True,
    "holds_all_nodes": True,
    "is_2d": True,
    "is_plain": True,
    "bipartite_preference": 0,
    "backward_needs_only_weights": False,
    "editable": False,
}


@pytest.mark.parametrize(
    ("changes", "order"),
    [
        ({}, Order.MAP_THEN_FILTER),
        ({"inputs": 16}, Order.FILTER_THEN_MAP),
        ({"inputs": 16, "coefficient_axes": 2}, Order.MAP_THEN_FILTER),
        ({"inputs": 16, "is_plain": False}, Order.MAP_THEN_FILTER),
        ({"inputs": 16, "reorderable": False}, Order.CALL_THEN_FILTER),
        ({"backward_needs_only_weights": True}, Order.FILTER_THEN_MAP),
        ({"backward_needs_only_weights": True, "inputs": 1433}, Order.MAP_THEN_FILTER),
        ({"maps": Maps.NONE}, Order.FILTER_ONLY),
        ({"maps": Maps.MATRICES}, Order.MAP_WITHIN_SERIES),
        ({"maps": Maps.MATRICES, "inputs": 1433}, Order.MAP_ALL_THEN_SUM),
        ({"maps": Maps.MODULES}, Order.TERM_BY_TERM),
    ],
)
def test_the_plan_runs_the_recurrence_on_the_cheaper_side(changes, order):
    assert plan(**ORDINARY | changes).order is order

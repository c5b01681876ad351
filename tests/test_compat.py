"""Private names of torch, PyG and SciPy: each test says which one has moved."""

import ast
import inspect
from pathlib import Path

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric.explain.algorithm.utils import set_masks

from pyg_spectral import nn
from pyg_spectral._torch import modes, modules, tensors
from pyg_spectral._torch import pyg as pyg_parts

PACKAGE = Path(modes.__file__).parents[1]
ONE = torch.ones(1)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_no_other_file_touches_a_private_name():
    trees = {
        p: ast.parse(p.read_text()) for p in PACKAGE.rglob("*.py") if p.parent.name != "_torch"
    }
    nodes = [(path, node) for path, tree in trees.items() for node in ast.walk(tree)]
    ours = {"_torch", "_replace", "_asdict"}  # a NamedTuple's are public
    for _, node in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            ours.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            ours.add(getattr(node, "attr", getattr(node, "id", None)))
    used = [(path.name, node.attr) for path, node in nodes if isinstance(node, ast.Attribute)]
    for path, node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            used += [(path.name, part) for name in names for part in name.split(".")]
    assert [(file, name) for file, name in used if is_private(name) and name not in ours] == []


def test_torchs_flags_for_function_transforms():
    seen = [modes.read_mode().plain_ops]
    torch.func.vmap(lambda x: seen.append(modes.read_mode().plain_ops) or x)(ONE)
    with forward_ad.dual_level():
        seen.append(modes.read_mode().plain_ops)
    assert seen == [False, True, True]


def test_torchs_flag_for_exporting():
    class Flag(torch.nn.Module):
        def forward(self, x):
            return x * modes.read_mode().plain_ops

    compiled = torch.compile(Flag(), backend="eager", fullgraph=True)
    exported = [torch.export.export(Flag(), (ONE,), strict=s).module() for s in (False, True)]
    assert [module(ONE) for module in (Flag(), compiled, *exported)] == [0, 0, 1, 1]


def test_torchs_stack_of_dispatch_modes():
    def state():
        return modes.read_mode().watched, modes.read_mode().plain_ops

    seen = [state()]
    with FlopCounterMode(display=False):
        seen.append(state())
        with modes.unobserved():
            seen.append(state())
    make_fx(lambda x: seen.append(state()) or x)(ONE)
    with FakeTensorMode():
        assert modes.read_mode().recording and isinstance(torch.ones(1), tensors.FakeTensor)
    assert seen == [(False, False), (True, False), (False, False), (True, True)]


def test_torchs_wrapped_tensors():
    seen = []
    torch.func.vmap(lambda x: seen.extend([modes.are_plain(x), tensors.as_array(x)]) or x)(ONE)
    assert modes.are_plain(ONE) and not seen[0] and np.array_equal(seen[1], [1])
    assert not modes.are_plain(torch._efficientzerotensor(3)[1:])
    assert tensors.is_view(ONE[:]) and not tensors.is_view(ONE)


def test_torchs_deferred_assertion():
    with pytest.raises(RuntimeError, match="the message"):
        tensors.assert_later(torch.tensor(False), "the message")


def test_what_torchs_sparse_constructors_save():
    values = torch.ones(2, requires_grad=True)
    coo = torch.sparse_coo_tensor([[0, 0], [1, 1]], values)
    assert [part.tolist() for part in tensors.coo_parts(coo)] == [[[0, 0], [1, 1]], [1, 1]]
    assert tensors.saved_by(coo.grad_fn, "result").is_sparse
    assert (
        tensors.saved_by(torch.sparse_csr_tensor([0, 2], [0, 1], values, (1, 2)).grad_fn, "values")
        is values
    )
    assert not tensors.has_gradient_hooks(values)
    values.register_hook(print)
    assert tensors.has_gradient_hooks(values)


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_torchs_tables_of_module_hooks(kind, monkeypatch):
    module, hooks = torch.nn.Identity(), torch.nn.modules.module
    monkeypatch.setattr(hooks, "_global_is_full_backward_hook", None)  # torch never resets it
    with getattr(module, f"register_{kind}_hook")(print):
        assert modules.unhooked_parameters(module) is None
    with getattr(hooks, f"register_module_{kind}_hook")(print):
        assert modes.read_mode().global_hooks
    assert modules.unhooked_parameters(module) is not None
    assert not modes.read_mode().global_hooks


def test_where_torch_keeps_a_replicas_parameters():
    source = Path(torch.__file__).parent / "nn/parallel/replicate.py"
    assert "replica._former_parameters[key] = param" in source.read_text()


def test_the_prefix_of_torchs_compiled_modules():
    assert list(torch.compile(torch.nn.PReLU()).state_dict()) == [
        modules.COMPILED_PREFIX + "weight"
    ]


def test_torchs_wrapper_subclasses():
    class Wrapper(torch.Tensor):
        __torch_function__ = tensors.no_torch_function

        @classmethod
        def __torch_dispatch__(cls, function, *_):
            raise KeyError(function.overloadpacket.__name__)

    with pytest.raises(KeyError, match=tensors.COPY_OPERATOR):
        tensors.wrapper_tensor(Wrapper, [1]).double()


@pytest.mark.parametrize("stage", ["propagate", "message", "aggregate", "message_and_aggregate"])
@pytest.mark.parametrize("when", ["forward_pre", "forward"])
def test_pygs_tables_of_message_hooks(stage, when):
    layer, fused = pyg.GCNConv(1, 1), stage == "message_and_aggregate"
    getattr(layer, f"register_{stage}_{when}_hook")(print)
    assert (pyg_parts.observers(layer)[0] is None) != fused
    assert pyg_parts.fused_hooks(layer)[when == "forward"] == [print] * fused


def test_the_step_at_which_torch_prepares_a_model_for_scripting():
    assert "call_prepare_scriptable_func(obj)" in inspect.getsource(torch.jit._script._script_impl)


def test_a_loaders_persistent_workers():
    loader = torch.utils.data.DataLoader(range(2))
    assert "_iterator" in vars(loader)


def test_pygs_explainer_masks():
    layer = pyg.GCNConv(1, 1)
    set_masks(layer, torch.zeros(2), torch.tensor([[0, 1], [0, 0]]))
    assert [t.tolist() for t in pyg_parts.explainer_masks(layer)] == [[0.5, 0.5], [False, True]]


def test_pygs_generated_propagate_and_caches():
    layer = pyg.GCNConv(1, 1, cached=True)
    assert type(layer).propagate is not pyg.MessagePassing.propagate
    assert type(nn.GCNConv(1, 1)).propagate is pyg.MessagePassing.propagate
    layer(torch.ones(2, 1), torch.tensor([[0], [1]]))
    assert [t.size(-1) for t in pyg_parts.take_cached_graph(layer)] == [3, 3]
    assert getattr(layer, pyg_parts.CACHED_GRAPH) is None
    pyg_parts.change_class(layer, nn.GCNConv)
    layer.explain = True
    assert layer.propagate.__func__ is pyg.MessagePassing.propagate
    assert "propagate" not in vars(layer)
    assert pyg_parts.CACHED_POWER in vars(pyg.SGConv(1, 1))
    assert pyg_parts.CACHED_MEAN in vars(pyg.SSGConv(1, 1, 0.5))

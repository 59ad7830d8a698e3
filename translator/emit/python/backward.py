"""Writing a script's `backward`, and that of each block."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from nnlib.graph import Graph, Node, Param, Tensor
from nnlib.graph.tracing import Key, ScriptTrace
from nnlib.storage import Head
from translator.common.errors import TranslationError
from translator.common.naming import Namer
from translator.emit.backward_plan import BackwardStep, Contribution
from translator.emit.blocks.finding import statement_key
from translator.emit.blocks.outline import Block, BlockCall, Step, outline
from translator.emit.passes import SCRIPT_NAMES, list_logit_heads
from translator.emit.python.calls import PythonFunction, PythonStatement, format_bracketed, format_return
from translator.emit.python.spelling import Signature, Speller
from translator.emit.temporaries import find_temporary_gradients
from translator.model.heads import strip_final_activations

_DEEPEST_RECOMPUTATION = 3
_LONG_BLOCK = 8
"""A block with one call and more steps that have parameters, such as a nested base, can stop early too."""


@dataclass(frozen=True)
class _Goal:
    """What one of the script's backward passes differentiates."""

    forward: str
    graph: Graph
    serves_fit: bool = False
    skippable: Collection[Tensor] = ()
    """The results of the final activations, which `from_logits` skips."""


def write_backward(
    passes: Mapping[str, ScriptTrace], heads: Mapping[str, Head] | None, taken: Iterable[str]
) -> list[tuple[str, PythonFunction]]:
    """Return the backward functions, each with the name of the function that it belongs to.

    `heads` is None for a model that cannot train. The script's other functions have the names `taken`.
    """
    goals = _choose_goals(passes, heads)
    keys = {value: key for each in passes.values() for value, key in each.keys.items()}
    lines = {y: line for each in passes.values() for node, line in each.lines.items() for y in node.results}

    def key_with_saved(node: Node) -> Hashable:
        return statement_key(node), *(value in keys for value in (*node.results, node))

    outlined = outline([goal.graph for goal in goals.values()], key_with_saved, backward=True)
    namer = Namer([*SCRIPT_NAMES, *taken])
    names = {
        block: namer.fresh(f"{block.kind}_backward") for block in outlined.blocks if block.calls[0].gradient_results
    }
    reserved = [*SCRIPT_NAMES, *names.values()]
    can_stop = heads is not None and not any(_shares_params(goal.graph) for goal in goals.values())
    signatures: dict[Block, Signature] = {}
    functions = []
    for block, name in names.items():
        writer = _BackwardWriter(block, keys, lines, signatures, reserved)
        signatures[block], function = writer.write_block(name, can_stop and len(block.calls) <= len(goals))
        functions.append((block.kind, function))
    for top, (name, goal) in zip(outlined.graphs, goals.items(), strict=True):
        functions.append((goal.forward, _BackwardWriter(top, keys, lines, signatures, reserved).write_pass(name, goal)))
    return functions


def _shares_params(graph: Graph) -> bool:
    uses = [x for node in graph.nodes for x in node.present if isinstance(x, Param) and x.learned]
    return len(uses) > len(set(uses))


def _choose_goals(passes: Mapping[str, ScriptTrace], heads: Mapping[str, Head] | None) -> dict[str, _Goal]:
    """Return each function's goal. `fit` takes `loss_backward` if there is one, and otherwise the last."""
    stated = [name for name in ("forward", "train_forward") if name in passes]
    goals = {name.replace("forward", "backward"): _Goal(name, passes[name].graph) for name in stated}
    if heads is None:
        return goals
    forward = "loss_forward" if "loss_forward" in passes else stated[-1]
    graph = passes[forward].graph
    logit_heads = list_logit_heads(heads)
    stripped = strip_final_activations(graph, logit_heads)
    skippable = {y for y, node in graph.makers.items() if y not in stripped.makers and not node.scopes}
    if forward in stated and len(skippable) == len(logit_heads):
        return goals | {list(goals)[-1]: _Goal(forward, graph, True, skippable)}
    return goals | {"loss_backward": _Goal(forward, stripped, True)}


class _BackwardWriter:
    def __init__(
        self,
        block: Block,
        keys: Mapping[Key, str],
        lines: Mapping[Tensor, int],
        callees: Mapping[Block, Signature],
        reserved: Iterable[str],
    ) -> None:
        self._speller = Speller(block, keys, callees, Namer(reserved))
        self._call = block.calls[0]
        self._plan = self._call.plan
        self._lines = lines
        self._callees = callees
        self._makers = {y: step for step in self._call.steps for y in step.results}
        self._gradients: dict[Tensor, str] = {}
        self._spares: list[str] = []
        # By step, its counterpart in each call.
        columns = zip(*(call.plan.steps for call in block.calls), strict=True)
        self._steps = {column[0].node: column for column in columns}

    def write_block(self, name: str, can_stop: bool) -> tuple[Signature, PythonFunction]:
        words = [self._speller.word_for(seed.tensor) for seed in self._plan.seeds]
        douts = [self._speller.namer.fresh(f"d{word}" if len(words) > 1 else "dout") for word in words]
        self._name_gradients(douts)
        is_long = can_stop and sum(bool(step.params) for step in self._plan.steps) > _LONG_BLOCK
        nothing = format_return(["None" for _ in self._call.gradient_operands]) or ["return"]
        statements = self._write_steps(self._plan.find_early_exits() if is_long else (), nothing)
        ending = format_return([self._gradients[x] for x in self._call.gradient_operands])
        signature, parameters = self._speller.finish(name)
        docstring = "Put the parameters' gradients into `g`, and return the inputs'."
        return signature, PythonFunction(name, ["p", "t", "g", *douts, *parameters], docstring, statements, ending)

    def write_pass(self, name: str, goal: _Goal) -> PythonFunction:
        douts = [self._speller.namer.fresh(f"d{output}") for output in goal.graph.outputs]
        self._name_gradients(douts)
        seeds = zip(self._plan.seeds, douts, strict=True)
        statements = [PythonStatement(["g"], "{}")]
        statements += [_accumulate(self._gradients[seed.tensor], dout) for seed, dout in seeds if not seed.is_first]
        exits = self._plan.find_early_exits() if goal.serves_fit else ()
        statements += self._write_steps(exits, ["return None, g"], goal.skippable)
        dinputs = [self._gradients[x] if x in self._plan.reached else "None" for x in self._call.present]

        options = ["from_logits=False"] if goal.skippable else []
        given = "the gradient of each output, or of its logits" if name == "loss_backward" else "each output's gradient"
        docstring = f"From `t` of `{goal.forward}` and {given}, return the gradients of the inputs and parameters."
        if "wanted" in self._speller.finish(name)[0].modes:
            options.append("wanted=None")
            docstring += "\n\nWith a set of parameter names as `wanted`, it may stop once it has those. "
            docstring += "`fit` so skips frozen layers."
        parameters = ["p", "t", *douts, "*", *options] if options else ["p", "t", *douts]
        return PythonFunction(name, parameters, docstring, statements, format_bracketed("return [", dinputs, "], g"))

    def _name_gradients(self, douts: list[str]) -> None:
        speller = self._speller
        names = {seed.tensor: dout for seed, dout in zip(self._plan.seeds, douts, strict=True) if seed.is_first}
        names |= {x: speller.namer.fresh(f"d{speller.word_for(x)}") for x in self._call.present if x not in names}
        temporary = speller.namer.fresh("dh" if "dx" in speller.namer else "dx")
        names |= dict.fromkeys(find_temporary_gradients(self._plan), temporary)
        for tensor in (term.tensor for term in self._plan.contributions):
            if isinstance(tensor, Param):
                names[tensor] = f"g[{speller.spell_param_name(tensor)}]"
            elif tensor not in names:
                names[tensor] = speller.namer.fresh(f"d{speller.word_for(tensor)}")
        self._gradients = names

    def _write_steps(
        self, exits: Collection[Step], leaving: Sequence[str], skippable: Collection[Tensor] = ()
    ) -> list[PythonStatement]:
        statements = []
        for step in self._plan.steps:
            node = step.node
            statement = self._call_layer(node, step) if isinstance(node, Node) else self._call_block(node)
            if node.results[0] in skippable:
                statement.callee = f"{statement.arguments[0]} if from_logits else {statement.callee}"
            statement.targets, sums = self._assign_terms(step)
            if not self._call.scope and isinstance(node, Node) and not step.params:  # those name the layer themselves
                statement.comment = self._speller.word_for(node.results[0])
            statements += [statement, *sums]
            may_have_stopped = isinstance(node, BlockCall) and "wanted" in self._callees[node.block].modes
            if may_have_stopped or node in exits:
                condition = f"if {self._speller.use_mode('wanted')} and wanted <= g.keys():"
                last = statement if may_have_stopped else statements[-1]
                last.following_lines = [condition, *(f"    {line}" for line in leaving)]
        return statements

    def _assign_terms(self, step: BackwardStep[Step]) -> tuple[list[str], list[PythonStatement]]:
        """Return the targets of a step's call, and a sum for each gradient that already has a term."""
        targets = []
        sums: list[PythonStatement] = []
        for terms in zip(*(each.outgoing for each in self._steps[step.node]), strict=True):
            term: Contribution | None = terms[0]
            are_first = {each.is_first for each in terms if each}
            if term is None or are_first == {True}:
                targets.append(self._gradients[term.tensor] if term else "_")
                continue
            if len(sums) == len(self._spares):
                self._spares.append(self._speller.namer.fresh("share"))
            targets.append(self._spares[len(sums)])
            if are_first == {False}:
                sums.append(_accumulate(self._gradients[term.tensor], targets[-1]))
            else:  # a parameter that several calls share
                so_far = f"g.get({self._speller.spell_param_name(term.tensor)}, 0)"
                sums.append(PythonStatement([self._gradients[term.tensor]], f"{so_far} + {targets[-1]}"))
        return targets, sums

    def _call_block(self, call: BlockCall) -> PythonStatement:
        callee = self._callees[call.block]
        douts = [self._gradients[y] for y in call.gradient_results]
        inputs = [self._spell(call.present[position]) for position in callee.inputs]
        return PythonStatement([], callee.name, ["p", "t", "g", *douts, *inputs, *self._speller.spell_block_call(call)])

    def _call_layer(self, node: Node, step: BackwardStep[Step]) -> PythonStatement:
        op = node.op
        needed = [(name, self._spell(x) if x else None) for name, x in node.backward_operands()]
        douts = ", ".join(self._gradients[y] if y else "None" for y in step.incoming)
        # A list goes in item by item, so that a line can break inside it.
        items = (f"[{douts}]" if op.several_results else douts).split(", ")
        function = op.backward_function
        arguments = self._speller.spell_layer_call(function, node, [*(("dout", item) for item in items), *needed])
        return PythonStatement([], f"nn.{function}", arguments)

    def _spell(self, value: Key, depth: int = 0) -> str:
        """Return the code for something of the forward pass. What that has not kept in `t` is computed again."""
        speller = self._speller
        if isinstance(value, Param) or value in speller.inputs:
            return speller.spell_operand(value)
        if speller.is_saved(value):
            return speller.spell_saved(value)
        tensor = value.results[0] if isinstance(value, Node) else value
        maker = self._makers.get(tensor)
        if not isinstance(maker, Node) or maker.op.cache or maker.op.several_results or depth == _DEEPEST_RECOMPUTATION:
            if tensor not in self._lines:
                raise TranslationError("backward needs the inputs, so keep them in `t`, as in t = nn.Tensors(x=x)")
            what = (
                f"the {value.op.cache} that {value.op.name} also returns" if isinstance(value, Node) else "its result"
            )
            raise TranslationError(
                f"line {self._lines[tensor]}: backward needs {what}. Keep that in `t`, by a new name"
            )
        operands = [(name, self._spell(x, depth + 1) if x else None) for name, x in maker.named_operands()]
        return f"nn.{maker.op.name}({', '.join(speller.spell_layer_call(maker.op.name, maker, operands))})"


def _accumulate(gradient: str, term: str) -> PythonStatement:
    # Not +=, because a backward function may hand the same array to several tensors.
    return PythonStatement([gradient], "nn.add", [gradient, term])

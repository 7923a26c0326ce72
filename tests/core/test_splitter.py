"""A method that is passed a parameter of Spatial raises an error that shows the correct call."""

import inspect
from dataclasses import dataclass

import pytest

import splitgeo as sg
from tests.brute_force import make_plots

PUBLIC_NAMES = {name: getattr(sg, name) for name in sg.__all__}
METHOD_CALLS = {
    "Holdout": "Holdout(0.2{})",
    "KFold": "KFold(3, n_repeats=2{})",
    "LeaveOneOut": "LeaveOneOut(focus=None{})",
    "Bootstrap": "Bootstrap(3{})",
    "MaxDissimilarity": "MaxDissimilarity(features='a'{})",
    "KennardStone": "KennardStone(features='geometry'{})",
    "OptiSim": "OptiSim(features=['a', 'b']{})",
    "Twinning": "Twinning(features='a'{})",
    "TwinningKFold": "TwinningKFold(3, features='a'{})",
    "TimeHoldout": "TimeHoldout(time='year'{})",
    "TimeSlices": "TimeSlices(5, 2, time='year'{})",
}


def test_every_public_method_is_listed():
    classes = [value for value in PUBLIC_NAMES.values() if isinstance(value, type)]
    methods = {value.__name__ for value in classes if issubclass(value, sg.Method)}
    assert methods == {"Method", *METHOD_CALLS}


@pytest.mark.parametrize("option", ["blocks=HexGrid(size='25 km')", "buffer='100 m'"])
@pytest.mark.parametrize("name", METHOD_CALLS)
def test_the_suggested_call_is_valid(name, option):
    with pytest.raises(sg.InputTypeError, match=f"{name} does not take") as error_info:
        eval(METHOD_CALLS[name].format(f", {option}"), PUBLIC_NAMES.copy())
    suggestion = error_info.value.args[1].removeprefix("Use ").removesuffix(".")
    assert METHOD_CALLS[name].format("") in suggestion
    assert option in suggestion
    assert len(sg.make_splits(make_plots(), eval(suggestion, PUBLIC_NAMES.copy()))) > 0


def test_all_spatial_options_move_to_spatial():
    with pytest.raises(TypeError) as error_info:
        sg.KFold(10, blocks="stand", stratify=True, buffer="2 km", crs=4326)
    assert str(error_info.value) == (
        "KFold does not take blocks, buffer, crs. Spatial does.\n"
        "Use Spatial(KFold(10, stratify=True), blocks='stand', buffer='2 km', crs=4326)."
    )


def test_a_subclass_may_define_a_parameter_of_the_same_name():
    @dataclass(repr=False, eq=False)
    class GapKFold(sg.KFold):
        buffer: int = 0

    assert GapKFold(3, buffer=2).buffer == 2
    assert next(iter(inspect.signature(GapKFold).parameters)) == "n_splits"

"""The public names with their arguments, the commands with their flags, and the members of results."""

import dataclasses
import importlib
import inspect

import packfmt
from packfmt_cli import main
from released import GOLDEN


def arguments(function):
    """As a signature writes them. Keyword-only arguments follow "*"."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return text[1:-1]


def names_of(module_name):
    module, found = importlib.import_module(module_name), {}
    for name in module.__all__:
        value = getattr(module, name)
        found[name] = arguments(value)
        if not inspect.isclass(value):
            continue
        if issubclass(value, Exception):
            found |= {f"{name} is a {base.__name__}": None for base in value.__mro__[1:-1]}
            continue
        ours = [base for base in value.__mro__ if base.__module__.startswith("packfmt")]
        for member in {member for base in ours for member in vars(base) if _is_public(member)}:
            attribute = getattr(value, member)
            found[f"{name}.{member}"] = arguments(attribute) if inspect.isroutine(attribute) else None
    return dict(sorted(found.items()))


def _is_public(member):
    protocols = ("__len__", "__iter__", "__getitem__", "__getitems__", "__enter__", "__exit__", "__call__")
    for_packfmt_itself = ("selection", "choose", "draw")
    return member in protocols or not (member.startswith("_") or member in for_packfmt_itself)


def flags():
    """For each command, its arguments in order, and its flags with their kinds and defaults."""
    found = {}
    for name, command in main.commands.items():
        found[name] = [parameter.name for parameter in command.params if parameter.param_type_name == "argument"]
        for option in (parameter for parameter in command.params if parameter.param_type_name == "option"):
            default = option.default if isinstance(option.default, str | int) and not option.is_flag else None
            for flag in (*option.opts, *option.secondary_opts):
                found[f"{name} {flag}"] = ["flag" if option.is_flag else option.type.name, default]
                found |= {f"{name} {flag} {choice}": None for choice in getattr(option.type, "choices", ())}
    return found


def members(folder):
    """What results and objects hold."""
    pack = packfmt.open(GOLDEN / "photos.pack")
    loader = packfmt.Loader(pack, 2)
    found = {
        "info": list(pack.info()),
        "stats": list(loader.stats()),
        "Findings": [field.name for field in dataclasses.fields(packfmt.verify(pack.path))],
        "Summary": [field.name for field in dataclasses.fields(packfmt.merge(pack.path, folder / "merged"))],
        "Pack": [name for name in dir(pack) if _is_public(name)],
        "Loader": [name for name in dir(loader) if _is_public(name)],
    }
    return {f"{owner}.{name}": None for owner, names in found.items() for name in names}

"""Changes a valid file a little, mostly by whole values or words, so that readers get far."""

import json
import re

_NUMBERS = [0, -1, 1, 2, 3, 16, 17, 48, 256, 1024, 2**16, 2**30, 2**31, 2**32, 2**62, 2**63, 10**40]
_ODD = [None, True, False, "", " ", "*", [], {}, [[]], 0.5, 1e308, float("inf"), float("nan")]
_ODD_TEXT = ["\ud800", "\0", "\u00b2", "\uff11\uff16", "\u0130", "%s{0}", "9" * 5000, "a" * 5000]
_WORD = re.compile(r"\d+|[a-zA-Z_]+|.", re.DOTALL)


def _places(value):
    """Each container in a document, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _document(data):
    try:
        root = [json.loads(data)]
        return root, list(_places(root))
    except (ValueError, RecursionError):
        return None, []


def _reworded(dice, text, donor):
    words = _WORD.findall(text) or [""]
    index = dice.randrange(len(words))
    old, others = words[index], _WORD.findall(donor) or [""]
    start = dice.randrange(len(others))
    alike = [word for word in others if word[:1].isalpha() == old[:1].isalpha()] or others
    words[index] = dice.choice(
        [
            *[str(dice.choice(_NUMBERS)) if old.isdigit() else dice.choice(alike)] * 4,
            old + "".join(others[start : start + dice.randint(1, 5)]),
            dice.choice(_ODD_TEXT),
            dice.choice([old.upper(), "", old * 2, old * 1000]),
        ]
    )
    return "".join(words)


def _change(dice, places, donor):
    container, key = dice.choice(places)
    old = container[key]
    source, name = dice.choice(_document(donor)[1] or places)
    other = json.loads(json.dumps(source[name]))
    kind = dice.randrange(8)
    if kind == 0 and container is not places[0][0]:
        del container[key]
    elif kind == 1 and isinstance(container, dict):
        container[str(name)] = other
    elif kind == 2:
        container[key] = dice.choice(_ODD + _ODD_TEXT)
    elif kind == 3:
        low, high, step = (dice.choice(_NUMBERS) for _ in range(3))
        forms = [[old], [old, other], {"values": [old]}, {"min": low, "max": high, "step": step}]
        container[key] = dice.choice([*forms, other, str(old)])
    elif isinstance(old, str):
        container[key] = _reworded(dice, old, donor.decode(errors="replace"))
    elif isinstance(old, int | float):
        container[key] = not old if isinstance(old, bool) else dice.choice(_NUMBERS)


def mutated(dice, data, donor):
    """`dice` is a `random.Random`. Parts of `donor` may be spliced in."""
    root, places = _document(data)
    kind = dice.randrange(20)
    if kind == 19:
        cut = dice.randint(0, len(data))
        return data[:cut] + dice.choice([b"", dice.randbytes(2) + data[cut:]])
    text = data.decode(errors="replace")
    if kind == 18:
        return text.encode(dice.choice(["utf-8-sig", "utf-16", "utf-16-be", "utf-32"]))
    if root and kind < 16:
        _change(dice, places, donor)
        return json.dumps(root[0]).encode()
    return _reworded(dice, text, donor.decode(errors="replace")).encode(errors="surrogatepass")

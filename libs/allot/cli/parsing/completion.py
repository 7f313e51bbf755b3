"""Works out how the last word of a command line could go on."""

from collections.abc import Iterable, Sequence

from allot.cli.parsing.declarations import Command, CommandGroup, Offer, Parameter


def completions(command: Command | CommandGroup, words: Sequence[str], begun: str) -> list[Offer]:
    """Return the commands, flags or values that start with `begun`, after these words of a command."""
    flag, equals, value = begun.partition("=")
    if equals and flag.startswith("--"):
        return [(f"{flag}={word}", about) for word, about in completions(command, [*words, flag], value)]
    return [offer for offer in _offers(command, words, begun) if offer[0].startswith(begun)]


def _offers(command: Command | CommandGroup, words: Sequence[str], begun: str) -> Iterable[Offer]:
    parameters = list(command.parameters())
    options = {flag: each for each in parameters for sides in each.flags for flag in sides.split("/")}
    awaiting_value, arguments_given, takes_flags = None, 0, True
    for place, word in enumerate(words):
        if awaiting_value:
            awaiting_value = awaiting_value if word == "=" else None  # Bash makes three words of `--gpus=2`.
        elif takes_flags and word.startswith("-") and word != "-":
            awaiting_value = options[word] if word in options and options[word].kind is not bool else None
            takes_flags = word != "--"
        elif isinstance(command, CommandGroup):
            below = command.find(word)
            return _offers(below, words[place + 1 :], begun) if below else ()
        else:
            arguments_given, takes_flags = arguments_given + 1, takes_flags and not command.options_first
    if awaiting_value:
        return _values(awaiting_value)
    if takes_flags and begun.startswith("-"):
        used = {options[word].name for word in words if word in options and not options[word].is_list}
        flags = [(flag, each.marker.help) for flag, each in options.items() if each.name not in used]
        return [*flags, ("--help", "Show the help.")]
    if isinstance(command, CommandGroup):
        return command.summaries().items()
    arguments = (each for each in parameters if not each.flags)
    return next((_values(each) for place, each in enumerate(arguments) if each.is_list or place == arguments_given), ())


def _values(parameter: Parameter) -> Iterable[Offer]:
    return parameter.marker.complete() if parameter.marker.complete else [(each, "") for each in parameter.choices]

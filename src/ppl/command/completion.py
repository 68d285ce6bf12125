"""What may come next on a command line. The shell scripts only ask `ppl __complete`."""

from collections.abc import Sequence
from typing import NamedTuple

from ppl.access.profiles import Profile
from ppl.api.table import NOUNS
from ppl.command.arguments import AnyOperation, Argument, arguments_of, options, output_keys
from ppl.command.catalogue import find_command, offered, verb_of
from ppl.command.line import is_flag

# With nothing to offer, each shell falls back to file names.
SCRIPTS = {
    "bash": """\
# ppl completion bash > ~/.local/share/bash-completion/completions/ppl
_ppl() {
  local word
  COMPREPLY=()
  while IFS= read -r word; do
    COMPREPLY+=("$(printf %q "$word")")
  done < <(ppl __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _ppl ppl
""",
    "zsh": """\
#compdef ppl
# ppl completion zsh > "${fpath[1]}/_ppl"
_ppl() {
  local -a found
  found=(${(f)"$(ppl __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _ppl ]]; then _ppl "$@"; else compdef _ppl ppl; fi
""",
    "fish": """\
# ppl completion fish > ~/.config/fish/completions/ppl.fish
function __ppl_complete
  set -l current (commandline -ct)
  ppl __complete (commandline -opc)[2..] "$current" 2>/dev/null | string match -r '.+'
  or __fish_complete_path "$current"
end
complete -c ppl -f -a '(__ppl_complete)'
""",
}


class Completions(NamedTuple):
    words: Sequence[str] = ()
    # The noun whose records fit here.
    names: str = ""


def completions(before: Sequence[str], current: str, profile: Profile) -> Completions:
    if "--" in before:
        # What follows is a command for a person, unless it is the program of `agent run`.
        inner = before[before.index("--") + 1 :]
        return Completions() if "agent" in before[:1] else completions(inner, current, "human")
    # Bash splits --flag=value into three words.
    before = [word for word in before if word != "="]
    noun, operation, others = find_command(before, profile)
    arguments = arguments_of(operation) if operation else options()
    flags = {flag.label: flag for flag in arguments if flag.place == "flag" and flag.offered_to(profile)}
    valued = {label for label, flag in flags.items() if not flag.is_switch}
    if before and before[-1] in valued:
        return _values(flags[before[-1]], operation)
    if current.startswith("-"):
        return Completions([*flags, "--help"])
    if operation is None:
        nouns = [] if noun else [name for name in NOUNS if offered(profile, name)]
        return Completions([*nouns, *dict.fromkeys(verb_of(op).split()[0] for op in offered(profile, noun))])
    taken = sum(not is_flag(word) and ["", *others][place] not in valued for place, word in enumerate(others))
    positionals = [argument for argument in arguments if argument.place == "positional"]
    if positionals and positionals[-1].repeats and taken >= len(positionals) - 1:
        taken = 0
    return _values(positionals[taken], operation) if taken < len(positionals) else Completions()


def _values(argument: Argument, operation: AnyOperation | None) -> Completions:
    if argument.name == "fields" and operation:
        return Completions(output_keys(operation))
    return Completions(argument.choices, argument.names)

"""Profiles, and the capabilities that each one holds."""

from enum import Enum, auto
from typing import Literal, get_args

AgentProfile = Literal["general", "component", "backend", "ci-cd", "application"]
Profile = Literal["human", "general", "component", "backend", "ci-cd", "application"]
AGENT_PROFILES: tuple[AgentProfile, ...] = get_args(AgentProfile)


class Capability(Enum):
    PUBLIC = auto()  # Needs no login.
    READ = auto()
    SESSION = auto()
    PROPOSE = auto()
    LEASE = auto()
    CHANGE_COMPONENT = auto()
    DELETE_COMPONENT = auto()
    CHANGE_FILE = auto()
    DELETE_FILE = auto()
    CHANGE_BACKEND = auto()
    DELETE_BACKEND = auto()
    CALL_BACKEND = auto()
    DEPLOY_FUNCTION = auto()  # Publishes, edits and deploys.
    CHANGE_APPLICATION = auto()
    RESTORE = auto()
    ADMINISTER = auto()


_COMMON = {Capability.PUBLIC, Capability.READ, Capability.SESSION, Capability.PROPOSE, Capability.LEASE}
_FILES = {Capability.CHANGE_FILE, Capability.DELETE_FILE, Capability.RESTORE}
_BACKENDS = {Capability.CHANGE_BACKEND, Capability.CALL_BACKEND}

# Narrowest first, so that a refusal names the least profile that would do.
_CAPABILITIES: dict[Profile, set[Capability]] = {
    "application": _COMMON | {Capability.CHANGE_APPLICATION, Capability.CALL_BACKEND, Capability.RESTORE},
    "component": _COMMON | _FILES | {Capability.CHANGE_COMPONENT, Capability.DELETE_COMPONENT},
    "backend": _COMMON | _FILES | _BACKENDS | {Capability.DELETE_BACKEND},
    "ci-cd": _COMMON
    | _BACKENDS
    | {Capability.CHANGE_COMPONENT, Capability.CHANGE_FILE, Capability.DEPLOY_FUNCTION},
    "general": set(Capability),
    "human": set(Capability),
}


def holds(profile: Profile, capability: Capability) -> bool:
    return capability in _CAPABILITIES[profile]


def profiles_with(capability: Capability) -> list[Profile]:
    """The agent profiles that hold `capability`, narrowest first."""
    return [profile for profile in _CAPABILITIES if profile != "human" and holds(profile, capability)]


def token_prefix(profile: Profile) -> str:
    return f"ppl_{profile}_"


def hinted_profile(token: str) -> Profile:
    """The profile that a token was issued for, so that help needs no server. It grants nothing."""
    return next((profile for profile in _CAPABILITIES if token.startswith(token_prefix(profile))), "general")

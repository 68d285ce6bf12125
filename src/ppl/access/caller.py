"""Who is asking, as the server's own records have it."""

from collections.abc import Mapping
from dataclasses import dataclass

from ppl.access.profiles import AgentProfile, Capability, Profile, holds, profiles_with
from ppl.access.roles import Role, reaches
from ppl.errors import PplError
from ppl.suggestions import InProfile


@dataclass(frozen=True, kw_only=True)
class Caller:
    user_id: str = ""
    user: str = ""
    token_id: str = ""
    profile: Profile = "general"
    # A token made for one profile cannot take another.
    fixed_profile: bool = False
    # The Unix time until which the typed password lets this login commit, from where it now asks.
    commit_until: float = 0
    # By team id.
    roles: Mapping[str, Role]
    # An admin of the default team administers the workspace, and every team in it.
    is_admin: bool = False
    # Showed the secret that only the server's own OS account can read.
    on_machine: bool = False

    @property
    def is_agent(self) -> bool:
        return self.profile != "human"

    def agent_profile(self, wanted: Profile) -> AgentProfile:
        """`wanted`, if this token may take it."""
        if wanted == "human":
            raise PplError(
                "login_required", "Only the password leads to the human profile.", suggestion="ppl login"
            )
        if self.fixed_profile and wanted != self.profile:
            raise PplError(
                "forbidden",
                f"This token is for the {self.profile} profile alone.",
                suggestion=f"Ask a person for a token: ppl token create --profile {wanted}",
            )
        return wanted

    def has_role(self, team_id: str | None, needed: Role) -> bool:
        """A `team_id` of None stands for the workspace as a whole."""
        return self.is_admin or (team_id is not None and reaches(self.roles.get(team_id), needed))

    def require_role(self, team_id: str | None, needed: Role) -> None:
        if not self.has_role(team_id, needed):
            role = "admin role in the default team" if team_id is None else f"{needed} role in the team"
            raise PplError(
                "forbidden",
                f"This needs the {role}, which {self.user} does not have.",
                suggestion=f"ppl team get {team_id or 'default'}",
            )

    def require_capability(self, capability: Capability, what: str) -> None:
        if holds(self.profile, capability):
            return
        profiles = profiles_with(capability)
        raise PplError(
            "not_in_profile",
            f"The {self.profile} profile may not {what}; the {profiles[0]} profile may.",
            detail=f"Profiles that may: {', '.join(profiles)}.",
            suggestion=(
                f"Ask a person for a token: ppl token create --profile {profiles[0]}"
                if self.fixed_profile
                else InProfile(profiles[0])
            ),
        )


ANONYMOUS = Caller(roles={})

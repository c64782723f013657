from django.contrib.auth.models import User

from common.errors import NotAllowed
from common.roles import Role, has_role


def require_operator(user: User) -> None:
    if not has_role(user, Role.OPERATOR):
        raise NotAllowed("This is for someone with the role Operator.")

from typing import Self

from django.db import models

from common.roles import Role, Viewer, has_role


class OperatorsQuerySet[Row: models.Model](models.QuerySet[Row]):
    def visible_to(self, user: Viewer) -> Self:
        return self if has_role(user, Role.OPERATOR, Role.AUDITOR) else self.none()

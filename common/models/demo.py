from django.db import models


class DemoMark(models.Model):
    """A row here marks the database as the demo's, so that sample data and real records never mix."""

    def __str__(self) -> str:
        return "This is a demo database"

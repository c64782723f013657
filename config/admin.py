from django.contrib import admin
from django_q import admin as _  # noqa: F401
from django_q.models import Failure, OrmQ, Schedule, Success

# django-q2's pages show pickled tasks, and its schedule form would run any function that is typed into it.
admin.site.unregister([Failure, OrmQ, Schedule, Success])

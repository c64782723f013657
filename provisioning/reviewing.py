from typing import Any

from django.http import HttpRequest

from approvals.kinds import Concern, Facts, Kind, register
from provisioning.blueprint import CAPACITIES
from provisioning.layout import Size
from provisioning.models import OnboardingRequest


class OnboardingKind(Kind[OnboardingRequest]):
    name = "onboarding"
    label = "Tenant onboarding"
    model = OnboardingRequest
    template = "provisioning/review.html"
    has_own_page = False
    warning_labels = {"medium": "A medium tenant", "large": "A large tenant"}

    def facts(self, subject: OnboardingRequest) -> Facts:
        size = Size(subject.size)
        return Facts(
            title=f"Onboard {subject.organisation}"[:200],
            fingerprint=subject.fingerprint,
            submitter=subject.requester,
            cost_centre=subject.cost_centre,
            warnings=() if size == Size.SMALL else (Concern(size.value, f"A {size} tenant: {CAPACITIES[size]}."),),
            details=(("Tenant", subject.tenant.name), ("Region", subject.get_region_display()), ("Size", size.label)),
        )

    def context(self, subject: OnboardingRequest, request: HttpRequest) -> dict[str, Any]:
        return {"capacity": CAPACITIES[Size(subject.size)]}


ONBOARDING = register(OnboardingKind())

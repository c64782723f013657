from approvals.kinds import Facts, Kind, register
from billing.models import Adjustment


class AdjustmentKind(Kind[Adjustment]):
    name = "billing-adjustment"
    label = "Write-off or refund"
    model = Adjustment
    template = "billing/adjustment_preview.html"
    has_policy = False

    def facts(self, subject: Adjustment) -> Facts:
        cycle = subject.cycle
        return Facts(
            title=f"{subject} for {cycle.subscription.customer}",
            fingerprint=subject.fingerprint,
            submitter=subject.requested_by,
            amount=subject.amount,
            currency=cycle.currency,
            details=(("Reason", subject.reason), ("Cycle", cycle.reference)),
        )


ADJUSTMENT = register(AdjustmentKind())

"""`{% load money %}`, then `{{ invoice.total|money:invoice.currency }}`, or `|amount:` to leave out the code."""

from decimal import Decimal

from django import template

from common.money import format_amount, format_money

register = template.Library()


@register.filter
def money(value: Decimal | int | str | None, currency: str) -> str:
    return "" if value is None or value == "" else format_money(Decimal(value), currency)


@register.filter
def amount(value: Decimal | int | str | None, currency: str) -> str:
    return "" if value is None or value == "" else format_amount(Decimal(value), currency)

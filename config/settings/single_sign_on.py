from importlib.util import find_spec
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from config.settings.apps import DEMO
from config.settings.environment import env

OIDC_ISSUER = "" if DEMO else env.str("OIDC_ISSUER", default="")
OIDC_CLIENT_ID = env.str("OIDC_CLIENT_ID", default="")
OIDC_CLIENT_SECRET = env.str("OIDC_CLIENT_SECRET", default="")
# For a provider that never says whether an address is verified, and lets only its administrators set one.
OIDC_TRUST_EMAIL = env.bool("OIDC_TRUST_EMAIL", default=False)

if OIDC_ISSUER:
    if not (OIDC_ISSUER.startswith("https://") or urlsplit(OIDC_ISSUER).hostname in ("127.0.0.1", "localhost")):
        raise ImproperlyConfigured("OIDC_ISSUER must be an https:// address.")
    if not (OIDC_CLIENT_ID and OIDC_CLIENT_SECRET):
        raise ImproperlyConfigured("OIDC_ISSUER needs OIDC_CLIENT_ID and OIDC_CLIENT_SECRET too.")
    if not find_spec("authlib"):
        raise ImproperlyConfigured("OIDC_ISSUER needs Countersign's `oidc` extra: install it with [oidc].")

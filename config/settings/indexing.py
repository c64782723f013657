from django.core.exceptions import ImproperlyConfigured

from config.settings.environment import env

SEARCH_INDEX = env.str("SEARCH_INDEX", default="postgresql").lower()
if SEARCH_INDEX not in ("postgresql", "opensearch"):
    raise ImproperlyConfigured("SEARCH_INDEX must be postgresql or opensearch.")

OPENSEARCH_URL = env.str("OPENSEARCH_URL", default="").rstrip("/")
OPENSEARCH_INDEX = env.str("OPENSEARCH_INDEX", default="countersign-articles")
OPENSEARCH_USERNAME = env.str("OPENSEARCH_USERNAME", default="")
OPENSEARCH_PASSWORD = env.str("OPENSEARCH_PASSWORD", default="")

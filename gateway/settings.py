"""Django's settings, from the environment. docs/operating.md lists the variables."""

import contextlib
import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import django_stubs_ext
from django.core.exceptions import ImproperlyConfigured
from environ import Env

from cachecore.store.backend import cache_settings
from cachecore.store.layout import CACHE_ALIAS
from gateway.data_dir import generated_secret, private_data_dir

django_stubs_ext.monkeypatch()  # This lets admin classes and fields take type arguments.


def _text(name: str, default: str = "") -> str:
    """An empty variable counts as unset."""
    return os.environ.get(name) or default


def _number(name: str, default: float, minimum: float) -> Any:
    with contextlib.suppress(ValueError):
        if (value := type(default)(_text(name, str(default)))) >= minimum:
            return value
    raise ImproperlyConfigured(f"{name} must be a number, at least {minimum}, not {_text(name)!r}.")


def _switch(name: str, default: bool) -> bool:
    is_on = (word := _text(name, str(default)).lower()) in Env.BOOLEAN_TRUE_STRINGS
    if not is_on and word not in ("0", "false", "no", "off"):
        raise ImproperlyConfigured(f"{name} must be true or false, not {_text(name)!r}.")
    return is_on


def _list(name: str) -> list[str]:
    return [item.strip() for item in _text(name).split(",") if item.strip()]


def _origins(name: str, pattern: str, example: str) -> list[str]:
    origins = [origin.rstrip("/").lower() for origin in _list(name)]
    if not all(re.fullmatch(pattern, origin) for origin in origins):
        raise ImproperlyConfigured(f"{name} must list origins, such as {example}.")
    return origins


def _url(name: str) -> str:
    """The error does not quote it, since a URL may be a secret."""
    if (url := _text(name).strip()) and not re.fullmatch(r"https?://[^/\s]+\S*", url):
        raise ImproperlyConfigured(f"{name} must be a URL that starts with https:// or http://.")
    return url


def _database(url: str) -> dict[str, Any]:
    if url and not url.startswith(("postgres://", "postgresql://", "sqlite://")):
        raise ImproperlyConfigured("DATABASE_URL must start with postgresql:// or sqlite://.")
    sqlite = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(DATA_DIR / "warmgate.sqlite3")}
    database: dict[str, Any] = Env.db_url_config(url) if url else sqlite
    options: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 10}
    if database["ENGINE"] == sqlite["ENGINE"]:
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 20, "init_command": pragmas}
    database["DISABLE_SERVER_SIDE_CURSORS"] = True  # They outlive a transaction, which PgBouncer cannot follow.
    return database | {"OPTIONS": options | database.get("OPTIONS", {})}


DATA_DIR = private_data_dir()
DATABASE_URL = _text("DATABASE_URL")
REDIS_URL = _text("REDIS_URL", f"unix://{DATA_DIR / 'no-redis'}")  # `serve` always sets one.
if DATABASE_URL and not _text("WARMGATE_SECRET_KEY"):
    raise ImproperlyConfigured("DATABASE_URL needs WARMGATE_SECRET_KEY: one long random value, the same on every node.")

SECRET_KEY = _text("WARMGATE_SECRET_KEY") or generated_secret(DATA_DIR / "secret_key")
SECRET_KEY_FALLBACKS = _list("WARMGATE_OLD_SECRET_KEYS")
DEBUG = False

ADMIN_ENABLED = _switch("WARMGATE_ADMIN", default=True)
REQUEST_LOG = _switch("WARMGATE_REQUEST_LOG", default=True)
USER_HEADER = _text("WARMGATE_USER_HEADER").strip().lower().encode()
METRICS_TOKEN = _text("WARMGATE_METRICS_TOKEN")
LEDGER_RETENTION_DAYS = _number("WARMGATE_LEDGER_RETENTION_DAYS", 90, minimum=1)
GRACE_SECONDS = _number("WARMGATE_GRACE_SECONDS", 60, minimum=0)
DRAIN_SECONDS = _number("WARMGATE_DRAIN_SECONDS", 0, minimum=0)
CLIENT_TIMEOUT_SECONDS = _number("WARMGATE_CLIENT_TIMEOUT_SECONDS", 10.0, minimum=0.1)
BODY_BUDGET_MIB = _number("WARMGATE_BODY_BUDGET_MIB", 160, minimum=128)  # The largest body must fit.
KEY_DIR = _text("WARMGATE_KEY_DIR")
UPSTREAM_CA_FILE = _text("WARMGATE_UPSTREAM_CA_FILE")
UPSTREAM_PROXY = _text("WARMGATE_UPSTREAM_PROXY")
NO_PROXY = _text("NO_PROXY") or _text("no_proxy")
CORS_ORIGINS = _origins(
    "WARMGATE_CORS_ORIGINS", r"\*|[a-z][a-z0-9+.-]*://[^/\s*]+", "https://chat.example.com, or be *"
)
TRUSTED_PROXIES = _list("WARMGATE_TRUSTED_PROXIES") or ["127.0.0.1", "::1"]
ALERT_WEBHOOK = _url("WARMGATE_ALERT_WEBHOOK")
_otel_endpoint = _text("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or _text("OTEL_EXPORTER_OTLP_ENDPOINT")
TRACING = "otlp" in _text("OTEL_TRACES_EXPORTER", "otlp" if _otel_endpoint else "")

SSO_ISSUER = _url("WARMGATE_SSO_ISSUER")
SSO_CLIENT_ID = _text("WARMGATE_SSO_CLIENT_ID")
SSO_CLIENT_SECRET = _text("WARMGATE_SSO_CLIENT_SECRET")
SSO_SCOPES = " ".join(dict.fromkeys(["openid", *(_list("WARMGATE_SSO_SCOPES") or ["profile", "email"])]))
SSO_GROUPS_CLAIM = _text("WARMGATE_SSO_GROUPS_CLAIM", "groups")
SSO_GROUPS = {role: _list(f"WARMGATE_SSO_{role.upper()}_GROUPS") for role in ("Operator", "Support")}
if SSO_ISSUER and not (SSO_CLIENT_ID and SSO_CLIENT_SECRET and any(SSO_GROUPS.values())):
    raise ImproperlyConfigured(
        "WARMGATE_SSO_ISSUER needs WARMGATE_SSO_CLIENT_ID, WARMGATE_SSO_CLIENT_SECRET, "
        "and WARMGATE_SSO_OPERATOR_GROUPS or WARMGATE_SSO_SUPPORT_GROUPS."
    )
if SSO_ISSUER and not find_spec("authlib"):
    raise ImproperlyConfigured('WARMGATE_SSO_ISSUER needs the extra sso: pip install ".[sso]" in a clone.')

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *_list("WARMGATE_ALLOWED_HOSTS")]
CSRF_TRUSTED_ORIGINS = _origins("WARMGATE_CSRF_ORIGINS", r"https?://[^/\s]+", "https://llm.example.com")
CSRF_FAILURE_VIEW = "gateway.site.errors.csrf_failure"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _switch(
    "WARMGATE_SECURE_COOKIES", default=any(origin.startswith("https://") for origin in CSRF_TRUSTED_ORIGINS)
)
SESSION_COOKIE_NAME = "warmgate_session"
CSRF_COOKIE_NAME = "warmgate_csrf"

DATABASES = {"default": _database(DATABASE_URL)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

CACHES = {
    "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
    CACHE_ALIAS: cache_settings(REDIS_URL),
}

INSTALLED_APPS = [
    "gateway",
    "models_config",
    "cachecore",
    "gateway.alerts",
    "gateway.bindings",
    "gateway.ledger",
    "gateway.management_api",
    "gateway.site.preview",
    "gateway.site",  # It must come before auth; groups.py says why.
    "gateway.site.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "gateway.site.apps.LoginsConfig",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]
# Only pages run middleware. The proxy's handler runs none.
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "servestatic.middleware.ServeStaticMiddleware",
    "gateway.site.logins.SecureCookiesMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "gateway.urls"

# A wheel carries the templates inside the gateway app; a checkout has them at its top.
_checkout = Path(__file__).resolve().parent.parent
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_checkout / "templates"] if (_checkout / "manage.py").exists() else [],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = "/static/"
SERVESTATIC_USE_FINDERS = True
DATA_UPLOAD_MAX_MEMORY_SIZE = 16 << 20
DATA_UPLOAD_MAX_NUMBER_FIELDS = 20_000  # A deployment's page has about 35 for each upstream.

AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "gateway.site.logins.PasswordRule", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = 0.25  # The unit is hours.
# A lockout needs both, so a stranger cannot lock out a user, nor one user everyone behind a proxy.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_LOCKOUT_CALLABLE = "gateway.site.errors.locked_out"
AXES_SENSITIVE_PARAMETERS = ["username"]  # It is kept out of the log, since people type passwords there.
AXES_VERBOSE = False

TIME_ZONE = "UTC"
USE_I18N = False

REST_FRAMEWORK = {
    "DEFAULT_SCHEMA_CLASS": "gateway.site.openapi.schema.ProxySchema",
    "UNAUTHENTICATED_USER": None,
    "DEFAULT_AUTHENTICATION_CLASSES": [],  # The stock ones would be a second place to try admin passwords.
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAdminUser"],
}
SPECTACULAR_SETTINGS = {
    "POSTPROCESSING_HOOKS": [],  # The stock one moves every list of choices away from its field.
    "SERVE_PERMISSIONS": ["rest_framework.permissions.AllowAny"],
    "DEFAULT_GENERATOR_CLASS": "gateway.site.openapi.schema.ProxyGenerator",
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"events": {"class": "gateway.logs.StderrHandler", "formatter": "plain"}},
    "root": {"handlers": ["events"], "level": "WARNING"},
    "loggers": {
        "cachecore": {"level": "INFO"},
        # `serve --demo` sets this, or its simulated rate limits would scroll the password off the screen.
        "gateway": {"level": "WARNING" if _text("WARMGATE_IS_DEMO") else "INFO"},
        "psycopg": {"level": "ERROR"},  # It warns of what the database threads report anyway.
        "django": {"handlers": [], "level": "ERROR"},
        "django.security.DisallowedHost": {"level": "CRITICAL"},  # Any scanner causes it, and its page explains it.
    },
}

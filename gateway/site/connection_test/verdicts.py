"""What an answer to a probe means, in our own words: an upstream's may quote the key. Pure."""

from typing import Any, Literal, NamedTuple

from gateway.site.connection_test.probes import Kind, model_name
from models_config.snapshot import Service, Target


class Verdict(NamedTuple):
    state: Literal["works", "unsure", "fails"]
    text: str


def judge(kind: Kind, status: int, answer: Any, service: Service, target: Target) -> Verdict:
    """`answer` is the body as JSON, or None if it is none."""
    who = subject(service)
    if status < 300:
        if not isinstance(answer, dict | list):
            return Verdict("fails", f"{who} answered, but not with JSON. Is the URL that of a web page?")
        return _judge_success(kind, answer, service, target)
    if status < 400:
        return Verdict("fails", f"{who} redirects ({status}), which Warmgate never follows. Enter the final URL.")
    if status == 401:
        return Verdict("fails", _refused_key(service, target))
    if status in (402, 429):
        return Verdict("fails", f"The account is rate-limited or out of credit ({status}).")
    if status == 403:
        return Verdict("fails", "Access was denied (403). Check the key, what it may do, and the provider's IP rules.")
    if status in (404, 405):
        advice = f"Check the URL, and that the provider has this interface and the model “{model_name(service)}”."
        return Verdict("fails", f"{who} has nothing at this address ({status}). {advice}")
    if status >= 500:
        return Verdict("fails", f"{who} was reached, but failed ({status}). Try again later.")
    if kind is Kind.REAL:
        advice = f"Check the key, and that the provider knows the model “{model_name(service)}”."
        return Verdict("fails", f"{who} refused the request ({status}). {advice}")
    return Verdict("unsure", f"{who} answers, but no free call could check it further. Send a real request to be sure.")


def subject(service: Service) -> str:
    return "The adapter" if service.adapter else "The server"


def _judge_success(kind: Kind, answer: Any, service: Service, target: Target) -> Verdict:
    connected = "Connected, and the key was accepted." if target.key else "Connected, without a key."
    if kind is Kind.REAL:
        return Verdict("works", f"{connected} The model answered.")
    if kind is Kind.MODEL_LIST and _lacks(answer, model_name(service)):
        note = f"Its model list lacks “{model_name(service)}”, which is fine for an alias or an Azure deployment."
        return Verdict("works", f"{connected} {note}")
    return Verdict("works", connected)


def _lacks(listing: Any, model: str) -> bool:
    models = listing.get("data") if isinstance(listing, dict) and not listing.get("has_more") else None
    return isinstance(models, list) and not any(isinstance(each, dict) and each.get("id") == model for each in models)


def _refused_key(service: Service, target: Target) -> str:
    if not target.key:
        return "A key is needed (401), and none is stored."
    if service.adapter or target.auth_header:
        return "The key was refused (401). Enter it again."
    return "The key was refused (401). Enter it again, or check the key header: Azure needs api-key."

"""Who may see the live view. Camera pictures are private."""

import base64
import hmac
import ipaddress
import re
from contextlib import suppress
from email.message import Message
from http import HTTPStatus

_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)


def refusal(headers: Message, listening_on: str, token: str | None, is_page: bool) -> tuple[HTTPStatus, str] | None:
    host, origin = headers.get("Host", ""), headers.get("Origin")
    # A link from elsewhere may open the page, which holds nothing, but only the page itself may ask for more.
    same_site = headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
    if not is_page and (not same_site or (origin and origin.partition("://")[2].lower() != host.lower())):
        return HTTPStatus.FORBIDDEN, "Another web site may not read the live view."
    if token:
        if hmac.compare_digest(_offered(headers.get("Authorization", "")), token.encode()):
            return None
        return HTTPStatus.UNAUTHORIZED, "Give the view's token as the password, with any user name."
    if not ipaddress.ip_address(listening_on).is_loopback:
        return HTTPStatus.FORBIDDEN, "Beyond loopback, the live view is off until LOOKONCE_VIEW_TOKEN is set."
    if not _LOOPBACK_HOST.fullmatch(host):  # a site can point its own name at this machine
        return HTTPStatus.FORBIDDEN, "Open the live view as localhost or 127.0.0.1, or set LOOKONCE_VIEW_TOKEN."
    return None


def _offered(authorization: str) -> bytes:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.encode("latin-1") if scheme.lower() == "bearer" else b""

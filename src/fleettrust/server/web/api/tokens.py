"""Tokens, and the console's sessions."""

from typing import Annotated

from fastapi import Request, Response
from msgspec import Meta

from fleettrust.server import tokens
from fleettrust.server.web.access import By, cookie_name, refuse_other_sites, unknown_caller
from fleettrust.server.web.bodies import Body
from fleettrust.server.web.routes import Listing, Routes, Seconds, as_json
from fleettrust.server.web.site import ThisDeployment, ThisSite

route = Routes("access")


class TokenWanted(Body):
    name: Annotated[str, Meta(pattern=tokens.NAME_PATTERN)]
    role: tokens.Role = "viewer"
    seconds: Seconds | None = None


class SignIn(Body):
    secret: str
    """A token, or what follows the # in a sign-in link."""


@route("GET", "/tokens", "act")
def list_tokens(deployment: ThisDeployment) -> Listing[tokens.Token]:
    """List tokens, without their secrets."""
    return Listing(tokens.list_tokens(deployment))


@route("POST", "/tokens")
def create_token(deployment: ThisDeployment, body: TokenWanted, by: By) -> tokens.NewToken:
    """Make a token."""
    return tokens.create_token(deployment, body.name, body.role, by=by, seconds=body.seconds)


@route("DELETE", "/tokens/{name}")
def revoke_token(deployment: ThisDeployment, name: str, by: By) -> tokens.Token:
    """End a token at once, with every session that it opened."""
    return tokens.revoke_token(deployment, name, by=by)


@route("POST", "/tokens/{name}/links")
def make_link(deployment: ThisDeployment, name: str, by: By) -> tokens.SignInLink:
    """Make a link that signs one browser in as this token."""
    return tokens.sign_in_link(deployment, name, by=by)


@route("POST", "/session", "nothing")
def sign_in(site: ThisSite, request: Request, body: SignIn) -> Annotated[Response, tokens.Token]:
    """Sign a browser in. Only the console's own pages may call this."""
    refuse_other_sites(request)
    opened = tokens.open_session(site.deployment, body.secret.strip().rpartition("#")[2])
    if opened is None:
        raise unknown_caller("That link or token is not valid. A link works once, within 15 minutes.")
    response = as_json(opened[0])
    secure = site.url.startswith("https:")
    response.set_cookie(cookie_name(request), opened[1], tokens.SESSION_SECONDS, secure=secure, httponly=True)
    return response


@route("DELETE", "/session", "nothing")
def sign_out(deployment: ThisDeployment, request: Request) -> Annotated[Response, dict[str, str]]:
    """Sign this browser out."""
    refuse_other_sites(request)
    tokens.close_session(deployment, request.cookies.get(cookie_name(request), ""))
    response = as_json({})
    response.delete_cookie(cookie_name(request))
    return response

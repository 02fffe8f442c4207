"""The application: its routes, its pages, and how an error becomes an answer."""

from functools import cache
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp

from fleettrust.server.web.api import devices, evidence, ledger, models, onboarding, parties, service, tokens
from fleettrust.server.web.console import pages
from fleettrust.server.web.console.rendering import error_page
from fleettrust.server.web.guard import Guard
from fleettrust.server.web.problems import EXPECTED, problem_from
from fleettrust.server.web.routes import describe
from fleettrust.server.web.site import Site

_GROUPS = (devices, onboarding, evidence, models, ledger, parties, tokens, service)
API = [route for group in _GROUPS for route in group.route]

_ABOUT = """Times are Unix seconds. A `device` is an id, the start of one, a name or a DID. A list's `next` \
is the `cursor` of its following page. Errors are RFC 9457 problem details."""


def make_app(site: Site) -> ASGIApp:
    app = FastAPI(
        title="fleettrust",
        version=version("fleettrust"),
        description=_ABOUT,
        docs_url=None,  # those pages load scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys((*EXPECTED, Exception), _answer_error),
    )
    app.state.site = site
    for route in API:
        route.add_to(app)
    pages.add_to(app)
    outline = app.openapi
    app.openapi = cache(lambda: describe(outline(), API))  # type: ignore[method-assign]
    return Guard(app, site)


async def _answer_error(request: Request, error: Exception) -> Response:
    found = problem_from(error)
    for_a_person = "text/html" in request.headers.get("Accept", "") and not request.url.path.startswith(
        "/api/"
    )
    response = error_page(request, found) if for_a_person else found.response()
    response.headers.update(getattr(error, "headers", None) or {})
    return response

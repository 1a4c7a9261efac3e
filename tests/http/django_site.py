"""A real Django site with logins, CSRF and a database: python django_site.py PORT FOLDER.

Every path starts with the name of a world, so that two clients can each have their own.
"""

import sys
from pathlib import Path

import django
from django.conf import settings

PORT, FOLDER = sys.argv[1:]
settings.configure(
    SECRET_KEY="only for this test",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(FOLDER, "db")}},
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    SESSION_ENGINE="django.contrib.sessions.backends.cache",
    LOGGING_CONFIG=None,
    MIDDLEWARE=[
        "django.middleware.gzip.GZipMiddleware",
        "django.middleware.http.ConditionalGetMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
)
django.setup()

from django.contrib import auth  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.core.servers.basehttp import WSGIRequestHandler, run  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from django.http import HttpResponse, JsonResponse  # noqa: E402
from django.shortcuts import redirect  # noqa: E402
from django.urls import path  # noqa: E402
from django.views.decorators.csrf import ensure_csrf_cookie  # noqa: E402

worlds = {}


def state_of(world):
    return worlds.setdefault(world, {"items": {}, "polls": 0})


@ensure_csrf_cookie
def form(request, world):
    return HttpResponse("a form")


def login(request, world):
    auth.login(request, auth.authenticate(username=request.POST["user"], password="pw"))
    return redirect(f"/{world}/me")


def logout(request, world):
    auth.logout(request)
    return HttpResponse("gone")


def me(request, world):
    return HttpResponse(request.user.get_username() or "nobody")


def search(request, world):
    if request.method == "POST":
        request.session["query"] = request.POST["query"]
    return HttpResponse(f"page {request.GET.get('page', 1)} of {request.session.get('query')}")


def items(request, world):
    known = state_of(world)["items"]
    if request.method == "POST":
        known[request.POST["name"]] = "new"
        return HttpResponse(status=201)
    return JsonResponse({"padding": "." * 300, **known})


def item(request, world, name):
    known = state_of(world)["items"]
    if request.method == "PUT":
        known[name] = request.body.decode()
        return HttpResponse(status=500 if known[name] == "lost" else 204)  # it took effect
    if name not in known:
        return HttpResponse("no such item", status=404)
    return HttpResponse(known.pop(name) if request.method == "DELETE" else known[name])


def job(request, world):
    state = state_of(world)
    state["polls"] += 1
    return HttpResponse("running" if state["polls"] % 4 else "done")


urlpatterns = [
    *(
        path(f"<world>/{view.__name__}", view)
        for view in (form, login, logout, me, search, items, job)
    ),
    path("<world>/items/<name>", item),
]

if __name__ == "__main__":
    call_command("migrate", verbosity=0)
    for name in ("ann", "bob"):
        auth.get_user_model().objects.create_user(name, password="pw")
    WSGIRequestHandler.disable_nagle_algorithm = True  # or each response takes 40 ms
    run("127.0.0.1", int(PORT), get_wsgi_application(), threading=True)

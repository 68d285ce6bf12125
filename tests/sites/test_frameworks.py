"""Projects as their frameworks' own tools and guides make them, used in Chromium."""

import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from browser import open_page
from scenes import application_folder, chain, publish

pytestmark = pytest.mark.downloads

DJANGO = "django>=5.2,<6"


def test_django_with_a_login_a_form_and_static_files(workspace, browser, tmp_path):
    """The admin of a new project has all three, and no line of the project is changed."""
    project = workspace.write("mysite/requirements.txt", DJANGO).parent
    install = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", tmp_path, DJANGO]
    subprocess.run(install, check=True, capture_output=True)
    variables = {"PYTHONPATH": str(tmp_path), "DJANGO_SUPERUSER_PASSWORD": "a long password"}
    for command in (
        "-m django startproject mysite .",
        "manage.py migrate",
        "manage.py createsuperuser --noinput --username ada --email ada@example.com",
    ):
        subprocess.run([sys.executable, *command.split()], cwd=project, env=variables, check=True)
    site = workspace.agent()("deploy mysite/wsgi.py:application --volume db:db.sqlite3", cwd=project)[
        "site_url"
    ]
    with open_page(browser) as page:
        page.goto(f"{site}/admin/")
        header = page.locator("#header").evaluate("header => getComputedStyle(header).backgroundColor")
        assert header == "rgb(65, 118, 144)"
        page.get_by_label("Username").fill("ada")
        page.get_by_label("Password").fill("a long password")
        page.get_by_role("button", name="Log in").click()
        page.locator(".model-group .addlink").click()
        page.get_by_label("Name").fill("Rédaction")
        page.get_by_role("button", name="Save", exact=True).click()
        page.get_by_text("was added successfully").wait_for()
        assert page.locator("#result_list tbody").inner_text().strip() == "Rédaction"


FLASK = {
    "requirements.txt": "flask>=3,<4",
    "app.py": """
        from flask import Flask, redirect, render_template, request, session, url_for

        def create_app():
            app = Flask(__name__)
            app.secret_key = "not secret"

            @app.route("/login", methods=["GET", "POST"])
            def login():
                if request.method == "GET":
                    return render_template("page.html")
                session["user"] = f"{request.form['user']} with {request.files['photo'].read().decode()}"
                return redirect(url_for("home", _external=True))

            @app.get("/")
            def home():
                return f"Hello {session['user']}" if "user" in session else redirect(url_for("login"))

            return app
    """,
    "templates/page.html": """
        <link rel="stylesheet" href="{{ url_for('static', filename='site.css') }}">
        <form method="post" enctype="multipart/form-data">
          <input name="user"><input name="photo" type="file"><button>Log in</button>
        </form>
    """,
    "static/site.css": "form { color: rgb(1, 2, 3) }",
}


def test_flask_with_a_login_a_form_and_static_files(workspace, browser):
    for name, text in FLASK.items():
        workspace.write(f"blog/{name}", text)
    deployed = workspace.agent()("deploy blog/app.py:create_app()")
    photo = {"name": "a.txt", "mimeType": "text/plain", "buffer": b"a hat"}
    with open_page(browser) as page:
        page.goto(deployed["site_url"])
        assert page.locator("form").evaluate("form => getComputedStyle(form).color") == "rgb(1, 2, 3)"
        page.fill("[name=user]", "Zoë")
        page.set_input_files("[name=photo]", photo)
        page.click("button")
        page.get_by_text("Hello Zoë with a hat").wait_for()
        page.goto(deployed["url"])
        assert page.url == deployed["url"] + "/login"


GRADIO = """
import os

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

import gradio as gr
from fastapi import FastAPI

def greet(name, file):
    yield "..."
    yield f"Hello {name}, {open(file).read()}"

app = FastAPI()
demo = gr.Interface(greet, ["text", "file"], "text", flagging_mode="never")
app = gr.mount_gradio_app(app, demo, path="/demo")
"""


def test_gradio_mounted_on_fastapi(workspace, browser):
    workspace.write("greeter/requirements.txt", "gradio")
    workspace.write("greeter/demo.py", GRADIO)
    site = workspace.agent()("deploy greeter/demo.py:app --timeout 300")["site_url"]
    with open_page(browser) as page:
        # The page asks other hosts for fonts.
        page.route(lambda url: not url.startswith(site), lambda route: route.abort())
        page.goto(f"{site}/demo")
        page.get_by_label("name").fill("Ada")
        page.set_input_files("input[type=file]", {"name": "a.txt", "mimeType": "text/plain", "buffer": b"hi"})
        page.locator("a[download='a.txt']").wait_for()
        page.get_by_role("button", name="Submit").click()
        page.wait_for_function("[...document.querySelectorAll('textarea')].at(-1).value == 'Hello Ada, hi'")


VUE = {
    "package.json": "{}",
    "index.html": '<!doctype html><div id="app"></div><script type="module" src="/main.js"></script>',
    "main.js": """
        import {createApp, h, ref} from "vue";
        import {createRouter, createWebHistory, RouterLink, RouterView, useRoute} from "vue-router";
        const to = {name: "file", params: {path: "a/b"}};
        const Home = {render: () => h(RouterLink, {to}, () => "Open")};
        const File = {setup() {
          const answer = ref(""), body = JSON.stringify(useRoute().params.path);
          fetch("/api/shout", {method: "POST", body}).then(r => r.json()).then(text => answer.value = text);
          return () => h("p", `Answer ${answer.value}`);
        }};
        const routes = [{path: "/", component: Home}, {path: "/files/:path", name: "file", component: File}];
        const router = createRouter({history: createWebHistory(import.meta.env.BASE_URL), routes});
        createApp(RouterView).use(router).mount("#app");
    """,
}


@pytest.mark.skipif(not shutil.which("npm"), reason="the site is built with npm")
def test_a_stock_vue_router_build_and_a_link_copied_from_it(workspace, browser):
    agent = workspace.agent()
    publish(agent, "shout")
    chain(agent, "shout", "shout", "--deploy")
    project = application_folder(workspace, "vue/public", {"shout": "shout"}).parent
    (project / "public/index.html").unlink()
    for name, text in VUE.items():
        workspace.write(f"vue/{name}", text)
    for command in ("npm install vite@7 vue@3 vue-router@4", "npx vite build"):
        subprocess.run(command.split(), cwd=project, check=True, capture_output=True)
    site = agent("application deploy vue/dist")["site_url"]
    with open_page(browser) as page, open_page(browser) as elsewhere:
        page.goto(site)
        link = page.get_by_text("Open").evaluate("link => link.href")
        assert link == site + "files/a%2Fb"
        page.click("text=Open")
        elsewhere.goto(link)
        for each in (page, elsewhere):
            each.get_by_text("Answer A/B").wait_for()

from flask import Flask, redirect, request, url_for


def create_app():
    app, notes = Flask(__name__), []

    @app.get("/notes/<name>")
    def show(name):
        return {"name": name, "notes": notes, "from": request.remote_addr}

    @app.post("/notes")
    def add():
        notes.append([request.form["text"], len(request.files["file"].read())])
        return redirect(url_for("show", name="café"))

    return app

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path, reverse

settings.configure(
    DEBUG=True,
    SECRET_KEY="test",
    ROOT_URLCONF=__name__,
    STATIC_URL="static/",
    INSTALLED_APPS=["django.contrib.staticfiles"],
    STATICFILES_DIRS=["assets"],
)


def post(request, number):
    return JsonResponse(
        {"url": request.build_absolute_uri(reverse("post", args=[number])), **request.POST.dict()}
    )


urlpatterns = [path("posts/<int:number>/", post, name="post")]
application, asynchronous = get_wsgi_application(), get_asgi_application()

// React Router takes its window from document.defaultView. It is given one whose addresses lack /a/KEY.
{
  const prefix = new URL(document.currentScript.dataset.root, location.href).pathname.slice(0, -1);
  const changed = (target, changes) =>
    new Proxy({}, {
      get: (_, key) => {
        if (Object.hasOwn(changes, key)) return changes[key];
        const value = target[key];
        return typeof value === "function" && !value.prototype ? value.bind(target) : value;
      },
      set: (_, key, value) => Reflect.set(target, key, value),
    });
  const prefixed = (url) => (/^\/(?!\/)/.test(url) ? prefix + url : url);
  const view = changed(window, {
    location: changed(location, {
      get pathname() { return location.pathname.slice(prefix.length); },
    }),
    history: changed(history, {
      pushState: (state, title, url) => history.pushState(state, title, prefixed(url)),
      replaceState: (state, title, url) => history.replaceState(state, title, prefixed(url)),
    }),
  });
  Object.defineProperty(document, "defaultView", { value: view });
}

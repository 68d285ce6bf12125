// Shows a value by its schema: text as text, files as pictures or downloads, and the rest as JSON.

const holdsFile = (schema) => JSON.stringify(schema).includes('"contentEncoding":"base64"');

function shown(value, schema) {
  schema = withinMaybe(schema) || schema;
  if (typeof value === "string") {
    return isFile(schema) ? shownFile(value) : element("p", { className: "text", dir: "auto" }, value);
  }
  if (value === null || schema.anyOf || !holdsFile(schema)) return element("pre", { tabIndex: 0 }, asJson(value));
  const entries = Object.entries(value).flatMap(([key, item]) => {
    const part = (schema.properties ?? schema.prefixItems)?.[key] ?? schema.items ?? schema.additionalProperties;
    return [element("dt", {}, key), element("dd", {}, shown(item, part))];
  });
  return element("dl", {}, ...entries);
}

// A list of numbers stays on one line, or a vector would fill the page.
function asJson(value) {
  return JSON.stringify(value, null, 2).replace(/\[\n[-+.,\de\s]*\]/g, (numbers) => numbers.replace(/\n */g, "").replaceAll(",", ", "));
}

function shownFile(base64) {
  // With this media type a browser draws the bytes as a picture or saves them, and never runs them.
  const url = `data:application/octet-stream;base64,${base64}`;
  const size = Math.floor(base64.replace(/=*$/, "").length * 0.75).toLocaleString("en");
  const extension = { iVB: ".png", "/9j": ".jpg", R0l: ".gif" }[base64.slice(0, 3)] ?? "";
  const picture = element("img", { src: url, alt: "The output", onerror: () => picture.remove() });
  const link = element("a", { href: url, download: `output${extension}` }, `Download (${size} bytes)`);
  return element("div", { className: "file" }, picture, link);
}

// The pieces of a streamed text are joined. Other values follow one another.
function append(parent, value, schema) {
  if (schema["x-ppl-type"] === "String" && parent.firstChild) parent.firstChild.append(value);
  else parent.append(shown(value, schema));
}

// Writes the curl line that makes the same call as the form.

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
// JSON, with what `write` gives in place of each file.
const withFiles = (value, write) => JSON.stringify(value, (_, item) => (item instanceof File ? write(item) : item));
const dataUrl = (file, base64) => `data:;name=${encodeURIComponent(file.name)};base64,${base64}`;

function filesIn(value) {
  const files = [];
  withFiles(value, (file) => files.push(file));
  return files;
}

function curlLine(value, schema, operation) {
  const replies = Object.keys(operation.responses[200].content);
  const raw = replies.find((type) => type === "image/*" || type === "application/octet-stream");
  const first = `curl ${replies.includes("application/x-ndjson") ? "-N " : ""}${quoted(url)}`;
  const saving = raw ? [`-H ${quoted(`accept: ${raw}`)} -o output`] : [];
  return [first, ...saving, ...(operation.requestBody ? curlBody(value, schema) : ["-X POST"])].join(" \\\n  ");
}

function curlBody(value, schema) {
  const header = "-H 'content-type: application/json'";
  const files = filesIn(value);
  if (!files.length) return [header, `-d ${quoted(JSON.stringify(value))}`];
  const named = schema.properties ? Object.entries(value) : [["file", value]];
  const parts = named.flatMap(([name, item]) => formParts(name, item, schema.properties?.[name] ?? schema, schema.required?.includes(name)));
  if (!parts.includes(null)) return parts;
  // A form cannot say this value, so the shell puts each file into the JSON.
  const marker = `FILE${Math.random()}`;
  const text = withFiles(value, (file) => dataUrl(file, marker)).replace(/[\\$`]/g, "\\$&");
  return [header, `--data-binary @- <<END\n${text.replaceAll(marker, () => `$(base64 < ${quoted(files.shift().name)} | tr -d '\\n')`)}\nEND`];
}

// The flags for one field of a form, or null if the backend would read them as another value.
function formParts(name, item, schema, isRequired) {
  if (item === undefined || (item === null && isRequired)) return [];
  const inner = withinMaybe(schema) || schema;
  const items = [item].flat();
  if (!/^\w+$/.test(name) || !inner.type || item === null || item === "" || !items.length) return null;
  if (!filesIn(item).length) return `--form-string ${quoted(`${name}=${asText(item)}`)}`;
  if (!isFile(inner.items ?? inner) || inner.prefixItems || items.some((file) => /["\\]/.test(file.name))) return null;
  // Double quotes keep curl from reading a comma or a semicolon in a file's name.
  return items.map((file) => `-F ${quoted(`${name}=@"${file.name}"`)}`);
}

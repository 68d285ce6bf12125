// Reads the backend's description, runs the calls, and keeps the curl line up to date.

const byId = (id) => document.getElementById(id);
const url = location.origin + location.pathname.replace(/\/+$/, "");
const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function showError({ error, message, detail }) {
  byId("error").replaceChildren(element("b", {}, error ?? message), ...(detail ? [element("pre", {}, detail)] : []));
}

async function fetched(path, options) {
  const reply = await fetch(url + path, options);
  if (reply.ok) return reply;
  const fallback = { error: { error: `The reply has the status ${reply.status}.` } };
  throw (await reply.json().catch(() => fallback)).error;
}

// JSON, with what `write` gives in place of each file.
const withFiles = (value, write) => JSON.stringify(value, (_, item) => (item instanceof File ? write(item) : item));

async function requestFor(value) {
  if (value instanceof File) {
    const form = new FormData();
    form.append("file", value);
    return { body: form, headers: {} };
  }
  const encoded = new Map();
  withFiles(value, (file) => encoded.set(file));
  for (const file of encoded.keys()) encoded.set(file, await dataUrlOf(file));
  return { body: withFiles(value, (file) => encoded.get(file)), headers: { "content-type": "application/json" } };
}

function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(`data:;name=${encodeURIComponent(file.name)};base64,${reader.result.split(",").at(-1)}`);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

function curlLine(value, operation) {
  const replies = Object.keys(operation.responses[200].content);
  const raw = replies.find((type) => type === "image/*" || type === "application/octet-stream");
  const first = `curl ${replies.includes("application/x-ndjson") ? "-N " : ""}${quoted(url)}`;
  const last = raw ? [`-H ${quoted(`accept: ${raw}`)} -o output`] : [];
  return [first, ...curlBody(value, operation.requestBody?.content), ...last].join(" \\\n  ");
}

function curlBody(value, content) {
  if (!content) return ["-X POST"];
  const json = (item) => withFiles(item, (file) => `BASE64 OF ${file.name}`);
  const form = content["multipart/form-data"]?.schema;
  if (!form) return ["-H 'content-type: application/json'", `-d ${quoted(json(value) ?? "INPUT")}`];
  const named = value?.constructor === Object ? value : { file: value };
  return Object.entries(named).flatMap(([name, item]) => {
    const part = form.properties[name];
    // Double quotes keep curl from reading a comma or a semicolon in a file's name.
    const upload = (file) => `-F ${quoted(`${name}=@${JSON.stringify(file?.name ?? "FILE")}`)}`;
    if (item === null || (item === undefined && !form.required.includes(name))) return [];
    if (item instanceof File || (part.items ?? part).format === "binary") return [item].flat().map(upload);
    return [`--form-string ${quoted(`${name}=${typeof item === "string" ? item : (json(item) ?? "")}`)}`];
  });
}

async function* messagesOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = piece.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield* lines.map(parse);
  }
}

async function call(value, schema, signal) {
  const reply = await fetched("", { method: "POST", signal, ...(await requestFor(value)) });
  if (reply.headers.get("content-type") !== "application/x-ndjson") {
    return append(byId("output"), parse(await reply.text()), schema);
  }
  for await (const message of messagesOf(reply)) {
    if (message.error) throw message.error;
    if (message.done) return;
    append(byId("output"), message.data, schema);
  }
  throw new Error("The stream was cut off.");
}

async function run(input, schema) {
  const stopping = new AbortController();
  const started = performance.now();
  const show = (status, isRunning) => {
    byId("status").textContent = status;
    byId("run").disabled = isRunning;
    byId("stop").hidden = !isRunning;
  };
  byId("stop").onclick = () => stopping.abort();
  byId("output").replaceChildren();
  byId("error").replaceChildren();
  show("Running…", true);
  try {
    await call(input.read(), schema, stopping.signal);
    show(`Done in ${Math.round(performance.now() - started).toLocaleString("en")} ms.`, false);
  } catch (error) {
    if (!stopping.signal.aborted) showError(error);
    show(stopping.signal.aborted ? "Stopped." : "Failed.", false);
  }
}

function draw({ info, paths, components }) {
  const operation = paths["/"].post;
  const { Input, Output } = components.schemas;
  const input = Input.properties ? fields(Input) : control(Input, "input");
  const streams = "application/x-ndjson" in operation.responses[200].content;
  document.title = byId("title").textContent = info.title;
  byId("description").textContent = info.description;
  byId("input-type").textContent = operation.requestBody ? Input["x-ppl-type"] : "none";
  byId("output-type").textContent = Output["x-ppl-type"] + (streams ? ", streamed" : "");
  byId("fields").append(input.node);
  byId("run").disabled = false;

  const form = byId("form");
  const showCurl = () => {
    try {
      byId("curl").textContent = curlLine(input.read(), operation);
    } catch {
      // Some JSON is half typed. The last good line stays.
    }
  };
  form.oninput = form.onclick = showCurl;
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("run").click();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    run(input, Output);
  };
  showCurl();
}

byId("openapi").href = `${url}/openapi.json`;
byId("health").href = `${url}/health`;
fetched("/openapi.json").then((reply) => reply.text()).then(parse).then(draw).catch(showError);

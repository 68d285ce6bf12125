// Reads the backend's description, runs the calls, and keeps the curl line up to date.

const byId = (id) => document.getElementById(id);
const url = location.origin + location.pathname.replace(/\/+$/, "");

async function fetched(path, options) {
  const reply = await fetch(url + path, options);
  if (reply.ok) return reply;
  // A proxy's refusal is not in the gateway's form.
  const failure = (await reply.json().catch(() => null))?.error;
  throw failure?.code ? failure : { error: `The reply has the status ${reply.status}.`, status_code: reply.status, fields: {} };
}

async function bodyOf(value) {
  if (value instanceof File) {
    const form = new FormData();
    form.append("file", value);
    return form;
  }
  const encoded = new Map();
  for (const file of filesIn(value)) encoded.set(file, dataUrl(file, await base64Of(file)));
  return new Blob([withFiles(value, (file) => encoded.get(file))], { type: "application/json" });
}

function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.replace(/^[^,]*,?/, ""));
    reader.onerror = () => reject({ error: `${file.name} cannot be read. Choose it again.` });
    reader.readAsDataURL(file);
  });
}

async function* messagesOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = piece.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield* lines.filter((line) => line.trim()).map(parse);
  }
}

async function call(value, schema, signal) {
  const headers = holdsFile(schema) ? { prefer: "file-names" } : {};
  const reply = await fetched("", { method: "POST", signal, headers, body: await bodyOf(value) });
  if (reply.headers.get("content-type") !== "application/x-ndjson") {
    const text = await reply.text();
    const output = parse(text);
    const isStructured = (isObject(output) || Array.isArray(output)) && !holdsFile(schema) && !isSound(schema);
    return byId("output").append(shown(output, schema), isStructured ? download(text, "output.json", "Download as JSON") : "");
  }
  const stream = streamInto(byId("output"), schema);
  try {
    for await (const message of messagesOf(reply)) {
      if (message.error) throw message.error;
      if (message.done) return;
      stream.add(message.data);
    }
  } finally {
    stream.end();
  }
  throw new Error("The stream ended early.");
}

async function run(value, reading, schema) {
  const stopping = new AbortController();
  const started = performance.now();
  const show = (status, isRunning) => {
    byId("status").textContent = status;
    byId("run").disabled = isRunning;
    byId("stop").hidden = !isRunning;
  };
  const reveal = () => byId("answer").scrollIntoView({ block: "nearest" });
  byId("stop").onclick = () => stopping.abort();
  byId("output").replaceChildren();
  byId("error").replaceChildren();
  objectUrls.splice(0).forEach(URL.revokeObjectURL);
  for (const { mark } of marked) mark("");
  marked = [...reading.fields.values(), ...reading.faults.map(([each]) => each)];
  if (reading.faults.length) {
    show("Not sent.", false);
    return showError(markFaults(reading.faults));
  }
  show("Running…", true);
  reveal();
  try {
    await call(value, schema, stopping.signal);
    show(`Done in ${Math.round(performance.now() - started).toLocaleString("en")} ms.`, false);
    reveal();
  } catch (failure) {
    show(stopping.signal.aborted ? "Stopped." : "Failed.", false);
    if (!stopping.signal.aborted && !showFailure(failure, reading)) reveal();
  }
}
// The fields that the last run may have marked.
let marked = [];

function draw({ info, paths, components }) {
  const operation = paths["/"].post;
  const { Input, Output } = components.schemas;
  const takesNothing = /^(Maybe<)?\{\}>?$/.test(Input["x-ppl-type"]);
  const input = takesNothing ? { node: element("p", { className: "help" }, "This backend takes no input."), read: () => ({}) }
    : Input.properties ? record(Input, Input.default) : field(Input, "input");
  const streams = "application/x-ndjson" in operation.responses[200].content;
  document.title = byId("title").textContent = info.title;
  byId("description").textContent = info.description;
  byId("input-type").textContent = operation.requestBody ? Input["x-ppl-type"] : "nothing";
  byId("output-type").textContent = Output["x-ppl-type"] + (streams ? ", streamed" : "");
  byId("fields").append(input.node);
  byId("run").disabled = false;

  function read() {
    const reading = new Reading();
    return [input.read("", reading), reading];
  }
  function showCurl() {
    const [value, { faults }] = read();
    byId("curl").textContent = faults.length ? `# ${faults[0][0].label.replace(/\s+/g, " ")}: ${faults[0][1]}` : curlLine(value, Input, operation);
  }
  const form = byId("form");
  form.oninput = form.onclick = showCurl;
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("run").click();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    run(...read(), Output);
  };
  showCurl();
}

byId("openapi").href = `${url}/openapi.json`;
byId("health").href = `${url}/health`;
fetched("/openapi.json").then((reply) => reply.text()).then(parse).then(draw).catch((failure) => showFailure(failure, new Reading()));

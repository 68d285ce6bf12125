// Shows a value by its schema: text as text, records as tables, and files as pictures, players or downloads.

// More would make the page slow. A button shows the next ones.
const ROWS_AT_ONCE = 200;
// For a file with no name: how each kind begins.
const SIGNATURES = {
  png: /^\x89PNG/, jpg: /^\xff\xd8\xff/, gif: /^GIF8/, webp: /^RIFF....WEBP/s, tiff: /^(II\*\0|MM\0\*)/, avif: /^....ftypavi/s,
  wav: /^RIFF....WAVE/s, mp3: /^(ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])/, flac: /^fLaC/, ogg: /^OggS/, m4a: /^....ftypM4A/s,
  mp4: /^....ftyp/s, webm: /^\x1a\x45\xdf\xa3/, pdf: /^%PDF-/, gz: /^\x1f\x8b/, npy: /^\x93NUMPY/, parquet: /^PAR1/,
  docx: /^PK\x03\x04.*word\//s, xlsx: /^PK\x03\x04.*xl\//s, zip: /^PK\x03\x04/, txt: /^[^\0-\x08\x0e-\x1f]*$/, bin: /^/,
};
const PLAYERS = { img: /\.(png|jpe?g|gif|webp|avif|bmp)$/i, audio: /\.(wav|mp3|flac|og[ga]|opus|m4a|aac)$/i, video: /\.(mp4|webm|mov)$/i };

const isSound = (schema) => schema["x-ppl-type"] === "AudioFrame";
const isNumber = (value) => typeof value === "number" || JSON.isRawJSON?.(value);
const partOf = (schema, key) => (schema.properties ?? schema.prefixItems)?.[key] ?? schema.items ?? (schema.additionalProperties || {});
const keysOf = (records, schema) => [...new Set([...Object.keys(schema.properties ?? {}), ...records.flatMap(Object.keys)])];
const heading = (schema, key, scope) => element("th", { scope, title: helpOf(partOf(schema, key)) }, labelOf(partOf(schema, key), key));

// The member of a union that the value is of, as far as drawing it needs.
function memberFor(value, schema) {
  const hasFields = (member) => isObject(value) && member.properties && Object.keys(value).every((key) => key in member.properties);
  const kind = Array.isArray(value) ? "array" : typeof value;
  return schema.anyOf ? memberFor(value, schema.anyOf.find(hasFields) ?? schema.anyOf.find((each) => each.type === kind || each.anyOf) ?? {}) : schema;
}

// `name` is for a file that has none.
function shown(value, whole, name = "output") {
  const schema = memberFor(value, whole);
  const words = (text, className = "text") => element("p", { className, dir: "auto" }, text);
  if (typeof value === "string") return isFile(schema) ? decodedFile(value, name) : words(value);
  if (typeof value === "boolean") return words(value ? "Yes" : "No");
  if (isNumber(value)) return words(asText(value), "number");
  if (value === null || value === undefined || !Object.keys(value).length) return words(value ? "None" : "—", "absent");
  if (isSound(schema)) return shownFile(wave([value]), `${name}.wav`);
  if (isObject(value)) {
    const row = (key) => element("tr", {}, heading(schema, key, "row"), element("td", {}, shown(value[key], partOf(schema, key), key)));
    return paged(element("table", { className: "record" }), keysOf([value], schema).filter((key) => Object.hasOwn(value, key)), row);
  }
  if (value.every(isNumber)) return element("p", { className: "numbers", tabIndex: 0 }, value.map(asText).join(", "));
  const item = schema.prefixItems || schema.items?.anyOf ? {} : (schema.items ?? {});
  if (value.every(isObject) && !isSound(item) && !schema.prefixItems) {
    const { node, row } = table(keysOf(value, item), schema.items ?? {});
    return paged(node, value, row);
  }
  return paged(element("ol"), [...value.keys()], (index) => element("li", {}, shown(value[index], partOf(schema, index), `${name}-${index + 1}`)));
}

function table(columns, schema) {
  const cell = (record, key) => element("td", {}, shown(Object.hasOwn(record, key) ? record[key] : null, partOf(memberFor(record, schema), key), key));
  return {
    node: element("table", {}, element("thead", {}, element("tr", {}, ...columns.map((key) => heading(schema, key, "col"))))),
    row: (record) => element("tr", {}, ...columns.map((key) => cell(record, key))),
  };
}

function paged(parent, items, draw) {
  let count = 0;
  const more = button("", () => {
    parent.append(...items.slice(count, (count += ROWS_AT_ONCE)).map(draw));
    more.textContent = `Show more (${(items.length - count).toLocaleString("en")} left)`;
    if (count >= items.length) more.remove();
  });
  const node = element("div", { className: "scrolls" }, parent, more);
  more.onclick();
  return node;
}

// A file that has a name comes as a data URL.
function decodedFile(text, fallback) {
  const content = atob(text.slice(text.indexOf(",") + 1));
  const name = decodeURIComponent(/^data:[^,]*;name=([^;,]+)/.exec(text)?.[1] ?? encodeURIComponent(fallback));
  const ending = Object.keys(SIGNATURES).find((each) => SIGNATURES[each].test(content.slice(0, 4000)));
  const bytes = new Uint8Array(content.length).map((_, index) => content.charCodeAt(index));
  return shownFile(bytes, text.startsWith("data:") && name.includes(".") ? name : `${name}.${ending}`);
}

const objectUrls = [];

function download(content, name, text) {
  // With this media type a browser draws, plays or saves the bytes, and never runs them.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  objectUrls.push(href);
  return element("a", { href, download: name }, text);
}

function shownFile(bytes, name) {
  const link = download(bytes, name, `Download ${name} (${bytes.byteLength.toLocaleString("en")} bytes)`);
  const tag = Object.keys(PLAYERS).find((each) => PLAYERS[each].test(name));
  const player = tag ? element(tag, { src: link.href, alt: name, controls: true, onerror: () => player.remove() }) : "";
  return element("div", { className: "file" }, player, link);
}

// AudioFrames as one WAV file of 16-bit samples.
function wave(frames) {
  const [{ channels, sample_rate: rate }] = frames;
  const samples = Int16Array.from(frames.flatMap((frame) => frame.samples), (each) => Math.round(Math.max(-1, Math.min(1, each)) * 32767));
  const word = (letters) => new Uint32Array(new TextEncoder().encode(letters).buffer)[0];
  const format = [16, 1 | (channels << 16), rate, rate * channels * 2, (channels * 2) | (16 << 16)];
  const header = Uint32Array.of(word("RIFF"), 36 + samples.byteLength, word("WAVE"), word("fmt "), ...format, word("data"), samples.byteLength);
  const bytes = new Uint8Array(header.byteLength + samples.byteLength);
  bytes.set(new Uint8Array(header.buffer));
  bytes.set(new Uint8Array(samples.buffer), header.byteLength);
  return bytes;
}

// Draws a stream as it comes: pieces of text are joined, records fill a table, and other values follow one another.
// Sound is joined too, so `end` draws it.
function streamInto(parent, schema) {
  const frames = [];
  const rows = schema.properties && table(Object.keys(schema.properties), schema);
  function add(value) {
    if (isSound(schema)) frames.push(value);
    else if (schema["x-ppl-type"] === "String" && parent.firstChild) parent.firstChild.append(value);
    else if (!rows) parent.append(shown(value, schema));
    else {
      if (!parent.firstChild) parent.append(element("div", { className: "scrolls" }, rows.node));
      rows.node.append(rows.row(value));
    }
  }
  return { add, end: () => frames.length && parent.append(shownFile(wave(frames), "output.wav")) };
}

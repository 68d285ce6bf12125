// Makes a form from a JSON Schema. Each control is {node, read}. `read` gives the value in its JSON form,
// with File objects for uploads, or undefined for an optional value that was left blank.

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// JavaScript's numbers would round a 64-bit integer, so those are kept as their text.
function parse(text) {
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, context) => (context && isRounded(value) ? JSON.rawJSON(context.source) : value));
}

const isFile = (schema) => schema?.contentEncoding === "base64";
// What a Maybe holds.
const withinMaybe = (schema) => schema.anyOf?.length === 2 && schema.anyOf[1].type === "null" && schema.anyOf[0];

function control(schema, name, isOptional = false) {
  const inner = withinMaybe(schema);
  if (inner) {
    const { node, read } = control(inner, name, true);
    return { node, read: () => read() ?? (isOptional ? undefined : null) };
  }
  if (schema.properties && !isOptional) return group(name, fields(schema));
  if (schema.items?.properties) return repeated(schema.items, name, isOptional);
  const [field, hint, read] = box(schema, name);
  // An empty text and an empty list of files are values. A required box of another kind must be filled.
  const mayBeBlank = field.multiple || field.className === "text";
  field.required = !isOptional && !mayBeBlank;
  const note = element("small", {}, [hint, isOptional && "optional"].filter(Boolean).join(", "));
  return {
    node: element("label", {}, element("span", {}, name, " ", note), field),
    read: () => (field.value === "" && (isOptional || !mayBeBlank) ? undefined : read()),
  };
}

// One field, a hint for it, and how to read it.
function box(schema, name) {
  const choices = schema.enum ?? (schema.type === "boolean" && [false, true]);
  if (choices) {
    const field = element("select", {}, new Option(""), ...choices.map((each, index) => new Option(each, index)));
    return [field, "", () => choices[field.value]];
  }
  if (isFile(schema) || isFile(schema.items)) {
    const multiple = !isFile(schema);
    const field = element("input", { type: "file", multiple, accept: (schema.items ?? schema).contentMediaType ?? "" });
    return [field, "", () => (multiple ? [...field.files] : field.files[0])];
  }
  if (schema.type === "integer" || schema.type === "number") {
    const field = element("input", { type: "number", step: schema.type === "integer" ? 1 : "any" });
    const isWhole = () => schema.type === "integer" && /^-?\d+$/.test(field.value);
    return [field, "", () => (isWhole() ? parse(`${BigInt(field.value)}`) : field.valueAsNumber)];
  }
  if (schema.type === "string") {
    const type = { date: "date", time: "time", "date-time": "datetime-local" }[schema.format];
    const field = type ? element("input", { type }) : element("textarea", { className: "text", dir: "auto", rows: 2 });
    return [field, "", () => field.value];
  }
  const field = element("textarea", { className: "json", spellcheck: false, placeholder: JSON.stringify(example(schema)) });
  const read = () => {
    try {
      return parse(field.value);
    } catch (error) {
      throw new Error(`${name} is not valid JSON: ${error.message}`);
    }
  };
  return [field, "JSON", read];
}

function fields(schema) {
  // The schema lists fields by name. The required ones matter most, and in a chat the role comes first.
  const rank = (name) => (name === "role" ? 0 : schema.required.includes(name) ? 1 : 2);
  const names = Object.keys(schema.properties).sort((a, b) => rank(a) - rank(b));
  const controls = names.map((name) => control(schema.properties[name], name, !schema.required.includes(name)));
  return {
    node: element("div", { className: "group" }, ...controls.map((each) => each.node)),
    read: () => Object.fromEntries(names.map((name, index) => [name, controls[index].read()])),
  };
}

function group(name, { node, read }) {
  return { node: element("fieldset", {}, element("legend", {}, name), node), read };
}

// A list of records, with buttons that add and remove one.
function repeated(schema, name, isOptional) {
  const items = new Set();
  const button = (text, onclick) => element("button", { type: "button", className: "minor", onclick }, text);
  const adding = button("Add", add);
  const node = element("div", { className: "group" }, adding);
  function add() {
    const item = fields(schema);
    if (schema.properties.role && schema.properties.content) chooseUser(item.node.querySelector("textarea, select"));
    const row = element("fieldset", {}, item.node, button("Remove", () => items.delete(item) && row.remove()));
    items.add(item);
    adding.before(row);
  }
  if (!isOptional) add();
  const read = () => (isOptional && !items.size ? undefined : [...items].map((item) => item.read()));
  return group(name, { node, read });
}

// A new message in a chat is most often the user's.
function chooseUser(role) {
  if (role?.options) role.value = [...role.options].find((option) => option.text === "user")?.value ?? "";
  else if (role) role.value = "user";
}

function example(schema) {
  if (schema.enum) return schema.enum[0];
  if (schema.anyOf) return example(schema.anyOf[0]);
  if (schema.type === "array") return (schema.prefixItems ?? (schema.items ? [schema.items] : [])).map(example);
  if (schema.type !== "object") return { string: "text", integer: 1, number: 0.5, boolean: true }[schema.type] ?? null;
  const entries = Object.entries(schema.properties ?? { key: schema.additionalProperties });
  return Object.fromEntries(entries.map(([name, part]) => [name, example(part)]));
}

// Makes a form from a JSON Schema. Each control is {node, read}. `read` takes the control's place in the body and a
// Reading. It gives the value in its JSON form, with File objects for uploads, or undefined if there is none.

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const button = (text, onclick) => element("button", { type: "button", className: "minor", onclick }, text);

// JavaScript's numbers would round a 64-bit integer, so those are kept as their text.
function parse(text) {
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, context) => (context && isRounded(value) ? JSON.rawJSON(context.source) : value));
}

const isFile = (schema) => schema?.contentEncoding === "base64";
const holdsFile = (schema) => JSON.stringify(schema).includes('"contentEncoding":"base64"');
const isObject = (value) => value?.constructor === Object;
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));
// What a Maybe holds.
const withinMaybe = (schema) => schema.anyOf?.length === 2 && schema.anyOf[1].type === "null" && schema.anyOf[0];
// Where the author gave no title or description, the schema has the type's name in its place.
const labelOf = (schema, name) => (schema.title !== schema["x-ppl-type"] && schema.title) || name;
const helpOf = (schema) => (schema.description !== `A value of type ${schema["x-ppl-type"]}.` && schema.description) || "";

// A place as an error's `fields` spell it, with a dot in front: .items[2].price
function placeIn(place, step) {
  if (typeof step === "number") return `${place}[${step}]`;
  return `${place}.${/^[\p{XIDS}_]\p{XIDC}*$/u.test(step) ? step : JSON.stringify(step)}`;
}

// What one pass over the form finds: the field at each place, and each field that cannot be sent with the reason.
class Reading {
  fields = new Map();
  faults = [];
}

// A control throws this with a sentence for the person.
class Unreadable extends Error {}

// A control with its label, its help and room for an error. `given` is the value that an outer default has for it.
function field(schema, name, { isOptional = false, isRow = false, given } = {}) {
  const isNullable = Boolean(withinMaybe(schema)) || schema.type === "null";
  const inner = withinMaybe(schema) || schema;
  const initial = (given === undefined ? schema.default : given) ?? undefined;
  const control = controlFor(inner, initial, isOptional || isNullable);
  const label = labelOf(schema, name);
  const isQuiet = initial !== undefined || !(isOptional || isNullable);
  const note = element("small", {}, [control.hint, boundsOf(inner), isQuiet ? "" : "optional"].filter(Boolean).join(", "));
  const help = element("p", { className: "help", dir: "auto" }, helpOf(schema));
  const fault = element("p", { className: "fault", id: `fault-${++fieldCount}` });
  const isBox = control.node.matches("input, select, textarea");
  const node = isBox
    ? element("div", { className: "field" }, element("label", {}, element("span", {}, label, " ", note), help, control.node), fault)
    : element("fieldset", { className: "field" }, element("legend", {}, label, " ", note), help, fault, control.node);
  const marked = isBox ? control.node : node;
  marked.setAttribute("aria-describedby", fault.id);
  node.classList.toggle("bare", isRow);
  if (isBox && schema.examples?.length) control.node.placeholder = `For example: ${asText(schema.examples[0])}`;

  const state = () => JSON.stringify([...node.querySelectorAll("input, select, textarea, .row")].map((each) => each.value));
  const untouched = state();
  function mark(sentence) {
    fault.textContent = sentence;
    marked.ariaInvalid = sentence ? "true" : null;
  }
  node.addEventListener("input", () => mark(""));

  function valueAt(place, reading) {
    const value = control.read(place, reading);
    // The function's own default applies, since it may be worked out anew, as today's date is.
    if (isOptional && given === undefined && state() === untouched) return undefined;
    if (value !== undefined) return value;
    if (isNullable) return null;
    if (control.empty !== undefined && !(isRow && isBox)) return control.empty;
    if (isOptional) return undefined;
    throw new Unreadable(isRow ? "Fill this in, or remove it." : isFile(inner) ? "Choose a file." : "Fill this in.");
  }
  function read(place, reading) {
    const self = { label, schema: inner, examples: schema.examples, mark };
    reading.fields.set(place, self);
    try {
      return valueAt(place, reading);
    } catch (error) {
      if (!(error instanceof Unreadable)) throw error;
      reading.faults.push([self, error.message]);
    }
  }
  return { node, read };
}
let fieldCount = 0;

// The backend checks these, and not the page: its validators may take more than they say.
function boundsOf(schema) {
  const range = (least, most, unit = "") => {
    if (least === undefined && most === undefined) return "";
    const words = least === most ? least : least === undefined ? `up to ${most}` : most === undefined ? `at least ${least}` : `${least} to ${most}`;
    return `${words}${unit}${unit && (most ?? least) !== 1 ? "s" : ""}`;
  };
  // The limits of a 32-bit integer are not the author's.
  const [least, most] = [schema.minimum, schema.maximum].map((bound) => (Math.abs(bound) < 2 ** 31 - 1 || !/32/.test(schema.format) ? bound : undefined));
  return [
    "exclusiveMinimum" in schema && `more than ${schema.exclusiveMinimum}`,
    range(least, most),
    "exclusiveMaximum" in schema && `less than ${schema.exclusiveMaximum}`,
    "multipleOf" in schema && `in steps of ${schema.multipleOf}`,
    range(schema.minLength, schema.maxLength, " character"),
    !schema.prefixItems && range(schema.minItems, schema.maxItems, " item"),
  ].filter(Boolean).join(", ");
}

// Also gives a `hint`, and as `empty` the value that a blank control stands for, if there is one.
function controlFor(schema, initial, mayBeAbsent) {
  if (schema.enum || schema.type === "boolean") return choice(schema.enum ?? [true, false], initial, mayBeAbsent);
  if (isFile(schema) || isFile(schema.items)) return upload(schema);
  if (schema.type === "integer" || schema.type === "number") return number(schema, initial);
  if (schema.type === "string") return text(schema, initial);
  if (/^(Array<(?!Bool)|Embedding$)/.test(schema["x-ppl-type"] ?? "")) return numbers(initial);
  if (schema.anyOf) return oneOf(schema.anyOf, initial);
  if (schema.properties || schema.prefixItems) {
    const make = (given) => (schema.properties ? record : tuple)(schema, given);
    return mayBeAbsent ? removable(make, initial) : make(initial);
  }
  if (schema.items || schema.additionalProperties) {
    const control = (schema.items ? list : map)(schema, initial, mayBeAbsent);
    return holdsFile(schema) ? control : orJson(control);
  }
  return anything(initial);
}

// A control of one element, which is blank while that has no text.
function box(node, initial, convert, more = {}) {
  if (initial !== undefined) node.value = asText(initial);
  function read() {
    if (node.validity.badInput) throw new Unreadable(node.type === "number" ? "Enter a number." : "Fill in every part of this.");
    return node.value === "" ? undefined : convert(node.value);
  }
  return { node, read, ...more };
}

function choice(choices, initial, mayBeAbsent) {
  const option = (each, index) => new Option(typeof each === "boolean" ? (each ? "Yes" : "No") : asText(each), index);
  const node = element("select", {}, new Option(""), ...choices.map(option));
  const chosen = choices.length === 1 && !mayBeAbsent ? 0 : choices.indexOf(initial);
  return box(node, chosen < 0 ? undefined : chosen, (index) => choices[index]);
}

function upload(schema) {
  const multiple = !isFile(schema);
  const node = element("input", { type: "file", multiple, accept: (schema.items ?? schema).contentMediaType ?? "" });
  return box(node, undefined, () => (multiple ? [...node.files] : node.files[0]), multiple ? { empty: [], hint: "any number of files" } : {});
}

function number(schema, initial) {
  const node = element("input", { type: "number", step: schema.type === "integer" ? 1 : "any" });
  return box(node, initial, (typed) => {
    if (schema.type === "number") return node.valueAsNumber;
    if (!Number.isInteger(node.valueAsNumber)) throw new Unreadable("Enter a whole number.");
    return /^-?\d+$/.test(typed) ? parse(`${BigInt(typed)}`) : node.valueAsNumber;
  });
}

function text(schema, initial) {
  const type = { date: "date", time: "time", "date-time": "datetime-local" }[schema.format];
  if (type) return box(element("input", { type }), initial, String);
  if (schema["x-ppl-type"] === "Decimal") return box(element("input", { inputMode: "decimal" }), initial, (typed) => typed.trim());
  return box(element("textarea", { className: "text", dir: "auto", rows: 1 }), initial, String, { empty: "" });
}

function json(typed) {
  try {
    return parse(typed);
  } catch {
    throw new Unreadable("This is not valid JSON. Check its brackets, quotes and commas.");
  }
}

// For a value with no hint. What is not JSON is text, unless it begins as a list or an object does.
function anything(initial) {
  function convert(typed) {
    try {
      return json(typed);
    } catch (error) {
      if (/^\s*[[{]/.test(typed)) throw error;
      return typed;
    }
  }
  return box(element("textarea", { dir: "auto", rows: 1 }), JSON.stringify(initial), convert, { hint: "text, a number or JSON" });
}

// An array, as it is typed or pasted from a spreadsheet. Several lines are its rows.
function numbers(initial) {
  function convert(typed) {
    if (/^\s*\[/.test(typed)) return json(typed);
    const lines = typed.trim().split(/\s*\n\s*/).map((line) => line.split(/, +| *[;\t] *| +/));
    const wrong = lines.flat().find((each) => !/^-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?$/i.test(each));
    // 1,5 may be one number or two.
    if (wrong !== undefined) throw new Unreadable(`Write numbers like 0.5, with spaces between them. “${wrong}” is not one.`);
    const values = lines.map((line) => line.map(parse));
    return values.length > 1 ? values : values[0];
  }
  return box(element("textarea", { className: "json", rows: 2 }), initial, convert, { hint: "numbers with spaces between them, and a line for each row" });
}

const group = (...nodes) => element("div", { className: "group" }, ...nodes);

function record(schema, given) {
  const isChat = schema.properties.role && schema.properties.content;
  // In a chat the role comes first, and a new message is most often the user's.
  const names = Object.keys(schema.properties).sort((a, b) => (isChat ? (b === "role") - (a === "role") : 0));
  const values = given ?? (isChat && !("default" in schema.properties.role) ? { role: "user" } : {});
  const fields = names.map((name) => {
    const isOptional = !schema.required.includes(name);
    return field(schema.properties[name], name, { isOptional, given: Object.hasOwn(values, name) ? values[name] : undefined });
  });
  const read = (place, reading) => names.map((name, index) => [name, fields[index].read(placeIn(place, name), reading)]);
  return { node: group(...fields.map((each) => each.node)), read: (...where) => Object.fromEntries(read(...where)) };
}

function tuple(schema, given) {
  const fields = schema.prefixItems.map((each, index) => field(each, `Item ${index + 1}`, { given: given?.[index] }));
  return {
    node: group(...fields.map((each) => each.node)),
    read: (place, reading) => fields.map((each, index) => each.read(placeIn(place, index), reading)),
  };
}

// Controls from `make`, with buttons that add and remove one. It starts with one for each of `initial`.
function rows(make, initial, most = Infinity) {
  const controls = new Set();
  const adding = button("Add", () => add().querySelector("input, select, textarea")?.focus());
  const node = group(adding);
  function add(given) {
    const control = make(given);
    const row = element("div", { className: "row" }, control.node, button("Remove", remove));
    function remove() {
      controls.delete(control);
      row.remove();
      adding.hidden = false;
      adding.focus();
    }
    controls.add(control);
    adding.before(row);
    adding.hidden = controls.size >= most;
    return row;
  }
  initial.forEach((each) => add(each));
  return { node, controls };
}

function removable(make, initial) {
  const { node, controls } = rows(make, initial === undefined ? [] : [initial], 1);
  return { node, read: (place, reading) => [...controls][0]?.read(place, reading) };
}

function list(schema, initial, mayBeAbsent) {
  const make = (given) => field(schema.items, "Item", { isRow: true, given });
  const { node, controls } = rows(make, initial ?? (mayBeAbsent ? [] : [undefined]), schema.maxItems);
  const read = (place, reading) => [...controls].map((each, index) => each.read(placeIn(place, index), reading));
  return { node, empty: [], read: (...where) => (controls.size ? read(...where) : undefined) };
}

function map(schema, initial, mayBeAbsent) {
  function make([name, given] = []) {
    const [key, item] = [field({ type: "string" }, "Name", { given: name }), field(schema.additionalProperties, "Value", { given })];
    return { node: element("div", { className: "pair" }, key.node, item.node), key, item };
  }
  const { node, controls } = rows(make, initial ? Object.entries(initial) : mayBeAbsent ? [] : [undefined]);
  function read(place, reading) {
    const entries = new Map();
    for (const { key, item } of controls) {
      const name = key.read("name", reading);
      if (!name || entries.has(name)) reading.faults.push([reading.fields.get("name"), name ? "Another row has this name." : "Fill this in, or remove it."]);
      entries.set(name, item.read(placeIn(place, name), reading));
    }
    return entries.size ? Object.fromEntries(entries) : undefined;
  }
  return { node, empty: {}, read };
}

// A long list is quicker to paste than to fill in.
function orJson(control) {
  const pasted = element("textarea", { className: "json", spellcheck: false, hidden: true, ariaLabel: "JSON" });
  const toggle = button("Paste JSON", () => {
    pasted.hidden = !(control.node.hidden = pasted.hidden);
    toggle.textContent = pasted.hidden ? "Paste JSON" : "Use rows";
    pasted.focus();
  });
  toggle.classList.add("toggle");
  const read = (place, reading) => (pasted.hidden ? control : box(pasted, undefined, json)).read(place, reading);
  return { ...control, node: group(control.node, pasted, toggle), read };
}

// A union: a choice of kind, and then the control for that kind.
function oneOf(members, initial) {
  const tagOf = (member) => Object.entries(member.properties ?? {}).find(([, part]) => part.enum?.length === 1);
  const kinds = { string: "Text", integer: "A whole number", number: "A number", boolean: "Yes or no", array: "A list", object: "Names and values" };
  const nameOf = (member) => tagOf(member)?.[1].enum[0] ?? member.title ?? member.enum?.join(", ") ?? (isFile(member) ? "A file" : Object.keys(member.properties ?? {}).join(", ") || kinds[member.type]);
  const kind = Array.isArray(initial) ? "array" : typeof initial;
  const fits = (member) => member.type?.replace("integer", "number") === kind && (!tagOf(member) || initial[tagOf(member)[0]] === tagOf(member)[1].enum[0]);
  const first = members.findIndex(fits);
  const fields = members.map((member, index) => field(member, nameOf(member), { given: index === first ? initial : undefined }));
  const select = element("select", { ariaLabel: "Kind" }, new Option("Choose a kind", ""), ...members.map((member, index) => new Option(nameOf(member), index)));
  select.selectedIndex = first + 1;
  select.oninput = () => fields.forEach((each, index) => (each.node.hidden = select.value !== `${index}`));
  select.oninput();
  return { node: group(select, ...fields.map((each) => each.node)), read: (...where) => fields[select.value]?.read(...where) };
}

// Puts each fault that the backend names beside its box, as a plain sentence.

const FORMATS = { date: "a date", time: "a time", "date-time": "a date and a time" };

function plainly(problem, { schema, examples }) {
  if (problem === "missing") return "Fill this in.";
  if (/should match pattern|does not match regex/.test(problem)) {
    return `This is not written in the right form.${examples?.length ? ` For example: ${asText(examples[0])}` : ""}`;
  }
  if (/^expected .*, found /s.test(problem)) {
    if (schema.contentMediaType) return "This file is not a picture.";
    if (schema["x-ppl-type"] === "Decimal") return "Enter a number, such as 19.99.";
    if (schema.type === "integer" || schema.type === "number") return "This number is too large or too small.";
    if (schema.maxLength === 1) return "Enter one character.";
    return FORMATS[schema.format] ? `Enter ${FORMATS[schema.format]}.` : "This is not the kind of value that goes here.";
  }
  const sentence = problem
    .replace(/^(Input|String|List|Tuple|Set|Dictionary|Value|Decimal input) should/, "This should")
    .replace(/^ensure this value (is|has)/, (_, verb) => `This should ${verb === "is" ? "be" : "have"}`)
    .replace("greater than or equal to", "at least")
    .replace("less than or equal to", "at most")
    .replace("a valid decimal", "a number, such as 19.99")
    .replace(" after validation", "");
  return sentence.replace(/^\p{Ll}(?=\p{Ll}* )/u, (first) => first.toUpperCase()).replace(/(?<![.!?])$/, ".");
}

// The innermost field that holds the place, if the form has one.
function fieldAt(place, { fields }) {
  const whole = place === "body" && !fields.has(".body") ? "" : place.replace(/^(?!\[)/, ".");
  const holding = [...fields.keys()].filter((each) => whole.startsWith(each) && /^([.[]|$)/.test(whole.slice(each.length)));
  return fields.get(holding.sort((a, b) => b.length - a.length)[0]);
}

// Each of `faults` is a field and a sentence.
function markFaults(faults) {
  for (const [{ mark }, sentence] of faults.toReversed()) mark(sentence);
  const first = byId("form").querySelector("[aria-invalid]");
  (first?.querySelector("input, select, textarea, button") ?? first)?.focus({ preventScroll: true });
  first?.scrollIntoView({ block: "center" });
  return faults.length > 1 ? `${faults.length} entries need another look. They are marked in the form.` : `“${faults[0][0].label}” needs another look.`;
}

function showError(headline, { error, detail, trace_id } = {}) {
  const cause = [error !== headline && error, detail].filter(Boolean).join("\n");
  byId("error").replaceChildren(
    element("b", {}, headline),
    trace_id ? element("p", {}, "If you ask for help, give this trace id: ", element("code", {}, trace_id)) : "",
    cause ? element("details", {}, element("summary", {}, "Details"), element("pre", {}, cause)) : "",
  );
}

const HEADLINES = {
  404: "Nothing answers at this address. Its key may have been replaced.",
  413: "This is too large to send.",
  429: "There are too many calls just now. Try again in a moment.",
  500: "The backend failed while it worked on this.",
  503: "The backend is not available just now. Try again in a moment.",
  504: "The backend took too long.",
};

// Whether it marked a box.
function showFailure(failure, reading) {
  if (failure instanceof Error) {
    showError("The backend could not be reached, or its answer was cut off.", { detail: failure.message });
    return false;
  }
  // A later vertex's places are in a value that the form does not have.
  const isOwn = failure.status_code === 422 && !failure.error.startsWith("The value that ");
  // A file that was sent alone is refused with no place.
  const unplaced = failure.code === "type_mismatch" && reading.fields.has("") ? { body: failure.detail } : {};
  const placed = Object.entries(isOwn ? (Object.keys(failure.fields).length ? failure.fields : unplaced) : {}).map(([place, problem]) => [fieldAt(place, reading), problem, place]);
  const faults = placed.filter(([field]) => field).map(([field, problem]) => [field, plainly(problem, field)]);
  const others = placed.filter(([field]) => !field).map(([, problem, place]) => `${place}: ${plainly(problem, { schema: {} })}`.replace(/^body: /, ""));
  const whole = failure.code === "type_mismatch" ? "The backend cannot use this input." : failure.error;
  showError([faults.length && markFaults(faults), ...others].filter(Boolean).join("\n") || (HEADLINES[failure.status_code] ?? whole), failure);
  return faults.length > 0;
}

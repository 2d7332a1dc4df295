// Renders /openapi.json. Its descriptions use a little Markdown: headings, paragraphs, lists and code.
import { byId, element } from "/dom.js";

const link = (text, href) => Object.assign(element("a", text), { href });
const section = (id, title, ...body) => Object.assign(element("section", element("h2", ...title), ...body), { id });
const inline = (text = "") => text.split("`").map((part, index) => (index % 2 ? element("code", part) : part));

function block(text) {
  if (text.startsWith("## ")) return element("h3", text.slice(3));
  if (!text.startsWith("- ")) return element("p", ...inline(text));
  return element("ul", ...text.slice(2).split("\n- ").map((item) => element("li", ...inline(item))));
}

function markdown(text = "") {
  return text.split(/^```\w*\n?/m).flatMap((part, index) => {
    if (index % 2) return [element("pre", part)];
    return part.trim().split("\n\n").filter(Boolean).map(block);
  });
}

// Each row is a name, a note such as its type, and a description.
function terms(rows) {
  const cells = rows.flatMap(([name, note, description]) => [
    element("dt", element("code", name), " ", note),
    element("dd", ...markdown(description)),
  ]);
  return Object.assign(element("dl", ...cells), { className: "terms" });
}

function typeOf(schema = {}) {
  const name = schema.$ref?.split("/").pop();
  if (name) return link(name, `#${name}`);
  if (schema.anyOf) return element("span", ...schema.anyOf.flatMap((option) => [" or ", typeOf(option)]).slice(1));
  if (schema.items) return element("span", "list of ", typeOf(schema.items));
  const bounds = { minimum: "from", exclusiveMinimum: "above", maximum: "up to" };
  const range = Object.entries(bounds).flatMap(([key, words]) => (key in schema ? [`${words} ${schema[key]}`] : []));
  return schema.enum?.join(", ") ?? [schema.type, ...range].join(" ");
}

function operation(method, path, { operationId, description, parameters = [], requestBody, responses }) {
  const readable = method === "get" && !path.endsWith("stream");
  const inputs = [
    ...parameters.map(({ name, schema }) => [name, typeOf(schema), schema.description]),
    ...Object.keys(requestBody?.content ?? {}).map((mediaType) => ["body", mediaType, ""]),
  ];
  const replies = Object.entries(responses).map(([status, reply]) => {
    const [[mediaType, { schema }]] = Object.entries(reply.content);
    if (status >= 400) return [status, link(reply.description, `#status-${status}`), ""];
    return [status, schema?.$ref ? typeOf(schema) : mediaType, ""];
  });
  return section(
    operationId,
    [`${method.toUpperCase()} `, readable ? link(path, path) : path],
    ...markdown(description),
    ...(inputs.length ? [element("h3", "Parameters"), terms(inputs)] : []),
    element("h3", "Replies"),
    terms(replies),
  );
}

function errors(codes) {
  const groups = [...new Set(codes.map(({ status }) => status))].flatMap((status) => [
    Object.assign(element("h3", String(status ?? "Only in the faults of /v1/status")), { id: `status-${status}` }),
    terms(codes.filter((each) => each.status === status).map(({ code, description }) => [code, "", description])),
  ]);
  const lead = element("p", "Every error is a ", link("ProblemDetails", "#ProblemDetails"), ". Branch on its code.");
  return section("errors", ["Errors"], lead, ...groups);
}

function model(name, schema) {
  const fields = Object.entries(schema.properties ?? {}).map(([key, field]) => [key, typeOf(field), field.description]);
  return section(name, [name], ...markdown(schema.description), fields.length ? terms(fields) : typeOf(schema));
}

const { info, paths, components, "x-error-codes": codes } = await (await fetch("/openapi.json")).json();
const operations = Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, details]) => [method, path, details]),
);
const contents = operations.map(([, path, { operationId }]) => link(path, `#${operationId}`));
byId("reference").append(
  element("nav", ...contents, link("Errors", "#errors")),
  section("guide", [info.summary], ...markdown(info.description)),
  ...operations.map((each) => operation(...each)),
  errors(codes),
  ...Object.entries(components.schemas).map(([name, schema]) => model(name, schema)),
);
// The browser looked for the anchor before it existed.
byId(location.hash.slice(1))?.scrollIntoView();

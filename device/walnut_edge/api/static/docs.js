import { byId, element } from "/dom.js";

const link = (text, href) => Object.assign(element("a", text), { href });
const table = (rows) => element("table", ...rows.map((row) => element("tr", ...row.map((c) => element("td", c)))));

function typeOf(schema = {}) {
  const name = schema.$ref?.split("/").pop();
  if (name) return link(name, `#${name}`);
  if (schema.anyOf) return element("span", ...schema.anyOf.flatMap((option) => [" or ", typeOf(option)]).slice(1));
  if (schema.items) return element("span", "list of ", typeOf(schema.items));
  return schema.enum?.join(", ") ?? schema.type ?? "";
}

function operation(method, path, { description, parameters = [], requestBody, responses }) {
  const readable = method === "get" && !path.endsWith("stream");
  const replies = Object.entries(responses).map(([status, { content }]) => {
    const [[mediaType, { schema }]] = Object.entries(content);
    return [status, "", schema?.$ref ? typeOf(schema) : mediaType];
  });
  return element(
    "section",
    element("h2", `${method.toUpperCase()} `, readable ? link(path, path) : path),
    element("p", description),
    table([
      ...parameters.map(({ name, schema }) => [name, typeOf(schema), schema.description ?? ""]),
      ...Object.keys(requestBody?.content ?? {}).map((mediaType) => ["body", "", mediaType]),
      ...replies,
    ]),
  );
}

function model(name, schema) {
  const fields = Object.entries(schema.properties ?? {}).map(([key, s]) => [key, typeOf(s), s.description ?? ""]);
  const body = fields.length ? table(fields) : typeOf(schema);
  return Object.assign(element("section", element("h2", name), element("p", schema.description ?? ""), body), { id: name });
}

const { info, paths, components } = await (await fetch("/openapi.json")).json();
byId("reference").append(
  element("p", info.summary),
  ...Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map(([m, o]) => operation(m, path, o))),
  ...Object.entries(components.schemas).map(([name, schema]) => model(name, schema)),
);

export const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing from the daemon is ever parsed as HTML.
export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

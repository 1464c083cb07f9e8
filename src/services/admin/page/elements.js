// Views describe elements with `h`. Only `patch` builds them, and it never parses a string.

export const $ = (selector) => document.querySelector(selector);
export const present = (children) => children.flat(Infinity).filter(Boolean);

// `name` is "tag.class.class". Falsy children are left out. `key` identifies an item of a list.
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const { key, ...rest } = { class: classes.join(" ") || null, ...attributes };
  return { tag, key, attributes: rest, children };
}

export function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function create({ tag }) {
  if (!tag) return new Text();
  const isDrawn = tag === "svg" || tag === "path";
  return document.createElementNS(`http://www.w3.org/${isDrawn ? "2000/svg" : "1999/xhtml"}`, tag);
}

function update(node, view) {
  if (!view.tag) {
    if (node.data !== view && !(node.data && isSelected(node))) node.data = view;
    return;
  }
  const before = node.shown ?? {};
  for (const name in { ...before, ...view.attributes }) {
    const value = view.attributes[name];
    if (value === before[name]) continue;
    if (name.startsWith("on")) node[name] = typeof value === "function" ? value : null;
    else if (name.startsWith("--")) node.style.setProperty(name, value ?? "");
    else if (value == null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  node.shown = view.attributes;
  patch(node, view.children);
}

// Gives `parent` these children with few changes, so that focus, selection and scrolling survive.
export function patch(parent, ...children) {
  const unused = new Map([...parent.childNodes].map((node) => [node.identity, node]));
  const views = present(children);
  const nodes = views.map((view, index) => {
    const identity = `${view.tag} ${view.key ?? `#${index}`}`;
    const node = unused.get(identity) ?? Object.assign(create(view), { identity });
    unused.delete(identity);
    update(node, view);
    return node;
  });
  const wanted = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    // Moving a node would drop its selection or focus, so the others move around it.
    const stays = node === next || isSelected(node) || node.contains(document.activeElement);
    if (stays) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}
